use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::super::Violation;
use super::*;
use crate::kv::{Intent, IntentScan, Sst};

#[test]
fn zero_limits_are_refused_by_name() {
    let rig = Rig::new(Hub::builder());
    let refusal = Hub::builder()
        .queue_capacity(0)
        .build(rig.hub.scheduler(), || NOW);
    assert_eq!(
        refusal.unwrap_err(),
        Error::InvalidConfig {
            option: "queue_capacity"
        }
    );
    let range = rig.hub.range(whole(), at(1)).range_bytes(0);
    let refusal = range.start(NoTransactions, NoTransactions);
    assert_eq!(
        refusal.unwrap_err(),
        Error::InvalidConfig {
            option: "range_bytes"
        }
    );
}

#[test]
fn each_registration_gets_its_own_view() {
    let mut rig = Rig::new(Hub::builder());
    let mut feed = start(&rig.hub);
    let mut plain = subscribe(&mut feed, span("a", "d"));
    let permit = rig.hub.try_catch_up_permit().unwrap();
    let late = Registration::new(span("c", "z")).diff(true);
    let mut late = feed
        .register(late.catch_up(at(5), permit, History::default()))
        .unwrap();
    let (span, data) = (span("b", "f"), Bytes::from("file"));
    feed.ingest([write("c", 5), write("c", 6), write("c", 4), write("d", 7)])
        .unwrap();
    feed.ingest([Op::DeleteRange {
        span: span.clone(),
        timestamp: at(8),
    }])
    .unwrap();
    feed.ingest_sst(Sst {
        span,
        timestamp: at(5),
        data,
    })
    .unwrap();
    feed.forward_closed(at(3)).unwrap();
    rig.settle();

    let mut previous_values = Vec::new();
    for (subscription, expected) in [
        (&mut plain, "R0 c@5 c@6 c@4 b-d@8 sst@5 R3"),
        (&mut late, "R0 c@6 d@7 c-f@8 R3"),
    ] {
        let mut seen = Vec::new();
        while let Some(event) = subscription.try_recv().unwrap() {
            seen.push(describe(&event));
            if let Event::Value { previous, .. } = event {
                previous_values.push(previous.is_some());
            }
        }
        assert_eq!(seen.join(" "), expected);
    }
    assert_eq!(previous_values, [false, false, false, true, true]);
}

#[test]
fn keys_that_differ_after_eight_bytes_are_routed_apart() {
    let mut rig = Rig::new(Hub::builder());
    let mut feed = start(&rig.hub);
    let mut subscription = subscribe(&mut feed, span("keyspace/b", "keyspace/d"));
    let keys = [
        "keyspace/b",
        "keyspace/a",
        "keyspace/c",
        "keyspace/d",
        "keyspace/b",
        "keys",
    ];
    feed.ingest(keys.map(|key| write(key, 1))).unwrap();
    rig.settle();
    assert_eq!(
        read(&mut subscription),
        "R0 keyspace/b@1 keyspace/c@1 keyspace/b@1"
    );
}

#[test]
fn a_value_may_be_omitted_as_soon_as_the_filter_says_so() {
    let omitted = |key: &'static str| Op::WriteValue {
        key: key.into(),
        timestamp: at(1),
        value: Value::Omitted,
        previous: Value::Omitted,
    };
    let mut rig = Rig::new(Hub::builder().buffer_capacity(1));
    let mut feed = start(&rig.hub);
    let _other = subscribe(&mut feed, span("m", "z"));
    let _overflows = subscribe(&mut feed, span("a", "m"));
    feed.ingest([write("a", 1), write("b", 1)]).unwrap();
    rig.settle();
    feed.narrow_filter();
    assert!(!feed.filter().needs_value(b"c") && feed.filter().needs_value(b"m"));
    rig.ingest(&mut feed, omitted("c"));
    assert_eq!(feed.error(), None);
    rig.ingest(&mut feed, omitted("m"));
    assert_eq!(
        feed.error(),
        Some(Violation::ValueOmitted { key: "m".into() }.into())
    );
}

