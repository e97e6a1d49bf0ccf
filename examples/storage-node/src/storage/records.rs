//! What the store holds besides log entries and versions. Each is encoded with postcard.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use turnwheel::kv::Timestamp;

use crate::ranges::RangeId;

/// What a range needs after a restart, besides its log.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct RangeState {
    pub term: u64,
    pub vote: u64,
    pub applied: Applied,
    pub truncated_index: u64,
    pub truncated_term: u64,
}

/// A range's replicated state after some log entry. With the versions up to `closed`, it is a
/// Raft snapshot.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub index: u64,
    pub term: u64,
    /// The timestamp of the last command.
    #[serde(with = "StoredTimestamp")]
    pub closed: Timestamp,
    /// The cluster's ID. Only the liveness range has it.
    pub cluster: Option<u64>,
}

/// From `timestamp` on, the keys from `key` to the old range's end are those of a new range.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Split {
    pub key: Bytes,
    pub range: RangeId,
    /// Of the log entry.
    pub term: u64,
    #[serde(with = "StoredTimestamp")]
    pub timestamp: Timestamp,
}

impl Split {
    pub fn first_state(&self) -> RangeState {
        let (index, term) = (1, self.term);
        RangeState {
            term,
            vote: raft::INVALID_ID,
            applied: Applied {
                index,
                term,
                closed: self.timestamp,
                cluster: None,
            },
            truncated_index: index,
            truncated_term: term,
        }
    }
}

/// How this directory came into its cluster. It is written once, and the default is a founder's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    /// Above every term in which an earlier directory of this node could have taken part.
    pub first_term: u64,
    /// The cluster that it joined. A founder learns the ID from the liveness range.
    pub cluster: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Timestamp")]
pub(crate) struct StoredTimestamp {
    wall: u64,
    logical: u32,
}
