//! JSON messages. Objects are written with sorted keys.

use serde::Serialize;

use super::{Change, append};
use crate::changefeed::options::Fields;
use crate::changefeed::{ColumnType, Datum, Envelope, Error, Row};
use crate::kv::Timestamp;

/// Holds the feed's own fields where the top level belongs to the row.
const METADATA: &str = "__crdb__";

pub(super) fn write_row(
    fields: Fields,
    change: &Change<'_>,
    key: &mut Vec<u8>,
    value: Option<&mut Vec<u8>>,
) -> Result<(), Error> {
    let mut key = Writer { to: key, fields };
    match fields.envelope {
        Envelope::Debezium => key.key_object(change),
        _ => key.key_array(change),
    }
    let Some(to) = value else { return Ok(()) };
    let mut value = Writer { to, fields };
    match (fields.envelope, change.after) {
        (Envelope::Debezium, _) => value.debezium(change),
        (Envelope::Row, Some(row)) if fields.updated => value.stamped_row(row, change.updated)?,
        (Envelope::Row, row) => value.row(row),
        _ => value.wrapped(change, key.to),
    }
    Ok(())
}

pub(super) fn write_resolved(envelope: Envelope, resolved: Timestamp, to: &mut Vec<u8>) {
    let message = format!(r#"{{"resolved":"{resolved}"}}"#);
    match envelope {
        Envelope::Wrapped => to.extend(message.bytes()),
        _ => append(to, format_args!(r#"{{"{METADATA}":{message}}}"#)),
    }
}

/// Blocks of a fixed size, each without an early exit, let the compiler check many bytes at once.
#[inline]
fn needs_escapes(text: &[u8]) -> bool {
    let is_special = |byte: &u8| (*byte < b' ') | (*byte == b'"') | (*byte == b'\\');
    let has_special = |block: &[u8; 16]| block.iter().fold(false, |any, it| any | is_special(it));
    match text.last_chunk() {
        Some(last) => text.as_chunks().0.iter().any(has_special) || has_special(last),
        None => text.iter().any(is_special),
    }
}

struct Writer<'a> {
    to: &'a mut Vec<u8>,
    fields: Fields,
}

impl Writer<'_> {
    #[inline]
    fn raw(&mut self, text: &str) {
        self.to.extend_from_slice(text.as_bytes());
    }

    /// A number or a string, which can't fail to go into a buffer.
    #[inline]
    fn plain(&mut self, value: &(impl Serialize + ?Sized)) {
        let _ = serde_json::to_writer(&mut *self.to, value);
    }

    #[inline]
    fn string(&mut self, text: &str) {
        if needs_escapes(text.as_bytes()) {
            return self.plain(text);
        }
        self.to.push(b'"');
        self.raw(text);
        self.to.push(b'"');
    }

    /// Ends a list in which each entry was followed by a comma.
    #[inline]
    fn close(&mut self, bracket: u8) {
        self.to.pop_if(|last| *last == b',');
        self.to.push(bracket);
    }

    fn key_array(&mut self, change: &Change<'_>) {
        self.raw("[");
        for (column, value) in change.table.key_columns().zip(change.key) {
            self.entry(column.column_type(), value);
        }
        self.close(b']');
    }

    /// Its columns are in the key's order, as Debezium has them.
    fn key_object(&mut self, change: &Change<'_>) {
        self.raw("{");
        for (column, value) in change.table.key_columns().zip(change.key) {
            self.plain(column.name());
            self.raw(":");
            self.entry(column.column_type(), value);
        }
        self.close(b'}');
    }

    fn wrapped(&mut self, change: &Change<'_>, key: &[u8]) {
        self.raw(r#"{"after":"#);
        self.row(change.after);
        if self.fields.diff {
            self.raw(r#","before":"#);
            self.row(change.before);
        }
        if self.fields.key_in_value {
            self.raw(r#","key":"#);
            self.to.extend_from_slice(key);
        }
        if self.fields.topic_in_value {
            self.raw(r#","topic":"#);
            self.plain(change.topic());
        }
        if self.fields.updated {
            append(self.to, format_args!(r#","updated":"{}""#, change.updated));
        }
        self.raw("}");
    }

    /// Both `ts_ms` are the change's own time, so that a repeat has the same value.
    fn debezium(&mut self, change: &Change<'_>) {
        let (op, before) = match (change.after, change.before) {
            (None, before) => ('d', before),
            _ if change.is_scanned() => ('r', None),
            (_, None) => ('c', None),
            (_, before) => ('u', before),
        };
        self.raw(r#"{"after":"#);
        self.row(change.after);
        self.raw(r#","before":"#);
        self.row(before);
        let (scanned, updated) = (change.is_scanned(), change.updated);
        append(self.to, format_args!(r#","op":"{op}","source":"#));
        self.raw(r#"{"connector":"turnwheel","snapshot":"#);
        append(self.to, format_args!(r#""{scanned}","table":"#));
        self.plain(change.topic());
        let ms = updated.wall / 1_000_000;
        append(
            self.to,
            format_args!(r#","ts_ms":{ms},"updated":"{updated}"}},"ts_ms":{ms}}}"#),
        );
    }

    fn row(&mut self, row: Option<Row<'_>>) {
        let Some(row) = row else {
            return self.raw("null");
        };
        self.raw("{");
        self.columns(row, row.table.labels());
        self.close(b'}');
    }

    fn stamped_row(&mut self, row: Row<'_>, updated: Timestamp) -> Result<(), Error> {
        let (labels, columns) = (row.table.labels(), row.table.columns());
        let name = |(at, _): &(usize, String)| columns[*at].name();
        let (below, above) = labels.split_at(labels.partition_point(|it| name(it) < METADATA));
        if above.first().map(name) == Some(METADATA) {
            return Err(Error::InvalidRow {
                table: row.table.name().to_owned(),
                reason: format!("envelope=row with updated needs the column name {METADATA}"),
            });
        }
        self.raw("{");
        self.columns(row, below);
        append(
            self.to,
            format_args!(r#""{METADATA}":{{"updated":"{updated}"}},"#),
        );
        self.columns(row, above);
        self.close(b'}');
        Ok(())
    }

    fn columns(&mut self, row: Row<'_>, labels: &[(usize, String)]) {
        let columns = row.table.columns();
        for (at, label) in labels {
            self.raw(label);
            self.entry(columns[*at].column_type(), &row.values[*at]);
        }
    }

    /// A value and a comma.
    #[inline(always)]
    fn entry(&mut self, column_type: ColumnType, value: &Datum) {
        match value {
            Datum::Null => self.raw("null"),
            Datum::Bool(true) => self.raw("true"),
            Datum::Bool(false) => self.raw("false"),
            Datum::Int(value) => self.plain(value),
            Datum::Float(value) if value.is_finite() => self.plain(value),
            Datum::String(text) => self.string(text),
            _ => self.rarer(column_type, value),
        }
        self.to.push(b',');
    }

    /// Apart from [`Self::entry`], which is then small enough to inline.
    #[inline(never)]
    fn rarer(&mut self, column_type: ColumnType, value: &Datum) {
        match value {
            Datum::Decimal(number) => self.raw(&number.text_at(column_type.scale())),
            Datum::Json(text) => self.compacted(text),
            Datum::Bytes(bytes) if self.fields.cockroach => {
                self.raw(r#""\\x"#);
                (bytes.iter()).for_each(|byte| append(self.to, format_args!("{byte:02x}")));
                self.raw("\"");
            }
            Datum::Array(items) => {
                self.raw("[");
                items.iter().for_each(|it| self.entry(column_type, it));
                self.close(b']');
            }
            // Also a float that is not finite: JSON has no such number, and null means something else.
            _ => append(self.to, format_args!("\"{value}\"")),
        }
    }

    /// Valid JSON without its spacing, which may hold line ends. Parsing it would round its numbers.
    fn compacted(&mut self, json: &str) {
        let (mut quoted, mut escaped) = (false, false);
        self.to.extend(json.bytes().filter(|&byte| {
            quoted ^= byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            quoted || !byte.is_ascii_whitespace()
        }));
    }
}
