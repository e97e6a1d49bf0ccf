//! Versions of a table's schema.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use super::{ColumnType, Error};
use crate::kv::{Span, Timestamp};

/// Identifies a table for its whole life, through renames and index swaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(pub u64);

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Identifies a column within its table. It survives a rename, and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ColumnId(pub u32);

/// A visible column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    id: ColumnId,
    name: String,
    column_type: ColumnType,
    filled: bool,
}

impl Column {
    /// A column that is null in the rows which existed when it was added.
    pub fn new(id: ColumnId, name: impl Into<String>, column_type: ColumnType) -> Self {
        Self {
            id,
            name: name.into(),
            column_type,
            filled: false,
        }
    }

    /// Says whether adding the column gives existing rows a value: it has a default, is stored
    /// and computed, or is not nullable.
    #[must_use]
    pub fn filled(mut self, filled: bool) -> Self {
        self.filled = filled;
        self
    }

    /// The column's ID.
    pub fn id(&self) -> ColumnId {
        self.id
    }

    /// The column's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The column's type.
    pub fn column_type(&self) -> ColumnType {
        self.column_type
    }

    /// Whether adding the column gives existing rows a value.
    pub fn is_filled(&self) -> bool {
        self.filled
    }
}

/// A table's name, visible columns and primary index, from one timestamp until the next version.
/// Clones are cheap.
///
/// ```
/// use turnwheel::changefeed::{Column, ColumnId, ColumnType, TableId, TableVersion};
/// use turnwheel::kv::{Span, Timestamp};
///
/// let index = Span::prefix("/users/1/")?;
/// let users = TableVersion::builder(TableId(7), "users", Timestamp::from_wall(10), index)
///     .column(Column::new(ColumnId(1), "id", ColumnType::Int))
///     .column(Column::new(ColumnId(2), "email", ColumnType::String))
///     .key([ColumnId(1)])
///     .build()?;
/// assert_eq!(users.key_columns().next().map(Column::name), Some("id"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableVersion(Arc<Layout>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Layout {
    parts: TableVersionBuilder,
    /// Positions in `parts.columns` of the key.
    key: Vec<usize>,
    /// Positions of the columns that messages carry, in the table's order and by name.
    shown: Vec<usize>,
    shown_by_name: Vec<usize>,
}

impl TableVersion {
    /// Starts the version that takes effect at `since`, with its primary index in `span`.
    pub fn builder(
        id: TableId,
        name: impl Into<String>,
        since: Timestamp,
        span: Span,
    ) -> TableVersionBuilder {
        TableVersionBuilder {
            id,
            name: name.into(),
            since,
            span,
            columns: Vec::new(),
            key: Vec::new(),
            truncated: false,
            dropped: false,
        }
    }

    /// The table's ID.
    pub fn id(&self) -> TableId {
        self.0.parts.id
    }

    /// The table's name, which is the topic of its rows.
    pub fn name(&self) -> &str {
        &self.0.parts.name
    }

    /// The first timestamp at which this version is in force.
    pub fn since(&self) -> Timestamp {
        self.0.parts.since
    }

    /// The keys of the primary index.
    pub fn span(&self) -> &Span {
        &self.0.parts.span
    }

    /// The visible columns.
    pub fn columns(&self) -> &[Column] {
        &self.0.parts.columns
    }

    /// The columns of the primary key, in the key's order.
    pub fn key_columns(&self) -> impl ExactSizeIterator<Item = &Column> {
        self.0.key.iter().map(|&at| &self.columns()[at])
    }

    /// Whether this version begins with a truncation.
    pub fn is_truncated(&self) -> bool {
        self.0.parts.truncated
    }

    /// Whether the table is gone from this version on.
    pub fn is_dropped(&self) -> bool {
        self.0.parts.dropped
    }

    pub(crate) fn position(&self, column: &str) -> Option<usize> {
        self.columns().iter().position(|it| it.name == column)
    }

    #[cfg(feature = "memstore")]
    pub(crate) fn key_positions(&self) -> &[usize] {
        &self.0.key
    }

    #[cfg(feature = "avro")]
    pub(super) fn shown(&self) -> &[usize] {
        &self.0.shown
    }

    pub(super) fn shown_by_name(&self) -> &[usize] {
        &self.0.shown_by_name
    }

    /// The same version, with only the named columns in its messages.
    pub(super) fn project(&self, names: &[String]) -> Self {
        let mut layout = Layout::clone(&self.0);
        let keep = |at: &usize| names.contains(&self.columns()[*at].name);
        layout.shown.retain(keep);
        layout.shown_by_name.retain(keep);
        Self(Arc::new(layout))
    }
}

/// Builds a [`TableVersion`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct TableVersionBuilder {
    id: TableId,
    name: String,
    since: Timestamp,
    span: Span,
    columns: Vec<Column>,
    key: Vec<ColumnId>,
    truncated: bool,
    dropped: bool,
}

impl TableVersionBuilder {
    /// Appends a visible column. Leave out one that is still being added or already being dropped.
    pub fn column(mut self, column: Column) -> Self {
        self.columns.push(column);
        self
    }

    /// Sets the primary key.
    pub fn key(mut self, columns: impl IntoIterator<Item = ColumnId>) -> Self {
        self.key = columns.into_iter().collect();
        self
    }

    /// Says that this version begins with a truncation. A feed that reaches it fails.
    pub fn truncated(mut self, truncated: bool) -> Self {
        self.truncated = truncated;
        self
    }

    /// Says that the table is dropped, or can no longer be watched. A feed that reaches it fails.
    pub fn dropped(mut self, dropped: bool) -> Self {
        self.dropped = dropped;
        self
    }

    /// Checks and finishes the version.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidTable`] for an empty name, a repeated column name or ID, or a key that is
    /// empty, repeats a column or names an unknown one.
    pub fn build(self) -> Result<TableVersion, Error> {
        let key = self.check().map_err(|reason| Error::InvalidTable {
            table: self.name.clone(),
            reason,
        })?;
        let shown: Vec<usize> = (0..self.columns.len()).collect();
        let mut shown_by_name = shown.clone();
        shown_by_name.sort_by_key(|&at| &self.columns[at].name);
        Ok(TableVersion(Arc::new(Layout {
            parts: self,
            key,
            shown,
            shown_by_name,
        })))
    }

    /// Returns the positions of the key's columns.
    fn check(&self) -> Result<Vec<usize>, String> {
        if self.name.is_empty() {
            return Err("its name is empty".into());
        }
        let (mut names, mut ids) = (HashSet::new(), HashSet::new());
        for Column { id, name, .. } in &self.columns {
            if name.is_empty() {
                return Err("a column's name is empty".into());
            } else if !names.insert(name) {
                return Err(format!("two columns are named {name:?}"));
            } else if !ids.insert(id) {
                return Err(format!("two columns have the ID {}", id.0));
            }
        }
        let mut key = Vec::new();
        for id in &self.key {
            let Some(at) = self.columns.iter().position(|column| column.id == *id) else {
                return Err(format!("its key names the unknown column ID {}", id.0));
            };
            if key.contains(&at) {
                return Err(format!("its key names {:?} twice", self.columns[at].name));
            }
            key.push(at);
        }
        if key.is_empty() {
            return Err("its key has no columns".into());
        }
        Ok(key)
    }
}
