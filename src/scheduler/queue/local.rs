//! A worker's own end of the ready queue: taking turns, putting them back, sorting and stealing.
//!
//! Each push notes a debt (see `debt`), which [`LocalQueue::begin`], the only way to a processor, pays.

use std::cell::{Cell, RefMut};
use std::iter::{from_fn, once};

use super::batch::{BATCH, Batch};
use super::debt::{Debt, Debts};
use super::inbox::Watch;
use super::owner::{ShardOwner, State};
use super::ring::{Back, BackFocus};
use super::shard::Shard;
use super::sleep::WakeDebt;
use super::{ReadyQueue, current};
use crate::prefetch::prefetch;
use crate::scheduler::broadcast::{Entry, Round, Swept, Visits};
use crate::scheduler::group::{FairQueue, GroupNumber, Groups};
use crate::scheduler::table::{END, Note, Runnable, Running, Ticket};
use crate::scheduler::{Error, Events, ProcessorId};
use crate::sync::sized;

/// How many places ahead a worker prefetches slots, and then what those point to.
const SLOT_LOOKAHEAD: u64 = 24;
const PROCESSOR_LOOKAHEAD: u64 = 10;
/// Models leave the hints out: their loads only multiply the interleavings.
const PREFETCHES: bool = !cfg!(turnwheel_loom);
/// The most slots that one step of a sweep takes in.
const SWEEP_WIDTH: u32 = sized(64, 2);
const SHUFFLE_WINDOW: usize = 16;

/// Runs reach it too, so it works through shared references. No user code runs while it has a
/// cell borrowed, but for `visitor`, which runs cannot reach.
pub(crate) struct LocalQueue<'a> {
    pub(crate) ready: &'a ReadyQueue,
    pub(crate) index: usize,
    pub(crate) shard: &'a Shard,
    pub(crate) groups: &'a Groups,
    owner: &'a ShardOwner,
    /// That of the group last served.
    lane: BackFocus<'a, Shard>,
    inbox: Watch<'a>,
    debts: Debts<'a>,
    /// The group whose lane `pop` takes from. It is listed, but not in `fair`'s order.
    served: Cell<Option<GroupNumber>>,
    /// A group has been listed since the served one was chosen.
    has_newcomer: Cell<bool>,
    /// See `invite_home`.
    homeward: Cell<(u64, u64)>,
}

impl Drop for LocalQueue<'_> {
    fn drop(&mut self) {
        self.owner.state.set(State {
            debt: self.debts.owed(),
            served: self.served.get(),
            has_newcomer: self.has_newcomer.get(),
            homeward: self.homeward.get(),
        });
    }
}

impl<'a> LocalQueue<'a> {
    /// `owner` came from `ready`: with any other, this panics.
    pub(crate) fn new(ready: &'a ReadyQueue, owner: &'a ShardOwner) -> Self {
        let (shard, state) = (&ready.shards[owner.index], owner.state.get());
        let served = state.served.unwrap_or(GroupNumber::DEFAULT);
        Self {
            ready,
            index: owner.index,
            shard,
            groups: &ready.groups,
            owner,
            lane: BackFocus::new(shard, &owner.key, |shard| {
                &shard.own_lane(&owner.key, served).ring
            }),
            inbox: Watch::new(&shard.inbox),
            debts: Debts::new(ready, owner.index, state.debt),
            served: state.served.into(),
            has_newcomer: state.has_newcomer.into(),
            homeward: state.homeward.into(),
        }
    }

