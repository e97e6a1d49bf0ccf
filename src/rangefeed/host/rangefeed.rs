//! The host's end of a range's feed.

use std::sync::Arc;
use std::{fmt, iter};

use crate::kv::{Op, Snapshot, Span, Sst, Timestamp};
use crate::prefetch::Hint;
use crate::rangefeed::catch_up::{CatchUpPermit, OpenScan, Owner, Scan};
use crate::rangefeed::contain::Guard;
use crate::rangefeed::error::Error;
use crate::rangefeed::filter::Filter;
use crate::rangefeed::memory::{Holder, sst_charge};
use crate::rangefeed::outbox::{Ending, Outbox};
use crate::rangefeed::processor::{RangeProcessor, Status};
use crate::rangefeed::range::{Change, Disconnect, Entry, Range, Stage, SyncPoint, admit};
use crate::rangefeed::reader::Reader;
use crate::rangefeed::subscriber::Subscription;
use crate::{ProcessorId, Reply};

/// What a subscriber asks for. See [`Rangefeed::register`].
#[must_use]
pub struct Registration {
    span: Span,
    diff: bool,
    start: Timestamp,
    history: Option<(Box<dyn Snapshot>, CatchUpPermit)>,
}

impl Registration {
    /// Asks for the live events in `span`, without previous values.
    pub fn new(span: Span) -> Self {
        Self {
            span,
            diff: false,
            start: Timestamp::ZERO,
            history: None,
        }
    }

    /// Asks for previous values.
    pub fn diff(mut self, diff: bool) -> Self {
        self.diff = diff;
        self
    }

    /// Asks for every change **above** `start`, beginning with those in `snapshot`. To resume from
    /// a checkpoint, pass its timestamp. A zero start means no catch-up.
    ///
    /// Take the snapshot and register under one hold of the lock that orders writes. The snapshot
    /// may be dropped on a worker or inside `register`, so its `Drop` must not block or take
    /// that lock.
    pub fn catch_up(
        mut self,
        start: Timestamp,
        permit: CatchUpPermit,
        snapshot: impl Snapshot,
    ) -> Self {
        self.start = start;
        self.history = (!start.is_zero()).then(|| (Box::new(snapshot) as _, permit));
        self
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration")
            .field("span", &self.span)
            .field("diff", &self.diff)
            .field("start", &self.start)
            .finish_non_exhaustive()
    }
}

/// The host's end of one range's feed. [`Hub::range`](super::Hub::range) starts one.
///
/// The calls whose order matters take `&mut self`. Keep the feed inside the lock under which the
/// range applies writes, and they can't be made without that lock.
///
/// Dropping it is [`stop`](Self::stop) with [`Error::Closed`].
///
/// ```
/// # use turnwheel::kv::*;
/// # use turnwheel::rangefeed::*;
/// # let scheduler = turnwheel::Scheduler::builder().workers(1).build()?;
/// # let hub = Hub::builder().build(&scheduler.handle(), SystemClock)?;
/// # let span = Span::new("a", "z")?;
/// # let mut feed = hub.range(span.clone(), Timestamp::ZERO).start(NoTransactions, NoTransactions)?;
/// let mut subscription = feed.register(Registration::new(span))?;
///
/// // Under the range's lock: the ops of a write, and later a timestamp that closes it.
/// let timestamp = Timestamp::from_wall(5);
/// feed.ingest([Op::DeleteRange { span: Span::new("d", "f")?, timestamp }])?;
/// feed.forward_closed(timestamp)?;
///
/// assert!(matches!(subscription.recv()?, Event::Checkpoint { .. }));
/// assert!(matches!(subscription.recv()?, Event::DeleteRange { .. }));
/// assert_eq!(subscription.recv()?.timestamp(), timestamp);
///
/// feed.stop(Error::Split);
/// assert_eq!(subscription.recv(), Err(Error::Split));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Rangefeed {
    range: Arc<Range>,
    next_slot: Hint,
    filter: Filter,
    last_serial: u64,
}

impl Rangefeed {
    pub(crate) fn new(range: Arc<Range>) -> Self {
        Self {
            range,
            next_slot: Hint::default(),
            filter: Filter::default(),
            last_serial: 0,
        }
    }

