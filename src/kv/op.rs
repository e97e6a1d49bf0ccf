use std::fmt;

use bytes::Bytes;

use super::{Span, Timestamp};

/// Names a transaction. It is wide enough for a UUID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TxnId([u8; 16]);

impl TxnId {
    /// The ID with this number.
    pub const fn new(id: u128) -> Self {
        Self(id.to_be_bytes())
    }

    /// The ID's number.
    pub const fn get(self) -> u128 {
        u128::from_be_bytes(self.0)
    }
}

impl fmt::Display for TxnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl fmt::Debug for TxnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TxnId({self})")
    }
}

/// A transaction's isolation level. The library only hands it back to the host's pusher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isolation {
    /// Serializable isolation.
    #[default]
    Serializable,
    /// Snapshot isolation.
    Snapshot,
    /// Read committed.
    ReadCommitted,
}

/// What a [`Pusher`](super::Pusher) needs to find a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TxnMeta {
    /// The transaction.
    pub id: TxnId,
    /// The key beside which its record is kept.
    pub anchor: Bytes,
    /// The lowest timestamp at which it can have written.
    pub min_timestamp: Timestamp,
    /// Its isolation level.
    pub isolation: Isolation,
}

impl TxnMeta {
    /// Describes a serializable transaction.
    pub fn new(id: TxnId, anchor: impl Into<Bytes>, min_timestamp: Timestamp) -> Self {
        Self {
            id,
            anchor: anchor.into(),
            min_timestamp,
            isolation: Isolation::default(),
        }
    }

    /// Sets the isolation level.
    #[must_use]
    pub fn with_isolation(self, isolation: Isolation) -> Self {
        Self { isolation, ..self }
    }
}

/// A transaction's provisional write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Intent {
    /// The writer.
    pub txn: TxnMeta,
    /// The write commits at or above this timestamp.
    pub timestamp: Timestamp,
}

/// A value, or a previous value, as the host reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// The key holds these bytes, which may be empty.
    Present(Bytes),
    /// The key is deleted or never existed.
    Absent,
    /// The host left it out, as the [`Filter`](crate::rangefeed::Filter) allowed.
    Omitted,
}

impl From<Option<Bytes>> for Value {
    fn from(value: Option<Bytes>) -> Self {
        value.map_or(Self::Absent, Self::Present)
    }
}

impl From<Bytes> for Value {
    fn from(value: Bytes) -> Self {
        Self::Present(value)
    }
}

/// One logical change to a range's MVCC state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// A committed write or point deletion that never was an intent.
    WriteValue {
        /// The key written.
        key: Bytes,
        /// The version's timestamp.
        timestamp: Timestamp,
        /// The new value.
        value: Value,
        /// What a reader saw just before the write.
        previous: Value,
    },
    /// A committed deletion of every key in a span.
    DeleteRange {
        /// The keys deleted.
        span: Span,
        /// The deletion's timestamp.
        timestamp: Timestamp,
    },
    /// A new intent, on a key where its transaction had none.
    WriteIntent(Intent),
    /// A transaction rewrote or moved an intent that it already had.
    UpdateIntent {
        /// The writer.
        txn: TxnId,
        /// The intent's new timestamp.
        timestamp: Timestamp,
    },
    /// An intent became a committed version.
    CommitIntent {
        /// The writer.
        txn: TxnId,
        /// The key written.
        key: Bytes,
        /// The commit timestamp.
        timestamp: Timestamp,
        /// The new value.
        value: Value,
        /// What a reader saw just before the write.
        previous: Value,
    },
    /// One intent was removed. Its transaction may still commit others.
    AbortIntent {
        /// The writer.
        txn: TxnId,
    },
    /// None of the transaction's intents will commit.
    AbortTxn {
        /// The aborted transaction.
        txn: TxnId,
    },
}

/// A file of versions that the host ingested whole. The library does not look inside it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sst {
    /// Contains every key in the file.
    pub span: Span,
    /// The timestamp of every version in the file.
    pub timestamp: Timestamp,
    /// The file, in the host's format.
    pub data: Bytes,
}
