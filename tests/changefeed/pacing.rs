//! How often a feed flushes and saves, what a failed run leaves behind, and the metrics.
//!
//! All time here is the virtual time that the feed is polled with.

use std::collections::BTreeSet;
use std::task::Poll;
use std::time::Duration;

use turnwheel::changefeed::{Options, SchemaChangePolicy};
use turnwheel::memstore::TableBatch;

use crate::lifecycle::stamps;
use crate::log::{Log, saved_frontier};
use crate::world::{Feed, World, resolving};

const TICK: Duration = Duration::from_millis(10);

/// Runs what is due now, without moving time on.
fn work(world: &mut World, feed: &mut Feed) {
    for _ in 0..20 {
        world.stepper.run_until_idle(10_000);
        assert!(feed.poll(world.now).is_pending());
    }
}

#[test]
fn an_idle_feed_saves_at_its_interval_and_resolves_nothing_unsaved() {
    let every_250_ms = resolving().idle_save_interval(25 * TICK);
    for (options, expected) in [(resolving(), 3), (every_250_ms, 12)] {
        let mut world = World::new(&["foo"]);
        let (mut feed, log) = world.follow(&["foo"], options);
        let before = feed.inner.monitor().metrics().saves;
        for _ in 0..300 {
            world.advance(TICK);
            world.store().close_now();
            work(&mut world, &mut feed);
            let saved = saved_frontier(log.state().progress.as_ref().unwrap());
            assert_eq!(feed.inner.resolved(), Some(saved));
        }
        assert_eq!(feed.inner.monitor().metrics().saves - before, expected);

        world.put("foo", 1);
        let closed = world.store().close_now();
        work(&mut world, &mut feed);
        assert_eq!(feed.inner.resolved(), Some(closed), "a row had to wait");
    }
}

#[test]
fn a_stop_saves_what_the_interval_held_back() {
    let mut world = World::new(&["foo"]);
    let (mut feed, log) = world.follow(&["foo"], Options::new());
    let closed = world.store().close_now();
    work(&mut world, &mut feed);
    assert!(feed.inner.resolved() < Some(closed));
    feed.inner.stop_handle().stop();
    assert!(matches!(feed.poll(world.now), Poll::Ready(Ok(()))));
    assert_eq!(
        saved_frontier(log.state().progress.as_ref().unwrap()),
        closed
    );
}

#[test]
fn the_host_is_told_to_keep_the_history_that_a_restart_would_need() {
    let mut world = World::new(&["foo", "bar"]);
    let needed = |world: &World| world.store().hub().report().oldest_needed();
    let start = world.fill("foo", 3);
    let mut feed = world.feed(&["foo", "bar"], Options::new(), &Log::new());
    assert_eq!(needed(&world), Some(start));
    let saved = world.catch_up(&mut feed);
    // It reads this checkpoint, but an idle feed does not save it yet.
    let closed = world.store().close_now();
    work(&mut world, &mut feed);
    assert_eq!(needed(&world), Some(saved));
    assert!(world.settle(&mut feed).is_pending());
    assert_eq!(needed(&world), Some(closed));
    assert_eq!(world.store().hub().report().feeds.len(), 1);
    drop(feed);
    // The requests that the probe has kept name the feed too.
    world.host.probe().streams.clear();
    world.stepper.run_until_idle(10_000);
    assert_eq!(needed(&world), None);
}

#[test]
fn slow_flushes_take_at_most_a_tenth_of_the_time() {
    const FLUSH: Duration = Duration::from_millis(50);
    let mut world = World::new(&["foo"]);
    let (mut feed, log) = world.follow(&["foo"], resolving());
    let (monitor, began) = (feed.inner.monitor(), world.now);
    let mut flushing = Duration::ZERO;
    for a in 0..1000 {
        world.put("foo", a);
        world.store().close_now();
        world.stepper.run_until_idle(10_000);
        let before = monitor.metrics().flushes;
        assert!(feed.poll(world.now).is_pending());
        let spent = FLUSH * (monitor.metrics().flushes - before) as u32;
        flushing += spent;
        world.advance(TICK + spent);
    }
    let elapsed = world.now - began;
    assert!(
        flushing > 5 * FLUSH && flushing <= elapsed / 10,
        "{flushing:?} of {elapsed:?}"
    );
    world.catch_up(&mut feed);
    assert_eq!(log.take_rows().len(), 1000);
}

