//! What a registration's buffer holds.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::kv::Timestamp;
use crate::rangefeed::event::Event;
use crate::rangefeed::memory::event_charge;
use crate::sync::{AtomicUsize, Ordering};

/// Consecutive events with the same receivers, who share them and their charge.
pub(crate) struct Chunk {
    pub events: SmallVec<[Event; 1]>,
    pub bytes: usize,
    /// The buffers that still hold it. Not the `Arc`'s count: a consumer that has taken the chunk
    /// can't be evicted, so it must not pin the charge.
    holders: AtomicUsize,
    has_previous: bool,
    has_deletions: bool,
}

impl Chunk {
    pub(crate) fn new(events: SmallVec<[Event; 1]>, bytes: usize, holders: usize) -> Arc<Self> {
        let has_previous = |it: &Event| {
            matches!(
                it,
                Event::Value {
                    previous: Some(_),
                    ..
                }
            )
        };
        let is_deletion = |it: &Event| matches!(it, Event::DeleteRange { .. });
        Arc::new(Self {
            has_previous: events.iter().any(has_previous),
            has_deletions: events.iter().any(is_deletion),
            events,
            bytes,
            holders: AtomicUsize::new(holders),
        })
    }

    /// Whether a receiver with or without `diff` sees the events just as they are.
    #[inline]
    pub(crate) fn suits(&self, diff: bool) -> bool {
        !self.has_deletions && (diff || !self.has_previous)
    }

    /// One holder lets go. The last one gets the bytes to return.
    pub(crate) fn release(&self) -> usize {
        // A plain counter: it publishes no data.
        match self.holders.fetch_sub(1, Ordering::Relaxed) {
            1 => self.bytes,
            _ => 0,
        }
    }
}

/// `since` is when the item was buffered, in nanoseconds on the scheduler's clock.
pub(crate) enum Item {
    /// An event with one receiver. It needs no allocation and no reference count.
    Own {
        event: Event,
        since: u64,
    },
    Shared {
        chunk: Arc<Chunk>,
        unread: Range<usize>,
        since: u64,
    },
    Checkpoint(Timestamp),
}

impl Item {
    /// A catch-up event, which is never released.
    pub(crate) fn uncharged(event: Event) -> Self {
        Self::Own { event, since: 0 }
    }

    /// Its changes. A checkpoint has none.
    #[inline]
    pub(crate) fn events(&self) -> &[Event] {
        match self {
            Self::Own { event, .. } => std::slice::from_ref(event),
            Self::Shared { chunk, unread, .. } => &chunk.events[unread.clone()],
            Self::Checkpoint(_) => &[],
        }
    }

    /// The bytes that the item pins, and since when.
    pub(crate) fn pinned(&self) -> Option<(usize, u64)> {
        match self {
            Self::Own { event, since } => Some((event_charge(event), *since)),
            Self::Shared { chunk, since, .. } => Some((chunk.bytes, *since)),
            Self::Checkpoint(_) => None,
        }
    }

    /// Call once, when the item leaves its buffer. Returns the bytes that this frees.
    #[inline]
    pub(crate) fn release(&self) -> usize {
        match self {
            Self::Own { event, .. } => event_charge(event),
            Self::Shared { chunk, .. } => chunk.release(),
            Self::Checkpoint(_) => 0,
        }
    }
}

/// Makes room for `more`, growing from one slot where `VecDeque` would start with four.
#[inline]
pub(crate) fn grow<T>(queue: &mut VecDeque<T>, more: usize) {
    if queue.capacity() - queue.len() < more {
        queue.reserve_exact(more.max(queue.len()));
    }
}
