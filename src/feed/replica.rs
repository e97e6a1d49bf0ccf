//! The part of a host that is the same in every host.

use std::fmt;
use std::sync::{Arc, Weak};

use super::{EventStream, StreamRequest};
use crate::Group;
use crate::kv::{
    Bytes, Intent, IntentScan, NoTransactions, Op, Pusher, Snapshot, Span, Timestamp, Value,
};
use crate::rangefeed::{
    CatchUpPermit, Error, Filter, Hub, Rangefeed, Registration, Subscription, Violation,
};
use crate::sync::Mutex;

/// One range's data, as a [`Replica`] needs it. The methods run under the replica's lock.
pub trait Storage: Send + 'static {
    /// The history of `span` as it is now. What is at or below `start` matters only as a previous
    /// value.
    ///
    /// # Errors
    ///
    /// An error refuses the registration.
    fn snapshot(&self, span: &Span, start: Timestamp) -> Result<impl Snapshot, Error>;

    /// The intents in `range` as they are now, and the means to push them. By default, none.
    fn transactions(&self, range: &Span) -> (impl IntentScan, impl Pusher) {
        let _ = range;
        (NoTransactions, NoTransactions)
    }
}

/// What a write has to know of its range. See [`Replica::write`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WriteContext<'a> {
    /// The range's keys.
    pub span: &'a Span,
    /// New values and intents must be above this.
    pub closed: Timestamp,
    /// Where values and previous values are needed.
    pub filter: &'a Filter,
}

/// A range's storage and its rangefeed, behind one lock. Clones are the same replica.
///
/// It orders ops, snapshots and closed timestamps, runs a processor only while somebody
/// subscribes, keeps the filter narrow, and hands over on a split or a merge. Every method waits
/// for the lock, which a write holds while it is made durable, so call them off the workers.
/// `docs/host.md` has an example.
pub struct Replica<S>(Arc<Shared<S>>);

struct Shared<S> {
    hub: Hub,
    state: Mutex<State<S>>,
}

struct State<S> {
    storage: S,
    span: Span,
    closed: Timestamp,
    feed: Option<Rangefeed>,
    group: Option<Group>,
    is_merged_away: bool,
    /// The key and the value of the last op, if that was a write.
    last_write: Option<(Bytes, Value)>,
}

impl<S: Storage> Replica<S> {
    /// The replica of `span`. After a restart, `closed` must be at least what was closed before it.
    pub fn new(hub: &Hub, span: Span, closed: Timestamp, storage: S) -> Self {
        let state = Mutex::new(State {
            storage,
            span,
            closed,
            feed: None,
            group: None,
            is_merged_away: false,
            last_write: None,
        });
        let hub = hub.clone();
        Self(Arc::new(Shared { hub, state }))
    }

    /// The range's keys.
    pub fn span(&self) -> Span {
        self.0.state.lock().span.clone()
    }

    /// Has the range's processor run in `group` from its next start, which is when a subscriber
    /// finds no other. A replica that is split off later inherits the group.
    pub fn set_group(&self, group: &Group) {
        self.0.state.lock().group = Some(group.clone());
    }

    /// Looks at the storage between two writes.
    pub fn read<T>(&self, read: impl FnOnce(&S) -> T) -> T {
        read(&self.0.state.lock().storage)
    }

