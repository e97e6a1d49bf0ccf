//! A processor's place in the table, and the right to run it.
//!
//! **The access rule.** A slot's `carried` cell, and the processor that `boxed` points to, belong
//! to whoever holds the slot's [`Turn`]. There is at most one: a `Turn` is made only by the call
//! that sets `SCHEDULED`, and ends only by clearing it, by vacating the slot, or by turning into
//! an index from which exactly one `Turn` is made again. Each hand-over is a release and an acquire.

#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::{self, NonNull};

use super::prefetch::prefetch;
use super::state::{Finished, Post, Posted, Snapshot, State};
use crate::scheduler::sync::{AtomicPtr, AtomicU32, AtomicU64, Ordering, UnsafeCell};
use crate::scheduler::{Context, Events, Processor};

#[repr(C, align(32))]
pub(crate) struct Slot {
    state: State,
    /// Atomic because workers that do not hold the turn read it to prefetch. They never follow it.
    boxed: AtomicPtr<Header>,
    /// The last broadcast that the occupant has received, or was registered after.
    seen_epoch: AtomicU64,
    /// Flags on their way to the next run with the turn itself.
    carried: UnsafeCell<Events>,
    /// When a sampled turn was queued; zero for the rest.
    stamp: AtomicU32,
}

#[cfg(not(turnwheel_loom))]
const _: () = assert!(size_of::<Slot>() == 32);

// SAFETY: by the access rule, one thread at a time reaches the cell and the processor, which is `Send`.
unsafe impl Sync for Slot {}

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
            seen_epoch: AtomicU64::new(0),
            carried: UnsafeCell::new(Events::empty()),
            stamp: AtomicU32::new(0),
        }
    }

    #[inline]
    pub(crate) fn snapshot(&self) -> Snapshot {
        self.state.load()
    }

    /// An old value only makes a sweep visit a slot for nothing.
    #[inline]
    pub(crate) fn seen_epoch(&self) -> u64 {
        self.seen_epoch.load(Ordering::Relaxed)
    }

    pub(crate) fn has_processor(&self) -> bool {
        !self.boxed.load(Ordering::Relaxed).is_null()
    }

    #[inline]
    pub(crate) fn prefetch_processor(&self) {
        prefetch(self.boxed.load(Ordering::Relaxed));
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

    /// Starts the slot's next generation.
    ///
    /// # Safety
    ///
    /// The slot is new, or [`Turn::vacate`] has happened before, and no one else occupies it.
    pub(crate) unsafe fn occupy(&self, index: u32, priority: bool, epoch: u64) -> Turn<'_> {
        self.seen_epoch.store(epoch, Ordering::Relaxed);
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

impl Turn<'_> {
    #[inline]
    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    #[inline]
    pub(crate) fn slot(&self) -> &Slot {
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
    pub(crate) fn set_seen_epoch(&mut self, epoch: u64) {
        self.slot.seen_epoch.store(epoch, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn stamp(&self) -> u32 {
        self.slot.stamp.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn set_stamp(&mut self, stamp: u32) {
        self.slot.stamp.store(stamp, Ordering::Relaxed);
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

    pub(crate) fn install<P: Processor>(&mut self, processor: P) {
        let header = Header {
            vtable: Boxed::<P>::VTABLE,
        };
        let boxed = Box::into_raw(Box::new(Boxed { header, processor }));
        self.slot.boxed.store(boxed.cast(), Ordering::Relaxed);
    }

    #[inline]
    fn header(&self) -> Option<(NonNull<Header>, &'static VTable)> {
        let header = NonNull::new(self.slot.boxed.load(Ordering::Relaxed))?;
        // SAFETY: the access rule; only the holder of the turn frees the box, and clears the pointer.
        Some((header, unsafe { header.as_ref() }.vtable))
    }

    #[inline]
    pub(crate) fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        let Some((header, vtable)) = self.header() else {
            return Events::empty();
        };
        // SAFETY: the vtable is that of the box, and the access rule makes the borrow unique.
        unsafe { (vtable.run)(header, events, cx) }
    }

    pub(crate) fn processor(&mut self) -> Option<&mut dyn Any> {
        let (header, vtable) = self.header()?;
        // SAFETY: as in `run`; the result borrows the turn.
        Some(unsafe { &mut *(vtable.as_any)(header) })
    }

    /// Drops the processor, which may panic.
    pub(crate) fn drop_processor(&mut self) {
        struct ClearOnExit<'a>(&'a Slot);
        impl Drop for ClearOnExit<'_> {
            fn drop(&mut self) {
                self.0.boxed.store(ptr::null_mut(), Ordering::Relaxed);
            }
        }
        let Some((header, vtable)) = self.header() else {
            return;
        };
        // Cleared afterwards, so that a processor stuck in its `Drop` counts as a straggler.
        let _clear = ClearOnExit(self.slot);
        // SAFETY: as in `run`. The pointer is cleared before the turn can be used again.
        unsafe { (vtable.drop)(header) }
    }

    /// Ends the occupancy, and returns the index if the slot may be occupied again.
    pub(crate) fn vacate(mut self) -> Option<u32> {
        self.close();
        self.carry(Events::empty());
        self.set_stamp(0);
        self.slot.snapshot().is_reusable().then_some(self.index)
    }
}

/// A processor behind a thin pointer, which unlike `Box<dyn Processor>` fits in one atomic.
#[repr(C)]
struct Boxed<P> {
    header: Header,
    processor: P,
}

struct Header {
    vtable: &'static VTable,
}

/// Each function takes a pointer to the live `Boxed<P>` that it was made for, held by no one else.
struct VTable {
    run: unsafe fn(NonNull<Header>, Events, &mut Context<'_>) -> Events,
    as_any: unsafe fn(NonNull<Header>) -> *mut dyn Any,
    drop: unsafe fn(NonNull<Header>),
}

impl<P: Processor> Boxed<P> {
    const VTABLE: &'static VTable = &VTable {
        run: |header, events, cx| {
            // SAFETY: the contract of `VTable`; `repr(C)` puts the header first.
            let boxed = unsafe { header.cast::<Self>().as_mut() };
            boxed.processor.run(events, cx)
        },
        // SAFETY: as above.
        as_any: |header| unsafe { &raw mut (*header.cast::<Self>().as_ptr()).processor },
        // SAFETY: as above; `install` made the pointer from a `Box<Self>`.
        drop: |header| drop(unsafe { Box::from_raw(header.cast::<Self>().as_ptr()) }),
    };
}
