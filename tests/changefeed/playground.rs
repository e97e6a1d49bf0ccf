//! Tests of `examples/changefeed.rs`, which includes this file.

use std::io::{Read, Seek};

use serde_json::{Value, json};

use super::{Playground, TOUR};

const START: &str = r#"{"create": "foo", "key": ["a"], "columns": [{"name": "a", "type": "int"}]}
{"watch": ["foo"]}"#;

/// The messages, and what was written to standard error.
fn play(script: impl AsRef<[u8]>) -> (Vec<Value>, String) {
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
    (
        output.lines().map(|it| it.parse().unwrap()).collect(),
        errors,
    )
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
