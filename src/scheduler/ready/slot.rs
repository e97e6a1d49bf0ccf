//! A processor's place in the table, and the right to run it.
//!
//! **The access rule.** A slot's `carried` cell, and the processor that `boxed` points to, belong
//! to whoever holds the slot's [`Turn`]. There is at most one: a `Turn` is made only by the call
//! that sets `SCHEDULED`, and ends only by clearing it, by vacating the slot, or by turning into
//! an index from which exactly one `Turn` is made again. Each hand-over is a release and an acquire.
//! The one exception is a [`Visit`](super::Visit), which has the processor while it lasts; a worker
//! checks for one before it touches the processor.

#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::{self, NonNull};

use super::kinds::{KIND_BITS, Kind, Kinds, Methods};
use super::prefetch::prefetch;
use super::state::{Finished, Post, Posted, Snapshot, State};
use crate::scheduler::{Context, Events, Processor};
use crate::sync::{AtomicPtr, AtomicU32, AtomicU64, Ordering, UnsafeCell};

#[repr(C, align(32))]
pub(crate) struct Slot {
    state: State,
    /// Atomic because workers that do not hold the turn read it to prefetch. They never follow it.
    boxed: AtomicPtr<()>,
    /// The last broadcast that the occupant has received, or was registered after. Below it, the
    /// number of the processor's type.
    epoch_and_kind: AtomicU64,
    /// Flags on their way to the next run with the turn itself.
    carried: UnsafeCell<Events>,
    /// A `Note`. Nothing depends on it but speed and the metrics.
    note: AtomicU32,
}

#[cfg(not(turnwheel_loom))]
const _: () = assert!(size_of::<Slot>() == 32);

// SAFETY: by the access rule, one thread at a time reaches the cell and the processor, which is `Send`.
unsafe impl Sync for Slot {}

const STAMP: u32 = 1 << 31;

/// What a slot remembers for its next run.
#[derive(Clone, Copy)]
pub(crate) enum Note {
    None,
    /// The run is sampled, and became ready at this time.
    Stamp(u32),
    /// The last run woke the processor with this index.
    Woke(u32),
}

/// The outcome of a post.
#[must_use]
pub(crate) enum Claim<'a> {
    Won { turn: Turn<'a>, priority: bool },
    Merged,
    Refused,
}

impl Slot {
    pub(crate) fn vacant() -> Self {
        Self {
            state: State::vacant(),
            boxed: AtomicPtr::new(ptr::null_mut()),
            epoch_and_kind: AtomicU64::new(0),
            carried: UnsafeCell::new(Events::empty()),
            note: AtomicU32::new(0),
        }
    }

    #[inline]
    pub(crate) fn snapshot(&self) -> Snapshot {
        self.state.load()
    }

    /// An old value only makes a sweep claim a slot for nothing. Acquire pairs with the end of a visit.
    #[inline]
    pub(crate) fn seen_epoch(&self) -> u64 {
        self.epoch_and_kind.load(Ordering::Acquire) >> KIND_BITS
    }

    /// For the holder of the turn, or a visitor.
    #[inline]
    pub(crate) fn set_seen_epoch(&self, epoch: u64) {
        let kind = self.epoch_and_kind.load(Ordering::Relaxed) % (1 << KIND_BITS);
        self.epoch_and_kind
            .store(epoch << KIND_BITS | kind, Ordering::Release);
    }

    #[inline]
    pub(crate) fn note(&self) -> Note {
        match self.note.load(Ordering::Relaxed) {
            0 => Note::None,
            stamp @ STAMP.. => Note::Stamp(stamp & !STAMP),
            peer => Note::Woke(peer - 1),
        }
    }

    #[inline]
    pub(crate) fn set_note(&self, note: Note) {
        let bits = match note {
            Note::None => 0,
            Note::Stamp(stamp) => stamp | STAMP,
            Note::Woke(peer) => peer + 1,
        };
        self.note.store(bits, Ordering::Relaxed);
    }

    pub(crate) fn has_processor(&self) -> bool {
        !self.boxed.load(Ordering::Relaxed).is_null()
    }

    #[inline]
    pub(crate) fn prefetch_processor(&self) {
        prefetch(self.boxed.load(Ordering::Relaxed));
    }