    /// Calls `apply`, which makes a write **durable** and returns its ops, and then feeds those.
    /// If a feed has no room for them, its subscribers find them when they resume.
    ///
    /// # Errors
    ///
    /// That of `apply`, which must then have changed nothing. [`Error::Merge`] if the replica has
    /// been merged away. [`Error::Violation`] if the ops are wrong, which also ends the streams.
    pub fn write<E: From<Error>>(
        &self,
        apply: impl FnOnce(&mut S, WriteContext<'_>) -> Result<Vec<Op>, E>,
    ) -> Result<(), E> {
        let state = &mut *self.0.state.lock();
        state.check_present()?;
        // Held here, so that a panic in a half-made write ends the streams.
        let (feed, unwatched) = (state.feed.take(), Filter::default());
        let context = WriteContext {
            span: &state.span,
            closed: state.closed,
            filter: feed.as_ref().map_or(&unwatched, Rangefeed::filter),
        };
        let last_write = state.last_write.take();
        let ops = apply(&mut state.storage, context);
        (state.feed, state.last_write) = (feed, last_write);
        let ops = ops?;
        if let Err(violation) = ops.iter().try_for_each(|op| state.check(op)) {
            state.stop(violation.clone().into());
            return Err(Error::from(violation).into());
        }
        state.feed.take_if(|feed| feed.ingest(ops).is_err());
        Ok(())
    }

    /// Ends the streams with `reason`, and makes a change that has no ops: for example
    /// [`Error::SnapshotApplied`], or [`Error::OpLogMissing`] for an ingested file.
    pub fn write_unlogged<T>(&self, reason: Error, apply: impl FnOnce(&mut S) -> T) -> T {
        let mut state = self.0.state.lock();
        state.stop(reason);
        apply(&mut state.storage)
    }

    /// Promises that every later value and intent will be above `closed`, also after a restart.
    pub fn close(&self, closed: Timestamp) {
        let mut state = self.0.state.lock();
        state.closed = state.closed.max(closed);
        state
            .feed
            .take_if(|feed| feed.forward_closed(closed).is_err());
    }

    /// The answer to [`Source::open`](super::Source::open). It takes the lock when it is polled.
    pub fn open(&self, request: &StreamRequest) -> EventStream {
        let (replica, asked) = (self.clone(), request.clone());
        request.open_on(&self.0.hub, move |permit| replica.register(&asked, permit))
    }

    /// Takes a snapshot and registers, between two writes.
    ///
    /// # Errors
    ///
    /// Those of [`Storage::snapshot`] and [`Rangefeed::register`], or [`Error::Merge`] if the
    /// replica has been merged away.
    pub fn register(
        &self,
        request: &StreamRequest,
        permit: CatchUpPermit,
    ) -> Result<Subscription, Error> {
        let state = &mut *self.0.state.lock();
        state.check_present()?;
        if !state.span.contains(&request.span) {
            return Err(state.mismatch());
        }
        // A key that nobody watched may have been written since, with no op.
        state.last_write = None;
        let snapshot = state.storage.snapshot(&request.span, request.start)?;
        let registration = Registration::new(request.span.clone()).diff(request.diff);
        let mut feed = match state.feed.take().filter(|feed| feed.error().is_none()) {
            Some(feed) => feed,
            None => {
                let (intents, pusher) = state.storage.transactions(&state.span);
                let shared = Arc::downgrade(&self.0);
                let mut range = self.0.hub.range(state.span.clone(), state.closed);
                if let Some(group) = &state.group {
                    range = range.group(group);
                }
                range
                    .on_departure(move || tidy(&shared))
                    .start(intents, pusher)?
            }
        };
        let subscription = feed.register(registration.catch_up(request.start, permit, snapshot));
        state.feed = Some(feed).filter(is_wanted);
        subscription
    }

    /// Ends the streams, and returns a replica for the keys from `key` on, with the same closed
    /// timestamp. `split_off` takes their data out of this one's.
    ///
    /// # Errors
    ///
    /// [`Error::KeyMismatch`] unless the range has keys on both sides of `key`, and
    /// [`Error::Merge`] if the replica has been merged away.
    pub fn split(&self, key: Bytes, split_off: impl FnOnce(&mut S) -> S) -> Result<Self, Error> {
        let mut state = self.0.state.lock();
        state.check_present()?;
        let left = Span::new(state.span.start().clone(), key.clone());
        let (Ok(left), Ok(right)) = (left, Span::new(key, state.span.end().clone())) else {
            return Err(state.mismatch());
        };
        state.stop(Error::Split);
        let storage = split_off(&mut state.storage);
        state.span = left;
        let right = Self::new(&self.0.hub, right, state.closed, storage);
        right.0.state.lock().group = state.group.clone();
        Ok(right)
    }

    /// Ends the streams of both, and takes over the keys of `right`, whose data `absorb` moves into
    /// this one's. The higher closed timestamp holds for the whole, so both promises are kept.
    ///
    /// # Errors
    ///
    /// [`Error::KeyMismatch`] unless `right` begins where this range ends, and [`Error::Merge`] if
    /// either has been merged away.
    pub fn merge(&self, right: &Self, absorb: impl FnOnce(&mut S, &mut S)) -> Result<(), Error> {
        // A range's first key never changes, so every merge takes its locks in one order.
        let right_start = right.span().start().clone();
        let mut left = self.0.state.lock();
        left.check_present()?;
        if *left.span.end() != right_start {
            return Err(left.mismatch());
        }
        let mut right = right.0.state.lock();
        right.check_present()?;
        left.stop(Error::Merge);
        right.stop(Error::Merge);
        absorb(&mut left.storage, &mut right.storage);
        left.span = left.span.hull(&right.span);
        left.closed = left.closed.max(right.closed);
        right.is_merged_away = true;
        Ok(())
    }
}

fn is_wanted(feed: &Rangefeed) -> bool {
    feed.error().is_none() && feed.registrations() > 0
}

fn tidy<S>(shared: &Weak<Shared<S>>) {
    if let Some(shared) = shared.upgrade() {
        let feed = &mut shared.state.lock().feed;
        feed.take_if(|feed| !is_wanted(feed));
        feed.iter_mut().for_each(Rangefeed::narrow_filter);
    }
}

impl<S> State<S> {
    fn check_present(&self) -> Result<(), Error> {
        if self.is_merged_away {
            Err(Error::Merge)
        } else {
            Ok(())
        }
    }

    fn mismatch(&self) -> Error {
        let range = self.span.clone();
        Error::KeyMismatch { range }
    }

    fn stop(&mut self, reason: Error) {
        self.last_write = None;
        if let Some(feed) = self.feed.take() {
            feed.stop(reason);
        }
    }

    /// The checks that the processor can't make, as it may not be running and lags behind.
    fn check(&mut self, op: &Op) -> Result<(), Violation> {
        let closed = self.closed;
        if let Op::WriteValue { timestamp, .. }
        | Op::DeleteRange { timestamp, .. }
        | Op::WriteIntent(Intent { timestamp, .. }) = *op
            && timestamp <= closed
        {
            return Err(Violation::NotAboveClosed { timestamp, closed });
        }
        let last_write = self.last_write.take();
        if let Op::WriteValue {
            key,
            timestamp,
            value,
            previous,
        }
        | Op::CommitIntent {
            key,
            timestamp,
            value,
            previous,
            ..
        } = op
        {
            let contradicts = |(last_key, last): (Bytes, Value)| {
                last_key == key && *previous != Value::Omitted && *previous != last
            };
            // Only a watched key keeps its value here, so an idle range holds none.
            let is_watched = self
                .feed
                .as_ref()
                .is_some_and(|it| it.filter().needs_previous(key));
            if is_watched && last_write.is_some_and(contradicts) {
                let (key, timestamp) = (key.clone(), *timestamp);
                return Err(Violation::WrongPrevious { key, timestamp });
            }
            self.last_write = is_watched.then(|| (key.clone(), value.clone()));
        }
        Ok(())
    }
}

impl<S> Clone for Replica<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S> fmt::Debug for Replica<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica").finish_non_exhaustive()
    }
}
