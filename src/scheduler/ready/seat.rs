//! A worker's side of the queues: taking turns, putting them back, and stealing.
//!
//! A shard's queue is its local ring followed by its inbox. The worker appends to the ring only
//! while the inbox is empty, and moves the inbox's entries over in order, so the two are one FIFO.
//! Other shards' processors are guests in the ring. When it is full, they go home.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;

use super::local::LocalRing;
use super::post::is_sampled;
use super::prefetch::prefetch;
use super::slot::{Note, Turn};
use super::{Ready, Shard};
use crate::scheduler::{Error, Events, ProcessorId};
use crate::sync::{Ordering, fence, sized};

/// How many places ahead a worker prefetches slots, and then what those point to.
pub(super) const SLOT_LOOKAHEAD: u64 = 24;
const PROCESSOR_LOOKAHEAD: u64 = 10;
/// The most that moves at once from an inbox, or from another worker's queue or sweep.
pub(crate) const BATCH: usize = sized(512, 2) as usize;
/// A ring with less room than this is not refilled: the CAS would buy too little.
const SMALLEST_REFILL: usize = sized(64, 1) as usize;
/// Models leave the hints out: their loads only multiply the interleavings.
pub(super) const PREFETCHES: bool = !cfg!(turnwheel_loom);

/// The right to append to one shard's local ring.
pub(crate) struct Seat<'a> {
    pub(crate) ready: &'a Ready,
    pub(crate) index: usize,
    pub(super) shard: &'a Shard,
    local: &'a LocalRing,
    not_sync: PhantomData<Cell<()>>,
}

impl Ready {
    /// # Safety
    ///
    /// No other seat for this shard is in use, and the last one's use happened before.
    pub(crate) unsafe fn seat(&self, index: usize) -> Seat<'_> {
        Seat {
            ready: self,
            index,
            shard: &self.shards[index],
            local: &self.shards[index].local,
            not_sync: PhantomData,
        }
    }

    /// # Safety
    ///
    /// The caller has just popped `index`.
    #[inline(always)]
    pub(super) unsafe fn resume_popped(&self, index: u32) -> Option<Turn<'_>> {
        // SAFETY: queues hold only what came from `into_index`. Each entry is popped once, and
        // the pop acquires the push.
        self.table
            .slot(index)
            .map(|slot| unsafe { slot.resume(index) })
    }

    #[inline(always)]
    pub(crate) fn has_priority_work(&self) -> bool {
        self.uses_priority.load(Ordering::Relaxed) && !self.priority.is_empty()
    }

    #[inline(always)]
    pub(crate) fn pop_priority(&self) -> Option<Turn<'_>> {
        if self.uses_priority.load(Ordering::Relaxed) {
            self.pop_priority_now()
        } else {
            None
        }
    }

    #[inline(never)]
    fn pop_priority_now(&self) -> Option<Turn<'_>> {
        // SAFETY: just popped.
        self.priority
            .pop()
            .and_then(|index| unsafe { self.resume_popped(index) })
    }

    /// The oldest entry of any shard's queue.
    pub(crate) fn pop(&self, shard: usize) -> Option<Turn<'_>> {
        let shard = &self.shards[shard];
        let index = shard
            .local
            .pop()
            .map(|popped| popped.index)
            .or_else(|| shard.inbox.pop())?;
        // SAFETY: just popped.
        unsafe { self.resume_popped(index) }
    }

    #[inline]
    pub(crate) fn is_sweeping(&self, shard: usize) -> bool {
        self.shards[shard].sweep.is_pending(self.broadcasts.epoch())
    }

    /// Whether `worker` has something to do without stealing.
    #[inline]
    pub(crate) fn has_own_work(&self, worker: usize) -> bool {
        let shard = &self.shards[worker];
        shard.local.len() > 0
            || !shard.inbox.is_empty()
            || !self.priority.is_empty()
            || self.is_sweeping(worker)
    }

    /// A worker that has something to do, if any has.
    pub(crate) fn find_work(&self) -> Option<usize> {
        (0..self.shards.len()).find(|&worker| self.has_own_work(worker))
    }

    /// Roughly how many processors are in a shard's queue.
    pub(crate) fn depth(&self, shard: usize) -> usize {
        self.shards[shard].local.len() + self.shards[shard].inbox.len()
    }

    /// As `depth`, but counting a sweep as all of its shard.
    pub(crate) fn backlog(&self, shard: usize) -> usize {
        let slots = self.shards[shard].slots.load(Ordering::Relaxed);
        self.depth(shard) + if self.is_sweeping(shard) { slots } else { 0 }
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn priority_depth(&self) -> usize {
        self.priority.len()
    }
}

