//! The state of one stream, under its outbox's lock.

use std::collections::VecDeque;
use std::mem;

use super::item::{Item, grow};
use super::salvage::{Resolved, Salvage};
use crate::kv::Timestamp;
use crate::rangefeed::catch_up::OpenScan;
use crate::rangefeed::error::Error;
use crate::rangefeed::event::Event;
use crate::rangefeed::reader::Reader;

/// Above this many items a reader swaps buffers instead of copying.
const SWAP_ABOVE: usize = 32;

/// The most events and bytes that a reader takes in hand, where they can no longer be evicted.
const HAND_EVENTS: usize = 256;
const HAND_BYTES: usize = 64 << 10;
/// A shorter backlog is not worth it.
const HAND_FROM: usize = 16;

#[derive(Default)]
#[repr(C)]
pub(super) struct Buffer {
    pub items: VecDeque<Item>,
    /// The events in `items`, and the bytes that they pin.
    events: usize,
    pub bytes: usize,
    /// Once set, nothing more is buffered.
    pub end: Option<Box<Error>>,
    /// Nothing else may be read until this is gone.
    pub catch_up: Option<Box<CatchUp>>,
    /// Stands between the last item and the end.
    pub salvage: Option<Box<Salvage>>,
    /// Kept apart from `items`, so that it survives an eviction and is never merged.
    opening: Option<Timestamp>,
    /// The highest checkpoint that has been buffered and not dropped, and the highest taken.
    buffered: Timestamp,
    pub delivered: Timestamp,
    start: Timestamp,
    /// The resolved timestamp can pass the start with no more being closed.
    start_is_in_reach: bool,
    pub reader: Option<Reader>,
}

#[derive(Default)]
pub(super) struct CatchUp {
    pub page: VecDeque<Event>,
    /// The scan, while it waits for `page` to be read.
    pub parked: Option<Box<OpenScan>>,
    pub page_is_last: bool,
    pub events_scanned: u64,
    /// The events that had been read at the last look, and since when.
    pub last_progress: Option<(u64, u64)>,
}

impl CatchUp {
    pub(super) fn events_read(&self) -> u64 {
        self.events_scanned - self.page.len() as u64
    }
}

/// What an ending does with unread events. No kind leaves a gap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The processor has been stopped: keep everything, unless the scan is cut short.
    Stop,
    /// The processor has run out of room: keep everything, and let the scan finish.
    Overrun,
    /// Drop the live events. Catch-up goes on, so that a retry starts further ahead.
    Evict,
    /// Drop everything.
    Abort,
}

/// The state of a stream after a read.
pub(crate) enum Rest {
    Nothing,
    More,
    Ended(Box<Error>),
}

impl Buffer {
    pub(super) fn new(start: Timestamp, reader: Option<Reader>) -> Self {
        Self {
            catch_up: (!start.is_zero()).then(Box::default),
            start,
            reader,
            ..Self::default()
        }
    }

    pub(super) fn open(&mut self, resolved: Resolved) {
        if self.end.is_none() {
            (self.opening, self.buffered) = (Some(resolved.timestamp), resolved.timestamp);
            self.start_is_in_reach = resolved.reach > self.start;
        }
    }

    /// Counts as many of `offered` events as fit. If some don't, the stream ends after them.
    #[inline]
    pub(super) fn admit(&mut self, offered: usize, capacity: usize) -> usize {
        if self.end.is_some() {
            return 0;
        }
        let fitting = offered.min(capacity - self.events);
        if fitting < offered {
            // A bare subscriber hears nothing of what is first closed after its overflow.
            if self.start_is_in_reach || self.reader.is_some() {
                self.begin_salvage();
            }
            self.set_end(Error::SlowConsumer);
        }
        self.events += fitting;
        fitting
    }

