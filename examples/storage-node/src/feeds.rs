//! The node as a rangefeed host, on turnwheel's `feed::Replica`.
//!
//! Every replica serves feeds, leader or not: all apply the same writes at the same timestamps.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::TryFutureExt;
use parking_lot::{Mutex, MutexGuard};
use turnwheel::feed::{self, Client, EventStream, Replica, Source, Storage, StreamRequest};
use turnwheel::kv::{
    Clock, HostError, Op, RangeDeletion, Snapshot, Span, Timestamp, Value, Version,
};
use turnwheel::rangefeed::{Error, Filter, Hub, Reader};
use turnwheel::{Events, Group, Handle};

use crate::clock::NodeClock;
use crate::cluster::Closing;
use crate::ranges::Ranges;
use crate::storage::{Applied, DiskWrite, Split, Store, stored_bytes};

pub(crate) const MAX_FEEDS: usize = 256;
/// The ranges that one feed catches up on at a time. There are permits for every feed's, so that
/// feeds that nobody reads hold up no other.
const CATCH_UP_STREAMS: usize = 4;

pub(crate) struct Feeds(Arc<Shared>);

struct Shared {
    hub: Hub,
    clock: NodeClock,
    store: Store,
    ranges: Arc<Ranges>,
    /// The spans of the open feeds, and of the reads that wait.
    watched: Mutex<Vec<Weak<Span>>>,
    newest_wall: AtomicU64,
}

/// One range's part in the feeds.
pub(crate) struct RangeFeed {
    /// The disk thread reads the store under its lock, so no run may call it.
    replica: Replica<History>,
    progress: Mutex<Progress>,
    applying: Mutex<Applying>,
}

/// What of a range is in the store and was published.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub applied: Applied,
    /// The highest time that promises have closed, and one that they will close.
    pub promised: Timestamp,
    pub awaited: Option<Closing>,
    /// Of the keys and values of all its versions. It is a guess until a sweep in this epoch.
    pub bytes: u64,
    /// Counts the splits and the snapshots.
    pub epoch: u32,
}

/// What the Raft group has applied, which may not be stored yet.
struct Applying {
    last_write: Timestamp,
    /// The first key and the timestamp of each split whose new range has yet to start.
    splits: Vec<(Bytes, Timestamp)>,
}

impl RangeFeed {
    fn new(replica: Replica<History>, progress: Progress) -> Self {
        Self {
            replica,
            progress: Mutex::new(progress),
            applying: Mutex::new(Applying {
                last_write: progress.applied.closed,
                splits: Vec::new(),
            }),
        }
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }

    pub fn set_group(&self, group: &Group) {
        self.replica.set_group(group);
    }

    /// Called by the group before it answers a write, so that a feed opened after that omits it.
    pub fn note_write(&self, timestamp: Timestamp) {
        self.applying.lock().last_write = timestamp;
    }

    /// From now on, the range's writes say nothing about the keys that went.
    pub fn note_split(&self, split: &Split) {
        let splits = &mut self.applying.lock().splits;
        splits.push((split.key.clone(), split.timestamp));
    }

    /// Called once the new range can be found, and so this one's span has shrunk.
    pub fn end_split(&self, split: &Split) {
        self.progress().epoch += 1;
        self.applying.lock().splits.retain(|it| it.0 != split.key);
    }

    /// Ends the streams, whose clients then open both halves. It must come before the writes after
    /// the split are published, as they would close their timestamps on the keys that went.
    pub fn split(&self, split: &Split) -> Result<(Span, Self), Error> {
        let applied = split.first_state().applied;
        let right = self.replica.split(split.key.clone(), |left| History {
            store: left.store.clone(),
            applied,
        })?;
        right.close(applied.closed);
        let mut left = self.progress();
        left.bytes /= 2;
        let progress = Progress {
            applied,
            awaited: None,
            ..*left
        };
        Ok((right.span(), Self::new(right, progress)))
    }

    /// Promises that no write will come at or below `closed` that is not yet published.
    pub fn close(&self, closed: Timestamp) {
        self.replica.close(closed);
        let mut progress = self.progress();
        progress.promised = progress.promised.max(closed);
    }
}

