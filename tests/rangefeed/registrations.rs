//! What a registration receives, and how it ends.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use futures_lite::{StreamExt, future};
use turnwheel::kv::{Op, Sst, Timestamp, Value};
use turnwheel::rangefeed::{Error, Event, Hub, Registration, SubscriptionSet};

use crate::support::*;

#[test]
fn a_stream_is_catch_up_then_a_checkpoint_then_live_events_then_a_status() {
    let mut rig = Rig::stepped();
    rig.put("b", 2);
    rig.close(3);
    // Still queued at registration: it must come from the catch-up alone.
    rig.put("a", 4);
    let mut reader = rig.resume(1);
    rig.put("c", 5);
    rig.close(6);
    let expected = ["a@4=v", "b@2=v", "checkpoint 3", "c@5=v", "checkpoint 6"];
    assert_eq!(reader.catch_up(&rig.pool), expected);
    rig.feed.stop(Error::ReplicaRemoved);
    assert_eq!(reader.finish(&rig.pool), Error::ReplicaRemoved);
    reader.oracle.verify(&rig.history);
}

#[test]
fn a_zero_start_skips_catch_up_but_not_the_first_checkpoint() {
    let mut rig = Rig::stepped();
    rig.put("a", 1);
    let snapshot = rig.snapshot();
    let probe = snapshot.probe();
    let mut reader = rig.register(whole(), 0, false, snapshot).unwrap();
    assert_eq!(reader.catch_up(&rig.pool), ["checkpoint 0"]);
    assert_eq!((probe.calls(), probe.drops()), (0, 1));
}

#[test]
fn events_are_chosen_by_span_and_start_and_adjusted_to_the_span() {
    let mut rig = Rig::stepped();
    let mut reader = rig
        .register(span("c", "f"), 10, false, rig.snapshot())
        .unwrap();
    reader.catch_up(&rig.pool);
    for (key, wall) in [("b", 11), ("c", 10), ("c", 11), ("ez", 11), ("f", 11)] {
        rig.put(key, wall);
    }
    for (start, end, wall) in [
        ("a", "c", 12),
        ("a", "z", 10),
        ("d", "z", 12),
        ("f", "g", 12),
    ] {
        let (span, timestamp) = (span(start, end), ts(wall));
        rig.run([Op::DeleteRange {
            span: span.clone(),
            timestamp,
        }]);
        let data = bytes("file");
        rig.feed
            .ingest_sst(Sst {
                span,
                timestamp,
                data,
            })
            .unwrap();
    }
    rig.close(3);
    let expected = [
        "c@11=v",
        "ez@11=v",
        "[d,f)@12",
        "sst [d,z)@12",
        "checkpoint 3",
    ];
    assert_eq!(reader.take(), expected);
    let narrowed = Event::Checkpoint {
        span: span("c", "f"),
        timestamp: ts(3),
    };
    assert_eq!(reader.events.last(), Some(&narrowed));
}

#[test]
fn only_diff_subscribers_get_previous_values_and_all_share_the_bytes() {
    let mut rig = Rig::stepped();
    let mut readers = [rig.subscribe_with(whole(), true), rig.subscribe(whole())];
    let value = bytes("new");
    rig.run([
        write_value("a", ts(1), value.clone().into(), bytes("old").into()),
        write_value("a", ts(2), Value::Absent, value.clone().into()),
        write_value("a", ts(3), bytes("").into(), Value::Absent),
    ]);
    assert_eq!(
        readers[0].take(),
        ["a@1=new was old", "a@2 deleted was new", "a@3="]
    );
    assert_eq!(readers[1].take(), ["a@1=new", "a@2 deleted", "a@3="]);
    for reader in &readers {
        let Event::Value {
            value: Some(received),
            ..
        } = &reader.events[1]
        else {
            panic!("a value follows the first checkpoint");
        };
        assert_eq!(received.as_ptr(), value.as_ptr());
    }
}

