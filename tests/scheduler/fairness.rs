//! Runs are bounded, and no kind of load starves a cold processor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use turnwheel::{Context, Error, Events, Handle, ProcessorId, ProcessorOptions, mailbox};

use crate::support::*;

/// Checks a cold processor's wait beside `ready` hot ones, then stops the hot ones.
///
/// The bound is for one shard. With more workers, the others go on counting while the OS holds the
/// cold processor's worker back, so there the test is that it runs at all.
fn check_cold_wait(handle: &Handle, hot: &[ProcessorId], ready: usize, runs: &Arc<AtomicUsize>) {
    eventually(|| runs.load(SeqCst) > ready);
    let wait = worst_wait(handle, on_shard(0), runs, 15);
    if handle.workers() == 1 {
        assert!(
            wait <= 2 * ready + 64,
            "{wait} runs went ahead with {ready} ready"
        );
    }
    hot.iter().for_each(|&id| handle.stop(id).unwrap());
    hot.iter()
        .for_each(|&id| assert_eq!(handle.schedule(id, A), Err(Error::Gone)));
}

/// Repeats `load` on another thread while `body` runs.
fn under_load(load: impl Fn() + Sync, body: impl FnOnce()) {
    let ended = Arc::new(AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !ended.load(SeqCst) {
                load();
            }
        });
        let end = Arc::clone(&ended);
        let _end = OnDrop::new(move || end.store(true, SeqCst));
        body();
    });
}

fn counted(handle: &Handle, count: usize, runs: &Arc<AtomicUsize>) -> Vec<ProcessorId> {
    let register = |_| {
        let runs = Arc::clone(runs);
        on_event(handle, ProcessorOptions::new(), move |_| {
            _ = runs.fetch_add(1, SeqCst)
        })
    };
    (0..count).map(register).collect()
}

#[test]
fn processors_that_requeue_themselves_starve_nobody() {
    each_pool(|handle| {
        for count in [1, 300] {
            let runs = Arc::default();
            let hot: Vec<_> = (0..count)
                .map(|_| always_ready(handle, on_shard(0), &runs))
                .collect();
            check_cold_wait(handle, &hot, count, &runs);
            // Each holds a reference until it is dropped.
            eventually(|| Arc::strong_count(&runs) == 1);
        }
    });
}

#[test]
fn processors_that_wake_each_other_starve_nobody() {
    each_pool(|handle| {
        let runs = Arc::<AtomicUsize>::default();
        let pair = [(); 2].map(|()| handle.reserve(on_shard(0)).unwrap());
        let ids = [pair[0].id(), pair[1].id()];
        for (reservation, other) in pair.into_iter().zip([ids[1], ids[0]]) {
            let runs = Arc::clone(&runs);
            let player = move |_: Events, cx: &mut Context<'_>| {
                runs.fetch_add(1, SeqCst);
                let _ = cx.schedule(other, A);
                DONE
            };
            reservation.start(player).unwrap();
        }
        handle.schedule(ids[0], A).unwrap();
        check_cold_wait(handle, &ids, 2, &runs);
        eventually(|| Arc::strong_count(&runs) == 1);
    });
}

#[test]
fn an_outside_flood_starves_nobody() {
    each_pool(|handle| {
        let runs = Arc::default();
        let hot = counted(handle, 50, &runs);
        under_load(
            || _ = handle.schedule_many(&hot, A),
            || check_cold_wait(handle, &hot, 50, &runs),
        );
    });
}

#[test]
fn a_broadcast_storm_starves_nobody() {
    each_pool(|handle| {
        let runs = Arc::default();
        let hot = counted(handle, 500, &runs);
        under_load(
            || handle.broadcast(A),
            || check_cold_wait(handle, &hot, 500, &runs),
        );
    });
}

