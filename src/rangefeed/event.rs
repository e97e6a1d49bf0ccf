use crate::kv::{Bytes, Span, Sst, Timestamp};

/// What a subscriber receives. A clone shares the payloads.
///
/// The enum is exhaustive on purpose: a consumer that skipped a kind would lose data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A committed version of a key.
    Value {
        /// The key.
        key: Bytes,
        /// The version's timestamp.
        timestamp: Timestamp,
        /// The value, or `None` for a deletion.
        value: Option<Bytes>,
        /// With diff, what a reader saw just before. Otherwise `None`.
        previous: Option<Bytes>,
    },
    /// Every key in the span was deleted. Compare timestamps to order it against values.
    DeleteRange {
        /// The deleted keys, clipped to the registration.
        span: Span,
        /// The deletion's timestamp.
        timestamp: Timestamp,
    },
    /// An ingested file. It is not clipped, so it may hold keys outside the registration.
    Sst(Sst),
    /// Every change in the span at or below the timestamp has been delivered.
    Checkpoint {
        /// The registration's span.
        span: Span,
        /// The resolved timestamp. It may be zero, or below the registration's start.
        timestamp: Timestamp,
    },
}

impl Event {
    /// The timestamp of the change or the checkpoint.
    pub fn timestamp(&self) -> Timestamp {
        match self {
            Self::Value { timestamp, .. }
            | Self::DeleteRange { timestamp, .. }
            | Self::Sst(Sst { timestamp, .. })
            | Self::Checkpoint { timestamp, .. } => *timestamp,
        }
    }
}
