//! The back of a shard's queue, and the priority lane: a lock-free FIFO of slot indices, for any number of producers and consumers.
//!
//! A cell holds a lap number and an index, so one CAS both claims and publishes it. There is no
//! moment at which a descheduled producer has claimed a cell that others must wait for. The tail
//! is only a hint of where to start looking. Consumers take a cell by a CAS on the head.
//!
//! A push never checks for room. A processor is in at most one queue, once, and the registry
//! keeps each inbox larger than the number of processors whose home it is.
//!
//! To grow, a larger ring is linked on and a seal is pushed to the old one. Producers and
//! consumers that reach the seal move on. Old rings stay allocated, as someone may still be
//! reading them; together they are smaller than the newest.

#![allow(unsafe_code)]

use std::ptr;

use crossbeam_utils::CachePadded;

use super::cells::ZeroedCells;
use super::once::OnceBox;
use crate::sync::{AtomicPtr, AtomicU64, Ordering};

const SEAL: u32 = u32::MAX;

struct Ring {
    cells: ZeroedCells,
    mask: u64,
    /// The logarithm of the number of cells.
    shift: u32,
    next: OnceBox<Ring>,
    head: CachePadded<AtomicU64>,
    /// No greater than the first position not yet filled.
    tail: CachePadded<AtomicU64>,
}

/// What the cell for a position holds.
enum Cell<'a> {
    Filled(u32),
    Empty(Vacancy<'a>),
    /// The position was filled and taken, this many laps ago.
    Lapped(u32),
}

struct Vacancy<'a> {
    cell: &'a AtomicU64,
    old: u64,
}

impl Vacancy<'_> {
    #[inline(always)]
    fn fill(&self, index: u32) -> bool {
        let next_lap = (self.old | u64::from(u32::MAX)).wrapping_add(1);
        // SeqCst orders the push before the producer's look for sleepers; see `sleep`.
        let new = next_lap | u64::from(index);
        self.cell
            .compare_exchange(self.old, new, Ordering::SeqCst, Ordering::Relaxed)
            .is_ok()
    }
}

impl Ring {
    fn with_room(entries: usize) -> Box<Self> {
        // One more for the seal.
        let cells = (entries + 1).next_power_of_two();
        Box::new(Self {
            cells: ZeroedCells::new(cells),
            mask: cells as u64 - 1,
            shift: cells.trailing_zeros(),
            next: OnceBox::empty(),
            head: CachePadded::new(AtomicU64::new(0)),
            tail: CachePadded::new(AtomicU64::new(0)),
        })
    }

    #[inline]
    fn cell(&self, position: u64) -> &AtomicU64 {
        // SAFETY: the mask is one less than the length.
        unsafe { self.cells.get_unchecked((position & self.mask) as usize) }
    }

    /// The caller must have seen that the position before this one is filled.
    #[inline(always)]
    fn read(&self, position: u64) -> Cell<'_> {
        let (cell, lap) = (self.cell(position), (position >> self.shift) as u32);
        // Acquire pairs with the CAS in `fill`: it carries the turn from producer to consumer.
        let old = cell.load(Ordering::Acquire);
        // A cell counts the laps in which it was filled, so zeroed memory is an empty ring.
        match ((old >> 32) as u32).wrapping_sub(lap) {
            0 => Cell::Empty(Vacancy { cell, old }),
            1 => Cell::Filled(old as u32),
            laps => Cell::Lapped(laps - 1),
        }
    }

    /// False if the ring is sealed.
    fn push(&self, index: u32) -> bool {
        let mut position = self.tail.load(Ordering::Acquire);
        loop {
            match self.read(position) {
                Cell::Empty(vacancy) if vacancy.fill(index) => {
                    // The hint stays before a seal, so that every producer runs into it.
                    if index != SEAL {
                        self.tail.store(position + 1, Ordering::Release);
                    }
                    return true;
                }
                Cell::Empty(_) => {}
                Cell::Filled(SEAL) => return false,
                Cell::Filled(_) => position += 1,
                // A slow producer has set the hint far back.
                Cell::Lapped(laps) => position += u64::from(laps) << self.shift,
            }
        }
    }
}

/// **The access rule.** `reading` and `writing` point into the chain that `_first` owns, whose rings
/// live, unmoved and only shared, as long as the inbox.
pub(crate) struct Inbox {
    reading: AtomicPtr<Ring>,
    writing: AtomicPtr<Ring>,
    _first: OnceBox<Ring>,
}

