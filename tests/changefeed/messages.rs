//! Envelopes, fields, option checks and the lines of the built-in sinks.

use std::time::Duration;

use turnwheel::changefeed::{
    Change, Column, ColumnId, ColumnType, Datum, Encoder, Envelope, Error, FileSink, InitialScan,
    Options, Row, Sink, TableId, TableVersion,
};
use turnwheel::kv::{Span, Timestamp};
use turnwheel::memstore::TableBatch;

use crate::world::World;

pub const AT: Timestamp = Timestamp::new(1, 2);

/// A table whose first column is its key.
pub fn table(name: &str, columns: &[(&str, ColumnType)]) -> TableVersion {
    let world = World::new(&[]);
    let at = world.write(TableBatch::new().create(name, columns.iter().copied(), [columns[0].0]));
    world.tables.version(name, at).unwrap()
}

pub fn insert<'a>(table: &'a TableVersion, values: &'a [Datum]) -> Change<'a> {
    let change = Change::new(table, &values[..1], AT).unwrap();
    change.after(Some(Row::new(table, values).unwrap()))
}

/// The values for an insert, a delete and a resolved timestamp.
fn texts(options: Options) -> [String; 3] {
    let version = table("foo", &[("b", ColumnType::Int), ("A", ColumnType::String)]);
    let values = [1.into(), "x".into()];
    let delete = insert(&version, &values)
        .after(None)
        .before(Row::new(&version, &values).ok());
    let mut encoder = Encoder::new(&options).unwrap();
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let [insert, delete] = [insert(&version, &values), delete].map(|change| {
        let message = encoder.encode_row(change).unwrap();
        assert_eq!((message.topic, message.key), ("foo", &b"[1]"[..]));
        message.value.map_or("none".into(), text)
    });
    [
        insert,
        delete,
        text(encoder.encode_resolved(AT).unwrap().value),
    ]
}

