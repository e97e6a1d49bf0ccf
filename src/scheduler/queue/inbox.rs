//! The back of a shard's queue, and the priority lane: a lock-free FIFO of tickets, for any number
//! of producers and consumers.
//!
//! A cell holds a lap number and an index, so one CAS both claims and publishes it. There is no
//! moment at which a descheduled producer has claimed a cell that others must wait for. The tail
//! is only a hint of where to start looking. Consumers take a cell by a CAS on the head.
//!
//! A push never checks for room. A processor is in at most one queue, once, and the registry
//! keeps each inbox larger than the number of processors whose home it is.
//!
//! To grow, a larger segment is linked on and a seal is pushed to the old one. Producers and
//! consumers that reach the seal move on. Old segments stay allocated, as someone may still be
//! reading them; together they are smaller than the newest.

#![allow(unsafe_code)]

use crossbeam_utils::CachePadded;

use super::batch::Batch;
use crate::scheduler::raw::{Chain, Focus, ZeroedCells};
use crate::scheduler::table::Ticket;
use crate::sync::{AtomicU64, Ordering};

const SEAL: u32 = u32::MAX;
/// The chain's cursors.
const READING: usize = 0;
const WRITING: usize = 1;

struct Segment {
    cells: ZeroedCells,
    mask: u64,
    /// The logarithm of the number of cells.
    shift: u32,
    head: CachePadded<AtomicU64>,
    /// No greater than the first position not yet filled.
    tail: CachePadded<AtomicU64>,
}

/// What the cell for a position holds.
enum Cell<'a> {
    Filled(u32),
    Empty(Opening<'a>),
    /// The position was filled and taken, this many laps ago.
    Lapped(u32),
}

struct Opening<'a> {
    cell: &'a AtomicU64,
    old: u64,
}

impl Opening<'_> {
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

impl Segment {
    fn with_room(entries: usize) -> Self {
        // One more for the seal.
        let cells = (entries + 1).next_power_of_two();
        Self {
            cells: ZeroedCells::new(cells),
            mask: cells as u64 - 1,
            shift: cells.trailing_zeros(),
            head: CachePadded::new(AtomicU64::new(0)),
            tail: CachePadded::new(AtomicU64::new(0)),
        }
    }

    #[inline]
    fn cell(&self, position: u64) -> &AtomicU64 {
        // SAFETY: the mask is one less than the length.
        unsafe { self.cells.get_unchecked((position & self.mask) as usize) }
    }