#[test]
fn a_run_pauses_inside_a_batch_and_a_request_goes_ahead_of_the_rest() {
    let mut rig = Rig::on(Scheduler::builder().run_budget(10), Hub::builder());
    let mut feed = start(&rig.hub);
    let mut subscription = subscribe(&mut feed, whole());
    rig.settle();
    assert_eq!(read(&mut subscription), "R0");
    feed.ingest((1..=100).map(|wall| write("a", wall))).unwrap();
    feed.forward_closed(at(100)).unwrap();
    assert!(rig.stepper.step());
    assert!((1..=10).contains(&subscription.drain(|_| {}).unwrap()));
    let mut reply = feed.status().unwrap();
    rig.settle();
    let status = reply.try_take().unwrap().unwrap();
    assert_eq!(
        (status.registrations, status.resolved),
        (1, Timestamp::ZERO)
    );
    assert!(read(&mut subscription).ends_with("a@99 a@100 R100"));
}

#[test]
fn stop_drains_and_shutdown_does_not() {
    let mut rig = Rig::new(Hub::builder());
    let (mut stopped, mut shut_down) = (start(&rig.hub), start(&rig.hub));
    let mut first = subscribe(&mut stopped, whole());
    let mut second = subscribe(&mut shut_down, whole());
    stopped.ingest([write("a", 1)]).unwrap();
    let mut reached = stopped.sync();
    assert_eq!(reached.wait_timeout(Duration::ZERO), Ok(false));
    assert_eq!(reached.wait_timeout(WATCHDOG), Err(Error::WouldDeadlock));
    stopped.stop(Error::Split);
    rig.settle();
    assert_eq!(reached.wait_timeout(WATCHDOG), Ok(true));
    assert_eq!(read(&mut first), "R0 a@1 Split");

    shut_down.ingest([write("a", 1)]).unwrap();
    let missed = shut_down.sync();
    rig.stepper.shutdown();
    assert_eq!(missed.try_wait(), Some(Err(Error::Unavailable)));
    assert_eq!(read(&mut second), "R0 Unavailable");
    assert_eq!(shut_down.ingest([write("a", 2)]), Err(Error::Unavailable));
    assert_eq!(rig.hub.memory_used(), 0);
}

#[test]
fn the_host_hears_of_departures_and_of_the_end_and_then_its_hook_is_dropped() {
    let mut rig = Rig::new(Hub::builder());
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let range = rig
        .hub
        .range(whole(), Timestamp::ZERO)
        .on_departure(move || {
            counter.fetch_add(1, Ordering::Relaxed);
        });
    let mut feed = range.start(NoTransactions, NoTransactions).unwrap();
    for expected in 1..=2 {
        drop(subscribe(&mut feed, whole()));
        rig.settle();
        assert_eq!(calls.load(Ordering::Relaxed), expected);
    }
    rig.ingest(&mut feed, write("~", 1));
    assert_eq!(calls.load(Ordering::Relaxed), 3);
    assert_eq!(Arc::strong_count(&calls), 1);
}

#[test]
fn a_disconnect_that_finds_no_room_still_gives_its_reason() {
    let mut rig = Rig::new(Hub::builder());
    let mut feed = start(&rig.hub);
    let mut rewritten = subscribe(&mut feed, span("a", "b"));
    let mut sibling = subscribe(&mut feed, span("b", "c"));
    rig.settle();
    while feed.sync().try_wait().is_none() {}
    let outcome = feed.disconnect(span("a", "b"), Error::HistoryRewritten);
    assert_eq!(outcome, Err(Error::Overloaded));
    rig.settle();
    assert_eq!(read(&mut rewritten), "HistoryRewritten");
    assert_eq!(read(&mut sibling), "R0 Overloaded");
}

#[test]
fn a_disconnect_that_a_failure_overtakes_still_gives_its_reason() {
    let mut rig = Rig::new(Hub::builder().range_bytes(1000));
    let mut feed = start(&rig.hub);
    let mut rewritten = subscribe(&mut feed, span("a", "b"));
    let mut sibling = subscribe(&mut feed, span("b", "c"));
    rig.settle();
    feed.disconnect(span("a", "b"), Error::HistoryRewritten)
        .unwrap();
    let mut later = subscribe(&mut feed, span("a", "b"));
    let failure = feed.ingest([write_sized("a", 1, 1000)]).unwrap_err();
    rig.settle();
    assert_eq!(read(&mut rewritten), "HistoryRewritten");
    assert_eq!(read(&mut sibling), format!("R0 {failure:?}"));
    assert_eq!(later.try_recv(), Err(failure));
}

