use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::clock::HybridClock;
use super::state::State;
use super::{Batch, Builder, Error, Txn};
use crate::Handle;
use crate::kv::{Bytes, Span, Timestamp};
use crate::rangefeed::{self, Hub};

/// An in-memory, multi-version key-value store with rangefeeds. See the [module](super) for an
/// example.
///
/// Clones share the data. When the last clone and the last [`Txn`] are dropped, subscriptions end
/// with [`rangefeed::Error::Closed`].
///
/// Calls wait for the store's lock, and a write may hold that for the ingest timeout. So call from
/// your own threads or from the blocking lane, not from a processor's run.
#[derive(Clone)]
pub struct MemStore(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    clock: Arc<HybridClock>,
    hub: Hub,
}

/// What background work holds, so that it does not keep the store alive.
#[derive(Clone)]
pub(super) struct WeakStore(Weak<Shared>);

impl WeakStore {
    pub(super) fn upgrade(&self) -> Option<MemStore> {
        self.0.upgrade().map(MemStore)
    }

    pub(super) fn is_dropped(&self) -> bool {
        self.0.strong_count() == 0
    }
}

/// A key's value at some timestamp.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The key.
    pub key: Bytes,
    /// When the value was written.
    pub timestamp: Timestamp,
    /// The value.
    pub value: Bytes,
}

/// One part of a [scan](MemStore::scan).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The rows, in key order.
    pub rows: Vec<Row>,
    /// The span to scan next, or `None` after the last page.
    pub rest: Option<Span>,
}

/// What a store holds and has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Ranges that have a rangefeed processor now.
    pub processors: usize,
    /// Intents that are unresolved now.
    pub intents: usize,
    /// Previous values looked up for live events.
    pub previous_lookups: u64,
    /// Transactions that rangefeeds have asked to push.
    pub pushes: u64,
    /// Barriers applied after ambiguous aborts.
    pub barriers: u64,
}

impl MemStore {
    /// An empty store with default settings, whose rangefeeds run on `scheduler`.
    ///
    /// # Errors
    ///
    /// As for [`Builder::build`].
    pub fn new(scheduler: &Handle) -> Result<Self, rangefeed::Error> {
        Self::builder().build(scheduler)
    }

    /// Starts to configure a store.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(super) fn from_parts(hub: Hub, clock: Arc<HybridClock>) -> Self {
        let state = Mutex::new(State::new(Arc::clone(&clock)));
        Self(Arc::new(Shared { state, clock, hub }))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn downgrade(&self) -> WeakStore {
        WeakStore(Arc::downgrade(&self.0))
    }

    pub(super) fn clock(&self) -> &HybridClock {
        &self.0.clock
    }

    /// The keys that a store can hold: all those below `\xff\xff`.
    pub fn keyspace() -> Span {
        let end = Bytes::from_static(b"\xff\xff");
        Span::new(Bytes::new(), end).expect("the empty key is below every other")
    }

    /// What the store's rangefeeds share: the memory budget and the catch-up permits.
    pub fn hub(&self) -> &Hub {
        &self.0.hub
    }

    /// Counts what the store holds and has done.
    pub fn stats(&self) -> Stats {
        let mut state = self.lock();
        let running = state.ranges.all().filter(|range| range.feed.is_some());
        Stats {
            processors: running.count(),
            intents: state.data.intent_count(),
            ..state.stats
        }
    }
}

/// # Time
impl MemStore {
    /// The clock's reading, which is never zero. Every write so far is at or below it, and every
    /// new timestamp will be above it.
    pub fn now(&self) -> Timestamp {
        self.clock().now()
    }

    /// Moves the clock forward, at most to a wall time of 2<sup>63</sup>, and returns its reading.
    pub fn advance_clock(&self, by: Duration) -> Timestamp {
        self.clock().advance(by)
    }

    /// A timestamp above all that have been used or closed.
    pub(crate) fn tick(&self) -> Timestamp {
        self.clock().tick()
    }

    /// Promises, for all ranges, that no new value or intent will be at or below `timestamp`.
    ///
    /// One that is closed already does nothing, and a future one moves the clock.
    ///
    /// # Errors
    ///
    /// [`Error::TimestampTooLarge`].
    pub fn close(&self, timestamp: Timestamp) -> Result<(), Error> {
        self.clock().admit(timestamp)?;
        self.lock().close(timestamp);
        Ok(())
    }

    /// Closes a new timestamp, above every write so far, and returns it. Checkpoints reach it as
    /// soon as no intent holds them back.
    pub fn close_now(&self) -> Timestamp {
        let timestamp = self.tick();
        self.lock().close(timestamp);
        timestamp
    }

    /// The highest closed timestamp, or zero.
    pub fn closed(&self) -> Timestamp {
        self.lock().closed
    }
}

/// # Writing
///
/// Each write returns its timestamp. It succeeds even if a rangefeed has no room for it: that
/// rangefeed's subscribers then get an error, and find the write when they resume.
impl MemStore {
    /// Sets `key` to `value`.
    ///
    /// # Errors
    ///
    /// [`Error::WriteConflict`] or [`Error::OutsideKeyspace`].
    pub fn put(&self, key: impl Into<Bytes>, value: impl Into<Bytes>) -> Result<Timestamp, Error> {
        self.write(Batch::new().put(key, value))
    }

