//! The next versions of the tables that a batch alters, before they have a timestamp.

use std::collections::BTreeMap;

use super::batch::Alteration;
use super::schemas::{Schemas, converted, key_column, key_of_row, unknown_column, unknown_table};
use super::{TableError, codec};
use crate::changefeed::{self, Column, ColumnId, ColumnType, Datum, Row, TableId, TableVersion};
use crate::kv::{Span, Timestamp};
use crate::memstore::MemStore;

pub(super) struct Draft {
    id: TableId,
    name: String,
    span: Span,
    columns: Vec<Column>,
    key: Vec<ColumnId>,
    truncated: bool,
    dropped: bool,
}

impl Draft {
    fn of(version: &TableVersion) -> Self {
        Self {
            id: version.id(),
            name: version.name().to_owned(),
            span: version.span().clone(),
            columns: version.columns().to_vec(),
            key: version.key_columns().map(Column::id).collect(),
            truncated: false,
            dropped: false,
        }
    }

    pub fn at(&self, since: Timestamp) -> Result<TableVersion, TableError> {
        let builder = TableVersion::builder(self.id, &self.name, since, self.span.clone())
            .key(self.key.iter().copied())
            .truncated(self.truncated)
            .dropped(self.dropped);
        let columns = self.columns.iter().cloned();
        Ok(columns
            .fold(builder, |it, column| it.column(column))
            .build()?)
    }

    fn column_id(&self, name: &str) -> Result<ColumnId, TableError> {
        let column = self.columns.iter().find(|column| column.name() == name);
        column
            .map(Column::id)
            .ok_or_else(|| unknown_column(&self.name, name))
    }

    fn set_key(&mut self, names: &[String]) -> Result<(), TableError> {
        let ids = names.iter().map(|name| self.column_id(name));
        self.key = ids.collect::<Result<_, _>>()?;
        Ok(())
    }

    fn add_column(
        &mut self,
        schemas: &mut Schemas,
        name: String,
        column_type: ColumnType,
        default: Datum,
    ) -> Result<(), TableError> {
        schemas.last_column += 1;
        let (id, filled) = (ColumnId(schemas.last_column), default != Datum::Null);
        let column = Column::new(id, name, column_type).filled(filled);
        self.check_default(&column, &default)?;
        self.columns.push(column);
        if filled {
            schemas.defaults.insert(id, default);
        }
        Ok(())
    }

    fn check_default(&self, column: &Column, default: &Datum) -> Result<(), TableError> {
        let (name, expected) = (column.name(), column.column_type());
        expected.admit(default).map_err(|_| {
            let found = default.column_type();
            let found = found.map_or("array".into(), |it| it.to_string());
            self.invalid(format!(
                "column {name:?} has type {expected}, but its default {found}: {default}"
            ))
        })
    }

    fn invalid(&self, reason: String) -> TableError {
        let table = self.name.clone();
        changefeed::Error::InvalidTable { table, reason }.into()
    }

    fn column_mut(&mut self, name: &str) -> Result<&mut Column, TableError> {
        let column = self.columns.iter_mut().find(|column| column.name() == name);
        column.ok_or_else(|| unknown_column(&self.name, name))
    }

    fn retype(&mut self, schemas: &Schemas, name: &str, to: ColumnType) -> Result<(), TableError> {
        let id = self.column_id(name)?;
        if self.key.contains(&id) {
            return Err(self.invalid(format!("key column {name:?} can't change its type")));
        }
        let default = schemas.defaults.get(&id).cloned();
        let column = Column::new(id, name, to).filled(default.is_some());
        self.check_default(&column, &converted(default.unwrap_or_default(), to))?;
        *self.column_mut(name)? = column;
        Ok(())
    }
}

/// Applies the alterations to copies. Only IDs are taken from `schemas`, so a failure is harmless.
pub(super) fn draft(
    schemas: &mut Schemas,
    alterations: Vec<(String, Alteration)>,
) -> Result<Vec<Draft>, TableError> {
    let mut drafts: Vec<Draft> = Vec::new();
    for (table, alteration) in alterations {
        let new_name = match &alteration {
            Alteration::Create(..) => Some(&table),
            Alteration::Rename(name) => Some(name),
            _ => None,
        };
        if let Some(name) = new_name.filter(|name| open(schemas, &mut drafts, name).is_some()) {
            let table = name.clone();
            return Err(TableError::TableExists { table });
        }
        if matches!(alteration, Alteration::Create(..)) {
            schemas.last_table += 1;
            drafts.push(Draft {
                id: TableId(schemas.last_table),
                name: table.clone(),
                span: new_index(schemas),
                columns: Vec::new(),
                key: Vec::new(),
                truncated: false,
                dropped: false,
            });
        }
        let draft = open(schemas, &mut drafts, &table).ok_or_else(|| unknown_table(&table))?;
        alter(schemas, draft, alteration)?;
    }
    Ok(drafts)
}

