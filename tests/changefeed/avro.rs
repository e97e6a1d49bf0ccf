//! Avro messages, decoded as a consumer would: by the schema that their framing names.

use std::io;
use std::sync::{Arc, Mutex};

use apache_avro::{Schema, from_avro_datum};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use turnwheel::changefeed::{
    ColumnType, Datum, DirectoryRegistry, Encoder, Envelope, Error, FileSink, Options,
    SchemaRegistry, Target,
};
use turnwheel::memstore::TableBatch;

use crate::envelopes::Recorder;
use crate::messages::{AT, insert, table};
use crate::world::{Feed, World, resolving};

fn registry() -> (tempfile::TempDir, DirectoryRegistry) {
    let directory = tempfile::tempdir().unwrap();
    let registry = DirectoryRegistry::open(directory.path().join("schemas")).unwrap();
    (directory, registry)
}

/// The schema and the datum.
fn decode(registry: &DirectoryRegistry, message: &[u8]) -> (Value, Value) {
    let ([0, id @ ..], mut datum) = message.split_first_chunk::<5>().unwrap() else {
        panic!("no magic byte in {message:?}");
    };
    let schema = registry.schema(u32::from_be_bytes(*id)).unwrap();
    let value = from_avro_datum(&Schema::parse_str(&schema).unwrap(), &mut datum, None).unwrap();
    assert!(datum.is_empty(), "bytes follow the datum");
    (
        serde_json::from_str(&schema).unwrap(),
        value.try_into().unwrap(),
    )
}

#[test]
fn a_backfill_has_a_separate_schema_for_before() {
    let (directory, registry) = registry();
    let path = directory.path().join("out");
    let mut world = World::new(&["foo"]);
    world.add_filled("foo", "hidden");
    world.add_filled("foo", "b");
    let options = resolving().diff(true).updated(true).avro(registry.clone());
    let builder = world.builder(&[Target::table("foo").columns(["a", "b"])], options);
    let mut feed = Feed::new(builder.build(FileSink::open(&path).unwrap()).unwrap());
    let moments = [
        world.put("foo", 1),
        world.write(TableBatch::new().drop_column("foo", "b")),
        world.tables.delete("foo", [1.into()]).unwrap(),
    ];
    let closed = world.catch_up(&mut feed);

    let decode = |text: &Value| {
        decode(
            &registry,
            &BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap(),
        )
    };
    let text = std::fs::read_to_string(path).unwrap();
    let lines: Vec<Value> = text.lines().map(|it| it.parse().unwrap()).collect();
    let rows = lines.iter().filter(|line| line.is_object());
    assert!(
        rows.clone()
            .all(|it| decode(&it["key"]).1 == json!({"a": 1}))
    );
    let (schemas, values): (Vec<_>, Vec<_>) = rows.map(|it| decode(&it["value"])).unzip();
    let [put, dropped, deleted] = moments.map(|at| at.to_string());
    let expected = [
        json!({"before": null, "after": {"a": 1, "b": "d"}, "updated": put}),
        json!({"before": {"a": 1, "b": "d"}, "after": {"a": 1}, "updated": dropped}),
        json!({"before": {"a": 1}, "after": null, "updated": deleted}),
    ];
    assert_eq!(values, expected);
    let [after, before] = [0, 1].map(|at| &schemas[1]["fields"][at]["type"][1]);
    assert_eq!([&after["name"], &before["name"]], ["foo", "foo_before"]);
    assert_eq!(before["fields"][1]["type"], json!(["null", "string"]));
    let resolved = decode(lines.last().unwrap()).1;
    assert_eq!(resolved, json!({"resolved": closed.to_string()}));
}

#[test]
fn framing_and_every_type() {
    let (_directory, registry) = registry();
    let values: [Datum; 5] = [
        (-2).into(),
        true.into(),
        1.5.into(),
        "é".into(),
        vec![7].into(),
    ];
    let types = values.iter().map(|it| it.column_type().unwrap());
    let version = table(
        "foo",
        &["i", "t", "f", "s", "b"]
            .into_iter()
            .zip(types)
            .collect::<Vec<_>>(),
    );
    let options = Options::new().avro(registry.clone());
    let mut encoder = Encoder::new(&options.key_in_value(true).topic_in_value(true)).unwrap();
    let message = encoder.encode_row(insert(&version, &values)).unwrap();
    // Schema 1, the union's second branch, and -2 in zigzag form.
    assert_eq!(message.key, [0, 0, 0, 0, 1, 2, 3]);
    let after = json!({"i": -2, "t": true, "f": 1.5, "s": "é", "b": [7]});
    let expected = json!({"after": after, "key": {"i": -2}, "topic": "foo"});
    assert_eq!(decode(&registry, message.value.unwrap()).1, expected);
}

