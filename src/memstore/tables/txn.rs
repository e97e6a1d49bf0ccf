use super::batch::Write;
use super::draft::retypes;
use super::{TableError, Tables};
use crate::changefeed::{self, Datum, TableVersion};
use crate::kv::Timestamp;
use crate::memstore::{Cleanup, Txn};

/// A transaction over [`Tables`]. Its writes are intents until it commits. Dropping it aborts.
#[derive(Debug)]
#[must_use = "a transaction aborts when it is dropped"]
pub struct TableTxn {
    tables: Tables,
    txn: Txn,
    /// Each version that was written under.
    written: Vec<TableVersion>,
}

impl TableTxn {
    pub(super) fn begin(tables: Tables) -> Self {
        Self {
            txn: tables.store.begin(),
            tables,
            written: Vec::new(),
        }
    }

    /// Inserts or replaces a whole row. A column that is left out takes its default, or null.
    ///
    /// # Errors
    ///
    /// If the row does not fit the table, or another open transaction has written its key.
    pub fn put(
        &mut self,
        table: &str,
        row: impl IntoIterator<Item = (impl Into<String>, Datum)>,
    ) -> Result<(), TableError> {
        self.write(table, Write::put(row))
    }

    /// Deletes the row with this primary key, if there is one.
    ///
    /// # Errors
    ///
    /// If the key does not fit the table, or another open transaction has written it.
    pub fn delete(&mut self, table: &str, key: impl Into<Vec<Datum>>) -> Result<(), TableError> {
        self.write(table, Write::Delete(key.into()))
    }

    /// Commits, and returns the timestamp of all the writes.
    ///
    /// # Errors
    ///
    /// [`TableError::IndexReplaced`] if a table was swapped, truncated or dropped after the
    /// transaction wrote to it, and [`TableError::Invalid`] if one of its columns changed its type.
    pub fn commit(self) -> Result<Timestamp, TableError> {
        self.commit_with(Cleanup::Now)
    }

    /// Commits, with a choice of when the intents are resolved.
    ///
    /// # Errors
    ///
    /// As for [`commit`](Self::commit).
    pub fn commit_with(self, cleanup: Cleanup) -> Result<Timestamp, TableError> {
        let schemas = self.tables.lock();
        for written in &self.written {
            let latest = schemas.latest(written.id());
            if latest.is_none_or(|it| it.is_dropped() || it.span() != written.span()) {
                let table = written.name().to_owned();
                return Err(TableError::IndexReplaced { table });
            } else if latest.is_some_and(|it| retypes(written, it)) {
                // The change of type has checked only the rows that were committed.
                let table = written.name().to_owned();
                let reason = "a column's type changed during its transaction".into();
                return Err(changefeed::Error::InvalidRow { table, reason }.into());
            }
        }
        Ok(self.txn.commit_with(cleanup))
    }

    fn write(&mut self, table: &str, write: Write) -> Result<(), TableError> {
        let schemas = self.tables.lock();
        let version = schemas.find(table, Timestamp::MAX)?;
        let (key, value) = schemas.encode(version, write)?;
        // Below this, a write to a new index would pass for part of its build.
        self.txn.forward(version.since())?;
        match value {
            Some(value) => self.txn.put(key, value)?,
            None => self.txn.delete(key)?,
        }
        if !self.written.contains(version) {
            self.written.push(version.clone());
        }
        Ok(())
    }
}
