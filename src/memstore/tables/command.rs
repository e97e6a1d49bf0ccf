//! Tables and changefeeds as lines of JSON.

use std::ops::Bound;

use serde_json::value::RawValue;

use super::fields::{Fields, Result, datum};
use super::{TableBatch, TableError};
use crate::changefeed::{Column, Datum, Options, TableVersion, Target};
use crate::kv::Timestamp;

type Lookup<'a> = &'a dyn Fn(&str) -> Result<TableVersion>;

const COMMANDS: [&str; 12] = [
    "create",
    "watch",
    "put",
    "delete",
    "add_column",
    "drop_column",
    "rename_column",
    "change_column",
    "swap_index",
    "rename_table",
    "drop_table",
    "metrics",
];

/// One line of the playground's language, which `docs/changefeed.md` shows.
///
/// ```
/// use turnwheel::kv::Timestamp;
/// use turnwheel::memstore::{Command, TableSchemas};
///
/// let schemas = TableSchemas::default();
/// let tables = |name: &str| schemas.version(name, Timestamp::MAX);
/// let refusal = Command::parse(br#"{"put": "foo", "row": {"a": 1}}"#, tables).unwrap_err();
/// assert_eq!(refusal.to_string(), r#"there is no table "foo""#);
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum Command {
    /// `create`, with the table's name.
    Create(String, TableBatch),
    /// A write, or any other schema change.
    Write(TableBatch),
    /// `watch`.
    Watch(Box<WatchCommand>),
    /// `metrics`, and whether it is true.
    Metrics(bool),
}

/// The feed that a `watch` line asks for. What its sink and its registry mean is up to the host.
#[derive(Debug)]
#[non_exhaustive]
pub struct WatchCommand {
    /// What to watch.
    pub targets: Vec<Target>,
    /// All the options but the registry. Setting a cursor on them leaves the initial scan as it is.
    pub options: Options,
    /// The cursor, which `options` has too.
    pub cursor: Option<Timestamp>,
    /// The line's `sink`.
    pub sink: Option<String>,
    /// The line's `registry`, which it has exactly if its format is Avro.
    pub registry: Option<String>,
}

/// Why a line is not a [`Command`]: it is malformed, its table is unknown, or a value does not fit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CommandError(String);

impl Command {
    /// Reads a line, which gives `None` if it is blank or a comment. `tables` finds a table's
    /// present version by its name, for the types of the line's values.
    ///
    /// # Errors
    ///
    /// An error names the field or the value that is wrong.
    pub fn parse(
        line: &[u8],
        tables: impl Fn(&str) -> Result<TableVersion, TableError>,
    ) -> Result<Option<Self>, CommandError> {
        let tables = |name: &str| tables(name).map_err(|error| error.to_string());
        Self::read(line, &tables).map_err(CommandError)
    }

    fn read(line: &[u8], tables: Lookup<'_>) -> Result<Option<Self>> {
        let not_text = |_| "it is not UTF-8; save it as UTF-8".to_owned();
        let line = str::from_utf8(line).map_err(not_text)?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with('#') || line.starts_with("//") {
            return Ok(None);
        }
        let mut fields: Fields = serde_json::from_str(line).map_err(|error| {
            let reason = error.to_string().replace("line 1 ", "");
            format!("a command is one JSON object on one line: {reason}")
        })?;
        let name = COMMANDS.into_iter().find(|it| fields.0.contains_key(*it));
        let unknown = || format!("no command; use one of {}", COMMANDS.join(", "));
        let command = match name.ok_or_else(unknown)? {
            "create" => create(&mut fields)?,
            "watch" => Self::Watch(Box::new(watch(&mut fields, tables)?)),
            "metrics" => Self::Metrics(fields.flag("metrics")?),
            name => Self::Write(write(name, &mut fields, tables)?),
        };
        fields.finish()?;
        Ok(Some(command))
    }
}

fn create(fields: &mut Fields) -> Result<Command> {
    let table: String = fields.required("create")?;
    let key: Vec<String> = fields.required("key")?;
    let (mut plain, mut defaulted) = (Vec::new(), Vec::new());
    for mut column in fields.required::<Vec<Fields>>("columns")? {
        match column.column()? {
            (name, column_type, Datum::Null) => plain.push((name, column_type)),
            (name, ..) if key.contains(&name) => {
                return Err(format!("key column {name:?} can't have a default"));
            }
            with_default => defaulted.push(with_default),
        }
        column.finish()?;
    }
    let mut batch = TableBatch::new().create(&table, plain, key);
    for (name, column_type, default) in defaulted {
        batch = batch.add_column(&table, &name, column_type, default);
    }
    Ok(Command::Create(table, batch))
}

