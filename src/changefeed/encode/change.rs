//! What an encoder is given.

use crate::changefeed::row::check_key;
use crate::changefeed::{Datum, Error, Row, TableVersion};
use crate::kv::Timestamp;

/// A change to one row, ready for an [`Encoder`](super::Encoder) or a
/// [`MessageEncoder`](super::MessageEncoder).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Change<'a> {
    pub(in crate::changefeed) table: &'a TableVersion,
    pub(in crate::changefeed) key: &'a [Datum],
    pub(in crate::changefeed) updated: Timestamp,
    pub(in crate::changefeed) after: Option<Row<'a>>,
    pub(in crate::changefeed) before: Option<Row<'a>>,
    pub(in crate::changefeed) scanned: bool,
}

impl<'a> Change<'a> {
    /// A change to the row with this primary key. Without [`after`](Self::after), it is a delete.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidRow`] if the key does not fit the table's key columns.
    pub fn new(
        table: &'a TableVersion,
        key: &'a [Datum],
        updated: Timestamp,
    ) -> Result<Self, Error> {
        check_key(table, key)?;
        Ok(Self {
            table,
            key,
            updated,
            after: None,
            before: None,
            scanned: false,
        })
    }

    /// Sets the row as the change left it.
    pub fn after(mut self, row: Option<Row<'a>>) -> Self {
        self.after = row;
        self
    }

    /// Sets the row as it was just before the change.
    pub fn before(mut self, row: Option<Row<'a>>) -> Self {
        self.before = row;
        self
    }

    /// The table's version at the change.
    pub fn table(&self) -> &'a TableVersion {
        self.table
    }

    /// The table's name when the feed first watched it.
    pub fn topic(&self) -> &'a str {
        self.table.topic()
    }

    /// The values of the table's [key columns](TableVersion::key_columns).
    pub fn key(&self) -> &'a [Datum] {
        self.key
    }

    /// The timestamp of the change.
    pub fn updated(&self) -> Timestamp {
        self.updated
    }

    /// The row as the change left it. A delete has none.
    pub fn new_row(&self) -> Option<Row<'a>> {
        self.after
    }

    /// The row as it was, if there was one. A feed supplies it only with
    /// [`diff`](crate::changefeed::Options::diff) or the Debezium envelope.
    pub fn old_row(&self) -> Option<Row<'a>> {
        self.before
    }

    /// Whether the row comes from an initial scan or a backfill.
    pub fn is_scanned(&self) -> bool {
        self.scanned
    }
}
