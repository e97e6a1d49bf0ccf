//! One registration's stream: catch-up events, the opening checkpoint, live events, the end.
//!
//! The methods only change state under the lock. What must follow (waking, releasing, dropping) is
//! returned, and its range does it.
//!
//! No wake-up is lost, because a reader enlists under the lock under which it found nothing, and
//! every change tells the listener under that same lock.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use super::buffer::{Buffer, Ending, Rest};
use super::item::{Chunk, Item, grow};
use super::listener::Listener;
use super::salvage::Resolved;
use crate::kv::{Span, Timestamp};
use crate::prefetch::{Hint, prefetch_lines};
use crate::rangefeed::catch_up::OpenScan;
use crate::rangefeed::contain::drop_contained;
use crate::rangefeed::error::Error;
use crate::rangefeed::event::Event;
use crate::rangefeed::memory::Backlog;
use crate::rangefeed::reader::Reader;
use crate::rangefeed::report::{FeedReport, ScanReport};
use crate::sync::{AtomicBool, Mutex, Ordering};

/// What a hand-over and a read touch comes first, here and in the parts.
#[repr(C)]
pub(crate) struct Outbox {
    state: Mutex<State>,
    /// Tells the reader to drop what it has in hand.
    is_aborted: AtomicBool,
    pub diff: bool,
    pub serial: u64,
    pub start: Timestamp,
    pub span: Span,
}

#[repr(C)]
struct State {
    listener: Listener,
    buffer: Buffer,
}

/// The duties that a change leaves to its caller.
#[derive(Default)]
#[must_use]
pub(crate) struct Duties {
    pub waker: Option<Waker>,
    pub freed_bytes: usize,
    /// The scan, which is to read its next page.
    pub resume: Option<Box<OpenScan>>,
    /// The registration has ended, and `true` if it holds no live events.
    pub departed: Option<bool>,
}

