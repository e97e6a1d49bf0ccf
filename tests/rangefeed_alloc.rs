//! Counts what rangefeeds allocate. Step mode keeps all the work on the test's own thread.

#![cfg(feature = "rangefeed")]

#[path = "common/allocator.rs"]
mod allocator;

use std::time::Duration;

use turnwheel::kv::{Bytes, NoTransactions, Op, Span, SystemClock, Timestamp, Value};
use turnwheel::rangefeed::{Event, Hub, Rangefeed, Registration, Subscription};
use turnwheel::{Scheduler, Stepper};

static PAYLOAD: [u8; 19] = [7; 19];

struct Store {
    stepper: Stepper,
    hub: Hub,
    wall: u64,
}

impl Store {
    fn new() -> Self {
        let stepper = Scheduler::builder().workers(1).build_stepped(0).unwrap();
        let hub = Hub::builder()
            .build(&stepper.handle(), SystemClock)
            .unwrap();
        Self {
            stepper,
            hub,
            wall: 1,
        }
    }

    /// A range with its own copies of its bounds. Every other subscriber asks for diff.
    fn range(&mut self, subscribers: usize) -> (Rangefeed, Vec<Subscription>) {
        let span = Span::new(vec![b'a'; 8], vec![b'z'; 8]).unwrap();
        let range = self.hub.range(span.clone(), Timestamp::from_wall(1));
        let mut feed = range.start(NoTransactions, NoTransactions).unwrap();
        let subscriptions = (0..subscribers)
            .map(|number| {
                feed.register(Registration::new(span.clone()).diff(number % 2 == 0))
                    .unwrap()
            })
            .collect();
        self.settle();
        (feed, subscriptions)
    }

    fn settle(&mut self) {
        assert!(self.stepper.run_until_idle(usize::MAX));
    }

    fn idle(&mut self) {
        for _ in 0..3 {
            self.stepper.advance(Duration::from_secs(1));
            self.settle();
        }
    }

    /// Ingests `ops` one at a time, and has every subscriber read them.
    fn round(&mut self, (feed, subscriptions): &mut (Rangefeed, Vec<Subscription>), ops: usize) {
        for _ in 0..ops {
            self.wall += 1;
            let op = Op::WriteValue {
                key: Bytes::from_static(b"key-0001"),
                timestamp: Timestamp::from_wall(self.wall),
                value: Value::Present(Bytes::from_static(&PAYLOAD)),
                previous: Value::Present(Bytes::from_static(&PAYLOAD)),
            };
            feed.ingest([op]).unwrap();
        }
        feed.forward_closed(Timestamp::from_wall(self.wall))
            .unwrap();
        self.settle();
        for subscription in subscriptions {
            let mut values = 0;
            let count_values = |event: &Event| {
                if let Event::Value {
                    value: Some(value), ..
                } = event
                {
                    assert_eq!(value.as_ptr(), PAYLOAD.as_ptr(), "the payload was copied");
                    values += 1;
                }
            };
            subscription.drain(count_values).unwrap();
            assert_eq!(values, ops);
        }
    }
}

#[test]
fn an_op_costs_at_most_one_allocation_however_many_subscribe() {
    for (subscribers, allowed_per_op) in [(0, 0), (1, 0), (2, 1), (100, 1)] {
        for ops_per_round in [1, 2, 3, 300] {
            let mut store = Store::new();
            let mut range = store.range(subscribers);
            (0..4).for_each(|_| store.round(&mut range, ops_per_round));
            let before = allocator::of_thread().allocations;
            (0..10).for_each(|_| store.round(&mut range, ops_per_round));
            let allocations = allocator::of_thread().allocations - before;
            assert!(
                allocations <= allowed_per_op * 10 * ops_per_round,
                "{allocations} allocations in 10 rounds of {ops_per_round}, for {subscribers} subscribers"
            );
        }
    }
}

#[test]
fn an_idle_range_with_a_registration_stays_under_2048_bytes() {
    const RANGES: isize = 2000;
    let mut store = Store::new();
    let before = allocator::of_thread().live_bytes;
    let per_range = || (allocator::of_thread().live_bytes - before) / RANGES;
    let mut ranges: Vec<_> = (0..RANGES).map(|_| store.range(1)).collect();
    assert!(per_range() < 2048, "{} B when new", per_range());

    for range in &mut ranges {
        store.round(range, 40);
    }
    store.idle();
    assert!(per_range() < 2048, "{} B after a burst", per_range());
}

#[test]
fn ranges_and_registrations_that_come_and_go_leave_nothing_behind() {
    let mut store = Store::new();
    let (mut lasting, _) = store.range(0);
    let mut churn = |lifetimes| {
        for _ in 0..lifetimes {
            let mut range = store.range(2);
            store.round(&mut range, 2);
            drop(lasting.register(Registration::new(lasting.span().clone())));
        }
        store.idle();
        allocator::of_thread().live_bytes
    };
    let (warm, later) = (churn(1000), churn(3000));
    assert!(later - warm < 3000, "{} B were left", later - warm);
}
