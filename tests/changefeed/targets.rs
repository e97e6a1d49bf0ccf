//! Shards, predicates and projections.

use serde_json::json;
use turnwheel::changefeed::{ColumnType, Datum, Options, Target};
use turnwheel::memstore::TableBatch;

use crate::lifecycle::stamps;
use crate::log::Log;
use crate::world::{World, diff};

#[test]
fn shards_split_a_table_the_same_way_across_a_swap() {
    let mut world = World::new(&["foo"]);
    world.fill("foo", 90);
    let mut all = Vec::new();
    for index in 0..3 {
        let log = Log::new();
        let mut feed = world.feed(
            &[Target::table("foo").shard(index, 3)],
            Options::new(),
            &log,
        );
        let keys = || stamps(&log).into_iter().map(|it| it.0).collect::<Vec<_>>();
        world.catch_up(&mut feed);
        let scanned = keys();
        world.write(TableBatch::new().swap_index("foo"));
        world.fill("foo", 90);
        world.catch_up(&mut feed);
        assert_eq!(keys(), scanned);
        assert!(scanned.len() > 15, "shard {index} is lopsided: {scanned:?}");
        all.extend(scanned);
    }
    all.sort_unstable();
    assert!(all.into_iter().eq(0..90));
}

#[test]
fn a_row_that_stops_matching_is_deleted_even_without_diff() {
    let mut world = World::new(&["foo", "bar"]);
    world.write(TableBatch::new().add_column("foo", "on", ColumnType::Bool, false));
    let on = Target::table("foo").predicate(|row| row.get("on") == Some(&Datum::Bool(true)));
    let (mut feed, log) = world.follow(&[on.columns(["a"]), "bar".into()], Options::new());
    for on in [false, true, true, false, false] {
        world
            .tables
            .put("foo", [("a", 1.into()), ("on", on.into())])
            .unwrap();
    }
    world.tables.delete("foo", [1.into()]).unwrap();
    world.catch_up(&mut feed);
    let present = json!({"after": {"a": 1}});
    assert_eq!(
        log.take_values(),
        [present.clone(), present, json!({"after": null})]
    );
    let asked: Vec<bool> = world
        .host
        .probe()
        .streams
        .iter()
        .map(|it| it.diff)
        .collect();
    assert_eq!(asked, [true, false]);
}

#[test]
fn a_backfill_moves_rows_in_and_out_of_a_predicate() {
    let mut world = World::new(&["foo"]);
    world.put("foo", 1);
    let has_b = Target::table("foo").predicate(|row| row.get("b").is_some());
    let (mut feed, log) = world.follow(&[has_b], diff());
    world.add_filled("foo", "b");
    world.write(TableBatch::new().drop_column("foo", "b"));
    world.catch_up(&mut feed);
    let row = json!({"a": 1, "b": "d"});
    let expected = [
        json!({"before": null, "after": row}),
        json!({"before": row, "after": null}),
    ];
    assert_eq!(log.take_values(), expected);
}

#[test]
fn a_projection_keeps_the_key_and_outlives_its_columns() {
    let mut world = World::new(&["foo"]);
    world.add_filled("foo", "b");
    world.add_filled("foo", "c");
    world.put("foo", 1);
    let target = [Target::table("foo").columns(["c", "b"])];
    let (mut feed, log) = world.follow(&target, diff());
    world.write(TableBatch::new().drop_column("foo", "c"));
    world.catch_up(&mut feed);
    let [row] = &log.take_rows()[..] else {
        panic!()
    };
    assert_eq!(row.key, json!([1]));
    assert_eq!(
        row.value,
        json!({"before": {"b": "d", "c": "d"}, "after": {"b": "d"}})
    );

    let mut feed = world.feed(&target, diff(), &log);
    world.put("foo", 2);
    world.catch_up(&mut feed);
    assert_eq!(
        log.take_values(),
        [json!({"before": null, "after": {"b": "d"}})]
    );
}
