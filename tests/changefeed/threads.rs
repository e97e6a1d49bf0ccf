//! The blocking form, on real workers and real files.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io, thread};

use serde_json::Value;
use turnwheel::changefeed::{
    ColumnType, Error, FileSink, Options, ProgressFile, ResolvedMessage, RowMessage, Sink,
};
use turnwheel::kv::Timestamp;
use turnwheel::memstore::{MemStore, TableBatch, Tables};
use turnwheel::{Context, Events, Pinning, Scheduler};

use crate::log::Log;
use crate::validators::{Truth, validate};
use crate::world::resolving;

/// Runs `test` under a watchdog with one worker, two, and more than there are CPUs.
fn on_real_workers(test: fn(Tables)) {
    for workers in [1, 2, thread::available_parallelism().unwrap().get() + 1] {
        let (finished, watchdog) = mpsc::channel();
        thread::spawn(move || {
            let scheduler = Scheduler::builder().workers(workers).pinning(Pinning::Off);
            let scheduler = scheduler.build().unwrap();
            let tables = Tables::new(MemStore::new(&scheduler.handle()).unwrap());
            let create = TableBatch::new().create("foo", [("a", ColumnType::Int)], ["a"]);
            tables.write(create).unwrap();
            test(tables);
            finished.send(()).unwrap();
        });
        let outcome = watchdog.recv_timeout(Duration::from_secs(120));
        assert_eq!(outcome, Ok(()), "with {workers} workers");
    }
}

/// Passes messages on, and tells the test of each resolved timestamp.
struct Telling<S>(S, mpsc::Sender<Timestamp>);

impl<S: Sink> Sink for Telling<S> {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        self.0.emit_row(message)
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        self.1.send(message.resolved).unwrap();
        self.0.emit_resolved(message)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Runs a feed beside `work`, and stops it when it has resolved all of that.
fn run_beside(
    tables: &Tables,
    builder: turnwheel::changefeed::Builder,
    sink: impl Sink,
    work: impl FnOnce(),
) -> Timestamp {
    let (tell, told) = mpsc::channel();
    let mut feed = builder.watch("foo").build(Telling(sink, tell)).unwrap();
    let stop = feed.stop_handle();
    let running = thread::spawn(move || feed.run().map(|()| feed.resolved()));
    work();
    let closed = tables.store().close_now();
    told.iter().find(|resolved| *resolved == closed);
    stop.stop();
    assert_eq!(running.join().unwrap().unwrap(), Some(closed));
    closed
}

#[test]
fn the_validators_hold_while_a_writer_races_the_feed() {
    on_real_workers(|tables| {
        let mut truth = Truth::new(&tables, &["foo"]);
        truth.initial_scan = false;
        let log = Log::partitioned(2);
        let options = resolving().diff(true).cursor(truth.start);
        let builder = tables.changefeed().options(options).progress(log.clone());
        let end = run_beside(&tables, builder, log.clone(), || {
            for step in 0..200_i64 {
                let (batch, key) = (TableBatch::new(), [(step % 7).into()]);
                let batch = match step % 40 {
                    9 => batch.add_column("foo", &format!("c{step}"), ColumnType::Int, step),
                    19 => batch.swap_index("foo"),
                    4 | 24 => batch.delete("foo", key.clone()),
                    _ => batch.put("foo", [("a", key[0].clone())]),
                };
                truth.moments.insert((tables.write(batch).unwrap(), "foo"));
                if step % 30 == 0 {
                    tables
                        .store()
                        .split(tables.store_key("foo", &key).unwrap())
                        .unwrap();
                }
                tables.store().close_now();
            }
        });
        assert_eq!(validate(&log.state().durable, 2, &truth, end), Ok(()));
    });
}

#[test]
fn a_stopped_feed_resumes_into_the_same_file() {
    on_real_workers(|tables| {
        let directory = tempfile::tempdir().unwrap();
        let [output, progress] = ["out", "progress"].map(|name| directory.path().join(name));
        let put = |a: i64| _ = tables.put("foo", [("a", a.into())]).unwrap();
        for round in 0..3 {
            put(2 * round);
            let builder = tables.changefeed().options(resolving());
            let builder = builder.progress(ProgressFile::new(&progress));
            run_beside(&tables, builder, FileSink::open(&output).unwrap(), || {
                put(2 * round + 1)
            });
        }
        let text = fs::read_to_string(output).unwrap();
        let lines = text.lines().map(|line| line.parse::<Value>().unwrap());
        let keys: BTreeSet<i64> = lines.filter_map(|line| line["key"][0].as_i64()).collect();
        assert!(keys.into_iter().eq(0..6), "{text}");
    });
}

#[test]
fn run_is_refused_inside_a_run_and_the_feed_is_unharmed() {
    let scheduler = Scheduler::builder().workers(1).pinning(Pinning::Off);
    let scheduler = scheduler.build().unwrap();
    let (handle, log) = (scheduler.handle(), Log::new());
    let tables = Tables::new(MemStore::new(&handle).unwrap());
    let create = TableBatch::new().create("foo", [("a", ColumnType::Int)], ["a"]);
    let options = Options::new().cursor(tables.write(create).unwrap());
    tables.put("foo", [("a", 1.into())]).unwrap();
    let options = options.end_time(tables.store().close_now().next());
    let builder = tables.changefeed().watch("foo").options(options);
    let (mut feed, (answer, answers)) = (builder.build(log.clone()).ok(), mpsc::channel());
    let id = handle.register(move |_: Events, _: &mut Context<'_>| {
        if let Some(mut feed) = feed.take() {
            answer.send((feed.run(), feed)).unwrap();
        }
        Events::empty()
    });
    handle.schedule(id.unwrap(), Events::QUEUED_DATA).unwrap();
    let (refusal, mut feed) = answers.recv_timeout(Duration::from_secs(120)).unwrap();
    assert!(matches!(refusal, Err(Error::WouldDeadlock)), "{refusal:?}");
    feed.run().unwrap();
    assert_eq!(log.take_names(), ["foo[1]"]);
}

#[test]
fn run_returns_a_permanent_error() {
    on_real_workers(|tables| {
        let start = tables.store().now();
        tables
            .store()
            .gc(tables.put("foo", [("a", 1.into())]).unwrap())
            .unwrap();
        let builder = tables
            .changefeed()
            .watch("foo")
            .options(Options::new().cursor(start));
        let outcome = builder.build(Log::new()).unwrap().run();
        assert!(matches!(outcome, Err(Error::Feed { .. })), "{outcome:?}");
    });
}