#[test]
fn forbidden_names_are_escaped_and_stay_distinct() {
    let (_directory, registry) = registry();
    let names = ["a b", "a_u0020_b", "1st", "☃", "😀", "plain_user"];
    let escaped = [
        "a_u0020_b",
        "a_u005f_u0020_b",
        "_u0031_st",
        "_u2603_",
        "_u1f600_",
        "plain_user",
    ];
    let values = [0, 1, 2, 3, 4, 5].map(Datum::from);
    for (name, record) in [("my.table", "my_u002e_table"), ("long", "_u006c_ong")] {
        let table = table(name, &names.map(|name| (name, ColumnType::Int)));
        let mut encoder = Encoder::new(&Options::new().diff(true).avro(registry.clone())).unwrap();
        let message = encoder.encode_row(insert(&table, &values)).unwrap();
        assert_eq!(message.topic, name);
        assert_eq!(decode(&registry, message.key).0["name"], record);
        let after = &decode(&registry, message.value.unwrap()).1["after"];
        assert_eq!(escaped.map(|name| &after[name]), [0, 1, 2, 3, 4, 5]);
    }
}

#[test]
fn envelopes_are_checked_as_for_json() {
    let (_directory, registry) = registry();
    let avro = |envelope| Options::new().avro(registry.clone()).envelope(envelope);
    let refusal = |options: Options| options.validate().unwrap_err().to_string();
    assert_eq!(
        refusal(avro(Envelope::Row)),
        "format=avro can't be combined with envelope=row"
    );
    let key_only = avro(Envelope::KeyOnly);
    assert!(refusal(key_only.clone().updated(true)).contains("key_only"));

    let (version, values) = (table("foo", &[("a", ColumnType::Int)]), [1.into()]);
    let mut encoder = Encoder::new(&key_only).unwrap();
    assert_eq!(
        encoder.encode_row(insert(&version, &values)).unwrap().value,
        None
    );
}

#[test]
fn a_schema_is_registered_once_and_a_failure_is_reported() {
    struct Two(Arc<Mutex<Vec<String>>>);
    impl SchemaRegistry for Two {
        fn register(&self, subject: &str, _: &str) -> io::Result<u32> {
            let mut subjects = self.0.lock().unwrap();
            if subjects.len() == 2 {
                return Err(io::Error::other("no room"));
            }
            subjects.push(subject.to_owned());
            Ok(0x0102_0304)
        }
    }
    let subjects = Arc::default();
    let mut encoder = Encoder::new(&Options::new().avro(Two(Arc::clone(&subjects)))).unwrap();
    let (version, values) = (table("foo", &[("a", ColumnType::Int)]), [1.into()]);
    for _ in 0..3 {
        let message = encoder.encode_row(insert(&version, &values)).unwrap();
        assert_eq!(message.key[..5], [0, 1, 2, 3, 4]);
    }
    assert_eq!(*subjects.lock().unwrap(), ["foo-key", "foo-value"]);
    assert!(matches!(
        encoder.encode_resolved(AT),
        Err(Error::Registry(_))
    ));
}

#[test]
fn racing_writers_agree_on_ids_that_outlive_them() {
    let (directory, registry) = registry();
    let schemas: Vec<String> = (0..8).map(|it| format!("schema {it}")).collect();
    let register_all = || {
        let own = DirectoryRegistry::open(directory.path().join("schemas")).unwrap();
        let ids = schemas
            .iter()
            .map(|it| own.register("subject", it).unwrap());
        ids.collect::<Vec<u32>>()
    };
    let raced = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(register_all))
            .map(|it| it.join().unwrap())
    });
    let ids = register_all();
    assert!(raced.iter().all(|it| *it == ids), "{raced:?}");
    assert!(
        ids.iter()
            .map(|id| registry.schema(*id).unwrap())
            .eq(schemas)
    );
    assert_eq!(
        directory.path().join("schemas").read_dir().unwrap().count(),
        8
    );
}

/// Notes the subjects.
#[derive(Clone)]
struct Subjects(DirectoryRegistry, Arc<Mutex<Vec<String>>>);

