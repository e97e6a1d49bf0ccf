use crate::kv::{Bytes, Timestamp, TxnId};

/// Why the store refused a call. A refused call has changed no data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A key or span lies outside [`MemStore::keyspace`](super::MemStore::keyspace).
    #[error("key {key:?} is outside the keyspace, which ends at \\xff\\xff")]
    OutsideKeyspace {
        /// The key, or the span's end.
        key: Bytes,
    },
    /// An unfinished transaction has written the key.
    #[error("key {key:?} holds an intent of transaction {txn}, which has not finished")]
    WriteConflict {
        /// The key.
        key: Bytes,
        /// The transaction in the way.
        txn: TxnId,
    },
    /// A write asked for a timestamp that is closed, has been read at, or is not above the key's
    /// latest version.
    #[error("cannot write at {timestamp}: it must be above {floor}")]
    WriteTooOld {
        /// The timestamp asked for.
        timestamp: Timestamp,
        /// The write must be above this.
        floor: Timestamp,
    },
    /// A read asked for history that has been collected.
    #[error("cannot read at {timestamp}, below the GC threshold {threshold}")]
    BelowGcThreshold {
        /// The timestamp asked for.
        timestamp: Timestamp,
        /// The oldest timestamp that can be read.
        threshold: Timestamp,
    },
    /// A read or a GC threshold is ahead of the clock.
    #[error("timestamp {timestamp} is ahead of the store's clock, {now}")]
    FutureTimestamp {
        /// The timestamp asked for.
        timestamp: Timestamp,
        /// The clock's reading.
        now: Timestamp,
    },
    /// A timestamp would leave the clock no room to go on.
    #[error("timestamp {timestamp} is too large: wall time ends at 2^63, logical time at 2^31")]
    TimestampTooLarge {
        /// The timestamp asked for.
        timestamp: Timestamp,
    },
    /// A merge named a key at which no two ranges meet.
    #[error("no two ranges meet at key {key:?}")]
    NotABoundary {
        /// The key.
        key: Bytes,
    },
    /// An SST is damaged, or is not in this store's format.
    #[error("the SST is damaged, or is not in memstore's format")]
    MalformedSst,
}
