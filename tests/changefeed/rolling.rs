//! A folder of rolling files.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use turnwheel::changefeed::{Encoder, Options, RollingFileSink, Sink, open_sink};
use turnwheel::kv::Timestamp;

use crate::log::Log;
use crate::messages::{insert, table};
use crate::world::{Feed, World, resolving};

/// The names in the order to read them.
fn names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap().map(|it| it.unwrap().file_name());
    let mut names: Vec<String> = entries.map(|it| it.into_string().unwrap()).collect();
    names.sort();
    names
}

/// A consumer, which reads only what sorts behind the last name that it has read.
#[derive(Default)]
struct Consumer {
    last: String,
    resolved: Option<Timestamp>,
    keys: Vec<i64>,
}

impl Consumer {
    fn read(&mut self, folder: &Path) {
        for name in names(folder) {
            if name <= self.last {
                continue;
            } else if let Some(at) = name.strip_suffix(".RESOLVED") {
                self.resolved = Some(at.parse().unwrap());
            } else {
                assert!(name.ends_with(".ndjson"), "{name}");
                for line in fs::read_to_string(folder.join(&name)).unwrap().lines() {
                    let row: Value = line.parse().unwrap();
                    let updated = row["value"]["updated"].as_str().unwrap().parse().unwrap();
                    assert!(Some(updated) > self.resolved, "{line} follows its marker");
                    self.keys.push(row["key"][0].as_i64().unwrap());
                }
            }
            self.last = name;
        }
    }
}

#[test]
fn names_sort_across_restarts_also_if_the_consumer_removes_what_it_has_read() {
    for removes in [false, true] {
        let directory = tempfile::tempdir().unwrap();
        let folder = directory.path().join("my rows");
        let url = format!(
            "FILE://{}/my%20rows?max_bytes=200",
            directory.path().display()
        );
        let (mut world, progress) = (World::new(&["foo"]), Log::new());
        let mut consumer = Consumer::default();
        for run in 0..3 {
            (0..5).for_each(|row| _ = world.put("foo", 5 * run + row));
            // The wall time gains a digit.
            world
                .store()
                .advance_clock(Duration::from_nanos(10u64.pow(run as u32 + 2)));
            let builder = world
                .builder(&["foo"], resolving().updated(true))
                .progress(progress.clone());
            let mut feed = Feed::new(builder.build(open_sink(&url).unwrap()).unwrap());
            let closed = world.catch_up(&mut feed);
            consumer.read(&folder);
            assert_eq!(consumer.resolved, Some(closed));
            for path in names(&folder).iter().map(|name| folder.join(name)) {
                assert!(path.metadata().unwrap().len() <= 200);
                if removes {
                    fs::remove_file(path).unwrap();
                }
            }
        }
        assert!(consumer.keys.into_iter().eq(0..15));
    }
}

#[test]
fn a_trickle_of_rows_is_cut_by_age() {
    let folder = tempfile::tempdir().unwrap();
    let mut world = World::new(&["foo"]);
    let sink = RollingFileSink::open(folder.path())
        .unwrap()
        .max_age(Duration::from_secs(10));
    let mut feed = Feed::new(world.builder(&["foo"], Options::new()).build(sink).unwrap());
    for second in 0..=30 {
        world.put("foo", second);
        for _ in 0..10 {
            world.stepper.run_until_idle(10_000);
            assert!(feed.poll(world.now).is_pending());
        }
        world.advance(Duration::from_secs(1));
    }
    let text = |name: &String| fs::read_to_string(folder.path().join(name)).unwrap();
    let rows: Vec<usize> = names(folder.path())
        .iter()
        .map(|it| text(it).lines().count())
        .collect();
    assert_eq!(rows, [1, 10, 10, 10]);
}

#[test]
fn unflushed_rows_never_appear_and_a_marker_never_precedes_its_rows() {
    let folder = tempfile::tempdir().unwrap();
    let version = table("foo", &[("a", turnwheel::changefeed::ColumnType::Int)]);
    let mut encoder = Encoder::new(&Options::new()).unwrap();
    let mut sink = RollingFileSink::open(folder.path()).unwrap();
    assert!(
        RollingFileSink::open(folder.path()).is_err(),
        "a second sink got in"
    );
    sink.emit_resolved(encoder.encode_resolved(Timestamp::from_wall(9)).unwrap())
        .unwrap();
    sink.emit_row(encoder.encode_row(insert(&version, &[1.into()])).unwrap())
        .unwrap();
    drop(sink);

    let mut sink = RollingFileSink::open(folder.path()).unwrap();
    let marker = "00000000000000000009.0000000000.RESOLVED";
    assert_eq!(names(folder.path()), [marker]);
    sink.emit_row(encoder.encode_row(insert(&version, &[1.into()])).unwrap())
        .unwrap();
    sink.emit_resolved(encoder.encode_resolved(Timestamp::from_wall(5)).unwrap())
        .unwrap();
    let names = names(folder.path());
    assert!(
        names.len() == 2 && names[0] == marker && names[1].ends_with(".ndjson"),
        "{names:?}"
    );
}

#[test]
fn a_bad_url_is_refused_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let file = |query: &str| format!("file://{}{query}", folder.path().display());
    for (url, expected) in [
        ("file://rows/here".into(), "three slashes"),
        ("/rows".into(), "begins with kafka://"),
        (file("?max_bytes=1MB"), "max_bytes is invalid"),
        (file("?size=1"), "none of max_bytes, max_age_ms"),
        (file("/a#b"), "%23"),
    ] {
        let error = open_sink(&url).err().unwrap().to_string();
        assert!(error.contains(expected), "{url}: {error}");
    }
    assert_eq!(names(folder.path()), [""; 0]);
}
