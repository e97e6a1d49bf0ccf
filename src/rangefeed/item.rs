//! What a registration's buffer holds, and what it costs.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;

use super::Event;
use crate::kv::{Bytes, Span, Sst, Timestamp};

/// The charge for an op or an SST beyond its payload: about its place in a queue or a buffer.
pub(super) const ENTRY_OVERHEAD: usize = 160;

#[inline]
pub(super) fn value_charge(key: &Bytes, value: &Option<Bytes>, previous: &Option<Bytes>) -> usize {
    let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
    ENTRY_OVERHEAD + key.len() + len(value) + len(previous)
}

pub(super) fn span_charge(span: &Span) -> usize {
    ENTRY_OVERHEAD + span.start().len() + span.end().len()
}

pub(super) fn sst_charge(sst: &Sst) -> usize {
    span_charge(&sst.span) + sst.data.len()
}

/// The part of its op's charge that a buffered event keeps.
#[inline]
pub(super) fn event_charge(event: &Event) -> usize {
    match event {
        Event::Value {
            key,
            value,
            previous,
            ..
        } => value_charge(key, value, previous),
        Event::DeleteRange { span, .. } => span_charge(span),
        Event::Sst(sst) => sst_charge(sst),
        Event::Checkpoint { .. } => 0,
    }
}

/// Consecutive events with the same receivers, who share them and their charge.
pub(super) struct Chunk {
    pub events: SmallVec<[Event; 1]>,
    pub bytes: usize,
    /// The buffers that still hold it. Not the `Arc`'s count: a consumer that has taken the chunk
    /// can't be evicted, so it must not pin the charge.
    holders: AtomicUsize,
}

impl Chunk {
    pub(super) fn new(events: SmallVec<[Event; 1]>, bytes: usize, holders: usize) -> Arc<Self> {
        Arc::new(Self {
            events,
            bytes,
            holders: AtomicUsize::new(holders),
        })
    }

    /// One holder lets go. The last one gets the bytes to return.
    pub(super) fn release(&self) -> usize {
        // A plain counter: it publishes no data.
        match self.holders.fetch_sub(1, Ordering::Relaxed) {
            1 => self.bytes,
            _ => 0,
        }
    }
}

/// `since` is when the item was buffered, in nanoseconds on the scheduler's clock.
pub(super) enum Item {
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
    pub(super) fn uncharged(event: Event) -> Self {
        Self::Own { event, since: 0 }
    }

    /// The bytes that the item pins, and since when.
    pub(super) fn pinned(&self) -> Option<(usize, u64)> {
        match self {
            Self::Own { event, since } => Some((event_charge(event), *since)),
            Self::Shared { chunk, since, .. } => Some((chunk.bytes, *since)),
            Self::Checkpoint(_) => None,
        }
    }

    /// Call once, when the item leaves its buffer. Returns the bytes that this frees.
    #[inline]
    pub(super) fn release(&self) -> usize {
        match self {
            Self::Own { event, .. } => event_charge(event),
            Self::Shared { chunk, .. } => chunk.release(),
            Self::Checkpoint(_) => 0,
        }
    }
}

/// Makes room for `more`, growing from one slot where `VecDeque` would start with four.
#[inline]
pub(super) fn grow<T>(queue: &mut VecDeque<T>, more: usize) {
    if queue.capacity() - queue.len() < more {
        queue.reserve_exact(more.max(queue.len()));
    }
}
