//! Seeded histories with faults, checked by the validators once the faults have ended.
//!
//! `TURNWHEEL_SEEDS` sets how many seeds run, and `TURNWHEEL_FIRST_SEED` the first.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use turnwheel::changefeed::{
    ColumnType, Datum, Error, InitialScan, Options, SchemaChangeEvents, SchemaChangePolicy, Target,
};
use turnwheel::kv::{HostError, Timestamp};
use turnwheel::memstore::{self, Cleanup, TableBatch, TableError, TableTxn};
use turnwheel::rangefeed::{self, Hub};

use crate::log::{Entry, Log};
use crate::seeds::for_each_seed;
use crate::validators::{Truth, validate};
use crate::world::{Feed, World};

/// `filtered` is watched with a predicate and a projection.
const TABLES: [&str; 3] = ["left", "right", "filtered"];
const KEYS: i64 = 8;
const STEPS: usize = 400;
const PARTITIONS: usize = 2;

/// How often each kind of event happened.
type Coverage = BTreeMap<&'static str, usize>;

struct Shard {
    targets: Vec<Target>,
    log: Log,
    feed: Option<Feed>,
}

struct Simulation<'a> {
    rng: Rng,
    world: World,
    truth: Truth,
    options: Options,
    policy: SchemaChangePolicy,
    every_column: bool,
    shards: Vec<Shard>,
    txns: Vec<(TableTxn, Vec<&'static str>)>,
    columns_added: usize,
    coverage: &'a mut Coverage,
}

/// Whether a write went through; a conflict with a transaction is the only excuse.
fn accepted<T>(result: Result<T, TableError>) -> Option<T> {
    match result {
        Err(TableError::Store(memstore::Error::WriteConflict { .. })) => None,
        Err(TableError::IndexReplaced { .. }) => None,
        other => Some(other.unwrap()),
    }
}

fn targets(shard: u32, shards: u32) -> Vec<Target> {
    let [left, right, filtered] = TABLES.map(|it| Target::table(it).shard(shard, shards));
    let even = filtered.predicate(|row| matches!(row.get("v"), Some(Datum::Int(v)) if v % 2 == 0));
    vec![left, right, even.columns(["id", "v"])]
}

impl<'a> Simulation<'a> {
    fn new(seed: u64, coverage: &'a mut Coverage) -> Self {
        use SchemaChangePolicy::{Backfill, NoBackfill, Stop};
        let mut rng = Rng::with_seed(seed);
        let hub = Hub::builder()
            .buffer_capacity(rng.choice([4, 16, 4096]).unwrap())
            .scan_page_bytes(rng.choice([1, 4096]).unwrap());
        let world = World::seeded(seed, hub);
        for table in TABLES {
            let columns = ["id", "group", "v"].map(|name| (name, ColumnType::Int));
            world.write(TableBatch::new().create(table, columns, ["id"]));
        }
        let policy = rng.choice([Backfill, Backfill, NoBackfill, Stop]).unwrap();
        let shards = rng.u32(1..=2);
        let shards = (0..shards).map(|shard| Shard {
            targets: targets(shard, shards),
            log: Log::partitioned(PARTITIONS),
            feed: None,
        });
        let mut simulation = Self {
            truth: Truth::new(&world.tables, &TABLES),
            every_column: rng.bool(),
            shards: shards.collect(),
            options: Options::new(),
            txns: Vec::new(),
            columns_added: 0,
            rng,
            world,
            policy,
            coverage,
        };
        (0..12).for_each(|_| simulation.write());
        simulation.choose_options();
        simulation
    }

    fn choose_options(&mut self) {
        let (truth, rng) = (&mut self.truth, &mut self.rng);
        truth.start = self.world.store().now();
        (truth.initial_scan, truth.diff) = (rng.u8(..4) > 0, rng.u8(..4) > 0);
        let backfills = self.policy == SchemaChangePolicy::Backfill;
        truth.stable_columns = (!backfills).then_some(&["id", "group", "v"]);
        truth.view = |topic, mut row| {
            if topic == "filtered" {
                row["v"].as_i64().filter(|v| v % 2 == 0)?;
                row.retain(|name, _| name == "id" || name == "v");
            }
            Some(row)
        };
        let scans = [InitialScan::No, InitialScan::Yes];
        let events = [
            SchemaChangeEvents::Default,
            SchemaChangeEvents::ColumnChanges,
        ];
        self.options = Options::new()
            .cursor(truth.start)
            .initial_scan(scans[usize::from(truth.initial_scan)])
            .diff(truth.diff)
            .updated(true)
            .resolved(Duration::from_nanos(rng.choice([0, 0, 20]).unwrap()))
            .schema_change_policy(self.policy)
            .schema_change_events(events[usize::from(self.every_column)])
            .backfill_on_key_change(true)
            .scan_page_bytes(rng.choice([1, 150, 4096]).unwrap());
    }

    fn saw(&mut self, what: &'static str) {
        *self.coverage.entry(what).or_default() += 1;
    }

