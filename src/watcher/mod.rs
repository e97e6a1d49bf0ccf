//! Merges feeds under their lowest frontier, into sorted batches with one update for each target.
//!
//! You supply the decoding, and the rule for merging two [`Update`]s of one target. The manual is
//! `docs/watcher.md`, and `examples/span_config.rs` is a complete watcher.

mod buffer;
mod builder;
mod error;

use std::fmt;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

pub use builder::Builder;
pub use error::Error;

use crate::feed::running::{Pollable, recv_outside_run};
use crate::feed::{Change, Client, Item};
use crate::kv::{HostError, Span, Timestamp};
use crate::rangefeed::{self, Event};
use buffer::Buffer;

/// How many items one poll may take from the feeds without yielding a batch.
const ITEMS_PER_POLL: usize = 4096;

/// Any error of a decoder, a merge or a handler. Messages convert to it with `into`.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

type Decoder<U> = Box<dyn FnMut(&Change) -> Result<Vec<U>, BoxError> + Send>;
type RetryCallback = Box<dyn FnMut(Span, rangefeed::Error) + Send>;

/// News about one target.
pub trait Update: Sized {
    /// What an update is about. Batches are sorted by it.
    type Target: Ord;

    /// This update's target.
    fn target(&self) -> Self::Target;

    /// Absorbs an update of the same target that is at least as new. Feeds deliver at least once,
    /// so it may be a repeat.
    ///
    /// # Errors
    ///
    /// An error ends the watch.
    fn merge(&mut self, newer: Self) -> Result<(), BoxError>;
}

/// All that changed above the previous batch's frontier, up to and including this one's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch<U> {
    /// One update for each target, in target order.
    pub updates: Vec<U>,
    /// The lowest frontier of the feeds. It may repeat, and a new watch can start from it.
    pub frontier: Timestamp,
}

/// Turns the changes of several feeds into [`Batch`]es.
///
/// Like a [`Client`], it works only while it is polled, and is told the time.
///
/// ```
/// # #[cfg(feature = "memstore")] {
/// use std::time::Duration;
/// use turnwheel::feed::Client;
/// use turnwheel::kv::{Bytes, Span};
/// use turnwheel::memstore::MemStore;
/// use turnwheel::watcher::{BoxError, Update, Watcher};
///
/// #[derive(Debug, PartialEq)]
/// struct Stale(Bytes);
///
/// impl Update for Stale {
///     type Target = Bytes;
///     fn target(&self) -> Bytes { self.0.clone() }
///     fn merge(&mut self, _: Self) -> Result<(), BoxError> { Ok(()) }
/// }
///
/// let scheduler = turnwheel::Scheduler::builder().workers(1).build()?;
/// let store = MemStore::new(&scheduler.handle())?;
/// let feed = Client::builder(store.clone()).span(Span::new("a", "z")?);
/// let mut watcher = Watcher::builder(store.now())
///     .feed(feed, |change| Ok([Stale(change.key.clone())]))
///     .build()?;
///
/// for key in ["b", "a", "b"] {
///     store.put(key, "new")?;
/// }
/// store.close_now();
/// let batch = watcher.recv_timeout(Duration::MAX)?.unwrap();
/// assert_eq!(batch.updates, [Stale("a".into()), Stale("b".into())]);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a watcher does nothing unless it is polled"]
pub struct Watcher<U> {
    feeds: Vec<(Client, Decoder<U>)>,
    /// The feed to poll next. They take turns, so that a busy one cannot hold the frontier back.
    turn: usize,
    buffer: Buffer<U>,
    empty_batch_interval: Duration,
    last_empty_batch: Option<Instant>,
    on_retry: RetryCallback,
    failure: Option<Error>,
}

impl<U: Update> Watcher<U> {
    /// Begins to set up a watcher of the changes **above** `start`.
    pub fn builder(start: Timestamp) -> Builder<U> {
        Builder::new(start)
    }

