//! Sleep and wake. Each model waits for a run with no further traffic, so a lost wake-up deadlocks.

use std::sync::Arc;

use crate::harness::*;
use crate::scheduler::{Context, Events, Handle, ProcessorId, ProcessorOptions};
use crate::wait::Signal;

const A: Events = Events::USER_0;

/// A processor that raises the signal in its one run, and then ends the model's scheduler.
fn last_processor(handle: &Handle, options: ProcessorOptions, ran: &Arc<Signal>) -> ProcessorId {
    let ran = Arc::clone(ran);
    let processor = move |events: Events, cx: &mut Context<'_>| {
        if events.contains(A) {
            // The point is made; the shutdown has models of its own.
            loom::skip_branch();
            ran.raise();
            shut_down(cx.handle());
        }
        Events::empty()
    };
    handle.register_with(options, processor).unwrap()
}

/// Returns how often the worker slept before the run, up to once.
fn one_event(options: ProcessorOptions, post: fn(&Handle, ProcessorId)) -> u64 {
    let (handle, [worker]) = scheduler();
    let id = last_processor(&handle, options, &Arc::default());
    let worker = start(&handle, worker);
    post(&handle, id);
    worker.join().unwrap();
    handle.shared().statuses[0].sleeps.get().min(1)
}

#[test]
fn sleep_and_wake() {
    explore(4, &[0, 1], || {
        one_event(ProcessorOptions::new(), |handle, id| {
            handle.schedule(id, A).unwrap()
        })
    });
}

#[test]
fn a_bulk_post_to_the_priority_lane_wakes() {
    let post = |handle: &Handle, id| assert_eq!(handle.schedule_many(&[id], A), 1);
    explore(4, &[0, 1], move || {
        one_event(ProcessorOptions::new().priority(true), post)
    });
}

#[test]
fn a_broadcast_wakes() {
    explore(4, &[0, 1], || {
        one_event(ProcessorOptions::new(), |handle, _| handle.broadcast(A))
    });
}

/// A producer that counts on a searcher is safe even if the searcher then gives up.
#[test]
fn a_searcher_that_gives_up_misses_nothing() {
    explore(1, &[()], || {
        let (handle, [sleeper, searcher]) = scheduler();
        let id = last_processor(&handle, ProcessorOptions::new(), &Arc::default());
        let sleeper = start(&handle, sleeper);
        let other = handle.clone();
        let searcher = spawn(move || {
            let sleep = &other.shared().ready.sleep;
            if sleep.start_search() {
                sleep.end_search();
            }
            searcher.work(&other);
        });
        handle.schedule(id, A).unwrap();
        sleeper.join().unwrap();
        searcher.join().unwrap();
    });
}

/// One run blocks until another processor has run. `wake` starts them both.
fn blocked_neighbour(
    preemptions: usize,
    wake: fn(&Handle, [ProcessorId; 2]),
    wakes_from_run: bool,
) {
    let model = move |both_asleep: bool| {
        let (handle, [first, second]) = scheduler();
        let ran = Arc::new(Signal::default());
        let (same_shard, signal) = (ProcessorOptions::new().shard(0), Arc::clone(&ran));
        let waiting = handle.reserve(same_shard.clone()).unwrap();
        let other = last_processor(&handle, same_shard, &ran);
        let blocker = move |events: Events, cx: &mut Context<'_>| {
            if events.contains(A) {
                if wakes_from_run {
                    cx.schedule(other, A).unwrap();
                }
                signal.wait(None);
            }
            Events::empty()
        };
        let blocker = waiting.start(blocker).unwrap();

        if both_asleep {
            let workers = unexplored(|| {
                let workers = [start(&handle, first), start(&handle, second)];
                while !handle.shared().ready.sleep.all_asleep() {
                    loom::thread::yield_now();
                }
                workers
            });
            wake(&handle, [blocker, other]);
            workers
                .into_iter()
                .for_each(|worker| worker.join().unwrap());
        } else {
            let second = start(&handle, second);
            wake(&handle, [blocker, other]);
            first.work(&handle);
            second.join().unwrap();
        }
    };
    // Three threads from the start would be too many interleavings, so the two halves go apart:
    // one worker on its way to sleep, and both woken from it.
    explore(preemptions, &[()], move || model(false));
    explore(preemptions - 1, &[()], move || model(true));
}

#[test]
fn a_blocked_run_strands_no_single_post() {
    blocked_neighbour(
        2,
        |handle, ids| {
            ids.into_iter()
                .for_each(|id| handle.schedule(id, A).unwrap())
        },
        false,
    );
}

#[test]
fn a_blocked_run_strands_no_bulk_post() {
    blocked_neighbour(
        2,
        |handle, ids| assert_eq!(handle.schedule_many(&ids, A), 2),
        false,
    );
}

#[test]
fn a_blocked_run_strands_no_broadcast() {
    blocked_neighbour(1, |handle, _| handle.broadcast(A), false);
}

#[test]
fn a_blocked_run_strands_no_wake_up_of_its_own() {
    blocked_neighbour(
        2,
        |handle, [blocker, _]| handle.schedule(blocker, A).unwrap(),
        true,
    );
}
