//! What a registration's buffer holds, and what it costs.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;

use super::Event;
use crate::kv::{Op, Span, Sst, Timestamp, Value};

/// The charge for an op or an SST beyond its payload: about its place in a queue or a buffer.
pub(super) const ENTRY_OVERHEAD: usize = 160;

#[inline]
pub(super) fn op_charge(op: &Op) -> usize {
    fn len(value: &Value) -> usize {
        match value {
            Value::Present(bytes) => bytes.len(),
            Value::Absent | Value::Omitted => 0,
        }
    }
    ENTRY_OVERHEAD
        + match op {
            Op::WriteValue {
                key,
                value,
                previous,
                ..
            }
            | Op::CommitIntent {
                key,
                value,
                previous,
                ..
            } => key.len() + len(value) + len(previous),
            Op::DeleteRange { span, .. } => span_len(span),
            Op::WriteIntent(intent) => intent.txn.anchor.len(),
            Op::UpdateIntent { .. } | Op::AbortIntent { .. } | Op::AbortTxn { .. } => 0,
        }
}

pub(super) fn sst_charge(sst: &Sst) -> usize {
    ENTRY_OVERHEAD + span_len(&sst.span) + sst.data.len()
}

fn span_len(span: &Span) -> usize {
    span.start().len() + span.end().len()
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
        bytes: usize,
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
    /// A catch-up event.
    pub(super) fn uncharged(event: Event) -> Self {
        Self::Own {
            event,
            bytes: 0,
            since: 0,
        }
    }

    /// The bytes that the item pins, and since when.
    pub(super) fn pinned(&self) -> Option<(usize, u64)> {
        match self {
            Self::Own { bytes, since, .. } => Some((*bytes, *since)),
            Self::Shared { chunk, since, .. } => Some((chunk.bytes, *since)),
            Self::Checkpoint(_) => None,
        }
    }

    /// Call once, when the item leaves its buffer. Returns the bytes that this frees.
    pub(super) fn release(&self) -> usize {
        match self {
            Self::Own { bytes, .. } => *bytes,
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
