//! A range's FIFO and its budget.

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

use super::entry::{Entry, MAX_REQUESTS};
use crate::prefetch::Hint;
use crate::rangefeed::contain::wake;
use crate::rangefeed::error::Error;
use crate::rangefeed::memory::{Pool, Shortage};
use crate::sync::{Mutex, MutexGuard};

/// With this many entries queued, the writer takes as much again from the pool in advance.
const BACKLOG_FOR_CREDIT: usize = 4;

/// Why an entry of data was not queued.
pub(crate) enum Refusal {
    Ended,
    QueueFull,
    Lacks(Shortage),
}

/// What a run has finished with, and hands back.
#[derive(Default)]
pub(crate) struct Done {
    pub data_entries: u32,
    pub requests: u32,
    pub bytes: usize,
}

/// What a processor is to do after a run.
pub(crate) enum Next {
    Rest,
    RunAgain,
    End(Error),
}

pub(crate) struct Inbox(Mutex<State>);

/// What an ingest needs comes first, and shares a cache line with the lock.
#[derive(Default)]
#[repr(C)]
struct State {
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
    writer: Option<Waker>,
}

/// The locked inbox, which has room for one entry.
pub(crate) struct Room<'a>(MutexGuard<'a, State>);

/// Whether the caller has to schedule the processor.
#[must_use]
pub(crate) struct Announcement(pub bool);

impl Room<'_> {
    /// Where the entry after this one will go, if the processor keeps its pace.
    #[inline]
    pub(crate) fn next_slot(&self) -> Hint {
        let entries = &self.0.entries;
        let has_backlog = !entries.is_empty();
        Hint::new(entries.as_ptr_range().end.wrapping_add(has_backlog.into()))
    }

    #[inline(always)]
    pub(crate) fn fill(mut self, entry: Entry) -> Announcement {
        let entries = &mut self.0.entries;
        if entries.len() < entries.capacity() {
            entries.push(entry);
        } else {
            grow_and_push(entries, entry);
        }
        Announcement(!mem::replace(&mut self.0.announced, true))
    }
}

/// Grows from one slot, where `Vec` would start with four.
#[cold]
fn grow_and_push(entries: &mut Vec<Entry>, entry: Entry) {
    entries.reserve_exact(entries.len().max(1));
    entries.push(entry);
}

impl State {
    /// It seldom writes, so that its cache line stays shared.
    #[inline]
    fn take_writer(&mut self) -> Option<Waker> {
        self.writer.as_ref()?;
        self.writer.take()
    }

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
pub(crate) enum Stage {
    /// What is queued will still be handled.
    Draining,
    /// What is queued will be discarded.
    Failed,
    /// The budget has been returned.
    Closed,
}

impl Inbox {
    pub(crate) fn new(slots: usize, bytes: usize) -> Self {
        Self(Mutex::new(State {
            free_slots: u32::try_from(slots).unwrap_or(u32::MAX),
            free_bytes: bytes,
            ..State::default()
        }))
    }

    pub(crate) fn error(&self) -> Option<Error> {
        self.0.lock().end.as_ref().map(|end| end.reason.clone())
    }

    pub(crate) fn free_bytes(&self) -> usize {
        self.0.lock().free_bytes
    }

    /// Takes budget and a slot. If either is short, the next release of it wakes `waiter`.
    #[inline(always)]
    pub(crate) fn reserve(
        &self,
        pool: &Pool,
        bytes: usize,
        waiter: Option<&Waker>,
    ) -> Result<Room<'_>, Refusal> {
        let mut inbox = self.0.lock();
        let has_room = inbox.end.is_none() && inbox.free_slots > 0 && inbox.free_bytes >= bytes;
        if !has_room || inbox.credit < bytes {
            Self::draw_on_pool(pool, &mut inbox, bytes, waiter)?;
        }
        inbox.credit -= bytes;
        inbox.free_bytes -= bytes;
        inbox.free_slots -= 1;
        Ok(Room(inbox))
    }

