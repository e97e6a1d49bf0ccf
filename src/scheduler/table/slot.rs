//! A processor's place in the table, and the types that carry the right to touch it.
//!
//! **The access rule.** A slot's `carried` cell, and the processor that `boxed` points to, belong
//! to whoever holds the slot's *turn*. There is one turn, made by the call that sets `SCHEDULED`,
//! and it has one of these forms. None can be copied, and each hand-over is a release and an acquire.
//!
//! | Type | Where the processor is | Becomes |
//! |---|---|---|
//! | [`Runnable`] | In the hands of a producer or a worker | `Ticket`, `Running`, or idle |
//! | [`Ticket`] | In a queue, or reserved | `Runnable` |
//! | [`Running`] | On a worker, which alone may touch it | `Runnable`, or `Vacancy` |
//! | [`Vacancy`] | Dropped, or not yet there | `Ticket`, with a new generation |
//!
//! The one exception is a broadcast's *visit*, which has an idle processor while it lasts. That is
//! why only `broadcast::Visits` turns a `Runnable` into a `Running`.
//!
//! A `Ticket` and a `Vacancy` borrow nothing, so that they fit in 32 bits. Each stays inside the
//! queues and the registry of the scheduler that made it.

#![allow(unsafe_code)]

use std::any::{Any, TypeId};
use std::ptr::{self, NonNull};

use super::Known;
use super::state::{Finished, Post, Posted, Snapshot, State};
use super::vtable::{CACHE_LINE, TYPE_BITS, TypeNumber, Vtables};
use crate::prefetch::prefetch;
use crate::scheduler::{Context, Events, Processor};
use crate::sync::{AtomicPtr, AtomicU32, AtomicU64, Ordering, UnsafeCell};

/// No more of a processor's state is prefetched.
const MAX_PREFETCH: usize = 1024;
/// In place of an epoch and a type. No sweep finds such a slot behind.
const VACATED: u64 = u64::MAX;
const STAMP: u32 = 1 << 31;

/// Each function takes a pointer to a live `Box<P>` of the type that it was made for, held by no one else.
pub(super) struct Vtable {
    run: unsafe fn(NonNull<()>, Events, &mut Context<'_>) -> Events,
    as_any: fn(NonNull<()>) -> NonNull<dyn Any>,
    drop: unsafe fn(NonNull<()>),
    size: usize,
    pub(super) type_id: TypeId,
}

impl Vtable {
    pub(super) fn of<P: Processor>() -> Self {
        Self {
            run: |boxed, events, cx| {
                // SAFETY: the contract of `Vtable`.
                let processor = unsafe { boxed.cast::<P>().as_mut() };
                processor.run(events, cx)
            },
            as_any: |boxed| boxed.cast::<P>(),
            // SAFETY: the contract of `Vtable`.
            drop: |boxed| drop(unsafe { Box::from_raw(boxed.cast::<P>().as_ptr()) }),
            size: size_of::<P>(),
            type_id: TypeId::of::<P>(),
        }
    }
}

#[repr(C, align(32))]
pub(crate) struct Slot {
    state: State,
    /// Atomic because workers that do not hold the turn read it to prefetch. They never follow it.
    boxed: AtomicPtr<()>,
    /// The last broadcast that the occupant has received, or was registered after. Below it, the
    /// number of the processor's type.
    epoch_and_type: AtomicU64,
    /// Flags on their way to the next run with the turn itself.
    carried: UnsafeCell<Events>,
    /// A `Note`. Nothing depends on it but speed and the metrics.
    note: AtomicU32,
}

#[cfg(not(turnwheel_loom))]
const _: () = assert!(size_of::<Slot>() == 32);

// SAFETY: by the access rule, one thread at a time reaches the cell and the processor, which is `Send`.
unsafe impl Sync for Slot {}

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
    Won {
        runnable: Runnable<'a>,
        priority: bool,
    },
    Merged,
    Refused,
}

