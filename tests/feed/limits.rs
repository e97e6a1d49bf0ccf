//! A failure that never passes ends the feed.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use turnwheel::feed::{self, Backoff, Callbacks, Client, EventStream, Item, Source, StreamRequest};
use turnwheel::kv::{Bytes, Span, Timestamp};
use turnwheel::rangefeed::Error;

use crate::support::{Script, WATCHDOG, checkpoint, drain, span, ts};

/// Refuses every stream, and has no scans.
struct Broken(Error);

impl Source for Broken {
    fn now(&self) -> Timestamp {
        ts(1)
    }

    fn boundaries(&self, _: &Span) -> Result<Vec<Bytes>, Error> {
        Ok(Vec::new())
    }

    fn open(&self, _: &StreamRequest) -> Result<EventStream, Error> {
        Err(self.0.clone())
    }
}

fn broken(cause: Error) -> feed::Builder {
    let builder = Client::builder(Broken(cause)).span(span("az"));
    builder.restart_on_failure(true)
}

fn gave_up(failures: u32, cause: Error) -> feed::Error {
    let span = Box::new(span("az"));
    feed::Error::GaveUp {
        span,
        failures,
        cause,
    }
}

/// Skips each wait. Returns how many retries came, and the error if one came before the 1000th.
fn run(builder: feed::Builder) -> (usize, Option<feed::Error>) {
    let (mut client, mut now, mut retries) = (builder.build().unwrap(), Instant::now(), 0);
    while retries < 1000 {
        match client.try_recv(now) {
            Ok(Some(item)) => retries += usize::from(matches!(item, Item::Retry { .. })),
            Ok(None) => now = client.retry_at().expect("the client is at rest"),
            Err(error) => return (retries, Some(error)),
        }
    }
    (retries, None)
}

#[test]
fn each_kind_of_failure_has_its_limit_in_streams_and_in_scans() {
    let default = Backoff::default;
    let cases = [
        (Error::Panicked, default(), Some(64)),
        (Error::Panicked, default().max_restarts(Some(0)), Some(0)),
        (Error::Panicked, default().max_restarts(None), None),
        (Error::Unavailable, default(), None),
        (Error::Unavailable, default().max_retries(Some(3)), Some(3)),
        (Error::Split, default().max_retries(Some(3)), Some(3)),
    ];
    for (cause, backoff, limit) in cases {
        let script = Script::new("");
        script.state().pages = vec![Err(cause.clone()); 1000].into();
        let scanning = script.client("az").initial_scan(true);
        for builder in [broken(cause.clone()), scanning.restart_on_failure(true)] {
            let expected = limit.map_or((1000, None), |limit| {
                (limit as usize, Some(gave_up(limit + 1, cause.clone())))
            });
            assert_eq!(run(builder.backoff(backoff.clone())), expected);
        }
    }
}

#[test]
fn progress_starts_the_count_again() {
    let backoff = Backoff::default().max_retries(Some(1));
    let backoff = backoff.max_restarts(Some(1));
    for cause in [Error::Unavailable, Error::Panicked] {
        let script = Script::new("");
        let builder = script.client("az").restart_on_failure(true);
        let mut client = builder.backoff(backoff.clone()).build().unwrap();
        let mut now = Instant::now();
        for wall in 2..10 {
            drain(&mut client, now);
            script.send("az", checkpoint("az", wall));
            script.fail("az", cause.clone());
            drain(&mut client, now);
            now = client.retry_at().unwrap_or(now);
        }
        drain(&mut client, now);
        script.fail("az", cause.clone());
        assert_eq!(client.try_recv(now), Err(gave_up(2, cause)));
    }
}

#[test]
fn a_source_without_scans_fails_an_initial_scan_at_once() {
    let outcome = run(broken(Error::Closed).initial_scan(true));
    assert_eq!(outcome, (0, Some(feed::Error::ScanUnsupported)));
}

#[test]
fn a_spawned_feed_that_gives_up_calls_its_error_callback() {
    let wait = Duration::from_micros(1);
    let builder = broken(Error::Panicked).backoff(Backoff::new(wait, wait).unwrap());
    let (report, reports) = mpsc::channel();
    let callbacks = Callbacks::new(drop, move |error| report.send(error).unwrap());
    let feed = builder.spawn(callbacks).unwrap();
    let expected = gave_up(65, Error::Panicked);
    assert_eq!(reports.recv_timeout(WATCHDOG), Ok(expected.clone()));
    assert_eq!(feed.close(), Err(expected));
}
