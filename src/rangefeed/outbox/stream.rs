//! One registration's stream: catch-up events, the opening checkpoint, live events, the end.
//!
//! The methods only change state under the lock. What must follow (waking, releasing, dropping) is
//! returned, and its range does it.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use super::item::{Chunk, Item, grow};
use super::ready_list::ReadyList;
use crate::kv::{Span, Timestamp};
use crate::rangefeed::catch_up::OpenScan;
use crate::rangefeed::contain::drop_contained;
use crate::rangefeed::error::Error;
use crate::rangefeed::event::Event;
use crate::rangefeed::memory::Backlog;
use crate::sync::Mutex;

/// Above this many items a reader swaps buffers instead of copying.
const SWAP_ABOVE: usize = 32;

pub(crate) struct Outbox {
    state: Mutex<State>,
    pub diff: bool,
    pub serial: u64,
    pub start: Timestamp,
    pub span: Span,
}

#[derive(Default)]
struct State {
    items: VecDeque<Item>,
    /// The events in `items`, and the bytes that they pin.
    events: usize,
    bytes: usize,
    listener: Listener,
    /// Nothing else may be read until this is gone.
    catch_up: Option<Box<CatchUp>>,
    /// Kept apart from `items`, so that it survives an eviction and is never merged.
    opening: Option<Timestamp>,
    /// Once set, nothing more is buffered.
    end: Option<Box<Error>>,
}

#[derive(Default)]
pub(crate) struct CatchUp {
    page: VecDeque<Event>,
    /// The scan and when it was put here, while it waits for `page` to be read.
    parked: Option<(Box<OpenScan>, u64)>,
    page_is_last: bool,
}

#[derive(Default)]
pub(crate) enum Listener {
    #[default]
    Nobody,
    Task(Waker),
    Set {
        ready: Arc<ReadyList>,
        slot: usize,
        /// The set has read everything, and must be told of more.
        armed: bool,
    },
}

/// What an ending does with unread events. No kind leaves a gap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The processor has ended: keep everything, unless the scan is cut short.
    Stop,
    /// Drop the live events. Catch-up goes on, so that a retry starts further ahead.
    Evict,
    /// Drop everything.
    Abort,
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

/// The state of a stream after a read.
pub(crate) enum Rest {
    Nothing,
    More,
    Ended(Box<Error>),
}

