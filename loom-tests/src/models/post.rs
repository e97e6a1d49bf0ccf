//! Posts against a worker's take and finish.

use std::sync::Arc;

use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::harness::*;
use crate::scheduler::table::Post;
use crate::scheduler::{Context, Events};

const A: Events = Events::USER_0;
const B: Events = Events::USER_1;

/// Some run must see a relaxed write made before a post, even a post that adds no flag.
#[test]
fn flag_already_set() {
    explore(4, &[1, 2], || {
        let (handle, [worker]) = scheduler();
        let (data, seen) = (Arc::new(AtomicU32::new(0)), Log::new());
        let (source, log) = (Arc::clone(&data), seen.clone());
        let reader = move |_: Events, _: &mut Context<'_>| {
            log.push(source.load(Relaxed));
            Events::empty()
        };
        let id = handle.register(reader).unwrap();
        // The first post's flag travels with the turn; the second's stays in the word.
        handle.schedule(id, A).unwrap();
        handle.schedule(id, A).unwrap();

        let worker = start_draining(&handle, worker);
        data.store(1, Relaxed);
        handle.schedule(id, A).unwrap();
        let mut worker = worker.join().unwrap();
        drain(&handle, &mut worker);

        let seen = seen.entries();
        assert_eq!(seen.last(), Some(&1), "no run saw the write");
        finish(&handle, worker);
        seen.len()
    });
}

#[test]
fn two_posts_reach_a_run_once_each() {
    explore(3, &[1, 2], || {
        let (handle, [worker]) = scheduler();
        let (processor, log) = recorder();
        let id = handle.register(processor).unwrap();

        let worker = start_draining(&handle, worker);
        let other = handle.clone();
        let producer = spawn(move || other.schedule(id, B).unwrap());
        handle.schedule(id, A).unwrap();
        producer.join().unwrap();
        let mut worker = worker.join().unwrap();
        drain(&handle, &mut worker);

        let runs = log.entries();
        assert!(
            [vec![A | B], vec![A, B], vec![B, A]].contains(&runs),
            "{runs:?}"
        );
        finish(&handle, worker);
        runs.len()
    });
}

#[test]
fn post_against_a_run_that_returns_flags() {
    explore(
        4,
        &[
            vec![(A | B).bits(), A.bits()],
            vec![A.bits(), (A | B).bits()],
            vec![A.bits(), A.bits(), B.bits()],
        ],
        || {
            let (handle, [worker]) = scheduler();
            let log = Log::new();
            let (runs, mut unfinished) = (log.clone(), A);
            let yields_once = move |events: Events, _: &mut Context<'_>| {
                runs.push(events.bits());
                std::mem::take(&mut unfinished)
            };
            let id = handle.register(yields_once).unwrap();
            handle.schedule(id, A).unwrap();

            let worker = start_draining(&handle, worker);
            handle.schedule(id, B).unwrap();
            let mut worker = worker.join().unwrap();
            drain(&handle, &mut worker);

            let runs = log.entries();
            finish(&handle, worker);
            runs
        },
    );
}

#[test]
fn no_tick_is_lost_or_counted_twice() {
    explore(4, &[vec![1, 2], vec![3]], || {
        let (handle, [worker]) = scheduler();
        let log = Log::new();
        let counts = log.clone();
        let counter = move |_: Events, cx: &mut Context<'_>| {
            counts.push(cx.ticks());
            Events::empty()
        };
        let id = handle.register(counter).unwrap();
        handle.shared().ready.post_many(&[id], Post::ticks(1));

        let worker = start_draining(&handle, worker);
        handle.shared().ready.post_many(&[id], Post::ticks(2));
        let mut worker = worker.join().unwrap();
        drain(&handle, &mut worker);

        let counts = log.entries();
        finish(&handle, worker);
        counts
    });
}
