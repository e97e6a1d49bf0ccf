//! What a range's host, processor, jobs and subscribers share: the FIFO and the budget.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::Thread;

use super::Error;
use super::entry::{Entry, MAX_REQUESTS};
use super::hub::Store;
use super::pool::Pool;
use super::roster::{DepartureHook, Roster};
use super::ticker::Job;
use super::wait::lock;
use crate::kv::Span;
use crate::{Events, ProcessorId};

/// With this many entries queued, the writer takes as much again from the pool in advance.
const BACKLOG_FOR_CREDIT: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub priority: bool,
    pub buffer_capacity: usize,
    pub range_bytes: usize,
}

/// Why an entry of data was not queued.
pub(super) enum Refusal {
    Ended,
    QueueFull,
    RangeLacks(usize),
    PoolLacks(usize),
}

/// What a run has finished with, and hands back.
#[derive(Default)]
pub(super) struct Done {
    pub data_entries: u32,
    pub requests: u32,
    pub bytes: usize,
}

/// What a processor is to do after a run.
pub(super) enum Next {
    Rest,
    RunAgain,
    End(Error),
}

/// The roster, which is seldom used, keeps the inbox off the cache line of the constants.
#[repr(C, align(64))]
pub(super) struct Range {
    inbox: Mutex<Inbox>,
    pub roster: Mutex<Roster>,
    pub store: Arc<Store>,
    pub id: ProcessorId,
    pub limits: Limits,
    pub span: Span,
}

/// What an ingest needs comes first, and shares a cache line with the lock.
#[derive(Default)]
#[repr(C)]
struct Inbox {
    entries: Vec<Entry>,
    /// Once set, nothing more is queued. So it is also the stop marker, and the failure latch.
    end: Option<Box<End>>,
    free_bytes: usize,
    /// Bytes taken from the pool and not yet spent. The next run returns them.
    credit: usize,
    /// An entry keeps its slot until the processor has finished with it.
    free_slots: u32,
    /// The processor has been told of `entries`, and will look again before it rests.
    announced: bool,
    requests: u32,
    /// An ingest that waits for room.
    writer: Option<Thread>,
}

/// The locked inbox, which has room for one entry.
pub(super) struct Room<'a> {
    range: &'a Range,
    inbox: MutexGuard<'a, Inbox>,
}

impl Room<'_> {
    #[inline(always)]
    pub(super) fn fill(mut self, entry: Entry) -> Result<(), Error> {
        let entries = &mut self.inbox.entries;
        if entries.len() < entries.capacity() {
            entries.push(entry);
        } else {
            grow_and_push(entries, entry);
        }
        let announced = mem::replace(&mut self.inbox.announced, true);
        drop(self.inbox);
        if announced {
            Ok(())
        } else {
            self.range.announce()
        }
    }
}

/// Grows from one slot, where `Vec` would start with four.
#[cold]
fn grow_and_push(entries: &mut Vec<Entry>, entry: Entry) {
    entries.reserve_exact(entries.len().max(1));
    entries.push(entry);
}

