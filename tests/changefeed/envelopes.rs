//! Debezium's envelope, CockroachDB's bytes and a user's own encoder.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use turnwheel::changefeed::{
    Change, ColumnType, Datum, Encoder, Envelope, Error, Format, MessageEncoder, Options,
    ResolvedMessage, RowMessage, Sink, Target,
};
use turnwheel::kv::{HostError, Timestamp};

use crate::messages::{insert, table};
use crate::world::{Feed, World, diff};

pub struct Recorded {
    /// A resolved message's topics are joined by commas.
    pub topic: String,
    /// A resolved message has none.
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub at: Timestamp,
}

/// Keeps messages as they are.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Vec<Recorded>>>);

impl Recorder {
    pub fn take(&self) -> Vec<Recorded> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Sink for Recorder {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        self.0.lock().unwrap().push(Recorded {
            topic: message.topic.into(),
            key: Some(message.key.into()),
            value: message.value.map(Into::into),
            at: message.updated,
        });
        Ok(())
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        self.0.lock().unwrap().push(Recorded {
            topic: message.topics.join(","),
            key: None,
            value: Some(message.value.into()),
            at: message.resolved,
        });
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn debezium_tells_scans_inserts_updates_and_deletes_apart() {
    let mut world = World::new(&["foo"]);
    world.store().advance_clock(Duration::from_millis(1500));
    world.put("foo", 1);
    let log = crate::log::Log::new();
    let mut feed = world.feed(&["foo"], Options::new().envelope(Envelope::Debezium), &log);
    world.put("foo", 2);
    world.put("foo", 2);
    world.tables.delete("foo", [2.into()]).unwrap();
    world.add_filled("foo", "b");
    world.catch_up(&mut feed);
    let (null, one, two) = (Value::Null, json!({"a": 1}), json!({"a": 2}));
    let expected = [
        ("r", &one, &null, &one),
        ("c", &two, &null, &two),
        ("u", &two, &two, &two),
        ("d", &two, &two, &null),
        ("r", &one, &null, &json!({"a": 1, "b": "d"})),
    ];
    let rows = log.take_rows();
    assert_eq!(rows.len(), expected.len());
    for (row, (op, key, before, after)) in rows.iter().zip(expected) {
        let source = json!({
            "connector": "turnwheel",
            "snapshot": (op == "r").to_string(),
            "table": "foo",
            "ts_ms": 1500,
            "updated": row.updated.to_string(),
        });
        let value =
            json!({"before": before, "after": after, "op": op, "source": source, "ts_ms": 1500});
        assert_eq!((&row.key, &row.value), (key, &value));
    }
}

#[test]
fn cockroach_writes_bytes_as_hex() {
    let columns = [
        ("a", ColumnType::Bytes),
        ("b", ColumnType::Bytes.array().unwrap()),
    ];
    let values = [vec![0, 0xff].into(), Datum::Array(vec![Vec::new().into()])];
    let version = table("foo", &columns);
    let mut encoder = Encoder::new(&Options::new().cockroach_compatible(true)).unwrap();
    let message = encoder.encode_row(insert(&version, &values)).unwrap();
    assert_eq!(message.key, br#"["\\x00ff"]"#);
    assert_eq!(
        message.value.unwrap(),
        br#"{"after":{"a":"\\x00ff","b":["\\x"]}}"#
    );
}

/// Writes a row's shown values a line each, with whether it existed before.
struct Lines(Format);

impl MessageEncoder for Lines {
    fn encode_row(
        &mut self,
        change: &Change<'_>,
        key: &mut Vec<u8>,
        value: &mut Vec<u8>,
    ) -> Result<(), HostError> {
        write!(key, "{}/{}", change.topic(), change.key()[0]).unwrap();
        for (column, datum) in change.new_row().iter().flat_map(|row| row.shown()) {
            let had_one = change.old_row().is_some();
            writeln!(value, "{}={datum} {had_one}", column.name()).unwrap();
        }
        Ok(())
    }

    fn encode_resolved(&mut self, _: Timestamp, _: &mut Vec<u8>) -> Result<(), HostError> {
        Err(HostError::new("no resolved messages here"))
    }

    fn format(&self) -> Format {
        self.0
    }
}

#[test]
fn a_users_encoder_writes_the_messages() {
    let mut world = World::new(&["foo"]);
    world.add_filled("foo", "b");
    let (sink, target) = (Recorder::default(), [Target::table("foo").columns(["b"])]);
    let builder = world
        .builder(&target, diff())
        .encoder(Lines(Format::Opaque));
    let mut feed = Feed::new(builder.build(sink.clone()).unwrap());
    world.put("foo", 1);
    world.put("foo", 1);
    world.tables.delete("foo", [1.into()]).unwrap();
    world.catch_up(&mut feed);
    let messages = sink.take();
    assert!(
        messages
            .iter()
            .all(|it| it.key.as_deref() == Some(b"foo/1"))
    );
    let values = messages.iter().map(|it| it.value.as_deref());
    assert!(values.eq([Some(&b"b=d false\n"[..]), Some(b"b=d true\n"), None]));
}

#[test]
fn a_users_encoder_that_fails_or_conflicts_is_reported() {
    let mut world = World::new(&["foo"]);
    world.put("foo", 1);
    let cases = [
        (
            crate::world::resolving(),
            Format::Opaque,
            "no resolved messages here",
        ),
        (Options::new(), Format::Json, "spans several lines"),
        (
            Options::new().updated(true),
            Format::Opaque,
            "encoder can't be combined with",
        ),
    ];
    for (options, format, expected) in cases {
        let built = world
            .builder(&["foo"], options)
            .encoder(Lines(format))
            .build(Recorder::default());
        let error: Error = built
            .and_then(|it| world.finish(&mut Feed::new(it)))
            .unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
