//! The ready queue as a whole, and the producers' side of it.

use std::sync::atomic::AtomicU32;

use super::priority::PriorityLane;
use super::ring::RingKey;
use super::shard::Shard;
use super::sleep::{Sleep, WakeDebt};
use super::{ShardOwner, current};
use crate::prefetch::prefetch;
use crate::scheduler::broadcast::{Epochs, Swept};
use crate::scheduler::clock::Clock;
use crate::scheduler::group::Groups;
use crate::scheduler::table::{Claim, Note, Post, Runnable, SlotRef, Table, Ticket};
use crate::scheduler::{Error, Events, ProcessorId};
use crate::sync::{Arc, Ordering};

/// How many IDs ahead a bulk post prefetches.
const LOOKAHEAD: usize = 8;
/// A bulk post wakes a worker after this many pushes, and at its end.
const PUSHES_PER_WAKE: usize = 2048;

pub(crate) struct ReadyQueue {
    pub(crate) table: Table,
    pub(crate) shards: Box<[Shard]>,
    pub(crate) priority: PriorityLane,
    pub(crate) groups: Arc<Groups>,
    pub(crate) epochs: Epochs,
    /// When the last broadcast was made, for the metrics.
    broadcast_stamp: AtomicU32,
    pub(crate) sleep: Sleep,
    pub(crate) clock: Clock,
}

/// A turn that a post has won, and the duty to queue it.
#[must_use = "the processor would never run again"]
pub(crate) struct Claimed<'a> {
    ready: &'a ReadyQueue,
    runnable: Runnable<'a>,
    priority: bool,
}

impl Claimed<'_> {
    /// Queues it on this thread's worker, if this is one, or else at home.
    #[inline]
    pub(crate) fn enqueue(self) {
        current::with(|local| {
            match local.filter(|local| std::ptr::eq(local.ready, self.ready) && !self.priority) {
                Some(local) => local.push_from_run(self.runnable),
                None => self.enqueue_at_home(),
            }
        });
    }

    #[inline]
    pub(crate) fn enqueue_at_home(self) {
        let ready = self.ready;
        ready.sleep.pay(ready.push(self.runnable, self.priority));
    }
}

impl ReadyQueue {
    /// Also returns the right to own each shard.
    pub(crate) fn new(table: Table, workers: usize, clock: Clock) -> (Self, Vec<ShardOwner>) {
        let shard = |index| {
            let key = RingKey::new();
            let (shard, visitor) = Shard::new(index, &key);
            (shard, ShardOwner::new(index, key, visitor))
        };
        let (shards, owners): (Vec<_>, _) = (0..workers).map(shard).unzip();
        let ready = Self {
            shards: shards.into(),
            priority: PriorityLane::new(workers),
            groups: Arc::new(Groups::new(table.index_limit(), workers)),
            epochs: Epochs::new(),
            broadcast_stamp: AtomicU32::new(0),
            sleep: Sleep::new(workers),
            table,
            clock,
        };
        (ready, owners)
    }

    #[inline]
    pub(crate) fn check(&self, id: ProcessorId) -> Result<(), Error> {
        self.table.check(id)
    }

