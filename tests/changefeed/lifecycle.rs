//! Starts, ends, resolved messages and previous values.

use std::time::Duration;

use serde_json::json;
use turnwheel::changefeed::{InitialScan, Options};
use turnwheel::kv::Timestamp;
use turnwheel::memstore::{Batch, TableBatch};

use crate::log::{Entry, Log};
use crate::world::{World, diff, resolving};

/// Each row's first key value and timestamp.
pub fn stamps(log: &Log) -> Vec<(i64, Timestamp)> {
    let rows = log.take_rows().into_iter();
    rows.map(|it| (it.key[0].as_i64().unwrap(), it.updated))
        .collect()
}

#[test]
fn the_default_scans_at_the_start_and_then_follows() {
    let mut world = World::new(&["foo"]);
    world.fill("foo", 2);
    let start = world.tables.delete("foo", [0.into()]).unwrap();
    let log = Log::new();
    let mut feed = world.feed(&["foo"], resolving(), &log);
    assert_eq!(feed.inner.resolved(), None);
    let later = world.put("foo", 2);
    let closed = world.catch_up(&mut feed);
    let entries = log.state().durable.clone();
    assert_eq!(stamps(&log), [(1, start), (2, later)]);
    assert_eq!(entries[1].1, Entry::Resolved(start));
    assert_eq!(entries.last().unwrap().1, Entry::Resolved(closed));
}

#[test]
fn a_cursor_is_exclusive_and_scans_only_on_request() {
    let mut world = World::new(&["foo"]);
    let cursor = Timestamp::new(100, 5);
    let value = world.put("foo", 0);
    let key = |a: i64| world.tables.store_key("foo", &[a.into()]).unwrap();
    let value = world.store().get_at(key(0), value).unwrap().unwrap();
    for (a, at) in [(1, cursor.prev()), (2, cursor), (3, cursor.next())] {
        world
            .store()
            .write(Batch::new().put(key(a), value.clone()).at(at))
            .unwrap();
    }
    let from_cursor = Options::new().cursor(cursor);
    let scanned = [(0, cursor), (1, cursor), (2, cursor), (3, cursor.next())];
    for (options, expected) in [
        (from_cursor.clone(), &scanned[3..]),
        (from_cursor.initial_scan(InitialScan::Yes), &scanned[..]),
        (Options::new().initial_scan(InitialScan::No), &[]),
    ] {
        let log = Log::new();
        let mut feed = world.feed(&["foo"], options, &log);
        world.catch_up(&mut feed);
        assert_eq!(stamps(&log), expected);
    }
}

#[test]
fn scan_only_opens_no_stream_and_is_not_repeated() {
    let mut world = World::new(&["foo"]);
    let start = world.fill("foo", 2);
    let log = Log::new();
    for expected in [&[(0, start), (1, start)][..], &[]] {
        let mut feed = world.feed(
            &["foo"],
            Options::new().initial_scan(InitialScan::Only),
            &log,
        );
        world.put("foo", 9);
        world.finish(&mut feed).unwrap();
        assert_eq!(
            (&stamps(&log)[..], feed.inner.resolved()),
            (expected, Some(start))
        );
    }
    assert_eq!(world.host.probe().streams, []);
}

#[test]
fn the_end_time_is_exclusive_and_beats_a_schema_change() {
    let mut world = World::new(&["foo"]);
    let start = world.store().now();
    let before = world.put("foo", 1);
    let end = world.write(
        TableBatch::new()
            .truncate("foo")
            .put("foo", [("a", 2.into())]),
    );
    let options = Options::new()
        .cursor(start)
        .end_time(end)
        .resolved(Duration::MAX);
    let log = Log::new();
    let mut feed = world.feed(&["foo"], options, &log);
    world.finish(&mut feed).unwrap();
    assert_eq!(log.state().durable[1..], [(0, Entry::Resolved(end.prev()))]);
    assert_eq!(stamps(&log), [(1, before)]);
}

