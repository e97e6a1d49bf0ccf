use std::io;

use crate::kv::{Bytes, HostError, Span, Timestamp};

/// Why a changefeed was refused or ended.
///
/// Nothing is lost to an error: a feed that is built again on the same progress goes on from
/// what its sink had flushed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Two options exclude each other.
    #[error("{first} can't be combined with {second}")]
    IncompatibleOptions {
        /// One option, such as `envelope=row`.
        first: &'static str,
        /// The other, such as `diff`.
        second: &'static str,
    },
    /// An option or a target has a value that makes no sense.
    #[error("invalid {option}: {reason}")]
    InvalidConfig {
        /// The option's name.
        option: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// The catalog has no table of this name at the feed's start.
    #[error("there is no table {table:?} at {at}")]
    UnknownTable {
        /// The name that was asked for.
        table: String,
        /// The feed's start.
        at: Timestamp,
    },
    /// A target names a column that the table does not have at the feed's start.
    #[error("table {table:?} has no column {column:?}")]
    UnknownColumn {
        /// The table's name.
        table: String,
        /// The name that was asked for.
        column: String,
    },
    /// A table's version is malformed.
    #[error("table {table:?} is invalid: {reason}")]
    InvalidTable {
        /// The table's name.
        table: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A row does not fit its table or its message.
    #[error("a row of table {table:?} is invalid: {reason}")]
    InvalidRow {
        /// The table's name.
        table: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The feed stopped just below a schema change, as
    /// [`SchemaChangePolicy::Stop`](super::SchemaChangePolicy::Stop) asks. A feed resumed from its
    /// progress passes the change.
    #[error("the schema of table {table:?} changed at {at}")]
    SchemaChange {
        /// The table's name.
        table: String,
        /// When the change took effect.
        at: Timestamp,
    },
    /// A watched table was truncated. All changes below `at` were delivered.
    #[error("table {table:?} was truncated at {at}")]
    Truncated {
        /// The table's name.
        table: String,
        /// When it was truncated.
        at: Timestamp,
    },
    /// A watched table was dropped. All changes below `at` were delivered.
    #[error("table {table:?} was dropped at {at}")]
    Dropped {
        /// The table's name.
        table: String,
        /// When it was dropped.
        at: Timestamp,
    },
    /// A column that a [key range](super::Target::key_range) limits has left the primary key, or
    /// changed its type. All changes below `at` were delivered.
    #[error("the key range on table {table:?} needs column {column:?}, which changed at {at}")]
    KeyRangeLost {
        /// The table's name.
        table: String,
        /// The column's name.
        column: String,
        /// When it changed.
        at: Timestamp,
    },
    /// A range deletion hit a watched table. It names no rows, so it can't become messages.
    #[error("a range deletion of {span} at {at} hit table {table:?}")]
    DeleteRange {
        /// The table's name.
        table: String,
        /// The deleted keys.
        span: Span,
        /// When they were deleted.
        at: Timestamp,
    },
    /// The source broke its promise: a row came at or below a timestamp that it had resolved.
    #[error("a row of table {table:?} came at {at}, although {resolved} was resolved")]
    LateRow {
        /// The table's name.
        table: String,
        /// The row's timestamp.
        at: Timestamp,
        /// What the source had resolved.
        resolved: Timestamp,
    },
    /// A rangefeed or a scan failed for good, or too often.
    #[error("reading table {table:?} failed: {cause}")]
    Feed {
        /// The table's name.
        table: String,
        /// The failure.
        #[source]
        cause: crate::feed::Error,
    },
    /// The [`Catalog`](super::Catalog) failed or gave an answer that breaks its contract.
    #[error("the catalog failed: {0}")]
    Catalog(#[source] HostError),
    /// The [`RowDecoder`](super::RowDecoder) failed.
    #[error("can't decode key {key:?} of table {table:?}: {cause}")]
    Decode {
        /// The table's name.
        table: String,
        /// The row's stored key.
        key: Bytes,
        /// The failure.
        #[source]
        cause: HostError,
    },
    /// The encoding library, or the feed's [`MessageEncoder`](super::MessageEncoder), refused a message.
    #[error("can't encode a message: {0}")]
    Encode(#[source] HostError),
    /// The schema registry failed.
    #[error("the schema registry failed: {0}")]
    Registry(#[source] io::Error),
    /// The [`Sink`](super::Sink) failed.
    #[error("the sink failed: {0}")]
    Sink(#[source] io::Error),
    /// The [`ProgressStore`](super::ProgressStore) failed.
    #[error("can't load or save progress: {0}")]
    ProgressStore(#[source] io::Error),
    /// The saved progress is damaged. It is left as it is.
    #[error(
        "the saved progress is damaged ({reason}); restore it, or remove it and \
         set the cursor to the last resolved timestamp that the sink received"
    )]
    ProgressDamaged {
        /// What is wrong with it.
        reason: String,
    },
    /// The saved progress has a format that this release does not know. It is left as it is.
    #[error("the saved progress has format version {version}, which this release can't read")]
    ProgressVersion {
        /// The version found.
        version: u32,
    },
    /// The saved progress belongs to another feed. It is left as it is.
    #[error("the saved progress belongs to another feed: {reason}")]
    ProgressMismatch {
        /// How the feeds differ.
        reason: String,
    },
    /// [`Changefeed::run`](super::Changefeed::run) was called inside a run. The feed is unharmed,
    /// and can be polled, or run elsewhere.
    #[error("cannot wait for a changefeed on a worker thread")]
    WouldDeadlock,
    /// The feed was polled again after it had returned an error.
    #[error("the changefeed has already failed")]
    AlreadyFailed,
}
