//! The watcher's rules, against scripted feeds.

use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use turnwheel::feed::{self, Change, Client};
use turnwheel::kv::{Bytes, Timestamp};
use turnwheel::rangefeed;
use turnwheel::watcher::{BoxError, Builder, Error, Update, Watcher};

use crate::support::{Script, WATCHDOG, Wakes, checkpoint, delete_range, span, ts, value};

/// A key, and the wall times of its changes in the order that they were merged.
#[derive(Clone, Debug, PartialEq)]
struct Touched(Bytes, Vec<u64>);

impl Update for Touched {
    type Target = Bytes;

    fn target(&self) -> Bytes {
        self.0.clone()
    }

    fn merge(&mut self, newer: Self) -> Result<(), BoxError> {
        if self.0 == "once" {
            return Err("it changed twice".into());
        }
        self.1.extend(newer.1);
        Ok(())
    }
}

fn decode(change: &Change) -> Result<Option<Touched>, BoxError> {
    match &change.key[..] {
        b"bad" => Err("not a row".into()),
        b"noise" => Ok(None),
        _ => Ok(Some(Touched(
            change.key.clone(),
            vec![change.timestamp.wall],
        ))),
    }
}

fn touched(key: &'static str, walls: &[u64]) -> Touched {
    Touched(key.into(), walls.to_vec())
}

fn two_feeds() -> ([Script; 2], Builder<Touched>) {
    let scripts = [Script::new(""), Script::new("")];
    let add = |builder: Builder<_>, script: &Script| builder.feed(script.client("az"), decode);
    let builder = scripts.iter().fold(Watcher::builder(ts(1)), add);
    (scripts, builder)
}

struct Watch {
    feeds: [Script; 2],
    watcher: Watcher<Touched>,
    now: Instant,
}

impl Watch {
    fn new(configure: impl FnOnce(Builder<Touched>) -> Builder<Touched>) -> Self {
        let (feeds, builder) = two_feeds();
        let (mut watcher, now) = (configure(builder).build().unwrap(), Instant::now());
        assert_eq!(watcher.try_recv(now), Ok(None));
        Self {
            feeds,
            watcher,
            now,
        }
    }

    fn write(&self, feed: usize, key: &'static str, wall: u64) {
        self.feeds[feed].send("az", value(key, wall));
    }

    /// Moves a feed's frontier, and returns the batch that follows, if any.
    fn advance(&mut self, feed: usize, wall: u64) -> Option<(Vec<Touched>, u64)> {
        self.feeds[feed].send("az", checkpoint("az", wall));
        let batch = self.watcher.try_recv(self.now).unwrap();
        batch.map(|batch| (batch.updates, batch.frontier.wall))
    }

    /// The error that ends the watch before the frontier can move.
    fn failure(mut self) -> Error {
        for feed in &self.feeds {
            feed.send("az", checkpoint("az", 99));
        }
        let error = loop {
            match self.watcher.try_recv(self.now) {
                Ok(batch) => assert_eq!(batch.unwrap().frontier, ts(1)),
                Err(error) => break error,
            }
        };
        assert_eq!(self.watcher.try_recv(self.now), Err(error.clone()));
        assert_eq!(self.watcher.frontier(), ts(1));
        assert_eq!(self.feeds.map(|feed| feed.open_streams()), [0, 0]);
        error
    }
}

#[test]
fn batches_are_sorted_and_merged_oldest_first_under_the_lowest_frontier() {
    let mut watch = Watch::new(|builder| builder);
    for (feed, key, wall) in [(0, "c", 4), (0, "b", 5), (0, "noise", 5), (1, "c", 2)] {
        watch.write(feed, key, wall);
    }
    watch.write(1, "c", 6);
    assert_eq!(watch.advance(0, 9), Some((vec![], 1)));
    let merged = vec![touched("b", &[5]), touched("c", &[2, 4])];
    assert_eq!(watch.advance(1, 5), Some((merged, 5)));
    assert_eq!(watch.advance(1, 20), Some((vec![touched("c", &[6])], 9)));
}

#[test]
fn empty_batches_come_at_most_once_an_interval() {
    let mut watch = Watch::new(|builder| builder);
    assert_eq!(watch.advance(0, 50), Some((vec![], 1)));
    watch.now += Duration::from_secs(29);
    assert_eq!(watch.advance(1, 2), None);
    assert_eq!(watch.watcher.frontier(), ts(2));
    watch.write(1, "b", 3);
    assert_eq!(watch.advance(1, 3), Some((vec![touched("b", &[3])], 3)));
    watch.now += Duration::from_secs(1);
    assert_eq!(watch.advance(0, 60), Some((vec![], 3)));
    assert_eq!(watch.advance(1, 4), None);
}

