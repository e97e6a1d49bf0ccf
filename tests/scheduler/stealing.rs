//! No work is stranded behind a blocked run or on an overloaded shard.

use std::collections::HashSet;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use turnwheel::{Context, Events, Handle, ProcessorId, ProcessorOptions};

use crate::support::*;

/// W processors of one shard meet at a barrier, many times over, however `wake` makes them ready.
fn barrier_opens(options: fn() -> ProcessorOptions, wake: fn(&Handle, &[ProcessorId])) {
    for spin in [Duration::ZERO, Duration::from_micros(30)] {
        each_size(move |workers| {
            let (_scheduler, handle) = start(pool(workers).spin(spin));
            let (barrier, passed) = (Arc::new(Barrier::new(workers)), Counter::default());
            let register = |_| {
                let (barrier, passed) = (Arc::clone(&barrier), passed.clone());
                on_event(&handle, options(), move |_| {
                    barrier.wait();
                    passed.add(1);
                })
            };
            let ids: Vec<_> = (0..workers).map(register).collect();
            for round in 1..=20 {
                wake(&handle, &ids);
                passed.wait_for(round * workers);
            }
        });
    }
}

#[test]
fn a_barrier_opens_when_woken_singly() {
    barrier_opens(
        || on_shard(0),
        |handle, ids| ids.iter().for_each(|&id| handle.schedule(id, A).unwrap()),
    );
}

#[test]
fn a_barrier_opens_when_woken_in_bulk() {
    barrier_opens(
        || on_shard(0),
        |handle, ids| assert_eq!(handle.schedule_many(ids, A), ids.len()),
    );
}

#[test]
fn a_barrier_opens_when_woken_by_a_broadcast() {
    barrier_opens(|| on_shard(0), |handle, _| handle.broadcast(A));
}

#[test]
fn a_barrier_opens_when_woken_by_timers() {
    barrier_opens(
        || on_shard(0),
        |handle, ids| {
            ids.iter()
                .for_each(|&id| _ = handle.schedule_after(id, A, MS).unwrap())
        },
    );
}

#[test]
fn a_barrier_opens_in_the_priority_lane() {
    barrier_opens(
        || on_shard(0).priority(true),
        |handle, ids| _ = handle.schedule_many(ids, A),
    );
}

#[test]
fn a_barrier_opens_when_woken_from_a_run() {
    barrier_opens(
        || on_shard(0),
        |handle, ids| {
            let ids = ids.to_vec();
            let starter = handle.register(move |_: Events, cx: &mut Context<'_>| {
                ids.iter().for_each(|&id| cx.schedule(id, A).unwrap());
                DONE
            });
            handle.stop(starter.unwrap()).unwrap();
        },
    );
}

#[test]
fn a_run_may_block_on_a_processor_that_it_just_woke() {
    each_pool(|handle| {
        if handle.workers() == 1 {
            return;
        }
        let (helped, finished) = (Counter::default(), Counter::default());
        let helper = counting(handle, on_shard(0), &helped);
        let done = finished.clone();
        let waiter = on_event(handle, on_shard(0), move |cx| {
            cx.schedule(helper, A).unwrap();
            helped.wait_for(done.get() + 1);
            done.add(1);
        });
        for round in 1..=50 {
            handle.schedule(waiter, A).unwrap();
            finished.wait_for(round);
        }
    });
}

/// With all workers but one blocked, every shard's processors still run, by every route.
fn one_worker_serves_every_shard(handle: &Handle) {
    let runs = Counter::default();
    let ids: Vec<_> = (0..50 * handle.workers())
        .map(|shard| counting(handle, on_shard(shard), &runs))
        .collect();
    for (done, &id) in ids.iter().enumerate().take(2 * handle.workers()) {
        handle.schedule(id, A).unwrap();
        runs.wait_for(done + 1);
    }
    let routes: [&dyn Fn(); 3] = [
        &|| _ = handle.schedule_many(&ids, A),
        &|| handle.broadcast(B),
        &|| {
            ids.iter()
                .for_each(|&id| _ = handle.schedule_after(id, A, MS).unwrap())
        },
    ];
    for wake_all in routes {
        let before = runs.get();
        wake_all();
        runs.wait_for(before + ids.len());
    }
    for shard in 0..handle.workers() {
        let (id, log) = probe_with(handle, on_shard(shard).priority(true));
        handle.schedule(id, A).unwrap();
        assert_eq!(log.next(), A);
        handle.stop(id).unwrap();
        assert_eq!(log.until_dropped(), [STOPPED]);
    }
}

#[test]
fn a_sleeping_worker_takes_over_from_blocked_ones() {
    each_pool(|handle| {
        let _blocked = block_workers(handle, handle.workers() - 1);
        one_worker_serves_every_shard(handle);
    });
}

#[test]
fn a_worker_with_work_of_its_own_takes_over_from_blocked_ones() {
    each_pool(|handle| {
        let hot_runs = Arc::default();
        for shard in 0..4 * handle.workers() {
            always_ready(handle, on_shard(shard), &hot_runs);
        }
        let _blocked = block_workers(handle, handle.workers() - 1);
        one_worker_serves_every_shard(handle);
    });
}

#[test]
fn a_run_that_blocks_in_the_middle_of_a_broadcast_strands_no_neighbour() {
    each_pool(|handle| {
        if handle.workers() == 1 {
            return;
        }
        let (gate, runs) = (Gate::default(), Counter::default());
        let _key = gate.key();
        for position in 0..1000 {
            if position == 3 {
                let gate = gate.clone();
                on_event(handle, on_shard(0), move |_| gate.pass());
            }
            counting(handle, on_shard(0), &runs);
        }
        handle.broadcast(A);
        runs.wait_for(1000);
    });
}

#[test]
fn every_worker_helps_an_overloaded_shard() {
    each_pool(|handle| {
        let (helpers, joined) = (Arc::new(Mutex::new(HashSet::new())), Counter::default());
        for _ in 0..32 * handle.workers() {
            let (helpers, joined) = (Arc::clone(&helpers), joined.clone());
            let processor = move |events: Events, cx: &mut Context<'_>| {
                busy_for(Duration::from_micros(5));
                joined.add(usize::from(helpers.lock().unwrap().insert(cx.worker())));
                events
            };
            handle
                .schedule(handle.register_with(on_shard(0), processor).unwrap(), A)
                .unwrap();
        }
        joined.wait_for(handle.workers());
        assert_eq!(*helpers.lock().unwrap(), (0..handle.workers()).collect());
    });
}

#[test]
fn a_few_quick_processors_are_taken_over_each_time_that_their_worker_blocks() {
    each_pool(|handle| {
        if handle.workers() == 1 {
            return;
        }
        let (barrier, passed) = (Arc::new(Barrier::new(2)), Counter::default());
        for _ in 0..2 {
            let (barrier, passed, mut runs) = (Arc::clone(&barrier), passed.clone(), 0);
            let processor = move |events: Events, _: &mut Context<'_>| {
                runs += 1;
                if runs % 1000 == 0 {
                    barrier.wait();
                    passed.add(1);
                }
                if runs < 20_000 {
                    events
                } else {
                    Events::empty()
                }
            };
            let id = handle.register_with(on_shard(0), processor).unwrap();
            handle.schedule(id, A).unwrap();
        }
        passed.wait_for(2 * 20);
    });
}