impl Outbox {
    pub(crate) fn new(
        serial: u64,
        span: Span,
        start: Timestamp,
        diff: bool,
        reader: Option<Reader>,
    ) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                listener: Listener::Nobody,
                buffer: Buffer::new(start, reader),
            }),
            is_aborted: AtomicBool::new(false),
            diff,
            serial,
            start,
            span,
        })
    }

    #[inline]
    pub(crate) fn prefetch(&self) {
        prefetch_lines(self, 3);
    }

    /// The event as this registration sees it, if that differs from what its siblings share.
    #[inline]
    pub(crate) fn adjust(&self, event: &Event) -> Option<Event> {
        match event {
            Event::Value {
                key,
                timestamp,
                value,
                previous: Some(_),
            } if !self.diff => Some(Event::Value {
                key: key.clone(),
                timestamp: *timestamp,
                value: value.clone(),
                previous: None,
            }),
            Event::DeleteRange { span, timestamp } => Some(Event::DeleteRange {
                span: span.intersect(&self.span)?,
                timestamp: *timestamp,
            }),
            _ => None,
        }
    }

    pub(crate) fn checkpoint_event(&self, timestamp: Timestamp) -> Event {
        let span = self.span.clone();
        Event::Checkpoint { span, timestamp }
    }

    /// What the buffer pins, if anything.
    pub(crate) fn backlog(&self) -> Option<Backlog> {
        let buffer = &self.state.lock().buffer;
        let (_, since) = buffer.items.iter().find_map(Item::pinned)?;
        let (serial, bytes) = (self.serial, buffer.bytes);
        Some(Backlog {
            serial,
            bytes,
            since,
        })
    }

    /// Its reader, and a report on this stream alone.
    pub(crate) fn report(&self) -> (Option<Reader>, FeedReport) {
        let buffer = &self.state.lock().buffer;
        let scan = buffer.catch_up.as_ref().map(|catch_up| ScanReport {
            span: self.span.clone(),
            events: catch_up.events_read(),
            next_key: catch_up.page.front().and_then(|event| match event {
                Event::Value { key, .. } => Some(key.clone()),
                Event::DeleteRange { span, .. } => Some(span.start().clone()),
                Event::Sst(_) | Event::Checkpoint { .. } => None,
            }),
        });
        let report = FeedReport {
            name: None,
            frontier: buffer.delivered.max(self.start),
            lag: None,
            streams: 1,
            buffered_bytes: buffer.bytes,
            evictions: buffer.end.as_ref().is_some_and(|it| it.is_cut_off()).into(),
            scans: Vec::from_iter(scan),
        };
        (buffer.reader.clone(), report)
    }

    pub(crate) fn open(&self, resolved: Resolved) -> Duties {
        let mut state = self.state.lock();
        state.buffer.open(resolved);
        state.changed()
    }

    /// Buffers the leading `items`, each of them one event, and leaves those that do not fit. Also
    /// returns the address to which the next will go, if the reader keeps up.
    #[inline]
    pub(crate) fn push_own(
        &self,
        items: &mut Vec<Item>,
        bytes: usize,
        capacity: usize,
    ) -> (Duties, Hint) {
        let mut state = self.state.lock();
        let buffer = &mut state.buffer;
        let fitting = buffer.admit(items.len(), capacity);
        let refused: usize = items[fitting..].iter().map(Item::release).sum();
        if let Some(salvage) = &mut buffer.salvage {
            items[fitting..].iter().for_each(|it| salvage.lose_item(it));
        }
        buffer.bytes += bytes - refused;
        grow(&mut buffer.items, fitting);
        buffer.items.extend(items.drain(..fitting));
        let next = Hint::new(buffer.items.as_slices().0.as_ptr());
        let mut duties = state.changed();
        duties.freed_bytes = refused;
        (duties, next)
    }

    pub(crate) fn push_shared(&self, chunk: &Arc<Chunk>, since: u64, capacity: usize) -> Duties {
        let mut state = self.state.lock();
        let buffer = &mut state.buffer;
        let fitting = buffer.admit(chunk.events.len(), capacity);
        if let Some(salvage) = &mut buffer.salvage {
            let lost = &chunk.events[fitting..];
            lost.iter().for_each(|it| salvage.lose(it.timestamp()));
        }
        if fitting == 0 {
            return Duties {
                freed_bytes: chunk.release(),
                ..state.changed()
            };
        }
        buffer.bytes += chunk.bytes;
        grow(&mut buffer.items, 1);
        buffer.items.push_back(Item::Shared {
            chunk: Arc::clone(chunk),
            unread: 0..fitting,
            since,
        });
        state.changed()
    }

    /// Buffers a checkpoint, if the timestamp has risen.
    pub(crate) fn push_checkpoint(&self, resolved: Resolved, capacity: usize) -> Duties {
        let mut state = self.state.lock();
        state.buffer.push_checkpoint(resolved, capacity);
        state.changed()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state.lock().buffer.end.is_some()
    }

    /// Whether the catch-up scan should go on.
    pub(crate) fn is_scanning(&self) -> bool {
        self.state.lock().buffer.is_scanning()
    }

    /// Takes the events of `page`, and the scan if it has more, unless catch-up was cancelled.
    pub(crate) fn push_page(
        &self,
        page: &mut VecDeque<Event>,
        scan: &mut Option<Box<OpenScan>>,
    ) -> Duties {
        let mut state = self.state.lock();
        let Some(catch_up) = &mut state.buffer.catch_up else {
            return Duties::default();
        };
        catch_up.events_scanned += page.len() as u64;
        mem::swap(&mut catch_up.page, page);
        catch_up.page_is_last = scan.is_none();
        catch_up.parked = scan.take();
        Duties {
            resume: state.buffer.turn_page(),
            ..state.changed()
        }
    }

    /// If the scan waits for its reader: since which call of this the reader has taken nothing.
    pub(crate) fn scan_stalled_since(&self, now: u64) -> Option<u64> {
        let buffer = &mut self.state.lock().buffer;
        let catch_up = buffer.catch_up.as_mut().filter(|it| it.parked.is_some())?;
        let read = catch_up.events_read();
        catch_up.last_progress.take_if(|(then, _)| *then != read);
        Some(catch_up.last_progress.get_or_insert((read, now)).1)
    }

    /// Frees the buffer's spare room. Returns whether some may still be freed later.
    pub(crate) fn shrink(&self) -> bool {
        let buffer = &mut self.state.lock().buffer;
        if buffer.bytes == 0 {
            // One slot stays, or a rare write would cost an allocation for each subscriber.
            buffer.items.shrink_to(1);
        }
        buffer.bytes != 0 && buffer.items.capacity() > 1
    }

    /// Ends the stream; the first reason wins.
    pub(crate) fn end(&self, reason: Error, ending: Ending) -> Duties {
        let mut state = self.state.lock();
        let (items, catch_up, is_aborted) = state.buffer.end(reason, ending);
        if is_aborted {
            // Only a hint: what the reader has in hand is a prefix of the stream, read or not. And
            // once it has seen the hint, the lock shows it that nothing follows.
            self.is_aborted.store(true, Ordering::Relaxed);
        }
        let duties = state.changed();
        drop(state);
        let freed_bytes = items.iter().map(Item::release).sum();
        drop_contained((items, catch_up));
        Duties {
            freed_bytes,
            ..duties
        }
    }

    #[inline]
    pub(crate) fn is_aborted(&self) -> bool {
        self.is_aborted.load(Ordering::Relaxed)
    }

    /// Has `listener` told when there is something to read. Returns whether there is already.
    pub(crate) fn listen(&self, listener: Listener) -> bool {
        let mut state = self.state.lock();
        let is_readable = state.buffer.is_readable();
        let _unused = match listener {
            Listener::Task(_) if is_readable => listener,
            _ => mem::replace(&mut state.listener, listener),
        };
        drop(state);
        is_readable
    }

    /// Takes an item for the next event, or else moves some of a backlog to `hand`.
    pub(crate) fn pop(
        &self,
        hand: &mut VecDeque<Item>,
        capacity: usize,
    ) -> (Option<Item>, Rest, Duties) {
        let mut state = self.state.lock();
        let mut freed_bytes = state.buffer.fill_hand(hand, capacity);
        let item = match hand.is_empty() {
            true => state.buffer.pop(&mut freed_bytes),
            false => None,
        };
        let resume = state.buffer.turn_page();
        let (rest, duties) = state.was_read();
        (
            item,
            rest,
            Duties {
                freed_bytes,
                resume,
                ..duties
            },
        )
    }

    /// Appends all that can be read now to `into`.
    #[inline]
    pub(crate) fn take_all(&self, into: &mut VecDeque<Item>) -> (Rest, Duties) {
        let mut state = self.state.lock();
        let mut resume = None;
        if let Some(catch_up) = &mut state.buffer.catch_up {
            into.extend(catch_up.page.drain(..).map(Item::uncharged));
            resume = state.buffer.turn_page();
        }
        let first_live = into.len();
        state.buffer.take_live(into);
        let (rest, duties) = state.was_read();
        drop(state);
        let freed_bytes = into.range(first_live..).map(Item::release).sum();
        (
            rest,
            Duties {
                freed_bytes,
                resume,
                ..duties
            },
        )
    }
}

impl State {
    /// Tells the listener, if there is something to read.
    #[inline]
    fn changed(&mut self) -> Duties {
        Duties {
            waker: self
                .buffer
                .is_readable()
                .then(|| self.listener.tell())
                .flatten(),
            departed: self.buffer.departed(),
            ..Duties::default()
        }
    }

    #[inline]
    fn was_read(&mut self) -> (Rest, Duties) {
        let rest = self.buffer.rest();
        if matches!(rest, Rest::Nothing) {
            self.listener.arm();
        }
        let departed = self.buffer.departed();
        (
            rest,
            Duties {
                departed,
                ..Duties::default()
            },
        )
    }
}