    /// The caller must have seen that the positions before this one are filled. That is what the
    /// releases and acquires of `head` and `tail` carry.
    #[inline(always)]
    fn read(&self, position: u64) -> Cell<'_> {
        let (cell, lap) = (self.cell(position), (position >> self.shift) as u32);
        // Acquire pairs with the CAS in `fill`: it carries the turn from producer to consumer.
        let old = cell.load(Ordering::Acquire);
        // A cell counts the laps in which it was filled, so zeroed memory is an empty segment.
        match ((old >> 32) as u32).wrapping_sub(lap) {
            0 => Cell::Empty(Opening { cell, old }),
            1 => Cell::Filled(old as u32),
            laps => {
                debug_assert!(laps as i32 > 0, "the cell is from before the position");
                Cell::Lapped(laps - 1)
            }
        }
    }

    /// False if the segment is sealed.
    fn push(&self, index: u32) -> bool {
        let mut position = self.tail.load(Ordering::Acquire);
        loop {
            match self.read(position) {
                Cell::Empty(opening) if opening.fill(index) => {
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

/// **The access rule.** A filled cell holds a raw ticket, which belongs to whoever moves the head
/// past it.
pub(crate) struct Inbox(Chain<Segment, 2>);

impl Inbox {
    pub(crate) fn with_room(entries: usize) -> Self {
        Self(Chain::new(Segment::with_room(entries)))
    }

    /// The common case of `push`: one try, at the hint, unless `declines` that position.
    #[inline(always)]
    pub(crate) fn try_push(
        &self,
        ticket: Ticket,
        declines: impl FnOnce(u64) -> bool,
    ) -> Result<(), Ticket> {
        let segment = self.0.at(WRITING).item();
        let position = segment.tail.load(Ordering::Acquire);
        let is_pushed = !declines(position)
            && matches!(segment.read(position), Cell::Empty(opening) if opening.fill(ticket.index()));
        if !is_pushed {
            return Err(ticket);
        }
        segment.tail.store(position + 1, Ordering::Release);
        Ok(())
    }

    pub(crate) fn push(&self, ticket: Ticket) {
        let (index, mut place) = (ticket.into_raw(), self.0.at(WRITING));
        while !place.item().push(index) {
            place = place.advance();
        }
    }

    /// Where the oldest entry is, or else where the next will be.
    #[inline(always)]
    fn front(&self) -> Result<(&Segment, u64), Opening<'_>> {
        let mut place = self.0.at(READING);
        loop {
            let segment = place.item();
            let position = segment.head.load(Ordering::Acquire);
            match segment.read(position) {
                Cell::Empty(opening) => return Err(opening),
                Cell::Filled(SEAL) => place = place.advance(),
                Cell::Filled(_) => return Ok((segment, position)),
                Cell::Lapped(_) => {}
            }
        }
    }

    pub(crate) fn pop(&self) -> Option<Ticket> {
        let mut cell = [0];
        // SAFETY: the access rule.
        (self.take(&mut cell) > 0).then(|| unsafe { Ticket::from_raw(cell[0]) })
    }

    /// Takes up to `limit` entries at once.
    pub(crate) fn pop_into(&self, batch: &mut Batch, limit: usize) {
        // SAFETY: the access rule.
        unsafe { batch.fill(limit, |cells| self.take(cells)) }
    }

    /// Returns how many of `cells` now hold an entry that is the caller's.
    #[inline]
    fn take(&self, cells: &mut [u32]) -> usize {
        while let Ok((segment, head)) = self.front() {
            let mut count = 0;
            while count < cells.len()
                && let Cell::Filled(index) = segment.read(head + count as u64)
                && index != SEAL
            {
                cells[count] = index;
                count += 1;
            }
            // Release chains all pops, so that each read of a cell comes before the push that reuses
            // it. `front` has acquired the value that this replaces.
            let end = head + count as u64;
            if (segment.head)
                .compare_exchange(head, end, Ordering::Release, Ordering::Relaxed)
                .is_ok()
            {
                return count;
            }
        }
        0
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.front().is_err()
    }

    /// Roughly how many entries have been pushed to the newest segment.
    #[inline]
    pub(crate) fn pushes(&self) -> u64 {
        self.0.at(WRITING).item().tail.load(Ordering::Relaxed)
    }

    /// An estimate, but zero only if the queue is empty.
    pub(crate) fn len(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        let len = |segment: &Segment| {
            let tail = segment.tail.load(Ordering::Relaxed);
            tail.saturating_sub(segment.head.load(Ordering::Relaxed))
        };
        self.0.at(READING).onward().map(len).sum::<u64>().max(1) as usize
    }

    pub(crate) fn has_room(&self, entries: usize) -> bool {
        entries < self.0.at(WRITING).item().cells.len()
    }

    /// Makes room for `entries`. Callers take turns under a lock.
    pub(crate) fn reserve(&self, entries: usize) {
        if !self.has_room(entries) {
            let place = self.0.at(WRITING);
            place.append(Segment::with_room(entries));
            place.item().push(SEAL);
            place.advance();
        }
    }
}

/// Tells with one load that an inbox is still empty: the cell that the next push fills is unchanged.
pub(crate) struct Watch<'a> {
    cell: Focus<'a, Inbox, AtomicU64>,
    unfilled: std::cell::Cell<u64>,
}

impl<'a> Watch<'a> {
    pub(crate) fn new(inbox: &'a Inbox) -> Self {
        Self {
            cell: Focus::new(inbox, |inbox| inbox.0.at(READING).item().cell(0)),
            unfilled: 0.into(),
        }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        // Relaxed: this reads no entry, and coherence shows each push that happened before.
        self.cell.get().load(Ordering::Relaxed) == self.unfilled.get() || self.look_again()
    }

    #[inline(never)]
    fn look_again(&self) -> bool {
        self.cell.move_to(|inbox| {
            let opening = inbox.front().err()?;
            self.unfilled.set(opening.old);
            Some(opening.cell)
        })
    }
}
