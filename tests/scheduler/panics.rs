//! A panic retires one processor, is reported, and harms nothing else.

use std::collections::HashSet;
use std::panic::panic_any;

use turnwheel::mailbox::{self, SendErrorKind};
use turnwheel::{
    Context, Error, Events, Handle, ProcessorId, ProcessorOptions, Report, WorkerState,
};

use crate::support::*;

#[track_caller]
fn panic_of(report: Report) -> (Option<ProcessorId>, String) {
    let Report::Panic { id, message, .. } = report else {
        panic!("expected a panic, got {report}")
    };
    (id, message)
}

/// Every worker can still be given a run at the same time.
fn assert_no_worker_was_lost(handle: &Handle) {
    assert_eq!(block_all(handle).ids.len(), handle.workers());
}

/// A panic payload whose `Drop` panics with another of its kind, for ever. The scheduler has to forget
/// one in the end; having no size, it is then no leak to a sanitizer.
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic_any(Bomb);
    }
}

#[test]
fn a_panic_in_a_run_retires_that_processor_and_names_it() {
    each_size(|workers| {
        let (builder, reports) = with_reports(pool(workers));
        let (_scheduler, handle) = start(builder);
        let (sender, runs) = log();
        let processor = move |events: Events, cx: &mut Context<'_>| -> Events {
            sender.send(events).unwrap();
            cx.schedule(cx.id(), B).unwrap();
            panic!("bad entry {}", events.bits().count_ones());
        };
        let id = handle
            .register_with(ProcessorOptions::new().name("range 7"), processor)
            .unwrap();
        handle.schedule(id, A).unwrap();

        let report = reports.recv().unwrap();
        let text = report.to_string();
        assert!(
            text.contains("range 7") && text.contains("bad entry 1"),
            "{text}"
        );
        assert!(matches!(&report, Report::Panic { name: Some(name), .. } if &**name == "range 7"));
        assert_eq!(panic_of(report), (Some(id), "bad entry 1".to_owned()));
        assert_eq!(runs.until_dropped(), [A], "broken state is not run again");
        assert_eq!(handle.schedule(id, A), Err(Error::Gone));
    });
}

#[test]
fn more_panics_than_workers_in_runs_drops_and_payloads_leave_the_pool_whole() {
    fn none() {}
    fn plain() {
        panic!("a plain panic");
    }
    fn bomb() {
        panic_any(Bomb);
    }
    each_size(|workers| {
        let (builder, reports) = with_reports(pool(workers));
        let (_scheduler, handle) = start(builder);
        let (bystander, runs) = probe(&handle);
        let mut culprits = HashSet::new();
        for _ in 0..=workers {
            let faults: [[fn(); 2]; 5] = [
                [plain, none],
                [none, plain],
                [plain, plain],
                [bomb, none],
                [none, bomb],
            ];
            for [in_run, in_drop] in faults {
                let state = OnDrop::new(in_drop);
                let id = handle.register(move |_: Events, _: &mut Context<'_>| {
                    let _owned = &state;
                    in_run();
                    STOPPED
                });
                culprits.insert(id.unwrap());
                handle.schedule(id.unwrap(), A).unwrap();
            }
        }
        while !culprits.is_empty() {
            let (id, _) = panic_of(reports.recv().unwrap());
            assert_ne!(id, Some(bystander));
            culprits.retain(|&culprit| Some(culprit) != id);
        }
        assert_no_worker_was_lost(&handle);
        handle.schedule(bystander, A).unwrap();
        assert_eq!(runs.next(), A);
    });
}

#[test]
fn panics_in_last_runs_do_not_hang_shutdown() {
    each_size(|workers| {
        let (builder, reports) = with_reports(pool(workers));
        let (scheduler, handle) = start(builder);
        let last_words = |_: Events, _: &mut Context<'_>| -> Events { panic!("last words") };
        let ids: HashSet<_> = (0..3 * workers)
            .map(|_| handle.register(last_words).ok())
            .collect();
        scheduler.shutdown();
        assert_eq!(
            reports
                .try_iter()
                .map(|report| panic_of(report).0)
                .collect::<HashSet<_>>(),
            ids
        );
    });
}

