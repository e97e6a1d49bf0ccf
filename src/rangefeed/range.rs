//! What a range's host, processor, jobs and subscribers share: the FIFO, the budget and the roster.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::thread::Thread;
use std::{mem, vec};

use super::hub::Store;
use super::item::grow;
use super::member::Member;
use super::outbox::{Ending, Outbox};
use super::pool::Pool;
use super::sync_point::SyncMarker;
use super::ticker::Job;
use super::wait::lock;
use super::{Error, Filter};
use crate::kv::{Op, Span, Sst, Timestamp};
use crate::{Events, ProcessorId};

/// How many registrations, disconnects and sync markers may wait in one FIFO.
const MAX_REQUESTS: usize = 1 << 16;

pub(super) type DepartureHook = Arc<dyn Fn() + Send + Sync>;

pub(super) enum Entry {
    // Data: charged, and limited by the queue's capacity.
    Op(Op),
    Batch(vec::IntoIter<Op>),
    Sst(Sst),
    // Requests: limited by `MAX_REQUESTS`.
    Register(Arc<Outbox>),
    Disconnect(Box<(Span, Error)>),
    Sync(SyncMarker),
    // The rest always has room. Consecutive closed timestamps merge, each job has one result at a
    // time, and a registration leaves once.
    Closed(Timestamp),
    /// Ops from the intent scan or a push.
    Learned(vec::IntoIter<Op>),
    /// The intent scan's next page, which waits until its last one has been taken in.
    Spawn(Job),
    Initialise,
    PushFinished,
    Unregister(Arc<Outbox>),
}

impl Entry {
    fn is_request(&self) -> bool {
        matches!(
            self,
            Self::Register(_) | Self::Disconnect(_) | Self::Sync(_)
        )
    }

