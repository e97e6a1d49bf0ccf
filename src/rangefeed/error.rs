use crate::kv::{Bytes, HostError, Span, Timestamp, TxnId};
use crate::wait::CannotBlock;

/// Why a call failed, or why a processor or a subscription ended.
///
/// Hosts and transports pass these as reasons too, so a client needs one type and one rule:
/// [`Error::recovery`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The subscriber fell too far behind, or an ingest found no room in time.
    #[error("the feed's consumer is too slow")]
    SlowConsumer,
    /// A batch or an SST can never fit the memory budget. Catch-up delivers its data.
    #[error("an entry of {bytes} bytes exceeds the memory budget of {limit} bytes")]
    EntryTooLarge {
        /// The entry's charge.
        bytes: usize,
        /// The lower of the range's limit and its pool's.
        limit: usize,
    },
    /// The replica was removed from the store.
    #[error("the replica was removed")]
    ReplicaRemoved,
    /// The replica's state was replaced by a snapshot.
    #[error("the replica applied a snapshot")]
    SnapshotApplied,
    /// The replica applied a write that carried no ops.
    #[error("a write carried no op log")]
    OpLogMissing,
    /// The host closed the feed.
    #[error("the feed was closed")]
    Closed,
    /// The node is unavailable, or its scheduler is shutting down.
    #[error("the node is unavailable")]
    Unavailable,
    /// A limit on processors, requests or waiting registrations was reached.
    #[error("the store has too many feeds or requests waiting")]
    Overloaded,
    /// The store or the range is not where the client looked.
    #[error("the store or range was not found")]
    RangeNotFound,
    /// The transport could not reach the node.
    #[error("the request could not be sent")]
    SendFailed,
    /// The range was split.
    #[error("the range was split")]
    Split,
    /// The range was merged with a neighbour.
    #[error("the range was merged")]
    Merge,
    /// The registration's span does not lie within the range.
    #[error("the requested span is not within the range {range}")]
    KeyMismatch {
        /// The range's span.
        range: Span,
    },
    /// The range has no leaseholder.
    #[error("the range has no leaseholder")]
    NoLeaseholder,
    /// The host broke a rule.
    #[error("{0}")]
    Violation(#[from] Violation),
    /// The host's intent scan or snapshot failed.
    #[error("the host failed: {0}")]
    Host(#[source] HostError),
    /// The host's code or a consumer's callback panicked.
    #[error("a callback of the feed panicked")]
    Panicked,
    /// The call would have to wait inside a run or in step mode. Nothing has ended.
    #[error("cannot wait inside a run or in step mode")]
    WouldDeadlock,
    /// An option that must be positive was zero.
    #[error("the option `{option}` must not be zero")]
    InvalidConfig {
        /// The name of the builder's method.
        option: &'static str,
    },
    /// The scheduler refused for a reason that has no variant of its own.
    #[error("the scheduler refused: {0}")]
    Scheduler(#[source] crate::Error),
    /// The history above the start timestamp is no longer complete.
    #[error("the start timestamp {start} is below the GC threshold {threshold}")]
    BelowGcThreshold {
        /// The requested start.
        start: Timestamp,
        /// The lowest start that is possible.
        threshold: Timestamp,
    },
    /// History was changed outside MVCC: a cleared range, a revert or an ingestion in the past.
    #[error("the span's history was rewritten")]
    HistoryRewritten,
}

/// What a client should do when a subscription ends. Treat an unknown one as `Restart`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Recovery {
    /// Register again from the last checkpoint.
    Reopen,
    /// Look the range up again, then reopen.
    Reroute,
    /// Look the ranges up again and cut the span at their bounds, then reopen each part.
    Recut,
    /// Unexpected: fail the feed as a whole. Its owner may start over from its frontier.
    Restart,
    /// Permanent: no retry from the same timestamp can succeed.
    Never,
}

impl Error {
    /// Whether the library itself ends streams with this, for lack of room.
    pub(crate) fn is_cut_off(&self) -> bool {
        matches!(
            self,
            Self::SlowConsumer | Self::EntryTooLarge { .. } | Self::Overloaded
        )
    }

    /// What a client should do about this error.
    pub fn recovery(&self) -> Recovery {
        match self {
            Self::SlowConsumer
            | Self::EntryTooLarge { .. }
            | Self::ReplicaRemoved
            | Self::SnapshotApplied
            | Self::OpLogMissing
            | Self::Closed
            | Self::Unavailable
            | Self::Overloaded => Recovery::Reopen,
            Self::RangeNotFound | Self::SendFailed => Recovery::Reroute,
            Self::Split | Self::Merge | Self::KeyMismatch { .. } | Self::NoLeaseholder => {
                Recovery::Recut
            }
            Self::Violation(_)
            | Self::Host(_)
            | Self::Panicked
            | Self::WouldDeadlock
            | Self::InvalidConfig { .. }
            | Self::Scheduler(_) => Recovery::Restart,
            Self::BelowGcThreshold { .. } | Self::HistoryRewritten => Recovery::Never,
        }
    }
}

impl From<HostError> for Error {
    fn from(error: HostError) -> Self {
        Self::Host(error)
    }
}

impl From<CannotBlock> for Error {
    fn from(_: CannotBlock) -> Self {
        Self::WouldDeadlock
    }
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        match error {
            crate::Error::Gone => Self::Closed,
            crate::Error::ShuttingDown => Self::Unavailable,
            crate::Error::TooManyProcessors | crate::Error::TooManyRequests => Self::Overloaded,
            crate::Error::WouldDeadlock => Self::WouldDeadlock,
            crate::Error::Panicked => Self::Panicked,
            other => Self::Scheduler(other),
        }
    }
}

