//! Running an idle processor for a broadcast without taking its turn.
//!
//! A turn costs two read-modify-writes, to gain it and to give it up. A *visit* costs one fence.
//! Only a shard's own worker visits, and only a processor that is behind the epoch:
//!
//! 1. The visitor names the slot in `visiting`, fences, and runs it only if its word is idle. It
//!    moves the slot's epoch on after the run.
//! 2. The holder of a turn gained it by a `SeqCst` CAS on that word. If it finds the slot behind
//!    the epoch, it looks at `visiting` before it touches the processor.
//!
//! If the fence came first, the holder sees the epoch that the visitor read before it, or a later
//! one. So it finds the slot behind and named, or else acquires the end of the visit. If the CAS
//! came first, the visitor finds the word busy, or else acquires that holder's `finish` and, reading
//! the slot's epoch after the word, sees what it delivered.
//!
//! A holder that does find the slot named leaves its turn in `deferred` and looks again; the visitor
//! moves `visiting` on, fences, and looks at `deferred`. One of them sees the other.
//! See the `visit` models.

#![allow(unsafe_code)]

use super::kinds::Kinds;
use super::post::is_sampled;
use super::prefetch::prefetch;
use super::seat::{PREFETCHES, SLOT_LOOKAHEAD, Seat};
use super::slot::{Slot, Turn};
use super::state::{Post, Snapshot};
use super::sweep::Bookmark;
use crate::scheduler::{Context, Events};
use crate::sync::{AtomicU32, Ordering, fence};

const NONE: u32 = u32::MAX;
/// How many slots beyond the prefetched processor a round prefetches the slots themselves.
const SWEEP_LOOKAHEAD: usize = 64;

/// **The access rule.** `deferred` is a queue of one: it holds an index from `Turn::into_index`,
/// which belongs to whoever replaces it.
pub(crate) struct Visits {
    visiting: AtomicU32,
    deferred: AtomicU32,
}

impl Visits {
    pub(crate) fn new() -> Self {
        Self {
            visiting: AtomicU32::new(NONE),
            deferred: AtomicU32::new(NONE),
        }
    }
}

/// A series of visits to processors that have all seen epoch `from`, to bring them to `to`.
/// It must be ended before the worker runs any other user code.
#[must_use]
pub(crate) struct Round<'s, 'a> {
    seat: &'s Seat<'a>,
    bookmark: Bookmark<'a>,
    from: u64,
    to: u64,
}

/// The right to run one processor once. It borrows the round, so the slot stays named meanwhile.
#[must_use]
pub(crate) struct Visit<'r, 's, 'a> {
    round: &'r mut Round<'s, 'a>,
    pub(crate) slot: &'a Slot,
    pub(crate) index: u32,
    pub(crate) state: Snapshot,
}

impl<'a> Seat<'a> {
    /// `None` unless `to` is the present epoch and `from` is behind it, as the protocol needs.
    #[inline(always)]
    pub(crate) fn start_round(&self, from: u64, to: u64) -> Option<Round<'_, 'a>> {
        (from < to && to == self.ready.broadcasts.epoch()).then(|| Round {
            seat: self,
            bookmark: self.shard.sweep.bookmark(&self.ready.table),
            from,
            to,
        })
    }

    /// Hands the turn back if its processor may be touched. Otherwise the turn has been passed on,
    /// and the caller owes a wake-up.
    #[inline(always)]
    pub(crate) fn unless_visited<'t>(&self, turn: Turn<'t>) -> Option<Turn<'t>> {
        if self.ready.broadcasts.epoch() == turn.slot().seen_epoch() {
            return Some(turn);
        }
        let visits = &self.ready.shards[self.ready.table.home(turn.index())].visits;
        if visits.visiting.load(Ordering::SeqCst) != turn.index() {
            return Some(turn);
        }
        self.defer(visits, turn);
        None
    }

    #[cold]
    fn defer(&self, visits: &Visits, turn: Turn<'_>) {
        let replace = |old, new| {
            let result =
                visits
                    .deferred
                    .compare_exchange(old, new, Ordering::SeqCst, Ordering::Relaxed);
            result.is_ok()
        };
        let index = turn.into_index();
        if replace(NONE, index)
            && (visits.visiting.load(Ordering::SeqCst) == index || !replace(index, NONE))
        {
            return;
        }
        // SAFETY: the index never went into `deferred`, or has been taken out again.
        unsafe { self.requeue(index) };
    }

    /// # Safety
    ///
    /// `index` came from `into_index`, and is the caller's.
    unsafe fn requeue(&self, index: u32) {
        // SAFETY: the caller's promise is as good as a pop.
        if let Some(turn) = unsafe { self.ready.resume_popped(index) } {
            let priority = turn.slot().snapshot().is_priority();
            self.push(turn, priority);
        }
    }
}

impl<'s, 'a> Round<'s, 'a> {
    /// The next slot of the sweep, if it is the common case. Otherwise the sweep stays where it is.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Option<Visit<'_, 's, 'a>> {
        let Seat { ready, shard, .. } = *self.seat;
        let (index, slot) = shard.sweep.peek(&self.bookmark)?;
        if PREFETCHES && let Some(slot) = self.bookmark.slots.get(SLOT_LOOKAHEAD as usize) {
            slot.prefetch_processor();
            prefetch(std::ptr::from_ref(slot).wrapping_add(SWEEP_LOOKAHEAD));
        }
        // A slot named in vain would cost a fence, and might send a turn to the back of the queue.
        let is_due = slot.snapshot().is_idle_and_ordinary() && slot.seen_epoch() == self.from;
        if !is_due || is_sampled(self.to.wrapping_add(u64::from(index))) {
            return None;
        }
        // Release, as this also ends the visit before.
        shard.visits.visiting.store(index, Ordering::Release);
        fence(Ordering::SeqCst);
        let state = slot.snapshot();
        let is_common = state.is_idle_and_ordinary()
            && slot.seen_epoch() == self.from
            && ready.broadcasts.epoch() == self.to
            && shard.visits.deferred.load(Ordering::Relaxed) == NONE;
        if !is_common {
            return None;
        }
        shard.sweep.pass(&mut self.bookmark);
        Some(Visit {
            round: self,
            slot,
            index,
            state,
        })
    }

    /// Says whether that queued a turn, for which the caller owes a wake-up.
    pub(crate) fn end(self) -> bool {
        let Visits { visiting, deferred } = &*self.seat.shard.visits;
        if visiting.load(Ordering::Relaxed) == NONE {
            return false;
        }
        visiting.store(NONE, Ordering::Release);
        fence(Ordering::SeqCst);
        if deferred.load(Ordering::Relaxed) == NONE {
            return false;
        }
        let index = deferred.swap(NONE, Ordering::Acquire);
        if index != NONE {
            // SAFETY: the access rule.
            unsafe { self.seat.requeue(index) };
        }
        index != NONE
    }
}

impl Visit<'_, '_, '_> {
    #[inline(always)]
    pub(crate) fn run(&mut self, kinds: &Kinds, events: Events, cx: &mut Context<'_>) -> Events {
        // SAFETY: the protocol above keeps the holder of any turn away from the processor.
        unsafe { self.slot.run(kinds, events, cx) }
    }

    /// Posts what the run left, even past a stop, whose last run cannot have begun. The caller
    /// owes a wake-up.
    #[cold]
    pub(crate) fn leave(&self, post: Post) {
        if let Some(turn) = self.slot.force(self.index, post) {
            self.round.seat.push(turn, false);
        }
    }

    #[inline(always)]
    pub(crate) fn end(self) {
        self.slot.set_seen_epoch(self.round.to);
    }
}
