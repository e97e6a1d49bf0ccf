//! What an op or an event costs in the budget.

use crate::kv::{Bytes, Span, Sst};
use crate::rangefeed::event::Event;

/// The charge for an op or an SST beyond its payload: about its place in a queue or a buffer.
pub(crate) const ENTRY_OVERHEAD: usize = 160;

#[inline]
pub(crate) fn value_charge(key: &Bytes, value: &Option<Bytes>, previous: &Option<Bytes>) -> usize {
    let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
    ENTRY_OVERHEAD + key.len() + len(value) + len(previous)
}

pub(crate) fn span_charge(span: &Span) -> usize {
    ENTRY_OVERHEAD + span.start().len() + span.end().len()
}

pub(crate) fn sst_charge(sst: &Sst) -> usize {
    span_charge(&sst.span) + sst.data.len()
}

/// The part of its op's charge that a buffered event keeps.
#[inline]
pub(crate) fn event_charge(event: &Event) -> usize {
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
