//! A run that passes the threshold is reported while it is still stuck.

use std::collections::HashSet;
use std::time::Instant;

use turnwheel::{Context, Events, ProcessorId, ProcessorOptions, Report};

use crate::support::*;

fn stalled(report: &Report) -> Option<ProcessorId> {
    if let Report::Stall { id, .. } = report {
        Some(*id)
    } else {
        None
    }
}

#[test]
fn the_culprit_is_named_while_it_is_stuck_and_once_for_each_run() {
    each_size(|workers| {
        let (builder, reports) = with_reports(pool(workers).stall_threshold(5 * MS));
        let (scheduler, handle) = start(builder);
        let ((sender, places), released) = (log(), Counter::default());
        let (releases, mut runs) = (released.clone(), 0);
        let culprit = on_event(
            &handle,
            ProcessorOptions::new().name("range 12"),
            move |cx| {
                runs += 1;
                sender.send(cx.worker()).unwrap();
                releases.wait_for(runs);
            },
        );
        for _ in 0..2 {
            let _release = released.token();
            handle.schedule(culprit, A).unwrap();
            let (place, report) = (places.next(), reports.recv().unwrap());
            assert!(report.to_string().contains("range 12"), "{report}");
            let Report::Stall {
                id,
                name,
                worker,
                elapsed,
                ..
            } = report
            else {
                panic!("{report}")
            };
            assert_eq!(
                (id, name.as_deref(), worker),
                (culprit, Some("range 12"), place)
            );
            assert!(elapsed >= 5 * MS && elapsed <= handle.now(), "{elapsed:?}");
            assert!(
                reports.recv_timeout(25 * MS).is_err(),
                "one run was reported twice"
            );
        }
        scheduler.shutdown();
    });
}

#[test]
fn every_worker_is_watched_even_when_all_are_stuck() {
    each_size(|workers| {
        let (builder, reports) = with_reports(pool(workers).stall_threshold(5 * MS));
        let (_scheduler, handle) = start(builder);
        let blocked = block_all(&handle);
        let named: HashSet<_> = reports
            .iter()
            .take(workers)
            .filter_map(|report| stalled(&report))
            .collect();
        assert_eq!(named, blocked.ids.iter().copied().collect());
    });
}

#[test]
fn a_stuck_request_broadcast_run_or_last_run_is_reported_too() {
    for place in ["request", "broadcast", "stop", "shutdown"] {
        each_size(move |workers| {
            let (builder, reports) = with_reports(pool(workers).stall_threshold(5 * MS));
            let (scheduler, handle) = start(builder);
            let gate = Gate::default();
            let key = gate.key();
            let id = if place == "request" {
                let (id, _) = probe(&handle);
                drop(
                    handle
                        .request(id, move |_: &mut Probe, _| gate.pass())
                        .unwrap(),
                );
                id
            } else {
                let stuck = move |_, _: &mut Context<'_>| {
                    gate.pass();
                    DONE
                };
                handle.register(stuck).unwrap()
            };
            let mut scheduler = Some(scheduler);
            match place {
                "broadcast" => handle.broadcast(A),
                "stop" => handle.stop(id).unwrap(),
                _ => {}
            }
            let closer = scheduler
                .take_if(|_| place == "shutdown")
                .map(|scheduler| std::thread::spawn(|| scheduler.shutdown()));
            assert_eq!(stalled(&reports.recv().unwrap()), Some(id), "{place}");
            drop(key);
            closer.into_iter().for_each(|closer| closer.join().unwrap());
        });
    }
}

/// The machine may hold up any run, so the test counts the runs that really were long.
#[test]
fn a_series_of_short_runs_is_not_taken_for_a_long_one() {
    watchdog(|| {
        const RUNS: usize = 400;
        let threshold = 50 * MS;
        let (builder, reports) = with_reports(pool(1).stall_threshold(threshold));
        let (scheduler, handle) = start(builder);
        let (sender, starts) = log();
        let processor = move |events: Events, _: &mut Context<'_>| {
            sender.send(Instant::now()).unwrap();
            std::thread::sleep(MS);
            events & A
        };
        let id = handle.register(processor).unwrap();
        let mut times = vec![Instant::now()];
        handle.schedule(id, A).unwrap();
        times.extend((0..RUNS).map(|_| starts.next()));
        scheduler.shutdown();
        times.extend(starts.so_far());
        times.push(Instant::now());

        // A run lies wholly between the starts of its neighbours.
        let long_runs = times.windows(3).filter(|run| run[2] - run[0] >= threshold);
        let stalls = reports.try_iter().filter_map(|report| stalled(&report));
        assert!(stalls.count() <= long_runs.count());
    });
}

/// A worker that is held up at the end of its run is rightly reported, so this waits for one quiet
/// rest. If idle workers were reported there would be none, and the watchdog would fail the test.
#[test]
fn an_idle_worker_is_not_reported() {
    watchdog(|| {
        eventually(|| {
            let (builder, reports) = with_reports(pool(1).stall_threshold(10 * MS));
            let (_scheduler, handle) = start(builder);
            let (id, runs) = probe(&handle);
            handle.schedule(id, A).unwrap();
            runs.next();
            reports.recv_timeout(500 * MS).is_err()
        });
    });
}

#[test]
fn a_stuck_drop_is_reported_with_its_name() {
    watchdog(|| {
        let (builder, reports) = with_reports(pool(1).stall_threshold(10 * MS));
        let (_scheduler, handle) = start(builder);
        let gate = Gate::default();
        let _key = gate.key();
        let stuck = OnDrop::new(move || gate.pass());
        let options = turnwheel::ProcessorOptions::new().name("r7");
        let id = on_event(&handle, options, move |_| _ = &stuck);
        handle.stop(id).unwrap();
        let report = reports.recv().unwrap();
        assert!(
            matches!(report, Report::Stall { name: Some(_), .. }),
            "{report:?}"
        );
    });
}