    /// Raises the credit to at least `bytes`, unless there is no room for the entry.
    fn draw_on_pool(
        pool: &Pool,
        inbox: &mut State,
        bytes: usize,
        waiter: Option<&Waker>,
    ) -> Result<(), Refusal> {
        let refusal = if inbox.end.is_some() {
            Refusal::Ended
        } else if inbox.free_slots == 0 {
            Refusal::QueueFull
        } else if inbox.free_bytes < bytes {
            Refusal::Lacks(Shortage::Range(bytes - inbox.free_bytes))
        } else {
            let backlog = Some(inbox.entries.len()).filter(|len| *len >= BACKLOG_FOR_CREDIT);
            let advance = backlog.map_or(0, |len| len.saturating_mul(bytes));
            match pool.take(bytes - inbox.credit, advance, waiter) {
                Ok(taken) => {
                    inbox.credit += taken;
                    return Ok(());
                }
                Err(missing) => Refusal::Lacks(Shortage::Pool(missing)),
            }
        };
        inbox.writer = waiter.cloned();
        Err(refusal)
    }

    /// Queues an entry that is not data. It never waits.
    pub(crate) fn send(&self, entry: Entry) -> Result<Announcement, Error> {
        let mut inbox = self.0.lock();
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
            return Ok(Announcement(false));
        }
        Ok(Room(inbox).fill(entry))
    }

    /// Refuses all further entries. Returns the reason that stands.
    pub(crate) fn end(&self, reason: Error, stage: Stage) -> Error {
        let mut inbox = self.0.lock();
        // The first reason wins, except that a failure explains more than the stop that it cut off.
        let replaced = match &inbox.end {
            Some(end) if end.stage >= stage.min(Stage::Failed) => None,
            _ => inbox.end.replace(Box::new(End {
                reason: reason.clone(),
                stage,
            })),
        };
        let standing = inbox.end.as_ref().map(|end| end.reason.clone());
        let writer = inbox.take_writer();
        drop(inbox);
        drop(replaced);
        wake(writer);
        standing.unwrap_or(reason)
    }

    /// Moves the queue into `taken` once that is empty.
    #[inline]
    pub(crate) fn begin_run(&self, taken: &mut VecDeque<Entry>) -> Result<(), Error> {
        let mut inbox = self.0.lock();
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
    pub(crate) fn end_run(
        &self,
        pool: &Pool,
        done: Done,
        taken: &mut VecDeque<Entry>,
        lingers: bool,
    ) -> Next {
        let mut inbox = self.0.lock();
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
        let writer = inbox.take_writer();
        drop(inbox);
        pool.release(owed);
        wake(writer);
        next
    }

    /// Frees the queue's buffer, if it is empty.
    pub(crate) fn shrink(&self) {
        let mut inbox = self.0.lock();
        if inbox.entries.is_empty() {
            inbox.entries = Vec::new();
        }
    }

    /// Returns bytes to the range's budget. The caller owes the pool as many as the result says.
    #[must_use]
    #[inline]
    pub(crate) fn release(&self, bytes: usize) -> usize {
        if bytes == 0 {
            return 0;
        }
        let mut inbox = self.0.lock();
        if matches!(&inbox.end, Some(end) if end.stage == Stage::Closed) {
            return 0;
        }
        inbox.free_bytes += bytes;
        let writer = inbox.take_writer();
        drop(inbox);
        wake(writer);
        bytes
    }

    /// Returns the whole budget, which is `limit`, and appends the queue to `unhandled`. The result
    /// is the reason that stands, or `fallback` if none has been given.
    pub(crate) fn close(
        &self,
        pool: &Pool,
        limit: usize,
        fallback: Error,
        unhandled: &mut VecDeque<Entry>,
    ) -> Error {
        let mut inbox = self.0.lock();
        let end = inbox.end.get_or_insert_with(|| {
            let (reason, stage) = (fallback.clone(), Stage::Closed);
            Box::new(End { reason, stage })
        });
        end.stage = Stage::Closed;
        let reason = end.reason.clone();
        unhandled.extend(mem::take(&mut inbox.entries));
        let bytes =
            limit - mem::replace(&mut inbox.free_bytes, limit) + mem::take(&mut inbox.credit);
        let writer = inbox.take_writer();
        drop(inbox);
        pool.release(bytes);
        wake(writer);
        reason
    }
}
