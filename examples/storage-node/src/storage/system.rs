//! What the system range wants from the disk.

use bytes::Bytes;
use turnwheel::kv::{Timestamp, Version};

use super::encode;
use super::engine::Change;
use super::keys::{SYSTEM_VERSIONS, version_key};
use crate::replica::WriteReply;

/// The system range's part of a `DiskWrite`.
#[derive(Default)]
pub(crate) struct SystemWrite {
    /// Committed, and still to be decided by the disk thread.
    pub batches: Vec<CommittedBatch>,
    /// The writes of the batches whose guards held.
    pub versions: Vec<Version>,
    /// Old versions to delete.
    pub erased: Vec<(Bytes, Timestamp)>,
}

pub(crate) struct CommittedBatch {
    pub encoded: Bytes,
    /// The wall time of its first write. Each later one takes the next nanosecond.
    pub first_wall: u64,
    pub client: Option<WriteReply>,
}

impl SystemWrite {
    pub(super) fn size(&self) -> usize {
        let batches = self.batches.iter().map(|it| it.encoded.len());
        batches.chain(self.erased.iter().map(|it| it.0.len())).sum()
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        let stored_key = |key, timestamp| version_key(SYSTEM_VERSIONS, key, timestamp);
        let written = self.versions.iter();
        let written =
            written.map(move |it| (stored_key(&it.key, it.timestamp), Some(encode(&it.value))));
        written.chain((self.erased.iter()).map(move |(key, at)| (stored_key(key, *at), None)))
    }
}