fn write(command: &str, fields: &mut Fields, tables: Lookup<'_>) -> Result<TableBatch> {
    let (table, batch): (String, _) = (fields.required(command)?, TableBatch::new());
    Ok(match command {
        "put" => {
            let values = fields.required("row")?;
            batch.put(&table, row(&tables(&table)?, values)?)
        }
        "delete" => {
            let values: Vec<_> = fields.required("key")?;
            batch.delete(&table, key(&tables(&table)?, &values, true)?)
        }
        "add_column" => {
            let (name, column_type, default) = fields.column()?;
            batch.add_column(&table, &name, column_type, default)
        }
        "drop_column" => batch.drop_column(&table, &fields.required::<String>("name")?),
        "rename_column" => {
            let (name, to): (String, String) = (fields.required("name")?, fields.required("to")?);
            batch.rename_column(&table, &name, &to)
        }
        "change_column" => {
            let name: String = fields.required("name")?;
            batch.change_column_type(&table, &name, fields.column_type()?)
        }
        "rename_table" => batch.rename(&table, &fields.required::<String>("to")?),
        "drop_table" => batch.drop_table(&table),
        _ => batch.swap_index(&table),
    })
}

fn watch(fields: &mut Fields, tables: Lookup<'_>) -> Result<WatchCommand> {
    let cursor = fields.timestamp("cursor")?.filter(|it| !it.is_zero());
    let options = fields.options(cursor)?;
    let registry = fields.registry()?;
    let columns: Option<Vec<String>> = fields.optional("columns")?;
    let (from, to) = (fields.optional("from")?, fields.optional("to")?);
    let mut targets = Vec::new();
    for table in fields.required::<Vec<String>>("watch")? {
        let version = tables(&table)?;
        let bound = |values: &Option<Vec<_>>, kind: fn(_) -> _| match values {
            Some(values) => key(&version, values, false).map(kind),
            None => Ok(Bound::Unbounded),
        };
        let range = (bound(&from, Bound::Included)?, bound(&to, Bound::Excluded)?);
        let target = Target::table(&table).key_range(range);
        targets.push(columns.iter().fold(target, Target::columns));
    }
    Ok(WatchCommand {
        targets,
        options,
        cursor,
        sink: fields.optional("sink")?,
        registry,
    })
}

fn row(version: &TableVersion, Fields(row): Fields) -> Result<Vec<(String, Datum)>> {
    let table = version.name();
    let key = version.key_columns().map(|it| row.get(it.name()));
    let key: Vec<&str> = key.map(|it| it.map_or("null", |it| it.get())).collect();
    let convert = |name: &String, value: &RawValue| {
        let column = version.columns().iter().find(|it| it.name() == name);
        let column = column.ok_or_else(|| format!("table {table:?} has no column {name:?}"))?;
        let value = datum(name, column.column_type(), value);
        Ok((name.clone(), value.map_err(at_key(table, &key))?))
    };
    row.iter()
        .map(|(name, value)| convert(name, value))
        .collect()
}

/// A primary key, or its first values unless it has to be `whole`.
fn key(version: &TableVersion, key: &[Box<RawValue>], whole: bool) -> Result<Vec<Datum>> {
    let names: Vec<&str> = version.key_columns().map(Column::name).collect();
    if key.len() > names.len() || (whole && key.len() < names.len()) {
        return Err(format!("a key needs one value for each of {names:?}"));
    }
    let texts: Vec<&str> = key.iter().map(|it| it.get()).collect();
    let pairs = version.key_columns().zip(key);
    let values = pairs.map(|(it, value)| datum(it.name(), it.column_type(), value));
    (values.collect::<Result<_>>()).map_err(at_key(version.name(), &texts))
}

fn at_key(table: &str, key: &[&str]) -> impl Fn(String) -> String {
    move |error| format!("table {table:?}, key [{}]: {error}", key.join(", "))
}