#[test]
fn every_one_of_many_overlapping_spans_gets_its_own_keys() {
    let mut rig = Rig::stepped();
    let key = |index: u8| format!("k{index:03}");
    let mut rng = fastrand::Rng::with_seed(1);
    let mut readers: Vec<Reader> = (0..200)
        .map(|_| {
            let start = rng.u8(..100);
            rig.subscribe(span(&key(start), &key(start + rng.u8(1..30))))
        })
        .collect();
    for round in 1..=3 {
        for index in 0..130 {
            rig.put(&key(index), round);
        }
        for reader in &mut readers {
            rig.converge(reader, round);
        }
        readers.retain(|_| rng.bool());
    }
}

#[test]
fn a_span_outside_the_range_is_refused_and_harms_nobody() {
    let mut rig = Rig::stepped();
    let mut reader = rig.subscribe(span("a", "c"));
    let refused = rig.feed.register(Registration::new(span("y", "zz")));
    assert!(matches!(refused, Err(Error::KeyMismatch { .. })));
    assert_eq!(rig.feed.registrations(), 1);
    rig.put("b", 1);
    rig.converge(&mut reader, 2);
}

#[test]
fn checkpoints_alone_do_not_cut_off_a_quiet_consumer() {
    let mut rig = Rig::limited(Hub::builder().buffer_capacity(4));
    let mut reader = rig.subscribe(whole());
    rig.put("a", 1);
    for wall in 1..100 {
        rig.close(wall);
    }
    rig.converge(&mut reader, 100);
}

#[test]
fn an_overflow_during_catch_up_still_finishes_it_and_delivers_the_buffer() {
    let mut rig = Rig::limited(Hub::builder().buffer_capacity(2).scan_page_bytes(1));
    for key in ["a", "b", "c", "d"] {
        rig.put(key, 2);
        rig.sync();
    }
    let mut reader = rig.resume(1);
    for wall in 3..9 {
        rig.put("k", wall);
    }
    rig.close(20);
    assert_eq!(reader.finish(&rig.pool), Error::SlowConsumer);
    let expected = [
        "a@2=v",
        "b@2=v",
        "c@2=v",
        "d@2=v",
        "checkpoint 0",
        "k@3=v",
        "k@4=v",
    ];
    assert_eq!(reader.take(), expected);
}

#[test]
fn a_span_is_disconnected_in_order_and_the_first_reason_wins() {
    let mut rig = Rig::stepped();
    let (mut hit, mut beside) = (rig.subscribe(span("a", "d")), rig.subscribe(span("f", "z")));
    rig.feed
        .disconnect(span("c", "f"), Error::HistoryRewritten)
        .unwrap();
    rig.feed
        .disconnect(span("a", "b"), Error::Unavailable)
        .unwrap();
    let later = rig.feed.register(Registration::new(whole())).unwrap();
    let mut later = Reader::new(later, Timestamp::ZERO, false);
    rig.put("b", 1);
    rig.put("g", 1);
    rig.converge(&mut beside, 2);
    rig.converge(&mut later, 2);
    rig.feed.stop(Error::Split);
    assert_eq!(beside.finish(&rig.pool), Error::Split);
    assert_eq!(hit.finish(&rig.pool), Error::HistoryRewritten);
    assert_eq!(hit.take(), NOTHING);
}

#[test]
fn the_filter_widens_at_once_and_narrows_after_a_departure() {
    let mut rig = Rig::stepped();
    let mut plain = rig.subscribe(span("a", "d"));
    let diff = rig
        .feed
        .register(Registration::new(span("c", "f")).diff(true));
    let filter = rig.feed.filter();
    assert!(filter.needs_value(b"e") && filter.needs_previous(b"c"));
    assert!(!filter.needs_value(b"f") && !filter.needs_previous(b"b"));
    assert!(filter.needs_value_in(&span("e", "x")) && !filter.needs_value_in(&span("f", "x")));
    assert!(filter.needs_previous_in(&whole()) && !filter.needs_previous_in(&span("a", "c")));

    drop(diff);
    rig.pool.until(|| rig.departures() > 0);
    rig.feed.narrow_filter();
    assert_eq!(rig.feed.registrations(), 1);
    let filter = rig.feed.filter();
    assert!(filter.needs_value(b"c") && !filter.needs_value(b"d") && !filter.needs_previous(b"c"));
    rig.run([
        write_value("e", ts(1), Value::Omitted, Value::Omitted),
        write_value("c", ts(1), bytes("v").into(), Value::Omitted),
    ]);
    assert_eq!(plain.take(), ["c@1=v"]);
}

