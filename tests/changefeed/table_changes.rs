//! Tables that are added or removed on a resume, or dropped under the feed.

use std::collections::BTreeSet;

use serde_json::json;
use turnwheel::changefeed::TableChanges::{FollowAdded, ScanAdded};
use turnwheel::changefeed::{ColumnType, Error, InitialScan, Options, Target};
use turnwheel::memstore::TableBatch;

use crate::envelopes::Recorder;
use crate::log::{Entry, Log};
use crate::world::{Feed, World, resolving};

fn create(world: &World, table: &str) {
    world.write(TableBatch::new().create(table, [("a", ColumnType::Int)], ["a"]));
}

/// No row may come for the first time at or below a resolved timestamp.
fn assert_promises_kept(log: &Log) {
    let (mut resolved, mut seen) = (None, BTreeSet::new());
    for (_, entry) in &log.state().durable {
        match entry {
            Entry::Resolved(at) => resolved = Some(*at),
            Entry::Row(row) => {
                let is_new = seen.insert((row.topic.clone(), row.key.to_string(), row.updated));
                assert!(!is_new || Some(row.updated) > resolved, "{row:?}");
            }
        }
    }
}

#[test]
fn a_resume_adds_a_table_with_or_without_its_rows_and_removes_another() {
    for (changes, expected) in [
        (ScanAdded, &["foo[2]", "new[0]", "new[1]"][..]),
        (FollowAdded, &["foo[2]", "new[1]"]),
    ] {
        let mut world = World::new(&["foo", "old", "new"]);
        world.put("new", 0);
        let (_, log) = world.follow(&["foo", "old"], resolving());
        world.put("old", 9);
        world.put("new", 1);
        world.put("foo", 2);
        let options = resolving().diff(true).table_changes(changes);
        let mut feed = world.feed(&["new", "foo"], options, &log);
        world.catch_up(&mut feed);
        let mut names = log.take_names();
        names.sort();
        assert_eq!(names, expected);
        assert_promises_kept(&log);

        // The progress now has these two, so no leave is needed.
        let mut feed = world.feed(&["foo", "new"], resolving(), &log);
        world.catch_up(&mut feed);
        assert_eq!(log.take_names(), [""; 0]);
    }
}

#[test]
fn an_added_tables_scan_has_no_before() {
    let mut world = World::new(&["foo", "new"]);
    world.put("new", 0);
    let (_, log) = world.follow(&["foo"], Options::new());
    let options = Options::new().diff(true).table_changes(ScanAdded);
    let mut feed = world.feed(&["foo", "new"], options, &log);
    world.catch_up(&mut feed);
    assert_eq!(
        log.take_values(),
        [json!({"before": null, "after": {"a": 0}})]
    );
}

#[test]
fn an_added_target_means_the_columns_that_its_table_has_at_the_resume() {
    let mut world = World::new(&["foo", "new"]);
    world.add_filled("new", "b");
    world.put("new", 0);
    let (_, log) = world.follow(&["foo"], Options::new());
    world.put("new", 1);
    world.write(TableBatch::new().rename_column("new", "b", "c"));
    world.put("new", 2);
    let target = Target::table("new").predicate(|row| row.get("c") == Some(&"d".into()));
    let options = Options::new().table_changes(ScanAdded);
    let mut feed = world.feed(&[target.columns(["c"])], options, &log);
    world.catch_up(&mut feed);
    let expected = ["b", "b", "c"].map(|name| json!({"after": {name: "d"}}));
    assert_eq!(log.take_values(), expected);
}

#[test]
fn an_added_target_does_not_follow_the_column_that_gave_up_its_name() {
    let mut world = World::new(&["foo", "new"]);
    world.add_filled("new", "b");
    let (_, log) = world.follow(&["foo"], Options::new());
    world.write(TableBatch::new().rename_column("new", "b", "old"));
    world.write(TableBatch::new().add_column("new", "b", ColumnType::Int, 5));
    world.put("new", 1);
    let target = Target::table("new").columns(["b"]);
    let mut feed = world.feed(&[target], Options::new().table_changes(FollowAdded), &log);
    world.catch_up(&mut feed);
    assert_eq!(log.take_values(), [json!({"after": {"b": 5}})]);
}

#[test]
fn an_added_key_range_means_the_key_that_its_table_has_at_the_resume() {
    let mut world = World::new(&["foo"]);
    let columns = ["a", "b"].map(|name| (name, ColumnType::Int));
    world.write(TableBatch::new().create("new", columns, ["a", "b"]));
    for (a, b) in [(1, 2), (2, 1)] {
        world.write(TableBatch::new().put("new", [("a", a.into()), ("b", b.into())]));
    }
    let (_, log) = world.follow(&["foo"], Options::new());
    world.write(TableBatch::new().change_key("new", ["b", "a"]));
    let target = Target::table("new").key_range(vec![1.into()]..=vec![1.into()]);
    let mut feed = world.feed(&[target], Options::new().table_changes(ScanAdded), &log);
    world.catch_up(&mut feed);
    assert_eq!(log.take_values(), [json!({"after": {"a": 2, "b": 1}})]);
}

