//! Events, policies, backfills and index swaps.

use std::task::Poll;

use serde_json::{Value, json};
use turnwheel::changefeed::SchemaChangeEvents::{self, ColumnChanges};
use turnwheel::changefeed::SchemaChangePolicy::{Backfill, NoBackfill, Stop};
use turnwheel::changefeed::{ColumnType, Datum, Error, Options};
use turnwheel::memstore::TableBatch;

use crate::lifecycle::stamps;
use crate::log::{Entry, Log};
use crate::world::{World, diff, resolving};

fn batch() -> TableBatch {
    TableBatch::new()
}

fn change(before: Value, after: Value) -> Value {
    json!({"before": before, "after": after})
}

#[test]
fn before_and_after_follow_the_schema() {
    let mut world = World::new(&["foo"]);
    let (mut feed, log) = world.follow(&["foo"], diff());
    world.put("foo", 1);
    world.add_filled("foo", "b");
    world.write(batch().add_column("foo", "c", ColumnType::String, Datum::Null));
    world
        .tables
        .put("foo", [("a", 1.into()), ("c", "u".into())])
        .unwrap();
    world.write(batch().drop_column("foo", "b"));
    world.catch_up(&mut feed);
    let expected = [
        change(json!(null), json!({"a": 1})),
        change(json!({"a": 1}), json!({"a": 1, "b": "d"})),
        change(
            json!({"a": 1, "b": "d", "c": null}),
            json!({"a": 1, "b": "d", "c": "u"}),
        ),
        change(
            json!({"a": 1, "b": "d", "c": "u"}),
            json!({"a": 1, "c": "u"}),
        ),
    ];
    assert_eq!(log.take_values(), expected);
}

#[test]
fn every_change_under_every_policy_and_event_class() {
    let filled = |it: TableBatch| it.add_column("foo", "c", ColumnType::Int, 1);
    let nullable = |it: TableBatch| it.add_column("foo", "c", ColumnType::Int, Datum::Null);
    let swap = || batch().swap_index("foo");
    // Whether it is a column event by default, with `column_changes`, and always stops `stop`.
    let changes = [
        (filled(batch()), true, true, true),
        (nullable(batch()), false, true, false),
        (batch().drop_column("foo", "b"), true, true, true),
        (batch().rename_column("foo", "b", "z"), false, false, false),
        (batch().rename("foo", "bar"), false, false, false),
        (swap(), false, false, false),
        (filled(swap()), true, true, true),
        (nullable(swap()), false, true, true),
        (batch().change_key("foo", ["a", "b"]), false, false, true),
    ];
    for (change, by_default, with_all, stops) in changes {
        for (events, is_event) in [
            (SchemaChangeEvents::Default, by_default),
            (ColumnChanges, with_all),
        ] {
            for policy in [Backfill, NoBackfill, Stop] {
                let case = format!("{policy:?} {events:?} {change:?}");
                let mut world = World::new(&["foo"]);
                world.add_filled("foo", "b");
                world.put("foo", 1);
                let options = diff()
                    .schema_change_events(events)
                    .schema_change_policy(policy);
                let (mut feed, log) = world.follow(&["foo"], options);
                let at = world.write(change.clone());
                world.store().close_now();
                let stopped = match world.settle(&mut feed) {
                    Poll::Ready(Err(Error::SchemaChange { at, .. })) => Some(at),
                    Poll::Pending => None,
                    other => panic!("{case}: {other:?}"),
                };
                let must_stop = policy == Stop && (is_event || stops);
                assert_eq!(stopped, must_stop.then_some(at), "{case}");
                let backfill = (policy == Backfill && is_event).then_some((1, at));
                assert_eq!(stamps(&log), backfill.as_slice(), "{case}");
            }
        }
    }
}

#[test]
fn a_backfill_reads_no_row_of_another_table() {
    let mut world = World::new(&["foo", "bar", "baz"]);
    for table in ["foo", "bar", "baz"] {
        world.fill(table, 50);
    }
    let (mut feed, log) = world.follow(&["foo", "bar", "baz"], resolving());
    world.host.probe().count_keys = true;
    world.host.probe().streams.clear();
    let at = world.add_filled("bar", "b");
    world.catch_up(&mut feed);

    let (probe, bar) = (world.host.probe(), world.span("bar"));
    let (own, others): (Vec<_>, Vec<_>) =
        probe.keys_read.iter().partition(|it| bar.contains_key(it));
    assert_eq!((own.len(), others.len()), (50, 0));
    assert!(
        probe.streams.iter().map(|it| &it.span).eq([&bar]),
        "others were reopened"
    );
    let entries = log.take();
    assert_eq!(entries[0], Entry::Resolved(at.prev()));
    let backfilled =
        |it: &Entry| matches!(it, Entry::Row(row) if row.topic == "bar" && row.updated == at);
    assert!(entries[1..=50].iter().all(backfilled) && entries.len() == 52);
}

