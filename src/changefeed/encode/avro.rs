//! Avro messages with Confluent framing: a zero byte, a big-endian schema ID, and the datum.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt::{self, Write};

use apache_avro::types::Value;
use apache_avro::{GenericSingleObjectWriter, Schema};
use serde_json::{Value as Json, json};

use super::{Change, encode_error};
use crate::changefeed::options::Fields;
use crate::changefeed::registry::SharedRegistry;
use crate::changefeed::{Column, ColumnType, Datum, Envelope, Error, Row, TableId, TableVersion};
use crate::kv::Timestamp;

/// Beyond this many layouts the cache starts over, which only costs registering them again.
const MAX_LAYOUTS: usize = 4096;
/// Avro's own single-object header: a two-byte marker and an eight-byte fingerprint.
const SINGLE_OBJECT_HEADER: usize = 10;
/// Resolved messages belong to no topic.
const RESOLVED: &str = "__crdb__resolved";
/// Avro forbids its primitive types as the names of records, and parsers mistake the others.
const TYPE_NAMES: [&str; 13] = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string", "record", "enum",
    "array", "map", "fixed",
];

#[derive(Debug)]
pub(super) struct AvroEncoder {
    registry: SharedRegistry,
    fields: Fields,
    /// By table, and by the first timestamps of the versions for the key, `after` and `before`.
    layouts: HashMap<(TableId, [Timestamp; 3]), Layout>,
    resolved: Option<Writer>,
}

impl AvroEncoder {
    pub fn new(registry: SharedRegistry, fields: Fields) -> Self {
        Self {
            registry,
            fields,
            layouts: HashMap::new(),
            resolved: None,
        }
    }

    pub fn write_row(
        &mut self,
        change: &Change<'_>,
        key: &mut Vec<u8>,
        value: Option<&mut Vec<u8>>,
    ) -> Result<(), Error> {
        let (table, fields) = (change.table, self.fields);
        let before = change.before.filter(|_| fields.diff);
        let [after_table, before_table] =
            [change.after, before].map(|row| row.map_or(table, |row| row.table));
        let versions = [table, after_table, before_table];
        if self.layouts.len() > MAX_LAYOUTS {
            self.layouts.clear();
        }
        let identity = (table.id(), versions.map(TableVersion::since));
        let layout = match self.layouts.entry(identity) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Layout::new(&self.registry, fields, versions)?),
        };
        let key_record = record(&layout.key_names, change.key.iter());
        layout.key.write(&key_record, key)?;
        let (Some(writer), Some(value)) = (&mut layout.value, value) else {
            return Ok(());
        };
        let row = |names, row: Option<Row<'_>>| {
            nullable(row.map(|row| {
                let values = row.table.shown().iter().map(|&at| &row.values[at]);
                record(names, values)
            }))
        };
        let mut envelope = Vec::with_capacity(5);
        envelope.push(("after".into(), row(&layout.after_names, change.after)));
        if fields.diff {
            envelope.push(("before".into(), row(&layout.before_names, before)));
        }
        if fields.key_in_value {
            envelope.push(("key".into(), nullable(Some(key_record))));
        }
        if fields.topic_in_value {
            envelope.push(("topic".into(), text(table.name())));
        }
        if fields.updated {
            envelope.push(("updated".into(), text(change.updated)));
        }
        writer.write(&Value::Record(envelope), value)
    }

    pub fn write_resolved(&mut self, resolved: Timestamp, to: &mut Vec<u8>) -> Result<(), Error> {
        let writer = match &mut self.resolved {
            Some(writer) => writer,
            empty => {
                let schema = record_schema(RESOLVED, vec![field("resolved", json!("string"))]);
                empty.insert(Writer::new(&self.registry, RESOLVED, "value", &schema)?)
            }
        };
        let message = Value::Record(vec![("resolved".into(), text(resolved))]);
        writer.write(&message, to)
    }
}

/// The registered schemas and the escaped column names for one combination of versions.
#[derive(Debug)]
struct Layout {
    key: Writer,
    value: Option<Writer>,
    key_names: Vec<String>,
    after_names: Vec<String>,
    before_names: Vec<String>,
}