#[test]
fn a_flood_of_requests_starves_nobody() {
    fn flood(probe: &mut Probe, cx: &mut Context<'_>) {
        probe.value += 1;
        let _ = cx.handle().request(cx.id(), flood);
    }
    each_pool(|handle| {
        let (hot, runs) = probe_with(handle, on_shard(0));
        (0..8).for_each(|_| drop(handle.request(hot, flood).unwrap()));
        let (cold, cold_runs) = probe_with(handle, on_shard(0));
        for _ in 0..15 {
            handle.schedule(cold, A).unwrap();
            assert_eq!(cold_runs.next(), A);
        }
        // Nor do the requests starve the flooded processor's own flags.
        handle.schedule(hot, A).unwrap();
        assert_eq!(runs.next(), A);
        handle.stop(hot).unwrap();
        assert_eq!(runs.until_dropped(), [STOPPED]);
    });
}

#[test]
fn a_broadcast_gets_through_a_busy_shard_within_the_bound() {
    let (mut stepper, handle) = stepped(pool(1));
    let hot_runs = Arc::default();
    for _ in 0..10 {
        always_ready(&handle, on_shard(0), &hot_runs);
    }
    let swept = Counter::default();
    for _ in 0..2000 {
        counting(&handle, on_shard(0), &swept);
    }
    handle.broadcast(B);
    while swept.get() < 2000 {
        assert!(stepper.step());
        assert!(
            hot_runs.load(SeqCst) + swept.get() <= 2 * 2010 + 64,
            "only {} were swept",
            swept.get()
        );
    }
}

#[test]
fn an_unfinished_run_goes_to_the_back() {
    let (mut stepper, handle) = stepped(pool(1));
    let (sender, order) = log();
    for name in ['a', 'b', 'c'] {
        let (sender, mut left) = (sender.clone(), 3);
        let processor = move |events: Events, _: &mut Context<'_>| {
            let _ = sender.send(name);
            left -= 1;
            if left > 0 { events } else { DONE }
        };
        handle
            .schedule(handle.register(processor).unwrap(), A)
            .unwrap();
    }
    settle(&mut stepper);
    assert_eq!(String::from_iter(order.so_far()), "abcabcabc");
}

#[test]
fn each_run_gets_a_fresh_budget_of_units() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).run_budget(10).time_slice(HOUR));
        let (sender, seen) = log();
        let id = on_event(&handle, ProcessorOptions::new(), move |cx| {
            let steps = [0, 9, 1, u32::MAX].map(|units| {
                cx.charge(units);
                (cx.remaining(), cx.has_budget())
            });
            sender.send(steps).unwrap();
        });
        for _ in 0..2 {
            handle.schedule(id, A).unwrap();
            assert_eq!(seen.next(), [(10, true), (1, true), (0, false), (0, false)]);
        }
    });
}

#[test]
fn a_drain_ends_within_two_slow_messages_whatever_came_before() {
    watchdog(|| {
        for cheap in [0, 1, 2, 7, 20, 100] {
            let (_scheduler, handle) = start(pool(1));
            let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
            let (sender, mut receiver) =
                mailbox::Builder::new(200).build(&handle, reservation.id(), A);
            (0..cheap + 6).for_each(|number| sender.try_send(number >= cheap).unwrap());
            let (report, slow_per_run) = log();
            let consumer = move |_: Events, cx: &mut Context<'_>| {
                let mut slow = 0;
                let left = receiver.drain(cx, |is_slow, _| {
                    slow += u32::from(is_slow);
                    busy_for(2 * MS * u32::from(is_slow));
                });
                _ = report.send(slow);
                if left.is_empty() { STOPPED } else { left }
            };
            reservation.start(consumer).unwrap();
            let runs = slow_per_run.until_dropped();
            assert!(
                runs.iter().sum::<u32>() == 6 && runs.iter().all(|&slow| slow <= 2),
                "{runs:?}"
            );
        }
    });
}

#[test]
fn the_time_slice_ends_a_run_that_has_units_left() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).run_budget(u32::MAX).time_slice(MS));
        let (sender, rounds) = log();
        let id = on_event(&handle, ProcessorOptions::new(), move |cx| {
            let mut count = 0;
            while cx.has_budget() {
                busy_for(MS / 2);
                cx.charge(1);
                count += 1;
            }
            sender.send(count).unwrap();
        });
        handle.schedule(id, A).unwrap();
        // The clock may be read sparingly, but slow work must not get many times its slice.
        let count = rounds.next();
        assert!(
            count <= 20,
            "{count} half-slices of work fitted in one slice"
        );
    });
}
