//! Progress that the build of release 0.1 wrote. Never change the fixtures.
//!
//! `progress.rs` resumes one more, from the middle of a backfill.

use turnwheel::changefeed::{Error, Options, ProgressStore, SchemaChangePolicy, Target};
use turnwheel::memstore::TableBatch;

use crate::lifecycle::stamps;
use crate::log::Log;
use crate::progress::two_backfills;
use crate::world::World;

fn holding(progress: &[u8]) -> Log {
    let mut log = Log::new();
    log.save(progress).unwrap();
    log
}

#[test]
fn an_initial_scan_goes_on_after_its_second_row() {
    let (mut world, start, [first, second]) = two_backfills();
    let log = holding(include_bytes!("fixtures/progress-v1-initial-scan"));
    let mut feed = world.feed(&["foo", "bar"], Options::new(), &log);
    world.catch_up(&mut feed);
    let all = [start, first, second].map(|at| [0, 1, 2, 3].map(|a| (a, at)));
    assert_eq!(stamps(&log), all.as_flattened()[2..]);
}

#[test]
fn a_stop_that_was_reported_is_passed() {
    let (mut world, _, [_, second]) = two_backfills();
    let log = holding(include_bytes!("fixtures/progress-v1-stopped"));
    let options = Options::new().schema_change_policy(SchemaChangePolicy::Stop);
    let mut feed = world.feed(&["foo", "bar"], options, &log);
    let error = world.finish(&mut feed).unwrap_err();
    assert!(
        matches!(error, Error::SchemaChange { at, .. } if at == second),
        "{error}"
    );
}

#[test]
fn a_shard_of_a_renamed_table_keeps_its_rows_and_the_topic_that_it_had_moved_to() {
    let mut world = World::new(&["foo"]);
    world.store().close_now();
    world.fill("foo", 8);
    world.write(TableBatch::new().rename("foo", "baz"));
    world.store().close_now();
    world.fill("baz", 8);
    let log = holding(include_bytes!("fixtures/progress-v1-renamed-shard"));
    let mut feed = world.feed(&[Target::table("foo").shard(1, 2)], Options::new(), &log);
    world.catch_up(&mut feed);
    assert_eq!(log.take_names(), ["baz[0]", "baz[1]", "baz[2]", "baz[3]"]);
}
