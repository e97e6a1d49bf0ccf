//! Flags coalesce, nothing is lost, one run goes at a time, and the ready queue is a FIFO that grows.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use turnwheel::{Context, Events, ProcessorOptions};

use crate::support::*;

#[test]
fn a_run_gets_the_union_of_what_was_scheduled() {
    each_pool(|handle| {
        let (id, runs) = probe(handle);
        let blocked = block_all(handle);
        for events in [A, B, A, DATA] {
            handle.schedule(id, events).unwrap();
        }
        drop(blocked);
        assert_eq!(runs.next(), A | B | DATA);
        handle.stop(id).unwrap();
        assert_eq!(runs.until_dropped(), [STOPPED]);
    });
}

#[test]
fn every_flag_arrives_as_itself_by_every_route() {
    let (mut stepper, handle) = stepped(pool(1));
    let (id, runs) = probe(&handle);
    let flags = Events::all() - STOPPED;
    assert!(flags.iter().count() >= 15);
    for flag in flags.iter() {
        handle.schedule(id, flag).unwrap();
        settle(&mut stepper);
        assert_eq!(handle.schedule_many(&[id], flag), 1);
        settle(&mut stepper);
        handle.broadcast(flag);
        settle(&mut stepper);
        assert_eq!(runs.so_far(), [flag; 3]);
    }
}

#[test]
fn no_run_happens_without_an_event() {
    let (mut stepper, handle) = stepped(pool(2));
    let (id, runs) = probe(&handle);
    handle.schedule(id, Events::empty()).unwrap();
    handle.schedule_many(&[id], Events::empty());
    handle.broadcast(Events::empty());
    handle.waker(id, Events::empty()).wake();
    stepper.advance(HOUR);
    settle(&mut stepper);
    assert_eq!(runs.so_far(), []);
}

#[test]
fn bits_that_name_no_flag_are_delivered_like_any_other() {
    let (mut stepper, handle) = stepped(pool(1));
    let unnamed = Events::from_bits_retain(!Events::all().bits());
    let (sender, runs) = log();
    let id = handle
        .register(move |events: Events, cx: &mut Context<'_>| {
            let _ = sender.send((events, cx.ticks()));
            if events.contains(A) { unnamed } else { DONE }
        })
        .unwrap();
    handle.schedule(id, unnamed | A).unwrap();
    settle(&mut stepper);
    handle.broadcast(unnamed);
    settle(&mut stepper);
    assert_eq!(
        runs.so_far(),
        [(unnamed | A, 0), (unnamed, 0), (unnamed, 0)]
    );
}

#[test]
fn an_event_posted_during_a_run_causes_another() {
    each_pool(|handle| {
        let (gate, (sender, runs)) = (Gate::default(), log());
        let (key, inside) = (gate.key(), gate.clone());
        let id = handle
            .register(move |events: Events, _: &mut Context<'_>| {
                sender.send(events).unwrap();
                inside.pass();
                DONE
            })
            .unwrap();
        handle.schedule(id, A).unwrap();
        gate.arrived.wait_for(1);
        handle.schedule(id, A).unwrap();
        drop(key);
        assert_eq!([runs.next(), runs.next()], [A, A]);
        handle.stop(id).unwrap();
        assert_eq!(runs.until_dropped(), [STOPPED]);
    });
}

#[test]
fn unfinished_flags_come_back_with_the_new_ones() {
    let (mut stepper, handle) = stepped(pool(1));
    let (sender, runs) = log();
    let id = handle
        .register(move |events: Events, cx: &mut Context<'_>| {
            sender.send(events).unwrap();
            if events.contains(A) {
                cx.schedule(cx.id(), DATA).unwrap();
                return B;
            }
            DONE
        })
        .unwrap();
    handle.schedule(id, A | B).unwrap();
    settle(&mut stepper);
    assert_eq!(runs.so_far(), [A | B, B | DATA]);
}

#[test]
fn a_lone_event_runs_whether_the_worker_is_spinning_or_asleep() {
    for spin in [Duration::ZERO, Duration::from_micros(30)] {
        each_size(move |workers| {
            let (_scheduler, handle) = start(pool(workers).spin(spin));
            let runs = Counter::default();
            let ids: Vec<_> = (0..workers)
                .map(|shard| counting(&handle, on_shard(shard), &runs))
                .collect();
            for round in 0..1200 {
                busy_for(Duration::from_micros(round as u64 % 100));
                handle.schedule(ids[round % workers], A).unwrap();
                runs.wait_for(round + 1);
            }
            assert_eq!(runs.get(), 1200);
        });
    }
}

#[test]
fn a_run_sees_relaxed_writes_even_when_the_flag_was_already_set() {
    each_pool(|handle| {
        let written = Arc::new(AtomicUsize::new(0));
        let (seen, read, mut last) = (Counter::default(), Arc::clone(&written), 0);
        let progress = seen.clone();
        let id = on_event(handle, ProcessorOptions::new(), move |_| {
            let now = read.load(Relaxed);
            progress.add(now - last);
            last = now;
        });
        let mut value = 0;
        for burst in 0..2000 {
            for _ in 0..=burst % 50 {
                value += 1;
                written.store(value, Relaxed);
                handle.schedule(id, A).unwrap();
            }
            seen.wait_for(value);
        }
    });
}

