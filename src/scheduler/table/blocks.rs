//! The storage of the slots, and finding one by its index.

#![allow(unsafe_code)]

use super::slot::{Slot, SlotRef};
use crate::scheduler::raw::OnceBox;
use crate::sync::sized;

/// The indices set aside for a block.
pub(crate) const BLOCK_STRIDE: u32 = sized(4096, 4);
/// One short, so that an allocator that pads for alignment still fits the block in 128 KiB.
pub(super) const BLOCK_SLOTS: u32 = BLOCK_STRIDE - 1;

/// The index of a slot that has been queued, and so exists. Like a ticket, it stays with the
/// scheduler that made it.
#[derive(Clone, Copy)]
pub(crate) struct Known(u32);

impl Known {
    /// # Safety
    ///
    /// `index` is that of a ticket, whose making happened before.
    #[inline(always)]
    pub(crate) unsafe fn new(index: u32) -> Self {
        Self(index)
    }
}

pub(super) struct Blocks(Box<[OnceBox<[Slot; BLOCK_SLOTS as usize]>]>);

impl Blocks {
    pub(super) fn new(count: usize) -> Self {
        Self((0..count).map(|_| OnceBox::default()).collect())
    }

    pub(super) fn allocate(&self, number: usize) -> Option<()> {
        let slots: Box<[Slot]> = (0..BLOCK_SLOTS).map(|_| Slot::vacant()).collect();
        let slots = slots.try_into().ok()?;
        self.0.get(number)?.get_or_init(|| slots);
        Some(())
    }

    /// The slots of the block that holds this index.
    #[inline(always)]
    pub(super) fn around(&self, index: u32) -> Option<&[Slot; BLOCK_SLOTS as usize]> {
        self.0.get((index / BLOCK_STRIDE) as usize)?.get()
    }

    #[inline(always)]
    pub(super) fn get(&self, index: u32) -> Option<SlotRef<'_>> {
        let slot = self.around(index)?.get((index % BLOCK_STRIDE) as usize)?;
        Some(SlotRef { slot, index })
    }

    /// A worker does this three times for each run, so it checks nothing.
    #[inline(always)]
    pub(super) fn known(&self, Known(index): Known) -> SlotRef<'_> {
        // SAFETY: a ticket is made only for a slot of an allocated block, and blocks stay.
        let slot = unsafe {
            let block = self.0.get_unchecked((index / BLOCK_STRIDE) as usize);
            (block.get_unchecked()).get_unchecked((index % BLOCK_STRIDE) as usize)
        };
        SlotRef { slot, index }
    }
}