#[test]
fn resolved_messages_keep_their_distance() {
    let mut world = World::new(&["foo"]);
    let start = world.store().now();
    let options = Options::new()
        .cursor(start)
        .resolved(Duration::from_nanos(10));
    let (mut feed, log) = world.follow(&["foo"], options);
    (0..34).for_each(|_| _ = world.catch_up(&mut feed));
    let at = |nanos| Entry::Resolved(start.saturating_add(Duration::from_nanos(nanos)));
    assert_eq!(log.take(), [at(10), at(20), at(30)]);
}

#[test]
fn an_open_transaction_holds_resolved_back_but_not_other_rows() {
    let mut world = World::new(&["foo"]);
    let (mut feed, log) = world.follow(&["foo"], resolving());
    let mut txn = world.tables.begin();
    txn.put("foo", [("a", 1.into())]).unwrap();
    txn.delete("foo", [1.into()]).unwrap();
    txn.put("foo", [("a", 1.into())]).unwrap();
    let other = world.put("foo", 2);
    world.store().close_now();
    assert!(world.settle(&mut feed).is_pending());
    assert_eq!(stamps(&log), [(2, other)]);
    let committed = txn.commit().unwrap();
    assert!(feed.inner.resolved() < Some(committed) && committed < other);
    world.catch_up(&mut feed);
    assert_eq!(stamps(&log), [(1, committed)]);
}

#[test]
fn diff_follows_deletes_and_reinserts_live_and_in_catch_up() {
    let mut world = World::new(&["foo"]);
    world.add_filled("foo", "b");
    let start = world.put("foo", 1);
    let (live, live_log) = world.follow(&["foo"], diff());
    world
        .tables
        .put("foo", [("a", 1.into()), ("b", "x".into())])
        .unwrap();
    world.tables.delete("foo", [1.into()]).unwrap();
    world.tables.delete("foo", [1.into()]).unwrap();
    world.put("foo", 1);
    let late_log = Log::new();
    let late = world.feed(&["foo"], diff().cursor(start), &late_log);
    let (d, x) = (json!({"a": 1, "b": "d"}), json!({"a": 1, "b": "x"}));
    let expected = [
        json!({"before": d, "after": x}),
        json!({"before": x, "after": null}),
        json!({"before": null, "after": null}),
        json!({"before": null, "after": d}),
    ];
    for (mut feed, log) in [(live, live_log), (late, late_log)] {
        world.catch_up(&mut feed);
        assert_eq!(log.take_values(), expected);
    }
}

#[test]
fn previous_values_are_looked_up_only_where_asked_for() {
    let mut world = World::new(&["plain", "diffed"]);
    let _feeds = [
        world.follow(&["plain"], Options::new()),
        world.follow(&["diffed"], diff()),
    ];
    world.fill("plain", 10);
    assert_eq!(world.store().stats().previous_lookups, 0);
    world.fill("diffed", 3);
    assert_eq!(world.store().stats().previous_lookups, 3);
}

#[test]
fn ingested_rows_arrive_as_changes() {
    let mut world = World::new(&["foo"]);
    world.put("foo", 1);
    let (mut feed, log) = world.follow(&["foo"], diff());
    let key = world.tables.store_key("foo", &[1.into()]).unwrap();
    world.store().ingest_sst(Batch::new().delete(key)).unwrap();
    world.catch_up(&mut feed);
    assert_eq!(
        log.take_values(),
        [json!({"before": {"a": 1}, "after": null})]
    );
}

#[test]
fn a_dropped_feed_leaves_nothing_in_the_store() {
    let mut world = World::new(&["foo", "bar"]);
    let (feed, _log) = world.follow(&["foo", "bar"], diff());
    world.fill("foo", 10);
    drop(feed);
    assert!(world.stepper.run_until_idle(10_000));
    assert_eq!(world.store().stats().processors, 0);
    assert_eq!(world.store().hub().memory_used(), 0);
}
