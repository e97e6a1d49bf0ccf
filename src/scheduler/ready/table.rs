//! The slots, in blocks that never move. A block belongs to one shard, so that workers share no
//! cache lines, and a shard's blocks form a chain for broadcasts to sweep.

use super::once::OnceBox;
use super::slot::Slot;
use crate::sync::{AtomicU32, Ordering, sized};

/// The indices set aside for a block.
const BLOCK_STRIDE: u32 = sized(4096, 4);
/// One short, so that an allocator that pads for alignment still fits the block in 128 KiB.
const BLOCK_SLOTS: u32 = BLOCK_STRIDE - 1;
/// Indices take this many bits.
pub(crate) const INDEX_BITS: u32 = 28;
/// Ends a chain; never the index of a slot.
pub(crate) const END: u32 = (1 << INDEX_BITS) - 1;
/// Leaves indices over for the unfilled block of each shard.
pub(crate) const MAX_PROCESSORS: usize = 1 << (INDEX_BITS - 1);

struct Block {
    slots: OnceBox<[Slot; BLOCK_SLOTS as usize]>,
    /// Relaxed: set before `slots`, which publishes it.
    shard: AtomicU32,
    used: AtomicU32,
    /// The first index of the shard's next block.
    next: AtomicU32,
}

pub(crate) struct Table {
    blocks: Box<[Block]>,
    /// The first index of each shard's chain.
    firsts: Box<[AtomicU32]>,
}

/// Where the table's unused room begins. Kept under the registry's lock.
pub(crate) struct Unused {
    next_block: usize,
    /// The last block of each shard.
    last_blocks: Vec<Option<usize>>,
}

impl Table {
    pub(crate) fn new(max_processors: usize, shards: usize) -> (Self, Unused) {
        let block = |_| Block {
            slots: OnceBox::empty(),
            shard: AtomicU32::new(0),
            used: AtomicU32::new(0),
            next: AtomicU32::new(END),
        };
        let table = Self {
            blocks: (0..max_processors.div_ceil(BLOCK_SLOTS as usize) + shards)
                .map(block)
                .collect(),
            firsts: (0..shards).map(|_| AtomicU32::new(END)).collect(),
        };
        (
            table,
            Unused {
                next_block: 0,
                last_blocks: vec![None; shards],
            },
        )
    }

    #[inline]
    fn block(&self, index: u32) -> Option<&Block> {
        self.blocks.get((index / BLOCK_STRIDE) as usize)
    }

    /// A slot and its shard.
    #[inline(always)]
    pub(crate) fn locate(&self, index: u32) -> Option<(&Slot, usize)> {
        let block = self.block(index)?;
        let slot = block.slots.get()?.get((index % BLOCK_STRIDE) as usize)?;
        Some((slot, block.shard.load(Ordering::Relaxed) as usize))
    }

    #[inline(always)]
    pub(crate) fn slot(&self, index: u32) -> Option<&Slot> {
        self.block(index)?
            .slots
            .get()?
            .get((index % BLOCK_STRIDE) as usize)
    }

    /// # Safety
    ///
    /// `extend` has returned `index`, and that happened before.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) unsafe fn slot_unchecked(&self, index: u32) -> &Slot {
        // SAFETY: `extend` made the slot, and slots are never removed.
        unsafe { self.slot(index).unwrap_unchecked() }
    }

    #[inline]
    pub(crate) fn home(&self, index: u32) -> usize {
        self.block(index)
            .map_or(0, |block| block.shard.load(Ordering::Relaxed) as usize)
    }

    pub(crate) fn first(&self, shard: usize) -> u32 {
        self.firsts[shard].load(Ordering::Acquire)
    }

    /// The slots from `start` to the end of its block, and the index that follows the first
    /// `taken` of them in the chain.
    #[inline(always)]
    pub(crate) fn stretch(&self, start: u32, taken: u32) -> (&[Slot], u32) {
        let Some(block) = self.block(start) else {
            return (&[], END);
        };
        let rest = (start % BLOCK_STRIDE) as usize..block.used.load(Ordering::Acquire) as usize;
        let slots = block
            .slots
            .get()
            .and_then(|slots| slots.get(rest))
            .unwrap_or(&[]);
        let ends_block = slots.len() <= taken as usize;
        (
            slots,
            if ends_block {
                block.next.load(Ordering::Acquire)
            } else {
                start + taken
            },
        )
    }

    /// Every slot that has ever had an occupant.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &Slot)> {
        let filled = self.blocks.iter().map_while(|block| {
            Some(&block.slots.get()?[..block.used.load(Ordering::Acquire) as usize])
        });
        filled
            .zip(0..)
            .flat_map(|(slots, number)| (number * BLOCK_STRIDE..).zip(slots))
    }

    /// Adds a slot to a shard. `None` if the table is full.
    pub(crate) fn extend(&self, unused: &mut Unused, shard: usize) -> Option<u32> {
        let last = unused.last_blocks[shard];
        let number = match last {
            Some(last) if self.blocks[last].used.load(Ordering::Relaxed) < BLOCK_SLOTS => last,
            _ => {
                let number = unused.next_block;
                let block = self.blocks.get(number)?;
                let slots: Box<[Slot]> = (0..BLOCK_SLOTS).map(|_| Slot::vacant()).collect();
                block.shard.store(shard as u32, Ordering::Relaxed);
                block.slots.set(slots.try_into().ok()?);
                let link = last.map_or(&self.firsts[shard], |last| &self.blocks[last].next);
                link.store(number as u32 * BLOCK_STRIDE, Ordering::Release);
                unused.next_block += 1;
                unused.last_blocks[shard] = Some(number);
                number
            }
        };
        let used = &self.blocks[number].used;
        let offset = used.load(Ordering::Relaxed);
        used.store(offset + 1, Ordering::Release);
        Some(number as u32 * BLOCK_STRIDE + offset)
    }
}
