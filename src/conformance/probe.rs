//! Writes to the host under test, and compares what feeds deliver with that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::host::Host;
use crate::feed::{Client, Item, Source};
use crate::kv::{Bytes, HostError, Span, Timestamp};
use crate::rangefeed::Event;

/// How long to wait for an event before the host is asked to close again.
pub(super) const POLL: Duration = Duration::from_millis(5);

pub(super) enum Verdict {
    Kept,
    Skipped,
}

/// Values, or `None` for deletions, by key and timestamp.
pub(super) type Versions = BTreeMap<(Bytes, Timestamp), Option<Bytes>>;

pub(super) fn failed(call: &str) -> impl Fn(HostError) -> String {
    move |error| format!("`{call}` failed: {error}")
}

/// The host, and a part of its keys that nothing else uses.
pub(super) struct Probe<'a> {
    pub host: &'a dyn Host,
    prefix: Bytes,
    timeout: Duration,
}

impl<'a> Probe<'a> {
    pub(super) fn new(host: &'a dyn Host, prefix: &Bytes, timeout: Duration) -> Self {
        let prefix = prefix.clone();
        Self {
            host,
            prefix,
            timeout,
        }
    }

    pub(super) fn within(&self, name: &str) -> Self {
        Self::new(self.host, &self.key(&format!("{name}/")), self.timeout)
    }

    pub(super) fn key(&self, name: &str) -> Bytes {
        [&self.prefix, name.as_bytes()].concat().into()
    }

    pub(super) fn span(&self, from: &str, to: &str) -> Result<Span, String> {
        Span::new(self.key(from), self.key(to)).map_err(|error| error.to_string())
    }

    /// The keys that feeds watch.
    pub(super) fn watched(&self) -> Result<Span, String> {
        self.span("a", "z")
    }

    /// Writes, and notes the version in `written`.
    pub(super) fn write(
        &self,
        written: &mut Versions,
        name: &str,
        value: Option<&str>,
    ) -> Result<Timestamp, String> {
        let (key, value) = (self.key(name), value.map(|it| Bytes::from(it.to_owned())));
        let timestamp = self
            .host
            .write(key.clone(), value.clone())
            .map_err(failed("write"))?;
        written.insert((key, timestamp), value);
        Ok(timestamp)
    }

    /// The present, by the clock that stamps writes.
    pub(super) fn now(&self) -> Result<Timestamp, String> {
        self.write(&mut Versions::new(), "z", Some("unwatched"))
    }

    /// Repeats `attempt` until it gives something, or the timeout passes.
    pub(super) fn wait_for<T>(
        &self,
        what: &str,
        mut attempt: impl FnMut() -> Result<Option<T>, String>,
    ) -> Result<T, String> {
        let began = Instant::now();
        loop {
            match attempt()? {
                Some(outcome) => return Ok(outcome),
                None if began.elapsed() < self.timeout => {}
                None => return Err(format!("{what} did not come in {:?}", self.timeout)),
            }
        }
    }

    /// A feed that has opened nothing yet.
    pub(super) fn feed(
        &self,
        source: impl Source,
        start: Timestamp,
        diff: bool,
    ) -> Result<Feed, String> {
        let builder = Client::builder(source).span(self.watched()?);
        let client = builder.start(start).diff(diff).name("conformance").build();
        Ok(Feed {
            client: client.map_err(|error| error.to_string())?,
            values: Versions::new(),
            previous: Versions::new(),
            deletions: Vec::new(),
            is_live: false,
        })
    }

    /// Opens a feed, and reads until its first catch-up is over.
    pub(super) fn follow(&self, start: Timestamp, diff: bool) -> Result<Feed, String> {
        let mut feed = self.feed(self.host.source(), start, diff)?;
        self.wait_for("a first checkpoint", || {
            feed.read().map(|_| feed.is_live.then_some(()))
        })?;
        Ok(feed)
    }

    /// Reads until `feed` has promised everything up to `timestamp`.
    pub(super) fn read_through(&self, feed: &mut Feed, timestamp: Timestamp) -> Result<(), String> {
        self.wait_for(&format!("a checkpoint at {timestamp}"), || {
            if feed.frontier() < timestamp && !feed.read()? {
                self.host.close().map_err(failed("close"))?;
            }
            Ok((feed.frontier() >= timestamp).then_some(()))
        })
    }

    /// Demands that `feed` delivers exactly `written`.
    pub(super) fn expect(&self, feed: &mut Feed, written: &Versions) -> Result<(), String> {
        let newest = written.keys().map(|(_, timestamp)| *timestamp).max();
        self.read_through(feed, newest.unwrap_or(Timestamp::ZERO))?;
        feed.holds(written)?;
        match feed.values.keys().find(|it| !written.contains_key(it)) {
            Some((key, at)) => Err(format!(
                "a feed delivered {key:?} at {at}, which nobody wrote"
            )),
            None => Ok(()),
        }
    }
}

/// A client, and all that it has delivered.
pub(super) struct Feed {
    client: Client,
    pub values: Versions,
    pub previous: Versions,
    pub deletions: Vec<(Span, Timestamp)>,
    is_live: bool,
}

impl Feed {
    pub(super) fn frontier(&self) -> Timestamp {
        self.client.frontier().timestamp()
    }

    pub(super) fn into_values(self) -> Versions {
        self.values
    }

    /// Waits briefly for one item. Returns whether there was one.
    pub(super) fn read(&mut self) -> Result<bool, String> {
        self.read_within(POLL)
    }

    pub(super) fn read_within(&mut self, timeout: Duration) -> Result<bool, String> {
        let item = self.client.recv_timeout(timeout);
        match item.map_err(|error| format!("a feed failed: {error}"))? {
            Some(Item::Event(Event::Value {
                key,
                timestamp,
                value,
                previous,
            })) => {
                self.previous.insert((key.clone(), timestamp), previous);
                self.values.insert((key, timestamp), value);
            }
            Some(Item::Event(Event::DeleteRange { span, timestamp })) => {
                self.deletions.push((span, timestamp))
            }
            Some(Item::Event(Event::Checkpoint { .. })) => self.is_live = true,
            Some(_) => {}
            None => return Ok(false),
        }
        Ok(true)
    }

    /// Demands that it has delivered at least `versions`.
    pub(super) fn holds(&self, versions: &Versions) -> Result<(), String> {
        versions.iter().try_for_each(|(version, value)| {
            let ((key, at), frontier) = (version, self.frontier());
            let kind = if value.is_some() { "write" } else { "deletion" };
            match self.values.get(version) {
                None => Err(format!(
                    "a feed reached {frontier} without the {kind} of {key:?} at {at}"
                )),
                Some(got) if got != value => {
                    Err(format!("{key:?} at {at} came as {got:?}, not {value:?}"))
                }
                Some(_) => Ok(()),
            }
        })
    }
}
