//! Values and rows.

use std::fmt;

use super::{Column, Error, TableVersion};
use crate::kv::Bytes;

/// The type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ColumnType {
    /// True or false.
    Bool,
    /// A signed 64-bit integer.
    Int,
    /// A 64-bit floating-point number.
    Float,
    /// UTF-8 text.
    String,
    /// Arbitrary bytes.
    Bytes,
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Float => "float",
            Self::String => "string",
            Self::Bytes => "bytes",
        })
    }
}

/// The value of one column in one row.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Datum {
    /// No value.
    #[default]
    Null,
    /// A [`ColumnType::Bool`].
    Bool(bool),
    /// A [`ColumnType::Int`].
    Int(i64),
    /// A [`ColumnType::Float`].
    Float(f64),
    /// A [`ColumnType::String`].
    String(String),
    /// A [`ColumnType::Bytes`].
    Bytes(Bytes),
}

impl Datum {
    /// The value's type. Null has none.
    pub fn column_type(&self) -> Option<ColumnType> {
        match self {
            Self::Null => None,
            Self::Bool(_) => Some(ColumnType::Bool),
            Self::Int(_) => Some(ColumnType::Int),
            Self::Float(_) => Some(ColumnType::Float),
            Self::String(_) => Some(ColumnType::String),
            Self::Bytes(_) => Some(ColumnType::Bytes),
        }
    }
}

macro_rules! datum_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Datum {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

datum_from!(bool => Bool, i32 => Int, i64 => Int, f64 => Float);
datum_from!(&str => String, String => String, Bytes => Bytes, Vec<u8> => Bytes);

impl<T: Into<Datum>> From<Option<T>> for Datum {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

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
    /// [`Error::InvalidRow`] if the number or the types of the values don't fit the columns.
    pub fn new(table: &'a TableVersion, values: &'a [Datum]) -> Result<Self, Error> {
        check_values(table, table.columns().iter(), values)?;
        Ok(Self { table, values })
    }

    /// The version of the table that the row was decoded with.
    pub fn table(&self) -> &'a TableVersion {
        self.table
    }

    /// The value in the named column, or `None` if this version of the table has no such column.
    pub fn get(&self, column: &str) -> Option<&'a Datum> {
        self.table.position(column).map(|at| &self.values[at])
    }

    /// Each column with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&'a Column, &'a Datum)> + use<'a> {
        self.table.columns().iter().zip(self.values)
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().map(|(column, value)| (column.name(), value));
        f.debug_map().entries(entries).finish()
    }
}

/// Null passes in any column: rows written before a `NOT NULL` constraint may hold one.
pub(super) fn check_values<'a>(
    table: &TableVersion,
    columns: impl ExactSizeIterator<Item = &'a Column>,
    values: &[Datum],
) -> Result<(), Error> {
    let invalid = |reason| Error::InvalidRow {
        table: table.name().to_owned(),
        reason,
    };
    if columns.len() != values.len() {
        let (found, expected) = (values.len(), columns.len());
        return Err(invalid(format!("{found} values for {expected} columns")));
    }
    for (column, value) in columns.zip(values) {
        let expected = column.column_type();
        if let Some(found) = value.column_type().filter(|found| *found != expected) {
            let name = column.name();
            let reason = format!("column {name:?} has type {expected}, not {found}");
            return Err(invalid(reason));
        }
    }
    Ok(())
}