impl Layout {
    fn new(
        registry: &SharedRegistry,
        fields: Fields,
        [table, after, before]: [&TableVersion; 3],
    ) -> Result<Self, Error> {
        let name = record_name(table.name());
        let key: Vec<&Column> = table.key_columns().collect();
        let [after, before]: [Vec<&Column>; 2] = [after, before].map(|version| {
            let positions = version.shown().iter();
            positions.map(|&at| &version.columns()[at]).collect()
        });
        let schema_of = |suffix: &str, columns: &[&Column]| {
            let fields = columns.iter().map(|column| column_field(column));
            record_schema(&format!("{name}{suffix}"), fields.collect())
        };
        let envelope = [
            Some(field("after", schema_of("", &after))),
            (fields.diff).then(|| field("before", schema_of("_before", &before))),
            (fields.key_in_value).then(|| field("key", schema_of("_key", &key))),
            (fields.topic_in_value).then(|| field("topic", json!("string"))),
            (fields.updated).then(|| field("updated", json!("string"))),
        ];
        let envelope = envelope.into_iter().flatten().collect();
        let envelope = record_schema(&format!("{name}_envelope"), envelope);
        let names = |columns: &[&Column]| columns.iter().map(|it| escape(it.name())).collect();
        Ok(Self {
            key: Writer::new(registry, &name, "key", &schema_of("", &key))?,
            value: (fields.envelope == Envelope::Wrapped)
                .then(|| Writer::new(registry, &name, "value", &envelope))
                .transpose()?,
            key_names: names(&key),
            after_names: names(&after),
            before_names: names(&before),
        })
    }
}

/// Writes framed datums of one registered schema.
struct Writer {
    id: u32,
    /// The one writer in apache-avro that resolves its schema once, not for each datum.
    datums: GenericSingleObjectWriter,
}

impl Writer {
    fn new(
        registry: &SharedRegistry,
        topic: &str,
        part: &str,
        schema: &Json,
    ) -> Result<Self, Error> {
        let datums = Schema::parse(schema)
            .and_then(|schema| GenericSingleObjectWriter::new_with_capacity(&schema, 256))
            .map_err(encode_error)?;
        let id = (registry.0).register(&format!("{topic}-{part}"), &schema.to_string());
        let id = id.map_err(Error::Registry)?;
        Ok(Self { id, datums })
    }

    /// `to` must be empty.
    fn write(&mut self, datum: &Value, to: &mut Vec<u8>) -> Result<(), Error> {
        let written = self.datums.write_value_ref(datum, to);
        written.map_err(encode_error)?;
        let framing = [0].into_iter().chain(self.id.to_be_bytes());
        to.splice(..SINGLE_OBJECT_HEADER, framing);
        Ok(())
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Writer").field(&self.id).finish()
    }
}

fn record_schema(name: &str, fields: Vec<Json>) -> Json {
    json!({"fields": fields, "name": name, "type": "record"})
}

/// Every field is a union with null, so that adding or dropping one is a compatible change.
fn field(name: &str, schema: Json) -> Json {
    json!({"default": null, "name": name, "type": ["null", schema]})
}

fn column_field(column: &Column) -> Json {
    let schema = match column.column_type() {
        ColumnType::Bool => "boolean",
        ColumnType::Int => "long",
        ColumnType::Float => "double",
        ColumnType::String => "string",
        ColumnType::Bytes => "bytes",
    };
    field(&escape(column.name()), json!(schema))
}

fn nullable(value: Option<Value>) -> Value {
    let branch = u32::from(value.is_some());
    Value::Union(branch, Box::new(value.unwrap_or(Value::Null)))
}

fn text(value: impl ToString) -> Value {
    nullable(Some(Value::String(value.to_string())))
}

fn record<'a>(names: &[String], values: impl Iterator<Item = &'a Datum>) -> Value {
    let values = values.map(|datum| {
        nullable(match datum {
            Datum::Null => None,
            Datum::Bool(value) => Some(Value::Boolean(*value)),
            Datum::Int(value) => Some(Value::Long(*value)),
            Datum::Float(value) => Some(Value::Double(*value)),
            Datum::String(value) => Some(Value::String(value.clone())),
            Datum::Bytes(value) => Some(Value::Bytes(value.to_vec())),
        })
    });
    Value::Record(names.iter().cloned().zip(values).collect())
}

fn record_name(table: &str) -> String {
    match table.as_bytes() {
        [first, ..] if TYPE_NAMES.contains(&table) => format!("_u{first:04x}_{}", &table[1..]),
        _ => escape(table),
    }
}

/// Writes each character that Avro forbids as `_uXXXX_`. An underscore that would read as the
/// start of such an escape is escaped too, so different names stay different.
fn escape(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len());
    for (at, character) in name.char_indices() {
        let allowed = match character {
            '0'..='9' => at > 0,
            '_' => !matches!(
                name.as_bytes().get(at + 1..at + 6),
                Some([b'u', digits @ ..]) if digits.iter().all(u8::is_ascii_hexdigit)
            ),
            _ => character.is_ascii_alphabetic(),
        };
        if allowed {
            escaped.push(character);
        } else {
            let _ = write!(escaped, "_u{:04x}_", u32::from(character));
        }
    }
    escaped
}