/// The draft of the table that has this name so far in the batch.
fn open<'a>(schemas: &Schemas, drafts: &'a mut Vec<Draft>, name: &str) -> Option<&'a mut Draft> {
    if let Ok(version) = schemas.find(name, Timestamp::MAX)
        && drafts.iter().all(|draft| draft.id != version.id())
    {
        drafts.push(Draft::of(version));
    }
    drafts.iter_mut().find(|it| it.name == name && !it.dropped)
}

fn new_index(schemas: &mut Schemas) -> Span {
    schemas.last_index += 1;
    codec::index_span(schemas.last_index)
}

fn alter(schemas: &mut Schemas, draft: &mut Draft, how: Alteration) -> Result<(), TableError> {
    match how {
        Alteration::Create(columns, key) => {
            for (name, column_type) in columns {
                draft.add_column(schemas, name, column_type, Datum::Null)?;
            }
            draft.set_key(&key)?;
        }
        Alteration::AddColumn(name, column_type, default) => {
            draft.add_column(schemas, name, column_type, default)?;
        }
        Alteration::DropColumn(name) => {
            let id = draft.column_id(&name)?;
            if draft.key.contains(&id) {
                return Err(key_column(&draft.name, &name));
            }
            draft.columns.retain(|column| column.id() != id);
        }
        Alteration::RenameColumn(old, new) => {
            let column = draft.column_mut(&old)?;
            *column =
                Column::new(column.id(), new, column.column_type()).filled(column.is_filled());
        }
        Alteration::RetypeColumn(name, to) => draft.retype(schemas, &name, to)?,
        Alteration::SwapIndex => draft.span = new_index(schemas),
        Alteration::ChangeKey(key) => {
            draft.set_key(&key)?;
            draft.span = new_index(schemas);
        }
        Alteration::Rename(name) => draft.name = name,
        Alteration::Truncate => (draft.span, draft.truncated) = (new_index(schemas), true),
        Alteration::Drop => draft.dropped = true,
        Alteration::Nothing => {}
    }
    Ok(())
}

/// Whether rows that were written under `old` are read with another type under `new`.
pub(super) fn retypes(old: &TableVersion, new: &TableVersion) -> bool {
    let is_retyped = |column: &Column| {
        let same = new.columns().iter().find(|it| it.id() == column.id());
        same.is_some_and(|it| it.column_type() != column.column_type())
    };
    !new.is_truncated() && old.columns().iter().any(is_retyped)
}

/// If `new` gives a column another type, checks that every row can be read under it.
pub(super) fn check_types(
    store: &MemStore,
    schemas: &Schemas,
    new: &TableVersion,
) -> Result<(), TableError> {
    let old = schemas.latest(new.id());
    if let Some(old) = old.filter(|old| retypes(old, new)) {
        for row in store.scan(old.span(), store.now(), usize::MAX)?.rows {
            Row::new(new, &schemas.read(new, &row.key, &row.value)?)?;
        }
    }
    Ok(())
}

/// If `new` has another primary index, copies the table's rows there and returns the old one.
pub(super) fn build_index(
    store: &MemStore,
    schemas: &Schemas,
    new: &TableVersion,
) -> Result<Option<Span>, TableError> {
    let Some(old) = schemas
        .latest(new.id())
        .filter(|it| it.span() != new.span())
    else {
        return Ok(None);
    };
    if !new.is_truncated() {
        let mut copies = BTreeMap::new();
        for row in store.scan(old.span(), store.now(), usize::MAX)?.rows {
            let key = key_of_row(new, &schemas.read(new, &row.key, &row.value)?)?;
            if copies.insert(key, Some(row.value)).is_some() {
                let table = new.name().to_owned();
                return Err(TableError::DuplicateKey { table });
            }
        }
        store.write(copies.into_iter().collect())?;
    }
    Ok(Some(old.span().clone()))
}
