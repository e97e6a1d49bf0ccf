//! Every failure reaches the owner with its cause.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};

use turnwheel::changefeed::{
    Catalog, Changefeed, Datum, Error, History, Options, RowDecoder, TableId, TableVersion, Target,
};
use turnwheel::kv::{HostError, Timestamp};
use turnwheel::memstore::{TableBatch, Tables};
use turnwheel::rangefeed::{self, Event};

use crate::lifecycle::stamps;
use crate::log::Log;
use crate::world::{Feed, World};

fn poll_again(world: &World, feed: &mut Feed) -> Poll<Result<(), Error>> {
    feed.inner
        .poll(world.now, &mut Context::from_waker(Waker::noop()))
}

#[test]
fn bad_targets_and_times_are_refused() {
    let mut world = World::new(&["foo"]);
    let (foo, now) = (|| Target::table("foo"), world.store().now());
    let plain = Options::new;
    let cases = [
        (
            vec![],
            plain(),
            "invalid targets: the feed watches no table",
        ),
        (
            vec![foo(), foo()],
            plain(),
            "invalid targets: table \"foo\" is watched twice",
        ),
        (
            vec![foo().shard(2, 2)],
            plain(),
            "invalid shard: index 2 is not below the count, 2",
        ),
        (vec![foo().shard(0, 0)], plain(), "invalid shard"),
        (vec![foo()], plain().end_time(now), "invalid end_time"),
        (
            vec![foo()],
            plain().scan_page_bytes(0),
            "invalid scan_page_bytes",
        ),
        (
            vec![foo()],
            plain().cursor(Timestamp::MAX),
            "the catalog failed",
        ),
        (
            vec![foo()],
            plain().cursor(now.prev()),
            "there is no table \"foo\"",
        ),
        (vec!["bar".into()], plain(), "there is no table \"bar\""),
        (
            vec![foo().columns(["z"])],
            plain(),
            "table \"foo\" has no column \"z\"",
        ),
        (
            vec![foo().predicate(|_| true).predicate_reads(["z"])],
            plain(),
            "table \"foo\" has no column \"z\"",
        ),
    ];
    for (targets, options, expected) in cases {
        let log = Log::new();
        let built = world
            .builder(&targets, options)
            .progress(log.clone())
            .build(log.clone());
        let error = built
            .and_then(|it| world.finish(&mut Feed::new(it)))
            .unwrap_err();
        assert!(
            error.to_string().starts_with(expected),
            "{expected}: {error}"
        );
        assert_eq!(log.state().progress, None);
    }
}

#[test]
fn damage_to_a_table_ends_the_feed_after_the_rows_before_it() {
    type Damage = fn(&World);
    let cases: [(Damage, &str); 5] = [
        (
            |it| _ = it.write(TableBatch::new().truncate("foo")),
            "\"foo\" was truncated at",
        ),
        (
            |it| _ = it.write(TableBatch::new().drop_table("foo")),
            "\"foo\" was dropped at",
        ),
        (
            |it| drop(it.store().delete_range(&it.span("foo"))),
            "a range deletion of",
        ),
        (
            |it| it.store().clear_range(&it.span("foo")),
            "reading table \"foo\" failed",
        ),
        (
            |it| {
                drop(
                    it.store()
                        .put(it.tables.store_key("foo", &[2.into()]).unwrap(), "?"),
                )
            },
            "can't decode key",
        ),
    ];
    for (damage, expected) in cases {
        let mut world = World::new(&["foo"]);
        let (mut feed, log) = world.follow(&["foo"], Options::new());
        let at = world.put("foo", 1);
        world.catch_up(&mut feed);
        damage(&world);
        let error = world.finish(&mut feed).unwrap_err();
        assert!(error.to_string().contains(expected), "{expected}: {error}");
        assert_eq!(stamps(&log), [(1, at)]);
        assert!(matches!(
            poll_again(&world, &mut feed),
            Poll::Ready(Err(Error::AlreadyFailed))
        ));
        assert!(world.stepper.run_until_idle(10_000));
        assert_eq!(
            world.store().stats().processors,
            0,
            "a failed feed keeps its streams"
        );
    }
}

#[test]
fn a_start_below_the_gc_threshold_is_permanent_in_a_scan_and_in_a_stream() {
    use turnwheel::changefeed::InitialScan::{No, Yes};
    let mut world = World::new(&["foo"]);
    let start = world.put("foo", 1);
    world.store().gc(world.put("foo", 1)).unwrap();
    for scan in [Yes, No] {
        let options = Options::new().cursor(start).initial_scan(scan);
        let mut feed = world.feed(&["foo"], options, &Log::new());
        let error = world.finish(&mut feed).unwrap_err();
        assert!(
            matches!(&error, Error::Feed { cause, .. } if cause.is_permanent()),
            "{error}"
        );
    }
}

