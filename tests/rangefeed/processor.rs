//! Ingest, requests, failures and stopping.

use std::time::Duration;

use turnwheel::kv::{NoTransactions, Op, Sst, Timestamp, Value};
use turnwheel::rangefeed::{Error, Hub, Registration, Violation};
use turnwheel::{Context, Events, Scheduler};

use crate::support::*;

#[test]
fn an_empty_batch_and_a_zero_or_stale_closed_timestamp_do_nothing() {
    let mut rig = Rig::stepped();
    let mut reader = rig.subscribe(whole());
    rig.close(5);
    assert_eq!(reader.take(), ["checkpoint 5"]);
    rig.run([]);
    for wall in [0, 4, 5] {
        rig.close(wall);
    }
    assert_eq!(reader.take(), NOTHING);
    assert_eq!(rig.status().unwrap().closed, ts(5));
}

#[test]
fn a_new_processor_starts_from_the_current_closed_timestamp() {
    let rig = Rig::stepped();
    let range = rig.hub.range(whole(), Timestamp::new(30, 4));
    let mut feed = range.start(NoTransactions, NoTransactions).unwrap();
    let subscription = feed.register(Registration::new(whole())).unwrap();
    let mut reader = Reader::new(subscription, Timestamp::ZERO, false);
    reader.read_to(&rig.pool, ts(30));
    assert_eq!(reader.oracle.resolved(), ts(30));
}

#[test]
fn a_large_batch_pauses_for_other_processors() {
    let pool = Pool::stepped_with(Scheduler::builder().workers(1).run_budget(16), 1);
    let mut rig = Rig::new(pool, Hub::builder());
    let mut reader = rig.subscribe(whole());
    let ops: Vec<Op> = (1..=1000)
        .map(|wall| rig.apply("k", ts(wall), bytes("v")))
        .collect();
    rig.feed.ingest(ops).unwrap();
    let mut runs = 0;
    while rig.pool.step() {
        let events = reader.take().len();
        assert!(
            events <= 100,
            "one run with a budget of 16 delivered {events} events"
        );
        runs += usize::from(events > 0);
    }
    assert!(runs >= 10);
    rig.converge(&mut reader, 1000);
}

/// Feeds something bad to a processor that is resolved to 5, and returns what its subscriber got.
fn violation(feed: impl FnOnce(&mut Rig) -> Result<(), Error>) -> Violation {
    let mut rig = Rig::stepped();
    let mut neighbour = rig.sibling();
    let mut bystander = neighbour.subscribe(whole());
    rig.close(5);
    let mut reader = rig.subscribe_with(whole(), true);
    // A bad op may be caught at once or on the worker.
    let _ = feed(&mut rig);
    let _ = rig.feed.forward_closed(ts(50));
    let status = reader.finish(&rig.pool);
    assert_eq!(reader.take(), NOTHING);
    assert_eq!(rig.feed.error().as_ref(), Some(&status));
    assert!(rig.put_sized("k", 60, 1).is_err());
    neighbour.put("k", 7);
    neighbour.converge(&mut bystander, 8);
    match status {
        Error::Violation(violation) => violation,
        other => panic!("{other:?} is not a violation"),
    }
}

macro_rules! assert_violates {
    ($method:ident($argument:expr), $kind:ident) => {
        let found = violation(|rig| rig.feed.$method($argument));
        assert!(matches!(found, Violation::$kind { .. }), "{found:?}");
    };
}

fn deletion(key: &str, wall: u64) -> Op {
    write_value(key, ts(wall), Value::Absent, Value::Absent)
}

fn sst(start: &str, end: &str, wall: u64, data: &str) -> Sst {
    Sst {
        span: span(start, end),
        timestamp: ts(wall),
        data: bytes(data),
    }
}

#[test]
fn a_key_outside_the_span_fails_that_processor_alone() {
    let beyond = Op::DeleteRange {
        span: span("x", "zz"),
        timestamp: ts(6),
    };
    assert_violates!(ingest([deletion("z", 6)]), KeyOutsideSpan);
    assert_violates!(ingest([commit_intent(1, "A", ts(6))]), KeyOutsideSpan);
    assert_violates!(ingest([beyond]), DeletionOutsideSpan);
}