#[test]
fn a_wrong_size_hint_loses_no_op() {
    struct ClaimsOne(std::vec::IntoIter<Op>);
    impl Iterator for ClaimsOne {
        type Item = Op;
        fn next(&mut self) -> Option<Op> {
            self.0.next()
        }
        fn size_hint(&self) -> (usize, Option<usize>) {
            (0, Some(1))
        }
    }
    let mut rig = Rig::new(Hub::builder());
    let mut feed = start(&rig.hub);
    let mut subscription = subscribe(&mut feed, whole());
    let ops = vec![write("a", 1), write("b", 1), write("c", 1)];
    feed.ingest(ClaimsOne(ops.into_iter())).unwrap();
    rig.settle();
    assert_eq!(read(&mut subscription), "R0 a@1 b@1 c@1");
}

struct PanicsOnDrop(History);

impl Snapshot for PanicsOnDrop {
    fn gc_threshold(&self) -> Timestamp {
        self.0.gc_threshold()
    }

    fn range_deletions(&mut self, span: &Span) -> Result<Vec<RangeDeletion>, HostError> {
        self.0.range_deletions(span)
    }

    fn versions(
        &mut self,
        span: &Span,
        after: Option<(&[u8], Timestamp)>,
        visit: &mut dyn FnMut(Version) -> ControlFlow<()>,
    ) -> Result<(), HostError> {
        self.0.versions(span, after, visit)
    }
}

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic!("a snapshot's drop panics");
    }
}

#[test]
fn a_snapshot_that_panics_when_dropped_leaves_no_subscriber_waiting() {
    let mut rig = Rig::new(Hub::builder().scan_page_bytes(1));
    let mut feed = start(&rig.hub);
    let snapshot = PanicsOnDrop(History::of(&[("a", 2), ("b", 2)]));
    let permit = rig.hub.try_catch_up_permit().unwrap();
    let registration = Registration::new(whole()).catch_up(at(1), permit, snapshot);
    let mut scanning = feed.register(registration).unwrap();
    let mut sibling = subscribe(&mut feed, whole());
    rig.settle();
    feed.stop(Error::Split);
    rig.settle();
    assert_eq!(read(&mut scanning), "Split");
    assert_eq!(read(&mut sibling), "R0 Split");
    assert_eq!(rig.hub.catch_up_permits_free(), 16);
}

struct Panics;

impl IntentScan for Panics {
    fn next_page(&mut self, _: &Span) -> Result<Option<Vec<Intent>>, HostError> {
        panic!("the intent scan panics")
    }
}

#[test]
fn a_panic_in_the_intent_scan_ends_the_processor() {
    let mut rig = Rig::new(Hub::builder());
    let mut feed = rig
        .hub
        .range(whole(), at(5))
        .start(Panics, NoTransactions)
        .unwrap();
    let mut subscription = subscribe(&mut feed, whole());
    rig.settle();
    assert!(read(&mut subscription).ends_with("Panicked"));
}

#[cfg(feature = "metrics")]
#[test]
fn an_idle_hub_has_no_timer_and_a_dropped_one_no_processor() {
    let mut rig = Rig::new(Hub::builder());
    let mut feed = start(&rig.hub);
    rig.ingest(&mut feed, write("a", 1));
    (0..2).for_each(|_| rig.tick());
    let scheduler = rig.stepper.handle();
    assert_eq!(scheduler.metrics().timers_pending, 0);
    drop((feed, rig.hub));
    assert!(rig.stepper.run_until_idle(100));
    assert_eq!(scheduler.metrics().processors, 0);
}

#[test]
fn a_hot_range_lingers_for_a_bounded_number_of_runs_and_a_quiet_one_not_at_all() {
    let steps_to_rest = |gap: Duration| {
        let mut rig = Rig::new(Hub::builder());
        let mut feed = start(&rig.hub);
        let mut subscription = subscribe(&mut feed, whole());
        rig.ingest(&mut feed, write("a", 1));
        rig.stepper.advance(gap);
        feed.ingest([write("a", 2)]).unwrap();
        let steps = (0..10_000).take_while(|_| rig.stepper.step()).count();
        assert_eq!(read(&mut subscription), "R0 a@1 a@2");
        steps
    };
    assert!(steps_to_rest(Duration::from_micros(2)) <= 2);
    assert!((3..1000).contains(&steps_to_rest(Duration::from_nanos(100))));
}
