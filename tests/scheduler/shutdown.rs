//! Shutdown stops and drops every processor, from any state and from any thread.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use turnwheel::{Context, Error, Events, ProcessorOptions};

use crate::support::*;

#[test]
fn every_idle_processor_is_stopped_and_dropped_before_it_returns() {
    for explicit in [true, false] {
        each_size(move |workers| {
            let (scheduler, handle) = start(pool(workers));
            let (stops, drops) = (Counter::default(), Counter::default());
            for number in 0..3000 {
                let (stops, token) = (stops.clone(), drops.token());
                let processor = move |events: Events, _: &mut Context<'_>| {
                    let _owned = &token;
                    stops.add(usize::from(events == STOPPED));
                    DONE
                };
                handle
                    .register_with(ProcessorOptions::new().priority(number % 7 == 0), processor)
                    .unwrap();
            }
            if explicit {
                scheduler.shutdown()
            } else {
                drop(scheduler)
            }
            assert_eq!((stops.get(), drops.get()), (3000, 3000));
        });
    }
}

#[test]
fn a_saturated_pool_shuts_down() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let runs = Arc::default();
        for number in 0..2000 {
            always_ready(
                &handle,
                ProcessorOptions::new().priority(number % 2 == 0),
                &runs,
            );
        }
        scheduler.shutdown();
        assert_eq!(Arc::strong_count(&runs), 1);
    });
}

#[test]
fn pending_flags_and_broadcasts_are_delivered() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let probes: Vec<_> = (0..500).map(|_| probe(&handle)).collect();
        probes
            .iter()
            .for_each(|(id, _)| handle.schedule(*id, A).unwrap());
        handle.broadcast(B);
        scheduler.shutdown();
        for (_, runs) in probes {
            assert_eq!(Events::from_iter(runs.so_far()), A | B | STOPPED);
        }
    });
}

#[test]
fn new_processors_are_refused_and_dropped_unrun() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        // An unstarted reservation must not hold shutdown up.
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        scheduler.shutdown();
        let [(first, first_runs), (second, second_runs)] = [(); 2].map(|()| Probe::new());
        assert_eq!(handle.register(first), Err(Error::ShuttingDown));
        assert_eq!(reservation.start(second), Err(Error::ShuttingDown));
        assert_eq!(
            handle.reserve(ProcessorOptions::new()).err(),
            Some(Error::ShuttingDown)
        );
        handle.broadcast(A);
        assert_eq!(
            [first_runs.until_dropped(), second_runs.until_dropped()],
            [[]; 2]
        );
    });
}

#[test]
fn a_processor_that_respawns_itself_cannot_prolong_it() {
    fn respawn(events: Events, cx: &mut Context<'_>) -> Events {
        if events.contains(STOPPED) {
            let _ = cx
                .handle()
                .register(respawn)
                .and_then(|id| cx.handle().stop(id));
        }
        DONE
    }
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        handle.stop(handle.register(respawn).unwrap()).unwrap();
        assert!(scheduler.shutdown_timeout(PATIENCE).is_ok());
    });
}

#[test]
fn the_deadline_form_names_the_stragglers() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let blocked = block_all(&handle);
        let (waiting, runs) = probe(&handle);
        let error = scheduler.shutdown_timeout(10 * MS).unwrap_err();
        let expected: HashSet<_> = blocked.ids.iter().copied().chain([waiting]).collect();
        assert_eq!(
            HashSet::from_iter(error.stragglers().iter().copied()),
            expected
        );
        // The shutdown goes on without its caller.
        drop(blocked);
        assert_eq!(runs.until_dropped(), [STOPPED]);
    });
}

#[test]
fn a_processor_stuck_in_its_drop_is_a_straggler() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let gate = Gate::default();
        let (_key, inside) = (gate.key(), gate.clone());
        let stuck = OnDrop::new(move || inside.pass());
        let id = on_event(&handle, ProcessorOptions::new(), move |_| _ = &stuck);
        handle.stop(id).unwrap();
        gate.arrived.wait_for(1);
        assert_eq!(
            scheduler
                .shutdown_timeout(10 * MS)
                .unwrap_err()
                .stragglers(),
            [id]
        );
    });
}

#[test]
fn one_blocked_run_does_not_delay_the_other_stops() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let blocked = block_workers(&handle, workers - 1);
        let probes: Vec<_> = (0..4 * workers)
            .map(|shard| probe_with(&handle, on_shard(shard)))
            .collect();
        let closer = std::thread::spawn(move || scheduler.shutdown());
        probes
            .iter()
            .for_each(|(_, runs)| assert_eq!(runs.until_dropped(), [STOPPED]));
        drop(blocked);
        closer.join().unwrap();
    });
}

#[test]
fn the_longest_deadline_is_no_deadline() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let (_, runs) = probe(&handle);
        assert!(scheduler.shutdown_timeout(Duration::MAX).is_ok());
        assert_eq!(runs.so_far(), [STOPPED]);
    });
}

#[test]
fn the_scheduler_can_be_shut_down_from_inside() {
    for place in ["run", "run, with a deadline", "drop", "request", "job"] {
        each_size(move |workers| {
            let (scheduler, handle) = start(pool(workers));
            let (bystander, runs) = probe(&handle);
            let returned = Counter::default();
            let token = returned.token();
            let close = OnDrop::new(move || {
                if place == "run, with a deadline" {
                    drop(scheduler.shutdown_timeout(HOUR))
                } else {
                    drop(scheduler)
                }
                drop(token);
            });
            match place {
                "request" => drop(
                    handle
                        .request(bystander, move |_: &mut Probe, _| drop(close))
                        .unwrap(),
                ),
                "job" => drop(
                    handle
                        .spawn_blocking(bystander, DONE, move |_| drop(close))
                        .unwrap(),
                ),
                _ => {
                    let mut close = Some(close);
                    let id = on_event(&handle, ProcessorOptions::new(), move |_| {
                        drop(close.take())
                    });
                    handle
                        .schedule(id, if place == "drop" { STOPPED } else { A })
                        .unwrap();
                }
            }
            returned.wait_for(1);
            assert_eq!(runs.until_dropped(), [STOPPED], "from a {place}");
        });
    }
}

#[test]
fn dropping_handles_shuts_nothing_down() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let (id, runs) = probe(&handle);
        drop(handle);
        scheduler.handle().schedule(id, A).unwrap();
        assert_eq!(runs.next(), A);
    });
}

#[test]
fn two_runs_that_drop_each_others_scheduler_both_return() {
    watchdog(|| {
        let ((first, first_handle), (second, second_handle)) = (start(pool(1)), start(pool(1)));
        let (meeting, returned) = (
            std::sync::Arc::new(std::sync::Barrier::new(2)),
            Counter::default(),
        );
        for (handle, other) in [(first_handle, second), (second_handle, first)] {
            let (mut other, meeting, returned) = (Some(other), meeting.clone(), returned.clone());
            let id = on_event(&handle, on_shard(0), move |_| {
                meeting.wait();
                drop(other.take());
                returned.add(1);
            });
            handle.schedule(id, A).unwrap();
        }
        returned.wait_for(2);
    });
}
