//! The multi-range client.

mod builder;
mod initial_scan;
mod pieces;
mod ready;
mod streams;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

pub use builder::Builder;

use super::running::{Pollable, recv_outside_run};
use super::{Error, Frontier, Source};
use crate::kv::{Span, Sst, Timestamp};
use crate::rangefeed::{self, Event};
use initial_scan::InitialScan;
use streams::Streams;
pub(crate) use streams::Values;

/// Follows spans across any number of ranges, and resumes each where it broke off.
///
/// Delivery is at least once, and one key's first deliveries come in timestamp order. The client
/// has no thread and no timer: it works only while it is polled, and is told the time. It calls
/// the [`Source`] on the polling thread. It does not read ahead, so a consumer that pauses holds
/// the streams back.
///
/// ```
/// # #[cfg(feature = "memstore")] {
/// use std::time::Duration;
/// use turnwheel::feed::{Client, Item};
/// use turnwheel::kv::Span;
/// use turnwheel::memstore::MemStore;
/// use turnwheel::rangefeed::Event;
///
/// let scheduler = turnwheel::Scheduler::builder().workers(1).build()?;
/// let store = MemStore::new(&scheduler.handle())?;
/// let mut client = Client::builder(store.clone()).span(Span::new("a", "z")?).build()?;
///
/// store.put("apple", "red")?;
/// store.split("m")?;
/// store.put("pear", "green")?;
/// let closed = store.close_now();
///
/// let mut keys = std::collections::BTreeSet::new();
/// while client.frontier().timestamp() < closed {
///     if let Some(Item::Event(Event::Value { key, .. })) = client.recv_timeout(Duration::MAX)? {
///         keys.insert(key);
///     }
/// }
/// assert_eq!(Vec::from_iter(keys), ["apple", "pear"]);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a client does nothing unless it is polled"]
pub struct Client {
    streams: Streams,
    /// No stream opens until this is over.
    scan: Option<InitialScan>,
    frontier: Frontier,
    start: Timestamp,
    /// The minimum before a rise that has yet to be announced.
    risen_from: Option<Timestamp>,
    /// If not, the reader's frontier is the caller's to move.
    owns_reader: bool,
    restart_on_failure: bool,
    failure: Option<Error>,
}

/// What a [`Client`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Item {
    /// A change, a row of the initial scan, or the checkpoint of one range's part of a span.
    /// Never an SST.
    Event(Event),
    /// An ingested file, if [`Builder::deliver_ssts`] is on.
    Sst {
        /// Use only these of the file's keys. The others are not watched, or belong to a stream
        /// that delivers the file in its own order.
        span: Span,
        /// The file.
        sst: Sst,
    },
    /// The frontier's minimum has risen: every change at or below this has been yielded.
    Frontier(Timestamp),
    /// The initial scan has yielded all its rows in a span. See [`Builder::scanned`].
    Scanned {
        /// The keys read.
        span: Span,
        /// The time that they were read at.
        timestamp: Timestamp,
    },
    /// The initial scan is over, and changes follow.
    ScanDone,
    /// A stream or a read failed, and the client will try again. This needs no action.
    Retry {
        /// What was being read.
        span: Span,
        /// The host's error. A clean end counts as [`Closed`](rangefeed::Error::Closed), and an
        /// SST that is not delivered as [`OpLogMissing`](rangefeed::Error::OpLogMissing).
        cause: rangefeed::Error,
    },
}

impl Client {
    /// Begins to set up a client of `source`.
    pub fn builder(source: impl Source) -> Builder {
        Builder::new(Arc::new(source))
    }

    /// Polls for the next item. After `Pending`, poll again when woken, or at
    /// [`retry_at`](Self::retry_at) if that comes first.
    ///
    /// `now` only paces retries, so it may be a simulation's time. It must not go back.
    ///
    /// # Errors
    ///
    /// [`Error::Source`], [`Error::GaveUp`] or [`Error::ScanUnsupported`] if the feed has failed.
    /// All its streams are then closed, and every later call returns the same error.
    pub fn poll_recv(&mut self, now: Instant, cx: &mut Context<'_>) -> Poll<Result<Item, Error>> {
        self.poll_after_values(now, cx, &mut Values::none())
    }

    /// [`Self::poll_recv`], but the streams' values go to `values` while it has room, which costs
    /// far less for each. They come before what is returned.
    pub(crate) fn poll_after_values(
        &mut self,
        now: Instant,
        cx: &mut Context<'_>,
        values: &mut Values,
    ) -> Poll<Result<Item, Error>> {
        if let Some(failure) = &self.failure {
            return Poll::Ready(Err(failure.clone()));
        }
        if let Some(before) = self.risen_from.take()
            && before < self.frontier.timestamp()
        {
            return Poll::Ready(Ok(Item::Frontier(self.frontier.timestamp())));
        }
        let polled = match &mut self.scan {
            Some(scan) => scan.poll(now),
            None => self.streams.poll(&self.frontier, now, cx, values),
        };
        polled.map(|outcome| match outcome {
            Ok(item) => {
                self.observe(&item);
                Ok(item)
            }
            Err(error) => self.restart(error, now).inspect_err(|it| self.fail(it)),
        })
    }

