//! A rangefeed's subscribers, against the processor that fills their outboxes.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use futures_core::Stream;

use crate::harness::*;
use crate::kv::{NoTransactions, Op, Span, Timestamp, Value};
use crate::rangefeed::{Error, Hub, Rangefeed, Registration, Subscription, SubscriptionSet};
use crate::scheduler::Handle;
use crate::scheduler::worker::Worker;
use crate::wait::block_on;

fn whole() -> Span {
    Span::new("a", "z").unwrap()
}

fn write(wall: u64) -> Op {
    Op::WriteValue {
        key: "k".into(),
        timestamp: Timestamp::from_wall(wall),
        value: Value::Absent,
        previous: Value::Absent,
    }
}

fn hub(handle: &Handle) -> Hub {
    let hub = Hub::builder().catch_up_scans(1);
    hub.build(handle, || Timestamp::ZERO).unwrap()
}

/// A range whose subscribers have read their opening checkpoints.
fn range<const N: usize>() -> (Hub, Worker, Rangefeed, [Subscription; N]) {
    let (handle, [mut worker]) = scheduler();
    let hub = hub(&handle);
    let range = hub.range(whole(), Timestamp::ZERO);
    let mut feed = range.start(NoTransactions, NoTransactions).unwrap();
    let mut all = [(); N].map(|()| feed.register(Registration::new(whole())).unwrap());
    drain(&handle, &mut worker);
    (all.iter_mut()).for_each(|it| assert!(it.try_recv().unwrap().is_some()));
    (hub, worker, feed, all)
}

/// Waits for `poll`, and notes if it had to.
fn wait<T>(has_waited: &mut bool, mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    let future = poll_fn(|cx| {
        let outcome = poll(cx);
        *has_waited |= outcome.is_pending();
        outcome
    });
    block_on(pin!(future), None).unwrap()
}

#[test]
fn a_subscriber_hears_of_an_event_and_then_of_the_end() {
    explore(2, &[false, true], || {
        let (hub, worker, mut subscription) = unexplored(|| {
            let (hub, worker, mut feed, [subscription]) = range();
            feed.ingest([write(5)]).unwrap();
            feed.stop(Error::Split);
            (hub, worker, subscription)
        });
        let worker = start_draining(hub.scheduler(), worker);
        let mut has_waited = false;
        let seen = [(); 2].map(|()| {
            let next = wait(&mut has_waited, |cx| {
                Pin::new(&mut subscription).poll_next(cx)
            });
            next.unwrap().map(|event| event.timestamp().wall)
        });
        assert_eq!(seen, [Ok(5), Err(Error::Split)]);
        loom::skip_branch();
        worker.join().unwrap();
        has_waited
    });
}

/// The second event comes before, during or after the read that arms the member again.
#[test]
fn a_set_hears_of_each_event_with_no_further_traffic() {
    explore(2, &[1, 2], || {
        let (hub, worker, _feed, mut set) = unexplored(|| {
            let (hub, worker, mut feed, [subscription]) = range();
            let mut set = SubscriptionSet::new();
            set.insert((), subscription);
            assert!(set.try_recv().is_none());
            feed.ingest([write(5)]).unwrap();
            // A marker makes two hand-overs of them.
            let _marker = feed.sync();
            feed.ingest([write(6)]).unwrap();
            (hub, worker, feed, set)
        });
        let worker = start_draining(hub.scheduler(), worker);
        let (mut seen, mut reads) = (Vec::new(), 0);
        while seen.len() < 2 {
            wait(&mut false, |cx| set.poll_ready(cx));
            set.drain(|(), event| seen.push(event.unwrap().timestamp().wall));
            reads += 1;
        }
        loom::skip_branch();
        worker.join().unwrap();
        assert_eq!((seen, hub.memory_used()), (vec![5, 6], 0));
        reads
    });
}

#[test]
fn a_shared_charge_returns_once_when_one_reads_and_one_leaves() {
    explore(3, &[false, true], || {
        let (hub, _feed, [mut reading, leaving]) = unexplored(|| {
            let (hub, mut worker, mut feed, subscriptions) = range();
            feed.ingest([write(5)]).unwrap();
            drain(hub.scheduler(), &mut worker);
            (hub, feed, subscriptions)
        });
        let leaver = spawn(move || drop(leaving));
        assert_eq!(reading.drain(|_| ()), Ok(1));
        let is_still_pinned = hub.memory_used() > 0;
        leaver.join().unwrap();
        loom::skip_branch();
        assert_eq!(hub.memory_used(), 0);
        is_still_pinned
    });
}

/// The flag that tells the reader to drop its hand is relaxed: seen or not, there is no gap.
#[test]
fn a_disconnect_leaves_a_prefix_of_the_events_in_hand() {
    explore(2, &[1, 2, 3], || {
        let (hub, worker, _feed, mut subscription) = unexplored(|| {
            let (hub, mut worker, mut feed, [mut subscription]) = range();
            feed.ingest((1..=16).map(write)).unwrap();
            drain(hub.scheduler(), &mut worker);
            assert!(subscription.try_recv().unwrap().is_some());
            feed.disconnect(whole(), Error::Merge).unwrap();
            (hub, worker, feed, subscription)
        });
        let worker = start_draining(hub.scheduler(), worker);
        let mut last = 1;
        for _ in 0..2 {
            match subscription.try_recv() {
                Ok(event) => {
                    last += 1;
                    assert_eq!(event.unwrap().timestamp().wall, last);
                }
                Err(status) => assert_eq!(status, Error::Merge),
            }
        }
        worker.join().unwrap();
        loom::skip_branch();
        assert_eq!(subscription.try_recv(), Err(Error::Merge));
        last
    });
}

#[test]
fn a_returned_permit_wakes_its_waiter() {
    explore(3, &[false, true], || {
        let (hub, permit) = unexplored(|| {
            let (handle, [_worker]) = scheduler();
            let hub = hub(&handle);
            let permit = hub.try_catch_up_permit().unwrap();
            (hub, permit)
        });
        let holder = spawn(move || drop(permit));
        let (mut request, mut has_waited) = (hub.catch_up_permit(), false);
        let _permit = wait(&mut has_waited, |cx| Pin::new(&mut request).poll(cx));
        holder.join().unwrap();
        loom::skip_branch();
        has_waited
    });
}