#[test]
fn a_wait_in_step_mode_is_an_error_that_does_not_end_the_stream() {
    let mut rig = Rig::stepped();
    let mut reader = rig.subscribe(whole());
    assert_eq!(reader.subscription.recv(), Err(Error::WouldDeadlock));
    rig.put("a", 1);
    rig.converge(&mut reader, 1);
}

/// Each write waits for the one before to be read, so a lost wake-up hangs the test.
#[test]
fn threads_and_tasks_are_woken_for_every_event_and_for_the_end() {
    const WRITES: u64 = 200;
    on_threads(|pool| {
        let mut rig = Rig::new(pool, Hub::builder());
        let (mut blocking, stream) = (
            rig.subscribe(whole()).subscription,
            rig.subscribe(whole()).subscription,
        );
        let (read, was_read) = std::sync::mpsc::channel();
        let read_by_task = read.clone();
        let thread = thread::spawn(move || {
            loop {
                match blocking.recv() {
                    Ok(event) => read.send(event.timestamp()).unwrap(),
                    Err(status) => return status,
                }
            }
        });
        let task = thread::spawn(move || {
            let statuses = stream.filter_map(|item| {
                item.map(|event| read_by_task.send(event.timestamp()).unwrap())
                    .err()
            });
            future::block_on(statuses.collect::<Vec<Error>>())
        });
        for wall in 1..=WRITES {
            rig.put("k", wall);
            assert!(was_read.iter().take(2).eq([ts(wall); 2]));
        }
        rig.feed.stop(Error::Split);
        assert_eq!(thread.join().unwrap(), Error::Split);
        assert_eq!(task.join().unwrap(), [Error::Split]);
    });
}

#[test]
fn one_consumer_waits_on_many_registrations() {
    type Item = (&'static str, Result<Event, Error>);
    fn from_a_thread(mut set: SubscriptionSet<&'static str>) -> Vec<Item> {
        let mut items = Vec::new();
        while !set.is_empty() {
            set.wait(Duration::MAX).unwrap();
            items.extend(set.try_recv());
        }
        items
    }
    fn from_a_task(set: SubscriptionSet<&'static str>) -> Vec<Item> {
        future::block_on(set.collect())
    }
    const KEYS: [&str; 4] = ["a", "b", "c", "d"];

    on_threads(|pool| {
        for consume in [from_a_thread, from_a_task] {
            let mut rig = Rig::new(pool.clone(), Hub::builder());
            let (mut set, mut oracles) = (SubscriptionSet::new(), BTreeMap::new());
            for key in KEYS {
                let reader = rig.subscribe(span(key, &format!("{key}z")));
                set.insert(key, reader.subscription);
                oracles.insert(key, reader.oracle);
            }
            let consumer = thread::spawn(move || consume(set));
            for (wall, key) in (1..=200).zip(KEYS.iter().cycle()) {
                rig.put(key, wall);
                rig.close(wall);
            }
            rig.feed.stop(Error::Closed);
            let mut statuses = Vec::new();
            for (key, item) in consumer.join().unwrap() {
                let oracle = oracles.get_mut(key).unwrap();
                match item {
                    Ok(event) => oracle.observe(&event),
                    Err(status) => {
                        oracle.end();
                        statuses.push(status);
                    }
                }
            }
            assert_eq!(statuses, KEYS.map(|_| Error::Closed));
            for oracle in oracles.values() {
                oracle.verify_converged(&rig.history, ts(200));
            }
        }
    });
}
