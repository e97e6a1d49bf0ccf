use crate::changefeed::{ColumnType, Datum};

/// Schema changes and writes that [`Tables::write`](super::Tables::write) applies at one timestamp.
///
/// The schema changes come first, in their order. The writes then see the new schemas.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TableBatch {
    pub(super) alterations: Vec<(String, Alteration)>,
    pub(super) writes: Vec<(String, Write)>,
}

#[derive(Clone, Debug)]
pub(super) enum Alteration {
    Create(Vec<(String, ColumnType)>, Vec<String>),
    AddColumn(String, ColumnType, Datum),
    DropColumn(String),
    RenameColumn(String, String),
    RetypeColumn(String, ColumnType),
    SwapIndex,
    /// A new version that is like the last.
    Nothing,
    ChangeKey(Vec<String>),
    Rename(String),
    Truncate,
    Drop,
}

#[derive(Clone, Debug)]
pub(super) enum Write {
    Put(Vec<(String, Datum)>),
    Delete(Vec<Datum>),
}

impl Write {
    pub fn put(row: impl IntoIterator<Item = (impl Into<String>, Datum)>) -> Self {
        Self::Put(named(row))
    }
}

impl TableBatch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Inserts or replaces a whole row. A column that is left out takes its default, or null.
    pub fn put(
        mut self,
        table: &str,
        row: impl IntoIterator<Item = (impl Into<String>, Datum)>,
    ) -> Self {
        self.writes.push((table.into(), Write::put(row)));
        self
    }

    /// Deletes the row with this primary key, if there is one.
    pub fn delete(mut self, table: &str, key: impl Into<Vec<Datum>>) -> Self {
        self.writes.push((table.into(), Write::Delete(key.into())));
        self
    }

    /// Creates a table. The columns outside its primary key are nullable.
    pub fn create(
        self,
        table: &str,
        columns: impl IntoIterator<Item = (impl Into<String>, ColumnType)>,
        key: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.alter(table, Alteration::Create(named(columns), names(key)))
    }

    /// Adds a column. Existing rows are not rewritten, but read as `default`, which may be null.
    pub fn add_column(
        self,
        table: &str,
        column: &str,
        column_type: ColumnType,
        default: impl Into<Datum>,
    ) -> Self {
        let alteration = Alteration::AddColumn(column.into(), column_type, default.into());
        self.alter(table, alteration)
    }

    /// Drops a column outside the primary key.
    pub fn drop_column(self, table: &str, column: &str) -> Self {
        self.alter(table, Alteration::DropColumn(column.into()))
    }

    /// Renames a column.
    pub fn rename_column(self, table: &str, column: &str, name: &str) -> Self {
        self.alter(table, Alteration::RenameColumn(column.into(), name.into()))
    }

    /// Changes the type of a column outside the primary key. Rows are not rewritten: a value reads
    /// as what its text [parses](Datum::parse) to, and the batch is refused if one does not.
    pub fn change_column_type(self, table: &str, column: &str, column_type: ColumnType) -> Self {
        self.alter(table, Alteration::RetypeColumn(column.into(), column_type))
    }

    /// Builds a new primary index, switches to it, and range-deletes the old one unless an open
    /// transaction has written there.
    pub fn swap_index(self, table: &str) -> Self {
        self.alter(table, Alteration::SwapIndex)
    }

    /// Swaps to a primary index on other columns.
    pub fn change_key(self, table: &str, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.alter(table, Alteration::ChangeKey(names(key)))
    }

    /// Renames a table.
    pub fn rename(self, table: &str, name: &str) -> Self {
        self.alter(table, Alteration::Rename(name.into()))
    }

    /// Empties a table.
    pub fn truncate(self, table: &str) -> Self {
        self.alter(table, Alteration::Truncate)
    }

    /// Drops a table.
    pub fn drop_table(self, table: &str) -> Self {
        self.alter(table, Alteration::Drop)
    }

    /// Whether it changes a schema.
    pub fn alters(&self) -> bool {
        !self.alterations.is_empty()
    }

    fn alter(mut self, table: &str, alteration: Alteration) -> Self {
        self.alterations.push((table.into(), alteration));
        self
    }
}

fn names(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

fn named<T>(items: impl IntoIterator<Item = (impl Into<String>, T)>) -> Vec<(String, T)> {
    let items = items.into_iter();
    items.map(|(name, item)| (name.into(), item)).collect()
}
