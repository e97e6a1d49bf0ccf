//! Tests of `examples/changefeed.rs`, which includes this file.

use std::io::{Read, Seek};

use serde_json::{Value, json};

use super::{Playground, TOUR};

const START: &str = r#"{"create": "foo", "key": ["a"], "columns": [{"name": "a", "type": "int"}]}
{"watch": ["foo"]}"#;

/// The messages, and what was written to standard error.
fn play(script: impl AsRef<[u8]>) -> (Vec<Value>, String) {
    let (output, errors) = play_text(script);
    let messages = output.lines().map(|it| it.parse().unwrap());
    (messages.collect(), errors)
}

fn play_text(script: impl AsRef<[u8]>) -> (String, String) {
    let (mut file, mut errors, mut output) = (tempfile::tempfile().unwrap(), vec![], String::new());
    let mut playground = Playground::new(|| file.try_clone().unwrap()).unwrap();
    let outcome = playground.script(script.as_ref(), &mut errors);
    drop(playground);
    let mut errors = String::from_utf8(errors).unwrap();
    match outcome {
        Ok(all_good) => assert_eq!(all_good, errors.is_empty()),
        Err(error) => errors += &error.to_string(),
    }
    file.rewind().unwrap();
    file.read_to_string(&mut output).unwrap();
    (output, errors)
}

#[test]
fn the_tour_prints_its_changes() {
    let rows = [
        (json!(null), json!({"a": 1})),
        (json!({"a": 1}), json!({"a": 1, "b": "d"})),
        (
            json!({"a": 1, "b": "d", "c": null}),
            json!({"a": 1, "b": "d", "c": "u"}),
        ),
        (
            json!({"a": 1, "b": "d", "c": "u"}),
            json!({"a": 1, "c": "u"}),
        ),
        (json!({"a": 1, "c": "u"}), json!(null)),
    ];
    let message = |(before, after)| json!({"topic": "foo", "key": [1], "value": {"before": before, "after": after}});
    assert_eq!(play(TOUR), (rows.map(message).to_vec(), String::new()));
}

#[test]
fn other_ways_to_save_a_script_give_the_same_messages() {
    let windows = format!("\u{feff}{}\r\n", TOUR.replace('\n', "\r\n"));
    let pointed = TOUR.replace(": 1", ": 1.0");
    for script in [windows, pointed, TOUR.replace('\n', " \n\n# a comment\n\t")] {
        assert_eq!(play(script), play(TOUR));
    }
    let utf16 = format!("\u{feff}{TOUR}");
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(
        play(utf16).1,
        "line 1: the input is UTF-16; save it as UTF-8"
    );
}