impl<'a> Seat<'a> {
    #[inline(always)]
    pub(crate) fn is_sweeping(&self) -> bool {
        self.shard.sweep.is_pending(self.ready.broadcasts.epoch())
    }

    /// The oldest entry of the local ring.
    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<Turn<'a>> {
        let popped = self.local.pop()?;
        // SAFETY: only this worker fills the ring, and only with indices that have a slot.
        let slot_of = |index| unsafe { self.ready.table.slot_unchecked(index) };
        if PREFETCHES && let Some(slot) = popped.peek(PROCESSOR_LOOKAHEAD).map(slot_of) {
            slot.prefetch_processor();
            // A processor tends to wake the same peer each time.
            if let Note::Woke(peer) = slot.note()
                && let Some(peer) = self.ready.table.slot(peer)
            {
                prefetch(peer);
            }
            if let Some(index) = popped.peek(SLOT_LOOKAHEAD) {
                prefetch(slot_of(index));
            }
        }
        // SAFETY: as in `resume_popped`.
        Some(unsafe { slot_of(popped.index).resume(popped.index) })
    }

    /// Moves a batch from the inbox to the ring, and returns its size. Other workers cannot see
    /// the batch on its way, so the caller owes a wake-up.
    #[inline(never)]
    pub(crate) fn refill(&self) -> usize {
        let back = self.local.back();
        if back.room < SMALLEST_REFILL {
            return 0;
        }
        let count = self
            .shard
            .inbox
            .pop_many(back.room.min(BATCH), |offset, index| {
                if PREFETCHES && offset < SLOT_LOOKAHEAD as usize {
                    self.ready
                        .table
                        .slot(index)
                        .into_iter()
                        .for_each(|slot| prefetch(slot));
                }
                back.stage(offset, index);
            });
        back.publish(count);
        count
    }

    /// Puts a turn at the back of this worker's queue if it can. The caller owes a wake-up.
    #[inline(always)]
    pub(crate) fn push(&self, mut turn: Turn<'_>, priority: bool) {
        if !priority
            && (self.shard.inbox.is_empty() || self.refill() > 0 && self.shard.inbox.is_empty())
        {
            let back = self.local.back();
            if back.room > 0 {
                if is_sampled(back.tail) {
                    turn.set_stamp(self.ready.stamp());
                }
                back.stage(0, turn.into_index());
                return back.publish(1);
            }
        }
        self.send_home(turn, priority);
    }

    #[inline(never)]
    fn send_home(&self, turn: Turn<'_>, priority: bool) {
        self.ready.enqueue(turn, priority);
    }

    /// Schedules from inside a run, which may go on to block.
    #[inline]
    pub(crate) fn schedule(&self, id: ProcessorId, events: Events) -> Result<(), Error> {
        // An idle processor that this misses has priority or is being stopped, and goes the usual way.
        let Some((turn, _)) = self.ready.claim_idle(id, events) else {
            return self
                .ready
                .schedule_any(id.index, id.generation, id.scheduler, events);
        };
        self.push(turn, false);
        if self.ready.shards.len() > 1 {
            // The push was a plain store, and no pop follows before the run may block.
            fence(Ordering::SeqCst);
            self.ready.sleep.wake_one(self.index);
        }
        Ok(())
    }

    /// Moves some of `victim`'s work here, where others can take it in turn. Returns how many
    /// processors moved, or `None` if there was no work. The caller owes a wake-up.
    pub(crate) fn steal(&self, victim: usize) -> Option<usize> {
        let (ready, shard) = (self.ready, &self.ready.shards[victim]);
        let back = self.local.back();
        let limit = ready.depth(victim).div_ceil(2).min(BATCH).min(back.room);
        let stage = |offset, index| back.stage(offset, index);
        let mut moved = 0;
        if limit > 0 {
            moved = shard.local.pop_many(limit, stage);
            if moved == 0 {
                moved = shard.inbox.pop_many(limit, stage);
            }
        }
        back.publish(moved);
        if moved == 0 && ready.is_sweeping(victim) {
            return Some(self.steal_from_sweep(victim));
        }
        (moved > 0).then_some(moved)
    }
}
