//! The ready queue: a lock-free FIFO of slot indices, for any number of producers and consumers.
//!
//! A cell holds a lap number and an index, so one CAS both claims and publishes it. There is no
//! moment at which a descheduled producer has claimed a cell that others must wait for. The tail
//! is only a hint of where to start looking. Consumers take a cell by a CAS on the head.
//!
//! A push never checks for room. A processor is in at most one queue, once, and the registry
//! keeps each queue larger than the number of processors that can be in it.
//!
//! To grow, a larger ring is linked on and a seal is pushed to the old one. Producers and
//! consumers that reach the seal move on. Old rings stay allocated, as someone may still be
//! reading them; together they are smaller than the newest.

#![allow(unsafe_code)]

use std::ptr;

use crossbeam_utils::CachePadded;

use super::once::OnceBox;
use crate::scheduler::sync::{AtomicPtr, AtomicU64, Ordering, zeroed_cells};

const SEAL: u32 = u32::MAX;

struct Ring {
    cells: Box<[AtomicU64]>,
    /// The logarithm of the number of cells.
    shift: u32,
    next: OnceBox<Ring>,
    head: CachePadded<AtomicU64>,
    /// No greater than the first position not yet filled.
    tail: CachePadded<AtomicU64>,
}

enum Pushed {
    Done,
    TooLong,
    Sealed,
}

/// What the cell for a position holds.
enum Cell {
    Filled(u32),
    Empty(u64),
    /// The position was filled and taken, this many laps ago.
    Lapped(u32),
}

impl Ring {
    fn with_room(entries: usize) -> Box<Self> {
        // One more for the seal.
        let cells = (entries + 1).next_power_of_two();
        Box::new(Self {
            cells: zeroed_cells(cells),
            shift: cells.trailing_zeros(),
            next: OnceBox::empty(),
            head: CachePadded::new(AtomicU64::new(0)),
            tail: CachePadded::new(AtomicU64::new(0)),
        })
    }

    #[inline]
    fn cell(&self, position: u64) -> &AtomicU64 {
        // SAFETY: the length is a power of two, so the mask keeps the offset below it.
        unsafe {
            self.cells
                .get_unchecked(position as usize & (self.cells.len() - 1))
        }
    }

    /// Laps count from one, so that zeroed memory is an empty ring.
    #[inline]
    fn lap(&self, position: u64) -> u32 {
        ((position >> self.shift) as u32).wrapping_add(1)
    }

    /// The caller must have seen that the position before this one is filled.
    #[inline]
    fn read(&self, position: u64) -> Cell {
        // Acquire pairs with the CAS in `push`: it carries the turn from producer to consumer.
        let cell = self.cell(position).load(Ordering::Acquire);
        match ((cell >> 32) as u32).wrapping_sub(self.lap(position)) {
            0 => Cell::Filled(cell as u32),
            u32::MAX => Cell::Empty(cell),
            laps => Cell::Lapped(laps),
        }
    }

    #[inline]
    fn push(&self, index: u32, max_len: Option<u32>) -> Pushed {
        let mut position = self.tail.load(Ordering::Acquire);
        loop {
            match self.read(position) {
                Cell::Empty(old) => {
                    let is_too_long = |max_len| {
                        position.saturating_sub(self.head.load(Ordering::Acquire))
                            >= u64::from(max_len)
                    };
                    if max_len.is_some_and(is_too_long) {
                        return Pushed::TooLong;
                    }
                    let new = u64::from(self.lap(position)) << 32 | u64::from(index);
                    // SeqCst orders the push before the producer's look for sleepers; see `sleep`.
                    let cell = self.cell(position);
                    if cell
                        .compare_exchange(old, new, Ordering::SeqCst, Ordering::Relaxed)
                        .is_ok()
                    {
                        // The hint stays before a seal, so that every producer runs into it.
                        if index != SEAL {
                            self.tail.store(position + 1, Ordering::Release);
                        }
                        return Pushed::Done;
                    }
                }
                Cell::Filled(SEAL) => return Pushed::Sealed,
                Cell::Filled(_) => position += 1,
                // A slow producer has set the hint far back.
                Cell::Lapped(laps) => position += u64::from(laps) << self.shift,
            }
        }
    }
}

/// An entry taken from a queue, with a view of those behind it.
pub(crate) struct Popped<'a> {
    pub(crate) index: u32,
    ring: &'a Ring,
    position: u64,
}

impl Popped<'_> {
    /// The entry this many places further back. Good only as a hint: a thief may have it by now.
    #[inline]
    pub(crate) fn peek(&self, places: u64) -> Option<u32> {
        match self.ring.read(self.position + places) {
            Cell::Filled(index) => Some(index),
            _ => None,
        }
    }
}

/// **The access rule.** `reading` and `writing` point into the chain that `_first` owns, whose rings
/// live, unmoved and only shared, as long as the queue.
pub(crate) struct Queue {
    reading: AtomicPtr<Ring>,
    writing: AtomicPtr<Ring>,
    _first: OnceBox<Ring>,
}

impl Queue {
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

    /// Appends `index`, unless the queue holds `max_len` entries or more.
    #[inline]
    pub(crate) fn push(&self, index: u32, max_len: Option<u32>) -> bool {
        let mut ring = self.ring(&self.writing);
        loop {
            match ring.push(index, max_len) {
                Pushed::Done => return true,
                Pushed::TooLong => return false,
                Pushed::Sealed => ring = Self::leave(&self.writing, ring),
            }
        }
    }

    /// The oldest entry, left in place.
    #[inline]
    fn front(&self) -> Option<Popped<'_>> {
        let mut ring = self.ring(&self.reading);
        loop {
            let position = ring.head.load(Ordering::Acquire);
            match ring.read(position) {
                Cell::Filled(SEAL) => ring = Self::leave(&self.reading, ring),
                Cell::Filled(index) => {
                    return Some(Popped {
                        index,
                        ring,
                        position,
                    });
                }
                Cell::Empty(_) => return None,
                Cell::Lapped(_) => {}
            }
        }
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Popped<'_>> {
        loop {
            let front = self.front()?;
            let (head, position) = (&front.ring.head, front.position);
            // AcqRel chains all pops, so that each read of a cell comes before the push that reuses it.
            if head
                .compare_exchange(position, position + 1, Ordering::AcqRel, Ordering::Relaxed)
                .is_ok()
            {
                return Some(front);
            }
        }
    }

    #[inline]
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
        let Some(front) = self.front() else { return 0 };
        let rings = std::iter::successors(Some(front.ring), |ring| ring.next.get());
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
            ring.push(SEAL, None);
            Self::leave(&self.writing, ring);
        }
    }
}
