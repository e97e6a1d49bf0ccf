//! Avro messages with Confluent framing: a zero byte, a big-endian schema ID, and the datum.
//!
//! Datums are written straight from the row: apache-avro would need a tree of allocations for each.

use std::collections::HashMap;

use apache_avro::Schema;
use serde_json::Value;

use super::{Change, avro_schema};
use crate::changefeed::options::Fields;
use crate::changefeed::registry::SharedRegistry;
use crate::changefeed::{
    Column, ColumnType, Datum, Envelope, Error, Row, SinkContext, TableId, TableVersion,
};
use crate::kv::{HostError, Timestamp};

/// Beyond this many layouts the cache starts over, which only costs registering them again.
const MAX_LAYOUTS: usize = 4096;
/// Stands in for the topic of a resolved message that belongs to none.
const RESOLVED: &str = "__crdb__resolved";
/// The two branches of a union with null, as Avro writes the numbers 0 and 1.
const NULL: u8 = 0;
const PRESENT: u8 = 2;

/// A table, and the first timestamps of its versions for the key, `after` and `before`.
type Layout = (TableId, [Timestamp; 3]);

#[derive(Clone, Copy, Debug)]
struct SchemaIds {
    key: u32,
    value: Option<u32>,
}

#[derive(Debug)]
pub(super) struct AvroEncoder {
    registry: SharedRegistry,
    /// An encoder that is used alone has none.
    pub feed: Option<SinkContext>,
    fields: Fields,
    layouts: HashMap<Layout, SchemaIds>,
    /// Rows come in runs of one layout, and this spares them the hashing.
    last: Option<(Layout, SchemaIds)>,
    /// By topic.
    resolved: HashMap<Option<String>, u32>,
}

impl AvroEncoder {
    pub fn new(registry: SharedRegistry, fields: Fields) -> Self {
        Self {
            registry,
            feed: None,
            fields,
            layouts: HashMap::new(),
            last: None,
            resolved: HashMap::new(),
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
        let [new, old] = [change.after, before].map(|row| row.map_or(table, |row| row.table));
        let ids = self.ids([table, new, old])?;
        let key_columns = || table.key_columns().zip(change.key);
        frame(key, ids.key);
        record(key, key_columns());
        let (Some(id), Some(to)) = (ids.value, value) else {
            return Ok(());
        };
        frame(to, id);
        row(to, change.after);
        if fields.diff {
            row(to, before);
        }
        if fields.key_in_value {
            to.push(PRESENT);
            record(to, key_columns());
        }
        if fields.topic_in_value {
            text(to, change.topic());
        }
        if fields.updated {
            text(to, &change.updated.to_string());
        }
        Ok(())
    }

    pub fn write_resolved(
        &mut self,
        topic: Option<&str>,
        resolved: Timestamp,
        to: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let owner = topic.map(str::to_owned);
        let id = match self.resolved.get(&owner) {
            Some(id) => *id,
            None => {
                let name = topic.map_or(RESOLVED.into(), avro_schema::envelope_name);
                let schema = avro_schema::resolved(&name);
                let id = self.register(topic.unwrap_or(RESOLVED), "value", &schema)?;
                *self.resolved.entry(owner).or_insert(id)
            }
        };
        frame(to, id);
        text(to, &resolved.to_string());
        Ok(())
    }

    fn ids(&mut self, versions: [&TableVersion; 3]) -> Result<SchemaIds, Error> {
        let layout = (versions[0].id(), versions.map(TableVersion::since));
        if let Some((last, ids)) = &self.last
            && *last == layout
        {
            return Ok(*ids);
        }
        let ids = match self.layouts.get(&layout) {
            Some(ids) => *ids,
            None => self.register_layout(versions)?,
        };
        if self.layouts.len() > MAX_LAYOUTS {
            self.layouts.clear();
        }
        self.layouts.insert(layout, ids);
        self.last = Some((layout, ids));
        Ok(ids)
    }

    fn register_layout(&self, versions: [&TableVersion; 3]) -> Result<SchemaIds, Error> {
        let (table, topic) = (versions[0], versions[0].topic());
        let key = self.register(topic, "key", &avro_schema::key(table))?;
        let value = (self.fields.envelope == Envelope::Wrapped)
            .then(|| self.register(topic, "value", &avro_schema::value(self.fields, versions)))
            .transpose()?;
        Ok(SchemaIds { key, value })
    }

    fn register(&self, topic: &str, part: &str, schema: &Value) -> Result<u32, Error> {
        // A registry keeps what it is given for ever, and not every one checks it.
        Schema::parse(schema).map_err(|error| Error::Encode(HostError::new(error)))?;
        let (subject, schema) = (format!("{topic}-{part}"), schema.to_string());
        let id = match &self.feed {
            Some(feed) => self.registry.0.register_for(&subject, &schema, feed),
            None => self.registry.0.register(&subject, &schema),
        };
        id.map_err(Error::Registry)
    }
}

fn frame(to: &mut Vec<u8>, schema: u32) {
    to.push(0);
    to.extend_from_slice(&schema.to_be_bytes());
}

fn row(to: &mut Vec<u8>, row: Option<Row<'_>>) {
    let Some(row) = row else {
        return to.push(NULL);
    };
    to.push(PRESENT);
    record(to, row.shown());
}

fn record<'a>(to: &mut Vec<u8>, columns: impl Iterator<Item = (&'a Column, &'a Datum)>) {
    columns.for_each(|(column, value)| nullable(to, column.column_type(), value));
}

fn text(to: &mut Vec<u8>, text: &str) {
    to.push(PRESENT);
    bytes(to, text.as_bytes());
}

fn nullable(to: &mut Vec<u8>, column_type: ColumnType, value: &Datum) {
    let is_null = matches!(value, Datum::Null);
    to.push(if is_null { NULL } else { PRESENT });
    match value {
        Datum::Null => {}
        Datum::Bool(value) => to.push(u8::from(*value)),
        Datum::Int(value) | Datum::Timestamp(value) | Datum::TimestampTz(value) => long(to, *value),
        Datum::Date(days) => long(to, (*days).into()),
        Datum::Float(value) => to.extend_from_slice(&value.to_le_bytes()),
        Datum::String(text) | Datum::Json(text) => bytes(to, text.as_bytes()),
        Datum::Bytes(value) => bytes(to, value),
        Datum::Decimal(number) => bytes(to, &number.bytes_at(column_type.scale())),
        Datum::Uuid(_) => bytes(to, value.to_string().as_bytes()),
        // One counted block, unless there is nothing to count, and the empty one that ends an array.
        Datum::Array(items) => {
            if !items.is_empty() {
                long(to, items.len() as i64);
                items.iter().for_each(|it| nullable(to, column_type, it));
            }
            long(to, 0);
        }
    }
}

fn bytes(to: &mut Vec<u8>, bytes: &[u8]) {
    long(to, bytes.len() as i64);
    to.extend_from_slice(bytes);
}

/// Zigzag, and then seven bits to a byte, lowest first.
fn long(to: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while rest >= 0x80 {
        to.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    to.push(rest as u8);
}
