//! Every version of every table, and how rows are written and read under one.

use std::collections::{BTreeMap, HashMap};

use super::batch::Write;
use super::{TableError, codec};
use crate::changefeed::{
    self, Change, Column, ColumnId, ColumnType, Datum, Row, TableId, TableVersion,
};
use crate::kv::{Bytes, HostError, Timestamp};

/// A key, and its value or `None` for a deletion.
pub(super) type StoredWrite = (Bytes, Option<Bytes>);

#[derive(Clone, Debug, Default)]
pub(super) struct Schemas {
    /// Oldest first.
    pub versions: BTreeMap<TableId, Vec<TableVersion>>,
    /// Column IDs are unique across tables.
    pub defaults: HashMap<ColumnId, Datum>,
    /// The last table, index and column IDs given out.
    pub last_table: u64,
    pub last_index: u64,
    pub last_column: u32,
}

impl Schemas {
    pub fn latest(&self, table: TableId) -> Option<&TableVersion> {
        self.versions.get(&table)?.last()
    }

    /// The tables that exist at `at`.
    pub fn all_at(&self, at: Timestamp) -> impl Iterator<Item = &TableVersion> {
        let in_force = self.versions.values().filter_map(move |versions| {
            versions[..versions.partition_point(|it| it.since() <= at)].last()
        });
        in_force.filter(|version| !version.is_dropped())
    }

    pub fn find(&self, table: &str, at: Timestamp) -> Result<&TableVersion, TableError> {
        let found = self.all_at(at).find(|version| version.name() == table);
        found.ok_or_else(|| unknown_table(table))
    }

    pub fn after(&self, tables: &[TableId], after: Timestamp) -> Vec<TableVersion> {
        let versions = tables.iter().filter_map(|id| self.versions.get(id));
        let later = versions.flat_map(|all| &all[all.partition_point(|it| it.since() <= after)..]);
        later.cloned().collect()
    }

    /// Encodes writes under the latest versions, with `altered` in place of their tables'.
    pub fn encode_all(
        &self,
        altered: &[TableVersion],
        writes: Vec<(String, Write)>,
    ) -> Result<Vec<StoredWrite>, TableError> {
        let writes = writes.into_iter().map(|(table, write)| {
            let unaltered = (self.all_at(Timestamp::MAX))
                .filter(|version| altered.iter().all(|it| it.id() != version.id()));
            let version = (altered.iter().chain(unaltered))
                .find(|version| version.name() == table && !version.is_dropped());
            self.encode(version.ok_or_else(|| unknown_table(&table))?, write)
        });
        writes.collect()
    }

    fn default_of(&self, column: &Column) -> Datum {
        let default = self.defaults.get(&column.id()).cloned();
        converted(default.unwrap_or_default(), column.column_type())
    }

    pub fn encode(&self, table: &TableVersion, write: Write) -> Result<StoredWrite, TableError> {
        let named = match write {
            Write::Delete(key) => return Ok((encode_key(table, &key)?, None)),
            Write::Put(named) => named,
        };
        let columns = table.columns().iter();
        let mut values: Vec<Datum> = columns.clone().map(|it| self.default_of(it)).collect();
        for (column, value) in named {
            let at = table.position(&column);
            values[at.ok_or_else(|| unknown_column(table.name(), &column))?] = value;
        }
        Row::new(table, &values)?;
        let value = codec::encode_value(columns.map(Column::id).zip(&values));
        Ok((key_of_row(table, &values)?, Some(value)))
    }

    /// A column that the row lacks was added after the row was written.
    pub fn decode(&self, table: &TableVersion, value: &[u8]) -> Result<Vec<Datum>, HostError> {
        let mut stored = codec::decode_value(value)?;
        let read = |column: &Column| match stored.iter_mut().find(|(id, _)| *id == column.id()) {
            Some((_, datum)) => converted(std::mem::take(datum), column.column_type()),
            None => self.default_of(column),
        };
        Ok(table.columns().iter().map(read).collect())
    }

    /// [`Self::decode`], with the error that the callers of `Tables` get.
    pub fn read(
        &self,
        table: &TableVersion,
        key: &Bytes,
        value: &[u8],
    ) -> Result<Vec<Datum>, TableError> {
        self.decode(table, value).map_err(|cause| {
            let (table, key) = (table.name().to_owned(), key.clone());
            changefeed::Error::Decode { table, key, cause }.into()
        })
    }
}

/// A value that was written under another type is read by way of its text. One that can't be
/// stays as it is, for `Row::new` to refuse.
pub(super) fn converted(value: Datum, to: ColumnType) -> Datum {
    match value {
        _ if to.admit(&value).is_ok() => value,
        Datum::Array(items) if to != to.scalar() => {
            Datum::Array((items.into_iter().map(|it| converted(it, to.scalar()))).collect())
        }
        _ => Datum::parse(to, &value.to_string()).unwrap_or(value),
    }
}

pub(super) fn key_of_row(table: &TableVersion, row: &[Datum]) -> Result<Bytes, TableError> {
    let key = table.key_positions().iter().map(|&at| row[at].clone());
    encode_key(table, &key.collect::<Vec<_>>())
}

pub(super) fn encode_key(table: &TableVersion, key: &[Datum]) -> Result<Bytes, TableError> {
    let _checked = Change::new(table, key, Timestamp::ZERO)?;
    match table.key_columns().zip(key).find(|it| *it.1 == Datum::Null) {
        Some((column, _)) => Err(key_column(table.name(), column.name())),
        None => Ok(codec::encode_key(table.span(), key)),
    }
}

pub(super) fn unknown_table(table: &str) -> TableError {
    let table = table.to_owned();
    TableError::UnknownTable { table }
}

pub(super) fn unknown_column(table: &str, column: &str) -> TableError {
    let (table, column) = (table.to_owned(), column.to_owned());
    TableError::UnknownColumn { table, column }
}

pub(super) fn key_column(table: &str, column: &str) -> TableError {
    let (table, column) = (table.to_owned(), column.to_owned());
    TableError::KeyColumn { table, column }
}
