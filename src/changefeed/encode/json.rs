//! JSON messages. Objects are written with sorted keys.

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{Change, encode_error};
use crate::changefeed::options::Fields;
use crate::changefeed::{Datum, Envelope, Error, Row};
use crate::kv::Timestamp;

/// Holds the feed's own fields where the top level belongs to the row.
const METADATA: &str = "__crdb__";

pub(super) fn write_row(
    fields: Fields,
    change: &Change<'_>,
    key: &mut Vec<u8>,
    value: Option<&mut Vec<u8>>,
) -> Result<(), Error> {
    write(key, &Json(change.key))?;
    let Some(value) = value else { return Ok(()) };
    match change.after {
        Some(row) if fields.envelope == Envelope::Row => {
            let updated = fields.updated.then_some(change.updated);
            let mut names = shown(row).map(|(name, _)| name);
            if updated.is_some() && names.any(|name| name == METADATA) {
                return Err(Error::InvalidRow {
                    table: change.table.name().to_owned(),
                    reason: format!("envelope=row with updated needs the column name {METADATA}"),
                });
            }
            write(value, &Object { row, updated })
        }
        _ => write(value, &Wrapped { fields, change }),
    }
}

pub(super) fn write_resolved(
    envelope: Envelope,
    resolved: Timestamp,
    value: &mut Vec<u8>,
) -> Result<(), Error> {
    let message = Single("resolved", Json(resolved));
    match envelope {
        Envelope::Wrapped => write(value, &message),
        Envelope::Row | Envelope::KeyOnly => write(value, &Single(METADATA, message)),
    }
}

fn write(buffer: &mut Vec<u8>, value: &impl Serialize) -> Result<(), Error> {
    serde_json::to_writer(buffer, value).map_err(encode_error)
}

fn shown(row: Row<'_>) -> impl Iterator<Item = (&str, &Datum)> {
    let positions = row.table.shown_by_name().iter();
    positions.map(move |&at| (row.table.columns()[at].name(), &row.values[at]))
}

/// Keeps serde out of the public API of the type inside.
struct Json<T>(T);

impl Serialize for Json<Timestamp> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&self.0)
    }
}

impl Serialize for Json<&[Datum]> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.0.iter().map(Json))
    }
}

impl Serialize for Json<&Datum> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match *self.0 {
            Datum::Null => to.serialize_none(),
            Datum::Bool(value) => to.serialize_bool(value),
            Datum::Int(value) => to.serialize_i64(value),
            // JSON has no numbers for these three, and null would mean something else.
            Datum::Float(value) if value.is_nan() => to.serialize_str("NaN"),
            Datum::Float(f64::INFINITY) => to.serialize_str("Infinity"),
            Datum::Float(f64::NEG_INFINITY) => to.serialize_str("-Infinity"),
            Datum::Float(value) => to.serialize_f64(value),
            Datum::String(ref value) => to.serialize_str(value),
            Datum::Bytes(ref value) => to.collect_str(&Base64Display::new(value, &STANDARD)),
        }
    }
}

/// An object with one entry.
struct Single<T>(&'static str, T);

impl<T: Serialize> Serialize for Single<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map([(self.0, &self.1)])
    }
}

struct Object<'a> {
    row: Row<'a>,
    updated: Option<Timestamp>,
}

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut object = to.serialize_map(None)?;
        let mut metadata = self.updated.map(|at| Single("updated", Json(at)));
        for (name, value) in shown(self.row) {
            if let Some(metadata) = metadata.take_if(|_| name > METADATA) {
                object.serialize_entry(METADATA, &metadata)?;
            }
            object.serialize_entry(name, &Json(value))?;
        }
        if let Some(metadata) = metadata {
            object.serialize_entry(METADATA, &metadata)?;
        }
        object.end()
    }
}

struct Wrapped<'a> {
    fields: Fields,
    change: &'a Change<'a>,
}

impl Serialize for Wrapped<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self { fields, change } = self;
        let plain = |row| Object { row, updated: None };
        let mut object = to.serialize_map(None)?;
        object.serialize_entry("after", &change.after.map(plain))?;
        if fields.diff {
            object.serialize_entry("before", &change.before.map(plain))?;
        }
        if fields.key_in_value {
            object.serialize_entry("key", &Json(change.key))?;
        }
        if fields.topic_in_value {
            object.serialize_entry("topic", change.table.name())?;
        }
        if fields.updated {
            object.serialize_entry("updated", &Json(change.updated))?;
        }
        object.end()
    }
}