#[test]
fn writes_at_the_boundary_come_once_as_changes() {
    for policy in [Backfill, NoBackfill] {
        let mut world = World::new(&["foo"]);
        world.fill("foo", 3);
        let (mut feed, log) = world.follow(&["foo"], diff().schema_change_policy(policy));
        let add = batch().add_column("foo", "b", ColumnType::Int, 7);
        world.write(
            add.put("foo", [("a", 1.into()), ("b", 8.into())])
                .delete("foo", [2.into()]),
        );
        world.catch_up(&mut feed);
        let expected = [
            change(json!({"a": 0}), json!({"a": 0, "b": 7})),
            change(json!({"a": 1}), json!({"a": 1, "b": 8})),
            change(json!({"a": 2}), json!(null)),
        ];
        assert_eq!(
            log.take_values(),
            expected[usize::from(policy == NoBackfill)..]
        );
    }
}

#[test]
fn stop_holds_all_tables_and_a_resume_passes_that_change_only() {
    let mut world = World::new(&["foo", "bar"]);
    let (tables, options) = (["foo", "bar"], resolving().schema_change_policy(Stop));
    let (mut feed, log) = world.follow(&tables, options.clone());
    let early = world.put("bar", 1);
    // The swap alone would not stop the feed.
    let first = batch()
        .swap_index("bar")
        .add_column("foo", "b", ColumnType::Int, 7);
    let first = world.write(first.put("bar", [("a", 2.into())]));
    let late = world.put("bar", 3);
    let second = world.add_filled("bar", "b");

    let error = world.finish(&mut feed).unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("the schema of table \"foo\" changed at {first}")
    );
    assert_eq!(
        log.state().durable.last().unwrap().1,
        Entry::Resolved(first.prev())
    );
    assert_eq!(stamps(&log), [(1, early)]);

    let mut feed = world.feed(&tables, options.clone(), &log);
    let error = world.finish(&mut feed).unwrap_err();
    assert!(
        matches!(error, Error::SchemaChange { at, .. } if at == second),
        "{error}"
    );
    assert_eq!(stamps(&log), [(2, first), (3, late)]);

    let mut feed = world.feed(&tables, options, &log);
    world.catch_up(&mut feed);
    assert_eq!(stamps(&log), []);
}

#[test]
fn nothing_passes_until_the_catalog_has_caught_up() {
    let mut world = World::new(&["foo"]);
    let (mut feed, log) = world.follow(&["foo"], resolving());
    world.host.set_horizon(Some(world.store().now().next()));
    world.write(batch().add_column("foo", "b", ColumnType::Int, Datum::Null));
    world.put("foo", 1);
    world.store().close_now();
    assert!(world.settle(&mut feed).is_pending());
    assert_eq!(log.take(), []);
    world.host.set_horizon(None);
    assert!(world.settle(&mut feed).is_pending());
    assert_eq!(log.take_values(), [json!({"after": {"a": 1, "b": null}})]);
}

#[test]
fn a_swap_has_no_gap_and_none_of_the_builds_writes() {
    let mut world = World::new(&["foo"]);
    world.fill("foo", 20);
    let (mut feed, log) = world.follow(&["foo"], diff());
    let old_key = world.tables.store_key("foo", &[5.into()]).unwrap();
    let before = world.put("foo", 1);
    let at = world.write(batch().swap_index("foo").delete("foo", [1.into()]));
    world
        .store()
        .put(old_key, "a stray write to the old index")
        .unwrap();
    let after = world.put("foo", 1);
    world.catch_up(&mut feed);
    let rows: Vec<_> = log
        .take_rows()
        .into_iter()
        .map(|it| (it.updated, it.value))
        .collect();
    let expected = [
        (before, change(json!({"a": 1}), json!({"a": 1}))),
        (at, change(json!({"a": 1}), json!(null))),
        (after, change(json!(null), json!({"a": 1}))),
    ];
    assert_eq!(rows, expected);

    world.host.probe().streams.clear();
    let log = Log::new();
    let mut feed = world.feed(&["foo"], Options::new().cursor(at.prev()), &log);
    world.catch_up(&mut feed);
    assert_eq!(stamps(&log), [(1, at), (1, after)]);
    assert!(
        world
            .host
            .probe()
            .streams
            .iter()
            .all(|it| it.span == world.span("foo"))
    );
}

#[test]
fn the_new_index_waits_for_the_old_one_while_other_tables_flow() {
    let mut world = World::new(&["foo", "bar"]);
    world
        .store()
        .split(world.span("bar").start().clone())
        .unwrap();
    let (mut feed, log) = world.follow(&["foo", "bar"], Options::new());
    let swapped = world.write(batch().swap_index("foo"));
    let (held, flowing) = (world.put("foo", 1), world.put("bar", 2));
    assert!(world.settle(&mut feed).is_pending());
    assert!(feed.inner.resolved() < Some(swapped.prev()));
    assert_eq!(stamps(&log), [(2, flowing)]);
    world.catch_up(&mut feed);
    assert_eq!(stamps(&log), [(1, held)]);
}

#[test]
fn a_key_change_can_be_backfilled() {
    let mut world = World::new(&["foo"]);
    world.add_filled("foo", "b");
    world.put("foo", 1);
    let (mut feed, log) = world.follow(&["foo"], Options::new().backfill_on_key_change(true));
    world.write(batch().swap_index("foo"));
    let at = world.write(batch().change_key("foo", ["b", "a"]));
    world.catch_up(&mut feed);
    let rows: Vec<_> = log
        .take_rows()
        .into_iter()
        .map(|it| (it.updated, it.key))
        .collect();
    assert_eq!(rows, [(at, json!(["d", 1]))]);
}
