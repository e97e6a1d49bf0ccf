//! What a range's FIFO holds.

use std::sync::Arc;
use std::vec;

use super::change::Change;
use super::sync_point::SyncMarker;
use crate::kv::{Span, Sst, Timestamp};
use crate::rangefeed::background::Job;
use crate::rangefeed::error::Error;
use crate::rangefeed::outbox::Outbox;

/// How many registrations, disconnects and sync markers may wait in one FIFO.
pub(crate) const MAX_REQUESTS: u32 = 1 << 16;

pub(crate) enum Entry {
    // Data: charged, and limited by the queue's capacity.
    Op(Change),
    Batch(vec::IntoIter<Change>),
    Sst(Sst),
    // Requests: limited by `MAX_REQUESTS`.
    Register(Arc<Outbox>),
    Disconnect(Box<Disconnect>),
    Sync(SyncMarker),
    // The rest always has room. Consecutive closed timestamps merge, each job has one result at a
    // time, and a registration leaves once.
    Closed(Timestamp),
    /// Ops from the intent scan or a push.
    Learned(vec::IntoIter<Change>),
    /// The intent scan's next page, which waits until its last one has been taken in.
    Spawn(Job),
    Initialise,
    PushFinished,
    Unregister(Arc<Outbox>),
}

pub(crate) struct Disconnect {
    pub span: Span,
    pub reason: Error,
}

impl Entry {
    pub(crate) fn is_request(&self) -> bool {
        matches!(
            self,
            Self::Register(_) | Self::Disconnect(_) | Self::Sync(_)
        )
    }

    /// Drops an entry that will never be handled.
    pub(crate) fn discard(self, reason: &Error) {
        if let Self::Sync(marker) = self {
            marker.complete(Err(reason.clone()));
        }
    }
}
