//! Resuming, and progress that can't be trusted.

use std::fs;
use std::task::Poll;

use turnwheel::changefeed::{
    ColumnType, Error, InitialScan, Options, ProgressFile, ProgressStore, SchemaChangePolicy,
    Target,
};
use turnwheel::kv::Timestamp;
use turnwheel::memstore::TableBatch;

use crate::lifecycle::stamps;
use crate::log::Log;
use crate::validators::{Truth, validate};
use crate::world::{Feed, World, resolving};

/// Saved by release 0.1 in the second scan of `two_backfills`. Never change it.
const VERSION_1: &[u8] = include_bytes!("fixtures/progress-v1");

fn row_by_row() -> Options {
    resolving().scan_page_bytes(1)
}

/// Polls until the log holds `rows` more rows, and abandons the feed there.
pub fn kill_after(world: &mut World, mut feed: Feed, log: &Log, rows: usize) {
    let mut seen = 0;
    for _ in 0..1000 {
        world.stepper.run_until_idle(1000);
        assert!(feed.poll(world.now).is_pending());
        seen += log.take_rows().len();
        if seen == rows {
            return;
        }
    }
    panic!("saw {seen} rows, not {rows}");
}

/// `foo` has four rows. Returns the start, and the timestamps of its two backfills.
pub fn two_backfills() -> (World, Timestamp, [Timestamp; 2]) {
    let world = World::new(&["foo", "bar"]);
    let start = world.fill("foo", 4);
    let backfills = ["b", "c"].map(|column| world.add_filled("foo", column));
    world.store().close_now();
    (world, start, backfills)
}

#[test]
fn killed_at_every_call_a_feed_loses_nothing() {
    for (fail_late, keep_unflushed) in [(false, false), (false, true), (true, true)] {
        for calls in 0.. {
            let mut world = World::new(&["foo", "bar"]);
            world.fill("foo", 3);
            world.fill("bar", 2);
            let mut truth = Truth::new(&world.tables, &["foo", "bar"]);
            let log = Log::partitioned(2);
            (log.state().fuse, log.state().fail_late) = (Some(calls), fail_late);
            let options = row_by_row()
                .diff(true)
                .cursor(truth.start)
                .initial_scan(InitialScan::Yes);
            let both = TableBatch::new()
                .add_column("foo", "c", ColumnType::Int, 1)
                .swap_index("foo");
            let moments = [
                (world.tables.delete("foo", [0.into()]).unwrap(), "foo"),
                (world.add_filled("foo", "b"), "foo"),
                (world.put("bar", 7), "bar"),
                (world.write(both.put("foo", [("a", 1.into())])), "foo"),
                (world.put("foo", 5), "foo"),
            ];
            truth.moments.extend(moments);
            let end = world.store().close_now();
            let options = options.end_time(end.next());

            let mut feed = world.feed(&["foo", "bar"], options.clone(), &log);
            let killed = world.finish(&mut feed).is_err();
            log.crash(|unflushed| if keep_unflushed { unflushed } else { 0 });
            let mut feed = world.feed(&["foo", "bar"], options, &log);
            world.finish(&mut feed).unwrap();
            let verdict = validate(&log.state().durable, 2, &truth, end);
            assert_eq!(verdict, Ok(()), "killed at call {calls}");
            if !killed {
                assert!(calls > 30, "only {calls} calls");
                break;
            }
        }
    }
}

#[test]
fn an_initial_scan_resumes_where_and_when_it_was() {
    let mut world = World::new(&["foo"]);
    let start = world.fill("foo", 4);
    let log = Log::new();
    let feed = world.feed(&["foo"], row_by_row(), &log);
    kill_after(&mut world, feed, &log, 2);
    let deleted = world.tables.delete("foo", [0.into()]).unwrap();
    for expected in [&[(2, start), (3, start), (0, deleted)][..], &[]] {
        let mut feed = world.feed(&["foo"], row_by_row(), &log);
        world.catch_up(&mut feed);
        assert_eq!(stamps(&log), expected);
    }
}

#[test]
fn one_scans_progress_is_never_used_for_another() {
    for done in 1..12 {
        let (mut world, _, [first, second]) = two_backfills();
        // The frontier then stays put between the initial scan and the first backfill.
        let start = first.prev();
        let options = row_by_row().cursor(start).initial_scan(InitialScan::Yes);
        let log = Log::new();
        let feed = world.feed(&["foo"], options.clone(), &log);
        kill_after(&mut world, feed, &log, done);
        let mut feed = world.feed(&["foo"], options, &log);
        world.catch_up(&mut feed);
        let all = [start, first, second]
            .into_iter()
            .flat_map(|at| (0..4).map(move |a| (a, at)));
        assert_eq!(stamps(&log), all.skip(done).collect::<Vec<_>>());
    }
}