    /// Queues the ops of one write, waiting up to the ingest timeout for room. Inside a run and in
    /// step mode it is [`try_ingest`](Self::try_ingest). Pass a single op as an array, `[op]`, and
    /// nothing is allocated.
    ///
    /// The ops are checked later, on a worker. One that breaks a rule ends the processor with
    /// [`Error::Violation`].
    ///
    /// # Errors
    ///
    /// Any error means that the processor has ended, and says why. If there was no room, that is
    /// [`Error::SlowConsumer`] or [`Error::EntryTooLarge`], and no checkpoint will pass these ops.
    #[inline]
    pub fn ingest(&mut self, ops: impl IntoIterator<Item = Op>) -> Result<(), Error> {
        self.queue_ops(ops.into_iter(), true)
    }

    /// Like [`ingest`](Self::ingest), but it never waits.
    ///
    /// # Errors
    ///
    /// As for `ingest`: without room the ops are lost, so the processor ends.
    #[inline]
    pub fn try_ingest(&mut self, ops: impl IntoIterator<Item = Op>) -> Result<(), Error> {
        self.queue_ops(ops.into_iter(), false)
    }

    /// Queues an ingested file, waiting as [`ingest`](Self::ingest) does.
    ///
    /// # Errors
    ///
    /// As for `ingest`.
    pub fn ingest_sst(&mut self, sst: Sst) -> Result<(), Error> {
        self.queue_sst(sst, true)
    }

    /// Like [`ingest_sst`](Self::ingest_sst), but it never waits.
    ///
    /// # Errors
    ///
    /// As for [`try_ingest`](Self::try_ingest).
    pub fn try_ingest_sst(&mut self, sst: Sst) -> Result<(), Error> {
        self.queue_sst(sst, false)
    }

    #[inline]
    fn queue_ops(
        &mut self,
        mut ops: impl Iterator<Item = Op>,
        may_wait: bool,
    ) -> Result<(), Error> {
        self.range.prefetch();
        self.next_slot.prefetch();
        // If the host's iterator panics, its ops are lost like any others.
        let on_panic = Guard::new(|| drop(self.range.end(Error::Panicked, Stage::Failed)));
        let batch: Vec<_> = if ops.size_hint().1 == Some(1) {
            let Some(first) = ops.next().map(Change::from) else {
                on_panic.defuse();
                return self.check_running();
            };
            let Some(second) = ops.next() else {
                on_panic.defuse();
                let room = admit(&self.range, first.charge(), may_wait)?;
                self.next_slot = room.next_slot();
                return self.range.announce(room.fill(Entry::Op(first)));
            };
            // A wrong hint must not lose a write.
            let rest = iter::once(second).chain(ops).map(Change::from);
            iter::once(first).chain(rest).collect()
        } else {
            ops.map(Change::from).collect()
        };
        on_panic.defuse();
        if batch.is_empty() {
            return self.check_running();
        }
        let bytes = batch
            .iter()
            .map(Change::charge)
            .fold(0, usize::saturating_add);
        let room = admit(&self.range, bytes, may_wait)?;
        self.range
            .announce(room.fill(Entry::Batch(batch.into_iter())))
    }

    fn queue_sst(&mut self, sst: Sst, may_wait: bool) -> Result<(), Error> {
        let room = admit(&self.range, sst_charge(&sst), may_wait)?;
        self.range.announce(room.fill(Entry::Sst(sst)))
    }

    /// Promises that every new value and intent at or below `closed` has been ingested. A stale or
    /// zero timestamp does nothing. It never waits.
    ///
    /// # Errors
    ///
    /// The reason why the processor has ended.
    pub fn forward_closed(&mut self, closed: Timestamp) -> Result<(), Error> {
        if closed.is_zero() {
            return self.check_running();
        }
        self.range.send(Entry::Closed(closed))
    }