#[test]
fn wrapped_envelope() {
    let resolved = r#"{"resolved":"1.0000000002"}"#;
    let plain = [
        r#"{"after":{"A":"x","b":1}}"#,
        r#"{"after":null}"#,
        resolved,
    ];
    assert_eq!(texts(Options::new()), plain);

    let options = Options::new().diff(true).updated(true);
    let rest = r#""key":[1],"topic":"foo","updated":"1.0000000002""#;
    let full = [
        &format!(r#"{{"after":{{"A":"x","b":1}},"before":null,{rest}}}"#),
        &format!(r#"{{"after":null,"before":{{"A":"x","b":1}},{rest}}}"#),
        resolved,
    ];
    assert_eq!(texts(options.key_in_value(true).topic_in_value(true)), full);
}

#[test]
fn row_and_key_only_envelopes() {
    let resolved = r#"{"__crdb__":{"resolved":"1.0000000002"}}"#;
    let row = || Options::new().envelope(Envelope::Row);
    assert_eq!(texts(row()), [r#"{"A":"x","b":1}"#, "none", resolved]);
    let updated = r#"{"A":"x","__crdb__":{"updated":"1.0000000002"},"b":1}"#;
    assert_eq!(texts(row().updated(true)), [updated, "none", resolved]);
    let key_only = Options::new().envelope(Envelope::KeyOnly);
    assert_eq!(texts(key_only), ["none", "none", resolved]);
}

#[test]
fn a_column_never_hides_the_metadata() {
    let version = table("foo", &[("__crdb__", ColumnType::Int)]);
    let mut encoder = Encoder::new(&Options::new().envelope(Envelope::Row).updated(true)).unwrap();
    let error = encoder
        .encode_row(insert(&version, &[1.into()]))
        .unwrap_err();
    assert!(matches!(error, Error::InvalidRow { .. }), "{error}");
}

#[test]
fn awkward_values_stay_valid_json() {
    let cases: [(Datum, &str); 8] = [
        (i64::MIN.into(), "[-9223372036854775808]"),
        (true.into(), "[true]"),
        (0.1.into(), "[0.1]"),
        (f64::NAN.into(), r#"["NaN"]"#),
        (f64::INFINITY.into(), r#"["Infinity"]"#),
        (f64::NEG_INFINITY.into(), r#"["-Infinity"]"#),
        ("\"é\n\0".into(), r#"["\"é\n\u0000"]"#),
        (vec![0, 255].into(), r#"["AP8="]"#),
    ];
    let mut encoder = Encoder::new(&Options::new()).unwrap();
    for (datum, expected) in cases {
        let version = table("foo", &[("a", datum.column_type().unwrap())]);
        let values = [datum];
        let message = encoder.encode_row(insert(&version, &values)).unwrap();
        assert_eq!(str::from_utf8(message.key), Ok(expected));
    }
}

#[test]
fn a_character_is_escaped_wherever_it_stands_in_a_string() {
    let (id, index) = (ColumnId(1), Span::prefix("t").unwrap());
    let version = TableVersion::builder(TableId(1), "t", AT, index).column(Column::new(
        id,
        "s",
        ColumnType::String,
    ));
    let version = version.key([id]).build().unwrap();
    let mut encoder = Encoder::new(&Options::new()).unwrap();
    for (before, after) in (0..36).flat_map(|before| (0..36).map(move |after| (before, after))) {
        for special in ['"', '\\', '\0', '\x1f', 'é'] {
            let text = format!("{}{special}{}", "x".repeat(before), "x".repeat(after));
            let key = [text.as_str().into()];
            let message = encoder.encode_row(Change::new(&version, &key, AT).unwrap());
            assert_eq!(message.unwrap().key, serde_json::to_vec(&[text]).unwrap());
        }
    }
}

#[test]
fn invalid_pairs_are_refused_by_name() {
    type Setter = fn(Options) -> Options;
    let firsts: [(&str, Setter, &[&str]); 3] = [
        (
            "envelope=row",
            |it| it.envelope(Envelope::Row),
            &["diff", "key_in_value", "topic_in_value"],
        ),
        (
            "envelope=key_only",
            |it| it.envelope(Envelope::KeyOnly),
            &["diff", "updated", "key_in_value", "topic_in_value"],
        ),
        (
            "initial_scan=only",
            |it| it.initial_scan(InitialScan::Only),
            &["diff", "updated", "end_time", "resolved"],
        ),
    ];
    let seconds: [(&str, Setter); 6] = [
        ("diff", |it| it.diff(true)),
        ("updated", |it| it.updated(true)),
        ("key_in_value", |it| it.key_in_value(true)),
        ("topic_in_value", |it| it.topic_in_value(true)),
        ("end_time", |it| it.end_time(Timestamp::MAX)),
        ("resolved", |it| it.resolved(Duration::MAX)),
    ];
    let world = World::new(&["foo"]);
    for (first, set_first, refused) in firsts {
        for (second, set_second) in seconds {
            let builder = world.builder(&["foo"], set_second(set_first(Options::new())));
            let error = builder.build(crate::log::Log::new()).err();
            let expected = format!("{first} can't be combined with {second}");
            let expected = refused.contains(&second).then_some(expected);
            assert_eq!(error.map(|error| error.to_string()), expected);
        }
    }
}

#[test]
fn a_file_sink_appends_whole_lines() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out.ndjson");
    let version = table("f\"oo", &[("a", ColumnType::Int)]);
    let mut encoder = Encoder::new(&Options::new().envelope(Envelope::KeyOnly)).unwrap();
    let lines = concat!(
        r#"{"topic":"f\"oo","key":[1],"value":null}"#,
        "\n",
        r#"{"__crdb__":{"resolved":"1.0000000002"}}"#,
        "\n"
    );
    let long_tail = format!(r#"{{"topic":"{}"#, "x".repeat(10_000));
    let in_numbers = ["-", "1.", "1e", "tr"].map(|it| format!(r#"{{"topic":"t","key":[{it}"#));
    let torn = (0..=lines.len()).map(|cut| lines.split_at(cut).0.to_owned());
    for left in torn
        .chain([format!("{lines}{long_tail}"), format!("{lines}\0\0")])
        .chain(in_numbers)
    {
        std::fs::write(&path, &left).unwrap();
        let mut sink = FileSink::open(&path).unwrap();
        sink.emit_row(encoder.encode_row(insert(&version, &[1.into()])).unwrap())
            .unwrap();
        sink.emit_resolved(encoder.encode_resolved(AT).unwrap())
            .unwrap();
        sink.flush().unwrap();
        // A reader may have taken a whole message already, so that stays.
        let ended = format!("{left}\n");
        let left = if lines.starts_with(&ended) {
            ended
        } else {
            left
        };
        let whole = &left[..left.rfind('\n').map_or(0, |at| at + 1)];
        assert_eq!(
            std::fs::read_to_string(&path).unwrap(),
            [whole, lines].concat()
        );
    }
}

#[test]
fn a_file_sink_names_its_file_and_spares_foreign_text() {
    let directory = tempfile::tempdir().unwrap();
    let notes = directory.path().join("notes.txt");
    let foreign = [
        "my only copy",
        r#"{"a":1}"#,
        r#"{"a":"#,
        r#"{"topic":"cats","likes":3"#,
        r#"{"resolved":"yes"} and more"#,
        r#""quoted""#,
        "a,b\n\"x",
        "\0binary",
    ];
    for text in foreign {
        std::fs::write(&notes, text).unwrap();
        for path in [notes.clone(), directory.path().join("missing/out")] {
            let error = FileSink::open(&path).unwrap_err().to_string();
            assert!(error.starts_with(path.to_str().unwrap()), "{error}");
        }
        assert_eq!(std::fs::read_to_string(&notes).unwrap(), text);
    }
}
