//! A rangefeed's writer that waits for room. The shipped wait also has a timer, which would hide
//! a lost wake-up, so these wait without one.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use crate::harness::*;
use crate::rangefeed::Error;
use crate::rangefeed::memory::Pool;
use crate::rangefeed::range::inbox::{Done, Inbox, Refusal, Stage};
use crate::wait::block_on;

/// Takes room for `bytes`. Returns whether it had to wait, or `None` if the range has ended.
fn reserve(inbox: &Inbox, pool: &Pool, bytes: usize) -> Option<bool> {
    let mut has_waited = false;
    let room = poll_fn(|cx| match inbox.reserve(pool, bytes, Some(cx.waker())) {
        Ok(_) => Poll::Ready(Some(has_waited)),
        Err(Refusal::Ended) => Poll::Ready(None),
        Err(_) => {
            has_waited = true;
            Poll::Pending
        }
    });
    block_on(pin!(room), None).unwrap()
}

/// A range that has used 10 bytes and one slot, and its pool.
fn holder(slots: usize, range_bytes: usize, pool_bytes: usize) -> Arc<(Inbox, Pool)> {
    let (inbox, pool) = (Inbox::new(slots, range_bytes), Pool::new(pool_bytes));
    assert_eq!(reserve(&inbox, &pool, 10), Some(false));
    Arc::new((inbox, pool))
}

/// The bytes return to the range and then to the pool, so the writer may be refused by each.
#[test]
fn a_read_wakes_the_writer_of_its_own_range() {
    explore(4, &[Some(false), Some(true)], || {
        let range = holder(2, 10, 10);
        let shared = Arc::clone(&range);
        let reader = spawn(move || shared.1.release(shared.0.release(10)));
        let outcome = reserve(&range.0, &range.1, 10);
        reader.join().unwrap();
        assert_eq!(range.1.used(), 10);
        outcome
    });
}

#[test]
fn one_release_wakes_every_writer_that_it_has_room_for() {
    explore(3, &[0, 1, 2], || {
        let range = holder(1, 10, 10);
        let writers = [(); 2].map(|()| {
            let shared = Arc::clone(&range);
            spawn(move || reserve(&Inbox::new(1, 10), &shared.1, 5))
        });
        range.1.release(range.0.release(10));
        let outcomes = writers.map(|writer| writer.join().unwrap().unwrap());
        assert_eq!(range.1.used(), 10);
        outcomes.into_iter().filter(|waited| *waited).count()
    });
}

#[test]
fn a_run_wakes_the_writer_that_waits_for_a_slot() {
    explore(4, &[Some(false), Some(true)], || {
        let range = holder(1, 20, 20);
        let shared = Arc::clone(&range);
        let worker = spawn(move || {
            let done = Done {
                data_entries: 1,
                ..Done::default()
            };
            (shared.0).end_run(&shared.1, done, &mut VecDeque::new(), false);
        });
        let outcome = reserve(&range.0, &range.1, 10);
        worker.join().unwrap();
        outcome
    });
}

#[test]
fn the_end_of_a_range_wakes_its_writer_that_waits_for_the_pool() {
    explore(4, &[None], || {
        let range = holder(2, 20, 10);
        let shared = Arc::clone(&range);
        let failure = spawn(move || shared.0.end(Error::Closed, Stage::Failed));
        let outcome = reserve(&range.0, &range.1, 10);
        failure.join().unwrap();
        outcome
    });
}

#[test]
fn bytes_return_once_when_a_read_races_with_the_close() {
    explore(4, &[0, 10], || {
        let range = holder(1, 10, 10);
        let shared = Arc::clone(&range);
        let reader = spawn(move || {
            let owed = shared.0.release(10);
            shared.1.release(owed);
            owed
        });
        (range.0).close(&range.1, 10, Error::Closed, &mut VecDeque::new());
        let returned_by_reader = reader.join().unwrap();
        assert_eq!(range.1.used(), 0);
        returned_by_reader
    });
}