impl SchemaRegistry for Subjects {
    fn register(&self, subject: &str, schema: &str) -> io::Result<u32> {
        self.1.lock().unwrap().push(subject.to_owned());
        self.0.register(subject, schema)
    }
}

#[test]
fn a_subject_is_the_unescaped_topic_and_cockroach_resolves_each_topic_under_its_own() {
    let (_directory, registry) = registry();
    let subjects = Subjects(registry.clone(), Arc::default());
    let mut world = World::new(&["order-items", "idle"]);
    let start = world.put("order-items", 1);
    let options = resolving()
        .cockroach_compatible(true)
        .avro(subjects.clone());
    let sink = Recorder::default();
    let feed = world
        .builder(&["order-items", "idle"], options)
        .build(sink.clone());
    assert!(world.settle(&mut Feed::new(feed.unwrap())).is_pending());

    let expected = [
        "order-items-key",
        "order-items-value",
        "order-items-value",
        "idle-value",
    ];
    assert_eq!(*subjects.1.lock().unwrap(), expected);
    let resolved = sink.take().into_iter().filter(|it| it.key.is_none());
    let resolved = resolved.map(|it| {
        let (schema, value) = decode(&registry, &it.value.unwrap());
        assert_eq!(value, json!({"resolved": start.to_string()}));
        format!("{} {}", it.topic, schema["name"].as_str().unwrap())
    });
    assert!(resolved.eq([
        "order-items order_u002d_items_envelope",
        "idle idle_envelope"
    ]));
}

#[test]
fn the_richer_types_decode_to_the_last_digit_and_microsecond() {
    use apache_avro::types::Value as Avro;
    let (_directory, registry) = registry();
    let decimal = |precision, scale| ColumnType::Decimal { precision, scale };
    let bytes = |bytes: &[u8]| Avro::Decimal(bytes.into());
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    let two_to_the_128 = [&[1][..], &[0; 16]].concat();
    let cases = [
        (decimal(5, 2), "1.28", bytes(&[0, 128])),
        (decimal(5, 2), "-1.3", bytes(&[0xff, 0x7e])),
        (decimal(5, 2), "0", bytes(&[0])),
        (
            decimal(40, 1),
            "34028236692093846346337460743176821145.6",
            bytes(&two_to_the_128),
        ),
        (
            ColumnType::Timestamp,
            "1969-12-31T23:59:59.999999",
            Avro::TimestampMicros(-1),
        ),
        (
            ColumnType::TimestampTz,
            "1970-01-01T01:00:01+01:00",
            Avro::TimestampMicros(1_000_000),
        ),
        (ColumnType::Date, "0001-01-01", Avro::Date(-719_162)),
        (ColumnType::Uuid, uuid, Avro::String(uuid.into())),
        (ColumnType::Json, "[1, 2]", Avro::String("[1, 2]".into())),
        (
            ColumnType::Int,
            "-9223372036854775808",
            Avro::Long(i64::MIN),
        ),
    ];
    let present = |value| Avro::Union(1, Box::new(value));
    for (scalar, text, expected) in cases {
        let array = scalar.array().unwrap();
        let version = table("t", &[("one", scalar), ("many", array), ("none", array)]);
        let value = Datum::parse(scalar, text).unwrap();
        let many = Datum::Array(vec![Datum::Null, value.clone()]);
        let values = [value, many, Datum::Array(Vec::new())];
        let mut encoder = Encoder::new(&Options::new().avro(registry.clone())).unwrap();
        let message = encoder.encode_row(insert(&version, &values)).unwrap();

        let ([_, id @ ..], mut rest) = message.value.unwrap().split_first_chunk::<5>().unwrap();
        let schema = registry.schema(u32::from_be_bytes(*id)).unwrap();
        if let ColumnType::Decimal { precision, scale } = scalar {
            assert!(schema.contains(&format!(r#""precision":{precision},"scale":{scale}"#)));
        }
        let decoded = from_avro_datum(&Schema::parse_str(&schema).unwrap(), &mut rest, None);
        let items = vec![
            Avro::Union(0, Box::new(Avro::Null)),
            present(expected.clone()),
        ];
        let row = vec![
            ("one".into(), present(expected)),
            ("many".into(), present(Avro::Array(items))),
            ("none".into(), present(Avro::Array(Vec::new()))),
        ];
        let envelope = Avro::Record(vec![("after".into(), present(Avro::Record(row)))]);
        assert_eq!((decoded.unwrap(), rest), (envelope, &[][..]), "{text}");
    }
}
