//! The layouts of published traces, with made-up rows.

use std::fs;
use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::program::{Folder, run, words};

/// Requests, bytes, keys and seconds.
fn summary(report: &Value) -> Value {
    assert_eq!(report["requests"], report["delivered"]);
    let trace = &report["trace"];
    json!([
        report["delivered"],
        report["bytes"],
        trace["keys"],
        trace["recorded_seconds"]
    ])
}

#[track_caller]
fn replay(flags: &str, file: impl AsRef<[u8]>) -> Value {
    summary(&run(&format!("replay - --ranges 4 --json {flags}"), file).json())
}

#[test]
fn a_row_of_data_is_not_taken_for_the_header() {
    for file in [
        "9,a,7\n9,b,7\n2,c,8\n9,d,7\n",
        "2,a,7\n9,b,7\n9,c,8\n9,d,7\n",
        "9,a,7\n9,b,7\n9,c,8\n9,d,2\n",
        "9,a,7\n9,b,7\n9,c,8\n9,d,7\n",
        "9,a,2\n9,b,7\n2,c,2\n9,d,7\n".replace(',', ";").as_str(),
        "2,a,2\n9,b,7\n9,c,8\n9,d,7\n",
    ] {
        run("replay - --key 2", file).fails_with("--no-header");
        assert_eq!(replay("--key 2 --no-header", file), json!([4, 0, 4, null]));
    }
    run("replay - --key 2", "time,key\n1,5\n2,6\n3,7\n").fails_with("--no-header");
}

#[test]
fn headers_of_numbers_and_names_with_commas_load() {
    for (flags, file) in [
        ("--key 1 --size 2", "0,1,2\n9,a,3\n9,b,4\n"),
        ("--key 0 --size 1", ",0,1\n0,5,3\n1,6,4\n"),
        ("--key 1 --size 2", "time,1,2\n9,5,3\n9,6,4\n"),
        ("--key a,b --size c", "a,b,\"a,b\",c\n1,1,x,3\n1,1,y,4\n"),
        ("--key a,b --size c,d", "a,b;c,d\nx;3\ny;4\n"),
        ("--key a,b --size c", "a,b,c\n1,1,3\n1,2,4\n"),
    ] {
        assert_eq!(replay(flags, file), json!([2, 7, 2, null]), "{file}");
    }
    let line = "replay - --key host --size 2024 --ranges 1 --json";
    let report = run(line, "host,2023,2024\na,1,3\nb,1,4\n")
        .warns_of("--no-header")
        .json();
    assert_eq!(summary(&report), json!([2, 7, 2, null]));
}

#[test]
fn published_layouts_load() {
    for (flags, file, expected) in [
        (
            "--no-header --time 1 --time-unit 100ns --key 5 --size 6",
            "128170000001234567,db,0,Read,8192000,4096,900\n128170000016234568,db,0,Write,512,512,70\n",
            json!([2, 4608, 2, 1.5000001]),
        ),
        (
            "--no-header --time 1 --key 2 --size 4",
            "0,k:1:abcd,8,200,3,get,0\n0,k;2|x,8,50,3,set,60\n2,k:1:abcd,8,200,4,get,0\n",
            json!([3, 450, 2, 2.0]),
        ),
        (
            "--no-header --separator space --time 1 --time-unit ms --key 3 --size 4",
            "1200000 REST.PUT.OBJECT 0a1b2c3d 1000\n  1200500   REST.GET.OBJECT\t12345678 24 0 23 \n",
            json!([2, 1024, 2, 0.5]),
        ),
        (
            "--separator space --time at --key id --size bytes",
            "A title\n  at   id  bytes\n   1    7     10\n   3    8     20\n",
            json!([2, 30, 2, 2.0]),
        ),
        (
            "--no-header --key 1,2 --size 3 --time 5",
            "0,300000,4096,w,0.000000\n1,300000,512,r,0.125000\n0,300000,512,r,0.250000\n",
            json!([3, 5120, 2, 0.25]),
        ),
        (
            "--key lba --time at --time-format %Y%m%d%H%M%S --size sectors --size-unit 512 --count n",
            "at,lba,sectors,n\n20160201164659,1,8,3\n20160201164701,2,1,1\n20160201170000,3,1,0\n",
            json!([4, 12_800, 2, 2.0]),
        ),
        (
            "--no-header --key 2 --time 1",
            "\u{feff}\r\n0,5;a\r\n\r\n2;b\r\n",
            json!([2, 0, 2, 1.5]),
        ),
    ] {
        assert_eq!(replay(flags, file), expected, "{flags}");
    }
}