impl Feeds {
    pub fn new(
        scheduler: &Handle,
        store: &Store,
        clock: &NodeClock,
        ranges: &Arc<Ranges>,
    ) -> Result<Self, Error> {
        let hub = Hub::builder()
            .pool_bytes(128 << 20)
            .catch_up_scans(MAX_FEEDS * CATCH_UP_STREAMS)
            .scan_page_bytes(64 << 10)
            .build(scheduler, clock.clone())?;
        Ok(Self(Arc::new(Shared {
            hub,
            clock: clock.clone(),
            store: store.clone(),
            ranges: Arc::clone(ranges),
            watched: Mutex::default(),
            newest_wall: AtomicU64::default(),
        })))
    }

    pub fn of_stored_range(&self, span: Span, applied: Applied) -> RangeFeed {
        self.0.newest_wall.fetch_max(applied.closed.wall, Relaxed);
        let store = self.0.store.clone();
        let replica = Replica::new(
            &self.0.hub,
            span,
            applied.closed,
            History { store, applied },
        );
        let progress = Progress {
            applied,
            ..Progress::default()
        };
        RangeFeed::new(replica, progress)
    }

    /// Called by the disk thread once `write` can be read from the store. Its versions need not be
    /// synced: their log entries are, on a quorum.
    pub fn publish(&self, write: &DiskWrite) -> anyhow::Result<()> {
        let range = write.state.and_then(|_| self.0.ranges.get(write.range));
        let feed = range.as_ref().and_then(|range| range.feed.as_ref());
        let Some((feed, state)) = feed.zip(write.state) else {
            return Ok(());
        };
        let (replica, applied) = (&feed.replica, state.applied);
        self.0.newest_wall.fetch_max(applied.closed.wall, Relaxed);
        let mut bytes = 0;
        if write.ends_snapshot {
            replica.write_unlogged(Error::SnapshotApplied, |it| it.applied = applied);
        } else {
            replica.write(|history, range| {
                history.applied = applied;
                // The streams of a new range find the writes from before its split in the store.
                let kept = write.versions().filter(|it| it.key < range.span.end());
                let kept = kept.inspect(|it| bytes += stored_bytes(it));
                kept.map(|it| history.op(it, range.filter)).collect()
            })?;
        }
        replica.close(applied.closed);
        let mut progress = feed.progress();
        progress.applied = applied;
        progress.bytes += bytes;
        progress.epoch += u32::from(write.ends_snapshot);
        Ok(())
    }

    /// The wall time of the latest write that any range has applied.
    pub fn newest_wall(&self) -> u64 {
        self.0.newest_wall.load(Relaxed)
    }

    /// Has timestamps closed on `span` for as long as the result lives.
    pub fn watch(&self, span: Span) -> Arc<Span> {
        let (span, mut watched) = (Arc::new(span), self.0.watched.lock());
        watched.retain(|span| span.strong_count() > 0);
        watched.push(Arc::downgrade(&span));
        span
    }

    /// From the first key that is watched to the last.
    pub fn watched_span(&self) -> Option<Span> {
        let watched = self.0.watched.lock();
        let open = watched.iter().filter_map(Weak::upgrade);
        open.map(|span| (*span).clone()).reduce(|a, b| a.hull(&b))
    }

    /// Keeps what a read at `timestamp` needs, as a feed would, for as long as the result lives.
    pub fn hold_history(&self, timestamp: Timestamp) -> Reader {
        let reader = Reader::new("read", timestamp);
        self.0.hub.track(&reader);
        reader
    }

    /// The lowest timestamp that an open feed or read needs. No run may call it.
    pub fn oldest_needed(&self) -> Option<Timestamp> {
        self.0.hub.report().oldest_needed()
    }

