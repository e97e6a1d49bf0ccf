use crate::feed;
use crate::kv::{Bytes, HostError, Span, Timestamp};

/// Why a watch ended, or could not begin.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A feed failed for good or too often, or the watcher's thread failed.
    #[error("{0}")]
    Feed(#[from] feed::Error),
    /// A row could not be decoded.
    #[error("the row {key:?} at {timestamp} could not be decoded: {cause}")]
    Decode {
        /// The row's key.
        key: Bytes,
        /// When it changed.
        timestamp: Timestamp,
        /// The decoder's error.
        #[source]
        cause: HostError,
    },
    /// A range deletion arrived. It names no rows, so it cannot be decoded.
    #[error("{span} was deleted at {timestamp}, and a range deletion cannot be decoded")]
    DeleteRange {
        /// The keys deleted.
        span: Span,
        /// When they were deleted.
        timestamp: Timestamp,
    },
    /// Two updates of one target could not be merged.
    #[error("two updates of one target could not be merged: {cause}")]
    Merge {
        /// The error from [`Update::merge`](super::Update::merge).
        #[source]
        cause: HostError,
    },
    /// Too many updates were waiting for the slowest feed.
    #[error("more than {capacity} updates are waiting above the frontier {frontier}")]
    BufferFull {
        /// The buffer's limit.
        capacity: usize,
        /// Everything up to here has been handed over, so a new watch can start from it.
        frontier: Timestamp,
    },
    /// The handler returned an error.
    #[error("the handler failed on the batch up to {frontier}: {cause}")]
    Handler {
        /// The frontier of the batch that it failed on.
        frontier: Timestamp,
        /// The handler's error.
        #[source]
        cause: HostError,
    },
    /// An option has a value that makes no sense.
    #[error("invalid {option}: {reason}")]
    InvalidConfig {
        /// The option's name.
        option: &'static str,
        /// What is wrong with it.
        reason: &'static str,
    },
}
