//! Sleep and wake. Each model waits for a run with no further traffic, so a lost wake-up deadlocks.

use std::time::Duration;

use super::blocked::Last;
use crate::harness::*;
use crate::scheduler::{Events, Handle, ProcessorId, ProcessorOptions};

const A: Events = Events::USER_0;

/// Returns how often the worker slept before the run, up to once.
fn one_event(options: ProcessorOptions, post: fn(&Handle, ProcessorId)) -> u64 {
    let (handle, [worker]) = scheduler();
    let id = handle.register_with(options, Last::default()).unwrap();
    let worker = start(&handle, worker);
    post(&handle, id);
    worker.join().unwrap();
    handle.shared().statuses[0].sleeps.get().min(1)
}

#[test]
fn sleep_and_wake() {
    explore(3, &[0, 1], || {
        one_event(ProcessorOptions::new(), |handle, id| {
            handle.schedule(id, A).unwrap()
        })
    });
}

#[test]
fn a_bulk_post_to_the_priority_lane_wakes() {
    let post = |handle: &Handle, id| assert_eq!(handle.schedule_many(&[id], A), 1);
    explore(3, &[0, 1], move || {
        one_event(ProcessorOptions::new().priority(true), post)
    });
}

#[test]
fn a_broadcast_wakes() {
    explore(3, &[0, 1], || {
        one_event(ProcessorOptions::new(), |handle, _| handle.broadcast(A))
    });
}

/// A producer that counts on a searcher is safe even if the searcher then gives up.
#[test]
fn a_searcher_that_gives_up_misses_nothing() {
    explore(1, &[()], || {
        let (handle, [sleeper, searcher]) = scheduler();
        let id = handle.register(Last::default()).unwrap();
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

/// The second post comes before, while or after the worker leaves its inbox alone for a stream.
#[test]
fn a_post_that_comes_while_posts_gather_is_not_lost() {
    explore(2, &[false, true], || {
        let (handle, [worker]) = spinning_scheduler(Duration::from_micros(3));
        let first = handle.register(recorder().0).unwrap();
        let last = handle.register(Last::default()).unwrap();
        handle.schedule(first, A).unwrap();
        let other = handle.clone();
        let producer = spawn(move || other.schedule(last, A).unwrap());
        worker.work(&handle);
        producer.join().unwrap();
        handle.shared().statuses[0].sleeps.get() > 0
    });
}

#[test]
fn the_end_of_a_shutdown_wakes() {
    explore(3, &[0, 1], || {
        let (handle, [worker]) = scheduler();
        let worker = start(&handle, worker);
        shut_down(&handle);
        worker.join().unwrap();
        handle.shared().statuses[0].sleeps.get().min(1)
    });
}