/// A rule that the host broke. It fails one processor, or one catch-up scan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// An op's key lies outside the range, or a snapshot's outside the requested span.
    #[error("the key {key:?} is outside the feed's span")]
    KeyOutsideSpan {
        /// The key.
        key: Bytes,
    },
    /// A range deletion reaches outside the range.
    #[error("the deletion of {span} reaches outside the feed's span")]
    DeletionOutsideSpan {
        /// The deleted span.
        span: Span,
    },
    /// A write is at or below the resolved timestamp. So is any write without a timestamp.
    #[error("a write at {timestamp} is not above the resolved timestamp {resolved}")]
    NotAboveResolved {
        /// The write's timestamp.
        timestamp: Timestamp,
        /// The resolved timestamp.
        resolved: Timestamp,
    },
    /// An SST has no data.
    #[error("an SST has no data")]
    EmptySst,
    /// A subscriber needs a value that the host left out.
    #[error("the value of {key:?} was omitted, but a subscriber needs it")]
    ValueOmitted {
        /// The key.
        key: Bytes,
    },
    /// A subscriber needs a previous value that the host left out.
    #[error("the previous value of {key:?} was omitted, but a subscriber needs it")]
    PreviousOmitted {
        /// The key.
        key: Bytes,
    },
    /// More of a transaction's intents were resolved than the scan and the ops reported.
    #[error("the initial scan missed an intent of transaction {txn}")]
    MissedIntent {
        /// The transaction.
        txn: TxnId,
    },
    /// The resolved timestamp would have to fall.
    #[error("the resolved timestamp would fall from {from} to {to}")]
    ResolvedRegressed {
        /// The published timestamp.
        from: Timestamp,
        /// The lower one.
        to: Timestamp,
    },
    /// A snapshot holds a value without a timestamp.
    #[error("the key {key:?} has an unversioned value")]
    Unversioned {
        /// The key.
        key: Bytes,
    },
    /// A snapshot did not list versions by ascending key and oldest first.
    #[error("the snapshot listed {key:?} at {timestamp} out of order")]
    ScanOutOfOrder {
        /// The misplaced version's key.
        key: Bytes,
        /// Its timestamp.
        timestamp: Timestamp,
    },
    /// A new value or intent is at or below the closed timestamp, as after a clock went back.
    #[error("a write at {timestamp} is not above the closed timestamp {closed}")]
    NotAboveClosed {
        /// The write's timestamp.
        timestamp: Timestamp,
        /// The closed timestamp.
        closed: Timestamp,
    },
    /// An op's previous value is not the value of the op before it.
    #[error("the previous value of {key:?} at {timestamp} is not the one that was written")]
    WrongPrevious {
        /// The key.
        key: Bytes,
        /// The op's timestamp.
        timestamp: Timestamp,
    },
    /// A scan at one timestamp returned a row that was written later.
    #[error("a scan at {scan} returned {key:?} as written at {timestamp}")]
    RowAfterScan {
        /// The row's key.
        key: Bytes,
        /// When the row was written.
        timestamp: Timestamp,
        /// The timestamp that was asked for.
        scan: Timestamp,
    },
}