#[test]
fn a_transaction_of_any_size_is_saved_within_a_few_flushes() {
    const FLUSH: Duration = Duration::from_millis(50);
    for rows in [10, 4000, 5000, 20_000] {
        let mut world = World::new(&["foo"]);
        let (mut feed, log) = world.follow(&["foo"], Options::new());
        world.fill("foo", rows);
        let (closed, began) = (world.store().close_now(), world.now);
        let monitor = feed.inner.monitor();
        while feed.inner.resolved() < Some(closed) {
            // One step at a time, so that the feed often runs dry in mid-transaction.
            let is_idle = world.stepper.run_until_idle(1) && !feed.is_due(world.now);
            if is_idle {
                world.advance(TICK);
            }
            let before = monitor.metrics().flushes;
            assert!(feed.poll(world.now).is_pending());
            world.advance(FLUSH * (monitor.metrics().flushes - before) as u32);
            assert!(world.now - began <= 7 * FLUSH, "{rows} rows");
        }
        let keys: BTreeSet<String> = log.take_names().into_iter().collect();
        assert_eq!(keys.len(), rows as usize);
    }
}

#[test]
fn a_catch_up_that_fails_partway_each_time_still_ends() {
    const ROWS: i64 = 100;
    for (tables, ranges) in [(&["foo"][..], 40), (&["foo"], 6), (&["foo", "bar"], 6)] {
        let mut world = World::new(tables);
        let start = world.store().now();
        for table in tables {
            world.fill(table, ranges * ROWS);
            for a in (1..ranges).map(|range| range * ROWS) {
                let key = world.tables.store_key(table, &[a.into()]).unwrap();
                world.store().split(key).unwrap();
            }
        }
        let options = Options::new()
            .cursor(start)
            .end_time(world.store().close_now().next());
        let log = Log::new();
        let ended = (0..3 * ranges).any(|_| {
            log.crash(|_| 0);
            log.state().fuse = Some(7 * ROWS as usize / 2);
            let mut feed = world.feed(tables, options.clone(), &log);
            world.finish(&mut feed).is_ok()
        });
        assert!(ended, "{tables:?} in {ranges} ranges");
        let rows: BTreeSet<String> = log.take_names().into_iter().collect();
        assert_eq!(rows.len(), tables.len() * (ranges * ROWS) as usize);
    }
}

#[test]
fn a_stop_at_any_point_of_a_catch_up_saves_no_range_before_its_rows() {
    const ROWS: i64 = 1500;
    let mut world = World::new(&["foo"]);
    let options = Options::new().cursor(world.store().now());
    world.fill("foo", ROWS);
    // With the range's processor running, a checkpoint comes right behind a catch-up's rows.
    let _running = world.follow(&["foo"], Options::new());
    for polls in 1..8 {
        let log = Log::new();
        let mut feed = world.feed(&["foo"], options.clone(), &log);
        for _ in 0..polls {
            assert!(feed.poll(world.now).is_pending());
            world.stepper.run_until_idle(10_000);
        }
        feed.inner.stop_handle().stop();
        assert!(matches!(feed.poll(world.now), Poll::Ready(Ok(()))));
        let mut feed = world.feed(&["foo"], options.clone(), &log);
        world.catch_up(&mut feed);
        let keys: BTreeSet<String> = log.take_names().into_iter().collect();
        assert_eq!(keys.len(), ROWS as usize, "stopped after {polls} polls");
    }
}

#[test]
fn a_range_that_was_ahead_is_read_again_behind_a_backfill_that_a_resume_asks_for() {
    let mut world = World::new(&["foo", "held"]);
    world.put("foo", 1);
    let options = Options::new().schema_change_policy(SchemaChangePolicy::NoBackfill);
    let (mut feed, log) = world.follow(&["foo", "held"], options);
    let mut txn = world.tables.begin();
    txn.put("held", [("a", 1.into())]).unwrap();
    let added = world.add_filled("foo", "b");
    let deleted = world.write(TableBatch::new().delete("foo", [1.into()]));
    world.store().close_now();
    assert!(world.settle(&mut feed).is_pending());
    assert_eq!(stamps(&log), [(1, deleted)]);
    drop((feed, txn));

    let mut feed = world.feed(&["foo", "held"], Options::new(), &log);
    world.catch_up(&mut feed);
    assert_eq!(stamps(&log), [(1, added), (1, deleted)]);
}

#[test]
fn metrics_count_rows_and_bytes_and_show_the_lag() {
    let mut world = World::new(&["foo"]);
    let (mut feed, _log) = world.follow(&["foo"], Options::new());
    let monitor = feed.inner.monitor();
    world.fill("foo", 3);
    let closed = world.catch_up(&mut feed);
    let metrics = monitor.metrics();
    let size = r#"[0]{"after":{"a":0}}"#.len() as u64;
    assert_eq!((metrics.rows, metrics.bytes), (3, 3 * size));
    assert_eq!(
        (metrics.resolved, metrics.lag),
        (Some(closed), Duration::ZERO)
    );
    assert!(metrics.sink_time > Duration::ZERO);
    world.store().advance_clock(Duration::from_secs(7));
    assert_eq!(monitor.metrics().lag, Duration::from_secs(7));
}
