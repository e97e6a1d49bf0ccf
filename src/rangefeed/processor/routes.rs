use std::sync::Arc;

use smallvec::SmallVec;

use super::index::{Indexed, Segment, SpanIndex};
use crate::kv::{Bytes, Span, Timestamp};
use crate::prefetch::Hint;
use crate::rangefeed::outbox::Outbox;

/// How many registrations a run visits between two looks at its budget.
pub(crate) const PAGE: usize = 128;

/// A range's registrations, and the answer to the last look-up.
#[derive(Default)]
pub(crate) struct Routes {
    pub receivers: SmallVec<[Arc<Outbox>; 1]>,
    pub any_diff: bool,
    /// In the buffer of a lone receiver.
    pub next_item: Hint,
    /// The values for which `receivers` is right.
    scope: Option<Scope>,
    pub index: SpanIndex<Arc<Outbox>>,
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
    /// Asks for the memory that the next hand-over is likely to touch.
    #[inline]
    pub(crate) fn prefetch(&self) {
        if let [only] = &self.receivers[..] {
            only.prefetch();
            self.next_item.prefetch();
        }
    }

    /// Takes one of the registrations that overlap `span` out of the index.
    pub(crate) fn take_overlapping(&mut self, span: &Span) -> Option<Arc<Outbox>> {
        let outbox = Arc::clone(self.index.any_overlapping(span)?);
        self.remove(&outbox);
        Some(outbox)
    }

    pub(crate) fn remove(&mut self, outbox: &Arc<Outbox>) {
        self.forget();
        self.receivers.shrink_to_fit();
        self.index.remove(outbox);
    }

    /// Whether the last look-up answers for this value too.
    #[inline]
    pub(crate) fn cover(&self, key: &[u8], timestamp: Timestamp) -> bool {
        self.scope
            .as_ref()
            .is_some_and(|it| it.covers(key, timestamp))
    }

    pub(crate) fn forget(&mut self) {
        self.receivers.clear();
        self.any_diff = false;
        self.scope = None;
    }

    pub(crate) fn look_up(&mut self, range: &Span, key: &[u8], timestamp: Timestamp) {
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

impl Indexed for Arc<Outbox> {
    fn span(&self) -> &Span {
        &self.span
    }

    fn serial(&self) -> u64 {
        self.serial
    }
}