#[test]
fn runs_never_overlap_and_state_need_not_be_sync() {
    each_pool(|handle| {
        let (sender, totals) = log();
        let (running, runs) = (AtomicBool::new(false), Cell::new(0_usize));
        let shared_runs = Counter::default();
        let counted = shared_runs.clone();
        let id = handle
            .register(move |events: Events, _: &mut Context<'_>| {
                assert!(!running.swap(true, Relaxed), "two runs at once");
                runs.set(runs.get() + 1);
                counted.add(1);
                running.store(false, Relaxed);
                if events.contains(STOPPED) {
                    sender.send(runs.get()).unwrap();
                }
                DONE
            })
            .unwrap();
        let wake = move |cx: &mut Context<'_>| _ = cx.schedule(id, B);
        let wakers: Vec<_> = (0..handle.workers())
            .map(|shard| on_event(handle, on_shard(shard), wake))
            .collect();
        thread::scope(|scope| {
            scope.spawn(|| (0..20_000).for_each(|_| handle.schedule(id, A).unwrap()));
            scope.spawn(|| (0..20_000).for_each(|_| _ = handle.schedule_many(&wakers, A)));
            scope.spawn(|| (0..5_000).for_each(|_| handle.broadcast(DATA)));
        });
        handle.stop(id).unwrap();
        assert_eq!(totals.until_dropped(), [shared_runs.get()]);
    });
}

#[test]
fn one_shard_runs_in_the_order_of_scheduling_while_its_queue_grows() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(1));
        let (sender, order) = log();
        let blocked = block_all(&handle);
        for number in 0..20_000 {
            let sender = sender.clone();
            let id = on_event(&handle, ProcessorOptions::new(), move |_| {
                sender.send(number).unwrap()
            });
            handle.schedule(id, A).unwrap();
        }
        drop(blocked);
        (0..20_000).for_each(|number| assert_eq!(order.next(), number));
    });
}

#[test]
fn queues_grow_while_producers_and_workers_use_them() {
    each_pool(|handle| {
        let runs = Counter::default();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    (0..8000).for_each(|_| {
                        handle
                            .schedule(counting(handle, on_shard(0), &runs), A)
                            .unwrap()
                    })
                });
            }
        });
        runs.wait_for(24_000);
        assert_eq!(runs.get(), 24_000);
    });
}

#[test]
fn one_run_can_wake_more_processors_than_its_own_queue_holds() {
    each_pool(|handle| {
        let runs = Counter::default();
        let targets: Vec<_> = (0..20_000)
            .map(|_| counting(handle, on_shard(1), &runs))
            .collect();
        let fan_out = on_event(handle, on_shard(0), move |cx| {
            targets.iter().for_each(|&id| cx.schedule(id, A).unwrap())
        });
        handle.schedule(fan_out, A).unwrap();
        runs.wait_for(20_000);
        assert_eq!(runs.get(), 20_000);
    });
}

#[test]
fn schedule_many_skips_dead_ids_and_merges_repeats() {
    let (mut stepper, handle) = stepped(pool(2));
    let [(first, first_runs), (dead, dead_runs), (last, last_runs)] =
        [(); 3].map(|()| probe(&handle));
    handle.stop(dead).unwrap();
    assert_eq!(handle.schedule_many(&[], A), 0);
    assert_eq!(handle.schedule_many(&[first, dead, last, first], A), 3);
    settle(&mut stepper);
    assert_eq!(
        [first_runs.so_far(), dead_runs.so_far(), last_runs.so_far()],
        [[A], [STOPPED], [A]]
    );
}

#[test]
fn each_broadcast_runs_every_processor_exactly_once() {
    each_pool(|handle| {
        let runs = Counter::default();
        for _ in 0..3000 {
            counting(handle, ProcessorOptions::new(), &runs);
        }
        for round in 1..=20 {
            handle.broadcast(Events::PUSH_TXN);
            runs.wait_for(3000 * round);
            assert_eq!(runs.get(), 3000 * round);
        }
    });
}

#[test]
fn a_broadcast_misses_processors_registered_after_it() {
    each_pool(|handle| {
        let (_, early) = probe(handle);
        let blocked = block_all(handle);
        handle.broadcast(A);
        let (between_id, between) = probe(handle);
        handle.broadcast(B);
        let (late_id, late) = probe(handle);
        drop(blocked);
        assert_eq!(early.next(), A | B);
        assert_eq!(between.next(), B);
        handle.schedule_many(&[between_id, late_id], STOPPED);
        assert_eq!(
            [between.until_dropped(), late.until_dropped()],
            [[STOPPED]; 2]
        );
    });
}

#[test]
fn an_old_broadcast_flag_is_not_delivered_again() {
    let (mut stepper, handle) = stepped(pool(2));
    let (_, runs) = probe(&handle);
    handle.broadcast(A);
    settle(&mut stepper);
    assert_eq!(runs.so_far(), [A]);
    // Enough to wrap a 16-bit epoch, seen and unseen.
    for burst in [1, 255, 256, 65_535, 65_536] {
        (0..burst).for_each(|_| handle.broadcast(B));
        settle(&mut stepper);
        assert_eq!(runs.so_far(), [B], "after {burst} broadcasts");
    }
}

#[test]
fn events_posted_to_a_reservation_wait_for_its_start() {
    each_pool(|handle| {
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let id = reservation.id();
        handle.schedule(id, A).unwrap();
        handle.schedule(id, B).unwrap();
        let (processor, runs) = Probe::new();
        assert_eq!(reservation.start(processor), Ok(id));
        assert_eq!(runs.next(), A | B);
    });
}
