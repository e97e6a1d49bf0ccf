//! A backlog of messages, in a linked list of chunks.
//!
//! A message never moves once it is in. So a deep backlog grows without copying, and the receiver can
//! read messages where they lie, with no lock, while senders add others behind them. A push touches
//! only the `Chain`, which is in the mailbox's cache line, and the message's own place.
//!
//! The rules. The places from `start` in the head chunk to `end` in the tail chunk hold valid
//! entries, but for those that a `Reader` has taken. Every chunk before the tail is full. The tail's
//! `next` is a spare, or nothing. A `Reader` follows only links that were made before it was, and a
//! push writes only the tail's link and places past `end`, so the two never touch the same memory.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::ptr::NonNull;

use super::budget::Charge;
use crate::prefetch::prefetch;
use crate::sync::sized;

/// The sizes of a chunk's messages together, from a backlog's first chunk to its largest.
const LEAST_BYTES: usize = sized(240, 1) as usize;
const MOST_BYTES: usize = sized(16 << 10, 1) as usize;

/// A queued message, with the bytes that it holds of a budget.
pub(super) struct Entry<T> {
    pub(super) charge: Option<Charge>,
    pub(super) message: T,
}

impl<T> Entry<T> {
    #[inline(always)]
    pub(super) fn uncharged(message: T) -> Self {
        let charge = None;
        Self { charge, message }
    }
}

struct Header<T> {
    next: Option<Chunk<T>>,
    places: u8,
    messages: PhantomData<T>,
}

/// One allocation: a header, the messages, and their charges if the chain has any.
struct Chunk<T>(NonNull<Header<T>>);

impl<T> Clone for Chunk<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Chunk<T> {}

impl<T> Chunk<T> {
    const MESSAGES_AT: usize = size_of::<Header<T>>().next_multiple_of(align_of::<T>());

    #[inline(always)]
    fn charges_at(places: u8) -> usize {
        (Self::MESSAGES_AT + usize::from(places) * size_of::<T>())
            .next_multiple_of(align_of::<Option<Charge>>())
    }

    fn layout(places: u8, has_charges: bool) -> Layout {
        let charges = usize::from(has_charges) * usize::from(places) * size_of::<Option<Charge>>();
        let align = align_of::<(Header<T>, T, Option<Charge>)>();
        Layout::from_size_align(Self::charges_at(places) + charges, align)
            .expect("a chunk of large messages has one place")
    }

    /// Makes a chunk with about `wanted` places.
    fn new(wanted: usize, has_charges: bool) -> Self {
        let fitting = |bytes: usize| (bytes / size_of::<T>().max(1)).clamp(1, u8::MAX.into());
        let places = wanted.clamp(fitting(LEAST_BYTES), fitting(MOST_BYTES)) as u8;
        let layout = Self::layout(places, has_charges);
        // SAFETY: the header keeps the size above zero.
        let Some(header) = NonNull::new(unsafe { alloc::alloc(layout) }.cast::<Header<T>>()) else {
            alloc::handle_alloc_error(layout)
        };
        // SAFETY: the allocation starts with room for a header.
        unsafe {
            header.write(Header {
                next: None,
                places,
                messages: PhantomData,
            })
        };
        Self(header)
    }

    /// Where the message and the charge of place `at` lie, in a chunk of this many places.
    #[inline(always)]
    fn place(self, at: u8, places: u8) -> (*mut T, *mut Option<Charge>) {
        let (base, at) = (self.0.as_ptr(), usize::from(at));
        let messages: *mut T = base.wrapping_byte_add(Self::MESSAGES_AT).cast();
        let charges: *mut Option<Charge> = base.wrapping_byte_add(Self::charges_at(places)).cast();
        (messages.wrapping_add(at), charges.wrapping_add(at))
    }

    /// # Safety
    ///
    /// The chunk has not been freed. The same goes for the next three.
    #[inline(always)]
    unsafe fn places(self) -> u8 {
        // SAFETY: the header is alive, and this field never changes.
        unsafe { (*self.0.as_ptr()).places }
    }

    #[inline(always)]
    unsafe fn next(self) -> Option<Self> {
        // SAFETY: the header is alive, and by the rules nobody is writing this link.
        unsafe { (*self.0.as_ptr()).next }
    }

    unsafe fn link(self, next: Option<Self>) {
        // SAFETY: the header is alive, and by the rules nobody is reading this link.
        unsafe { (*self.0.as_ptr()).next = next };
    }

    unsafe fn free(self, has_charges: bool) {
        // SAFETY: `new` allocated it with this layout.
        unsafe {
            let layout = Self::layout(self.places(), has_charges);
            alloc::dealloc(self.0.as_ptr().cast(), layout);
        }
    }
}

/// An empty chain holds no memory.
pub(super) struct Chain<T> {
    head: Option<Chunk<T>>,
    tail: Option<Chunk<T>>,
    len: u32,
    start: u8,
    end: u8,
    tail_places: u8,
    has_charges: bool,
    owns: PhantomData<T>,
}

// SAFETY: a chain owns its chunks, and the messages and charges in them.
unsafe impl<T: Send> Send for Chain<T> {}

