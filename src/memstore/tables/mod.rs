//! Typed tables on a [`MemStore`], with the catalog and the row decoder that a changefeed needs.

mod batch;
mod codec;
mod command;
mod detached;
mod draft;
mod error;
mod fields;
mod schemas;
mod txn;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

pub use batch::TableBatch;
pub use command::{Command, CommandError, WatchCommand};
pub use detached::TableSchemas;
pub use error::TableError;
pub use txn::TableTxn;

use self::schemas::{Schemas, encode_key};
use super::{Batch, MemStore};
use crate::changefeed::{
    self, Catalog, Changefeed, Datum, History, RowDecoder, TableId, TableVersion,
};
use crate::kv::{Bytes, HostError, Span, Timestamp};

/// Typed tables with schema changes, stored under the prefix `/table/` of a [`MemStore`].
///
/// It is the [`Catalog`] and the [`RowDecoder`] for changefeeds on them. Clones share the tables.
///
/// ```
/// use turnwheel::Scheduler;
/// use turnwheel::changefeed::{ColumnType, Datum};
/// use turnwheel::memstore::{MemStore, TableBatch, Tables};
///
/// let scheduler = Scheduler::builder().workers(1).build()?;
/// let tables = Tables::new(MemStore::new(&scheduler.handle())?);
/// tables.write(TableBatch::new().create("foo", [("a", ColumnType::Int)], ["a"]))?;
/// tables.put("foo", [("a", 1.into())])?;
/// let added = tables.write(TableBatch::new().add_column("foo", "b", ColumnType::String, "d"))?;
///
/// assert_eq!(tables.scan("foo", added)?[0]["b"], Datum::from("d"));
/// assert_eq!(tables.scan("foo", added.prev())?[0].get("b"), None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Tables {
    store: MemStore,
    /// Held across each write, so that no reader sees a timestamp without its schema change.
    schemas: Arc<Mutex<Schemas>>,
}

impl Tables {
    /// No tables yet. Call it once for a store, and clone the result.
    pub fn new(store: MemStore) -> Self {
        let schemas = Arc::default();
        Self { store, schemas }
    }

    /// The store, for closing timestamps, splitting and the like.
    pub fn store(&self) -> &MemStore {
        &self.store
    }

    /// Starts building a changefeed on these tables.
    pub fn changefeed(&self) -> changefeed::Builder {
        Changefeed::builder(self.store.clone(), self.clone(), self.clone())
    }

    /// Applies a batch atomically, and returns its timestamp.
    ///
    /// # Errors
    ///
    /// If any part is invalid, or an open transaction has written one of the keys.
    pub fn write(&self, batch: TableBatch) -> Result<Timestamp, TableError> {
        let mut schemas = self.lock();
        let drafts = draft::draft(&mut schemas, batch.alterations)?;
        let altered = drafts.iter().map(|draft| draft.at(Timestamp::MAX));
        let altered = altered.collect::<Result<Vec<_>, _>>()?;

        let writes = Batch::from_iter(schemas.encode_all(&altered, batch.writes)?);

        (altered.iter()).try_for_each(|it| draft::check_types(&self.store, &schemas, it))?;
        let mut old_indexes = Vec::new();
        for version in &altered {
            old_indexes.extend(draft::build_index(&self.store, &schemas, version)?);
        }
        let timestamp = self.store.write(writes)?;
        for draft in drafts {
            let version = draft.at(timestamp)?;
            schemas
                .versions
                .entry(version.id())
                .or_default()
                .push(version);
        }
        for index in old_indexes {
            // An intent refuses this. The index then stays, and nothing reads it.
            let _ = self.store.delete_range(&index);
        }
        Ok(timestamp)
    }

    /// Writes a batch of one [`put`](TableBatch::put).
    ///
    /// # Errors
    ///
    /// As for [`write`](Self::write).
    pub fn put(
        &self,
        table: &str,
        row: impl IntoIterator<Item = (impl Into<String>, Datum)>,
    ) -> Result<Timestamp, TableError> {
        self.write(TableBatch::new().put(table, row))
    }

    /// Writes a batch of one [`delete`](TableBatch::delete).
    ///
    /// # Errors
    ///
    /// As for [`write`](Self::write).
    pub fn delete(&self, table: &str, key: impl Into<Vec<Datum>>) -> Result<Timestamp, TableError> {
        self.write(TableBatch::new().delete(table, key))
    }

    /// Begins a transaction.
    pub fn begin(&self) -> TableTxn {
        TableTxn::begin(self.clone())
    }

    /// The version in force at `at` of the table that then had this name.
    ///
    /// # Errors
    ///
    /// [`TableError::UnknownTable`] if there was none.
    pub fn version(&self, table: &str, at: Timestamp) -> Result<TableVersion, TableError> {
        self.lock().find(table, at).cloned()
    }

