use std::fs;

use serde_json::{Value, json};

use crate::program::{Folder, run, words};

const REPLAY: &str = "replay - --key block --time time --size size --ranges 4 --json";

/// 200 rows over 100 keys and 9 seconds, with sizes that add up to 20,100.
fn trace() -> String {
    let rows = (1..=200).map(|row| format!("{},read,{row},{}\n", 50 + row / 21, row % 100 * 1000));
    format!("time,op,size,block\n{}", rows.collect::<String>())
}

fn counts(report: &Value) -> Value {
    json!([
        report["requests"],
        report["delivered"],
        report["bytes"],
        report["trace"]
    ])
}

fn counts_of_trace() -> Value {
    json!([200, 200, 20_100, {
        "keys": 100, "key_order": "numeric", "ranges_used": 4, "busiest_range_requests": 50, "recorded_seconds": 9.0,
    }])
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let plain = trace();
    let (header, rows) = plain.split_once('\n').unwrap();
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{plain}")
            .encode_utf16()
            .flat_map(bytes)
            .collect()
    };
    let quoted = |separator: &str| {
        plain
            .lines()
            .map(|line| format!("\"{}\"\n", line.replace(',', separator)))
            .collect()
    };
    let texts: [String; 18] = [
        plain.clone(),
        plain.replace(',', "\t"),
        plain.replace(',', ";").replace("read", "read, cached"),
        plain.replace(',', " | "),
        quoted("\",\""),
        quoted("\", \""),
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace('\n', ",\n"),
        plain.replace('\n', "\n\n  \n,,,\n"),
        plain.trim_end().to_owned(),
        plain.replace("read", "\"two\nlines\""),
        format!("Block trace, \"disk 1\n\nsize,200 rows\n{plain}"),
        format!("sep=;\n{}", plain.replace(',', ";")),
        format!("{}\n{rows}", header.to_uppercase()),
        format!("# {plain}"),
        format!(
            "{header}\n{}",
            rows.lines().rev().collect::<Vec<_>>().join("\n")
        ),
    ];
    let latin1 = plain
        .bytes()
        .map(|byte| if byte == b'd' { 0xe9 } else { byte })
        .collect();
    let encodings: [Vec<u8>; 3] = [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), latin1];
    for (index, file) in texts
        .map(String::into_bytes)
        .into_iter()
        .chain(encodings)
        .enumerate()
    {
        assert_eq!(
            counts(&run(REPLAY, file).json()),
            counts_of_trace(),
            "variant {index}"
        );
    }
}

#[test]
fn a_named_file_is_read_and_never_overwritten() {
    let folder = Folder::new();
    fs::write(folder.path().join("trace.csv"), trace()).unwrap();
    let line = REPLAY.replace(" - ", " trace.csv ");
    assert_eq!(
        counts(&folder.run(&words(&line), b"").json()),
        counts_of_trace()
    );
    folder
        .run(&words(&format!("{line} --hdr ./trace.csv")), b"")
        .fails_with("would overwrite the trace");
    assert_eq!(folder.read("trace.csv"), trace());
}

#[test]
fn a_paced_replay_sends_nothing_early() {
    let report = run(&format!("{REPLAY} --speed 30 --workers 2"), trace()).json();
    assert_eq!(counts(&report), counts_of_trace());
    assert!(report["seconds"].as_f64().unwrap() >= 0.299);
}

#[test]
fn one_hot_key_overfills_its_mailbox_and_loses_nothing() {
    let file = format!("user\n{}", "alice\n".repeat(20_000));
    let report = run("replay - --key USER --ranges 8 --json", file).json();
    let facts = json!({
        "keys": 1, "key_order": "text", "ranges_used": 1, "busiest_range_requests": 20_000, "recorded_seconds": null,
    });
    assert_eq!(counts(&report), json!([20_000, 20_000, 0, facts]));
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    let long = "x".repeat(2 << 20);
    for (row, cause) in [
        ("soon,read,1,1", r#"column "time" has "soon""#),
        ("NaN,read,1,1", r#"column "time" has "NaN""#),
        ("1,read,-5,1", r#"column "size" has "-5""#),
        ("1,read,4.000,1", r#"column "size" has "4.000""#),
        ("1,read,18446744073709551615,1", "the sizes add up"),
        ("1,read,1,", r#"column "block" is empty"#),
        ("1,read,1,n/a", r#"column "block" has "n/a""#),
        ("1,read,1", "the header has 4 columns, but this row has 3"),
        (
            "1,read,4,096,1",
            "the header has 4 columns, but this row has 5",
        ),
        ("1,read,1,\"1", "a quote is never closed"),
        ("Total,,2,3", "this is a row of totals"),
        (&long, "the row is over 1 MiB long"),
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            let file = format!(
                "Title\ntime,op,size,block\n1,\"a\nb\",1,1\n1,read,1,2\n\n{row}\n1,read,1,3\n"
            );
            run(REPLAY, file.replace('\n', line_end))
                .fails_with(&format!("standard input: line 7: {cause}"));
        }
    }
}

#[test]
fn bad_files_and_flags_are_named() {
    for (line, file, cause) in [
        (
            "replay - --key lba",
            trace().as_str(),
            r#"no column is named "lba"; line 1 has: time, op, size, block"#,
        ),
        (
            "replay - --key a --size c",
            "Title\na;b\n1;2\n",
            r#"no column is named "c"; line 2 has: a, b"#,
        ),
        ("replay - --key a", "a,a\n1,2\n", "more than one column"),
        ("replay - --key a", "", "it is empty"),
        ("replay - --key a", "a,b\n\n", "no rows"),
        ("replay - --key a", "PK\x03\x04\0\0", "not text"),
        (
            "replay missing.csv --key a",
            "",
            "missing.csv: cannot open it",
        ),
        ("replay - --key a --speed 2", "", "--speed needs --time"),
        ("replay - --key a --time t --speed 0", "", "--speed"),
        (
            "replay - --key a --time t --speed 1e-300",
            "a,t\n1,1\n1,2\n",
            "over a week",
        ),
        ("replay - --key a --ranges 0", "", "--ranges"),
    ] {
        run(line, file).fails_with(cause);
    }
}
