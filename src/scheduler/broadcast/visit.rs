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

use super::sweep::Bookmark;
use super::{Epochs, Sweep};
use crate::prefetch::prefetch;
use crate::scheduler::table::{Access, Post, Runnable, Running, SlotRef, Snapshot, Table, Ticket};
use crate::scheduler::{Context, Events};
use crate::sync::{AtomicU32, Ordering, fence};

const NONE: u32 = u32::MAX;
/// How many slots ahead a round prefetches processors, and how many beyond that the slots themselves.
const PROCESSOR_LOOKAHEAD: usize = 24;
const SLOT_LOOKAHEAD: usize = 64;

/// **The access rule.** `deferred` is a queue of one: it holds a raw ticket, which belongs to
/// whoever replaces it.
pub(crate) struct Visits {
    visiting: AtomicU32,
    deferred: AtomicU32,
}

/// The right to visit the processors of one shard.
pub(crate) struct VisitorKey(());

/// What became of a turn that was about to run.
#[must_use]
pub(crate) enum Entry<'a> {
    Granted(Running<'a>),
    /// The processor is being visited. The turn is the visitor's to queue, or else still the caller's.
    Deferred(Option<Runnable<'a>>),
}

impl Visits {
    pub(crate) fn new() -> (Self, VisitorKey) {
        let (visiting, deferred) = (AtomicU32::new(NONE), AtomicU32::new(NONE));
        (Self { visiting, deferred }, VisitorKey(()))
    }

    /// Step 2. `of_shard` finds a shard's `Visits`, and the turn is one of `table`'s.
    #[inline(always)]
    pub(crate) fn enter<'a>(
        runnable: Runnable<'a>,
        table: &'a Table,
        epochs: &Epochs,
        of_shard: impl FnOnce(usize) -> &'a Self,
    ) -> Entry<'a> {
        let slot = runnable.slot();
        if epochs.current() != slot.seen_epoch() {
            let visits = of_shard(table.home(slot.index()));
            if visits.visiting.load(Ordering::SeqCst) == slot.index() {
                let kept = visits.defer(runnable.into_ticket());
                return Entry::Deferred(kept.map(|ticket| table.redeem(ticket)));
            }
        }
        // SAFETY: the protocol above shows that no visit is under way.
        Entry::Granted(unsafe { Running::new(runnable, &table.vtables) })
    }

    #[cold]
    fn defer(&self, ticket: Ticket) -> Option<Ticket> {
        let replace = |old, new| {
            (self.deferred)
                .compare_exchange(old, new, Ordering::SeqCst, Ordering::Relaxed)
                .is_ok()
        };
        let index = ticket.into_raw();
        let is_left = replace(NONE, index)
            && (self.visiting.load(Ordering::SeqCst) == index || !replace(index, NONE));
        // SAFETY: the access rule; it never went into `deferred`, or has been taken out again.
        (!is_left).then(|| unsafe { Ticket::from_raw(index) })
    }

    /// `None` unless `to` is the present epoch and `from` is behind it, as the protocol needs.
    /// The key and the sweep are those of this shard.
    #[inline(always)]
    pub(crate) fn start_round<'a>(
        &'a self,
        key: &'a mut VisitorKey,
        sweep: &'a Sweep,
        table: &'a Table,
        epochs: &'a Epochs,
        (from, to): (u64, u64),
    ) -> Option<Round<'a>> {
        (from < to && to == epochs.current()).then(|| Round {
            _key: key,
            visits: self,
            sweep,
            table,
            epochs,
            bookmark: sweep.bookmark(table),
            from,
            to,
        })
    }
}

/// A series of visits to processors that have all seen epoch `from`, to bring them to `to`.
/// It must be ended before the worker runs any other user code.
#[must_use]
pub(crate) struct Round<'a> {
    _key: &'a mut VisitorKey,
    visits: &'a Visits,
    sweep: &'a Sweep,
    table: &'a Table,
    epochs: &'a Epochs,
    bookmark: Bookmark<'a>,
    from: u64,
    to: u64,
}

impl<'a> Round<'a> {
    /// The next slot of the sweep, if it is the common case and `declines` lets it be. Otherwise
    /// the sweep stays where it is.
    #[inline(always)]
    pub(crate) fn next(&mut self, declines: impl FnOnce(u32) -> bool) -> Option<Visit<'_>> {
        let (slot, after) = self.sweep.peek(&self.bookmark)?;
        if let Some(ahead) = after.slots.get(PROCESSOR_LOOKAHEAD) {
            ahead.prefetch_processor(&self.table.vtables);
            prefetch(std::ptr::from_ref(ahead).wrapping_add(SLOT_LOOKAHEAD));
        }
        // A slot named in vain would cost a fence, and might send a turn to the back of the queue.
        let is_due = slot.snapshot().is_idle_and_ordinary() && slot.seen_epoch() == self.from;
        if !is_due || declines(slot.index()) {
            return None;
        }
        // Release, as this also ends the visit before.
        self.visits.visiting.store(slot.index(), Ordering::Release);
        fence(Ordering::SeqCst);
        let state = slot.snapshot();
        let is_common = state.is_idle_and_ordinary()
            && slot.seen_epoch() == self.from
            && self.epochs.current() == self.to
            && self.visits.deferred.load(Ordering::Relaxed) == NONE;
        if !is_common {
            return None;
        }
        self.sweep.move_to(&after);
        self.bookmark = after;
        // SAFETY: the protocol above keeps the holder of any turn away from the processor while
        // the slot is named, and the visit borrows the round.
        let access = unsafe { Access::new(slot, &self.table.vtables) };
        let epoch = self.to;
        Some(Visit {
            access,
            state,
            epoch,
        })
    }

    /// Returns a turn that was deferred, for the caller to queue.
    #[must_use]
    pub(crate) fn end(self) -> Option<Runnable<'a>> {
        let Visits { visiting, deferred } = self.visits;
        if visiting.load(Ordering::Relaxed) == NONE {
            return None;
        }
        visiting.store(NONE, Ordering::Release);
        fence(Ordering::SeqCst);
        if deferred.load(Ordering::Relaxed) == NONE {
            return None;
        }
        let index = deferred.swap(NONE, Ordering::Acquire);
        // SAFETY: the access rule.
        (index != NONE).then(|| self.table.redeem(unsafe { Ticket::from_raw(index) }))
    }
}

/// The right to run one processor once.
#[must_use]
pub(crate) struct Visit<'r> {
    access: Access<'r>,
    pub(crate) state: Snapshot,
    epoch: u64,
}

impl<'r> Visit<'r> {
    #[inline(always)]
    pub(crate) fn slot(&self) -> SlotRef<'r> {
        self.access.slot()
    }

    #[inline(always)]
    pub(crate) fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        self.access.run(events, cx)
    }

    /// Posts what the run left, and returns the turn if that gained it.
    #[cold]
    pub(crate) fn leave(&self, post: Post) -> Option<Runnable<'r>> {
        self.access.force(post)
    }

    #[inline(always)]
    pub(crate) fn end(mut self) {
        self.access.set_seen_epoch(self.epoch);
    }
}
