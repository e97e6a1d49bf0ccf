//! The part of a host that is the same in every host.

mod state;

use std::fmt;
use std::sync::{self, Arc, MutexGuard, PoisonError, TryLockError, Weak};

use super::{EventStream, StreamRequest};
use crate::kv::{Bytes, IntentScan, NoTransactions, Op, Pusher, Snapshot, Span, Timestamp};
use crate::rangefeed::{CatchUpPermit, Error, Filter, Hub, Rangefeed, Registration, Subscription};
use crate::sync::Mutex;
use crate::{Group, is_worker_thread};
use state::State;

/// One range's data, as a [`Replica`] needs it. The methods run under the replica's lock, on the
/// thread that registers.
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
/// subscribes, keeps the filter narrow, and hands over on a split or a merge. `docs/host.md` has an
/// example.
///
/// A write holds the lock while it is made durable, so a replica belongs off the workers. Inside a
/// run, a call that finds the lock taken does nothing and returns [`Error::WouldDeadlock`]. Only
/// [`write_unlogged`](Self::write_unlogged) waits there.
pub struct Replica<S>(Arc<Shared<S>>);

struct Shared<S> {
    hub: Hub,
    state: sync::Mutex<State<S>>,
    /// Locked after `state`, if both are.
    outline: Mutex<Outline>,
}

/// What a run may need while a write holds the state. Its lock is held only for a moment.
struct Outline {
    /// A copy of the state's.
    span: Span,
    group: Option<Group>,
    /// Closed by a run that could not wait. The next holder of the state applies it first.
    closed: Option<Timestamp>,
}

impl<S> Shared<S> {
    fn lock(&self) -> MutexGuard<'_, State<S>> {
        self.up_to_date(self.state.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// A worker must not wait: the holder may itself wait for a worker, to get room in the feed.
    fn lock_outside_run(&self) -> Result<MutexGuard<'_, State<S>>, Error> {
        if !is_worker_thread() {
            return Ok(self.lock());
        }
        match self.state.try_lock() {
            Ok(state) => Ok(self.up_to_date(state)),
            Err(TryLockError::Poisoned(state)) => Ok(self.up_to_date(state.into_inner())),
            Err(TryLockError::WouldBlock) => Err(Error::WouldDeadlock),
        }
    }

    fn up_to_date<'a>(&self, mut state: MutexGuard<'a, State<S>>) -> MutexGuard<'a, State<S>> {
        let closed = self.outline.lock().closed.take();
        if let Some(closed) = closed {
            state.close(closed);
        }
        state
    }
}

impl<S: Storage> Replica<S> {
    /// The replica of `span`. After a restart, `closed` must be at least what was closed before it.
    pub fn new(hub: &Hub, span: Span, closed: Timestamp, storage: S) -> Self {
        let outline = Mutex::new(Outline {
            span: span.clone(),
            group: None,
            closed: None,
        });
        let state = sync::Mutex::new(State {
            storage,
            span,
            closed,
            feed: None,
            is_merged_away: false,
            last_write: None,
        });
        let hub = hub.clone();
        Self(Arc::new(Shared {
            hub,
            state,
            outline,
        }))
    }

    /// The range's keys.
    pub fn span(&self) -> Span {
        self.0.outline.lock().span.clone()
    }

    /// Has the range's processor run in `group` from its next start, which is when a subscriber
    /// finds no other. A replica that is split off later inherits the group.
    pub fn set_group(&self, group: &Group) {
        let _former = self.0.outline.lock().group.replace(group.clone());
    }

    /// Looks at the storage between two writes.
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`] if it would have to wait inside a run.
    pub fn read<T>(&self, read: impl FnOnce(&S) -> T) -> Result<T, Error> {
        Ok(read(&self.0.lock_outside_run()?.storage))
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
        let state = &mut *self.0.lock_outside_run()?;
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
    ///
    /// It always waits for the lock, so do not call it inside a run.
    pub fn write_unlogged<T>(&self, reason: Error, apply: impl FnOnce(&mut S) -> T) -> T {
        let mut state = self.0.lock();
        state.stop(reason);
        apply(&mut state.storage)
    }

    /// Promises that every later value and intent will be above `closed`, also after a restart.
    ///
    /// Inside a run it does not wait for the lock: the promise then takes effect after the write
    /// in progress, and before any later one.
    pub fn close(&self, closed: Timestamp) {
        if let Ok(mut state) = self.0.lock_outside_run() {
            return state.close(closed);
        }
        let mut outline = self.0.outline.lock();
        let earlier = outline.closed;
        outline.closed = earlier.max(Some(closed));
        drop(outline);
        if earlier.is_none() {
            let shared = Arc::downgrade(&self.0);
            self.0.hub.call_off_workers(move || tidy(&shared));
        }
    }

    /// The answer to [`Source::open`](super::Source::open). It takes the lock when it is polled.
    /// If that is inside a run and would wait, the stream ends with [`Error::Overloaded`], and a
    /// client opens it again.
    pub fn open(&self, request: &StreamRequest) -> EventStream {
        let (replica, asked) = (self.clone(), request.clone());
        request.open_on(&self.0.hub, move |permit| {
            match replica.register(&asked, permit) {
                Err(Error::WouldDeadlock) => Err(Error::Overloaded),
                outcome => outcome,
            }
        })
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
        let state = &mut *self.0.lock_outside_run()?;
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
                if let Some(group) = &self.0.outline.lock().group {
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
        let mut state = self.0.lock_outside_run()?;
        state.check_present()?;
        let left = Span::new(state.span.start().clone(), key.clone());
        let (Ok(left), Ok(right)) = (left, Span::new(key, state.span.end().clone())) else {
            return Err(state.mismatch());
        };
        state.stop(Error::Split);
        let storage = split_off(&mut state.storage);
        state.span = left;
        let right = Self::new(&self.0.hub, right, state.closed, storage);
        let mut outline = self.0.outline.lock();
        outline.span = state.span.clone();
        right.0.outline.lock().group = outline.group.clone();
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
        let mut left = self.0.lock_outside_run()?;
        left.check_present()?;
        if *left.span.end() != right_start {
            return Err(left.mismatch());
        }
        let mut right = right.0.lock_outside_run()?;
        right.check_present()?;
        left.stop(Error::Merge);
        right.stop(Error::Merge);
        absorb(&mut left.storage, &mut right.storage);
        left.span = left.span.hull(&right.span);
        self.0.outline.lock().span = left.span.clone();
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
        let feed = &mut shared.lock().feed;
        feed.take_if(|feed| !is_wanted(feed));
        feed.iter_mut().for_each(Rangefeed::narrow_filter);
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