#[test]
fn a_time_may_span_columns() {
    let blanks = "--no-header --separator space --time 1,2 --key 3";
    for (flags, file) in [
        (blanks, "2016-02-29 23:59:59  a\n2016-03-01 00:00:01  b\n"),
        (
            "--key k --time day,at",
            "at,day,k\n23:59:59,2016-02-29,a\n00:00:01,2016-03-01,b\n",
        ),
    ] {
        assert_eq!(replay(flags, file), json!([2, 0, 2, 2.0]), "{flags}");
    }
    run(&format!("replay - {blanks}"), "2016-02-30 23:59:59 a\n")
        .fails_with(r#"line 1: column "1,2" has "2016-02-30 23:59:59""#);
}

#[test]
fn doubtful_rows_without_a_header_load_with_a_warning() {
    for (flags, file, warning, expected) in [
        (
            "--separator space --key 3 --size 4",
            "1 PUT a 70\n2 DELETE a\n3 PUT b 5\n",
            "1 of 3 rows end before the --size column",
            json!([3, 75, 2, null]),
        ),
        (
            "--key 2",
            "time,key\n1,a\n2,b\n",
            "looks like a header",
            json!([3, 0, 3, null]),
        ),
        (
            "--separator space --key 2",
            "# a comment\n1 a\n",
            "looks like a header",
            json!([2, 0, 1, null]),
        ),
    ] {
        let line = format!("replay - --no-header --ranges 4 --json {flags}");
        assert_eq!(
            summary(&run(&line, file).warns_of(warning).json()),
            expected
        );
    }
}

#[test]
fn a_date_that_is_read_as_a_number_gets_a_warning() {
    for (time, advice) in [
        ("20160201164659", "--time-format %Y%m%d%H%M%S"),
        ("45429.25", "--time-unit 24h"),
    ] {
        let file = format!("k,t\n1,{time}\n");
        run("replay - --key k --time t --ranges 1", file)
            .warns_of(advice)
            .text();
    }
    let days = "k,t\n1,45429.25\n1,45429.75\n";
    assert_eq!(
        replay("--key k --time t --time-unit 24h", days),
        json!([2, 0, 1, 43_200.0])
    );
}

#[test]
fn packed_files_load_whole_or_not_at_all() {
    fn all(mut packer: impl Read) -> Vec<u8> {
        let mut packed = Vec::new();
        packer.read_to_end(&mut packed).unwrap();
        packed
    }
    type Pack = fn(&[u8]) -> Vec<u8>;
    let packers: [(&str, Pack); 3] = [
        ("t.gz", |text| {
            all(flate2::read::GzEncoder::new(text, Default::default()))
        }),
        ("t.bz2", |text| {
            all(bzip2::read::BzEncoder::new(text, Default::default()))
        }),
        ("t.zst", |text| zstd::encode_all(text, 0).unwrap()),
    ];
    for (name, pack) in packers {
        // Parallel packers write several streams, one after another.
        let packed = [pack(b"0,a,10\n1,b,20\n"), pack(b"2,c,30\n")].concat();
        let flags = "--no-header --time 1 --key 2 --size 3";
        let expected = json!([3, 60, 3, 2.0]);
        assert_eq!(replay(flags, &packed), expected, "{name}");

        let folder = Folder::new();
        let line = format!("replay {name} --ranges 4 --json {flags}");
        fs::write(folder.path().join(name), &packed).unwrap();
        assert_eq!(summary(&folder.run(&words(&line), b"").json()), expected);
        fs::write(folder.path().join(name), &packed[..packed.len() - 3]).unwrap();
        (folder.run(&words(&line), b"")).fails_with(&format!("{name}: cannot read it"));
    }
}

#[test]
fn a_trace_beyond_the_memory_limit_spills_and_leaves_no_file() {
    let mut file = b"key,time,size\n".to_vec();
    for row in 0..24_000 {
        writeln!(file, "{},{},2", row % 12_000, row * 7 % 1000).unwrap();
    }
    let line = words("replay - --key key --time time --size size --ranges 4 --max-memory 1 --json");
    let folder = Folder::new();
    let report = folder.run(&line, &file).json();
    assert_eq!(summary(&report), json!([24_000, 48_000, 12_000, 999.0]));
    assert_eq!(report["trace"]["busiest_range_requests"], 6000);

    fs::remove_dir(folder.path().join("tmp")).expect("it is empty");
    if cfg!(unix) {
        folder
            .run(&line, &file)
            .fails_with("set TMPDIR, or raise --max-memory");
    }
}

#[test]
fn what_does_not_fit_the_flags_is_named() {
    for (flags, file, cause) in [
        ("--no-header --key 0", "1,2\n", "numbered from 1 to 2"),
        ("--no-header --key lba", "1,2\n", "numbered from 1 to 2"),
        ("--no-header --key 2", "1 2\n", "--separator space"),
        ("--no-header --key 1", "\n\n", "it is empty"),
        ("--no-header --key 1", "PK\x03\x04\0\0", "not text"),
        (
            "--no-header --key 2",
            "0,5;a\n1,5;b\n",
            "say which with --separator",
        ),
        (
            "--no-header --key 2",
            "Title\n1,a\n2,b\n",
            "line 1: most rows have 2 columns",
        ),
        (
            "--no-header --key 2",
            "1,a\n2,b\n3,4,c\n",
            "line 3: most rows have 2 columns",
        ),
        (
            "--no-header --key 3 --separator space",
            "1 a x\n2 b\n",
            r#"line 2: column "3" is empty"#,
        ),
        ("--no-header --key 2", "Title,\n1,a\n", "remove a title"),
        ("--key a,c", "a,b\n1,2\n", r#"no column is named "c""#),
        (
            "--key a,b",
            "a,b\n1,2\n1,3\n1,n/a\n",
            r#"line 4: column "b" has "n/a""#,
        ),
        (
            "--key a --count b",
            "a,b\n1,-1\n",
            r#"line 2: column "b" has "-1""#,
        ),
        ("--key a --count b", "a,b\n1,1e15\n", "from 0 to 1000000000"),
        ("--key a --count b", "a,b\n1,0\n", "every count is 0"),
        (
            "--key a --size b --size-unit 512",
            "a,b\n1,0x7fffffffffffffff\n",
            "64 bits",
        ),
        (
            "--key a --time b --time-format %F",
            "a,b\n1,5\n",
            "does not fit --time-format",
        ),
        (
            "--key a --time b --time-format %F --time-unit ms",
            "",
            "cannot be used with",
        ),
        ("--key a --time b --time-unit 0ns", "", "--time-unit"),
        ("--key a --size b --size-unit 0", "", "--size-unit"),
        ("--key a --size-unit 512", "", "--size"),
        ("--key a --separator ab", "", "--separator"),
    ] {
        run(&format!("replay - {flags}"), file).fails_with(cause);
    }
}
