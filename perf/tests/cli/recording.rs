use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::program::{Folder, run, words};

fn slices(file: &str) -> Vec<Value> {
    let recording: Value = serde_json::from_str(file).unwrap();
    let events = recording["traceEvents"].as_array().unwrap().iter();
    events.filter(|event| event["ph"] == "X").cloned().collect()
}

fn distinct(slices: &[Value], field: &str) -> Vec<String> {
    let values = slices.iter().map(|slice| slice[field].as_str().unwrap());
    BTreeSet::from_iter(values)
        .into_iter()
        .map(str::to_owned)
        .collect()
}

#[test]
fn a_recording_has_every_run_with_its_name_and_group() {
    let folder = Folder::new();
    let line = "--workers 2 --processors 2 --tenants 2 --flood 1 --rate 1000 --duration 50ms --json --trace runs.json";
    // The second replaces the first.
    for _ in 0..2 {
        let report = folder.run(&words(line), b"").json();
        let slices = slices(&folder.read("runs.json"));
        assert!(slices.len() as u64 >= report["runs"].as_u64().unwrap());
        assert_eq!(distinct(&slices, "name"), ["flood", "range 0", "range 1"]);
        assert_eq!(distinct(&slices, "cat"), ["flood", "tenant 1", "tenant 2"]);
    }
}

#[test]
fn a_tenants_name_stays_text_in_a_replays_recording() {
    let folder = Folder::new();
    let line = "replay - --key k --tenant t --ranges 1 --trace runs.json";
    folder.run(&words(line), b"k,t\n1,\"a\"\"}\\\nb\"\n").text();
    let slices = slices(&folder.read("runs.json"));
    assert_eq!(distinct(&slices, "cat"), ["tenant a\"}\\\nb"]);
}

#[test]
fn a_recording_ends_at_its_limit_and_says_so() {
    let folder = Folder::new();
    let line = "--processors 20000 --rate 100 --duration 10ms --trace runs.json --trace-limit 1";
    folder
        .run(&words(line), b"")
        .warns_of("--trace-limit")
        .text();
    let file = folder.read("runs.json");
    assert!(
        (1_000_000..=1 << 20).contains(&file.len()),
        "{}",
        file.len()
    );
    assert!(slices(&file).len() > 5000);
}

#[test]
fn a_recording_overwrites_no_other_file() {
    let (folder, trace) = (Folder::new(), "k\n1\n");
    fs::write(folder.path().join("io.csv"), trace).unwrap();
    for line in ["--trace io.csv", "replay io.csv --key k --trace io.csv"] {
        folder
            .run(&words(line), b"")
            .fails_with("would overwrite io.csv");
        assert_eq!(folder.read("io.csv"), trace);
    }
    let earlier = r#"{"displayTimeUnit":"ns","traceEvents":[]}"#;
    fs::write(folder.path().join("out"), earlier).unwrap();
    for (line, cause) in [
        ("--trace out --hdr ./out", "the same file"),
        ("--trace out --hdr no/such/folder", "--hdr: cannot create"),
    ] {
        folder.run(&words(line), b"").fails_with(cause);
        assert_eq!(folder.read("out"), earlier);
    }
    run("--trace no/such/folder", "").fails_with("--trace: cannot create");
    run("--trace-limit 5", "").fails_with("--trace <FILE>");
}
