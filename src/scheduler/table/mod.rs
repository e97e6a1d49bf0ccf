//! What a processor is: a slot with a state word, in a table that never moves.
//!
//! Slots come in blocks. A block belongs to one shard, so that workers share no cache lines, and a
//! shard's blocks form a chain for broadcasts to sweep. A bitmap says which slots are occupied, so
//! that a sweep spends nothing on processors that have gone.

mod blocks;
mod column;
mod registry;
mod slot;
mod state;
mod vtable;

use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use self::blocks::{BLOCK_SLOTS, Blocks};
use self::vtable::{TypeNumber, Vtables};
use super::bits::ones;
use super::raw::OnceBox;
use super::{Error, Processor, ProcessorId};
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, Ordering, sized};

pub(crate) use self::blocks::{BLOCK_STRIDE, Known};
pub(crate) use self::column::Column;
pub(crate) use self::registry::{Departure, Registry};
pub(crate) use self::slot::{
    Access, Claim, Note, Reserved, Runnable, Running, Slot, SlotRef, Ticket,
};
pub(crate) use self::state::{Post, Snapshot};

const BITMAP_WORDS: usize = BLOCK_STRIDE.div_ceil(u64::BITS) as usize;
/// Indices take this many bits.
pub(crate) const INDEX_BITS: u32 = 28;
/// Ends a chain; never the index of a slot.
pub(crate) const END: u32 = (1 << INDEX_BITS) - 1;
/// Leaves indices over for the unfilled block of each shard.
pub(crate) const MAX_PROCESSORS: usize = 1 << (INDEX_BITS - 1);
/// To replace slots that have had their last generation: 4 × 10¹² registrations, whatever the limit.
const SPARE_BLOCKS: usize = sized(1024, 0) as usize;

/// What is known of a block of slots.
struct Block {
    /// Written under the lock of the shard's free list.
    occupied: OnceBox<[AtomicU64; BITMAP_WORDS]>,
    /// Relaxed: set before the slots are allocated, which publishes it.
    shard: AtomicU32,
    /// The first index of the shard's next block.
    next: AtomicU32,
}

pub(crate) struct Table {
    /// Tells this scheduler's IDs from those of others.
    pub(crate) tag: u32,
    slots: Blocks,
    blocks: Box<[Block]>,
    blocks_taken: AtomicUsize,
    /// The first index of each shard's chain.
    firsts: Box<[AtomicU32]>,
    pub(crate) vtables: Vtables,
    /// Relaxed: written before the `STOPPED` that it explains.
    is_closed: AtomicBool,
}

/// Up to 64 occupied slots that lie close together, and the index that follows them in the chain.
pub(crate) struct Stretch<'a> {
    start: u32,
    /// From `start` to the end of its block.
    slots: &'a [Slot],
    occupied: u64,
    pub(crate) next: u32,
}

impl<'a> Stretch<'a> {
    pub(crate) const NONE: Self = Self {
        start: END,
        slots: &[],
        occupied: 0,
        next: END,
    };

    pub(crate) fn slots(&self) -> impl Iterator<Item = SlotRef<'a>> + use<'a> {
        let Self { start, slots, .. } = *self;
        ones(self.occupied).map(move |offset| SlotRef {
            slot: &slots[offset as usize],
            index: start + offset,
        })
    }
}

/// The slots from some index to the end of its block, occupied or not.
#[derive(Clone, Copy)]
pub(crate) struct BlockRest<'a> {
    start: u32,
    slots: &'a [Slot],
}

impl<'a> BlockRest<'a> {
    /// The first slot and the rest, unless it is the block's last.
    #[inline(always)]
    pub(crate) fn split_first(self) -> Option<(SlotRef<'a>, Self)> {
        let (slot, slots) = self.slots.split_first()?;
        let (index, start) = (self.start, self.start + 1);
        (!slots.is_empty()).then_some((SlotRef { slot, index }, Self { start, slots }))
    }

    #[inline(always)]
    pub(crate) fn get(self, offset: usize) -> Option<&'a Slot> {
        self.slots.get(offset)
    }
}

