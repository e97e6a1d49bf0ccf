//! The node as a rangefeed host. A range has a rangefeed processor only while someone listens.
//!
//! Every replica serves feeds, leader or not: all apply the same writes at the same timestamps.

use std::ops::ControlFlow;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use turnwheel::feed::{EventStream, Source, StreamRequest};
use turnwheel::kv::{
    Clock, HostError, NoTransactions, Op, RangeDeletion, Snapshot, Span, SystemClock, Timestamp,
    Value, Version,
};
use turnwheel::rangefeed::{CatchUpPermit, Error, Hub, Rangefeed, Registration, Subscription};

use crate::host::Host;
use crate::ranges::{RangeId, Ranges};
use crate::storage::Store;

#[derive(Clone)]
pub(crate) struct Feeds {
    hub: Hub,
    store: Store,
    ranges: Ranges,
    /// By range. Publishing and registering both hold the lock, so a subscriber gets each write
    /// either from catch-up or live.
    states: Arc<[Mutex<FeedState>]>,
}

struct FeedState {
    /// Everything up to here is in the store and was published, and nothing above it was.
    closed: Timestamp,
    rangefeed: Option<Box<Rangefeed>>,
}

impl Feeds {
    /// `closed` is each range's timestamp as loaded from the store.
    pub fn new(host: &Host, closed: impl Iterator<Item = Timestamp>) -> Result<Self, Error> {
        let hub = Hub::builder()
            .pool_bytes(128 << 20)
            .catch_up_scans(64)
            .scan_page_bytes(128 << 10)
            .build(&host.scheduler, SystemClock)?;
        let idle = |closed| FeedState {
            closed,
            rangefeed: None,
        };
        Ok(Self {
            hub,
            store: host.store.clone(),
            ranges: host.ranges,
            states: closed.map(idle).map(Mutex::new).collect(),
        })
    }

    /// Called by the disk thread once `versions` can be read from the store.
    pub fn publish(
        &self,
        range: RangeId,
        versions: &[Version],
        closed: Timestamp,
    ) -> anyhow::Result<()> {
        let mut state = self.states[range as usize].lock();
        state.closed = closed;
        // After an error the rangefeed is dropped. Its subscribers reopen and catch up.
        let Some(mut rangefeed) = state.rangefeed.take() else {
            return Ok(());
        };
        for Version {
            key,
            timestamp,
            value,
            ..
        } in versions
        {
            let previous = if rangefeed.filter().needs_previous(key) {
                self.store.value_before(key, *timestamp)?.into()
            } else {
                Value::Omitted
            };
            let op = Op::WriteValue {
                key: key.clone(),
                timestamp: *timestamp,
                value: value.clone().into(),
                previous,
            };
            if rangefeed.ingest([op]).is_err() {
                return Ok(());
            }
        }
        if rangefeed.forward_closed(closed).is_ok() {
            state.rangefeed = Some(rangefeed);
        }
        Ok(())
    }

    fn register(
        &self,
        request: StreamRequest,
        permit: CatchUpPermit,
    ) -> Result<Subscription, Error> {
        let range = self.ranges.containing(request.span.start());
        let mut state = self.states[range as usize].lock();
        let closed = state.closed;
        let rangefeed = match state.rangefeed.take() {
            Some(rangefeed) if rangefeed.error().is_none() => rangefeed,
            _ => {
                let states = Arc::downgrade(&self.states);
                let builder = self.hub.range(self.ranges.span(range), closed);
                let builder = builder.on_departure(move || tidy_up(&states, range));
                Box::new(builder.start(NoTransactions, NoTransactions)?)
            }
        };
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
fn tidy_up(states: &Weak<[Mutex<FeedState>]>, range: RangeId) {
    if let Some(states) = states.upgrade() {
        states[range as usize]
            .lock()
            .rangefeed
            .take_if(|rangefeed| {
                rangefeed.narrow_filter();
                rangefeed.registrations() == 0
            });
    }
}

/// This is what lets turnwheel's feed client join many ranges into one feed.
impl Source for Feeds {
    fn now(&self) -> Timestamp {
        SystemClock.now()
    }

    fn boundaries(&self, span: &Span) -> Result<Vec<Bytes>, Error> {
        let ranges = self.ranges.overlapping(span);
        Ok(ranges.map(|it| self.ranges.start(it).into()).collect())
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        let (feeds, request) = (self.clone(), request.clone());
        let subscription = async move {
            let permit = feeds.hub.catch_up_permit().await;
            // The disk thread reads the store under the lock that this takes.
            let registered = tokio::task::spawn_blocking(move || feeds.register(request, permit));
            registered.await.unwrap_or(Err(Error::Unavailable))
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