    pub(super) fn push_checkpoint(&mut self, resolved: Resolved, capacity: usize) {
        let timestamp = resolved.timestamp;
        // One that has departed is about to hear nothing more, so it must not begin to wait.
        self.start_is_in_reach = resolved.reach > self.start && self.departed().is_none();
        if timestamp <= self.buffered {
            return;
        }
        if self.end.is_none()
            && let Some(Item::Checkpoint(last)) = self.items.back_mut()
        {
            (*last, self.buffered) = (timestamp, timestamp);
        } else if self.admit(1, capacity) == 1 {
            self.append_checkpoint(timestamp);
        } else if let Some(salvage) = &mut self.salvage {
            salvage.resolve(timestamp);
        }
    }

    fn append_checkpoint(&mut self, timestamp: Timestamp) {
        grow(&mut self.items, 1);
        self.items.push_back(Item::Checkpoint(timestamp));
        self.buffered = timestamp;
    }

    /// The first reason wins.
    fn set_end(&mut self, reason: Error) {
        if self.end.is_none() {
            if let Some(reader) = self.reader.as_ref().filter(|_| reason.is_cut_off()) {
                reader.count_eviction();
            }
            self.end = Some(Box::new(reason));
        }
    }

    /// Call before the first loss, from which on a salvage has to see every one.
    #[cold]
    fn begin_salvage(&mut self) {
        let has_paid = self.opening.is_none() && self.delivered > self.start;
        if self.end.is_none() && !self.start.is_zero() && !has_paid {
            self.salvage = Some(Salvage::new(self.buffered));
        }
    }

    /// Returns what is to be dropped, and whether that is everything.
    pub(super) fn end(
        &mut self,
        reason: Error,
        ending: Ending,
    ) -> (VecDeque<Item>, Option<Box<CatchUp>>, bool) {
        let aborts = match ending {
            Ending::Stop => self.is_scanning(),
            // Without an opening checkpoint, the scan could gain no ground.
            Ending::Overrun => self.is_scanning() && self.opening.is_none(),
            Ending::Evict => false,
            Ending::Abort => true,
        };
        match ending {
            Ending::Evict => self.begin_salvage(),
            _ => self.start_is_in_reach = false,
        }
        self.set_end(reason);
        if aborts {
            (self.opening, self.salvage) = (None, None);
        }
        let mut dropped = VecDeque::new();
        if aborts || ending == Ending::Evict {
            dropped = mem::take(&mut self.items);
            (self.events, self.bytes) = (0, 0);
            self.buffered = self.opening.unwrap_or(self.delivered);
        }
        if let Some(salvage) = &mut self.salvage {
            dropped.iter().for_each(|item| salvage.lose_item(item));
        }
        (dropped, self.catch_up.take_if(|_| aborts), aborts)
    }

    pub(super) fn is_scanning(&self) -> bool {
        self.catch_up.as_ref().is_some_and(|it| !it.page_is_last)
    }

    fn awaits_resolved(&self) -> bool {
        self.salvage
            .as_ref()
            .is_some_and(|it| self.start_is_in_reach && it.could_pass(self.start))
    }

    /// Turns the salvage into the last checkpoint, when all else has been read.
    #[cold]
    fn conclude(&mut self) {
        let is_read = self.catch_up.is_none() && self.opening.is_none() && self.items.is_empty();
        if is_read
            && !self.awaits_resolved()
            && let Some(checkpoint) = self.salvage.take().map(|it| it.checkpoint())
            && checkpoint > self.start.max(self.delivered)
        {
            self.events += 1;
            self.append_checkpoint(checkpoint);
        }
    }

    /// Call after every change.
    #[inline]
    pub(super) fn is_readable(&mut self) -> bool {
        if self.salvage.is_some() {
            self.conclude();
        }
        match &self.catch_up {
            Some(catch_up) => !catch_up.page.is_empty(),
            None => {
                !self.items.is_empty()
                    || self.opening.is_some()
                    || (self.end.is_some() && self.salvage.is_none())
            }
        }
    }

    /// If the registration has ended, whether it holds no live events. One that was cut off departs
    /// only after its scan and its salvage, or the host might stop the processor as unused.
    #[inline]
    pub(super) fn departed(&self) -> Option<bool> {
        (self.end.is_some() && !self.is_scanning() && !self.awaits_resolved())
            .then_some(self.items.is_empty())
    }