    /// Drops an entry that will never be handled.
    pub(super) fn discard(self, reason: &Error) {
        if let Self::Sync(marker) = self {
            marker.complete(Err(reason.clone()));
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub priority: bool,
    pub buffer_capacity: usize,
    pub memory_bytes: usize,
}

/// Why an entry of data was not queued.
pub(super) enum Refusal {
    Ended(Error),
    QueueFull,
    RangeLacks(usize),
    PoolLacks(usize),
}

/// What a run has finished with, and hands back.
#[derive(Default)]
pub(super) struct Done {
    pub data_entries: usize,
    pub requests: usize,
    pub bytes: usize,
}

/// What a processor is to do after a run.
pub(super) enum Next {
    Rest,
    RunAgain,
    End(Error),
}

pub(super) struct Range {
    inbox: Mutex<Inbox>,
    pub store: Arc<Store>,
    pub id: ProcessorId,
    pub limits: Limits,
    pub span: Span,
    roster: Mutex<Roster>,
}

#[derive(Default)]
struct Inbox {
    entries: VecDeque<Entry>,
    /// These two include entries that the processor has taken and not finished.
    data_entries: usize,
    requests: usize,
    bytes: usize,
    /// The processor has been told of `entries`, and will look again before it rests.
    announced: bool,
    /// An ingest that waits for room.
    writer: Option<Thread>,
    /// Once set, nothing more is queued. So it is also the stop marker, and the failure latch.
    end: Option<Box<End>>,
}

struct End {
    reason: Error,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// What is queued will still be handled.
    Draining,
    /// What is queued will be discarded.
    Failed,
    /// The budget has been returned.
    Closed,
}

#[derive(Default)]
struct Roster {
    /// By serial. One that has departed stays, marked `false`, while its buffer can be evicted.
    outboxes: Vec<(Arc<Outbox>, bool)>,
    registrations: usize,
    on_departure: Option<DepartureHook>,
    hook_is_queued: bool,
}

impl Range {
    pub(super) fn new(
        store: Arc<Store>,
        id: ProcessorId,
        span: Span,
        limits: Limits,
        on_departure: Option<DepartureHook>,
    ) -> Arc<Self> {
        let range = Arc::new(Self {
            inbox: Mutex::default(),
            store,
            id,
            limits,
            span,
            roster: Mutex::new(Roster {
                on_departure,
                ..Roster::default()
            }),
        });
        range.pool().add_range(&range);
        range
    }

    #[inline]
    pub(super) fn pool(&self) -> &Pool {
        match self.limits.priority {
            true => &self.store.priority_pool,
            false => &self.store.pool,
        }
    }

    /// Runs `job` in the blocking pool, unless the processor stops first.
    pub(super) fn spawn(&self, job: Job) {
        self.store.ticker.spawn(self.id, job);
    }

    pub(super) fn error(&self) -> Option<Error> {
        lock(&self.inbox).end.as_ref().map(|end| end.reason.clone())
    }

    pub(super) fn memory_used(&self) -> usize {
        lock(&self.inbox).bytes
    }

    /// Takes budget and a slot, and moves `entry` into the queue. If either is short, the next
    /// release of it unparks `waiter`.
    #[inline]
    pub(super) fn offer(
        &self,
        entry: &mut Option<Entry>,
        bytes: usize,
        waiter: Option<&Thread>,
    ) -> Result<(), Refusal> {
        let mut inbox = lock(&self.inbox);
        if let Some(end) = &inbox.end {
            return Err(Refusal::Ended(end.reason.clone()));
        }
        let free = self.limits.memory_bytes - inbox.bytes;
        let room = if inbox.data_entries >= self.store.config.queue_capacity {
            Err(Refusal::QueueFull)
        } else if bytes > free {
            Err(Refusal::RangeLacks(bytes - free))
        } else {
            self.pool().take(bytes, waiter).map_err(Refusal::PoolLacks)
        };
        if room.is_err() {
            inbox.writer = waiter.cloned();
            return room;
        }
        inbox.bytes += bytes;
        inbox.data_entries += 1;
        grow(&mut inbox.entries, 1);
        if let Some(entry) = entry.take() {
            inbox.entries.push_back(entry);
        }
        let announced = mem::replace(&mut inbox.announced, true);
        drop(inbox);
        self.announce(announced).map_err(Refusal::Ended)
    }

    /// Queues an entry that is not data. It never waits.
    pub(super) fn send(&self, entry: Entry) -> Result<(), Error> {
        let mut inbox = lock(&self.inbox);
        let refusal = match &inbox.end {
            Some(end) => Some(end.reason.clone()),
            None if entry.is_request() && inbox.requests >= MAX_REQUESTS => Some(Error::Overloaded),
            None => None,
        };
        if let Some(reason) = refusal {
            drop(inbox);
            entry.discard(&reason);
            return Err(reason);
        }
        inbox.requests += usize::from(entry.is_request());
        if let (Entry::Closed(new), Some(Entry::Closed(last))) = (&entry, inbox.entries.back_mut())
        {
            *last = (*last).max(*new);
        } else {
            grow(&mut inbox.entries, 1);
            inbox.entries.push_back(entry);
        }
        let announced = mem::replace(&mut inbox.announced, true);
        drop(inbox);
        self.announce(announced)
    }

    #[inline]
    fn announce(&self, announced: bool) -> Result<(), Error> {
        if announced {
            return Ok(());
        }
        let posted = self.store.scheduler.schedule(self.id, Events::QUEUED_DATA);
        posted.map_err(|error| self.end(error.into(), Stage::Failed))
    }

    /// Refuses all further entries and has the processor end. Returns the reason that stands.
    pub(super) fn end(&self, reason: Error, stage: Stage) -> Error {
        let mut inbox = lock(&self.inbox);
        // The first reason wins, except that a failure explains more than the stop that it cut off.
        let replaced = match &inbox.end {
            Some(end) if end.stage >= stage.min(Stage::Failed) => None,
            _ => inbox.end.replace(Box::new(End {
                reason: reason.clone(),
                stage,
            })),
        };
        let standing = inbox.end.as_ref().map(|end| end.reason.clone());
        let writer = inbox.writer.take();
        drop(inbox);
        drop(replaced);
        writer.inspect(Thread::unpark);
        // An error means that `STOPPED` is on its way.
        let _ = self.store.scheduler.schedule(self.id, Events::QUEUED_DATA);
        standing.unwrap_or(reason)
    }

    /// Moves the queue into `taken` once that is empty.
    #[inline]
    pub(super) fn begin_run(&self, taken: &mut VecDeque<Entry>) -> Result<(), Error> {
        let mut inbox = lock(&self.inbox);
        if let Some(end) = inbox.end.as_ref().filter(|end| end.stage > Stage::Draining) {
            return Err(end.reason.clone());
        }
        if taken.is_empty() {
            mem::swap(taken, &mut inbox.entries);
        }
        Ok(())
    }

    /// Frees the slots and bytes in `done`. `paused` says that the processor holds more entries.
    #[inline]
    pub(super) fn end_run(&self, done: Done, paused: bool) -> Next {
        let mut inbox = lock(&self.inbox);
        inbox.data_entries -= done.data_entries;
        inbox.requests -= done.requests;
        inbox.bytes -= done.bytes;
        inbox.announced = paused || !inbox.entries.is_empty();
        let next = match &inbox.end {
            _ if inbox.announced => Next::RunAgain,
            Some(end) => Next::End(end.reason.clone()),
            None => Next::Rest,
        };
        let writer = inbox.writer.take();
        drop(inbox);
        self.pool().release(done.bytes);
        writer.inspect(Thread::unpark);
        next
    }

    /// Frees the queue's buffer, if it is empty.
    pub(super) fn shrink(&self) {
        let mut inbox = lock(&self.inbox);
        if inbox.entries.is_empty() {
            inbox.entries = VecDeque::new();
        }
    }

    /// Returns bytes to the range's budget. The caller owes the pool as many as the result says.
    #[must_use]
    #[inline]
    pub(super) fn release_to_range(&self, bytes: usize) -> usize {
        if bytes == 0 {
            return 0;
        }
        let mut inbox = lock(&self.inbox);
        if matches!(&inbox.end, Some(end) if end.stage == Stage::Closed) {
            return 0;
        }
        inbox.bytes -= bytes;
        let writer = inbox.writer.take();
        drop(inbox);
        writer.inspect(Thread::unpark);
        bytes
    }

    pub(super) fn release(&self, bytes: usize) {
        self.pool().release(self.release_to_range(bytes));
    }

    /// The processor's last act: returns the budget and ends every registration. `fallback` is the
    /// reason if none has been given. Returns the reason that stands.
    pub(super) fn close(self: &Arc<Self>, fallback: Error) -> Error {
        let mut inbox = lock(&self.inbox);
        let end = inbox.end.get_or_insert_with(|| {
            let (reason, stage) = (fallback.clone(), Stage::Closed);
            Box::new(End { reason, stage })
        });
        end.stage = Stage::Closed;
        let reason = end.reason.clone();
        let (entries, bytes) = (mem::take(&mut inbox.entries), mem::take(&mut inbox.bytes));
        let writer = inbox.writer.take();
        drop(inbox);
        self.pool().release(bytes);
        self.pool().remove_range(self.id);
        writer.inspect(Thread::unpark);

        let mut roster = lock(&self.roster);
        let (outboxes, hook) = (mem::take(&mut roster.outboxes), roster.on_departure.take());
        roster.registrations = 0;
        drop(roster);
        for (outbox, _) in &outboxes {
            Member::new(self, outbox).end(reason.clone(), Ending::Stop);
        }
        entries.into_iter().for_each(|entry| entry.discard(&reason));
        if let Some(hook) = hook {
            self.call_hook(hook);
        }
        reason
    }

    /// Ends the registrations that overlap `span`, without waiting for the processor.
    pub(super) fn disconnect_now(self: &Arc<Self>, span: &Span, reason: &Error) {
        for outbox in self.outboxes().iter().filter(|it| it.span.overlaps(span)) {
            Member::new(self, outbox).end(reason.clone(), Ending::Abort);
        }
    }

    pub(super) fn registrations(&self) -> usize {
        lock(&self.roster).registrations
    }

    /// Every outbox that may hold bytes.
    pub(super) fn outboxes(&self) -> Vec<Arc<Outbox>> {
        let roster = lock(&self.roster);
        let outboxes = roster.outboxes.iter();
        outboxes.map(|(outbox, _)| Arc::clone(outbox)).collect()
    }

    /// The narrowest filter that serves all registrations, even those still in the queue.
    pub(super) fn filter(&self) -> Filter {
        let roster = lock(&self.roster);
        let present = roster.outboxes.iter().filter(|(_, present)| *present);
        let mut outboxes: Vec<_> = present.map(|(outbox, _)| Arc::clone(outbox)).collect();
        drop(roster);
        outboxes.sort_unstable_by(|a, b| a.span.cmp(&b.span));
        let mut filter = Filter::default();
        for outbox in outboxes {
            filter.widen(&outbox.span, outbox.diff);
        }
        filter
    }

    /// Adds an outbox whose serial is the highest so far.
    pub(super) fn enrol(&self, outbox: &Arc<Outbox>) -> Result<(), Error> {
        // The roster comes first: if `close` misses the outbox there, `send` fails.
        let mut roster = lock(&self.roster);
        if roster.outboxes.is_empty() {
            roster.outboxes.reserve_exact(1);
        }
        roster.outboxes.push((Arc::clone(outbox), true));
        roster.registrations += 1;
        drop(roster);
        let sent = self.send(Entry::Register(Arc::clone(outbox)));
        sent.inspect_err(|_| {
            lock(&self.roster).depart(outbox, true);
        })
    }

    /// Notes that a registration has ended, and `is_empty` if it holds no events. It is idempotent.
    pub(super) fn depart(self: &Arc<Self>, outbox: &Arc<Outbox>, is_empty: bool) {
        let mut roster = lock(&self.roster);
        if !roster.depart(outbox, is_empty) {
            return;
        }
        let hook = match mem::replace(&mut roster.hook_is_queued, true) {
            true => None,
            false => roster.on_departure.clone(),
        };
        drop(roster);
        // A processor that has ended has no index to clean.
        let _ = self.send(Entry::Unregister(Arc::clone(outbox)));
        if let Some(hook) = hook {
            self.call_hook(hook);
        }
    }

    fn call_hook(self: &Arc<Self>, hook: DepartureHook) {
        let (range, ticker) = (Arc::clone(self), &self.store.ticker);
        let job: Job = Box::new(move |_| {
            lock(&range.roster).hook_is_queued = false;
            hook();
        });
        ticker.spawn(ticker.id(), job);
    }
}

impl Roster {
    /// Returns whether the registration counted until now.
    fn depart(&mut self, outbox: &Arc<Outbox>, is_empty: bool) -> bool {
        let serial_of = |(listed, _): &(Arc<Outbox>, bool)| listed.serial;
        let Ok(place) = self
            .outboxes
            .binary_search_by_key(&outbox.serial, serial_of)
        else {
            return false;
        };
        let was_present = mem::take(&mut self.outboxes[place].1);
        self.registrations -= usize::from(was_present);
        if is_empty {
            self.outboxes.remove(place);
            if self.outboxes.len() < self.outboxes.capacity() / 4 {
                self.outboxes.shrink_to_fit();
            }
        }
        was_present
    }
}