#[test]
fn an_op_at_or_below_the_resolved_timestamp_fails_that_processor_alone() {
    for wall in [0, 4, 5] {
        let range_deletion = Op::DeleteRange {
            span: whole(),
            timestamp: ts(wall),
        };
        assert_violates!(ingest([deletion("k", wall)]), NotAboveResolved);
        assert_violates!(ingest([range_deletion]), NotAboveResolved);
        assert_violates!(ingest([write_intent(1, wall)]), NotAboveResolved);
        assert_violates!(ingest([commit_intent(1, "k", ts(wall))]), NotAboveResolved);
        assert_violates!(ingest_sst(sst("a", "c", wall, "data")), NotAboveResolved);
    }
}

#[test]
fn an_event_that_lacks_its_bytes_fails_that_processor_alone() {
    let write = |value, previous| [write_value("k", ts(6), value, previous)];
    assert_violates!(ingest(write(Value::Omitted, Value::Absent)), ValueOmitted);
    assert_violates!(
        ingest(write(Value::Absent, Value::Omitted)),
        PreviousOmitted
    );
    assert_violates!(ingest_sst(sst("a", "c", 6, "")), EmptySst);
}

#[test]
fn stop_delivers_what_was_queued_and_then_its_reason() {
    on_every_pool(|pool| {
        let mut rig = Rig::new(pool, Hub::builder());
        let mut reader = rig.subscribe(whole());
        rig.put("a", 1);
        rig.put("b", 2);
        rig.feed.stop(Error::Split);
        assert_eq!(reader.finish(&rig.pool), Error::Split);
        assert_eq!(reader.take(), ["a@1=v", "b@2=v"]);
    });
}

#[test]
fn stop_has_room_in_a_full_queue() {
    let mut rig = Rig::limited(Hub::builder().queue_capacity(2));
    let mut reader = rig.subscribe(whole());
    rig.put("a", 1);
    rig.put("b", 2);
    rig.feed.stop(Error::Merge);
    assert_eq!(reader.finish(&rig.pool), Error::Merge);
    assert_eq!(reader.take(), ["a@1=v", "b@2=v"]);
}

#[test]
fn dropping_the_hosts_end_or_the_scheduler_ends_the_streams() {
    on_every_pool(|pool| {
        let mut rig = Rig::new(pool, Hub::builder());
        let mut other = rig.sibling();
        let (mut dropped, mut orphan) = (other.subscribe(whole()), rig.subscribe(whole()));
        drop(other);
        assert_eq!(dropped.finish(&rig.pool), Error::Closed);

        drop(rig.pool);
        assert_eq!(orphan.subscription.try_recv(), Err(Error::Unavailable));
        assert_eq!(rig.feed.ingest([deletion("k", 1)]), Err(Error::Unavailable));
        assert!(rig.feed.register(Registration::new(whole())).is_err());
        assert!(rig.feed.status().is_err());
    });
}

#[test]
fn a_host_that_waits_without_limit_loses_nothing() {
    on_threads(|pool| {
        let hub = Hub::builder()
            .queue_capacity(1)
            .ingest_timeout(Duration::MAX);
        let mut rig = Rig::new(pool, hub);
        let mut reader = rig.subscribe(whole());
        for wall in 1..=300 {
            rig.put("k", wall);
        }
        rig.converge(&mut reader, 300);
    });
}

#[test]
fn ingest_inside_a_run_fails_instead_of_waiting_for_its_own_worker() {
    let hub = Hub::builder()
        .queue_capacity(2)
        .ingest_timeout(Duration::MAX);
    let mut rig = Rig::new(Pool::threads(1), hub);
    let mut reader = rig.subscribe(whole());
    let mut feed = rig.feed;
    let host = move |_: Events, _: &mut Context<'_>| {
        let _ = (1..10).try_for_each(|wall| feed.ingest([deletion("k", wall)]));
        Events::STOPPED
    };
    let handle = rig.pool.handle();
    handle
        .schedule(handle.register(host).unwrap(), Events::REQUEST)
        .unwrap();
    let status = reader.subscription.recv_timeout(Duration::from_secs(120));
    assert_eq!(status, Err(Error::SlowConsumer));
}

#[test]
fn a_status_request_reports_the_processors_state() {
    let mut rig = Rig::stepped();
    let _readers = [
        rig.subscribe(span("a", "c")),
        rig.subscribe_with(span("m", "p"), true),
    ];
    rig.run([write_intent(1, 10)]);
    rig.close(20);
    let status = rig.status().unwrap();
    assert_eq!((status.registrations, status.transactions), (2, 1));
    assert_eq!((status.closed, status.resolved), (ts(20), ts(9)));
    assert!(status.filter.needs_value(b"b") && !status.filter.needs_previous(b"b"));
    assert!(status.filter.needs_previous(b"m") && !status.filter.needs_value(b"p"));
}