    /// Adds a subscriber, which gets the ops that are ingested from now on, and widens the
    /// [filter](Self::filter) for it. It never waits, and of the snapshot it calls only
    /// [`gc_threshold`](Snapshot::gc_threshold).
    ///
    /// # Errors
    ///
    /// [`Error::KeyMismatch`], [`Error::BelowGcThreshold`] and [`Error::Overloaded`] refuse this
    /// registration alone, and so does [`Error::Scheduler`] for a reader's group of another
    /// scheduler. Any other is the reason why the processor has ended.
    pub fn register(&mut self, registration: Registration) -> Result<Subscription, Error> {
        let Registration {
            span,
            diff,
            start,
            history,
        } = registration;
        if !self.range.span.contains(&span) {
            let range = self.range.span.clone();
            return Err(Error::KeyMismatch { range });
        }
        if let Some(threshold) = history.as_ref().map(|(it, _)| it.gc_threshold())
            && start < threshold
        {
            return Err(Error::BelowGcThreshold { start, threshold });
        }
        self.last_serial += 1;
        let reader = history
            .as_ref()
            .and_then(|(_, permit)| permit.reader().cloned());
        let group = reader.as_ref().and_then(Reader::group);
        let owner = group.map(|group| Owner::new(&self.range.store.scheduler, &group));
        let owner = owner.transpose()?;
        let outbox = Outbox::new(self.last_serial, span, start, diff, reader);
        self.range.register(&outbox)?;
        self.filter.widen(&outbox.span, diff);
        if let Some((snapshot, permit)) = history {
            permit.begin_scan();
            let scan = Scan::new(snapshot, outbox.span.clone(), start, diff);
            self.range.resume(
                &outbox,
                Box::new(OpenScan {
                    scan,
                    _permit: permit,
                    owner,
                }),
            );
        }
        Ok(Subscription::new(Arc::clone(&self.range), outbox))
    }

    /// Ends the registrations that overlap `span`, when the processor gets here, and drops their
    /// unread events. The others go on. It never waits.
    ///
    /// # Errors
    ///
    /// The reason why the processor has ended. If too many requests are waiting, the call ends it
    /// with [`Error::Overloaded`], after it has told the overlapping registrations `reason`.
    pub fn disconnect(&mut self, span: Span, reason: Error) -> Result<(), Error> {
        let request = Disconnect {
            span: span.clone(),
            reason: reason.clone(),
        };
        let sent = self.range.send(Entry::Disconnect(request.into()));
        sent.map_err(|refusal| {
            // A permanent reason must not hide behind a passing one.
            let outboxes = self.range.registrations.outboxes();
            for outbox in outboxes.iter().filter(|it| it.span.overlaps(&span)) {
                self.range.end_stream(outbox, reason.clone(), Ending::Abort);
            }
            self.range.end(refusal, Stage::Failed)
        })
    }

    /// Ends the processor once it has handled what is queued. Subscribers read what was buffered
    /// for them and then `reason`; a catch-up scan that has not finished is cancelled.
    pub fn stop(self, reason: Error) {
        self.range.end(reason, Stage::Draining);
    }

    /// Where values and previous values are needed. It is never too narrow.
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// Takes the registrations that have ended out of the [filter](Self::filter). On a range with
    /// more than 256, it waits until an eighth as many have ended.
    pub fn narrow_filter(&mut self) {
        if let Some(filter) = self.range.registrations.narrower_filter() {
            self.filter = filter;
        }
    }

    /// How many registrations have not ended.
    pub fn registrations(&self) -> usize {
        self.range.registrations.count()
    }

    /// Why the processor has ended, if it has.
    pub fn error(&self) -> Option<Error> {
        self.range.inbox.error()
    }

    /// The bytes charged to this range.
    pub fn memory_used(&self) -> usize {
        self.range.memory_used()
    }

    /// The range's span.
    pub fn span(&self) -> &Span {
        &self.range.span
    }

    /// The processor's ID. Scheduling `PUSH_TXN` on it is an extra push tick.
    pub fn id(&self) -> ProcessorId {
        self.range.id
    }

    /// Queues a marker, which completes when all before it has reached the subscribers' buffers.
    pub fn sync(&self) -> SyncPoint {
        let (point, marker) = SyncPoint::new(&self.range.store.scheduler);
        // A refused marker carries the error to its point.
        let _ = self.range.send(Entry::Sync(marker));
        point
    }

    /// Asks the processor for its state, ahead of any queued data. The reply is an error if the
    /// processor stops first.
    ///
    /// # Errors
    ///
    /// The reason why the processor has ended, or [`Error::Overloaded`].
    pub fn status(&self) -> Result<Reply<Status>, Error> {
        self.check_running()?;
        let scheduler = &self.range.store.scheduler;
        Ok(scheduler.request(self.range.id, |it: &mut RangeProcessor, _| it.status())?)
    }

    fn check_running(&self) -> Result<(), Error> {
        self.error().map_or(Ok(()), Err)
    }
}

impl Drop for Rangefeed {
    fn drop(&mut self) {
        self.range.end(Error::Closed, Stage::Draining);
    }
}

impl fmt::Debug for Rangefeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rangefeed")
            .field("id", &self.range.id)
            .field("span", &self.range.span)
            .finish_non_exhaustive()
    }
}