impl Table {
    pub(crate) fn new(max_processors: usize, shards: usize) -> Self {
        static NEXT_TAG: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        let block = |_| Block {
            occupied: OnceBox::default(),
            shard: AtomicU32::new(0),
            next: AtomicU32::new(END),
        };
        let blocks = max_processors.div_ceil(BLOCK_SLOTS as usize) + shards + SPARE_BLOCKS;
        Self {
            tag: NEXT_TAG.fetch_add(1, Ordering::Relaxed),
            slots: Blocks::new(blocks),
            blocks: (0..blocks).map(block).collect(),
            blocks_taken: AtomicUsize::new(0),
            firsts: (0..shards).map(|_| AtomicU32::new(END)).collect(),
            vtables: Vtables::new(),
            is_closed: AtomicBool::new(false),
        }
    }

    /// No slot has an index as high as this.
    pub(crate) fn index_limit(&self) -> usize {
        self.blocks.len() * BLOCK_STRIDE as usize
    }

    #[inline(always)]
    pub(crate) fn id(&self, index: u32, generation: u32) -> ProcessorId {
        ProcessorId {
            index,
            generation,
            scheduler: self.tag,
        }
    }

    /// The ID of the slot's present or last occupant.
    pub(crate) fn occupant(&self, slot: SlotRef<'_>) -> ProcessorId {
        self.id(slot.index, slot.snapshot().generation())
    }

    #[inline(always)]
    fn block(&self, index: u32) -> Option<&Block> {
        self.blocks.get((index / BLOCK_STRIDE) as usize)
    }