    /// The store's key for a primary key in the table's present index, for instance to split at.
    ///
    /// # Errors
    ///
    /// If there is no such table, or the key does not fit it.
    pub fn store_key(&self, table: &str, key: &[Datum]) -> Result<Bytes, TableError> {
        encode_key(&self.version(table, Timestamp::MAX)?, key)
    }

    /// A row as of `at`, by column name.
    ///
    /// # Errors
    ///
    /// If there was no such table, the key does not fit it, or the store refuses the timestamp.
    pub fn get(
        &self,
        table: &str,
        key: &[Datum],
        at: Timestamp,
    ) -> Result<Option<BTreeMap<String, Datum>>, TableError> {
        let version = self.version(table, at)?;
        let span = Span::point(encode_key(&version, key)?);
        Ok(self.rows(&version, &span, at)?.pop())
    }

    /// All rows as of `at`, in key order.
    ///
    /// # Errors
    ///
    /// If there was no such table, or the store refuses the timestamp.
    pub fn scan(
        &self,
        table: &str,
        at: Timestamp,
    ) -> Result<Vec<BTreeMap<String, Datum>>, TableError> {
        let version = self.version(table, at)?;
        self.rows(&version, version.span(), at)
    }

    fn rows(
        &self,
        table: &TableVersion,
        span: &Span,
        at: Timestamp,
    ) -> Result<Vec<BTreeMap<String, Datum>>, TableError> {
        let rows = self.store.scan(span, at, usize::MAX)?.rows;
        let schemas = self.lock();
        let decode = |row: super::Row| {
            let names = table.columns().iter().map(|it| it.name().to_owned());
            Ok(names
                .zip(schemas.read(table, &row.key, &row.value)?)
                .collect())
        };
        rows.into_iter().map(decode).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Schemas> {
        self.schemas.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The schemas, and how far they are final: a later change takes a new wall nanosecond.
    fn settled(&self, at: Timestamp) -> Result<(MutexGuard<'_, Schemas>, Timestamp), HostError> {
        let schemas = self.lock();
        let now = self.store.now();
        if at.wall > now.wall {
            let error = super::Error::FutureTimestamp { timestamp: at, now };
            return Err(HostError::new(error));
        }
        Ok((schemas, Timestamp::new(now.wall, Timestamp::MAX_LOGICAL)))
    }
}

impl Catalog for Tables {
    fn poll_table(
        &self,
        _: &mut Context<'_>,
        name: &str,
        at: Timestamp,
    ) -> Poll<Result<Option<TableVersion>, HostError>> {
        let (schemas, _) = self.settled(at)?;
        Poll::Ready(Ok(schemas.find(name, at).ok().cloned()))
    }

    fn poll_history(
        &self,
        _: &mut Context<'_>,
        tables: &[TableId],
        after: Timestamp,
        through: Timestamp,
    ) -> Poll<Result<History, HostError>> {
        // The feed looks one timestamp past its frontier, which may be a wall time's last.
        if through.logical == 0 && through.prev().wall == self.store.now().wall {
            self.store.tick();
        }
        let (schemas, settled) = self.settled(through)?;
        Poll::Ready(Ok(History::new(schemas.after(tables, after), settled)))
    }
}

impl RowDecoder for Tables {
    fn decode_key(&self, _: &TableVersion, key: &[u8]) -> Result<Vec<Datum>, HostError> {
        let mut values = Vec::new();
        codec::decode_key(key, &mut values).map(|()| values)
    }

    fn decode_row(
        &self,
        table: &TableVersion,
        key: &[u8],
        value: &[u8],
    ) -> Result<Vec<Datum>, HostError> {
        let mut values = Vec::new();
        (self.decode_row_into(table, key, value, &mut values)).map(|()| values)
    }

    fn decode_key_into(
        &self,
        _: &TableVersion,
        key: &[u8],
        values: &mut Vec<Datum>,
    ) -> Result<(), HostError> {
        codec::decode_key(key, values)
    }

    fn decode_row_into(
        &self,
        table: &TableVersion,
        _: &[u8],
        value: &[u8],
        values: &mut Vec<Datum>,
    ) -> Result<(), HostError> {
        if codec::decode_exactly(table.columns(), value, values).is_none() {
            *values = self.lock().decode(table, value)?;
        }
        Ok(())
    }

    fn key_spans(
        &self,
        table: &TableVersion,
        from: Bound<&[Datum]>,
        to: Bound<&[Datum]>,
    ) -> Result<Vec<Span>, HostError> {
        Ok(Vec::from_iter(codec::key_span(table.span(), from, to)))
    }
}

impl fmt::Debug for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tables")
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}
