//! The front of a shard's queue: a ring that only the shard's worker fills, with plain stores,
//! and that any worker can take from. Nothing in it is private, so a blocked run strands nothing.

use crate::sync::{AtomicU32, AtomicU64, Ordering, sized};

const CAPACITY: usize = sized(8192, 2) as usize;

pub(crate) struct LocalRing {
    head: AtomicU64,
    tail: AtomicU64,
    /// Relaxed: `tail` publishes them, and a value read too late fails the CAS on `head`.
    cells: [AtomicU32; CAPACITY],
}

impl LocalRing {
    pub(crate) fn new() -> Self {
        let cells = std::array::from_fn(|_| AtomicU32::new(0));
        Self {
            head: AtomicU64::new(0),
            tail: AtomicU64::new(0),
            cells,
        }
    }

    #[inline]
    fn cell(&self, position: u64) -> &AtomicU32 {
        &self.cells[position as usize % CAPACITY]
    }

    /// The first position and the number of entries.
    #[inline]
    fn extent(&self) -> (u64, u64) {
        // Head first: one who sees a pop of the owner's then sees the owner's earlier pushes.
        let head = self.head.load(Ordering::Acquire);
        // Acquire pairs with `publish`: it carries the cells, and the turns in them.
        (head, self.tail.load(Ordering::Acquire).saturating_sub(head))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        (self.extent().1 as usize).min(CAPACITY)
    }

    /// The free cells. For the owner alone.
    #[inline]
    pub(crate) fn back(&self) -> Back<'_> {
        let (head, len) = self.extent();
        Back {
            ring: self,
            tail: head + len,
            room: CAPACITY - len as usize,
        }
    }

    #[inline]
    fn advance(&self, head: u64, count: u64) -> bool {
        // Release keeps the reads of the cells ahead of the owner's next writes to them. SeqCst
        // lets an owner's pop stand in for a fence after its pushes; see `sleep`.
        self.head
            .compare_exchange(head, head + count, Ordering::SeqCst, Ordering::Relaxed)
            .is_ok()
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Popped<'_>> {
        loop {
            let (position, len) = self.extent();
            if len == 0 {
                return None;
            }
            let index = self.cell(position).load(Ordering::Relaxed);
            if self.advance(position, 1) {
                return Some(Popped {
                    index,
                    ring: self,
                    position,
                    len,
                });
            }
        }
    }

    /// As `Inbox::pop_many`.
    pub(crate) fn pop_many(&self, limit: usize, mut stage: impl FnMut(usize, u32)) -> usize {
        loop {
            let (head, len) = self.extent();
            let count = len.min(limit as u64);
            for offset in 0..count {
                stage(
                    offset as usize,
                    self.cell(head + offset).load(Ordering::Relaxed),
                );
            }
            if count == 0 || self.advance(head, count) {
                return count as usize;
            }
        }
    }
}

/// The owner's view of the free cells.
pub(crate) struct Back<'a> {
    ring: &'a LocalRing,
    pub(crate) tail: u64,
    pub(crate) room: usize,
}

impl Back<'_> {
    /// Fills the free cell at `offset`, which must be below `room`. No one sees it yet.
    #[inline]
    pub(crate) fn stage(&self, offset: usize, index: u32) {
        debug_assert!(offset < self.room);
        self.ring
            .cell(self.tail + offset as u64)
            .store(index, Ordering::Relaxed);
    }

    /// Appends the first `count` staged entries.
    #[inline]
    pub(crate) fn publish(self, count: usize) {
        if count > 0 {
            self.ring
                .tail
                .store(self.tail + count as u64, Ordering::Release);
        }
    }
}

/// An entry taken from the ring, with a view of those behind it.
pub(crate) struct Popped<'a> {
    pub(crate) index: u32,
    ring: &'a LocalRing,
    position: u64,
    len: u64,
}

impl Popped<'_> {
    /// The entry this many places further back. Good only as a hint: a thief may have it by now.
    #[inline]
    pub(crate) fn peek(&self, places: u64) -> Option<u32> {
        (places < self.len).then(|| {
            self.ring
                .cell(self.position + places)
                .load(Ordering::Relaxed)
        })
    }
}
