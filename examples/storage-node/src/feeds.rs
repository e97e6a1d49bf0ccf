//! The node as a rangefeed host. A range has a rangefeed processor only while someone listens.
//!
//! Every replica serves feeds, leader or not: all apply the same writes at the same timestamps.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use turnwheel::feed::{self, Client, EventStream, Source, StreamRequest};
use turnwheel::kv::{
    Clock, HostError, NoTransactions, Op, RangeDeletion, Snapshot, Span, Timestamp, Value, Version,
};
use turnwheel::rangefeed::{CatchUpPermit, Error, Hub, Rangefeed, Registration, Subscription};
use turnwheel::{Events, Handle, ProcessorId};

use crate::clock::NodeClock;
use crate::ranges::{RangeId, Ranges};
use crate::storage::{Applied, DiskWrite, Store};

pub(crate) const MAX_FEEDS: usize = 256;
/// The ranges that one feed catches up on at a time. There are permits for every feed's, so that
/// feeds that nobody reads hold up no other.
const CATCH_UP_STREAMS: usize = 4;

#[derive(Clone)]
pub(crate) struct Feeds(Arc<Shared>);

struct Shared {
    hub: Hub,
    store: Store,
    clock: NodeClock,
    ranges: Ranges,
    /// By range. Publishing and registering both hold the lock, so a subscriber gets each write
    /// either from catch-up or live.
    states: Vec<Mutex<FeedState>>,
    /// By range: the timestamp of the last write that its replica applied. Runs set it, so it is
    /// apart from `states`, under whose locks the store is read.
    last_writes: Vec<Mutex<Timestamp>>,
    /// By range. They own the jobs that register.
    replicas: Vec<ProcessorId>,
    /// The ranges that have a rangefeed. It is locked after a range's state.
    watched: Mutex<BTreeSet<RangeId>>,
    newest_wall: AtomicU64,
}

struct FeedState {
    /// How much of the log is in the store and was published.
    applied: Applied,
    /// No write will come at or below this. On an idle range it runs ahead of `applied.closed`.
    closed: Timestamp,
    rangefeed: Option<Box<Rangefeed>>,
}

impl Feeds {
    /// `replicas` has each data range's processor, and its state as loaded from the store.
    pub fn new(
        scheduler: &Handle,
        store: &Store,
        clock: &NodeClock,
        ranges: Ranges,
        replicas: impl Iterator<Item = (ProcessorId, Applied)>,
    ) -> Result<Self, Error> {
        let hub = Hub::builder()
            .pool_bytes(128 << 20)
            .catch_up_scans(MAX_FEEDS * CATCH_UP_STREAMS)
            .scan_page_bytes(64 << 10)
            .build(scheduler, clock.clone())?;
        let (replicas, applied): (_, Vec<_>) = replicas.unzip();
        let newest_wall = applied.iter().fold(0, |max, it| it.closed.wall.max(max));
        let idle = |applied: Applied| FeedState {
            applied,
            closed: applied.closed,
            rangefeed: None,
        };
        Ok(Self(Arc::new(Shared {
            hub,
            store: store.clone(),
            clock: clock.clone(),
            ranges,
            last_writes: applied.iter().map(|it| Mutex::new(it.closed)).collect(),
            states: applied.into_iter().map(idle).map(Mutex::new).collect(),
            replicas,
            watched: Mutex::default(),
            newest_wall: AtomicU64::new(newest_wall),
        })))
    }

    /// Called by a replica before it answers a write, so that a feed opened after that omits it.
    pub fn note_write(&self, range: RangeId, timestamp: Timestamp) {
        if let Some(last) = self.0.last_writes.get(range as usize) {
            *last.lock() = timestamp;
        }
    }

    /// Called by the disk thread once `write` can be read from the store.
    pub fn publish(&self, write: &DiskWrite) -> anyhow::Result<()> {
        let Some((stored, state)) = write.state.zip(self.0.states.get(write.range as usize)) else {
            return Ok(());
        };
        let mut state = state.lock();
        state.applied = stored.applied;
        self.0
            .newest_wall
            .fetch_max(stored.applied.closed.wall, Relaxed);
        if let Some(rangefeed) = state.rangefeed.take_if(|_| write.ends_snapshot) {
            rangefeed.stop(Error::SnapshotApplied);
        }
        if let Some(rangefeed) = &mut state.rangefeed {
            for version in write.versions() {
                let (key, timestamp) = (version.key.clone(), version.timestamp);
                let previous = if rangefeed.filter().needs_previous(&key) {
                    let previous = self.0.store.value_before(&key, timestamp)?;
                    previous.map(|(value, _)| value).into()
                } else {
                    Value::Omitted
                };
                let op = Op::WriteValue {
                    key,
                    timestamp,
                    value: version.value.clone().into(),
                    previous,
                };
                // The rangefeed has ended. Its subscribers reopen and catch up.
                if rangefeed.ingest([op]).is_err() {
                    break;
                }
            }
        }
        state.close(stored.applied.closed);
        Ok(())
    }

    /// Closes the timestamp, if any, that `decide` finds for how far the range has got.
    pub fn close(&self, range: RangeId, decide: impl FnOnce(Applied) -> Option<Timestamp>) {
        let mut state = self.0.states[range as usize].lock();
        if let Some(closed) = decide(state.applied) {
            state.close(closed);
        }
    }

    /// The store holds every version of the range that there will ever be up to this.
    pub fn closed(&self, range: RangeId) -> Timestamp {
        self.0.states[range as usize].lock().closed
    }