#[test]
fn those_who_wait_on_a_panicked_processor_get_errors() {
    each_pool(|handle| {
        let (id, runs) = probe(handle);
        let blocked = block_all(handle);
        let broken = handle
            .request(id, |_: &mut Probe, _| panic!("in a request"))
            .unwrap();
        let behind = handle
            .request(id, |probe: &mut Probe, _| probe.value)
            .unwrap();
        drop(blocked);
        assert_eq!(broken.wait(), Err::<(), _>(Error::Panicked));
        assert!(matches!(behind.wait(), Err(Error::Gone | Error::Panicked)));
        assert_eq!(runs.until_dropped(), []);

        let gate = Gate::default();
        let (key, inside) = (gate.key(), gate.clone());
        let sender = consumer(handle, &mailbox::Builder::new(1), move |_: u8| {
            inside.pass();
            panic!("in a drain");
        });
        sender.send(1).unwrap();
        sender.send(2).unwrap();
        let waiting = Polled::pending(sender.send_async(3));
        drop(key);
        waiting.wakes.wait_for(1);
        assert_eq!(waiting.finish().unwrap_err().kind(), SendErrorKind::Gone);
    });
}

#[test]
fn panics_in_hooks_are_reported_and_cost_no_worker() {
    struct Faulty;
    impl WorkerState for Faulty {
        fn end_batch(&mut self, _: &Handle) {
            panic!("in a hook");
        }
        fn before_sleep(&mut self, _: &Handle) {
            panic_any(Bomb);
        }
    }
    impl Drop for Faulty {
        fn drop(&mut self) {
            panic!("in the state's drop");
        }
    }
    each_size(|workers| {
        let (builder, reports) = with_reports(pool(workers).worker_state(|_| Faulty));
        let (_scheduler, handle) = start(builder);
        let runs = Counter::default();
        let counted = runs.clone();
        let id = on_event(&handle, ProcessorOptions::new(), move |cx| {
            let _ = cx.worker_state::<Faulty>();
            counted.add(1);
        });
        for round in 1..=3 * workers {
            handle.schedule(id, A).unwrap();
            runs.wait_for(round);
        }
        assert_eq!(panic_of(reports.recv().unwrap()).0, None);
        assert_no_worker_was_lost(&handle);
    });
}

#[test]
fn a_panic_in_the_report_callback_costs_no_worker() {
    each_size(|workers| {
        let reported = Counter::default();
        let counted = reported.clone();
        let (_scheduler, handle) = start(pool(workers).on_report(move |_| {
            counted.add(1);
            panic_any(Bomb);
        }));
        for _ in 0..2 * workers {
            handle
                .schedule(
                    on_event(&handle, ProcessorOptions::new(), |_| panic!("in a run")),
                    A,
                )
                .unwrap();
        }
        reported.wait_for(2 * workers);
        assert_no_worker_was_lost(&handle);
    });
}

#[test]
fn panics_in_unread_results_and_unrun_closures_cost_no_worker() {
    each_pool(|handle| {
        let dropped = Counter::default();
        let blocked = block_all(handle);
        for _ in 0..=handle.workers() {
            let (id, _) = probe(handle);
            let [result, unrun] = [(); 2].map(|()| (dropped.token(), Bomb));
            drop(handle.request(id, move |_: &mut Probe, _| result).unwrap());
            drop(
                handle
                    .request::<Probe, ()>(id, |_, _| panic!("in a request"))
                    .unwrap(),
            );
            drop(
                handle
                    .request(id, move |_: &mut Probe, _| drop(unrun))
                    .unwrap(),
            );
        }
        drop(blocked);
        dropped.wait_for(2 * (handle.workers() + 1));
        assert_no_worker_was_lost(handle);
    });
}

#[cfg(unix)]
#[test]
fn abort_on_panic_reports_and_then_ends_the_process() {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    const IS_CHILD: &str = "TURNWHEEL_TEST_ABORT";
    const SIGABRT: i32 = 6;
    if std::env::var_os(IS_CHILD).is_some() {
        let (scheduler, handle) = start(
            pool(1)
                .abort_on_panic(true)
                .on_report(|report| eprintln!("reported: {report}")),
        );
        handle
            .register(|_: Events, _: &mut Context<'_>| -> Events { panic!("fatal") })
            .unwrap();
        return watchdog(move || scheduler.shutdown());
    }
    // Through a shell, to turn core dumps off.
    let child = Command::new("sh")
        .args(["-c", "ulimit -c 0; exec \"$@\"", "sh"])
        .arg(std::env::current_exe().unwrap())
        .args([
            "--exact",
            "panics::abort_on_panic_reports_and_then_ends_the_process",
            "--nocapture",
        ])
        .env(IS_CHILD, "1")
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&child.stderr);
    assert_eq!(child.status.signal(), Some(SIGABRT), "{errors}");
    assert!(
        errors
            .lines()
            .any(|line| line.starts_with("reported:") && line.contains("fatal")),
        "{errors}"
    );
}