#[test]
fn passing_faults_are_reported_and_retried() {
    let mut world = World::new(&["foo"]);
    let start = world.put("foo", 1);
    let mut faults = vec![
        rangefeed::Error::Unavailable,
        rangefeed::Error::Host(HostError::new("a bad disk")),
    ];
    world.host.probe().scan_faults.extend(faults.clone());
    let (log, (report, reports)) = (Log::new(), mpsc::channel());
    let builder = world.builder(&["foo"], Options::new());
    let builder = builder.on_retry(move |_, cause| report.send(cause).unwrap());
    let mut feed = Feed::new(builder.build(log.clone()).unwrap());
    world.catch_up(&mut feed);
    faults.push(rangefeed::Error::Panicked);
    world
        .store()
        .stop_rangefeeds(&world.span("foo"), rangefeed::Error::Panicked);
    let later = world.put("foo", 2);
    world.catch_up(&mut feed);
    assert_eq!(stamps(&log), [(1, start), (2, later)]);
    assert_eq!(reports.try_iter().collect::<Vec<_>>(), faults);
    assert_eq!(feed.inner.monitor().metrics().source_retries, 3);
}

#[test]
fn a_fault_that_never_passes_ends_the_feed() {
    let mut world = World::new(&["foo"]);
    let fault = rangefeed::Error::Host(HostError::new("a bad disk"));
    world.host.probe().scan_faults = vec![fault; 1000].into();
    let mut feed = world.feed(&["foo"], Options::new(), &Log::new());
    let error = world.finish(&mut feed).unwrap_err().to_string();
    let expected = "after 65 failures without progress: the host failed: a bad disk";
    assert!(error.ends_with(expected), "{error}");
}

#[test]
fn a_row_below_the_frontier_is_never_dropped_in_silence() {
    let mut world = World::new(&["foo"]);
    let (start, resolved) = (world.store().now(), world.store().close_now());
    let checkpoint = Event::Checkpoint {
        span: world.span("foo"),
        timestamp: resolved,
    };
    let late = Event::Value {
        key: world.tables.store_key("foo", &[1.into()]).unwrap(),
        timestamp: resolved,
        value: None,
        previous: None,
    };
    world.host.probe().forged = vec![checkpoint, late];
    let mut feed = world.feed(&["foo"], Options::new().cursor(start), &Log::new());
    let error = world.finish(&mut feed).unwrap_err();
    assert!(
        matches!(error, Error::LateRow { at, .. } if at == resolved),
        "{error}"
    );
}

#[test]
fn a_failing_sink_is_named_and_progress_stays_behind_it() {
    // The row's emit fails, and then its flush.
    for calls in [0, 1] {
        let mut world = World::new(&["foo"]);
        let (mut feed, log) = world.follow(&["foo"], Options::new());
        let saved = log.state().progress.clone();
        log.state().fuse = Some(calls);
        world.put("foo", 1);
        let error = world.finish(&mut feed).unwrap_err();
        assert_eq!(error.to_string(), "the sink failed: the disk is full");
        let cause = std::error::Error::source(&error).unwrap();
        assert!(cause.is::<std::io::Error>(), "{cause}");
        assert_eq!(log.state().progress, saved);
    }
}

#[test]
fn a_panic_in_the_users_code_fails_the_feed_instead_of_skipping_the_row() {
    let mut world = World::new(&["foo"]);
    let target = Target::table("foo").predicate(|_| panic!("a planted panic"));
    let (mut feed, _log) = world.follow(&[target], Options::new());
    world.put("foo", 1);
    assert!(catch_unwind(AssertUnwindSafe(|| world.finish(&mut feed))).is_err());
    assert!(matches!(
        poll_again(&world, &mut feed),
        Poll::Ready(Err(Error::AlreadyFailed))
    ));
}

/// Its history falls short, and its rows have the wrong type.
struct Careless(Tables);

impl Catalog for Careless {
    fn poll_table(
        &self,
        cx: &mut Context<'_>,
        name: &str,
        at: Timestamp,
    ) -> Poll<Result<Option<TableVersion>, HostError>> {
        self.0.poll_table(cx, name, at)
    }

    fn poll_history(
        &self,
        _: &mut Context<'_>,
        _: &[TableId],
        after: Timestamp,
        _: Timestamp,
    ) -> Poll<Result<History, HostError>> {
        Poll::Ready(Ok(History::new(Vec::new(), after)))
    }
}

impl RowDecoder for Careless {
    fn decode_key(&self, table: &TableVersion, key: &[u8]) -> Result<Vec<Datum>, HostError> {
        self.0.decode_key(table, key)
    }

    fn decode_row(&self, _: &TableVersion, _: &[u8], _: &[u8]) -> Result<Vec<Datum>, HostError> {
        Ok(vec!["text".into()])
    }
}

#[test]
fn a_host_that_breaks_its_contract_is_told_so() {
    let mut world = World::new(&["empty", "full"]);
    world.put("full", 1);
    for (table, expected) in [
        ("empty", "its history ends at"),
        (
            "full",
            r#"at key ["text"], column "a" has type int, not string"#,
        ),
    ] {
        let careless = || Careless(world.tables.clone());
        let builder = Changefeed::builder(world.host.clone(), careless(), careless());
        let mut feed = Feed::new(builder.watch(table).build(Log::new()).unwrap());
        let error = world.finish(&mut feed).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