    /// The wall time of the latest write that any range has applied.
    pub fn newest_wall(&self) -> u64 {
        self.0.newest_wall.load(Relaxed)
    }

    /// From the first range that has a subscriber to the last.
    pub fn watched_ranges(&self) -> Option<Range<RangeId>> {
        let watched = self.0.watched.lock();
        Some(*watched.first()?..watched.last()? + 1)
    }

    /// Sets up a feed of `span`, and the timestamp above which it omits nothing.
    ///
    /// Without `since`, each range begins at its last write, whose timestamp is closed. No clock
    /// will do for "now": the next write may be stamped by a slower one.
    pub fn client(&self, span: Span, since: Option<Timestamp>) -> (feed::Builder, Timestamp) {
        let ranges = self.0.ranges.overlapping(&span);
        let start_of = |range| since.unwrap_or_else(|| *self.0.last_writes[range as usize].lock());
        let starts = Vec::from_iter(ranges.clone().map(start_of));
        let complete_above = starts.iter().fold(Timestamp::ZERO, |max, &it| it.max(max));
        let source = FeedSource {
            shared: Arc::clone(&self.0),
            first_range: ranges.start,
            starts,
        };
        // To the client, zero would mean the clock's time.
        let start = since.unwrap_or_default().max(Timestamp::ZERO.next());
        let builder = Client::builder(source).span(span).start(start);
        (builder.catch_up_streams(CATCH_UP_STREAMS), complete_above)
    }
}

impl FeedState {
    fn close(&mut self, closed: Timestamp) {
        if closed > self.closed {
            self.closed = closed;
            if let Some(rangefeed) = &mut self.rangefeed {
                // One that has ended is dropped when it reports its subscribers' departure.
                let _ = rangefeed.forward_closed(closed);
            }
        }
    }
}

impl Shared {
    fn register(
        self: &Arc<Self>,
        range: RangeId,
        request: StreamRequest,
        permit: CatchUpPermit,
    ) -> Result<Subscription, Error> {
        let mut state = self.states[range as usize].lock();
        let closed = state.closed;
        let rangefeed = match state.rangefeed.take() {
            Some(rangefeed) if rangefeed.error().is_none() => rangefeed,
            _ => {
                let shared = Arc::downgrade(self);
                let builder = self.hub.range(self.ranges.span(range), closed);
                let builder = builder.on_departure(move || tidy_up(&shared, range));
                Box::new(builder.start(NoTransactions, NoTransactions)?)
            }
        };
        self.watched.lock().insert(range);
        let history = History {
            store: self.store.clone(),
            up_to: closed,
        };
        let registration = Registration::new(request.span).diff(request.diff).catch_up(
            request.start,
            permit,
            history,
        );
        state.rangefeed.insert(rangefeed).register(registration)
    }
}

/// Runs in the scheduler's blocking pool after subscribers have left.
fn tidy_up(shared: &Weak<Shared>, range: RangeId) {
    if let Some(shared) = shared.upgrade() {
        let mut state = shared.states[range as usize].lock();
        state.rangefeed.take_if(|rangefeed| {
            rangefeed.narrow_filter();
            rangefeed.registrations() == 0
        });
        if state.rangefeed.is_none() {
            shared.watched.lock().remove(&range);
        }
    }
}

/// This is what lets turnwheel's feed client join many ranges into one feed.
struct FeedSource {
    shared: Arc<Shared>,
    first_range: RangeId,
    /// No stream of a range starts below its entry here.
    starts: Vec<Timestamp>,
}

impl Source for FeedSource {
    fn now(&self) -> Timestamp {
        self.shared.clock.now()
    }

    fn boundaries(&self, span: &Span) -> Result<Vec<Bytes>, Error> {
        let ranges = self.shared.ranges;
        let overlapping = ranges.overlapping(span);
        Ok(overlapping.map(|it| ranges.start(it).into()).collect())
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        let (shared, mut request) = (Arc::clone(&self.shared), request.clone());
        let range = shared.ranges.containing(request.span.start());
        request.start = self.starts[(range - self.first_range) as usize].max(request.start);
        let subscription = async move {
            let permit = shared.hub.catch_up_permit().await;
            let (lane, owner) = (
                shared.hub.scheduler().clone(),
                shared.replicas[range as usize],
            );
            // The disk thread reads the store under the lock that this takes.
            let job = move |_: &_| shared.register(range, request, permit);
            lane.spawn_blocking(owner, Events::empty(), job)?.await?
        };
        Ok(Box::pin(subscription.try_flatten_stream()))
    }
}

/// A range's history for a catch-up scan. Versions never change and a range's timestamps only
/// rise, so a timestamp is all the snapshot that it takes.
struct History {
    store: Store,
    up_to: Timestamp,
}

impl Snapshot for History {
    fn gc_threshold(&self) -> Timestamp {
        Timestamp::ZERO
    }

    fn range_deletions(&mut self, _: &Span) -> Result<Vec<RangeDeletion>, HostError> {
        Ok(Vec::new())
    }

    fn versions(
        &mut self,
        span: &Span,
        after: Option<(&[u8], Timestamp)>,
        visit: &mut dyn FnMut(Version) -> ControlFlow<()>,
    ) -> Result<(), HostError> {
        let start = match after {
            Some((key, timestamp)) => (key, timestamp.next()),
            None => (&span.start()[..], Timestamp::ZERO),
        };
        for version in self.store.versions(start, span.end()) {
            let version = version.map_err(HostError::new)?;
            if version.timestamp <= self.up_to && visit(version).is_break() {
                break;
            }
        }
        Ok(())
    }
}
