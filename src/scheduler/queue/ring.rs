//! The front of a shard's queue, one for each group: a ring that only the shard's worker fills,
//! with plain stores, and that any worker can take from. Nothing in it is private, so a blocked
//! run strands nothing.
//!
//! To grow, the owner copies the entries to a buffer twice as large before it publishes any more.
//! A reader of the old buffer finds what was there, and the CAS on the head says whether it counts.
//! A processor is in at most one queue, so the limit on processors bounds the growth.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::NonNull;

use super::batch::Batch;
use crate::scheduler::raw::{Chain, Focus};
use crate::scheduler::table::{Known, Ticket};
use crate::sync::{AtomicU32, AtomicU64, Ordering};

/// The right to fill the rings that were made from it. It is neither `Clone` nor `Sync`.
pub(crate) struct RingKey(u64, PhantomData<Cell<()>>);

impl RingKey {
    pub(crate) fn new() -> Self {
        static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed), PhantomData)
    }
}

/// Relaxed: `tail` publishes the cells, and a value read too late fails the CAS on `head`.
struct Buffer(Box<[AtomicU32]>);

impl Buffer {
    fn new(cells: usize) -> Self {
        let cells = 0..cells.next_power_of_two();
        Self(cells.map(|_| AtomicU32::new(0)).collect())
    }

    #[inline(always)]
    fn cells(&self) -> Cells<'_> {
        Cells {
            first: NonNull::from(&*self.0).cast(),
            mask: self.0.len() as u64 - 1,
            buffer: PhantomData,
        }
    }
}

/// A view of a buffer, whose length is one more than the mask.
#[derive(Clone, Copy)]
struct Cells<'a> {
    first: NonNull<AtomicU32>,
    mask: u64,
    buffer: PhantomData<&'a Buffer>,
}

impl<'a> Cells<'a> {
    #[inline(always)]
    fn at(self, position: u64) -> &'a AtomicU32 {
        // SAFETY: the masked position is below the length.
        unsafe { self.first.add((position & self.mask) as usize).as_ref() }
    }

    #[inline(always)]
    fn read(self, position: u64) -> u32 {
        self.at(position).load(Ordering::Relaxed)
    }
}

/// The newest buffer, for the holder of the key alone, who so has one pointer less to follow.
struct OwnersView(Cell<Cells<'static>>);

// SAFETY: only a `Back` touches it, on the key's thread, and it points into the ring that holds it.
unsafe impl Sync for OwnersView {}
// SAFETY: as above; the buffers do not move with the ring.
unsafe impl Send for OwnersView {}
impl std::panic::RefUnwindSafe for OwnersView {}

impl OwnersView {
    fn of(buffer: &Buffer) -> Cells<'static> {
        let Cells { first, mask, .. } = buffer.cells();
        Cells {
            first,
            mask,
            buffer: PhantomData,
        }
    }
}

/// **The access rule.** The cells from the head to the tail hold raw tickets, each of which belongs
/// to whoever moves the head past it.
pub(crate) struct Ring {
    head: AtomicU64,
    tail: AtomicU64,
    newest: OwnersView,
    buffers: Chain<Buffer, 1>,
    key: u64,
}

impl Ring {
    pub(crate) fn new(key: &RingKey, cells: usize) -> Self {
        let buffers = Chain::new(Buffer::new(cells));
        Self {
            head: AtomicU64::new(0),
            tail: AtomicU64::new(0),
            newest: OwnersView(OwnersView::of(buffers.at(0).item()).into()),
            buffers,
            key: key.0,
        }
    }

    /// The first position and the number of entries. Read it before the buffer.
    #[inline(always)]
    fn extent(&self) -> (u64, u64) {
        // Head first: one who sees a pop of the owner's then sees the owner's earlier pushes.
        let head = self.head.load(Ordering::Acquire);
        // Acquire pairs with `Back::extend`: it carries the buffer, its cells, and their turns.
        (head, self.tail.load(Ordering::Acquire).saturating_sub(head))
    }