    /// Once the page has been read, ends catch-up or returns the scan.
    pub(super) fn turn_page(&mut self) -> Option<Box<OpenScan>> {
        let catch_up = self.catch_up.as_mut().filter(|it| it.page.is_empty())?;
        let parked = catch_up.parked.take();
        if catch_up.page_is_last {
            self.catch_up = None;
        }
        parked
    }

    /// Takes an item for the next event. A chunk keeps its charge until its last event.
    pub(super) fn pop(&mut self, freed_bytes: &mut usize) -> Option<Item> {
        if let Some(catch_up) = &mut self.catch_up {
            return catch_up.page.pop_front().map(Item::uncharged);
        }
        if let Some(resolved) = self.opening.take() {
            self.delivered = resolved;
            return Some(Item::Checkpoint(resolved));
        }
        self.events = self.events.checked_sub(1)?;
        if let Some(Item::Shared {
            chunk,
            unread,
            since,
        }) = self.items.front_mut()
            && unread.len() > 1
        {
            unread.start += 1;
            return Some(Item::Shared {
                chunk: chunk.clone(),
                unread: unread.start - 1..unread.start,
                since: *since,
            });
        }
        let item = self.items.pop_front()?;
        if let Item::Checkpoint(resolved) = item {
            self.delivered = resolved;
        }
        self.bytes -= item.pinned().map_or(0, |(bytes, _)| bytes);
        *freed_bytes += item.release();
        Some(item)
    }

    /// Moves some of a backlog to `hand`, up to the next checkpoint. Returns the bytes freed.
    pub(super) fn fill_hand(&mut self, hand: &mut VecDeque<Item>, capacity: usize) -> usize {
        if let Some(CatchUp { page, .. }) = self.catch_up.as_deref_mut() {
            // The last event stays, so that the scan reads no further ahead.
            if page.len() >= HAND_FROM {
                hand.extend(
                    page.drain(..HAND_EVENTS.min(page.len() - 1))
                        .map(Item::uncharged),
                );
            }
            return 0;
        }
        if self.opening.is_some() || self.events < HAND_FROM {
            return 0;
        }
        let max_events = HAND_EVENTS.min(capacity / HAND_FROM);
        let (mut items, mut events, mut bytes, mut freed_bytes) = (0, 0, 0, 0);
        for item in &self.items {
            let Some((pinned, _)) = item.pinned() else {
                break;
            };
            let more = item.events().len();
            if events + more > max_events || bytes + pinned > HAND_BYTES {
                break;
            }
            (items, events, bytes) = (items + 1, events + more, bytes + pinned);
            freed_bytes += item.release();
        }
        hand.extend(self.items.drain(..items));
        self.events -= events;
        self.bytes -= bytes;
        freed_bytes
    }

    /// Appends the opening checkpoint and the live items to `into`, if catch-up is over.
    #[inline]
    pub(super) fn take_live(&mut self, into: &mut VecDeque<Item>) {
        if self.catch_up.is_some() {
            return;
        }
        into.extend(self.opening.take().map(Item::Checkpoint));
        // The reader's buffer may be large. That is safe to leave here only after a burst, when
        // the processor is sure to come and shrink it.
        if into.is_empty() && self.items.len() > SWAP_ABOVE {
            mem::swap(into, &mut self.items);
        } else {
            into.append(&mut self.items);
        }
        (self.events, self.bytes, self.delivered) = (0, 0, self.buffered);
    }

    /// What follows a read.
    #[inline]
    pub(super) fn rest(&mut self) -> Rest {
        if !self.is_readable() {
            return Rest::Nothing;
        }
        let is_read = self.catch_up.is_none() && self.opening.is_none() && self.items.is_empty();
        match &self.end {
            Some(reason) if is_read => Rest::Ended(reason.clone()),
            _ => Rest::More,
        }
    }
}
