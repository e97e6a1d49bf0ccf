//! The node as a rangefeed host, on turnwheel's `feed::Replica`.
//!
//! Every replica serves feeds, leader or not: all apply the same writes at the same timestamps.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use turnwheel::feed::{self, Client, EventStream, Replica, Source, Storage, StreamRequest};
use turnwheel::kv::{
    Clock, HostError, Op, RangeDeletion, Snapshot, Span, Timestamp, Value, Version,
};
use turnwheel::rangefeed::{Error, Filter, Hub, Reader};
use turnwheel::{Events, Handle, ProcessorId};

use crate::clock::NodeClock;
use crate::ranges::{RangeId, Ranges};
use crate::storage::{Applied, DiskWrite, Store};

pub(crate) const MAX_FEEDS: usize = 256;
/// The ranges that one feed catches up on at a time. There are permits for every feed's, so that
/// feeds that nobody reads hold up no other.
const CATCH_UP_STREAMS: usize = 4;

pub(crate) struct Feeds(Arc<Shared>);

struct Shared {
    hub: Hub,
    clock: NodeClock,
    ranges: Ranges,
    by_range: Vec<FedRange>,
    /// The ranges of each open feed.
    watched: Mutex<Vec<Weak<Range<RangeId>>>>,
    newest_wall: AtomicU64,
}

struct FedRange {
    /// The disk thread reads the store under its lock, so no run may call it.
    replica: Replica<History>,
    /// The range's Raft group, which owns the jobs that register.
    processor: ProcessorId,
    /// The timestamp of the last write that the group applied, which may not be stored yet.
    last_write: Mutex<Timestamp>,
}

impl Feeds {
    /// `groups` has each data range's processor, and its state as loaded from the store.
    pub fn new(
        scheduler: &Handle,
        store: &Store,
        clock: &NodeClock,
        ranges: Ranges,
        groups: impl Iterator<Item = (ProcessorId, Applied)>,
    ) -> Result<Self, Error> {
        let hub = Hub::builder()
            .pool_bytes(128 << 20)
            .catch_up_scans(MAX_FEEDS * CATCH_UP_STREAMS)
            .scan_page_bytes(64 << 10)
            .build(scheduler, clock.clone())?;
        let (mut by_range, mut newest_wall) = (Vec::new(), 0);
        for (range, (processor, applied)) in (0..).zip(groups) {
            let (store, closed) = (store.clone(), applied.closed);
            newest_wall = closed.wall.max(newest_wall);
            by_range.push(FedRange {
                replica: Replica::new(&hub, ranges.span(range), closed, History { store, applied }),
                processor,
                last_write: Mutex::new(closed),
            });
        }
        Ok(Self(Arc::new(Shared {
            hub,
            clock: clock.clone(),
            ranges,
            by_range,
            watched: Mutex::default(),
            newest_wall: AtomicU64::new(newest_wall),
        })))
    }

    /// Called by a group before it answers a write, so that a feed opened after that omits it.
    pub fn note_write(&self, range: RangeId, timestamp: Timestamp) {
        if let Some(range) = self.0.by_range.get(range as usize) {
            *range.last_write.lock() = timestamp;
        }
    }

    /// Called by the disk thread once `write` can be read from the store. Its versions need not be
    /// synced: their log entries are, on a quorum.
    pub fn publish(&self, write: &DiskWrite) -> anyhow::Result<()> {
        let range = self.0.by_range.get(write.range as usize);
        let Some((FedRange { replica, .. }, state)) = range.zip(write.state) else {
            return Ok(());
        };
        let applied = state.applied;
        self.0.newest_wall.fetch_max(applied.closed.wall, Relaxed);
        if write.ends_snapshot {
            replica.write_unlogged(Error::SnapshotApplied, |it| it.applied = applied);
        } else {
            replica.write(|history, range| {
                history.applied = applied;
                let ops = write.versions().map(|it| history.op(it, range.filter));
                ops.collect()
            })?;
        }
        replica.close(applied.closed);
        Ok(())
    }

    /// How much of the range's log is in the store and was published.
    pub fn published(&self, range: RangeId) -> Applied {
        let replica = &self.0.by_range[range as usize].replica;
        replica.read(|history| history.applied)
    }

