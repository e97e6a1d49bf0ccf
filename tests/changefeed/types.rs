//! Column types: their text, their limits and their JSON.

use turnwheel::changefeed::ColumnType::{self, Date, Json, Timestamp, TimestampTz, Uuid};
use turnwheel::changefeed::{Datum, Decimal, Encoder, Envelope, Options, Row};
use turnwheel::memstore::TableBatch;

use crate::messages::{insert, table};
use crate::world::World;

const fn decimal(precision: u16, scale: u16) -> ColumnType {
    ColumnType::Decimal { precision, scale }
}

const LONG: &str = "-12345678901234567890123456789012345678901234567890.0123456789";
const SAMPLES: [(ColumnType, &str, &str); 17] = [
    (decimal(5, 2), "12.5", "12.50"),
    (decimal(5, 2), "-999.990", "-999.99"),
    (decimal(5, 2), "1e2", "100.00"),
    (decimal(2, 2), "-0", "0.00"),
    (decimal(9, 9), ".000000001", "0.000000001"),
    (decimal(30, 0), "+1E29", "100000000000000000000000000000"),
    (decimal(60, 10), LONG, LONG),
    (
        Timestamp,
        "2030-01-02 03:04:05.500",
        r#""2030-01-02T03:04:05.5""#,
    ),
    (
        Timestamp,
        "1969-12-31T23:59:59.999999",
        r#""1969-12-31T23:59:59.999999""#,
    ),
    (Timestamp, "0001-01-01", r#""0001-01-01T00:00:00""#),
    (
        TimestampTz,
        "2030-01-01t22:04:05-05:00",
        r#""2030-01-02T03:04:05Z""#,
    ),
    (
        TimestampTz,
        "9999-12-31T23:59:59.999999Z",
        r#""9999-12-31T23:59:59.999999Z""#,
    ),
    (Date, "2028-02-29", r#""2028-02-29""#),
    (Date, "9999-12-31", r#""9999-12-31""#),
    (
        Uuid,
        "123E4567E89B12D3A456426614174000",
        r#""123e4567-e89b-12d3-a456-426614174000""#,
    ),
    (
        Json,
        "{\"b\": [1e400,\r\n 0.10], \"a\\\\\": \" \\\" \"}",
        r#"{"b":[1e400,0.10],"a\\":" \" "}"#,
    ),
    (Json, " null ", "null"),
];

#[test]
fn json_has_every_digit_alone_in_an_array_and_in_a_key() {
    let mut encoder = Encoder::new(&Options::new().envelope(Envelope::Row)).unwrap();
    for (scalar, text, json) in SAMPLES {
        let version = table("t", &[("a", scalar), ("b", scalar.array().unwrap())]);
        let value = Datum::parse(scalar, text).unwrap();
        let values = [value.clone(), Datum::Array(vec![value, Datum::Null])];
        let message = encoder.encode_row(insert(&version, &values)).unwrap();
        assert_eq!(str::from_utf8(message.key).unwrap(), format!("[{json}]"));
        let value = str::from_utf8(message.value.unwrap()).unwrap();
        assert_eq!(value, format!(r#"{{"a":{json},"b":[{json},null]}}"#));
    }
}

#[test]
fn the_store_gives_back_what_it_was_given() {
    for (scalar, text, _) in SAMPLES {
        let world = World::new(&[]);
        let columns = [("a", scalar), ("b", scalar.array().unwrap())];
        world.write(TableBatch::new().create("t", columns, ["a"]));
        let key = Datum::parse(scalar, text).unwrap();
        let array = Datum::Array(vec![Datum::Null, key.clone()]);
        let at = world
            .tables
            .put("t", [("a", key.clone()), ("b", array.clone())]);
        let row = world
            .tables
            .get("t", std::slice::from_ref(&key), at.unwrap());
        assert!(
            row.unwrap().unwrap().into_values().eq([key, array]),
            "{text}"
        );
    }
}

#[test]
fn text_that_would_be_rounded_or_guessed_at_is_refused() {
    let cases = [
        (decimal(5, 2), "0.001", "too few digits"),
        (decimal(5, 2), "1000", "too few digits"),
        (decimal(5, 2), "1e999999999999", "at most 1000 digits"),
        (
            decimal(5, 2),
            "1e-9223372036854775807",
            "at most 1000 digits",
        ),
        (decimal(5, 2), "1,5", "is written as"),
        (decimal(5, 2), ".-5", "is written as"),
        (decimal(5, 2), "NaN", "is written as"),
        (
            Timestamp,
            "2030-01-02T03:04:05.0000001",
            "finer than a microsecond",
        ),
        (Timestamp, "2030-01-02T03:04:05+02:00", "only a timestamptz"),
        (TimestampTz, "2030-01-02T03:04:05", "needs a Z or an offset"),
        (
            TimestampTz,
            "0001-01-01T00:00:00+01:00",
            "outside the years",
        ),
        (Timestamp, "2030-06-30T23:59:60.5", "leap second"),
        (TimestampTz, "20300630T235960Z", "leap second"),
        (Timestamp, "2030-01-02T03:04[Europe/Paris]", "its offset"),
        (Date, "2030-02-29", "no date"),
        (Date, "01/02/2030", "no date"),
        (Date, "2030-01-02T03:00", "no time of day"),
        (Uuid, "123", "length"),
        (Json, "{a: 1}", "no JSON"),
    ];
    for (column_type, text, expected) in cases {
        let error = Datum::parse(column_type, text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn a_hosts_value_that_does_not_fit_names_the_table_the_column_and_the_key() {
    let ints = ColumnType::Int.array().unwrap();
    let cases = [
        (decimal(3, 1), Decimal::new(125, 2).into()),
        (decimal(3, 1), Decimal::new(i128::MIN, 0).into()),
        (Timestamp, Datum::Timestamp(i64::MIN)),
        (Timestamp, Datum::TimestampTz(0)),
        (Date, Datum::Date(i32::MAX)),
        (Json, Datum::Json("1 2".into())),
        (ints, 1.into()),
        (ints, Datum::Array(vec![1.into(), "x".into()])),
        (ints, Datum::Array(vec![Datum::Array(Vec::new())])),
        (ColumnType::Int, Datum::Array(Vec::new())),
    ];
    for (column_type, value) in cases {
        let version = table("orders", &[("id", ColumnType::String), ("v", column_type)]);
        let error = Row::new(&version, &["k".into(), value])
            .unwrap_err()
            .to_string();
        let expected = r#"a row of table "orders" is invalid: at key ["k"], column "v" has type"#;
        assert!(
            error.starts_with(&format!("{expected} {column_type}, ")),
            "{error}"
        );
    }
}

#[test]
fn digits_of_a_date_are_not_taken_for_a_leap_second() {
    let parsed = Datum::parse(ColumnType::Timestamp, "20300601T030059").unwrap();
    assert_eq!(parsed.to_string(), "2030-06-01T03:00:59");
}
