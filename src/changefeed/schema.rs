//! Versions of a table's schema.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use super::{ColumnType, Datum, Error};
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

    /// Says why the value does not fit, if it does not.
    #[inline(always)]
    pub(crate) fn admit(&self, value: &Datum) -> Result<(), String> {
        (self.column_type.admit(value)).map_err(|why| self.refusal(&why))
    }

    #[cold]
    fn refusal(&self, why: &str) -> String {
        let (name, expected) = (&self.name, self.column_type);
        format!("column {name:?} has type {expected}, {why}")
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
    /// Positions of the columns that messages carry, in the table's order.
    shown: Vec<usize>,
    /// The same in the order of their names, each with its `"name":` as JSON writes it.
    labels: Vec<(usize, String)>,
    naming: Naming,
}

/// The names that one feed keeps using through renames.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Naming {
    pub topic: String,
    /// The other names of columns.
    pub aliases: BTreeMap<String, ColumnId>,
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

    /// The table's name. The one that it has when a feed first watches it is the topic of its rows.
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

    pub(super) fn position_of(&self, column: ColumnId) -> Option<usize> {
        self.columns().iter().position(|it| it.id == column)
    }

    fn name_of(&self, column: ColumnId) -> Option<&str> {
        self.position_of(column).map(|at| self.columns()[at].name())
    }

    /// The position of the column that a feed means by this name.
    pub(super) fn follow(&self, column: &str) -> Option<usize> {
        match self.0.naming.aliases.get(column) {
            Some(&id) => self.position_of(id),
            None => self.position(column),
        }
    }

    pub(crate) fn key_positions(&self) -> &[usize] {
        &self.0.key
    }

    pub(super) fn shown(&self) -> &[usize] {
        &self.0.shown
    }

    pub(super) fn labels(&self) -> &[(usize, String)] {
        &self.0.labels
    }

    pub(super) fn naming(&self) -> &Naming {
        &self.0.naming
    }

    pub(super) fn topic(&self) -> &str {
        &self.0.naming.topic
    }

    /// The names for the version that follows this one. Each stays with its column, while that lasts.
    pub(super) fn naming_for(&self, next: &Self) -> Naming {
        let names = self.columns().iter().map(|it| (it.name.clone(), it.id));
        let mut aliases: BTreeMap<_, _> = names.chain(self.naming().aliases.clone()).collect();
        aliases.retain(|name, id| match next.name_of(*id) {
            Some(own) => own != name,
            // It waits for a column that is yet to be added.
            None => self.name_of(*id).is_none(),
        });
        let topic = self.topic().to_owned();
        Naming { topic, aliases }
    }

    /// The names for a target that calls this version's columns what a later version does.
    pub(super) fn naming_as_of(&self, later: &Self) -> Naming {
        let others = (later.columns().iter()).filter(|it| self.name_of(it.id) != Some(it.name()));
        Naming {
            topic: self.topic().to_owned(),
            aliases: others.map(|it| (it.name.clone(), it.id)).collect(),
        }
    }

    /// The host's version as one feed sees it: under its names, and showing only its projection.
    pub(super) fn viewed(&self, naming: Naming, projection: Option<&[String]>) -> Self {
        let named = Self(Arc::new(Layout {
            naming,
            ..Layout::clone(&self.0)
        }));
        let Some(names) = projection else {
            return named;
        };
        let kept: Vec<usize> = names.iter().filter_map(|it| named.follow(it)).collect();
        let mut layout = Arc::unwrap_or_clone(named.0);
        layout.shown.retain(|at| kept.contains(at));
        layout.labels.retain(|(at, _)| kept.contains(at));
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

    /// Says that the table is dropped, or can no longer be watched. A feed that reaches it fails,
    /// unless it [skips dropped tables](super::Options::skip_dropped_tables).
    pub fn dropped(mut self, dropped: bool) -> Self {
        self.dropped = dropped;
        self
    }

    /// Checks and finishes the version.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidTable`] for an empty name, a repeated column name or ID, a decimal type
    /// beyond its limits, or a key that is empty, repeats a column or names an unknown one.
    pub fn build(self) -> Result<TableVersion, Error> {
        let key = self.check().map_err(|reason| Error::InvalidTable {
            table: self.name.clone(),
            reason,
        })?;
        let shown: Vec<usize> = (0..self.columns.len()).collect();
        let label = |it: &Column| format!("{}:", serde_json::Value::from(it.name()));
        let mut labels: Vec<_> = self.columns.iter().map(label).enumerate().collect();
        labels.sort_by_key(|(at, _)| &self.columns[*at].name);
        let naming = Naming {
            topic: self.name.clone(),
            aliases: BTreeMap::new(),
        };
        Ok(TableVersion(Arc::new(Layout {
            parts: self,
            key,
            shown,
            labels,
            naming,
        })))
    }

    /// Returns the positions of the key's columns.
    fn check(&self) -> Result<Vec<usize>, String> {
        if self.name.is_empty() {
            return Err("its name is empty".into());
        }
        let (mut names, mut ids) = (HashSet::new(), HashSet::new());
        for column in &self.columns {
            let (id, name, column_type) = (column.id, &column.name, column.column_type);
            if name.is_empty() {
                return Err("a column's name is empty".into());
            } else if !names.insert(name) {
                return Err(format!("two columns are named {name:?}"));
            } else if !ids.insert(id) {
                return Err(format!("two columns have the ID {}", id.0));
            } else if !column_type.is_valid() {
                return Err(format!(
                    "column {name:?} has type {column_type}, but a precision is 1 to 1000, \
                     and a scale at most the precision"
                ));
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