    /// Calls `body` with this as the thread's queue, which sends and requests then use.
    pub(crate) fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        current::enter(self, body)
    }

    /// Wakes a sleeper for the work that this worker leaves waiting. Comes before any user code.
    #[inline(always)]
    pub(crate) fn pay_debt(&self) {
        self.debts.pay();
    }

    pub(crate) fn end_search(&self) {
        self.ready.sleep.end_search();
        self.debts.owe(Debt::WAKE | Debt::RELAY);
    }

    /// Gains the right to run a processor. `None` if it is being visited, and has been queued again.
    #[inline(always)]
    pub(crate) fn begin(&self, runnable: Runnable<'a>) -> Option<Running<'a>> {
        self.pay_debt();
        let ready = self.ready;
        let visits = |shard: usize| &*ready.shards[shard].visits;
        match Visits::enter(runnable, &ready.table, &ready.epochs, visits) {
            Entry::Granted(running) => return Some(running),
            Entry::Deferred(kept) => kept.into_iter().for_each(|kept| self.push_any(kept)),
        }
        None
    }

    /// Calls `visit` with a round of visits between two epochs, if one can start.
    #[inline(always)]
    pub(crate) fn round(&self, epochs: (u64, u64), visit: impl FnOnce(&mut Round<'_>)) {
        let (ready, shard) = (self.ready, self.shard);
        let key = &mut self.owner.visitor.borrow_mut();
        let round =
            (shard.visits).start_round(key, &shard.sweep, &ready.table, &ready.epochs, epochs);
        let Some(mut round) = round else { return };
        self.pay_debt();
        visit(&mut round);
        round.end().into_iter().for_each(|left| self.push_any(left));
    }

    /// The oldest entry of the served lane.
    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<Runnable<'a>> {
        let table = &self.ready.table;
        let (ticket, behind) = self.lane.get().pop()?;
        let ahead = |places| Some(table.known(behind.peek(places)?));
        if PREFETCHES && let Some(slot) = ahead(PROCESSOR_LOOKAHEAD) {
            slot.prefetch_processor(&table.vtables);
            // A processor tends to wake the same peer each time.
            if let Note::Woke(peer) = slot.note()
                && let Some(peer) = table.slot(peer)
            {
                prefetch(&*peer);
            }
            if let Some(slot) = ahead(SLOT_LOOKAHEAD) {
                prefetch(&*slot);
            }
        }
        let runnable = table.redeem(ticket);
        self.debts.note_served_pop(behind.is_empty());
        Some(runnable)
    }

    pub(crate) fn pop_priority(&self) -> Option<Runnable<'a>> {
        Some(self.ready.table.redeem(self.ready.priority.inbox.pop()?))
    }

    /// The oldest entry of another shard's lane.
    pub(crate) fn pop_lane_of(&self, shard: usize, group: GroupNumber) -> Option<Runnable<'a>> {
        let ticket = self.ready.shards[shard].lane(group)?.ring.pop()?;
        Some(self.ready.table.redeem(ticket))
    }

    /// The oldest entry of another shard, in a pool without groups.
    pub(crate) fn pop_from(&self, shard: usize) -> Option<Runnable<'a>> {
        self.pop_lane_of(shard, GroupNumber::DEFAULT).or_else(|| {
            let ticket = self.ready.shards[shard].inbox.pop()?;
            Some(self.ready.table.redeem(ticket))
        })
    }

    /// Puts a turn at the back of this worker's queue, or of the priority lane.
    #[inline(always)]
    pub(crate) fn push(&self, runnable: Runnable<'_>) {
        match runnable.slot().snapshot().is_priority() {
            true => self.push_priority(runnable),
            false => self.push_ordinary(runnable),
        }
    }

    #[inline(always)]
    fn push_ordinary(&self, runnable: Runnable<'_>) {
        if self.has_unsorted() {
            self.sort_inbox();
        }
        let group = self.groups.of(runnable.slot().index());
        let lane = self.open_lane(group);
        if self.shard.sampler.picks(lane.pushes()) {
            self.ready.stamp(self.shard, runnable.slot());
        }
        lane.extend(once(runnable.into_ticket()));
    }

    /// As `push`, for a turn that was on its way to a run: it keeps its stamp.
    #[inline(never)]
    pub(crate) fn push_any(&self, runnable: Runnable<'_>) {
        if runnable.slot().snapshot().is_priority() {
            self.push_priority(runnable);
        } else {
            self.place(runnable.into_ticket());
        }
    }

    #[inline(never)]
    fn push_priority(&self, runnable: Runnable<'_>) {
        let WakeDebt { .. } = self.ready.push(runnable, true);
        self.debts.owe(Debt::WAKE);
    }

    /// As `push`, but a guest goes home if `invite_home` has allowed that.
    #[inline(always)]
    pub(crate) fn requeue(&self, runnable: Runnable<'_>) {
        match self.homeward.get() {
            (_, 0) => self.push(runnable),
            _ => self.push_or_send_home(runnable),
        }
    }

    #[inline(never)]
    fn push_or_send_home(&self, runnable: Runnable<'_>) {
        let ((shards, left), slot) = (self.homeward.get(), runnable.slot());
        self.homeward.set((shards, left - 1));
        let home = self.ready.table.home(slot.index());
        if home == self.index || shards.rotate_right(home as u32) & 1 == 0 {
            return self.push(runnable);
        }
        (self.ready.claimed(runnable, slot.snapshot().is_priority())).enqueue_at_home();
    }

    /// Lets the guests among the next `requeues` go home, to the shards whose number modulo 64 has
    /// its bit set.
    pub(crate) fn invite_home(&self, shards: u64, requeues: u64) {
        (self.homeward).set((shards, if shards == 0 { 0 } else { requeues }));
    }

    /// As `push`, from inside a run, which may go on to block.
    #[inline]
    pub(super) fn push_from_run(&self, runnable: Runnable<'_>) {
        self.push_ordinary(runnable);
        self.pay_debt();
    }

    #[inline]
    pub(crate) fn schedule(&self, id: ProcessorId, events: Events) -> Result<(), Error> {
        // An idle processor that this misses has priority or is being stopped, and goes the usual way.
        match self.ready.claim_idle(id, events) {
            Some(runnable) => self.push_from_run(runnable),
            None => {
                return (self.ready).schedule_any(id.index, id.generation, id.scheduler, events);
            }
        }
        Ok(())
    }

    /// A group's lane, which the caller is about to append to.
    #[inline(always)]
    fn open_lane(&self, group: GroupNumber) -> Back<'a> {
        if self.served.get() == Some(group) {
            self.debts.owe(Debt::SERVED_LANE);
            self.lane.get()
        } else {
            self.open_other_lane(group)
        }
    }

    #[inline(never)]
    fn open_other_lane(&self, group: GroupNumber) -> Back<'a> {
        self.list(group, true);
        self.debts.owe(Debt::WAKE | Debt::FENCE);
        let key = &self.owner.key;
        self.shard.own_lane(key, group).ring.back(key)
    }

    #[inline(always)]
    fn place(&self, ticket: Ticket) {
        let group = self.groups.of(ticket.index());
        self.open_lane(group).extend(once(ticket));
    }

    /// Moves a batch from wherever `take` gets it to this worker's lanes, and returns its size.
    fn take_in(&self, take: impl FnOnce(&mut Batch)) -> usize {
        let batch = &mut *self.owner.batch.borrow_mut();
        take(batch);
        let count = batch.len();
        if PREFETCHES {
            let first = batch.indices().iter().take(SLOT_LOOKAHEAD as usize);
            let slots = first.filter_map(|&index| self.ready.table.slot(index));
            slots.for_each(|slot| prefetch(&*slot));
        }
        if self.groups.is_used() {
            batch.for_each(|ticket| self.place(ticket));
        } else if count > 0 {
            self.open_lane(GroupNumber::DEFAULT).extend(batch);
        }
        count
    }

    /// Whether the served lane has entries.
    #[inline(always)]
    pub(crate) fn has_sorted(&self) -> bool {
        !self.lane.get().is_empty()
    }

    #[inline(always)]
    pub(crate) fn has_unsorted(&self) -> bool {
        !self.inbox.is_empty()
    }

    /// Moves one batch from a shard's inbox to this worker's lanes, and returns its size.
    #[inline(never)]
    pub(crate) fn refill_from(&self, shard: usize) -> usize {
        self.take_in(|batch| self.ready.shards[shard].inbox.pop_into(batch, BATCH))
    }

    /// Moves all that is in a shard's inbox, and returns how much. Producers are slower than
    /// this, and have only so many processors to post to.
    #[inline(never)]
    pub(crate) fn sort_inbox_of(&self, shard: usize) -> usize {
        let mut sorted = 0;
        loop {
            let count = self.refill_from(shard);
            sorted += count;
            // A short batch may have ended at a seal.
            if count < BATCH && (count == 0 || self.ready.shards[shard].inbox.is_empty()) {
                return sorted;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn sort_inbox(&self) -> usize {
        self.sort_inbox_of(self.index)
    }

    /// Moves some of `victim`'s work here, where others can take it in turn. Returns how many
    /// processors moved, or `None` if there was no work. Background lanes come last, if at all.
    pub(crate) fn steal(&self, victim: usize, takes_background: bool) -> Option<usize> {
        let (shard, groups) = (&self.ready.shards[victim], self.groups);
        let mut moved = 0;
        if shard.has_entries(groups) {
            let lanes = || shard.waiting_lanes(groups, 0);
            let unsorted = shard.inbox.len();
            let lane = lanes()
                .find(|(group, _)| !group.is_background())
                .or_else(|| lanes().next().filter(|_| takes_background && unsorted == 0));
            moved = self.take_in(|batch| match lane {
                Some((_, lane)) => {
                    (lane.ring).pop_into(batch, (lane.ring.len() + unsorted).div_ceil(2))
                }
                None => shard.inbox.pop_into(batch, unsorted.div_ceil(2)),
            });
        }
        if moved == 0 && self.ready.is_sweeping(victim) {
            return Some(self.sort_sweep_of(victim).0);
        }
        (moved > 0).then_some(moved)
    }

    #[inline(always)]
    pub(crate) fn is_sweeping(&self) -> bool {
        self.shard.sweep.is_pending(self.ready.epochs.current())
    }

    /// Claims the next slot of this shard's sweep. Also says whether that ended a pass.
    pub(crate) fn sweep(&self) -> (Swept<'a>, bool) {
        let ready = self.ready;
        let stretch = self.shard.sweep.advance(&ready.epochs, &ready.table, 1);
        let swept = stretch.slots().next();
        let swept = swept.map(|slot| ready.claim_swept(self.shard, slot));
        (swept.unwrap_or(Swept::Skipped), stretch.next == END)
    }

    /// Queues the next batch of a shard's sweep here. Returns how many processors that was, and
    /// whether it ended a pass.
    pub(crate) fn sort_sweep_of(&self, shard: usize) -> (usize, bool) {
        let (ready, shard) = (self.ready, &self.ready.shards[shard]);
        let mut moved = 0;
        for _ in 0..BATCH / SWEEP_WIDTH as usize {
            let stretch = (shard.sweep).advance(&ready.epochs, &ready.table, SWEEP_WIDTH);
            for slot in stretch.slots() {
                if let Swept::Claimed(runnable) = ready.claim_swept(shard, slot) {
                    self.push_any(runnable);
                    moved += 1;
                }
            }
            if stretch.next == END {
                return (moved, true);
            }
        }
        (moved, false)
    }

    /// The order of the listed groups.
    pub(crate) fn fair(&self) -> RefMut<'a, FairQueue> {
        self.owner.fair.borrow_mut()
    }

    #[inline(always)]
    pub(crate) fn served(&self) -> Option<GroupNumber> {
        self.served.get()
    }

    #[inline(always)]
    pub(crate) fn has_newcomer(&self) -> bool {
        self.has_newcomer.get()
    }

    /// Gives a place in this worker's order to a group that has been waiting in another shard.
    pub(crate) fn list_waiting(&self, group: GroupNumber) {
        self.list(group, false);
    }

    fn list(&self, group: GroupNumber, was_idle: bool) {
        if self.fair().list(self.groups, group, was_idle) {
            // A sleeper finds the ring through the bit and the lane, so no pop can publish those.
            self.shard.own_lane(&self.owner.key, group);
            self.shard.set_listed(&self.owner.key, group, true);
            self.debts.owe(Debt::FENCE);
            self.has_newcomer.set(true);
        }
    }

    /// Serves the first listed group of a class, if there is one. None may be served now.
    pub(crate) fn serve_next(&self, is_background: bool) -> Option<GroupNumber> {
        let group = self.fair().take_first(self.groups, is_background)?;
        self.served.set(Some(group));
        self.has_newcomer.set(false);
        (self.lane).move_to(|shard| &shard.own_lane(&self.owner.key, group).ring);
        Some(group)
    }

    /// Stops serving a group. It stays listed if it has entries here, or if `keeps` says so.
    pub(crate) fn end_service(&self, keeps: impl FnOnce(GroupNumber) -> bool) {
        let Some(group) = self.served.take() else {
            return;
        };
        self.debts.note_end_of_service();
        if self.shard.depth_of(group) > 0 || keeps(group) {
            self.fair().put_back(self.groups, group);
        } else {
            self.fair().unlist(group);
            self.shard.set_listed(&self.owner.key, group, false);
        }
    }

    /// Reorders each lane at random, but only among neighbours, so that the bound on overtaking
    /// holds. Returns how many processors are queued. For step mode.
    pub(crate) fn shuffle(&self, mut random: impl FnMut() -> u64) -> usize {
        self.sort_inbox();
        let mut queued = 0;
        for (group, lane) in self.shard.waiting_lanes(self.groups, 0) {
            let mut tickets: Vec<_> = from_fn(|| lane.ring.pop()).collect();
            for neighbours in tickets.chunks_mut(SHUFFLE_WINDOW) {
                for last in 1..neighbours.len() {
                    neighbours.swap(last, (random() % (last as u64 + 1)) as usize);
                }
            }
            queued += tickets.len();
            self.open_lane(group).extend(tickets.into_iter());
        }
        queued
    }

    /// Whether work that is not background waits for this worker. For a background run to ask.
    pub(crate) fn is_foreground_waiting(&self) -> bool {
        if self.has_unsorted() {
            self.sort_inbox();
            self.pay_debt();
        }
        self.fair().has_listed(false) || self.ready.priority.has_entries() || self.is_sweeping()
    }
}