impl Slot {
    /// The bars for `is_timed`.
    pub(crate) const STAMPED_RUNS: u32 = STAMP;
    pub(crate) const ALL_RUNS: u32 = 0;

    pub(super) fn vacant() -> Self {
        Self {
            state: State::vacant(),
            boxed: AtomicPtr::new(ptr::null_mut()),
            epoch_and_type: AtomicU64::new(0),
            carried: UnsafeCell::new(Events::empty()),
            note: AtomicU32::new(0),
        }
    }

    #[inline]
    pub(crate) fn snapshot(&self) -> Snapshot {
        self.state.load()
    }

    /// See `State::attach`.
    #[inline]
    pub(super) fn attach(&self, generation: u32) -> bool {
        self.state.attach(generation)
    }

    /// See `State::set_priority`.
    pub(crate) fn set_priority(&self, generation: u32, priority: bool) -> bool {
        self.state.set_priority(generation, priority)
    }

    /// An old value only makes a sweep claim a slot for nothing. Acquire pairs with the end of a visit.
    #[inline]
    pub(crate) fn seen_epoch(&self) -> u64 {
        self.epoch_and_type.load(Ordering::Acquire) >> TYPE_BITS
    }

    #[inline]
    pub(crate) fn note(&self) -> Note {
        match self.note.load(Ordering::Relaxed) {
            0 => Note::None,
            stamp @ STAMP.. => Note::Stamp(stamp & !STAMP),
            peer => Note::Woke(peer - 1),
        }
    }

    /// Whether the next run is to be timed. One comparison serves for samples and for profiles.
    #[inline(always)]
    pub(crate) fn is_timed(&self, bar: u32) -> bool {
        self.note.load(Ordering::Relaxed) >= bar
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

    /// Whether its last occupant has been cleared away.
    pub(crate) fn is_vacated(&self) -> bool {
        self.epoch_and_type.load(Ordering::Acquire) == VACATED
    }

    pub(crate) fn has_processor(&self) -> bool {
        !self.boxed.load(Ordering::Relaxed).is_null()
    }

    #[inline(always)]
    pub(crate) fn prefetch_processor(&self, vtables: &Vtables) {
        let start = self.boxed.load(Ordering::Relaxed).cast::<u8>();
        prefetch(start);
        if vtables.has_large()
            && let Some(vtable) = vtables.get(self.epoch_and_type.load(Ordering::Relaxed))
        {
            for line in 1..vtable.size.min(MAX_PREFETCH).div_ceil(CACHE_LINE) {
                prefetch(start.wrapping_add(line * CACHE_LINE));
            }
        }
    }
}

/// A slot with its index. Only the table makes one, so the two belong together.
#[derive(Clone, Copy)]
pub(crate) struct SlotRef<'a> {
    pub(super) slot: &'a Slot,
    pub(super) index: u32,
}

impl std::ops::Deref for SlotRef<'_> {
    type Target = Slot;

    #[inline(always)]
    fn deref(&self) -> &Slot {
        self.slot
    }
}

impl<'a> SlotRef<'a> {
    #[inline(always)]
    pub(crate) fn index(self) -> u32 {
        self.index
    }

    /// See `State::claim_idle`. The turn carries no flags yet.
    #[inline(always)]
    pub(crate) fn claim_idle(self, generation: u32) -> Option<Runnable<'a>> {
        self.state.claim_idle(generation).then_some(Runnable(self))
    }

    #[inline]
    pub(crate) fn post(self, generation: u32, post: Post) -> Claim<'a> {
        match self.state.post(generation, post) {
            Posted::Enqueue { carry, priority } => {
                let mut runnable = Runnable(self);
                runnable.carry(carry);
                Claim::Won { runnable, priority }
            }
            Posted::Merged => Claim::Merged,
            Posted::Refused => Claim::Refused,
        }
    }
}

/// A processor's turn, and the duty to pass it on.
#[must_use]
pub(crate) struct Runnable<'a>(SlotRef<'a>);

