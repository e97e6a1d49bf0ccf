//! Targets that are limited to a range of their leading key columns.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use turnwheel::changefeed::{
    Changefeed, ColumnType, Datum, Error, Options, RowDecoder, TableVersion, Target,
};
use turnwheel::kv::HostError;
use turnwheel::memstore::{TableBatch, Tables};

use crate::log::Log;
use crate::world::{Feed, World};

/// Has only the methods that every host must have.
struct Plain(Tables);

impl RowDecoder for Plain {
    fn decode_key(&self, table: &TableVersion, key: &[u8]) -> Result<Vec<Datum>, HostError> {
        self.0.decode_key(table, key)
    }

    fn decode_row(
        &self,
        table: &TableVersion,
        key: &[u8],
        value: &[u8],
    ) -> Result<Vec<Datum>, HostError> {
        self.0.decode_row(table, key, value)
    }
}

/// The key is `(a, b)`, and both run from 0 to 2.
fn grid() -> World {
    let world = World::new(&[]);
    let columns = ["a", "b", "n"].map(|name| (name, ColumnType::Int));
    world.write(TableBatch::new().create("t", columns, ["a", "b"]));
    write_all(&world);
    world
}

fn write_all(world: &World) {
    let row = |n: i64| {
        [
            ("a", (n / 3).into()),
            ("b", (n % 3).into()),
            ("n", n.into()),
        ]
    };
    world.write((0..9).fold(TableBatch::new(), |batch, n| batch.put("t", row(n))));
}

fn numbers(log: &Log) -> Vec<i64> {
    let values = log.take_values().into_iter();
    values
        .map(|it| it["after"]["n"].as_i64().unwrap())
        .collect()
}

fn between(from: Bound<&[i64]>, to: Bound<&[i64]>) -> Target {
    let [from, to]: [Bound<Vec<Datum>>; 2] =
        [from, to].map(|bound| bound.map(|it| it.iter().map(|&n| n.into()).collect()));
    Target::table("t").key_range((from, to))
}

#[test]
fn a_range_gives_its_rows_and_a_host_that_can_encode_it_reads_no_others() {
    let cases = [
        (between(Included(&[1]), Excluded(&[2])), 3..6),
        (between(Included(&[1]), Included(&[1])), 3..6),
        (between(Excluded(&[0]), Unbounded), 3..9),
        (between(Unbounded, Included(&[1, 0])), 0..4),
        (between(Excluded(&[0, 1]), Excluded(&[2, 1])), 2..7),
        (between(Included(&[1, 1]), Included(&[1])), 4..6),
        (between(Included(&[1]), Excluded(&[1])), 0..0),
    ];
    for (target, expected) in cases {
        for encodes in [true, false] {
            let (mut world, log) = (grid(), Log::new());
            let builder = match encodes {
                true => world.builder(std::slice::from_ref(&target), Options::new()),
                false => {
                    let (host, decoder) = (world.host.clone(), Plain(world.tables.clone()));
                    Changefeed::builder(host.clone(), host, decoder).watch(target.clone())
                }
            };
            let mut feed = Feed::new(builder.build(log.clone()).unwrap());
            world.host.probe().count_keys = true;
            let steps: [fn(&World); 4] = [
                |_| (),
                write_all,
                |world| {
                    world.write(TableBatch::new().swap_index("t"));
                    write_all(world);
                },
                |world| _ = world.add_filled("t", "z"),
            ];
            for step in steps {
                step(&world);
                world.catch_up(&mut feed);
                assert!(numbers(&log).into_iter().eq(expected.clone()), "{target:?}");
                let read = std::mem::take(&mut world.host.probe().keys_read).len();
                assert_eq!(
                    read,
                    if encodes { expected.clone().count() } else { 9 },
                    "{target:?}"
                );
            }
        }
    }
}

#[test]
fn a_range_stays_with_its_columns_until_one_leaves_the_key() {
    let mut world = grid();
    let target = [between(Included(&[1]), Included(&[1]))];
    let (mut feed, log) = world.follow(&target, Options::new());
    world.write(TableBatch::new().change_key("t", ["b", "a"]));
    for _ in 0..2 {
        write_all(&world);
        world.catch_up(&mut feed);
        assert_eq!(numbers(&log), [3, 4, 5]);
        feed = world.feed(&target, Options::new(), &log);
    }
    let changed = world.write(TableBatch::new().change_key("t", ["n"]));
    let error = world.finish(&mut feed).unwrap_err();
    let is_named =
        matches!(&error, Error::KeyRangeLost { column, at, .. } if column == "a" && *at == changed);
    assert!(is_named, "{error}");
}

#[test]
fn bad_bounds_and_a_resume_with_others_are_refused() {
    let mut world = grid();
    let cases = [
        (between(Included(&[]), Unbounded), "a bound has 0 values"),
        (
            between(Unbounded, Excluded(&[1, 1, 1])),
            "3 values, and the key 2",
        ),
        (
            between(Included(&[2]), Excluded(&[1, 5])),
            "lies above its end",
        ),
        (
            Target::table("t").key_range(vec!["x".into()]..),
            r#"column "a" has type int"#,
        ),
    ];
    for (target, expected) in cases {
        let mut feed = world.feed(&[target], Options::new(), &Log::new());
        let error = world.finish(&mut feed).unwrap_err().to_string();
        assert!(
            error.starts_with("invalid key_range") && error.contains(expected),
            "{error}"
        );
    }
    let (_, log) = world.follow(&[between(Included(&[1]), Unbounded)], Options::new());
    for other in [between(Excluded(&[1]), Unbounded), "t".into()] {
        let built = world
            .builder(&[other], Options::new())
            .progress(log.clone())
            .build(Log::new());
        assert!(matches!(built, Err(Error::ProgressMismatch { .. })));
    }
}