    /// Without `since`, each range begins at its last write, whose timestamp is closed. No clock
    /// will do for "now": the next write may be stamped by a slower one.
    pub fn source(&self, span: &Span, since: Option<Timestamp>) -> FeedSource {
        let mut starts = BTreeMap::from_iter(since.map(|since| (Bytes::new(), since)));
        if since.is_none() {
            self.0.ranges.visit(span, |range| {
                let applying = range.feed().applying.lock();
                starts.insert(range.start.clone(), applying.last_write);
                starts.extend(applying.splits.iter().cloned());
            });
            let horizon = self.0.store.horizon().offered();
            starts.values_mut().for_each(|it| *it = horizon.max(*it));
        }
        FeedSource {
            shared: Arc::clone(&self.0),
            _watch: self.watch(span.clone()),
            starts,
        }
    }

    /// Sets up a feed of `span`, and the timestamp above which it omits nothing.
    pub fn client(&self, span: Span, since: Option<Timestamp>) -> (feed::Builder, Timestamp) {
        let source = self.source(&span, since);
        let complete_above = source.starts.values().copied().max().unwrap_or_default();
        // To the client, zero would mean the clock's time.
        let start = since.unwrap_or_default().max(Timestamp::ZERO.next());
        let builder = Client::builder(source).span(span).start(start);
        (builder.catch_up_streams(CATCH_UP_STREAMS), complete_above)
    }
}

/// This is what lets turnwheel's feed client join many ranges into one feed.
pub(crate) struct FeedSource {
    shared: Arc<Shared>,
    _watch: Arc<Span>,
    /// From each of these keys to the next, the feed wants only what is above the timestamp.
    starts: BTreeMap<Bytes, Timestamp>,
}

impl FeedSource {
    fn start_of(&self, span: &Span) -> Timestamp {
        let first = self.starts.range::<Bytes, _>(..=span.start()).next_back();
        let rest = self.starts.range::<Bytes, _>(span.start()..span.end());
        let starts = rest.chain(first).map(|(_, &start)| start);
        starts.min().unwrap_or_default()
    }
}

impl Source for FeedSource {
    fn now(&self) -> Timestamp {
        self.shared.clock.now()
    }

    fn boundaries(&self, span: &Span) -> Result<Vec<Bytes>, Error> {
        let overlapping = self.shared.ranges.overlapping(span);
        Ok(overlapping.iter().map(|it| it.start.clone()).collect())
    }

    fn attach(&self, reader: &Reader) {
        self.shared.hub.track(reader);
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        let (shared, mut request) = (Arc::clone(&self.shared), request.clone());
        request.start = self.start_of(&request.span).max(request.start);
        // Not `Replica::open`, which would wait for the lock on the thread that serves the sockets.
        let subscription = async move {
            let permit = request.permit(&shared.hub).await;
            let range = shared.ranges.containing(request.span.start());
            let (replica, lane) = (range.feed().replica.clone(), shared.hub.scheduler());
            let job = move |_: &_| replica.register(&request, permit);
            let job = lane.spawn_blocking(range.processor, Events::empty(), job)?;
            job.await?
        };
        Ok(Box::pin(subscription.try_flatten_stream()))
    }
}

/// A range's versions, as far as they were published. Versions never change and a range's
/// timestamps only rise, so a copy of this is all the snapshot that a catch-up scan needs, for as
/// long as the horizon stays behind it.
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
    fn snapshot(&self, _: &Span, start: Timestamp) -> Result<impl Snapshot, Error> {
        let history = self.clone();
        Ok(CatchUp { history, start })
    }
}

struct CatchUp {
    history: History,
    start: Timestamp,
}

impl Snapshot for CatchUp {
    fn gc_threshold(&self) -> Timestamp {
        self.history.store.horizon().complete()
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
        let History { store, applied } = &self.history;
        // This has its own view of the store, from which nothing is deleted any more.
        let versions = store.versions(start, span.end());
        let (start, threshold) = (self.start, self.gc_threshold());
        if start < threshold {
            return Err(HostError::new(Error::BelowGcThreshold { start, threshold }));
        }
        for version in versions {
            let version = version.map_err(HostError::new)?;
            if version.timestamp <= applied.closed && visit(version).is_break() {
                break;
            }
        }
        Ok(())
    }
}
