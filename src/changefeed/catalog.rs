//! What a host tells a changefeed about its tables.

use std::ops::Bound;
use std::task::{Context, Poll};

use super::{Datum, TableId, TableVersion};
use crate::kv::{HostError, Span, Timestamp};

/// The history of the host's tables.
///
/// An answer is a promise: no schema change may later appear at or below the timestamp that it
/// covers. Until the host can promise that, it returns [`Poll::Pending`] and wakes the context's
/// waker when it can; the feed holds back its rows and checkpoints meanwhile. A feed may abandon a
/// pending question and ask another. An error ends the feed.
///
/// ```
/// use std::task::{Context, Poll};
/// use turnwheel::changefeed::{Catalog, History, TableId, TableVersion};
/// use turnwheel::kv::{HostError, Timestamp};
///
/// /// Tables whose schemas never change.
/// struct Fixed(Vec<TableVersion>);
///
/// impl Catalog for Fixed {
///     fn poll_table(
///         &self,
///         _: &mut Context<'_>,
///         name: &str,
///         at: Timestamp,
///     ) -> Poll<Result<Option<TableVersion>, HostError>> {
///         let found = self.0.iter().find(|table| table.name() == name && table.since() <= at);
///         Poll::Ready(Ok(found.cloned()))
///     }
///
///     fn poll_history(
///         &self,
///         _: &mut Context<'_>,
///         _tables: &[TableId],
///         _after: Timestamp,
///         _through: Timestamp,
///     ) -> Poll<Result<History, HostError>> {
///         Poll::Ready(Ok(History::new(Vec::new(), Timestamp::MAX)))
///     }
/// }
/// ```
pub trait Catalog: Send + 'static {
    /// The version in force at `at` of the table that then had this name, if there was one.
    fn poll_table(
        &self,
        cx: &mut Context<'_>,
        name: &str,
        at: Timestamp,
    ) -> Poll<Result<Option<TableVersion>, HostError>>;

    /// The versions of `tables` that took effect above `after`, up to `through` at least.
    ///
    /// Answer as far ahead as is known: the feed asks again only for a later timestamp.
    fn poll_history(
        &self,
        cx: &mut Context<'_>,
        tables: &[TableId],
        after: Timestamp,
        through: Timestamp,
    ) -> Poll<Result<History, HostError>>;
}

/// The answer to [`Catalog::poll_history`].
#[derive(Clone, Debug)]
pub struct History {
    pub(super) versions: Vec<TableVersion>,
    pub(super) through: Timestamp,
}

impl History {
    /// All the versions that were asked for, in any order, up to and including `through`.
    pub fn new(versions: Vec<TableVersion>, through: Timestamp) -> Self {
        Self { versions, through }
    }

    /// The versions.
    pub fn versions(&self) -> &[TableVersion] {
        &self.versions
    }

    /// The timestamp through which they are complete.
    pub fn through(&self) -> Timestamp {
        self.through
    }
}

/// Turns the host's keys and values into rows. One key of a primary index holds one whole row.
///
/// ```
/// use turnwheel::changefeed::{Datum, RowDecoder, TableVersion};
/// use turnwheel::kv::HostError;
///
/// /// Rows of two string columns: the key after the index's prefix, and the value.
/// struct Pairs;
///
/// fn text(bytes: &[u8]) -> Result<Datum, HostError> {
///     Ok(str::from_utf8(bytes).map_err(HostError::new)?.into())
/// }
///
/// impl RowDecoder for Pairs {
///     fn decode_key(&self, table: &TableVersion, key: &[u8]) -> Result<Vec<Datum>, HostError> {
///         let name = key.get(table.span().start().len()..);
///         Ok(vec![text(name.ok_or_else(|| HostError::new("the key is too short"))?)?])
///     }
///
///     fn decode_row(
///         &self,
///         table: &TableVersion,
///         key: &[u8],
///         value: &[u8],
///     ) -> Result<Vec<Datum>, HostError> {
///         let mut row = self.decode_key(table, key)?;
///         row.push(text(value)?);
///         Ok(row)
///     }
/// }
/// ```
pub trait RowDecoder: Send + 'static {
    /// The primary key of a row, in the order of [`TableVersion::key_columns`].
    ///
    /// # Errors
    ///
    /// An error ends the feed.
    fn decode_key(&self, table: &TableVersion, key: &[u8]) -> Result<Vec<Datum>, HostError>;

    /// What a read under `table` would return, in the order of [`TableVersion::columns`].
    ///
    /// The bytes may have been written under another version: fill in defaults, and leave out
    /// dropped columns. For the `before` of a row at the very timestamp of an index swap, `key`
    /// lies in the new index although `table` is the version with the old one.
    ///
    /// # Errors
    ///
    /// An error ends the feed.
    fn decode_row(
        &self,
        table: &TableVersion,
        key: &[u8],
        value: &[u8],
    ) -> Result<Vec<Datum>, HostError>;

    /// [`decode_key`](Self::decode_key), into what `values` holds of an earlier key, of any table.
    /// The feed calls this one, so a host can override it to reuse the allocations.
    ///
    /// # Errors
    ///
    /// An error ends the feed.
    fn decode_key_into(
        &self,
        table: &TableVersion,
        key: &[u8],
        values: &mut Vec<Datum>,
    ) -> Result<(), HostError> {
        self.decode_key(table, key).map(|key| *values = key)
    }

    /// The same for [`decode_row`](Self::decode_row).
    ///
    /// # Errors
    ///
    /// An error ends the feed.
    fn decode_row_into(
        &self,
        table: &TableVersion,
        key: &[u8],
        value: &[u8],
        values: &mut Vec<Datum>,
    ) -> Result<(), HostError> {
        self.decode_row(table, key, value).map(|row| *values = row)
    }

    /// The parts of the table's index that hold the keys of a [key range](super::Target::key_range).
    ///
    /// Each bound has values for the first one or more key columns, and stands for every key that
    /// begins with them. The feed drops the rows outside the range, so the spans may hold more than
    /// it: by default they are the whole index.
    ///
    /// # Errors
    ///
    /// An error ends the feed.
    fn key_spans(
        &self,
        table: &TableVersion,
        from: Bound<&[Datum]>,
        to: Bound<&[Datum]>,
    ) -> Result<Vec<Span>, HostError> {
        let _ = (from, to);
        Ok(vec![table.span().clone()])
    }
}
