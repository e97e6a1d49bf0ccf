//! Real files: shared by mistake, and left behind by a killed process.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::{Value, json};
use turnwheel::changefeed::{
    Error, FileSink, Options, ProgressFile, ResolvedMessage, RowMessage, Sink,
};

use crate::log::Log;
use crate::world::{Feed, World, diff};

const ROWS: i64 = 6000;
/// Set in the child: how many rows it emits before it waits to be killed.
const FUSE: &str = "TURNWHEEL_TEST_ROWS_BEFORE_KILL";
const READY: &str = "waiting to be killed";

#[test]
fn a_second_feed_is_refused_the_files_of_the_first() {
    let world = World::new(&["foo"]);
    let directory = tempfile::tempdir().unwrap();
    let [output, progress] = ["out", "progress"].map(|name| directory.path().join(name));
    let builder = || {
        let builder = world.builder(&["foo"], Options::new());
        builder.progress(ProgressFile::new(&progress))
    };
    let first = builder().build(FileSink::open(&output).unwrap()).unwrap();

    let refusal = builder().build(Log::new()).unwrap_err();
    assert!(matches!(refusal, Error::ProgressStore(_)), "{refusal}");
    let refusal = FileSink::open(&output).unwrap_err().to_string();
    assert!(refusal.contains(output.to_str().unwrap()), "{refusal}");

    drop(first);
    assert!(builder().build(FileSink::open(&output).unwrap()).is_ok());
}

/// Stalls after so many rows.
struct Doomed(FileSink, usize);

impl Sink for Doomed {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        if self.1 == 0 {
            println!("\n{READY}");
            // This returns only if the parent has gone.
            io::stdin().read_exact(&mut [0])?;
        }
        self.1 -= 1;
        self.0.emit_row(message)
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        self.0.emit_resolved(message)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A stepped store is the same in every process. A page's lines overflow the sink's buffer.
fn backfill(directory: &Path, rows_before_stall: usize) {
    let mut world = World::new(&["foo"]);
    let start = world.fill("foo", ROWS);
    let end = world.add_filled("foo", "b").next();
    let options = diff().cursor(start).end_time(end).scan_page_bytes(64 << 10);
    let sink = FileSink::open(directory.join("out")).unwrap();
    let builder = world.builder(&["foo"], options);
    let builder = builder.progress(ProgressFile::new(directory.join("progress")));
    let feed = builder.build(Doomed(sink, rows_before_stall)).unwrap();
    world.finish(&mut Feed::new(feed)).unwrap();
}

#[test]
fn a_process_killed_in_mid_backfill_loses_nothing() {
    if let Ok(rows) = env::var(FUSE) {
        return backfill(Path::new(""), rows.parse().unwrap());
    }
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("out");
    for rows in [1000, 3100, 1000] {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--nocapture", "a_process_killed_in_mid_backfill"])
            .env(FUSE, rows.to_string())
            .current_dir(directory.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let stalled = lines.any(|line| line.unwrap() == READY);
        let refused = FileSink::open(&output).is_err();
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(stalled && refused, "stalled: {stalled}, refused: {refused}");
        assert!(fs::read(&output).unwrap().ends_with(b"\n"));
    }

    // The last run takes the scan up, and does not start it over.
    let before = fs::read_to_string(&output).unwrap().matches('\n').count();
    backfill(directory.path(), usize::MAX);
    let text = fs::read_to_string(&output).unwrap();
    assert!(text.lines().count() - before < ROWS as usize);
    let keys = text.lines().map(|line| {
        let line: Value = line.parse().unwrap();
        let a = line["key"][0].as_i64().unwrap();
        let expected = json!({"after": {"a": a, "b": "d"}, "before": {"a": a}});
        assert_eq!(line["value"], expected);
        a
    });
    assert!(keys.collect::<BTreeSet<_>>().into_iter().eq(0..ROWS));
}

#[cfg(unix)]
#[test]
fn a_file_that_is_truncated_under_the_feed_begins_again_with_a_whole_line() {
    /// Empties the file once, when the sink has written some rows and buffered others.
    struct Rotated(FileSink, std::path::PathBuf, usize);
    impl Sink for Rotated {
        fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
            self.2 += 1;
            if self.2 == 2000 {
                assert_ne!(fs::metadata(&self.1)?.len(), 0);
                fs::write(&self.1, "")?;
            }
            self.0.emit_row(message)
        }

        fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
            self.0.emit_resolved(message)
        }

        fn flush(&mut self) -> io::Result<()> {
            self.0.flush()
        }
    }
    let mut world = World::new(&["foo"]);
    world.fill("foo", 3000);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out");
    let sink = Rotated(FileSink::open(&path).unwrap(), path.clone(), 0);
    let feed = world.builder(&["foo"], Options::new()).build(sink);
    world.catch_up(&mut Feed::new(feed.unwrap()));
    let text = fs::read_to_string(path).unwrap();
    let key = |line: &str| line.parse::<Value>().unwrap()["key"][0].as_i64().unwrap();
    let keys: Vec<i64> = text.lines().map(key).collect();
    assert!(keys[0] > 0 && keys.iter().copied().eq(keys[0]..3000));
}
