//! A row under one version of its table.

use std::fmt;

use super::value::List;
use super::{Column, Datum, Error, TableVersion};

/// A view of one row under one version of its table.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) table: &'a TableVersion,
    pub(super) values: &'a [Datum],
}

impl<'a> Row<'a> {
    /// A row with one value for each of the table's columns, in their order.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidRow`] if the values don't fit the columns. It names the column and the key.
    #[inline(always)]
    pub fn new(table: &'a TableVersion, values: &'a [Datum]) -> Result<Self, Error> {
        check(table.columns().iter(), values).map_err(|reason| {
            let key = table.key_positions().iter();
            invalid(table, reason, key.filter_map(|&at| values.get(at)))
        })?;
        Ok(Self { table, values })
    }

    /// The version of the table that the row was decoded with.
    pub fn table(&self) -> &'a TableVersion {
        self.table
    }

    /// The value in the named column, or `None` if this version of the table has no such column.
    ///
    /// In a feed, a renamed column also answers to its earlier names for as long as it exists,
    /// even if another column has taken one of them.
    pub fn get(&self, column: &str) -> Option<&'a Datum> {
        self.table.follow(column).map(|at| &self.values[at])
    }

    /// Each column with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&'a Column, &'a Datum)> + use<'a> {
        self.table.columns().iter().zip(self.values)
    }

    /// The columns that a message carries: those in the target's
    /// [projection](super::Target::columns), or all if it has none.
    pub fn shown(&self) -> impl Iterator<Item = (&'a Column, &'a Datum)> + use<'a> {
        let Self { table, values } = *self;
        (table.shown().iter()).map(move |&at| (&table.columns()[at], &values[at]))
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().map(|(column, value)| (column.name(), value));
        f.debug_map().entries(entries).finish()
    }
}

#[inline]
pub(super) fn check_key(table: &TableVersion, key: &[Datum]) -> Result<(), Error> {
    check(table.key_columns(), key).map_err(|reason| invalid(table, reason, key.iter()))
}

/// Null passes in any column: rows written before a `NOT NULL` constraint may hold one.
#[inline(always)]
fn check<'a>(
    columns: impl ExactSizeIterator<Item = &'a Column>,
    values: &[Datum],
) -> Result<(), String> {
    if columns.len() != values.len() {
        let (found, expected) = (values.len(), columns.len());
        return Err(format!("{found} values for {expected} columns"));
    }
    for (column, value) in columns.zip(values) {
        column.admit(value)?;
    }
    Ok(())
}

#[cold]
fn invalid<'a>(
    table: &TableVersion,
    reason: String,
    key: impl Iterator<Item = &'a Datum> + Clone,
) -> Error {
    Error::InvalidRow {
        table: table.name().to_owned(),
        reason: format!("at key {}, {reason}", List(key)),
    }
}
