//! What a Raft log entry holds. It is stored, so a new kind of action goes at the end.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use turnwheel::kv::Timestamp;

use crate::ranges::RangeId;
use crate::storage::StoredTimestamp;

#[derive(Serialize, Deserialize)]
pub(crate) struct Command {
    /// The leader's clock. The command's timestamp is this, or just above the previous one's.
    pub wall: u64,
    pub action: Action,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Action {
    /// Only takes up a timestamp. Migrated logs have it.
    Noop,
    /// Tells the liveness range that `node` is up. The first one's `incarnation` becomes the
    /// cluster's ID.
    Announce {
        node: u64,
        incarnation: u64,
    },
    Write(Write),
}

impl Action {
    pub fn payload_bytes(&self) -> usize {
        match self {
            Self::Write(write) => write.payload_bytes(),
            Self::Noop | Self::Announce { .. } => 0,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Write {
    pub request: RequestId,
    pub key: Bytes,
    pub condition: Option<Box<Condition>>,
    /// If set, nothing is written: the range splits at `key`, and this is the new one's ID.
    pub new_range: Option<RangeId>,
    /// `None` deletes. It comes last, so that encoding does not double a buffer of its size.
    pub value: Option<Bytes>,
}

impl Write {
    pub fn new(key: Bytes, value: Option<Bytes>, condition: Option<Condition>) -> Self {
        Self {
            request: RequestId::default(),
            key,
            value,
            condition: condition.map(Box::new),
            new_range: None,
        }
    }

    pub fn payload_bytes(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }
}

/// Names a request within a range, across nodes and restarts.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct RequestId {
    pub incarnation: u64,
    pub sequence: u64,
}

/// What a key's value must be for a write to take effect.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Condition {
    pub if_match: Option<Tags>,
    pub if_none_match: Option<Tags>,
}

impl Condition {
    /// `current` is when the key's value was written, if it has one.
    pub fn holds(&self, current: Option<Timestamp>) -> bool {
        self.if_match.as_ref().is_none_or(|it| it.include(current))
            && !self
                .if_none_match
                .as_ref()
                .is_some_and(|it| it.include(current))
    }
}

/// A set of a key's values.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Tags {
    Any,
    OneOf(Vec<Tag>),
}

impl Tags {
    pub fn include(&self, current: Option<Timestamp>) -> bool {
        current.is_some_and(|written| match self {
            Self::Any => true,
            Self::OneOf(tags) => tags.contains(&Tag(written)),
        })
    }
}

/// Names a value by when it was written.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tag(#[serde(with = "StoredTimestamp")] pub Timestamp);
