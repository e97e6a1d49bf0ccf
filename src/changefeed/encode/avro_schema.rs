//! The Avro schemas of keys, values and resolved messages. `avro.rs` writes fields in this order.

use serde_json::{Value, json};

use super::escape;
use crate::changefeed::options::Fields;
use crate::changefeed::{Column, ColumnType, TableVersion};

/// Avro forbids its primitive types as the names of records, and parsers mistake the others.
const TYPE_NAMES: [&str; 13] = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string", "record", "enum",
    "array", "map", "fixed",
];

pub(super) fn key(table: &TableVersion) -> Value {
    columns(&record_name(table.topic()), table.key_columns())
}

pub(super) fn value(fields: Fields, [table, after, before]: [&TableVersion; 3]) -> Value {
    let name = record_name(table.topic());
    let row = |suffix: &str, version: &TableVersion| {
        let shown = version.shown().iter().map(|&at| &version.columns()[at]);
        columns(&format!("{name}{suffix}"), shown)
    };
    let key = || columns(&format!("{name}_key"), table.key_columns());
    let envelope = [
        Some(field("after", row("", after))),
        (fields.diff).then(|| field("before", row("_before", before))),
        (fields.key_in_value).then(|| field("key", key())),
        (fields.topic_in_value).then(|| field("topic", json!("string"))),
        (fields.updated).then(|| field("updated", json!("string"))),
    ];
    record(
        &envelope_name(table.topic()),
        envelope.into_iter().flatten(),
    )
}

pub(super) fn resolved(name: &str) -> Value {
    record(name, [field("resolved", json!("string"))].into_iter())
}

pub(super) fn envelope_name(topic: &str) -> String {
    format!("{}_envelope", record_name(topic))
}

fn record(name: &str, fields: impl Iterator<Item = Value>) -> Value {
    json!({"fields": fields.collect::<Vec<_>>(), "name": name, "type": "record"})
}

fn columns<'a>(name: &str, columns: impl Iterator<Item = &'a Column>) -> Value {
    let column = |it: &Column| field(&avro_name(it.name()), type_of(it.column_type()));
    record(name, columns.map(column))
}

/// Every field is a union with null, so that adding or dropping one is a compatible change.
fn field(name: &str, schema: Value) -> Value {
    json!({"default": null, "name": name, "type": ["null", schema]})
}

fn type_of(column_type: ColumnType) -> Value {
    match column_type {
        ColumnType::Bool => json!("boolean"),
        ColumnType::Int => json!("long"),
        ColumnType::Float => json!("double"),
        ColumnType::String | ColumnType::Uuid | ColumnType::Json => json!("string"),
        ColumnType::Bytes => json!("bytes"),
        ColumnType::Decimal { precision, scale } => {
            json!({"logicalType": "decimal", "precision": precision, "scale": scale, "type": "bytes"})
        }
        ColumnType::Timestamp | ColumnType::TimestampTz => {
            json!({"logicalType": "timestamp-micros", "type": "long"})
        }
        ColumnType::Date => json!({"logicalType": "date", "type": "int"}),
        ColumnType::Array(element) => {
            json!({"items": ["null", type_of(element.into())], "type": "array"})
        }
    }
}

fn record_name(topic: &str) -> String {
    match topic.as_bytes() {
        [first, ..] if TYPE_NAMES.contains(&topic) => format!("_u{first:04x}_{}", &topic[1..]),
        _ => avro_name(topic),
    }
}

fn avro_name(name: &str) -> String {
    escape(name, |at, it| {
        it == '_' || it.is_ascii_alphabetic() || (at > 0 && it.is_ascii_digit())
    })
}
