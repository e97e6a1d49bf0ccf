//! Routes events to registrations.
//!
//! Consecutive events with the same receivers are handed over together: one lock and one reference
//! for each receiver, however many events there are.

use std::cell::Cell;
use std::sync::Arc;
use std::{iter, mem, vec};

use smallvec::SmallVec;

use super::routes::{PAGE, Routes};
use crate::kv::Span;
use crate::rangefeed::error::{Error, Violation};
use crate::rangefeed::event::Event;
use crate::rangefeed::memory::{event_charge, value_charge};
use crate::rangefeed::outbox::{Chunk, Duties, Ending, Item, Outbox, Resolved};
use crate::rangefeed::range::{Range, Write};

/// The most events that are handed over together.
const MAX_PENDING: usize = 256;

thread_local! {
    /// Lent to each run on this worker, so that no range needs a buffer for it.
    static PENDING: Cell<Vec<Item>> = const { Cell::new(Vec::new()) };
}

/// A hand-over to so many registrations that it may take several runs.
pub(crate) enum Delivery {
    Checkpoint {
        resolved: Resolved,
        after: Option<Arc<Outbox>>,
    },
    Events {
        chunk: Arc<Chunk>,
        since: u64,
        receivers: vec::IntoIter<Arc<Outbox>>,
    },
}

/// The deliveries of one run. It must end with [`Fanout::finish`].
pub(crate) struct Fanout<'a> {
    range: &'a Arc<Range>,
    routes: &'a mut Routes,
    /// In order. They come from one entry, so they are few.
    unfinished: &'a mut Vec<Delivery>,
    /// Events for `routes.receivers`, and their charge.
    pending: Vec<Item>,
    pending_bytes: usize,
    /// The time of this run's first event.
    pub now: Option<u64>,
    /// The buffers visited since the processor last asked.
    pub work: usize,
    /// The charges of ops that nobody receives.
    pub freed_bytes: usize,
}

impl<'a> Fanout<'a> {
    #[inline]
    pub(crate) fn new(
        range: &'a Arc<Range>,
        routes: &'a mut Routes,
        unfinished: &'a mut Vec<Delivery>,
    ) -> Self {
        Self {
            range,
            routes,
            unfinished,
            pending: PENDING.try_with(Cell::take).unwrap_or_default(),
            pending_bytes: 0,
            now: None,
            work: 0,
            freed_bytes: 0,
        }
    }

    /// Hands over what is pending, and returns the bytes that no buffer holds.
    #[inline]
    pub(crate) fn finish(mut self) -> usize {
        self.flush();
        let _ = PENDING.try_with(|pending| pending.set(self.pending));
        self.freed_bytes
    }

    pub(crate) fn register(&mut self, outbox: Arc<Outbox>, resolved: Resolved) {
        self.flush();
        self.routes.forget();
        self.range.perform(&outbox, outbox.open(resolved));
        self.routes.index.insert(outbox);
    }

    pub(crate) fn unregister(&mut self, outbox: &Arc<Outbox>) {
        self.flush();
        self.routes.remove(outbox);
    }

    /// Ends one of the registrations that overlap `span`. Returns whether there was one.
    pub(crate) fn disconnect_one(&mut self, span: &Span, reason: &Error) -> bool {
        self.flush();
        self.work += 1;
        let outbox = self.routes.take_overlapping(span);
        let end = |outbox| {
            self.range
                .end_stream(&outbox, reason.clone(), Ending::Abort)
        };
        outbox.map(end).is_some()
    }

    pub(crate) fn checkpoint(&mut self, resolved: Resolved) {
        self.flush();
        self.begin(Delivery::Checkpoint {
            resolved,
            after: None,
        });
    }

    fn begin(&mut self, mut delivery: Delivery) {
        if self.is_behind() || !self.deliver_page(&mut delivery) {
            self.unfinished.push(delivery);
        }
    }