impl<'a> Runnable<'a> {
    #[inline(always)]
    pub(crate) fn slot(&self) -> SlotRef<'a> {
        self.0
    }

    #[inline(always)]
    pub(crate) fn into_ticket(self) -> Ticket {
        Ticket(self.0.index)
    }

    /// Sets the flags that travel with the turn, and returns those that did.
    #[inline(always)]
    pub(crate) fn carry(&mut self, events: Events) -> Events {
        // SAFETY: the access rule; this is the turn.
        (self.0.carried).with_mut(|carried| unsafe { carried.replace(events) })
    }

    /// Goes idle, or hands the turn back if something was posted since `taken`.
    #[inline(always)]
    pub(crate) fn finish(self, taken: Snapshot) -> Option<Self> {
        match self.0.state.finish(taken) {
            Finished::Idle => None,
            Finished::Requeue => Some(self),
        }
    }
}

/// A turn in the form that a queue can hold.
#[derive(Debug)]
#[must_use]
pub(crate) struct Ticket(u32);

impl Ticket {
    #[inline(always)]
    pub(crate) fn index(&self) -> u32 {
        self.0
    }

    #[inline(always)]
    pub(super) fn known(&self) -> Known {
        // SAFETY: this is a ticket.
        unsafe { Known::new(self.0) }
    }

    #[inline(always)]
    pub(crate) fn into_raw(self) -> u32 {
        self.0
    }

    /// # Safety
    ///
    /// `index` came from [`into_raw`](Self::into_raw), which happened before, and is used once.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(index: u32) -> Self {
        Self(index)
    }

    #[inline(always)]
    pub(super) fn redeem<'a>(self, slot: &'a Slot) -> Runnable<'a> {
        let index = self.0;
        Runnable(SlotRef { slot, index })
    }
}

/// The right to touch a processor, with or without its turn.
pub(crate) struct Access<'a> {
    slot: SlotRef<'a>,
    vtables: &'a Vtables,
}

impl<'a> Access<'a> {
    /// # Safety
    ///
    /// `vtables` are those of the slot's table. The processor is the caller's alone, and its last
    /// use happened before.
    #[inline(always)]
    pub(crate) unsafe fn new(slot: SlotRef<'a>, vtables: &'a Vtables) -> Self {
        Self { slot, vtables }
    }

    #[inline(always)]
    pub(crate) fn slot(&self) -> SlotRef<'a> {
        self.slot
    }

    #[inline(always)]
    fn boxed(&self) -> Option<(NonNull<()>, &'a Vtable)> {
        let vtable = (self.vtables).get(self.slot.epoch_and_type.load(Ordering::Relaxed))?;
        let boxed = NonNull::new(self.slot.boxed.load(Ordering::Relaxed))?;
        Some((boxed, vtable))
    }

    #[inline(always)]
    pub(crate) fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        let Some((boxed, vtable)) = self.boxed() else {
            return Events::empty();
        };
        // SAFETY: `install` paired the box with this vtable. The borrow is unique, and the box
        // is alive: only `drop_processor` frees it, and then clears the pointer.
        unsafe { (vtable.run)(boxed, events, cx) }
    }

    pub(crate) fn processor(&mut self) -> Option<&mut dyn Any> {
        let (boxed, vtable) = self.boxed()?;
        // SAFETY: as in `run`; the result borrows this right.
        Some(unsafe { (vtable.as_any)(boxed).as_mut() })
    }

    /// Release pairs with `seen_epoch`: it ends a visit, and carries its writes.
    #[inline(always)]
    pub(crate) fn set_seen_epoch(&mut self, epoch: u64) {
        let word = &self.slot.epoch_and_type;
        let number = word.load(Ordering::Relaxed) % (1 << TYPE_BITS);
        word.store(epoch << TYPE_BITS | number, Ordering::Release);
    }

    /// Posts even past a stop: while this right exists, no other run can be the last.
    pub(crate) fn force(&self, post: Post) -> Option<Runnable<'a>> {
        self.slot.state.force(post).then_some(Runnable(self.slot))
    }
}