    #[inline(always)]
    pub(crate) fn slot(&self, index: u32) -> Option<SlotRef<'_>> {
        self.slots.get(index)
    }

    #[inline(always)]
    pub(crate) fn known(&self, index: Known) -> SlotRef<'_> {
        self.slots.known(index)
    }

    #[inline(always)]
    pub(crate) fn slot_of(&self, id: ProcessorId) -> Result<SlotRef<'_>, Error> {
        self.slot(id.index)
            .filter(|_| id.scheduler == self.tag)
            .ok_or(Error::ForeignId)
    }

    /// The shard of a slot that the caller has found.
    #[inline(always)]
    pub(crate) fn home(&self, index: u32) -> usize {
        self.block(index)
            .map_or(0, |block| block.shard.load(Ordering::Relaxed) as usize)
    }

    #[inline(always)]
    fn existing(&self, index: u32) -> &Slot {
        let slot = self.slot(index);
        slot.expect("a reservation or a vacancy has a slot").slot
    }

    #[inline(always)]
    pub(crate) fn redeem(&self, ticket: Ticket) -> Runnable<'_> {
        let slot = self.known(ticket.known()).slot;
        ticket.redeem(slot)
    }

    pub(crate) fn install<P: Processor>(
        &self,
        reserved: Reserved,
        processor: P,
        of: &TypeNumber<'_, P>,
    ) -> Runnable<'_> {
        assert!(std::ptr::eq(of.vtables, &self.vtables));
        let slot = self.existing(reserved.0.index());
        reserved.install(slot, processor, of)
    }

    /// The turn of a reservation that will never start.
    pub(crate) fn abandon(&self, reserved: Reserved) -> Running<'_> {
        let slot = self.existing(reserved.0.index());
        reserved.into_running(slot, &self.vtables)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    /// Why a stopped processor refuses.
    #[cold]
    pub(crate) fn refusal(&self) -> Error {
        if self.is_closed() {
            Error::ShuttingDown
        } else {
            Error::Gone
        }
    }

    #[inline]
    pub(crate) fn check(&self, id: ProcessorId) -> Result<(), Error> {
        let accepts = self.slot_of(id)?.snapshot().accepts(id.generation);
        if accepts { Ok(()) } else { Err(self.refusal()) }
    }

    /// As `check`, and makes the processor's retirement look for things to clear away. Call it
    /// under the lock that the retirement will take: what is added under that lock is then found.
    #[inline]
    pub(crate) fn attach(&self, id: ProcessorId) -> Result<(), Error> {
        let state = self.slot_of(id)?.snapshot();
        match state.accepts(id.generation) && state.is_attached() {
            true => Ok(()),
            false => self.attach_and_publish(id),
        }
    }

    /// As `attach`, for a lock that may be new: the retirement sees all that the caller has written.
    pub(crate) fn attach_and_publish(&self, id: ProcessorId) -> Result<(), Error> {
        let accepts = self.slot_of(id)?.attach(id.generation);
        if accepts { Ok(()) } else { Err(self.refusal()) }
    }

    /// The first index of a shard's chain. SeqCst, as are the links and the bitmaps: see `Sweep`.
    pub(crate) fn first(&self, shard: usize) -> u32 {
        self.firsts[shard].load(Ordering::SeqCst)
    }

    #[inline(always)]
    pub(crate) fn block_rest(&self, start: u32) -> BlockRest<'_> {
        let slots = self.slots.around(start);
        let slots = slots.and_then(|slots| slots.get((start % BLOCK_STRIDE) as usize..));
        let slots = slots.unwrap_or(&[]);
        BlockRest { start, slots }
    }

    /// The next occupied slots from `start` on, within one block and a span of `width`, at most 64.
    pub(crate) fn stretch(&self, start: u32, width: u32) -> Stretch<'_> {
        let Some((block, words)) = self
            .block(start)
            .and_then(|block| Some((block, block.occupied.get()?)))
        else {
            return Stretch::NONE;
        };
        let (base, mut offset) = (start - start % BLOCK_STRIDE, start % BLOCK_STRIDE);
        let mut occupied = 0;
        while occupied == 0 && offset < BLOCK_SLOTS {
            let word = words[(offset / u64::BITS) as usize].load(Ordering::SeqCst);
            occupied = word >> (offset % u64::BITS);
            offset += occupied
                .trailing_zeros()
                .min(u64::BITS - offset % u64::BITS);
        }
        let width = width.min(u64::BITS - offset % u64::BITS);
        let occupied = occupied.unbounded_shr(occupied.trailing_zeros());
        let next = match offset + width {
            BLOCK_SLOTS.. => block.next.load(Ordering::SeqCst),
            end => base + end,
        };
        Stretch {
            start: base + offset,
            slots: self.block_rest(base + offset).slots,
            occupied: occupied & u64::MAX >> (u64::BITS - width),
            next,
        }
    }

    /// The numbers of the blocks that have been taken.
    pub(crate) fn block_numbers(&self) -> Range<u32> {
        let taken = self.blocks_taken.load(Ordering::Relaxed);
        0..taken.min(self.blocks.len()) as u32
    }

    pub(crate) fn occupied_in(&self, block: u32) -> impl Iterator<Item = SlotRef<'_>> {
        let stretch_at = move |start: u32| {
            (start / BLOCK_STRIDE == block).then(|| self.stretch(start, u64::BITS))
        };
        std::iter::successors(stretch_at(block * BLOCK_STRIDE), move |last| {
            stretch_at(last.next)
        })
        .flat_map(|stretch| stretch.slots())
    }

    /// Every slot that is reserved or has a processor.
    pub(crate) fn occupied(&self) -> impl Iterator<Item = SlotRef<'_>> {
        self.block_numbers()
            .flat_map(|block| self.occupied_in(block))
    }

    /// Call it under the lock of the shard's free list.
    #[inline]
    fn mark(&self, index: u32, is_occupied: bool) {
        let Some(words) = self.block(index).and_then(|block| block.occupied.get()) else {
            return;
        };
        let offset = index % BLOCK_STRIDE;
        let (word, bit) = (
            &words[(offset / u64::BITS) as usize],
            1 << (offset % u64::BITS),
        );
        let others = word.load(Ordering::Relaxed) & !bit;
        if is_occupied {
            word.store(others | bit, Ordering::SeqCst);
        } else {
            // Release: a sweep that reads the other bits here must see their occupants.
            word.store(others, Ordering::Release);
        }
    }

    /// Adds a block to a shard's chain, after the one that holds index `last`. Returns its indices,
    /// or `None` if the table is full. Call it under the lock of the shard's free list.
    #[cold]
    fn extend(&self, shard: usize, last: Option<u32>) -> Option<Range<u32>> {
        let number = self.blocks_taken.fetch_add(1, Ordering::Relaxed);
        let block = self.blocks.get(number)?;
        block.shard.store(shard as u32, Ordering::Relaxed);
        self.slots.allocate(number)?;
        (block.occupied).get_or_init(|| Box::new(std::array::from_fn(|_| AtomicU64::new(0))));
        let start = number as u32 * BLOCK_STRIDE;
        let last = last.and_then(|last| self.block(last));
        let link = last.map_or(&self.firsts[shard], |last| &last.next);
        link.store(start, Ordering::SeqCst);
        Some(start..start + BLOCK_SLOTS)
    }
}