#[test]
fn a_stop_that_was_not_recorded_is_reported_again() {
    let options = resolving().schema_change_policy(SchemaChangePolicy::Stop);
    for calls in 0.. {
        let (mut world, start, [first, _]) = two_backfills();
        let log = Log::new();
        log.state().fuse = Some(calls);
        let mut errors = (0..2).map(|_| {
            let mut feed = world.feed(&["foo"], options.clone().cursor(start), &log);
            let error = world.finish(&mut feed).unwrap_err();
            log.crash(|_| 0);
            matches!(error, Error::SchemaChange { at, .. } if at == first)
        });
        if errors.next().unwrap() {
            break;
        }
        assert_eq!(errors.next(), Some(true), "killed at call {calls}");
    }
}

#[test]
fn a_version_1_file_always_opens() {
    let (mut world, _, [_, second]) = two_backfills();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("progress");
    let with_crlf = String::from_utf8_lossy(VERSION_1)
        .replace('\r', "")
        .replace('\n', "\r\n");
    for stored in [VERSION_1, with_crlf.as_bytes()] {
        fs::write(&path, stored).unwrap();
        // A save that was cut short leaves this behind.
        fs::write(directory.path().join("progress.tmp"), "turnwh").unwrap();
        let log = Log::new();
        let builder = world.builder(&["bar", "foo"], Options::new());
        let feed = builder
            .progress(ProgressFile::new(&path))
            .build(log.clone());
        let closed = world.catch_up(&mut Feed::new(feed.unwrap()));
        assert_eq!(stamps(&log), [(2, second), (3, second)]);
        assert_eq!(
            crate::log::saved_frontier(&fs::read(&path).unwrap()),
            closed
        );
        assert!(!directory.path().join("progress.tmp").exists());
    }
}

#[test]
fn damaged_progress_is_refused_and_left_alone() {
    let (world, ..) = two_backfills();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("progress");
    let open = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let builder = world.builder(&["foo", "bar"], Options::new());
        let error = builder
            .progress(ProgressFile::new(&path))
            .build(Log::new())
            .unwrap_err();
        assert_eq!(fs::read(&path).unwrap(), bytes);
        error
    };
    let good = VERSION_1.trim_ascii_end();
    for at in 0..good.len() {
        assert!(
            matches!(open(&good[..at]), Error::ProgressDamaged { .. }),
            "cut at {at}"
        );
        for bit in [0x01, 0x80] {
            let mut flipped = good.to_vec();
            flipped[at] ^= bit;
            let error = open(&flipped);
            let refused = matches!(
                error,
                Error::ProgressDamaged { .. } | Error::ProgressVersion { .. }
            );
            assert!(refused, "flipped at {at}: {error}");
        }
    }
    let newer = open(b"turnwheel-changefeed-progress 3 anything\n\xff");
    assert!(
        matches!(newer, Error::ProgressVersion { version: 3 }),
        "{newer}"
    );
    assert!(
        open(b"")
            .to_string()
            .starts_with("the saved progress is damaged (it is empty)")
    );
}

#[test]
fn another_feeds_progress_is_refused() {
    let shard = Target::table("foo").shard(1, 2);
    let cases: [(&[&str], Vec<Target>, &str); 4] = [
        (&["foo", "bar"], vec!["foo".into()], "watches \"bar\" too"),
        (
            &["foo", "bar"],
            vec!["foo".into(), "baz".into()],
            "does not watch \"baz\"",
        ),
        (&["foo", "bar"], vec![shard, "bar".into()], "shard 0 of 1"),
        (
            &["bar", "foo"],
            vec!["foo".into(), "bar".into()],
            "has the ID 1, not 2",
        ),
    ];
    for (tables, targets, expected) in cases {
        let mut world = World::new(tables);
        world.store().close(Timestamp::from_wall(100)).unwrap();
        let mut log = Log::new();
        log.save(VERSION_1).unwrap();
        let built = world
            .builder(&targets, Options::new())
            .progress(log.clone())
            .build(log);
        let error = built
            .and_then(|it| world.finish(&mut Feed::new(it)))
            .unwrap_err();
        assert!(
            matches!(&error, Error::ProgressMismatch { reason } if reason.contains(expected)),
            "{error}"
        );
    }
}

#[test]
fn a_progress_file_that_cannot_be_written_fails_before_any_row() {
    let (mut world, ..) = two_backfills();
    let directory = tempfile::tempdir().unwrap();
    let missing = ProgressFile::new(directory.path().join("missing/progress"));
    let builder = world.builder(&["foo"], Options::new()).progress(missing);
    assert!(matches!(
        builder.build(Log::new()),
        Err(Error::ProgressStore(_))
    ));

    let path = directory.path().join("progress");
    fs::create_dir(directory.path().join("progress.tmp")).unwrap();
    let log = Log::new();
    let builder = world
        .builder(&["foo"], Options::new())
        .progress(ProgressFile::new(&path));
    let outcome = world.settle(&mut Feed::new(builder.build(log.clone()).unwrap()));
    let Poll::Ready(Err(error @ Error::ProgressStore(_))) = outcome else {
        panic!("{outcome:?}");
    };
    assert!(
        error.to_string().contains(path.to_str().unwrap()),
        "{error}"
    );
    log.crash(|unflushed| unflushed);
    assert_eq!(log.take(), []);
}