#[test]
fn a_bad_command_names_its_line_and_the_rest_still_run() {
    let cases = [
        ("put foo 1", "one JSON object on one line"),
        ("[1]", "one JSON object on one line"),
        (r#"{"insert": "foo"}"#, "no command; use one of create,"),
        (r#"{"put": "foo"}"#, r#""row" is missing"#),
        (r#"{"put": "bar", "row": {}}"#, r#"no table "bar""#),
        (r#"{"put": "foo", "row": {}}"#, "can't be null or dropped"),
        (
            r#"{"drop_column": "foo", "name": "a"}"#,
            "can't be null or dropped",
        ),
        // A logical tick ahead of the clock, which stands still while the feed catches up.
        (
            r#"{"watch": ["foo"], "cursor": "5.1", "initial_scan": "yes"}"#,
            "gave up",
        ),
        (r#"{"put": "foo", "row": {"z": 1}}"#, r#"no column "z""#),
        (
            r#"{"put": "foo", "row": {"a": 1.5}}"#,
            "type int, which 1.5 is not",
        ),
        (
            r#"{"put": "foo", "row": {"a": 2.00000000000000001}}"#,
            "type int, which 2.0",
        ),
        (
            r#"{"put": "foo", "row": {"a": 2, "a": 3}}"#,
            r#""a" is given twice"#,
        ),
        (
            r#"{"put": "foo", "row": {"a": 2}, "row": {"a": 3}}"#,
            r#""row" is given twice"#,
        ),
        (
            r#"{"put": "foo", "row": {"a": 2}, "at": 1}"#,
            r#""at" does not belong"#,
        ),
        (r#"{"delete": "foo", "key": [1, 2]}"#, "one value for each"),
        (
            r#"{"add_column": "foo", "name": "b", "type": "text"}"#,
            "use one of int,",
        ),
        (r#"{"drop_column": "foo", "name": "a"}"#, "primary key"),
        (r#"{"watch": ["bar"]}"#, r#"no table "bar""#),
        (
            r#"{"watch": ["foo"], "sink": "ftp://x"}"#,
            "begins with kafka://",
        ),
        (
            r#"{"watch": ["foo"], "format": "avro"}"#,
            r#"needs a "registry""#,
        ),
        #[cfg(all(unix, feature = "schema-registry"))]
        (
            r#"{"watch": ["foo"], "format": "avro", "registry": "FILE://schemas"}"#,
            "three slashes",
        ),
        (
            r#"{"watch": ["foo"], "from": [2], "to": [1]}"#,
            "lies above its end",
        ),
        (
            r#"{"add_column": "foo", "name": "b", "type": "decimal"}"#,
            r#""precision" is missing"#,
        ),
        (
            r#"{"add_column": "foo", "name": "b", "type": "decimal[]", "precision": 2, "scale": 3}"#,
            "a scale at most the precision",
        ),
        (r#"{"watch": []}"#, "watches no table"),
        (
            r#"{"watch": ["foo"], "diff": "yes"}"#,
            r#""diff": invalid type"#,
        ),
        (
            r#"{"watch": ["foo"], "diff": true, "envelope": "row"}"#,
            "envelope=row can't",
        ),
    ];
    for (bad, expected) in cases {
        let (messages, errors) =
            play([START, bad, r#"{"put": "foo", "row": {"a": 1}}"#].join("\n"));
        assert!(
            errors.starts_with("line 3: ") && errors.contains(expected),
            "{bad}: {errors}"
        );
        assert_eq!((messages.len(), errors.lines().count()), (1, 1), "{bad}");
    }
}

#[test]
fn a_late_watch_scans_every_type() {
    let columns = json!([
        {"name": "s", "type": "string"},
        {"name": "f", "type": "float", "default": 2},
        {"name": "t", "type": "bool"},
        {"name": "b", "type": "bytes"},
    ]);
    let script = [
        json!({"create": "t", "key": ["s", "t"], "columns": columns}),
        json!({"put": "t", "row": {"s": "é", "t": true, "b": "AP8="}}),
        json!({"watch": ["t"], "envelope": "row"}),
    ];
    let value = json!({"s": "é", "f": 2.0, "t": true, "b": "AP8="});
    let expected = json!({"topic": "t", "key": ["é", true], "value": value});
    assert_eq!(
        play(script.map(|it| it.to_string()).join("\n")).0,
        [expected]
    );
}

const ORDERS: &str = r#"{"create": "orders", "key": ["id"], "columns": [{"name": "id", "type": "int"}, {"name": "total", "type": "decimal", "precision": 30, "scale": 2}, {"name": "at", "type": "timestamptz"}, {"name": "days", "type": "date[]"}, {"name": "meta", "type": "json"}]}"#;

#[test]
fn the_richer_types_keep_every_digit() {
    let put = r#"{"put": "orders", "row": {"id": 1, "total": "1234567890123456789012345678.9", "at": "2030-01-02 05:04:05.000001+02:00", "days": ["2030-01-02", null], "meta": {"n": 12345678901234567890123, "s": "a b"}}}"#;
    let script = [ORDERS, r#"{"watch": ["orders"], "envelope": "row"}"#, put];
    let expected = r#"{"topic":"orders","key":[1],"value":{"at":"2030-01-02T03:04:05.000001Z","days":["2030-01-02",null],"id":1,"meta":{"n":12345678901234567890123,"s":"a b"},"total":1234567890123456789012345678.90}}"#;
    let (output, errors) = play_text(script.join("\n"));
    assert_eq!((output.trim_end(), &*errors), (expected, ""));
}

#[test]
fn a_value_that_does_not_fit_names_its_table_column_and_key() {
    for (column, value) in [
        ("total", r#""0.001""#),
        ("total", r#""1,50""#),
        ("at", r#""2030-01-02T03:04:05""#),
        ("days", r#"["01/02/2030"]"#),
        ("days", r#""2030-01-02""#),
    ] {
        let put = format!(r#"{{"put": "orders", "row": {{"id": 7, "{column}": {value}}}}}"#);
        let errors = play([ORDERS, &put].join("\n")).1;
        let expected = format!(r#"line 2: table "orders", key [7]: column "{column}" has type "#);
        assert!(errors.starts_with(&expected), "{errors}");
    }
}

#[test]
fn a_watch_follows_its_range_and_columns_through_renames() {
    let script = [
        ORDERS,
        r#"{"watch": ["orders"], "from": [2], "to": [3], "columns": ["total"], "envelope": "debezium"}"#,
        r#"{"rename_column": "orders", "name": "total", "to": "sum"}"#,
        r#"{"rename_table": "orders", "to": "sales"}"#,
        r#"{"put": "sales", "row": {"id": 2, "sum": "5"}}"#,
        r#"{"put": "sales", "row": {"id": 3, "sum": "6"}}"#,
        r#"{"change_column": "sales", "name": "sum", "type": "int"}"#,
        r#"{"metrics": true}"#,
        r#"{"drop_table": "sales"}"#,
    ];
    let (messages, errors) = play(script.join("\n"));
    let brief = |it: &Value| {
        json!([
            it["topic"],
            it["key"],
            it["value"]["op"],
            it["value"]["after"]
        ])
    };
    assert_eq!(
        brief(&messages[0]),
        json!(["orders", {"id": 2}, "c", {"sum": 5.0}])
    );
    assert_eq!(
        brief(&messages[1]),
        json!(["orders", {"id": 2}, "r", {"sum": 5}])
    );
    assert_eq!(messages[2]["metrics"]["rows"], 2);
    assert!(
        errors.starts_with(r#"line 9: table "sales" was dropped"#),
        "{errors}"
    );
}

#[cfg(all(feature = "rolling-files", feature = "schema-registry"))]
#[test]
fn a_sink_has_everything_by_the_end_of_the_input() {
    let directory = tempfile::tempdir().unwrap();
    let [rows, schemas] = ["rows", "schemas"].map(|it| directory.path().join(it));
    let [sink, registry] = [&rows, &schemas].map(|it| format!("file://{}", it.display()));
    let watch = json!({"watch": ["foo"], "sink": sink, "format": "avro", "registry": registry});
    let (messages, errors) =
        play(TOUR.replace(r#"{"watch": ["foo"], "diff": true}"#, &watch.to_string()));
    assert_eq!((messages, errors), (vec![], String::new()));
    let files = rows.read_dir().unwrap().map(|it| it.unwrap().path());
    let text: String = files
        .map(|it| std::fs::read_to_string(it).unwrap())
        .collect();
    assert_eq!(text.matches(r#"{"topic":"foo","key":"AAAA"#).count(), 5);
    assert_eq!(schemas.read_dir().unwrap().count(), 5);
}

#[cfg(feature = "rolling-files")]
#[test]
fn the_commands_of_a_script_share_a_sinks_flush_and_keep_their_order() {
    let directory = tempfile::tempdir().unwrap();
    let sink = format!("file://{}?max_age_ms=600000", directory.path().display());
    let watch = json!({"watch": ["foo"], "sink": sink}).to_string();
    let puts = (0..300)
        .rev()
        .map(|a| json!({"put": "foo", "row": {"a": a}}).to_string());
    let script: Vec<String> = [START.replace(r#"{"watch": ["foo"]}"#, &watch)]
        .into_iter()
        .chain(puts)
        .chain(["# the end\n".into()])
        .collect();
    assert_eq!(play(script.join("\n")), (vec![], String::new()));
    let mut files: Vec<_> = directory
        .path()
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    files.sort();
    assert!(files.len() <= 2, "{files:?}");
    let text: String = files
        .iter()
        .map(|it| std::fs::read_to_string(it).unwrap())
        .collect();
    let keys = text
        .lines()
        .map(|it| it.parse::<Value>().unwrap()["key"][0].as_i64());
    assert!(keys.eq((0..300).rev().map(Some)));
}