impl Inbox {
    pub(crate) fn with_room(entries: usize) -> Self {
        let first = OnceBox::empty();
        first.set(Ring::with_room(entries));
        let ring = first
            .get()
            .map_or(ptr::null_mut(), |ring| ptr::from_ref(ring).cast_mut());
        Self {
            reading: AtomicPtr::new(ring),
            writing: AtomicPtr::new(ring),
            _first: first,
        }
    }

    #[inline]
    fn ring(&self, end: &AtomicPtr<Ring>) -> &Ring {
        // SAFETY: the access rule. Acquire pairs with the Release in `leave`, and carries the ring.
        unsafe { &*end.load(Ordering::Acquire) }
    }

    /// Moves `end` on from a ring whose seal the caller has seen, and returns the next ring.
    #[cold]
    fn leave<'a>(end: &AtomicPtr<Ring>, sealed: &'a Ring) -> &'a Ring {
        let next = sealed.next.get().unwrap_or(sealed);
        let [from, to] = [sealed, next].map(|ring| ptr::from_ref(ring).cast_mut());
        let _ = end.compare_exchange(from, to, Ordering::Release, Ordering::Relaxed);
        next
    }

    /// The common case of `push`: one try, at the hint, unless `declines` that position.
    #[inline(always)]
    pub(crate) fn try_push(&self, index: u32, declines: impl FnOnce(u64) -> bool) -> bool {
        let ring = self.ring(&self.writing);
        let position = ring.tail.load(Ordering::Acquire);
        let is_pushed = !declines(position)
            && matches!(ring.read(position), Cell::Empty(vacancy) if vacancy.fill(index));
        if is_pushed {
            ring.tail.store(position + 1, Ordering::Release);
        }
        is_pushed
    }

    pub(crate) fn push(&self, index: u32) {
        let mut ring = self.ring(&self.writing);
        while !ring.push(index) {
            ring = Self::leave(&self.writing, ring);
        }
    }

    /// Where the oldest entry is.
    #[inline(always)]
    fn front(&self) -> Option<(&Ring, u64)> {
        let mut ring = self.ring(&self.reading);
        loop {
            let position = ring.head.load(Ordering::Acquire);
            match ring.read(position) {
                Cell::Empty(_) => return None,
                Cell::Filled(SEAL) => ring = Self::leave(&self.reading, ring),
                Cell::Filled(_) => return Some((ring, position)),
                Cell::Lapped(_) => {}
            }
        }
    }

    pub(crate) fn pop(&self) -> Option<u32> {
        let mut popped = 0;
        (self.pop_many(1, |_, index| popped = index) > 0).then_some(popped)
    }

    /// Takes up to `limit` entries at once, and returns how many. They are what `stage` was last
    /// given for the offsets below that.
    #[inline]
    pub(crate) fn pop_many(&self, limit: usize, mut stage: impl FnMut(usize, u32)) -> usize {
        while let Some((ring, head)) = self.front() {
            let mut count = 0;
            while count < limit
                && let Cell::Filled(index) = ring.read(head + count as u64)
                && index != SEAL
            {
                stage(count, index);
                count += 1;
            }
            // AcqRel chains all pops, so that each read of a cell comes before the push that reuses it.
            let end = head + count as u64;
            if ring
                .head
                .compare_exchange(head, end, Ordering::AcqRel, Ordering::Relaxed)
                .is_ok()
            {
                return count;
            }
        }
        0
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.front().is_none()
    }

    /// Roughly how many entries have been pushed to the newest ring.
    #[inline]
    pub(crate) fn pushes(&self) -> u64 {
        self.ring(&self.writing).tail.load(Ordering::Relaxed)
    }

    /// An estimate, but zero only if the queue is empty.
    pub(crate) fn len(&self) -> usize {
        let Some((front, _)) = self.front() else {
            return 0;
        };
        let rings = std::iter::successors(Some(front), |ring| ring.next.get());
        let len = |ring: &Ring| {
            ring.tail
                .load(Ordering::Relaxed)
                .saturating_sub(ring.head.load(Ordering::Relaxed))
        };
        rings.map(len).sum::<u64>().max(1) as usize
    }

    /// Makes room for `entries`. Callers take turns under the registry's lock.
    pub(crate) fn reserve(&self, entries: usize) {
        let ring = self.ring(&self.writing);
        if entries >= ring.cells.len() {
            ring.next.set(Ring::with_room(entries));
            ring.push(SEAL);
            Self::leave(&self.writing, ring);
        }
    }
}
