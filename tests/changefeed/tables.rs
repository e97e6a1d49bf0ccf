//! The in-memory store's typed tables.

use turnwheel::changefeed::{ColumnType, Datum};
use turnwheel::kv::Timestamp;
use turnwheel::memstore::{TableBatch, TableError};

use crate::world::World;

#[test]
fn a_refused_batch_says_why_and_changes_nothing() {
    let world = World::new(&["foo"]);
    world.add_filled("foo", "b");
    world.write(TableBatch::new().add_column("foo", "n", ColumnType::Int, Datum::Null));
    let at = world.fill("foo", 2);
    let state = |at| {
        (
            world.tables.version("foo", at).ok(),
            world.tables.scan("foo", at).ok(),
        )
    };
    let (original, int) = (state(at), ColumnType::Int);
    let good = || {
        TableBatch::new()
            .add_column("foo", "c", int, 1)
            .put("foo", [("a", 9.into())])
    };
    let cases = [
        (
            good().put("bar", [("a", 1.into())]),
            "there is no table \"bar\"",
        ),
        (good().swap_index("bar"), "there is no table \"bar\""),
        (good().drop_table("foo"), "there is no table \"foo\""),
        (good().put("foo", [("z", 1.into())]), "has no column \"z\""),
        (
            good().put("foo", [("a", "x".into())]),
            "has type int, not string",
        ),
        (
            good().put("foo", [("b", "x".into())]),
            "\"a\" is in the primary key",
        ),
        (good().delete("foo", []), "0 values for 1 columns"),
        (
            good().create("foo", [("a", int)], ["a"]),
            "a table \"foo\" already",
        ),
        (
            good().create("bar", [("a", int)], ["z"]),
            "has no column \"z\"",
        ),
        (
            good().create("bar", [("a", int)], [""; 0]),
            "its key has no columns",
        ),
        (
            good().create("bar", [("a", int)], ["a", "a"]),
            "names \"a\" twice",
        ),
        (good().create("", [("a", int)], ["a"]), "its name is empty"),
        (
            good().add_column("foo", "b", int, 1),
            "two columns are named \"b\"",
        ),
        (
            good().add_column("foo", "d", int, "x"),
            "but its default string",
        ),
        (
            good().drop_column("foo", "a"),
            "\"a\" is in the primary key",
        ),
        (good().change_key("foo", ["b"]), "would have the same key"),
        (
            TableBatch::new().change_key("foo", ["n"]),
            "\"n\" is in the primary key",
        ),
    ];
    for (batch, expected) in cases {
        let error = world.tables.write(batch).unwrap_err();
        assert!(error.to_string().contains(expected), "{expected}: {error}");
        assert_eq!(state(world.store().now()), original);
        assert!(world.tables.version("bar", Timestamp::MAX).is_err());
    }
}

#[test]
fn defaults_apply_when_reading_and_a_new_column_forgets_its_namesake() {
    let world = World::new(&["foo"]);
    let put = world.put("foo", 1);
    let added = world.add_filled("foo", "b");
    let nulled = world
        .tables
        .put("foo", [("a", 1.into()), ("b", Datum::Null)])
        .unwrap();
    let again = TableBatch::new().drop_column("foo", "b");
    let again = world.write(again.add_column("foo", "b", ColumnType::Int, 7));
    let b = |at| {
        world
            .tables
            .get("foo", &[1.into()], at)
            .unwrap()
            .unwrap()
            .remove("b")
    };
    let expected = [None, Some("d".into()), Some(Datum::Null), Some(7.into())];
    assert_eq!([put, added, nulled, again].map(b), expected);
}

#[test]
fn a_transaction_cannot_lose_writes_to_a_swap() {
    let world = World::new(&["foo"]);
    let (mut early, mut late) = (world.tables.begin(), world.tables.begin());
    early.put("foo", [("a", 1.into())]).unwrap();
    let swapped = world.write(TableBatch::new().swap_index("foo"));
    late.put("foo", [("a", 2.into())]).unwrap();
    assert!(matches!(
        early.commit(),
        Err(TableError::IndexReplaced { .. })
    ));
    assert!(late.commit().unwrap() >= swapped);
    assert_eq!(
        world.tables.scan("foo", world.store().now()).unwrap().len(),
        1
    );
    assert_eq!(world.store().stats().intents, 0);
}

#[test]
fn a_transaction_can_not_commit_a_value_of_a_type_that_its_column_has_lost() {
    let world = World::new(&["foo"]);
    world.write(TableBatch::new().add_column("foo", "b", ColumnType::String, Datum::Null));
    let mut txn = world.tables.begin();
    txn.put("foo", [("a", 1.into()), ("b", "text".into())])
        .unwrap();
    world.write(TableBatch::new().change_column_type("foo", "b", ColumnType::Int));
    let refusal = txn.commit().unwrap_err().to_string();
    assert!(refusal.contains("type changed"), "{refusal}");
    assert_eq!(world.tables.scan("foo", world.store().now()).unwrap(), []);
}