impl Outbox {
    pub(crate) fn new(serial: u64, span: Span, start: Timestamp, diff: bool) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                catch_up: (!start.is_zero()).then(Box::default),
                ..State::default()
            }),
            diff,
            serial,
            start,
            span,
        })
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
        let state = self.state.lock();
        let (_, since) = state.items.iter().find_map(Item::pinned)?;
        let (serial, bytes) = (self.serial, state.bytes);
        Some(Backlog {
            serial,
            bytes,
            since,
        })
    }

    pub(crate) fn open(&self, resolved: Timestamp) -> Duties {
        let mut state = self.state.lock();
        if state.end.is_none() {
            state.opening = Some(resolved);
        }
        state.changed()
    }

    /// Buffers the leading `items`, each of them one event, and leaves those that do not fit.
    #[inline]
    pub(crate) fn push_own(&self, items: &mut Vec<Item>, bytes: usize, capacity: usize) -> Duties {
        let mut state = self.state.lock();
        let fitting = state.admit(items.len(), capacity);
        let refused: usize = items[fitting..].iter().map(Item::release).sum();
        state.bytes += bytes - refused;
        grow(&mut state.items, fitting);
        state.items.extend(items.drain(..fitting));
        Duties {
            freed_bytes: refused,
            ..state.changed()
        }
    }

    pub(crate) fn push_shared(&self, chunk: &Arc<Chunk>, since: u64, capacity: usize) -> Duties {
        let mut state = self.state.lock();
        let fitting = state.admit(chunk.events.len(), capacity);
        if fitting == 0 {
            return Duties {
                freed_bytes: chunk.release(),
                ..state.changed()
            };
        }
        state.bytes += chunk.bytes;
        grow(&mut state.items, 1);
        state.items.push_back(Item::Shared {
            chunk: Arc::clone(chunk),
            unread: 0..fitting,
            since,
        });
        state.changed()
    }

    pub(crate) fn push_checkpoint(&self, resolved: Timestamp, capacity: usize) -> Duties {
        let mut state = self.state.lock();
        if state.end.is_none()
            && let Some(Item::Checkpoint(last)) = state.items.back_mut()
        {
            *last = resolved;
        } else if state.admit(1, capacity) == 1 {
            grow(&mut state.items, 1);
            state.items.push_back(Item::Checkpoint(resolved));
        }
        state.changed()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state.lock().end.is_some()
    }

    /// Whether the catch-up scan should go on.
    pub(crate) fn is_scanning(&self) -> bool {
        self.state.lock().is_scanning()
    }

    /// Takes the events of `page`, and the scan if it has more, unless catch-up was cancelled.
    pub(crate) fn push_page(
        &self,
        page: &mut VecDeque<Event>,
        scan: &mut Option<Box<OpenScan>>,
        now: u64,
    ) -> Duties {
        let mut state = self.state.lock();
        let Some(catch_up) = &mut state.catch_up else {
            return Duties::default();
        };
        mem::swap(&mut catch_up.page, page);
        catch_up.page_is_last = scan.is_none();
        catch_up.parked = scan.take().map(|scan| (scan, now));
        Duties {
            resume: state.turn_page(),
            ..state.changed()
        }
    }

    /// Since when the scan has waited for the consumer.
    pub(crate) fn scan_parked_since(&self) -> Option<u64> {
        let state = self.state.lock();
        Some(state.catch_up.as_ref()?.parked.as_ref()?.1)
    }

    /// Frees the buffer's spare room. Returns whether some may still be freed later.
    pub(crate) fn shrink(&self) -> bool {
        let mut state = self.state.lock();
        if state.bytes == 0 {
            // One slot stays, or a rare write would cost an allocation for each subscriber.
            state.items.shrink_to(1);
        }
        state.bytes != 0 && state.items.capacity() > 1
    }

    /// Ends the stream; the first reason wins.
    pub(crate) fn end(&self, reason: Error, ending: Ending) -> Duties {
        let (mut dropped_items, mut dropped_scan) = (VecDeque::new(), None);
        let mut state = self.state.lock();
        if state.end.is_none() {
            state.end = Some(Box::new(reason));
        }
        let aborts = ending == Ending::Abort || (ending == Ending::Stop && state.is_scanning());
        if aborts {
            dropped_scan = state.catch_up.take();
            state.opening = None;
        }
        if aborts || ending == Ending::Evict {
            dropped_items = mem::take(&mut state.items);
            (state.events, state.bytes) = (0, 0);
        }
        let duties = state.changed();
        drop(state);
        let freed_bytes = dropped_items.iter().map(Item::release).sum();
        drop_contained((dropped_items, dropped_scan));
        Duties {
            freed_bytes,
            ..duties
        }
    }

    /// Has `listener` told when there is something to read. Returns whether there is already.
    pub(crate) fn listen(&self, listener: Listener) -> bool {
        let mut state = self.state.lock();
        let is_readable = state.is_readable();
        let _unused = match listener {
            Listener::Task(_) if is_readable => listener,
            _ => mem::replace(&mut state.listener, listener),
        };
        drop(state);
        is_readable
    }

    /// Takes the next event.
    pub(crate) fn pop(&self) -> (Option<Event>, Rest, Duties) {
        let mut state = self.state.lock();
        let (mut resume, mut freed_bytes) = (None, 0);
        let item = if let Some(catch_up) = &mut state.catch_up {
            let event = catch_up.page.pop_front();
            resume = state.turn_page();
            event.map(Item::uncharged)
        } else if let Some(resolved) = state.opening.take() {
            Some(Item::Checkpoint(resolved))
        } else {
            state.pop_live(&mut freed_bytes)
        };
        let (rest, departed) = (state.rest(), state.departed());
        drop(state);
        let event = item.map(|item| match item {
            Item::Own { event, .. } => self.adjust(&event).unwrap_or(event),
            Item::Shared { chunk, unread, .. } => {
                let event = &chunk.events[unread.start];
                self.adjust(event).unwrap_or_else(|| event.clone())
            }
            Item::Checkpoint(resolved) => self.checkpoint_event(resolved),
        });
        let duties = Duties {
            waker: None,
            freed_bytes,
            resume,
            departed,
        };
        (event, rest, duties)
    }

    /// Appends all that can be read now to `into`.
    #[inline]
    pub(crate) fn take_all(&self, into: &mut VecDeque<Item>) -> (Rest, Duties) {
        let mut state = self.state.lock();
        let mut resume = None;
        if let Some(catch_up) = &mut state.catch_up {
            into.extend(catch_up.page.drain(..).map(Item::uncharged));
            resume = state.turn_page();
        }
        if state.catch_up.is_none() {
            into.extend(state.opening.take().map(Item::Checkpoint));
        }
        let first_live = into.len();
        if state.catch_up.is_none() {
            // The reader's buffer may be large. That is safe to leave here only after a burst, when
            // the processor is sure to come and shrink it.
            if into.is_empty() && state.items.len() > SWAP_ABOVE {
                mem::swap(into, &mut state.items);
            } else {
                into.append(&mut state.items);
            }
            (state.events, state.bytes) = (0, 0);
        }
        let (rest, departed) = (state.rest(), state.departed());
        drop(state);
        let duties = Duties {
            waker: None,
            freed_bytes: into.range(first_live..).map(Item::release).sum(),
            resume,
            departed,
        };
        (rest, duties)
    }
}