    /// The next item, if one is ready.
    ///
    /// # Errors
    ///
    /// As for [`poll_recv`](Self::poll_recv).
    pub fn try_recv(&mut self, now: Instant) -> Result<Option<Item>, Error> {
        self.try_poll(now)
    }

    /// Waits up to `timeout` for the next item, by the real clock.
    ///
    /// # Errors
    ///
    /// As for [`poll_recv`](Self::poll_recv). [`Error::WouldDeadlock`] if it would have to wait
    /// inside a run; the feed goes on.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Item>, Error> {
        recv_outside_run(self, timeout)
    }

    /// When the earliest back-off ends. No waker is woken for it.
    pub fn retry_at(&self) -> Option<Instant> {
        match &self.scan {
            Some(scan) => scan.retry_at(),
            None => self.streams.retry_at(),
        }
    }

    /// Also follows the changes to `span` above `start`, with no initial scan. Zero means the
    /// source's current time. This may lower the frontier's minimum. Poll again afterwards.
    ///
    /// # Errors
    ///
    /// [`Error::AlreadyWatched`] if any of `span` is watched, [`Error::ZeroClock`], or the error
    /// that the feed has failed with. The client is unchanged.
    pub fn add_span(&mut self, span: Span, start: Timestamp) -> Result<(), Error> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        if let Some((span, _)) = self.frontier.entries_in(&span).next() {
            return Err(Error::AlreadyWatched { span });
        }
        let start = real_start(self.streams.source(), start)?;
        self.frontier.add(&span, start);
        self.streams.add(span, start);
        self.report_frontier();
        Ok(())
    }

    /// Stops following the keys in `span`: no later item concerns them. Poll again afterwards.
    pub fn remove_span(&mut self, span: &Span) {
        self.risen_from.get_or_insert(self.frontier.timestamp());
        self.frontier.remove(span);
        self.streams.remove(span);
        self.report_frontier();
        if let Some(scan) = &mut self.scan {
            scan.remove(span);
        }
    }

    /// How far the items yielded so far have resolved each watched span. It begins at the start,
    /// even while the initial scan is still to come.
    pub fn frontier(&self) -> &Frontier {
        &self.frontier
    }

    /// The start timestamp, which is never zero.
    pub fn start(&self) -> Timestamp {
        self.start
    }

    fn report_frontier(&self) {
        if self.owns_reader {
            self.streams.reader.set_frontier(match self.failure {
                None => self.frontier.timestamp(),
                Some(_) => Timestamp::ZERO,
            });
        }
    }

    fn observe(&mut self, item: &Item) {
        match item {
            Item::Event(Event::Checkpoint { span, timestamp }) => {
                let before = self.frontier.timestamp();
                if self.frontier.forward(span, *timestamp) {
                    self.risen_from = Some(before);
                    self.streams.forget_restarts();
                    self.report_frontier();
                }
            }
            Item::ScanDone => self.scan = None,
            _ => {}
        }
    }

    fn restart(&mut self, error: Error, now: Instant) -> Result<Item, Error> {
        let may_restart = self.restart_on_failure && !error.is_permanent();
        match error {
            Error::Source { span, cause } if may_restart => {
                // A scan backs off by itself, and keeps its place.
                if self.scan.is_none() {
                    self.streams.restart(&self.frontier, now, &span, &cause)?;
                }
                Ok(Item::Retry { span: *span, cause })
            }
            error => Err(error),
        }
    }

    fn fail(&mut self, error: &Error) {
        self.streams.close();
        self.scan = None;
        self.failure = Some(error.clone());
        self.report_frontier();
    }
}

/// A stream that starts at zero has no catch-up, so reopening one would lose writes.
fn real_start(source: &dyn Source, start: Timestamp) -> Result<Timestamp, Error> {
    let start = if start.is_zero() { source.now() } else { start };
    (!start.is_zero()).then_some(start).ok_or(Error::ZeroClock)
}

impl Pollable for Client {
    type Item = Item;
    type Error = Error;

    fn poll(&mut self, now: Instant, waker: &Waker) -> Poll<Result<Item, Error>> {
        self.poll_recv(now, &mut Context::from_waker(waker))
    }

    fn deadline(&self) -> Option<Instant> {
        self.retry_at()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("start", &self.start)
            .field("frontier", &self.frontier.timestamp())
            .field("lagging", &self.frontier.lagging_span())
            .field("scanning", &self.scan.is_some())
            .field("failure", &self.failure)
            .finish_non_exhaustive()
    }
}