#[test]
fn a_stale_event_is_dropped_even_when_the_buffer_is_full() {
    let mut watch = Watch::new(|builder| builder.capacity(1));
    watch.advance(0, 9);
    watch.advance(1, 5);
    watch.write(1, "b", 6);
    watch.write(1, "c", 5);
    assert_eq!(watch.advance(1, 6), Some((vec![touched("b", &[6])], 6)));
}

#[test]
fn capacity_counts_updates_before_they_are_merged() {
    let watch = Watch::new(|builder| builder.capacity(2));
    (2..5).for_each(|wall| watch.write(0, "b", wall));
    let (capacity, frontier) = (2, ts(1));
    assert_eq!(watch.failure(), Error::BufferFull { capacity, frontier });
}

#[test]
fn what_cannot_be_decoded_or_merged_ends_the_watch() {
    let cases = [
        (vec![value("bad", 2)], "not a row"),
        (vec![delete_range("cf", 2)], "range deletion"),
        (vec![value("once", 2), value("once", 3)], "changed twice"),
    ];
    for (events, cause) in cases {
        let watch = Watch::new(|builder| builder);
        for event in events {
            watch.feeds[1].send("az", event);
        }
        let error = watch.failure();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_feed_restarts_unless_its_error_is_permanent() {
    let (retries, retried) = mpsc::channel();
    let mut watch = Watch::new(|b| b.on_retry(move |_, cause| retries.send(cause).unwrap()));
    watch.feeds[0].fail("az", rangefeed::Error::Panicked);
    assert_eq!(watch.watcher.try_recv(watch.now), Ok(None));
    assert_eq!(retried.try_recv(), Ok(rangefeed::Error::Panicked));
    watch.now = watch.watcher.retry_at().unwrap();
    assert_eq!(watch.watcher.try_recv(watch.now), Ok(None));
    let cause = rangefeed::Error::HistoryRewritten;
    watch.feeds[0].fail("az", cause.clone());
    let span = Box::new(span("az"));
    assert_eq!(watch.failure(), feed::Error::Source { span, cause }.into());
}

#[test]
fn a_long_poll_yields_and_asks_to_be_polled_again() {
    let mut watch = Watch::new(|builder| builder);
    (2..6000).for_each(|wall| watch.write(0, "noise", wall));
    let wakes = Arc::new(Wakes::default());
    let waker = Waker::from(wakes.clone());
    let mut cx = Context::from_waker(&waker);
    assert!(watch.watcher.poll_recv(watch.now, &mut cx).is_pending());
    assert_eq!(wakes.count(), 1);
}

#[test]
fn feeds_take_the_watchers_start_and_do_not_scan() {
    let script = Script::new("");
    script.state().pages = [Err(rangefeed::Error::HistoryRewritten)].into();
    let feed = script.client("az").start(ts(3)).initial_scan(true);
    let mut watcher = Watcher::builder(ts(7)).feed(feed, decode).build().unwrap();
    assert_eq!(watcher.recv_timeout(Duration::ZERO), Ok(None));
    assert_eq!(script.opened(), [(span("az"), 7)]);
}

#[test]
fn a_watcher_that_could_never_advance_is_refused() {
    let script = Script::new("");
    let with_feed = |start| Watcher::builder(start).feed(script.client("az"), decode);
    let no_span = Client::builder(script.clone());
    for (builder, word) in [
        (Watcher::builder(ts(1)), "no feed"),
        (with_feed(Timestamp::ZERO), "start"),
        (with_feed(ts(1)).capacity(0), "capacity"),
        (with_feed(ts(1)).feed(no_span, decode), "no span"),
    ] {
        let error = builder.build().unwrap_err();
        assert!(error.to_string().contains(word), "{error}");
    }
}

#[test]
fn the_handler_holds_the_feeds_back_and_its_error_ends_the_watch() {
    let (feeds, builder) = two_feeds();
    let ((batches, received), (verdicts, verdict)) = (mpsc::channel(), mpsc::channel());
    let (errors, reported) = mpsc::channel();
    let handler = move |batch| {
        batches.send(batch)?;
        verdict.recv_timeout(WATCHDOG)?
    };
    let on_error = move |error| errors.send(error).unwrap();
    let watch = builder.spawn(handler, on_error).unwrap();
    feeds[0].send("az", checkpoint("az", 9));
    assert_eq!(received.recv_timeout(WATCHDOG).unwrap().frontier, ts(1));

    let polls = feeds[0].state().polls;
    feeds[0].send("az", checkpoint("az", 9));
    assert_eq!(feeds[0].state().polls, polls);
    verdicts.send(Ok(())).unwrap();
    feeds[1].send("az", value("b", 2));
    feeds[1].send("az", checkpoint("az", 5));
    let batch = received.recv_timeout(WATCHDOG).unwrap();
    assert_eq!(batch.updates, [touched("b", &[2])]);

    verdicts.send(Err("no room".into())).unwrap();
    let error = watch.wait();
    assert!(matches!(&error, Error::Handler { frontier, .. } if *frontier == ts(5)));
    assert_eq!(reported.try_recv(), Ok(error));
}
