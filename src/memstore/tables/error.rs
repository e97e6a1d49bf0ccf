use crate::{changefeed, memstore};

/// Why [`Tables`](super::Tables) refused a call. No table was changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TableError {
    /// No table has this name.
    #[error("there is no table {table:?}")]
    UnknownTable {
        /// The name that was asked for.
        table: String,
    },
    /// A table has this name already.
    #[error("there is a table {table:?} already")]
    TableExists {
        /// The name.
        table: String,
    },
    /// The table has no column of this name.
    #[error("table {table:?} has no column {column:?}")]
    UnknownColumn {
        /// The table's name.
        table: String,
        /// The name that was asked for.
        column: String,
    },
    /// A column of the primary key would be null or dropped.
    #[error("column {column:?} is in the primary key of {table:?}, so it can't be null or dropped")]
    KeyColumn {
        /// The table's name.
        table: String,
        /// The column's name.
        column: String,
    },
    /// Two rows would have the same new primary key.
    #[error("two rows of table {table:?} would have the same key")]
    DuplicateKey {
        /// The table's name.
        table: String,
    },
    /// The transaction wrote to an index that has since been replaced, and was aborted.
    #[error("the primary index of table {table:?} was replaced during the transaction")]
    IndexReplaced {
        /// The table's name.
        table: String,
    },
    /// A schema is malformed, or a row does not fit its table.
    #[error(transparent)]
    Invalid(#[from] changefeed::Error),
    /// The store refused a read or a write.
    #[error(transparent)]
    Store(#[from] memstore::Error),
}
