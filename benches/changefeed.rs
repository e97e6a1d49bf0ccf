//! Rows per second from a `memstore` backlog, through one `Changefeed`, into a sink that discards.
//!
//! `--against PROGRAM` names another build of this file, such as an earlier release's. The two then
//! take turns, and the ratio of their medians is printed. `--slow-flush` shows what a slow sink
//! costs, and `--transactions` how long one transaction takes to be flushed, by its size.

use std::collections::HashSet;
use std::hint::black_box;
use std::io;
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use turnwheel::changefeed::{
    DirectoryRegistry, InitialScan, Options, ResolvedMessage, RowMessage, Sink,
};
use turnwheel::kv::Timestamp;
use turnwheel::memstore::{MemStore, TableBatch, Tables};
use turnwheel::{Pinning, Scheduler};

#[path = "support/orders.rs"]
mod orders;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS: i64 = 200_000;
const ROUNDS: usize = 5;
const CASES: [&str; 4] = ["json/changes", "avro/changes", "json/scan", "avro/scan"];
/// A slow flush is measured over a longer backlog: this many versions of each row.
const SLOW_VERSIONS: i64 = 15;
const SLOW_FLUSH: Duration = Duration::from_millis(50);
/// Long enough for a new feed to have opened its stream.
const SETTLE: Duration = Duration::from_millis(100);

struct Discard {
    flush: Duration,
    missing: i64,
}

impl Sink for Discard {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        black_box(message);
        self.missing -= 1;
        Ok(())
    }

    fn emit_resolved(&mut self, _: ResolvedMessage<'_>) -> io::Result<()> {
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        thread::sleep(self.flush);
        Ok(())
    }
}

impl Drop for Discard {
    fn drop(&mut self) {
        assert_eq!(self.missing, 0, "rows were lost or repeated");
    }
}

/// Tells when it has flushed every key. It can't count rows, as a reopened stream repeats some.
struct Collect {
    flush: Duration,
    keys: HashSet<Vec<u8>>,
    expected: usize,
    done: Sender<Instant>,
}

impl Sink for Collect {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        self.keys.insert(message.key.to_vec());
        Ok(())
    }

    fn emit_resolved(&mut self, _: ResolvedMessage<'_>) -> io::Result<()> {
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        thread::sleep(self.flush);
        if self.keys.len() == self.expected {
            self.done.send(Instant::now()).unwrap();
        }
        Ok(())
    }
}

fn batch(ids: std::ops::Range<i64>) -> TableBatch {
    ids.fold(TableBatch::new(), |batch, id| {
        let names = orders::COLUMNS.map(|(name, _)| name).into_iter();
        batch.put("orders", names.zip(orders::order(id % ROWS, true)))
    })
}

struct Backlog {
    tables: Tables,
    start: Timestamp,
    end: Timestamp,
    rows: i64,
    _scheduler: Scheduler,
}

impl Backlog {
    fn new(versions: i64) -> Self {
        let scheduler = Scheduler::builder().workers(1).pinning(Pinning::Off);
        let scheduler = scheduler.build().unwrap();
        let tables = Tables::new(MemStore::new(&scheduler.handle()).unwrap());
        let create = TableBatch::new().create("orders", orders::COLUMNS, ["id"]);
        let start = tables.write(create).unwrap();
        for first in (0..ROWS * versions).step_by(1000) {
            tables.write(batch(first..first + 1000)).unwrap();
        }
        Self {
            end: tables.store().close_now(),
            tables,
            start,
            rows: ROWS * versions,
            _scheduler: scheduler,
        }
    }

    fn rows_per_second(&self, case: &str, flush: Duration) -> f64 {
        let schemas = tempfile::tempdir().unwrap();
        let mut options = if case.ends_with("scan") {
            Options::new().initial_scan(InitialScan::Only)
        } else {
            Options::new().cursor(self.start).end_time(self.end.next())
        };
        if case.starts_with("avro") {
            options = options.avro(DirectoryRegistry::open(schemas.path()).unwrap());
        }
        let builder = self.tables.changefeed().watch("orders").options(options);
        let missing = self.rows;
        let began = Instant::now();
        let mut feed = builder.build(Discard { flush, missing }).unwrap();
        feed.run().unwrap();
        self.rows as f64 / began.elapsed().as_secs_f64()
    }

    /// From the start of one write until the sink has flushed all of it.
    fn transaction(&self, rows: i64, flush: Duration) -> Duration {
        let (done, flushed) = mpsc::channel();
        let sink = Collect {
            flush,
            keys: HashSet::new(),
            expected: rows as usize,
            done,
        };
        let options = Options::new().cursor(self.end);
        let builder = self.tables.changefeed().watch("orders").options(options);
        let mut feed = builder.build(sink).unwrap();
        let stop = feed.stop_handle();
        let running = thread::spawn(move || feed.run().unwrap());
        thread::sleep(SETTLE);
        let (batch, began) = (batch(0..rows), Instant::now());
        self.tables.write(batch).unwrap();
        self.tables.store().close_now();
        let took = flushed.recv().unwrap() - began;
        stop.stop();
        running.join().unwrap();
        took
    }
}

/// One rate for each case, from a process of its own.
fn round(program: &str) -> Vec<f64> {
    let output = Command::new(program).arg("--round").output().unwrap();
    assert!(output.status.success(), "{program} failed: {output:?}");
    let rates = String::from_utf8(output.stdout).unwrap();
    rates.lines().map(|rate| rate.parse().unwrap()).collect()
}

fn median(rounds: &[Vec<f64>], case: usize) -> f64 {
    let mut rates: Vec<f64> = rounds.iter().map(|round| round[case]).collect();
    rates.sort_by(f64::total_cmp);
    rates[rates.len() / 2]
}

fn compare(own: &str, other: Option<&str>) {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(round(own));
        theirs.extend(other.map(round));
    }
    for (at, case) in CASES.iter().enumerate() {
        let rate = median(&ours, at);
        print!("{case:14}{rate:>10.0} rows/s");
        if other.is_some() {
            let base = median(&theirs, at);
            print!("  against {base:>9.0}  {:.2}x", rate / base);
        }
        println!();
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().filter(|it| it != "--bench").collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [own] => compare(own, None),
        [own, "--against", other] => compare(own, Some(other)),
        [_, "--round"] => {
            let backlog = Backlog::new(1);
            for case in CASES {
                println!("{}", backlog.rows_per_second(case, Duration::ZERO));
            }
        }
        [_, "--slow-flush"] => {
            let backlog = Backlog::new(SLOW_VERSIONS);
            let [quick, slow] =
                [Duration::ZERO, SLOW_FLUSH].map(|it| backlog.rows_per_second(CASES[0], it));
            let share = 100.0 * slow / quick;
            println!("{quick:.0} rows/s; with a flush of {SLOW_FLUSH:?}, {slow:.0}: {share:.0}%");
        }
        [_, "--transactions"] => {
            for rows in [1000, 4000, 5000, 20_000] {
                let [quick, slow] =
                    [Duration::ZERO, SLOW_FLUSH].map(|it| Backlog::new(0).transaction(rows, it));
                println!(
                    "{rows:>6} rows in {quick:>7.1?}; with a flush of {SLOW_FLUSH:?}, {slow:.1?}"
                );
            }
        }
        _ => eprintln!("usage: changefeed [--against PROGRAM | --slow-flush | --transactions]"),
    }
}
