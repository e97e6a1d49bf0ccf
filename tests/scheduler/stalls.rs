//! A run that passes the threshold is reported while it is still stuck.

use std::collections::HashSet;

use turnwheel::{Context, ProcessorId, ProcessorOptions, Report};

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

#[test]
fn short_runs_and_idle_workers_are_not_reported() {
    watchdog(|| {
        // Far above any pause that a loaded machine gives a short run.
        let threshold = 700 * MS;
        let pools = [true, false].map(|busy| {
            let (builder, reports) = with_reports(pool(1).stall_threshold(threshold));
            let (scheduler, handle) = start(builder);
            let processor = move |events, _: &mut Context<'_>| {
                std::thread::sleep(MS);
                if busy { events } else { DONE }
            };
            handle
                .schedule(handle.register(processor).unwrap(), A)
                .unwrap();
            (scheduler, reports)
        });
        assert!(pools[0].1.recv_timeout(2 * threshold).is_err());
        assert!(pools[1].1.try_recv().is_err());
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