    /// Deletes `key`, whether or not it has a value.
    ///
    /// # Errors
    ///
    /// As for [`MemStore::put`].
    pub fn delete(&self, key: impl Into<Bytes>) -> Result<Timestamp, Error> {
        self.write(Batch::new().delete(key))
    }

    /// Applies all of `batch` or none of it, in any number of ranges.
    ///
    /// # Errors
    ///
    /// As for [`MemStore::put`]. With [`Batch::at`], also [`Error::WriteTooOld`] and
    /// [`Error::TimestampTooLarge`].
    pub fn write(&self, batch: Batch) -> Result<Timestamp, Error> {
        self.lock().write(batch)
    }

    /// Applies `batch` as one SST for each range. Live subscribers get those files whole, and can
    /// read them with [`decode_sst`](super::decode_sst); a catch-up scan gives plain values.
    ///
    /// # Errors
    ///
    /// As for [`MemStore::write`].
    pub fn ingest_sst(&self, batch: Batch) -> Result<Timestamp, Error> {
        self.lock().ingest_sst(batch)
    }

    /// Deletes every key in `span` with one range deletion. Older versions can still be read.
    ///
    /// # Errors
    ///
    /// As for [`MemStore::put`].
    pub fn delete_range(&self, span: &Span) -> Result<Timestamp, Error> {
        self.lock().delete_range(span)
    }

    /// Begins a transaction at a new timestamp.
    pub fn begin(&self) -> Txn {
        Txn::begin(self.clone())
    }

    /// Resolves the intents that finished transactions have [left behind](super::Cleanup).
    pub fn resolve_intents(&self) {
        self.lock().resolve_where(&Self::keyspace(), |_| true);
    }
}

/// # Reading
///
/// A read at a timestamp is repeatable: later writes land above it, and a transaction whose intent
/// it meets is pushed above it. It never waits for a transaction.
impl MemStore {
    /// The latest committed value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Bytes> {
        let key = key.as_ref();
        let found = self.lock().visible(key, Timestamp::MAX);
        found.map(|(_, value)| value)
    }

    /// The value of `key` at a timestamp.
    ///
    /// # Errors
    ///
    /// [`Error::BelowGcThreshold`] or [`Error::FutureTimestamp`].
    pub fn get_at(&self, key: impl AsRef<[u8]>, at: Timestamp) -> Result<Option<Bytes>, Error> {
        let span = Span::point(Bytes::copy_from_slice(key.as_ref()));
        let row = self.scan(&span, at, usize::MAX)?.rows.pop();
        Ok(row.map(|row| row.value))
    }

    /// The rows of `span` at a timestamp, from any number of ranges. The page ends with the row
    /// whose key and value bring it to `max_bytes`.
    ///
    /// # Errors
    ///
    /// As for [`MemStore::get_at`].
    pub fn scan(&self, span: &Span, at: Timestamp, max_bytes: usize) -> Result<Page, Error> {
        self.lock().scan(span, at, max_bytes)
    }
}

/// # Ranges and history
impl MemStore {
    /// The bounds of the ranges that overlap `span`, in key order and not clipped.
    pub fn ranges(&self, span: &Span) -> Vec<Span> {
        let mut state = self.lock();
        let ranges = state.ranges.overlapping(span);
        ranges.map(|range| range.span.clone()).collect()
    }

    /// Makes a range begin at `key`, unless one does. The subscriptions of the range that is cut
    /// end with [`rangefeed::Error::Split`].
    ///
    /// # Errors
    ///
    /// [`Error::OutsideKeyspace`].
    pub fn split(&self, key: impl Into<Bytes>) -> Result<(), Error> {
        let key = key.into();
        self.lock().ranges.split(key)
    }

    /// Joins the two ranges that meet at `key`. Their subscriptions end with
    /// [`rangefeed::Error::Merge`].
    ///
    /// # Errors
    ///
    /// [`Error::NotABoundary`].
    pub fn merge(&self, key: impl AsRef<[u8]>) -> Result<(), Error> {
        let key = key.as_ref();
        self.lock().ranges.merge(key)
    }

    /// Ends the subscriptions of every range that overlaps `span` with `reason`, as a real host
    /// does when it loses a replica or applies a snapshot.
    pub fn stop_rangefeeds(&self, span: &Span, reason: rangefeed::Error) {
        for range in self.lock().ranges.overlapping(span) {
            range.stop(reason.clone());
        }
    }

    /// Frees the versions that no read at or above `threshold` can see. From then on, reads and
    /// starts below it are refused. Open subscriptions go on, and the threshold never falls.
    ///
    /// # Errors
    ///
    /// [`Error::FutureTimestamp`].
    pub fn gc(&self, threshold: Timestamp) -> Result<(), Error> {
        self.lock().collect_garbage(threshold)
    }

    /// Erases all committed versions in `span`, as if they had never been written. Subscriptions
    /// that overlap it end with [`rangefeed::Error::HistoryRewritten`], and so does any attempt to
    /// start one from before this call.
    pub fn clear_range(&self, span: &Span) {
        self.lock().clear_range(span);
    }
}

impl fmt::Debug for MemStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemStore")
            .field("now", &self.now())
            .finish_non_exhaustive()
    }
}
