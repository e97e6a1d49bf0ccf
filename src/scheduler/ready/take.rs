//! The workers' side: getting turns from the queues and from broadcast sweeps.

#![allow(unsafe_code)]

use super::Ready;
use super::post::is_sampled;
use super::prefetch::prefetch;
use super::queue::Queue;
use super::slot::{Claim, Turn};
use super::state::Post;
use crate::scheduler::sync::{Ordering, sized};

/// How many places ahead a worker prefetches slots, and then the processors that they point to.
const SLOT_LOOKAHEAD: u64 = 12;
const PROCESSOR_LOOKAHEAD: u64 = 5;
/// The most that one theft moves from a queue, and from a sweep.
const STOLEN_FROM_QUEUE: usize = 128;
const STOLEN_FROM_SWEEP: u32 = sized(512, 2);
/// Models leave the hints out: their loads only multiply the interleavings.
const PREFETCHES: bool = !cfg!(turnwheel_loom);

/// What a sweep found at one slot.
pub(crate) enum Swept<'a> {
    Claimed(Turn<'a>),
    /// The processor is queued or running, and has been told to look again.
    Reminded,
    /// The slot is vacant, or has had the broadcast.
    Skipped,
}

impl Ready {
    #[inline]
    fn pop_from(&self, queue: &Queue) -> Option<Turn<'_>> {
        let popped = queue.pop()?;
        if PREFETCHES {
            let ahead = |places| self.table.slot(popped.peek(places)?);
            if let Some(slot) = ahead(PROCESSOR_LOOKAHEAD) {
                slot.prefetch_processor();
                if let Some(slot) = ahead(SLOT_LOOKAHEAD) {
                    prefetch(slot);
                }
            }
        }
        let slot = self.table.slot(popped.index)?;
        // SAFETY: queues hold only what `enqueue` got from `into_index`. Each entry is popped once,
        // and the pop acquires the push.
        Some(unsafe { slot.resume(popped.index) })
    }

    #[inline]
    pub(crate) fn pop(&self, shard: usize) -> Option<Turn<'_>> {
        self.pop_from(&self.shards[shard].queue)
    }

    #[inline]
    pub(crate) fn pop_priority(&self) -> Option<Turn<'_>> {
        if self.priority.is_empty() {
            None
        } else {
            self.pop_priority_now()
        }
    }

    #[inline(never)]
    fn pop_priority_now(&self) -> Option<Turn<'_>> {
        self.pop_from(&self.priority)
    }

    #[inline]
    pub(crate) fn is_sweeping(&self, shard: usize) -> bool {
        self.shards[shard].sweep.is_pending(self.broadcasts.epoch())
    }

    /// Visits the next slot of a shard's sweep. Also says whether that ended a pass.
    #[inline]
    pub(crate) fn sweep(&self, shard: usize) -> (Swept<'_>, bool) {
        let (slots, ends_pass) =
            self.shards[shard]
                .sweep
                .advance(&self.broadcasts, &self.table, shard, 1);
        if slots.is_empty() {
            return (Swept::Skipped, ends_pass);
        }
        if PREFETCHES && let Some(slot) = self.table.slot(slots.start + SLOT_LOOKAHEAD as u32) {
            slot.prefetch_processor();
        }
        (self.visit(slots.start), ends_pass)
    }

    #[inline]
    fn visit(&self, index: u32) -> Swept<'_> {
        let epoch = self.broadcasts.epoch();
        let Some(slot) = self
            .table
            .slot(index)
            .filter(|slot| slot.seen_epoch() < epoch)
        else {
            return Swept::Skipped;
        };
        match slot.post(index, slot.snapshot().generation(), Post::RECHECK) {
            Claim::Won { mut turn, .. } => {
                if is_sampled(epoch.wrapping_add(u64::from(index))) {
                    turn.set_stamp(self.broadcast_stamp.load(Ordering::Relaxed));
                }
                Swept::Claimed(turn)
            }
            Claim::Merged => Swept::Reminded,
            Claim::Refused => Swept::Skipped,
        }
    }

    /// Moves some of `victim`'s work to the queue of `thief`, where others can take it in turn.
    /// Returns how many processors moved, or `None` if there was no work.
    pub(crate) fn steal(&self, thief: usize, victim: usize) -> Option<u64> {
        let shard = &self.shards[victim];
        let mut moved = 0;
        let mut keep = |turn: Turn<'_>| {
            let priority = turn.slot().snapshot().is_priority();
            self.enqueue(turn, priority, Some(thief));
            moved += 1;
        };
        let half = shard.queue.len().div_ceil(2).min(STOLEN_FROM_QUEUE);
        (0..half)
            .map_while(|_| self.pop_from(&shard.queue))
            .for_each(&mut keep);
        let is_sweeping = self.is_sweeping(victim);
        if is_sweeping {
            for index in shard
                .sweep
                .advance(&self.broadcasts, &self.table, victim, STOLEN_FROM_SWEEP)
                .0
            {
                if let Swept::Claimed(turn) = self.visit(index) {
                    keep(turn);
                }
            }
        }
        (moved > 0 || is_sweeping).then_some(moved)
    }

    /// Whether `worker` has something to do without stealing.
    #[inline]
    pub(crate) fn has_own_work(&self, worker: usize) -> bool {
        !self.shards[worker].queue.is_empty()
            || !self.priority.is_empty()
            || self.is_sweeping(worker)
    }

    /// A worker that has something to do, if any has.
    pub(crate) fn find_work(&self) -> Option<usize> {
        (0..self.shards.len()).find(|&worker| self.has_own_work(worker))
    }

    /// Roughly how many processors are in a shard's queue.
    pub(crate) fn depth(&self, shard: usize) -> usize {
        self.shards[shard].queue.len()
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn priority_depth(&self) -> usize {
        self.priority.len()
    }
}
