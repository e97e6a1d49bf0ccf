//! Routes events to registrations.
//!
//! Consecutive events with the same receivers are handed over together: one lock and one reference
//! for each receiver, however many events there are.

use std::cell::Cell;
use std::sync::Arc;
use std::{iter, mem};

use smallvec::SmallVec;

use super::change::Write;
use super::index::{Segment, SpanIndex};
use super::item::{Chunk, Item, event_charge, value_charge};
use super::member::Member;
use super::outbox::{Duties, Ending, Outbox};
use super::range::Range;
use super::{Error, Event, Violation};
use crate::kv::{Bytes, Span, Timestamp};

/// The most events that are handed over together.
const MAX_PENDING: usize = 256;

thread_local! {
    /// Lent to each run on this worker, so that no range needs a buffer for it.
    static PENDING: Cell<Vec<Item>> = const { Cell::new(Vec::new()) };
}

/// A range's registrations, and the answer to the last look-up.
#[derive(Default)]
pub(super) struct Routes {
    receivers: SmallVec<[Arc<Outbox>; 1]>,
    any_diff: bool,
    /// The values for which `receivers` is right.
    scope: Option<Scope>,
    index: SpanIndex<Arc<Outbox>>,
}

struct Scope {
    start: Bound,
    end: Bound,
    above: Timestamp,
    up_to: Timestamp,
}

/// A key with its first bytes inline. They decide most comparisons without a cache miss.
struct Bound {
    prefix: u64,
    key: Bytes,
}

#[inline]
fn prefix(key: &[u8]) -> u64 {
    u64::from_be_bytes(key.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 8];
        padded[..key.len()].copy_from_slice(key);
        padded
    }))
}

impl Bound {
    fn new(key: &Bytes) -> Self {
        Self {
            prefix: prefix(key),
            key: key.clone(),
        }
    }
}

impl Scope {
    #[inline]
    fn covers(&self, key: &[u8], timestamp: Timestamp) -> bool {
        let place = (prefix(key), key);
        (self.start.prefix, &self.start.key[..]) <= place
            && place < (self.end.prefix, &self.end.key[..])
            && self.above < timestamp
            && timestamp <= self.up_to
    }
}

impl Routes {
    pub(super) fn for_each(&self, mut visit: impl FnMut(&Arc<Outbox>)) {
        self.index.for_each(&mut visit);
    }

    fn forget(&mut self) {
        self.receivers.clear();
        self.any_diff = false;
        self.scope = None;
    }

    fn look_up(&mut self, range: &Span, key: &[u8], timestamp: Timestamp) {
        self.forget();
        let (start, end) = (range.start(), range.end());
        let mut segment = Segment { start, end };
        let (mut above, mut up_to) = (Timestamp::ZERO, Timestamp::MAX);
        self.index.containing(key, &mut segment, &mut |outbox| {
            if timestamp > outbox.start {
                above = above.max(outbox.start);
                self.any_diff |= outbox.diff;
                self.receivers.push(Arc::clone(outbox));
            } else {
                up_to = up_to.min(outbox.start);
            }
        });
        self.scope = Some(Scope {
            start: Bound::new(segment.start),
            end: Bound::new(segment.end),
            above,
            up_to,
        });
    }
}

/// The deliveries of one run. It must end with [`Fanout::finish`].
pub(super) struct Fanout<'a> {
    range: &'a Arc<Range>,
    routes: &'a mut Routes,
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
    pub(super) fn new(range: &'a Arc<Range>, routes: &'a mut Routes) -> Self {
        Self {
            range,
            routes,
            pending: PENDING.try_with(Cell::take).unwrap_or_default(),
            pending_bytes: 0,
            now: None,
            work: 0,
            freed_bytes: 0,
        }
    }

    /// Hands over what is pending, and returns the bytes that no buffer holds.
    #[inline]
    pub(super) fn finish(mut self) -> usize {
        self.flush();
        let _ = PENDING.try_with(|pending| pending.set(self.pending));
        self.freed_bytes
    }

    pub(super) fn register(&mut self, outbox: Arc<Outbox>, resolved: Timestamp) {
        self.flush();
        self.routes.forget();
        Member::new(self.range, &outbox).perform(outbox.open(resolved));
        self.routes.index.insert(outbox);
    }

    pub(super) fn unregister(&mut self, outbox: &Arc<Outbox>) {
        self.flush();
        self.routes.forget();
        self.routes.receivers.shrink_to_fit();
        self.routes.index.remove(outbox);
    }

    pub(super) fn disconnect(&mut self, span: &Span, reason: &Error) {
        self.flush();
        self.routes.index.overlapping(span, &mut |outbox| {
            self.work += 1;
            Member::new(self.range, outbox).end(reason.clone(), Ending::Abort);
        });
    }

    pub(super) fn checkpoint(&mut self, resolved: Timestamp) {
        self.flush();
        let capacity = self.range.limits.buffer_capacity;
        self.routes.index.for_each(&mut |outbox| {
            self.work += 1;
            Member::new(self.range, outbox).perform(outbox.push_checkpoint(resolved, capacity));
        });
    }

    #[inline(always)]
    pub(super) fn value(&mut self, write: &mut Write) -> Result<(), Violation> {
        let timestamp = write.timestamp();
        let key = || write.key.clone();
        let scope = self.routes.scope.as_ref();
        if !scope.is_some_and(|scope| scope.covers(&write.key, timestamp)) {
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
    pub(super) fn spanning(&mut self, span: &Span, event: Event) {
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
    pub(super) fn flush(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let (since, capacity) = (self.now(), self.range.limits.buffer_capacity);
        let bytes = mem::take(&mut self.pending_bytes);
        let perform = |outbox, duties: Duties| Member::new(self.range, outbox).perform(duties);
        let receivers = &self.routes.receivers[..];
        self.work += receivers.len();
        if let [only] = receivers {
            perform(only, only.push_own(&mut self.pending, bytes, capacity));
            self.pending.clear();
            return;
        }
        let mut events = SmallVec::with_capacity(self.pending.len());
        events.extend(self.pending.drain(..).filter_map(|item| match item {
            Item::Own { event, .. } => Some(event),
            Item::Shared { .. } | Item::Checkpoint(_) => None,
        }));
        let chunk = Chunk::new(events, bytes, receivers.len());
        for outbox in receivers {
            perform(outbox, outbox.push_shared(&chunk, since, capacity));
        }
    }
}
