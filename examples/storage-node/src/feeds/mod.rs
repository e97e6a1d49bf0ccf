//! The node as a rangefeed host, on turnwheel's `feed::Replica`.
//!
//! Every replica serves feeds, leader or not: all apply the same writes at the same timestamps.

mod catch_up;
mod range;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use turnwheel::feed::{self, Client, EventStream, Replica, Source, StreamRequest};
use turnwheel::kv::{Clock, Span, Timestamp};
use turnwheel::rangefeed::{Error, Hub, Reader};
use turnwheel::{Events, Handle};

use self::catch_up::History;
pub(crate) use self::range::{Progress, RangeFeed};
use crate::clock::NodeClock;
use crate::ranges::Ranges;
use crate::storage::{Applied, DiskWrite, Store};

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
        (self.0.newest_wall).fetch_max(state.applied.closed.wall, Relaxed);
        feed.publish(write, state.applied)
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
                starts.extend(range.feed().next_starts(&range.start));
            });
            let horizon = self.0.store.horizon.offered();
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