    /// See `State::claim_idle`. The turn carries no flags yet.
    #[inline(always)]
    pub(crate) fn claim_idle(&self, index: u32, generation: u32) -> Option<Turn<'_>> {
        self.state
            .claim_idle(generation)
            .then_some(Turn { slot: self, index })
    }

    #[inline]
    pub(crate) fn post(&self, index: u32, generation: u32, post: Post) -> Claim<'_> {
        match self.state.post(generation, post) {
            Posted::Enqueue { carry, priority } => {
                let mut turn = Turn { slot: self, index };
                turn.carry(carry);
                Claim::Won { turn, priority }
            }
            Posted::Merged => Claim::Merged,
            Posted::Refused => Claim::Refused,
        }
    }

    pub(super) fn force(&self, index: u32, post: Post) -> Option<Turn<'_>> {
        self.state.force(post).then_some(Turn { slot: self, index })
    }

    #[inline]
    fn boxed<'k>(&self, kinds: &'k Kinds) -> Option<(NonNull<()>, &'k Methods)> {
        let methods = kinds.methods(self.epoch_and_kind.load(Ordering::Relaxed))?;
        Some((NonNull::new(self.boxed.load(Ordering::Relaxed))?, methods))
    }

    /// # Safety
    ///
    /// The caller has the processor, by the access rule.
    #[inline]
    pub(super) unsafe fn run(&self, kinds: &Kinds, events: Events, cx: &mut Context<'_>) -> Events {
        let Some((boxed, methods)) = self.boxed(kinds) else {
            return Events::empty();
        };
        // SAFETY: `install` paired the box with these methods. The borrow is unique, and the box
        // is alive: only the turn frees it, and then clears the pointer.
        unsafe { (methods.run)(boxed, events, cx) }
    }

    /// Starts the slot's next generation.
    ///
    /// # Safety
    ///
    /// The slot is new, or [`Turn::vacate`] has happened before, and no one else occupies it.
    pub(crate) unsafe fn occupy(&self, index: u32, priority: bool, epoch: u64) -> Turn<'_> {
        self.epoch_and_kind
            .store(epoch << KIND_BITS, Ordering::Relaxed);
        self.state.occupy(priority);
        Turn { slot: self, index }
    }

    /// Picks a turn up again.
    ///
    /// # Safety
    ///
    /// `index` came from [`Turn::into_index`] on this slot, which happened before, and is used once.
    #[inline]
    pub(crate) unsafe fn resume(&self, index: u32) -> Turn<'_> {
        Turn { slot: self, index }
    }
}

/// The right to run one processor, and the duty to pass that right on.
#[must_use]
pub(crate) struct Turn<'a> {
    slot: &'a Slot,
    index: u32,
}

impl<'a> Turn<'a> {
    #[inline]
    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    #[inline]
    pub(crate) fn slot(&self) -> &'a Slot {
        self.slot
    }

    #[inline]
    pub(crate) fn into_index(self) -> u32 {
        self.index
    }

    /// Sets the flags that travel with the turn, and returns those that did.
    #[inline]
    pub(crate) fn carry(&mut self, events: Events) -> Events {
        // SAFETY: the access rule; this is the turn.
        self.slot
            .carried
            .with_mut(|carried| unsafe { carried.replace(events) })
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Snapshot {
        self.slot.state.take()
    }

    #[inline]
    pub(crate) fn set_stamp(&mut self, stamp: u32) {
        self.slot.set_note(Note::Stamp(stamp));
    }

    pub(crate) fn close(&mut self) {
        self.slot.state.close();
    }

    /// Goes idle, or hands the turn back if something was posted since `taken`.
    #[inline]
    pub(crate) fn finish(self, taken: Snapshot) -> Option<Self> {
        match self.slot.state.finish(taken) {
            Finished::Idle => None,
            Finished::Requeue => Some(self),
        }
    }

    /// `kind` must come from the `Kinds` that the calls below are given: those of the slot's scheduler.
    pub(super) fn install<P: Processor>(&mut self, processor: P, kind: Kind<P>) {
        let word = self.slot.seen_epoch() << KIND_BITS | kind.number();
        self.slot.epoch_and_kind.store(word, Ordering::Relaxed);
        self.slot
            .boxed
            .store(Box::into_raw(Box::new(processor)).cast(), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn run(&mut self, kinds: &Kinds, events: Events, cx: &mut Context<'_>) -> Events {
        // SAFETY: the access rule; this is the turn.
        unsafe { self.slot.run(kinds, events, cx) }
    }

    pub(crate) fn processor(&mut self, kinds: &Kinds) -> Option<&mut dyn Any> {
        let (boxed, methods) = self.slot.boxed(kinds)?;
        // SAFETY: as in `Slot::run`; the result borrows the turn.
        Some(unsafe { (methods.as_any)(boxed).as_mut() })
    }

    /// Drops the processor, which may panic.
    pub(crate) fn drop_processor(&mut self, kinds: &Kinds) {
        struct ClearOnExit<'a>(&'a Slot);
        impl Drop for ClearOnExit<'_> {
            fn drop(&mut self) {
                self.0.boxed.store(ptr::null_mut(), Ordering::Relaxed);
            }
        }
        let Some((boxed, methods)) = self.slot.boxed(kinds) else {
            return;
        };
        // Cleared afterwards, so that a processor stuck in its `Drop` counts as a straggler.
        let _clear = ClearOnExit(self.slot);
        // SAFETY: as in `Slot::run`. The pointer is cleared before the turn can be used again.
        unsafe { (methods.drop)(boxed) }
    }

    /// Ends the occupancy, and returns the index if the slot may be occupied again.
    pub(crate) fn vacate(mut self) -> Option<u32> {
        self.close();
        self.carry(Events::empty());
        self.slot.set_note(Note::None);
        self.slot.snapshot().is_reusable().then_some(self.index)
    }
}