    fn table(&mut self) -> &'static str {
        self.rng.choice(TABLES).unwrap()
    }

    fn key_length(&self, table: &str) -> usize {
        let version = self.world.tables.version(table, Timestamp::MAX).unwrap();
        version.key_columns().len()
    }

    fn key(&mut self, length: usize) -> Vec<Datum> {
        let id = self.rng.i64(0..KEYS);
        [id, id % 3].map(Datum::from)[..length].to_vec()
    }

    fn row(&mut self) -> Vec<(String, Datum)> {
        let values = self.key(2).into_iter().chain([self.rng.i64(0..100).into()]);
        ["id", "group", "v"]
            .map(String::from)
            .into_iter()
            .zip(values)
            .collect()
    }

    fn added_column(&mut self, table: &str) -> Option<String> {
        let version = self.world.tables.version(table, Timestamp::MAX).unwrap();
        let column = self.rng.choice(&version.columns()[3..]);
        column.map(|column| column.name().to_owned())
    }

    fn write(&mut self) {
        let table = self.table();
        let written = if self.rng.u8(..4) == 0 {
            let key = self.key(self.key_length(table));
            self.world.tables.delete(table, key)
        } else {
            let mut row = self.row();
            let value = Datum::from(self.rng.bool().then_some("set"));
            row.extend(self.added_column(table).map(|column| (column, value)));
            self.world.tables.put(table, row)
        };
        self.truth
            .moments
            .extend(accepted(written).map(|at| (at, table)));
    }

    fn transact(&mut self) {
        if self.txns.is_empty() || (self.txns.len() < 3 && self.rng.u8(..4) == 0) {
            self.txns.push((self.world.tables.begin(), Vec::new()));
        }
        let (mut txn, mut written) = self.txns.swap_remove(self.rng.usize(..self.txns.len()));
        let table = self.table();
        let result = match self.rng.u8(..10) {
            0 => return self.saw("abort"),
            1..=3 => return self.commit(txn, written),
            4 => txn.delete(table, self.key(self.key_length(table))),
            _ => txn.put(table, self.row()),
        };
        written.extend(accepted(result).map(|()| table));
        self.txns.push((txn, written));
    }

    fn commit(&mut self, txn: TableTxn, written: Vec<&'static str>) {
        let cleanups = [
            Cleanup::Now,
            Cleanup::Now,
            Cleanup::Deferred,
            Cleanup::Lagging,
        ];
        if let Some(at) = accepted(txn.commit_with(self.rng.choice(cleanups).unwrap())) {
            self.truth
                .moments
                .extend(written.into_iter().map(|it| (at, it)));
            self.saw("commit");
        }
    }

    /// Changes one or two tables at one timestamp, sometimes with writes at that very timestamp.
    fn alter(&mut self) {
        let mut tables = TABLES;
        self.rng.shuffle(&mut tables);
        let (mut batch, mut noisy, mut rekeyed) = (TableBatch::new(), Vec::new(), Vec::new());
        for table in tables.into_iter().take(self.rng.usize(1..=2)) {
            self.columns_added += 1;
            let new = format!("c{}", self.columns_added);
            let add =
                |it: TableBatch, default| it.add_column(table, &new, ColumnType::String, default);
            let (mut key_length, column_event);
            key_length = self.key_length(table);
            (batch, column_event) = match (self.rng.u8(..7), self.added_column(table)) {
                (0, _) => (add(batch, None), self.every_column),
                (1 | 2, _) => (batch.swap_index(table), false),
                (3, _) => {
                    key_length = 3 - key_length;
                    rekeyed.push(table);
                    let key = ["id", "group"].into_iter().take(key_length);
                    (batch.change_key(table, key), false)
                }
                (4, _) => (add(batch.swap_index(table), Some("d")), true),
                (5, Some(column)) => (batch.drop_column(table, &column), true),
                _ => (add(batch, Some("d")), true),
            };
            let writes = self.rng.u8(..3) == 0;
            if writes {
                batch = batch
                    .put(table, self.row())
                    .delete(table, self.key(key_length));
            }
            let backfill = column_event && self.policy == SchemaChangePolicy::Backfill;
            noisy.extend((writes || backfill || rekeyed.contains(&table)).then_some(table));
        }
        if let Some(at) = accepted(self.world.tables.write(batch)) {
            self.truth
                .moments
                .extend(noisy.into_iter().map(|it| (at, it)));
            self.truth
                .key_changes
                .extend(rekeyed.into_iter().map(|it| (at, it)));
            self.saw("schema change");
        }
    }

    fn disturb_host(&mut self) {
        let (table, store) = (self.table(), self.world.store().clone());
        let span = self.world.span(table);
        match self.rng.u8(..8) {
            0..=2 => {
                let key = self.key(self.key_length(table));
                store
                    .split(self.world.tables.store_key(table, &key).unwrap())
                    .unwrap();
            }
            3 => {
                if let Some(range) = store.ranges(&span).get(1) {
                    store.merge(range.start()).unwrap();
                    self.saw("merge");
                }
            }
            4 => store.stop_rangefeeds(&span, rangefeed::Error::ReplicaRemoved),
            5 => {
                let faults = [
                    rangefeed::Error::Unavailable,
                    rangefeed::Error::Host(HostError::new("a bad disk")),
                ];
                self.world
                    .host
                    .probe()
                    .scan_faults
                    .extend(self.rng.choice(faults));
            }
            _ => store.resolve_intents(),
        }
    }

    fn crash(&mut self, shard: usize) {
        let Shard { feed, log, .. } = &mut self.shards[shard];
        let progress = log.state().progress.clone().unwrap_or_default();
        let scanning = String::from_utf8(progress).unwrap().contains("next_key");
        *feed = None;
        log.crash(|unflushed| self.rng.usize(..=unflushed));
        self.saw(if scanning {
            "restart in a scan"
        } else {
            "restart"
        });
    }

    fn restarted(&mut self, shard: usize) -> Feed {
        let Shard { feed, log, targets } = &mut self.shards[shard];
        let start = || self.world.feed(targets, self.options.clone(), log);
        feed.take().unwrap_or_else(start)
    }

    fn failed(&mut self, shard: usize, error: Error) {
        match error {
            Error::Sink(_) => self.saw("sink fault"),
            Error::ProgressStore(_) => self.saw("progress fault"),
            Error::SchemaChange { at, .. } if self.policy == SchemaChangePolicy::Stop => {
                for (_, entry) in &self.shards[shard].log.state().durable {
                    let (Entry::Resolved(seen)
                    | Entry::Row(crate::log::Message { updated: seen, .. })) = entry;
                    assert!(*seen < at, "{entry:?} passed the stop at {at}");
                }
                self.saw("stop");
            }
            other => panic!("{other}"),
        }
        self.crash(shard);
    }

    fn step(&mut self) {
        let shard = self.rng.usize(..self.shards.len());
        match self.rng.u8(..100) {
            0..12 => self.write(),
            12..22 => self.transact(),
            22..25 => self.alter(),
            25..29 => self.disturb_host(),
            29..37 => _ = self.world.store().close_now(),
            37..39 => {
                let horizon = (self.rng.u8(..3) == 0).then(|| self.world.store().now());
                self.world.host.set_horizon(horizon);
            }
            39 => self.crash(shard),
            40 | 41 => {
                let mut log = self.shards[shard].log.state();
                (log.fuse, log.fail_late) = (Some(self.rng.usize(..20)), self.rng.bool());
            }
            42..48 => self
                .world
                .advance(Duration::from_millis(self.rng.u64(..1500))),
            48..50 => _ = self.world.store().advance_clock(Duration::from_secs(11)),
            _ => {
                self.world.stepper.run_until_idle(self.rng.usize(..30));
                let mut feed = self.restarted(shard);
                match feed.poll(self.world.now) {
                    Poll::Pending => self.shards[shard].feed = Some(feed),
                    Poll::Ready(result) => self.failed(shard, result.unwrap_err()),
                }
            }
        }
    }

    /// Ends the faults. The running feeds must reach the present, then resume to an end time.
    fn converge(&mut self) -> Timestamp {
        for (txn, written) in std::mem::take(&mut self.txns) {
            self.commit(txn, written);
        }
        self.world.store().resolve_intents();
        self.world.host.set_horizon(None);
        let end = self.world.store().close_now();
        for shard in 0..self.shards.len() {
            self.shards[shard].log.state().fuse = None;
            loop {
                let mut feed = self.restarted(shard);
                match self.world.settle(&mut feed) {
                    Poll::Pending => break assert_eq!(feed.inner.resolved(), Some(end)),
                    Poll::Ready(result) => self.failed(shard, result.unwrap_err()),
                }
            }
            let Shard { log, targets, .. } = &self.shards[shard];
            let options = self.options.clone().end_time(end.next());
            let mut feed = self.world.feed(targets, options, log);
            assert!(matches!(self.world.settle(&mut feed), Poll::Ready(Ok(()))));
        }
        end
    }

    /// Returns the partitions of all shards, as if they were one sink's.
    fn run(mut self) -> Vec<(usize, Entry)> {
        (0..STEPS).for_each(|_| self.step());
        let end = self.converge();
        let mut log = Vec::new();
        for (at, shard) in self.shards.iter().enumerate() {
            let entries = std::mem::take(&mut shard.log.state().durable).into_iter();
            log.extend(entries.map(|(partition, entry)| (at * PARTITIONS + partition, entry)));
        }
        let partitions = self.shards.len() * PARTITIONS;
        validate(&log, partitions, &self.truth, end).unwrap();
        log
    }
}

#[test]
fn the_validators_hold_in_random_histories() {
    let mut coverage = Coverage::new();
    let count = for_each_seed(50, |seed| _ = Simulation::new(seed, &mut coverage).run());
    println!("{coverage:?}");
    assert!(
        count < 50 || coverage.len() == 9,
        "something never happened"
    );
}

/// An overdue resolved message once overtook the flush of another table's later row.
#[test]
fn a_seed_that_once_failed_passes() {
    Simulation::new(160, &mut Coverage::new()).run();
}

#[test]
fn a_seed_gives_the_same_messages_each_time() {
    for seed in 0..3 {
        let run = || Simulation::new(seed, &mut Coverage::new()).run();
        assert_eq!(run(), run());
    }
}