    /// Promises that no write will come at or below `closed` that is not yet published.
    pub fn close(&self, range: RangeId, closed: Timestamp) {
        self.0.by_range[range as usize].replica.close(closed);
    }

    /// The wall time of the latest write that any range has applied.
    pub fn newest_wall(&self) -> u64 {
        self.0.newest_wall.load(Relaxed)
    }

    /// From the first range that has a feed to the last.
    pub fn watched_ranges(&self) -> Option<Range<RangeId>> {
        let watched = self.0.watched.lock();
        let open = watched
            .iter()
            .filter_map(|it| Some((*it.upgrade()?).clone()));
        open.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    /// Without `since`, each range begins at its last write, whose timestamp is closed. No clock
    /// will do for "now": the next write may be stamped by a slower one.
    pub fn source(&self, span: &Span, since: Option<Timestamp>) -> FeedSource {
        let ranges = Arc::new(self.0.ranges.overlapping(span));
        let last_write = |range| *self.0.by_range[range as usize].last_write.lock();
        let starts = (ranges.start..ranges.end).map(|it| since.unwrap_or_else(|| last_write(it)));
        let starts = starts.collect();
        let mut watched = self.0.watched.lock();
        watched.retain(|feed| feed.strong_count() > 0);
        watched.push(Arc::downgrade(&ranges));
        FeedSource {
            shared: Arc::clone(&self.0),
            ranges,
            starts,
        }
    }

    /// Sets up a feed of `span`, and the timestamp above which it omits nothing.
    pub fn client(&self, span: Span, since: Option<Timestamp>) -> (feed::Builder, Timestamp) {
        let source = self.source(&span, since);
        let complete_above = source.starts.iter().copied().max().unwrap_or_default();
        // To the client, zero would mean the clock's time.
        let start = since.unwrap_or_default().max(Timestamp::ZERO.next());
        let builder = Client::builder(source).span(span).start(start);
        (builder.catch_up_streams(CATCH_UP_STREAMS), complete_above)
    }
}

/// This is what lets turnwheel's feed client join many ranges into one feed.
pub(crate) struct FeedSource {
    shared: Arc<Shared>,
    /// Timestamps are closed on these for as long as this lives.
    ranges: Arc<Range<RangeId>>,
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

    fn attach(&self, reader: &Reader) {
        self.shared.hub.track(reader);
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        let (shared, mut request) = (Arc::clone(&self.shared), request.clone());
        let range = shared.ranges.containing(request.span.start());
        request.start = self.starts[(range - self.ranges.start) as usize].max(request.start);
        // Not `Replica::open`, which would wait for the lock on the thread that serves the sockets.
        let subscription = async move {
            let permit = request.permit(&shared.hub).await;
            let (range, lane) = (&shared.by_range[range as usize], shared.hub.scheduler());
            let replica = range.replica.clone();
            let job = move |_: &_| replica.register(&request, permit);
            let job = lane.spawn_blocking(range.processor, Events::empty(), job)?;
            job.await?
        };
        Ok(Box::pin(subscription.try_flatten_stream()))
    }
}

/// A range's versions, as far as they were published. Versions never change and a range's
/// timestamps only rise, so a copy of this is all the snapshot that a catch-up scan needs.
#[derive(Clone)]
struct History {
    store: Store,
    applied: Applied,
}

impl History {
    fn op(&self, version: &Version, filter: &Filter) -> anyhow::Result<Op> {
        let (key, timestamp) = (version.key.clone(), version.timestamp);
        let previous = if filter.needs_previous(&key) {
            let previous = self.store.value_before(&key, timestamp)?;
            previous.map(|(value, _)| value).into()
        } else {
            Value::Omitted
        };
        let value = match filter.needs_value(&key) {
            true => version.value.clone().into(),
            false => Value::Omitted,
        };
        Ok(Op::WriteValue {
            key,
            timestamp,
            value,
            previous,
        })
    }
}

impl Storage for History {
    fn snapshot(&self, _: &Span, _: Timestamp) -> Result<impl Snapshot, Error> {
        Ok(self.clone())
    }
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
            if version.timestamp <= self.applied.closed && visit(version).is_break() {
                break;
            }
        }
        Ok(())
    }
}