    /// Whether a delivery is unfinished. No entry may be begun until it is.
    #[inline]
    pub(crate) fn is_behind(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Goes on with the oldest unfinished delivery. There must be one.
    pub(crate) fn catch_up(&mut self) {
        let mut delivery = self.unfinished.remove(0);
        if !self.deliver_page(&mut delivery) {
            self.unfinished.insert(0, delivery);
        }
    }

    /// Returns whether that finished it.
    fn deliver_page(&mut self, delivery: &mut Delivery) -> bool {
        let capacity = self.range.limits.buffer_capacity;
        match delivery {
            Delivery::Checkpoint { resolved, after } => {
                let last = self
                    .routes
                    .index
                    .visit_page(after.as_ref(), PAGE, |outbox| {
                        self.work += 1;
                        self.range
                            .perform(outbox, outbox.push_checkpoint(*resolved, capacity));
                    });
                *after = last.cloned();
                after.is_none()
            }
            Delivery::Events {
                chunk,
                since,
                receivers,
            } => {
                for outbox in receivers.by_ref().take(PAGE) {
                    self.work += 1;
                    self.range
                        .perform(&outbox, outbox.push_shared(chunk, *since, capacity));
                }
                receivers.len() == 0
            }
        }
    }

    #[inline(always)]
    pub(crate) fn value(&mut self, write: &mut Write) -> Result<(), Violation> {
        let timestamp = write.timestamp();
        let key = || write.key.clone();
        if !self.routes.cover(&write.key, timestamp) {
            if !self.range.span.contains_key(&write.key) {
                return Err(Violation::KeyOutsideSpan { key: key() });
            }
            self.flush();
            self.routes.look_up(&self.range.span, &write.key, timestamp);
        }
        let charge = value_charge(&write.key, &write.value, &write.previous);
        if self.routes.receivers.is_empty() {
            self.freed_bytes += charge;
            return Ok(());
        }
        if write.value_omitted && self.is_awaited(false) {
            return Err(Violation::ValueOmitted { key: key() });
        }
        if write.previous_omitted && self.routes.any_diff && self.is_awaited(true) {
            return Err(Violation::PreviousOmitted { key: key() });
        }
        let unwanted = write
            .previous
            .take_if(|_| !self.routes.any_diff)
            .map_or(0, |it| it.len());
        self.freed_bytes += unwanted;
        self.add_pending(charge - unwanted, || Event::Value {
            key: mem::take(&mut write.key),
            timestamp,
            value: write.value.take(),
            previous: write.previous.take(),
        });
        Ok(())
    }

    /// Whether a receiver (with diff, if so asked) still takes events. The host may narrow its
    /// filter as soon as a registration ends, which is before the index forgets it.
    #[cold]
    fn is_awaited(&self, with_diff: bool) -> bool {
        let mut receivers = self.routes.receivers.iter();
        receivers.any(|outbox| (outbox.diff || !with_diff) && !outbox.has_ended())
    }

    /// Delivers a range deletion or an SST to the registrations that overlap `span`.
    pub(crate) fn spanning(&mut self, span: &Span, event: Event) {
        self.flush();
        self.routes.forget();
        self.routes.index.overlapping(span, &mut |outbox| {
            if event.timestamp() > outbox.start {
                self.routes.receivers.push(Arc::clone(outbox));
            }
        });
        if self.routes.receivers.is_empty() {
            self.freed_bytes += event_charge(&event);
        } else {
            self.add_pending(event_charge(&event), || event);
        }
    }

    #[inline]
    fn now(&mut self) -> u64 {
        *self.now.get_or_insert_with(|| self.range.store.now())
    }

    /// The event is built last, so that it is written straight into its slot.
    #[inline(always)]
    fn add_pending(&mut self, bytes: usize, event: impl FnOnce() -> Event) {
        let since = self.now();
        self.pending_bytes += bytes;
        self.pending.extend(iter::once_with(|| Item::Own {
            event: event(),
            since,
        }));
        if self.pending.len() == MAX_PENDING {
            self.flush();
        }
    }

    /// Hands the pending events to their receivers.
    pub(crate) fn flush(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let (since, capacity) = (self.now(), self.range.limits.buffer_capacity);
        let bytes = mem::take(&mut self.pending_bytes);
        let perform = |outbox, duties: Duties| self.range.perform(outbox, duties);
        let receivers = &self.routes.receivers[..];
        if let ([only], false) = (receivers, self.is_behind()) {
            self.work += 1;
            let (duties, next) = only.push_own(&mut self.pending, bytes, capacity);
            perform(only, duties);
            self.routes.next_item = next;
            self.pending.clear();
            return;
        }
        let mut events = SmallVec::with_capacity(self.pending.len());
        events.extend(self.pending.drain(..).filter_map(|item| match item {
            Item::Own { event, .. } => Some(event),
            Item::Shared { .. } | Item::Checkpoint(_) => None,
        }));
        let chunk = Chunk::new(events, bytes, receivers.len());
        if receivers.len() > PAGE || self.is_behind() {
            let receivers = Vec::from(receivers).into_iter();
            return self.unfinished.push(Delivery::Events {
                chunk,
                since,
                receivers,
            });
        }
        self.work += receivers.len();
        for outbox in receivers {
            perform(outbox, outbox.push_shared(&chunk, since, capacity));
        }
    }
}