impl<T> Chain<T> {
    pub(super) const fn new() -> Self {
        Self {
            head: None,
            tail: None,
            len: 0,
            start: 0,
            end: 0,
            tail_places: 0,
            has_charges: false,
            owns: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> u32 {
        self.len
    }

    /// The push that finds the chain empty decides by `may_be_charged` whether it can hold charges.
    #[inline(always)]
    pub(super) fn push(&mut self, entry: Entry<T>, may_be_charged: bool) {
        let len = self.len.checked_add(1).expect("at most 2³² − 1 messages");
        let tail = match self.tail {
            Some(tail) if self.end < self.tail_places => tail,
            _ => self.grow(may_be_charged),
        };
        debug_assert!(self.has_charges || entry.charge.is_none());
        let (message, charge) = tail.place(self.end, self.tail_places);
        // The receiver had these lines last, and the next lock would wait for a write that misses.
        prefetch(message.wrapping_add(1).wrapping_byte_add(63));
        // SAFETY: the place is within the tail and vacant, and has a charge if the chain says so.
        unsafe {
            message.write(entry.message);
            if self.has_charges {
                charge.write(entry.charge);
            } else {
                // There is none, and this spares the call that would find that out.
                std::mem::forget(entry.charge);
            }
        }
        (self.end, self.len) = (self.end + 1, len);
    }

    /// Starts a new tail, about as large as the backlog.
    #[inline(never)]
    fn grow(&mut self, may_be_charged: bool) -> Chunk<T> {
        if self.tail.is_none() {
            self.has_charges = may_be_charged;
        }
        // SAFETY: the tail and its spare are alive.
        unsafe {
            let spare = self.tail.and_then(|tail| tail.next());
            let chunk =
                spare.unwrap_or_else(|| Chunk::new(self.len as usize * 2, self.has_charges));
            match self.tail.replace(chunk) {
                Some(full) => full.link(Some(chunk)),
                None => self.head = Some(chunk),
            }
            (self.end, self.tail_places) = (0, chunk.places());
            chunk
        }
    }

    pub(super) fn pop(&mut self) -> Option<Entry<T>> {
        // SAFETY: nothing else touches the chain until the reader is back.
        unsafe {
            let mut reader = self.lend()?;
            let entry = reader.next();
            self.take_back(&reader);
            entry
        }
    }

    /// Lends the messages that are here now. The first stops counting toward `len` at once, and the
    /// others in `take_back`.
    ///
    /// # Safety
    ///
    /// Until `take_back`, the chain is neither popped, lent again nor dropped.
    #[inline]
    pub(super) unsafe fn lend(&mut self) -> Option<Reader<T>> {
        let reader = Reader {
            chunk: self.head?,
            at: self.start,
            lent: self.len,
            left: self.len,
            has_charges: self.has_charges,
        };
        self.len -= 1;
        Some(reader)
    }

    /// Removes what the reader took, and frees the chunks that it has passed.
    ///
    /// # Safety
    ///
    /// The reader came from this chain's last `lend`, and is not used again.
    pub(super) unsafe fn take_back(&mut self, reader: &Reader<T>) {
        self.len = self.len - (reader.lent - 1) + reader.left;
        // SAFETY: the chunks before the reader's, and all of an empty chain's, hold no entries.
        unsafe {
            while let (Some(head), Some(tail)) = (self.head, self.tail)
                && (self.len == 0 || head.0 != reader.chunk.0)
            {
                self.head = head.next();
                // With a spare, a mailbox that stays busy needs no allocations.
                if self.len > 0 && head.places() >= self.tail_places && tail.next().is_none() {
                    head.link(None);
                    tail.link(Some(head));
                } else {
                    head.free(self.has_charges);
                }
            }
        }
        self.start = reader.at;
        if self.len == 0 {
            (self.tail, self.start) = (None, 0);
        }
    }
}

impl<T> Drop for Chain<T> {
    #[inline]
    fn drop(&mut self) {
        if self.len > 0 {
            // A vector drops the rest even if one message's `Drop` panics.
            drop(Vec::from_iter(std::iter::from_fn(|| self.pop())));
        }
    }
}

/// Takes lent messages out of their chunks, oldest first.
pub(super) struct Reader<T> {
    chunk: Chunk<T>,
    at: u8,
    lent: u32,
    left: u32,
    has_charges: bool,
}

impl<T> Reader<T> {
    #[inline(always)]
    pub(super) fn left(&self) -> u32 {
        self.left
    }
}

impl<T> Iterator for Reader<T> {
    type Item = Entry<T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<T>> {
        self.left = self.left.checked_sub(1)?;
        // SAFETY: by the terms of `lend` the chunks are alive, and the next place holds an entry that
        // was there before the reader was made. `take_back` learns from `at` that it is gone.
        unsafe {
            if self.at == self.chunk.places() {
                (self.chunk, self.at) = (self.chunk.next()?, 0);
            }
            let (message, charge) = self.chunk.place(self.at, self.chunk.places());
            self.at += 1;
            Some(Entry {
                charge: if self.has_charges {
                    charge.read()
                } else {
                    None
                },
                message: message.read(),
            })
        }
    }
}