    /// Polls for the next batch. After `Pending`, poll again when woken, or at
    /// [`retry_at`](Self::retry_at) if that comes first.
    ///
    /// `now` paces retries and empty batches, so it may be a simulation's time.
    ///
    /// # Errors
    ///
    /// The error that has ended the watch. All feeds are then closed, and every later call returns
    /// the same error.
    pub fn poll_recv(
        &mut self,
        now: Instant,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Batch<U>, Error>> {
        if let Some(failure) = &self.failure {
            return Poll::Ready(Err(failure.clone()));
        }
        self.poll_feeds(now, cx).map_err(|error| {
            self.feeds.clear();
            self.buffer.clear();
            self.failure.insert(error).clone()
        })
    }

    /// The next batch, if the feeds' next few thousand items complete one.
    ///
    /// # Errors
    ///
    /// As for [`poll_recv`](Self::poll_recv).
    pub fn try_recv(&mut self, now: Instant) -> Result<Option<Batch<U>>, Error> {
        self.try_poll(now)
    }

    /// Waits up to `timeout` for the next batch, by the real clock.
    ///
    /// # Errors
    ///
    /// As for [`poll_recv`](Self::poll_recv). [`WouldDeadlock`](crate::feed::Error::WouldDeadlock)
    /// if it would have to wait inside a run; the watch goes on.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Batch<U>>, Error> {
        recv_outside_run(self, timeout)
    }

    /// When the earliest back-off of any feed ends. No waker is woken for it.
    pub fn retry_at(&self) -> Option<Instant> {
        let deadlines = self.feeds.iter().filter_map(|(feed, _)| feed.retry_at());
        deadlines.min()
    }

    /// Every update at or below this timestamp has been yielded. It can be above the last batch's
    /// frontier, because most empty batches are left out.
    pub fn frontier(&self) -> Timestamp {
        self.buffer.flushed()
    }

    fn poll_feeds(&mut self, now: Instant, cx: &mut Context<'_>) -> Poll<Result<Batch<U>, Error>> {
        let (mut items, mut idle_in_a_row) = (0, 0);
        while idle_in_a_row < self.feeds.len() {
            if items == ITEMS_PER_POLL {
                cx.waker().wake_by_ref();
                break;
            }
            let index = self.turn;
            self.turn = (index + 1) % self.feeds.len();
            let Poll::Ready(item) = self.feeds[index].0.poll_recv(now, cx)? else {
                idle_in_a_row += 1;
                continue;
            };
            (items, idle_in_a_row) = (items + 1, 0);
            if let Some(batch) = self.absorb(index, item, now)? {
                return Poll::Ready(Ok(batch));
            }
        }
        Poll::Pending
    }

    fn absorb(&mut self, feed: usize, item: Item, now: Instant) -> Result<Option<Batch<U>>, Error> {
        match item {
            Item::Frontier(_) => return self.flush(now),
            Item::Event(Event::DeleteRange { span, timestamp }) => {
                return Err(Error::DeleteRange { span, timestamp });
            }
            Item::Event(event) => {
                if let Some(change) = Change::of(event) {
                    self.decode(feed, change)?;
                }
            }
            Item::Retry { span, cause } => (self.on_retry)(span, cause),
            // The builder has turned these off.
            Item::Sst { .. } | Item::Scanned { .. } | Item::ScanDone => {}
        }
        Ok(None)
    }

    fn decode(&mut self, feed: usize, change: Change) -> Result<(), Error> {
        let timestamp = change.timestamp;
        let updates = (self.feeds[feed].1)(&change).map_err(|cause| Error::Decode {
            key: change.key,
            timestamp,
            cause: HostError::new(cause),
        })?;
        let mut updates = updates.into_iter();
        updates.try_for_each(|update| self.buffer.add(timestamp, update))
    }

    fn flush(&mut self, now: Instant) -> Result<Option<Batch<U>>, Error> {
        let frontiers = self.feeds.iter().map(|(f, _)| f.frontier().timestamp());
        let frontier = frontiers.min().unwrap_or(self.frontier());
        let updates = self.buffer.flush(frontier)?;
        if updates.is_empty() {
            let since_last = self.last_empty_batch.map(|last| now.duration_since(last));
            if since_last.is_some_and(|elapsed| elapsed < self.empty_batch_interval) {
                return Ok(None);
            }
            self.last_empty_batch = Some(now);
        }
        Ok(Some(Batch { updates, frontier }))
    }
}

impl<U: Update> Pollable for Watcher<U> {
    type Item = Batch<U>;
    type Error = Error;

    fn poll(&mut self, now: Instant, waker: &Waker) -> Poll<Result<Batch<U>, Error>> {
        self.poll_recv(now, &mut Context::from_waker(waker))
    }

    fn deadline(&self) -> Option<Instant> {
        self.retry_at()
    }
}

impl<U> fmt::Debug for Watcher<U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher")
            .field("feeds", &self.feeds.len())
            .field("frontier", &self.buffer.flushed())
            .field("failure", &self.failure)
            .finish_non_exhaustive()
    }
}