/// A turn whose processor is not being visited.
#[must_use]
pub(crate) struct Running<'a> {
    pub(crate) access: Access<'a>,
}

impl<'a> Running<'a> {
    /// # Safety
    ///
    /// `vtables` are those of the slot's table. No visit is under way, and the last happened before.
    #[inline(always)]
    pub(crate) unsafe fn new(runnable: Runnable<'a>, vtables: &'a Vtables) -> Self {
        let slot = runnable.0;
        let access = Access { slot, vtables };
        Self { access }
    }

    #[inline(always)]
    pub(crate) fn slot(&self) -> SlotRef<'a> {
        self.access.slot
    }

    /// What is pending in the word, and the flags that came with the turn.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> (Snapshot, Events) {
        let slot = self.slot();
        (slot.state.take(), Runnable(slot).carry(Events::empty()))
    }

    pub(crate) fn close(&mut self) -> Snapshot {
        self.slot().state.close()
    }

    #[inline(always)]
    pub(crate) fn end(self) -> Runnable<'a> {
        Runnable(self.slot())
    }

    /// Drops the processor, which may panic.
    pub(crate) fn drop_processor(&mut self) {
        struct ClearOnExit<'a>(SlotRef<'a>);
        impl Drop for ClearOnExit<'_> {
            fn drop(&mut self) {
                self.0.boxed.store(ptr::null_mut(), Ordering::Relaxed);
            }
        }
        let Some((boxed, vtable)) = self.access.boxed() else {
            return;
        };
        // Cleared afterwards, so that a processor stuck in its `Drop` counts as a straggler.
        let _clear = ClearOnExit(self.slot());
        // SAFETY: as in `Access::run`. The pointer is cleared before the turn can be used again.
        unsafe { (vtable.drop)(boxed) }
    }

    /// Ends the occupancy. `None` if the slot has had its last generation.
    pub(super) fn vacate(mut self) -> Option<Vacancy> {
        let (state, slot) = (self.close(), self.slot());
        debug_assert!(!slot.has_processor());
        self.end().carry(Events::empty());
        slot.set_note(Note::None);
        // Release pairs with `is_vacated`: it carries the drop.
        slot.epoch_and_type.store(VACATED, Ordering::Release);
        state.is_reusable().then_some(Vacancy(slot.index))
    }
}

/// The right to occupy an empty slot. Made by `vacate`, and by the table for each new slot.
pub(super) struct Vacancy(pub(super) u32);

impl Vacancy {
    /// Starts the slot's next generation.
    pub(super) fn occupy(self, slot: &Slot, epoch: u64) -> (Reserved, u32) {
        (slot.epoch_and_type).store(epoch << TYPE_BITS, Ordering::Relaxed);
        (Reserved(Ticket(self.0)), slot.state.occupy())
    }
}

/// The turn of a slot that has no processor yet. It has never been idle, and so never visited.
#[derive(Debug)]
#[must_use]
pub(crate) struct Reserved(pub(super) Ticket);

impl Reserved {
    pub(super) fn into_running<'a>(self, slot: &'a Slot, vtables: &'a Vtables) -> Running<'a> {
        // SAFETY: the table passes its own vtables, and a reserved slot has had no visit.
        unsafe { Running::new(self.0.redeem(slot), vtables) }
    }

    pub(super) fn install<'a, P: Processor>(
        self,
        slot: &'a Slot,
        processor: P,
        of: &TypeNumber<'_, P>,
    ) -> Runnable<'a> {
        let word = slot.seen_epoch() << TYPE_BITS | of.number;
        slot.epoch_and_type.store(word, Ordering::Relaxed);
        let boxed = Box::into_raw(Box::new(processor));
        slot.boxed.store(boxed.cast(), Ordering::Relaxed);
        self.0.redeem(slot)
    }
}