impl Inbox {
    /// Exchanges the queue for the processor's empty one. Neither conversion moves an entry.
    #[inline]
    fn swap_buffers(&mut self, taken: &mut VecDeque<Entry>) {
        *taken = mem::replace(&mut self.entries, mem::take(taken).into()).into();
    }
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

impl Range {
    pub(super) fn new(
        store: Arc<Store>,
        id: ProcessorId,
        span: Span,
        limits: Limits,
        on_departure: Option<DepartureHook>,
    ) -> Arc<Self> {
        let range = Arc::new(Self {
            inbox: Mutex::new(Inbox {
                free_slots: u32::try_from(store.config.queue_capacity).unwrap_or(u32::MAX),
                free_bytes: limits.range_bytes,
                ..Inbox::default()
            }),
            store,
            id,
            limits,
            span,
            roster: Mutex::new(Roster::new(on_departure)),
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
        self.limits.range_bytes - lock(&self.inbox).free_bytes
    }

    /// Takes budget and a slot. If either is short, the next release of it unparks `waiter`.
    #[inline(always)]
    pub(super) fn reserve(
        &self,
        bytes: usize,
        waiter: Option<&Thread>,
    ) -> Result<Room<'_>, Refusal> {
        let mut inbox = lock(&self.inbox);
        let has_room = inbox.end.is_none() && inbox.free_slots > 0 && inbox.free_bytes >= bytes;
        if !has_room || inbox.credit < bytes {
            self.draw_on_pool(&mut inbox, bytes, waiter)?;
        }
        inbox.credit -= bytes;
        inbox.free_bytes -= bytes;
        inbox.free_slots -= 1;
        Ok(Room { range: self, inbox })
    }

    /// Raises the credit to at least `bytes`, unless there is no room for the entry.
    fn draw_on_pool(
        &self,
        inbox: &mut Inbox,
        bytes: usize,
        waiter: Option<&Thread>,
    ) -> Result<(), Refusal> {
        let refusal = if inbox.end.is_some() {
            Refusal::Ended
        } else if inbox.free_slots == 0 {
            Refusal::QueueFull
        } else if inbox.free_bytes < bytes {
            Refusal::RangeLacks(bytes - inbox.free_bytes)
        } else {
            let backlog = Some(inbox.entries.len()).filter(|len| *len >= BACKLOG_FOR_CREDIT);
            let advance = backlog.map_or(0, |len| len.saturating_mul(bytes));
            match self.pool().take(bytes - inbox.credit, advance, waiter) {
                Ok(taken) => {
                    inbox.credit += taken;
                    return Ok(());
                }
                Err(missing) => Refusal::PoolLacks(missing),
            }
        };
        inbox.writer = waiter.cloned();
        Err(refusal)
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
        inbox.requests += u32::from(entry.is_request());
        if let (Entry::Closed(new), Some(Entry::Closed(last))) = (&entry, inbox.entries.last_mut())
        {
            *last = (*last).max(*new);
            return Ok(());
        }
        Room { range: self, inbox }.fill(entry)
    }

    fn announce(&self) -> Result<(), Error> {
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
            inbox.swap_buffers(taken);
        }
        Ok(())
    }

    /// Frees the slots and bytes in `done`. `lingers` says that the processor will run again anyway.
    #[inline]
    pub(super) fn end_run(&self, done: Done, taken: &mut VecDeque<Entry>, lingers: bool) -> Next {
        let mut inbox = lock(&self.inbox);
        inbox.free_slots += done.data_entries;
        inbox.requests -= done.requests;
        inbox.free_bytes += done.bytes;
        let owed = done.bytes + mem::take(&mut inbox.credit);
        let is_idle = taken.is_empty() && inbox.entries.is_empty();
        if is_idle {
            // The writer gets back the buffer that is in cache.
            inbox.swap_buffers(taken);
        }
        inbox.announced = lingers || !is_idle;
        let next = match &inbox.end {
            _ if inbox.announced => Next::RunAgain,
            Some(end) => Next::End(end.reason.clone()),
            None => Next::Rest,
        };
        let writer = inbox.writer.take();
        drop(inbox);
        self.pool().release(owed);
        writer.inspect(Thread::unpark);
        next
    }

    /// Frees the queue's buffer, if it is empty.
    pub(super) fn shrink(&self) {
        let mut inbox = lock(&self.inbox);
        if inbox.entries.is_empty() {
            inbox.entries = Vec::new();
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
        inbox.free_bytes += bytes;
        let writer = inbox.writer.take();
        drop(inbox);
        writer.inspect(Thread::unpark);
        bytes
    }

    pub(super) fn release(&self, bytes: usize) {
        self.pool().release(self.release_to_range(bytes));
    }

    /// The processor's last act: returns the budget and ends every registration. `fallback` is the
    /// reason if none has been given, and `unhandled` is what the processor had taken.
    pub(super) fn close(self: &Arc<Self>, fallback: Error, mut unhandled: VecDeque<Entry>) {
        let mut inbox = lock(&self.inbox);
        let end = inbox.end.get_or_insert_with(|| {
            let (reason, stage) = (fallback.clone(), Stage::Closed);
            Box::new(End { reason, stage })
        });
        end.stage = Stage::Closed;
        let reason = end.reason.clone();
        unhandled.extend(mem::take(&mut inbox.entries));
        let limit = self.limits.range_bytes;
        let bytes =
            limit - mem::replace(&mut inbox.free_bytes, limit) + mem::take(&mut inbox.credit);
        let writer = inbox.writer.take();
        drop(inbox);
        self.pool().release(bytes);
        self.pool().remove_range(self.id);
        writer.inspect(Thread::unpark);

        let disconnects: Vec<_> = unhandled.iter().filter_map(Entry::as_disconnect).collect();
        self.disconnect_now(&disconnects);
        self.dismiss_all(&reason);
        unhandled.into_iter().for_each(|it| it.discard(&reason));
    }
}