    /// Too high only if the caller is descheduled in mid-call, and zero only if the ring is empty.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.extent().1 as usize
    }

    /// How many entries have ever been taken.
    pub(crate) fn pops(&self) -> u64 {
        self.head.load(Ordering::Relaxed)
    }

    /// The owner's end.
    #[inline(always)]
    pub(crate) fn back<'a>(&'a self, key: &'a RingKey) -> Back<'a> {
        Back(self.checked(key), PhantomData)
    }

    fn checked(&self, key: &RingKey) -> &Self {
        assert_eq!(key.0, self.key);
        self
    }

    #[inline(always)]
    fn advance(&self, head: u64, count: u64) -> bool {
        // Release keeps the reads of the cells ahead of the owner's next writes to them. SeqCst
        // lets an owner's pop stand in for a fence after its pushes; see `sleep`.
        self.head
            .compare_exchange(head, head + count, Ordering::SeqCst, Ordering::Relaxed)
            .is_ok()
    }

    pub(crate) fn pop(&self) -> Option<Ticket> {
        Some(self.pop_and_look(|| self.buffers.at(0).item().cells())?.0)
    }

    #[inline(always)]
    fn pop_and_look<'a>(&self, buffer: impl Fn() -> Cells<'a>) -> Option<(Ticket, Behind<'a>)> {
        loop {
            let (position, len) = self.extent();
            if len == 0 {
                return None;
            }
            let buffer = buffer();
            let index = buffer.read(position);
            if self.advance(position, 1) {
                let behind = Behind {
                    buffer,
                    position,
                    len,
                };
                // SAFETY: the access rule.
                return Some((unsafe { Ticket::from_raw(index) }, behind));
            }
        }
    }

    /// Takes up to `limit` entries at once.
    pub(crate) fn pop_into(&self, batch: &mut Batch, limit: usize) {
        let take = |cells: &mut [u32]| loop {
            let (head, len) = self.extent();
            let (count, buffer) = (
                len.min(cells.len() as u64),
                self.buffers.at(0).item().cells(),
            );
            for (cell, position) in cells.iter_mut().zip(head..head + count) {
                *cell = buffer.read(position);
            }
            if count == 0 || self.advance(head, count) {
                return count as usize;
            }
        };
        // SAFETY: the access rule.
        unsafe { batch.fill(limit, take) }
    }
}

/// The right to append to one ring. It borrows the key, and so stays on the key's thread.
#[derive(Clone, Copy)]
pub(crate) struct Back<'a>(&'a Ring, PhantomData<&'a RingKey>);

impl<'a> Back<'a> {
    #[inline(always)]
    pub(crate) fn is_empty(self) -> bool {
        self.0.len() == 0
    }

    /// The oldest entry, and a view of those behind it.
    #[inline(always)]
    pub(crate) fn pop(self) -> Option<(Ticket, Behind<'a>)> {
        self.0.pop_and_look(|| self.0.newest.0.get())
    }

    /// Appends with plain stores.
    #[inline(always)]
    pub(crate) fn extend(self, tickets: impl ExactSizeIterator<Item = Ticket>) {
        let (head, len) = self.0.extent();
        let (first, count) = (head + len, tickets.len());
        let mut buffer = self.0.newest.0.get();
        if len + count as u64 > buffer.mask + 1 {
            buffer = self.grow(head..first, count);
        }
        let mut tail = first;
        for ticket in tickets.take(count) {
            (buffer.at(tail)).store(ticket.into_raw(), Ordering::Relaxed);
            tail += 1;
        }
        self.0.tail.store(tail, Ordering::Release);
    }

    /// How many entries have ever been appended.
    #[inline(always)]
    pub(crate) fn pushes(self) -> u64 {
        self.0.tail.load(Ordering::Relaxed)
    }

    #[cold]
    fn grow(self, held: std::ops::Range<u64>, more: usize) -> Cells<'static> {
        let place = self.0.buffers.at(0);
        let larger = Buffer::new((held.end - held.start) as usize + more);
        for position in held {
            (larger.cells().at(position))
                .store(place.item().cells().read(position), Ordering::Relaxed);
        }
        place.append(larger);
        self.0.newest.0.set(OwnersView::of(place.advance().item()));
        self.0.newest.0.get()
    }
}

/// The owner's end of one of the rings in `W`, found and checked once.
pub(crate) struct BackFocus<'a, W> {
    ring: Focus<'a, W, Ring>,
    key: &'a RingKey,
}

impl<'a, W> BackFocus<'a, W> {
    pub(crate) fn new(whole: &'a W, key: &'a RingKey, find: impl FnOnce(&W) -> &Ring) -> Self {
        let ring = Focus::new(whole, |whole| find(whole).checked(key));
        Self { ring, key }
    }

    pub(crate) fn move_to(&self, find: impl FnOnce(&W) -> &Ring) {
        (self.ring).move_to(|whole| Some(find(whole).checked(self.key)));
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Back<'a> {
        Back(self.ring.get(), PhantomData)
    }
}

/// The entries behind one that was popped. Good only as hints: a thief may have them by now.
pub(crate) struct Behind<'a> {
    buffer: Cells<'a>,
    position: u64,
    len: u64,
}

impl Behind<'_> {
    /// The index of the entry this many places further back.
    #[inline(always)]
    pub(crate) fn peek(&self, places: u64) -> Option<Known> {
        // SAFETY: only the owner gets this view, and it wrote a ticket to each of these cells.
        (places < self.len).then(|| unsafe { Known::new(self.buffer.read(self.position + places)) })
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 1
    }
}
