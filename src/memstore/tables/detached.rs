//! The tables' schemas and row format, without a store.

use std::ops::Bound;

use super::batch::Alteration;
use super::schemas::Schemas;
use super::{TableBatch, TableError, codec, draft};
use crate::changefeed::{self, Datum, Row, RowDecoder, TableId, TableVersion};
use crate::kv::{Bytes, HostError, Span, Timestamp};

/// The schemas and the row format of [`Tables`](super::Tables), for a host that has its own store.
///
/// The same schema changes in the same order give the same IDs and keys, which begin with
/// `/table/`. So a host can store the changes, and replay them.
///
/// ```
/// use turnwheel::changefeed::{ColumnType, Datum, RowDecoder};
/// use turnwheel::kv::Timestamp;
/// use turnwheel::memstore::{TableBatch, TableSchemas};
///
/// let (mut schemas, at) = (TableSchemas::default(), Timestamp::from_wall(1));
/// schemas.alter(&TableBatch::new().create("foo", [("a", ColumnType::Int)], ["a"]), at)?;
/// let writes = schemas.encode(TableBatch::new().put("foo", [("a", 7.into())]))?;
///
/// let table = schemas.version("foo", at)?;
/// assert_eq!(schemas.decode_key(&table, &writes[0].0)?, [Datum::Int(7)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct TableSchemas(Schemas);

impl TableSchemas {
    /// Makes the batch's schema changes at `at`, which must not be below an earlier change.
    ///
    /// Returns the new versions. No row moves, so [`swap_index`](TableBatch::swap_index) keeps the
    /// index, and the rows of a new key are the host's to write.
    ///
    /// # Errors
    ///
    /// If a change is invalid, or below its table's last. Then none is made.
    pub fn alter(
        &mut self,
        batch: &TableBatch,
        at: Timestamp,
    ) -> Result<Vec<TableVersion>, TableError> {
        let mut alterations = batch.alterations.clone();
        for (_, how) in &mut alterations {
            if matches!(how, Alteration::SwapIndex) {
                *how = Alteration::Nothing;
            }
        }
        let schemas = &mut self.0;
        let ids = (schemas.last_table, schemas.last_index, schemas.last_column);
        let drafts = draft::draft(schemas, alterations);
        let version = |draft: &draft::Draft| in_order(schemas, draft.at(at)?);
        let versions: Result<Vec<_>, _> = drafts.and_then(|it| it.iter().map(version).collect());
        // A refusal takes no ID, or a replay without it would give others.
        let versions = versions.inspect_err(|_| {
            (schemas.last_table, schemas.last_index, schemas.last_column) = ids;
            schemas.defaults.retain(|column, _| column.0 <= ids.2);
        })?;
        for new in &versions {
            let all = schemas.versions.entry(new.id()).or_default();
            all.push(new.clone());
        }
        Ok(versions)
    }

    /// Whether the table's last change gave a column another type. Before it keeps such a change,
    /// the host must [check](Self::check_row) each row.
    pub fn is_retyped(&self, table: TableId) -> bool {
        let versions = self.0.versions.get(&table).and_then(|all| all.last_chunk());
        versions.is_some_and(|[old, new]| draft::retypes(old, new))
    }

    /// The keys and values of the batch's puts and deletes, under the latest schemas.
    ///
    /// # Errors
    ///
    /// If there is no such table, or a row does not fit it.
    pub fn encode(&self, batch: TableBatch) -> Result<Vec<(Bytes, Option<Bytes>)>, TableError> {
        self.0.encode_all(&[], batch.writes)
    }

    /// Checks that a stored row can be read under `table`.
    ///
    /// # Errors
    ///
    /// The error names the column and the key.
    pub fn check_row(
        &self,
        table: &TableVersion,
        key: &Bytes,
        value: &[u8],
    ) -> Result<(), TableError> {
        Row::new(table, &self.0.read(table, key, value)?)?;
        Ok(())
    }

    /// The version in force at `at` of the table that then had this name.
    ///
    /// # Errors
    ///
    /// [`TableError::UnknownTable`] if there was none.
    pub fn version(&self, table: &str, at: Timestamp) -> Result<TableVersion, TableError> {
        self.0.find(table, at).cloned()
    }

    /// The versions of `tables` that took effect above `after`, for a
    /// [`History`](crate::changefeed::History).
    pub fn versions_after(&self, tables: &[TableId], after: Timestamp) -> Vec<TableVersion> {
        self.0.after(tables, after)
    }
}

/// Versions are looked up by bisection, so one out of order would hide others.
fn in_order(schemas: &Schemas, new: TableVersion) -> Result<TableVersion, TableError> {
    match schemas.latest(new.id()).map(TableVersion::since) {
        Some(last) if new.since() < last => {
            let table = new.name().to_owned();
            let reason = format!("a change at {} lies below its last, at {last}", new.since());
            Err(changefeed::Error::InvalidTable { table, reason }.into())
        }
        _ => Ok(new),
    }
}

impl RowDecoder for TableSchemas {
    fn decode_key(&self, _: &TableVersion, key: &[u8]) -> Result<Vec<Datum>, HostError> {
        let mut values = Vec::new();
        codec::decode_key(key, &mut values).map(|()| values)
    }

    fn decode_row(
        &self,
        table: &TableVersion,
        _: &[u8],
        value: &[u8],
    ) -> Result<Vec<Datum>, HostError> {
        self.0.decode(table, value)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changefeed::ColumnType;

    #[test]
    fn a_refused_change_leaves_no_trace_in_later_ids_or_defaults() {
        let at = Timestamp::from_wall(1);
        let create = TableBatch::new().create("t", [("k", ColumnType::Int)], ["k"]);
        let add = |default: Datum| {
            create
                .clone()
                .add_column("t", "v", ColumnType::Int, default)
        };
        let (mut tried, mut replayed) = (TableSchemas::default(), TableSchemas::default());
        let refused = add(7.into()).drop_column("t", "k");
        assert!(tried.alter(&refused, at).is_err());
        let [first, second] = [&mut tried, &mut replayed].map(|schemas| {
            let versions = schemas.alter(&add(Datum::Null), at).unwrap();
            let put = TableBatch::new().put("t", [("k", 1.into())]);
            (versions, schemas.encode(put).unwrap())
        });
        assert_eq!(first, second);
    }

    #[test]
    fn a_change_below_the_last_is_refused() {
        let (mut schemas, at) = (TableSchemas::default(), Timestamp::from_wall(5));
        let create = TableBatch::new().create("t", [("k", ColumnType::Int)], ["k"]);
        let created = schemas.alter(&create, at).unwrap();
        let add = TableBatch::new().add_column("t", "v", ColumnType::Int, 7);
        let refusal = schemas.alter(&add, at.prev()).unwrap_err().to_string();
        assert!(refusal.contains("below its last"), "{refusal}");
        assert_eq!(schemas.version("t", Timestamp::MAX).unwrap(), created[0]);
    }
}