    /// Posts, and returns the turn if the caller has won it.
    #[inline]
    pub(crate) fn claim(&self, id: ProcessorId, post: Post) -> Result<Option<Claimed<'_>>, Error> {
        let slot = self.table.slot_of(id)?;
        prefetch(&*slot);
        match slot.post(id.generation, post) {
            Claim::Won { runnable, priority } => Ok(Some(self.claimed(runnable, priority))),
            Claim::Merged => Ok(None),
            Claim::Refused => Err(self.table.refusal()),
        }
    }

    /// The turn is one of this queue's.
    #[inline]
    pub(crate) fn claimed<'a>(&'a self, runnable: Runnable<'a>, priority: bool) -> Claimed<'a> {
        Claimed {
            ready: self,
            runnable,
            priority,
        }
    }

    /// The common case of `claim`, for an ordinary processor that is idle.
    #[inline(always)]
    pub(super) fn claim_idle(&self, id: ProcessorId, events: Events) -> Option<Runnable<'_>> {
        if events.is_empty() || events.contains(Events::STOPPED) {
            return None;
        }
        let slot = self.table.slot_of(id).ok()?;
        // Asks for the line in the state that the CAS needs, where the load alone would share it.
        prefetch(&*slot);
        let mut runnable = slot.claim_idle(id.generation)?;
        runnable.carry(events);
        Some(runnable)
    }

    /// Every instruction here counts. The slot is often a cache miss, and the CPU overlaps the
    /// misses of as many calls as fit in its window; so all but the common case is out of line.
    #[inline(always)]
    pub(crate) fn schedule(&self, id: ProcessorId, events: Events) -> Result<(), Error> {
        match self.claim_idle(id, events) {
            Some(runnable) => self.sleep.pay(self.push(runnable, false)),
            None => return self.schedule_any(id.index, id.generation, id.scheduler, events),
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
        if let Some(claimed) = self.claim(id, Post::events(events))? {
            claimed.enqueue_at_home();
        }
        Ok(())
    }

    pub(crate) fn post_many(&self, ids: &[ProcessorId], post: Post) -> usize {
        let prefetching = ids.iter().enumerate().map(|(at, &id)| {
            let ahead = ids.get(at + LOOKAHEAD);
            if let Some(slot) = ahead.and_then(|id| self.table.slot(id.index)) {
                prefetch(&*slot);
            }
            (id, post)
        });
        self.post_each(prefetching)
    }

    /// Returns how many accepted.
    pub(crate) fn post_each(&self, posts: impl Iterator<Item = (ProcessorId, Post)>) -> usize {
        let (mut accepted, mut pushes, mut debt) = (0, 0usize, None);
        for claimed in posts.filter_map(|(id, post)| self.claim(id, post).ok()) {
            accepted += 1;
            if let Some(claimed) = claimed {
                // One wake-up serves for all: a worker that finds work wakes the next.
                debt = Some(self.push(claimed.runnable, claimed.priority));
                pushes += 1;
                if let Some(debt) = debt.take_if(|_| pushes.is_multiple_of(PUSHES_PER_WAKE)) {
                    self.sleep.pay(debt);
                }
            }
        }
        debt.into_iter().for_each(|debt| self.sleep.pay(debt));
        accepted
    }

    /// Returns how many accepted.
    pub(crate) fn post_to<'a>(
        &self,
        slots: impl Iterator<Item = SlotRef<'a>>,
        events: Events,
    ) -> usize {
        self.post_each(slots.map(|slot| (self.table.occupant(slot), Post::events(events))))
    }

    pub(crate) fn broadcast(&self, events: Events) {
        if events.contains(Events::STOPPED) {
            // A stop has to show in each state word before the call returns.
            self.post_to(self.table.occupied(), events);
            return;
        }
        if events.is_empty() {
            return;
        }
        if cfg!(feature = "metrics") {
            (self.broadcast_stamp).store(self.clock.stamp(), Ordering::Relaxed);
        }
        if !self.epochs.publish(events) {
            return;
        }
        let mut debt = WakeDebt { preferred: 0 };
        self.priority.for_each_member(|id| {
            if let Ok(Some(claimed)) = self.claim(id, Post::RECHECK) {
                debt = self.push(claimed.runnable, claimed.priority);
            }
        });
        self.sleep.pay(debt);
    }

    /// Queues a turn at home, or in the priority lane.
    #[inline(always)]
    pub(super) fn push(&self, runnable: Runnable<'_>, priority: bool) -> WakeDebt {
        let preferred = self.table.home(runnable.slot().index());
        let (shard, ticket) = (&self.shards[preferred], runnable.into_ticket());
        let pushed = match priority {
            true => Err(ticket),
            false => (shard.inbox).try_push(ticket, |position| shard.sampler.picks(position)),
        };
        if let Err(ticket) = pushed {
            self.push_any(shard, ticket, priority);
        }
        WakeDebt { preferred }
    }

    #[inline(never)]
    fn push_any(&self, home: &Shard, ticket: Ticket, priority: bool) {
        let inbox = if priority {
            &self.priority.inbox
        } else {
            &home.inbox
        };
        if home.sampler.picks(inbox.pushes())
            && let Some(slot) = self.table.slot(ticket.index())
        {
            self.stamp(home, slot);
        }
        inbox.push(ticket);
    }

    /// Makes the next run of a slot one of a shard's samples.
    #[cold]
    pub(super) fn stamp(&self, shard: &Shard, slot: SlotRef<'_>) {
        shard.sampler.count_sample();
        slot.set_note(Note::Stamp(self.clock.stamp()));
    }

    /// Deals with one slot of `shard`'s sweep.
    #[inline]
    pub(super) fn claim_swept<'a>(&self, shard: &Shard, slot: SlotRef<'a>) -> Swept<'a> {
        let epoch = self.epochs.current();
        let swept = Swept::claim(slot, epoch);
        if matches!(swept, Swept::Claimed(_)) && shard.sampler.picks_swept(epoch, slot.index()) {
            shard.sampler.count_sample();
            slot.set_note(Note::Stamp(self.broadcast_stamp.load(Ordering::Relaxed)));
        }
        swept
    }

    /// Keeps a shard's inbox larger than the number of slots whose home it is.
    pub(crate) fn make_room(&self, shard: usize, slots: usize) {
        self.shards[shard].inbox.reserve(slots);
    }

    #[inline]
    pub(crate) fn is_sweeping(&self, shard: usize) -> bool {
        self.shards[shard].sweep.is_pending(self.epochs.current())
    }

    /// Whether `worker` has something to do without stealing.
    #[inline]
    pub(crate) fn has_own_work(&self, worker: usize) -> bool {
        self.shards[worker].has_entries(&self.groups)
            || !self.priority.inbox.is_empty()
            || self.is_sweeping(worker)
    }

    /// A worker that has something to do, if any has.
    pub(crate) fn find_work(&self) -> Option<usize> {
        (0..self.shards.len()).find(|&worker| self.has_own_work(worker))
    }

    /// Roughly how many processors are in a shard's queue.
    pub(crate) fn depth(&self, shard: usize) -> usize {
        self.shards[shard].depth(&self.groups)
    }

    /// Whether some of a shard's queue may stand still while its worker makes runs: background
    /// work, or one group's behind another's.
    pub(crate) fn may_hold_back(&self, shard: usize) -> bool {
        let mut lanes = self.shards[shard].waiting_lanes(&self.groups, 0);
        self.groups.is_used()
            && (lanes.next())
                .is_some_and(|(first, _)| first.is_background() || lanes.next().is_some())
    }
}
