//! Renamed and retyped columns and tables, and columns that a target does not use.

use serde_json::json;
use turnwheel::changefeed::SchemaChangePolicy::Stop;
use turnwheel::changefeed::{ColumnType, Datum, Error, Options, Target};
use turnwheel::memstore::TableBatch;

use crate::world::{World, diff};

fn batch() -> TableBatch {
    TableBatch::new()
}

/// `foo` has the key `a`, and `b` and `c`, which are `"d"` in its one row.
fn three_columns() -> World {
    let world = World::new(&["foo"]);
    world.add_filled("foo", "b");
    world.add_filled("foo", "c");
    world.put("foo", 1);
    world
}

fn b_is_d() -> Target {
    Target::table("foo").predicate(|row| row.get("b") == Some(&"d".into()))
}

#[test]
fn a_predicate_and_a_projection_follow_a_renamed_column_also_after_a_resume() {
    let mut world = three_columns();
    let target = [b_is_d().predicate_reads(["b"]).columns(["b"])];
    let (mut feed, log) = world.follow(&target, Options::new());
    let takes_the_name =
        batch()
            .rename_column("foo", "y", "z")
            .add_column("foo", "b", ColumnType::Int, 5);
    let swaps = batch()
        .rename_column("foo", "z", "spare")
        .rename_column("foo", "c", "z")
        .rename_column("foo", "spare", "c");
    let changes = [
        (batch().rename_column("foo", "b", "y"), "y"),
        (takes_the_name, "z"),
        (swaps, "c"),
    ];
    for (change, name) in changes {
        world.write(change);
        for _ in 0..2 {
            world.put("foo", 2);
            world.catch_up(&mut feed);
            assert_eq!(log.take_values(), [json!({"after": {name: "d"}})]);
            feed = world.feed(&target, Options::new(), &log);
        }
    }
}

#[test]
fn a_name_passes_to_its_new_column_when_the_old_one_is_dropped() {
    let mut world = three_columns();
    let (mut feed, log) = world.follow(&[Target::table("foo").columns(["b"])], diff());
    world.write(batch().rename_column("foo", "b", "old").add_column(
        "foo",
        "b",
        ColumnType::Int,
        5,
    ));
    world.write(batch().drop_column("foo", "old"));
    world.catch_up(&mut feed);
    assert_eq!(
        log.take_values(),
        [json!({"before": {"old": "d"}, "after": {"b": 5}})]
    );
}

#[test]
fn a_new_type_is_a_column_event() {
    let mut world = World::new(&["foo"]);
    world.write(batch().add_column("foo", "n", ColumnType::Int, Datum::Null));
    world
        .tables
        .put("foo", [("a", 1.into()), ("n", 7.into())])
        .unwrap();
    let (mut backfilling, log) = world.follow(&["foo"], diff());
    let (mut stopping, _) = world.follow(&["foo"], Options::new().schema_change_policy(Stop));
    let refusal = world
        .tables
        .write(batch().change_column_type("foo", "n", ColumnType::Date));
    let refusal = refusal.unwrap_err().to_string();
    assert!(
        refusal.contains(r#"at key [1], column "n" has type date"#),
        "{refusal}"
    );

    let changed = world.write(batch().change_column_type("foo", "n", ColumnType::String));
    world.catch_up(&mut backfilling);
    let expected = json!({"before": {"a": 1, "n": 7}, "after": {"a": 1, "n": "7"}});
    assert_eq!(log.take_values(), [expected]);
    let error = world.finish(&mut stopping).unwrap_err();
    assert!(
        matches!(error, Error::SchemaChange { at, .. } if at == changed),
        "{error}"
    );
}

#[test]
fn a_renamed_table_keeps_its_topic_also_after_a_resume() {
    let mut world = World::new(&["foo"]);
    let options = || Options::new().topic_in_value(true);
    let (mut feed, log) = world.follow(&["foo"], options());
    world.write(
        batch()
            .rename("foo", "bar")
            .create("foo", [("a", ColumnType::Int)], ["a"]),
    );
    for a in 0..2 {
        world.put("foo", 9);
        world.put("bar", a);
        world.catch_up(&mut feed);
        let [row] = &log.take_rows()[..] else {
            panic!()
        };
        assert_eq!(row.topic, "foo");
        assert_eq!(row.value, json!({"after": {"a": a}, "topic": "foo"}));
        feed = world.feed(&["foo"], options(), &log);
    }
}

#[test]
fn a_column_that_is_neither_shown_nor_read_causes_nothing() {
    let changes = [
        batch().add_column("foo", "z", ColumnType::Int, 1),
        batch()
            .add_column("foo", "z", ColumnType::Int, 1)
            .swap_index("foo"),
        batch().drop_column("foo", "c"),
    ];
    let targets = [
        (Target::table("foo").columns(["a", "b"]), false),
        (b_is_d().predicate_reads(["b"]).columns(["a"]), false),
        (b_is_d().columns(["a"]), true),
    ];
    for change in changes {
        for (target, reacts) in targets.clone() {
            let (mut world, target) = (three_columns(), [target]);
            let (mut backfilling, log) = world.follow(&target, Options::new());
            let (mut stopping, _) =
                world.follow(&target, Options::new().schema_change_policy(Stop));
            world.write(change.clone());
            world.catch_up(&mut backfilling);
            let seen = (
                log.take_rows().len() == 1,
                world.settle(&mut stopping).is_ready(),
            );
            assert_eq!(seen, (reacts, reacts), "{target:?} {change:?}");
        }
    }
}

#[test]
fn dropping_a_column_that_the_predicate_reads_is_an_event() {
    let mut world = three_columns();
    let target = [b_is_d().predicate_reads(["b"]).columns(["a"])];
    let (mut feed, log) = world.follow(&target, Options::new());
    world.write(batch().drop_column("foo", "b"));
    world.catch_up(&mut feed);
    assert_eq!(log.take_values(), [json!({"after": null})]);
}