impl State {
    /// Counts as many of `offered` events as fit. If some don't, the stream ends after them.
    #[inline]
    fn admit(&mut self, offered: usize, capacity: usize) -> usize {
        if self.end.is_some() {
            return 0;
        }
        let fitting = offered.min(capacity - self.events);
        if fitting < offered {
            self.end = Some(Box::new(Error::SlowConsumer));
        }
        self.events += fitting;
        fitting
    }

    fn is_scanning(&self) -> bool {
        self.catch_up.as_ref().is_some_and(|it| !it.page_is_last)
    }

    #[inline]
    fn is_readable(&self) -> bool {
        match &self.catch_up {
            Some(catch_up) => !catch_up.page.is_empty(),
            None => !self.items.is_empty() || self.opening.is_some() || self.end.is_some(),
        }
    }

    /// One that has overflowed departs only after its scan, or the host might stop the processor
    /// as unused and so cancel the scan.
    #[inline]
    fn departed(&self) -> Option<bool> {
        (self.end.is_some() && !self.is_scanning()).then_some(self.items.is_empty())
    }

    /// Tells the listener, if there is something to read.
    #[inline]
    fn changed(&mut self) -> Duties {
        let is_readable = self.is_readable();
        let waker = match &mut self.listener {
            Listener::Set { ready, slot, armed } => match is_readable && mem::take(armed) {
                true => ready.push(*slot),
                false => None,
            },
            Listener::Task(_) if is_readable => match mem::take(&mut self.listener) {
                Listener::Task(waker) => Some(waker),
                _ => None,
            },
            _ => None,
        };
        Duties {
            waker,
            departed: self.departed(),
            ..Duties::default()
        }
    }

    /// Once the page has been read, ends catch-up or returns the scan.
    fn turn_page(&mut self) -> Option<Box<OpenScan>> {
        let catch_up = self.catch_up.as_mut().filter(|it| it.page.is_empty())?;
        let parked = catch_up.parked.take();
        if catch_up.page_is_last {
            self.catch_up = None;
        }
        parked.map(|(scan, _)| scan)
    }

    /// Takes an item for the first live event. A chunk keeps its charge until its last event.
    fn pop_live(&mut self, freed_bytes: &mut usize) -> Option<Item> {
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
                chunk: Arc::clone(chunk),
                unread: unread.start - 1..unread.start,
                since: *since,
            });
        }
        let item = self.items.pop_front()?;
        self.bytes -= item.pinned().map_or(0, |(bytes, _)| bytes);
        *freed_bytes = item.release();
        Some(item)
    }

    /// What follows a read. If nothing does, a set is told of the next change.
    #[inline]
    fn rest(&mut self) -> Rest {
        if !self.is_readable() {
            if let Listener::Set { armed, .. } = &mut self.listener {
                *armed = true;
            }
            return Rest::Nothing;
        }
        match &self.end {
            Some(reason)
                if self.catch_up.is_none() && self.opening.is_none() && self.items.is_empty() =>
            {
                Rest::Ended(reason.clone())
            }
            _ => Rest::More,
        }
    }
}