#[test]
fn a_table_that_was_created_while_the_feed_was_down_is_read_from_its_creation() {
    for changes in [ScanAdded, FollowAdded] {
        let mut world = World::new(&["foo"]);
        let (_, log) = world.follow(&["foo"], resolving());
        world.put("foo", 1);
        create(&world, "new");
        world.put("new", 1);
        world.add_filled("new", "b");
        let mut feed = world.feed(&["new"], resolving().table_changes(changes), &log);
        world.catch_up(&mut feed);
        let expected = [
            json!({"after": {"a": 1}}),
            json!({"after": {"a": 1, "b": "d"}}),
        ];
        assert_eq!(log.take_values(), expected);
        assert_promises_kept(&log);
    }
}

#[test]
fn killed_at_every_call_while_tables_join_a_feed_loses_nothing() {
    for calls in 0.. {
        let mut world = World::new(&["foo", "old"]);
        world.fill("old", 3);
        let (_, log) = world.follow(&["foo"], resolving());
        // At the very timestamp at which `old` joins.
        world.write(
            TableBatch::new()
                .swap_index("old")
                .put("old", [("a", 3.into())]),
        );
        create(&world, "draft");
        world.fill("draft", 2);
        world.write(TableBatch::new().rename("draft", "new"));
        world.put("new", 2);
        let end = world.store().close_now().next();
        let options = resolving().scan_page_bytes(1).end_time(end);
        let options = options.table_changes(ScanAdded);

        log.state().fuse = Some(calls);
        let mut feed = world.feed(&["foo", "old", "new"], options.clone(), &log);
        let killed = world.finish(&mut feed).is_err();
        log.crash(|_| 0);
        let mut feed = world.feed(&["foo", "old", "new"], options, &log);
        world.finish(&mut feed).unwrap();
        let names: BTreeSet<String> = log.take_names().into_iter().collect();
        let expected = [
            "new[0]", "new[1]", "new[2]", "old[0]", "old[1]", "old[2]", "old[3]",
        ];
        assert!(
            names.iter().eq(expected),
            "killed at call {calls}: {names:?}"
        );
        assert_promises_kept(&log);
        if !killed {
            assert!(calls > 15, "only {calls} calls");
            break;
        }
    }
}

#[test]
fn a_feed_that_only_scans_takes_an_added_table_at_its_start() {
    let mut world = World::new(&["foo", "new"]);
    world.put("foo", 1);
    world.put("new", 2);
    let (log, options) = (Log::new(), Options::new().initial_scan(InitialScan::Only));
    for (tables, expected) in [(&["foo"][..], "foo[1]"), (&["foo", "new"], "new[2]")] {
        let mut feed = world.feed(tables, options.clone().table_changes(ScanAdded), &log);
        world.finish(&mut feed).unwrap();
        assert_eq!(log.take_names(), [expected]);
    }
}

#[test]
fn a_dropped_table_can_be_left_behind_until_none_is_left() {
    let mut world = World::new(&["foo", "bar"]);
    let (mut feed, log) = world.follow(&["foo", "bar"], resolving());
    world.put("bar", 1);
    world.write(TableBatch::new().drop_table("bar"));
    create(&world, "bar");
    world.put("bar", 9);
    let error = world.finish(&mut feed).unwrap_err();
    assert!(matches!(error, Error::Dropped { .. }), "{error}");
    assert_eq!(log.take_names(), ["bar[1]"]);

    let skipping = || resolving().skip_dropped_tables(true);
    for tables in [&["foo", "bar"][..], &["foo", "bar"], &["foo"]] {
        feed = world.feed(tables, skipping(), &log);
        world.put("foo", 2);
        world.catch_up(&mut feed);
        assert_eq!(log.take_names(), ["foo[2]"]);
    }
    world.write(TableBatch::new().drop_table("foo"));
    let error = world.finish(&mut feed).unwrap_err();
    assert!(
        matches!(&error, Error::Dropped { table, .. } if table == "foo"),
        "{error}"
    );
}

#[test]
fn a_dropped_tables_topic_is_resolved_up_to_the_drop_and_no_further() {
    let mut world = World::new(&["foo", "bar"]);
    let (sink, options) = (Recorder::default(), resolving().skip_dropped_tables(true));
    let mut feed = Feed::new(
        world
            .builder(&["foo", "bar"], options)
            .build(sink.clone())
            .unwrap(),
    );
    world.catch_up(&mut feed);
    sink.take();
    let dropped = world.write(TableBatch::new().drop_table("bar"));
    let closed = world.catch_up(&mut feed);
    let resolved: Vec<_> = sink
        .take()
        .into_iter()
        .map(|it| (it.topic, it.at))
        .collect();
    assert_eq!(
        resolved,
        [("foo,bar".into(), dropped.prev()), ("foo".into(), closed)]
    );
}
