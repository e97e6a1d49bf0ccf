//! The producers' side: making processors ready.

use super::Ready;
use super::prefetch::prefetch;
use super::slot::{Claim, Turn};
use super::state::Post;
use crate::scheduler::{Error, Events, ProcessorId};
use crate::sync::Ordering;

/// How many IDs ahead a bulk post prefetches.
const LOOKAHEAD: usize = 8;
/// A bulk post wakes a worker after this many pushes, and at its end.
const PUSHES_PER_WAKE: usize = 2048;
/// Stamps count 31 bits of 64 ns, and so wrap after 137 s.
const STAMP_SHIFT: u32 = 6;

/// Picks one number in 1,024, at an offset that moves on, so that no workload falls in step with it.
#[inline(always)]
pub(super) fn is_sampled(number: u64) -> bool {
    cfg!(feature = "metrics") && (number ^ number >> 10).is_multiple_of(1024)
}

impl Ready {
    /// Posts, and returns the turn and its lane if the caller has won it and must enqueue it.
    #[inline]
    pub(crate) fn claim(
        &self,
        id: ProcessorId,
        post: Post,
    ) -> Result<Option<(Turn<'_>, bool)>, Error> {
        let slot = self.slot_of(id)?;
        prefetch(slot);
        match slot.post(id.index, id.generation, post) {
            Claim::Won { turn, priority } => Ok(Some((turn, priority))),
            Claim::Merged => Ok(None),
            Claim::Refused => Err(self.refusal()),
        }
    }

    /// The common case of `claim`, for an ordinary processor that is idle. Also gives its shard.
    #[inline(always)]
    pub(super) fn claim_idle(&self, id: ProcessorId, events: Events) -> Option<(Turn<'_>, usize)> {
        if events.is_empty() || events.contains(Events::STOPPED) || id.scheduler != self.tag {
            return None;
        }
        let (slot, home) = self.table.locate(id.index)?;
        // Asks for the line in the state that the CAS needs, where the load alone would share it.
        prefetch(slot);
        let mut turn = slot.claim_idle(id.index, id.generation)?;
        turn.carry(events);
        Some((turn, home))
    }

    /// Every instruction here counts. The slot is often a cache miss, and the CPU overlaps the
    /// misses of as many calls as fit in its window; so all but the common case is out of line.
    #[inline(always)]
    pub(crate) fn schedule(&self, id: ProcessorId, events: Events) -> Result<(), Error> {
        let Some((turn, home)) = self.claim_idle(id, events) else {
            return self.schedule_any(id.index, id.generation, id.scheduler, events);
        };
        if self.shards[home].inbox.try_push(id.index, is_sampled) {
            turn.into_index();
            self.sleep.wake_one(home);
        } else {
            self.enqueue_and_wake(turn, false);
        }
        Ok(())
    }

    /// The ID comes in parts, which stay in registers.
    #[inline(never)]
    pub(super) fn schedule_any(
        &self,
        index: u32,
        generation: u32,
        scheduler: u32,
        events: Events,
    ) -> Result<(), Error> {
        let id = ProcessorId {
            index,
            generation,
            scheduler,
        };
        if events.is_empty() {
            return self.check(id);
        }
        if let Some((turn, priority)) = self.claim(id, Post::events(events))? {
            self.enqueue_and_wake(turn, priority);
        }
        Ok(())
    }

    pub(crate) fn post_many(&self, ids: &[ProcessorId], post: Post) -> usize {
        let prefetching = ids.iter().enumerate().map(|(at, &id)| {
            let ahead = ids.get(at + LOOKAHEAD);
            if let Some(slot) = ahead.and_then(|id| self.table.slot(id.index)) {
                prefetch(slot);
            }
            id
        });
        self.post_each(prefetching, post)
    }

    /// Returns how many accepted.
    pub(super) fn post_each(&self, ids: impl Iterator<Item = ProcessorId>, post: Post) -> usize {
        let (mut accepted, mut pushes, mut shard) = (0, 0usize, 0);
        for claimed in ids.filter_map(|id| self.claim(id, post).ok()) {
            accepted += 1;
            if let Some((turn, priority)) = claimed {
                shard = self.enqueue(turn, priority);
                pushes += 1;
                if pushes.is_multiple_of(PUSHES_PER_WAKE) {
                    self.sleep.wake_one(shard);
                }
            }
        }
        if pushes > 0 {
            self.sleep.wake_one(shard);
        }
        accepted
    }

    pub(crate) fn broadcast(&self, events: Events) {
        if events.contains(Events::STOPPED) {
            // A stop has to show in each state word before the call returns.
            self.post_to_all(events);
        } else if !events.is_empty() {
            if cfg!(feature = "metrics") {
                self.broadcast_stamp.store(self.stamp(), Ordering::Relaxed);
            }
            self.broadcasts.publish(events, |&id| {
                if let Ok(Some((turn, priority))) = self.claim(id, Post::RECHECK) {
                    self.enqueue(turn, priority);
                }
            });
            self.sleep.wake_one(0);
        }
    }

    #[inline(never)]
    pub(crate) fn enqueue_and_wake(&self, turn: Turn<'_>, priority: bool) {
        self.sleep.wake_one(self.enqueue(turn, priority));
    }

    /// Queues a turn at home, and returns that shard. The caller owes a wake-up.
    #[inline]
    pub(super) fn enqueue(&self, mut turn: Turn<'_>, priority: bool) -> usize {
        let home = self.table.home(turn.index());
        let inbox = if priority {
            &self.priority
        } else {
            &self.shards[home].inbox
        };
        if cfg!(feature = "metrics") && is_sampled(inbox.pushes()) {
            turn.set_stamp(self.stamp());
        }
        inbox.push(turn.into_index());
        home
    }

    /// The time, in the form that a slot can hold.
    #[cold]
    pub(super) fn stamp(&self) -> u32 {
        (self.clock.now() >> STAMP_SHIFT) as u32
    }

    /// The nanoseconds from `stamp` to `now`.
    #[cfg(feature = "metrics")]
    pub(crate) fn waited(stamp: u32, now: u64) -> u64 {
        let units = ((now >> STAMP_SHIFT) as u32).wrapping_sub(stamp) & (u32::MAX >> 1);
        u64::from(units) << STAMP_SHIFT
    }
}
