//! A table and its changefeed, while the nodes that run the feed come and go.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use turnwheel::changefeed::{ResolvedMessage, RowMessage, SchemaRegistry, Sink};
use turnwheel::kv::Timestamp;

use super::faults::Faults;
use super::turns::Turns;
use super::world::World;
use super::{FAULTY_MS, RANGES, RECOVERY_MS, seeds};
use crate::changefeeds::{self, Destinations, Supervisor};
use crate::load::webhook::Deliveries;
use crate::system::{Batch, Failure, Session, Threads, prefix, write_lines};

const CREATE: &str =
    r#"{"create":"t","key":["k"],"columns":[{"name":"k","type":"int"},{"name":"v","type":"int"}]}"#;
const WATCH: &str = r#"{"watch":["t"],"sink":"s","diff":true,"updated":true,"resolved":true,"key_in_value":true,"schema_change_policy":"nobackfill"}"#;
const KEYS: u64 = 6;

#[derive(Default)]
struct Outside {
    deliveries: Deliveries,
    /// Each row's key and timestamp.
    acknowledged: Vec<(u64, Timestamp)>,
    /// The starts of nodes that have delivered something.
    senders: BTreeSet<u64>,
    sink_is_down: bool,
}

/// One start of a node, as a sink. What it has not flushed dies with it.
#[derive(Clone)]
struct Consumer {
    outside: Arc<Mutex<Outside>>,
    incarnation: u64,
    unflushed: Vec<Value>,
}

impl Destinations for Consumer {
    fn check(&self, _: &str, _: Option<&str>) -> Result<(), String> {
        Ok(())
    }

    fn is_exclusive(&self, _: &str) -> bool {
        false
    }

    fn sink(&self, _: &str) -> io::Result<Box<dyn Sink>> {
        Ok(Box::new(self.clone()))
    }

    fn registry(&self, _: &str) -> io::Result<Box<dyn SchemaRegistry>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Sink for Consumer {
    fn emit_row(&mut self, message: RowMessage<'_>) -> io::Result<()> {
        self.unflushed
            .push(serde_json::from_slice(message.value.unwrap())?);
        // Half of them send at once, so that a takeover repeats rows.
        match self.incarnation % 2 {
            0 => self.flush(),
            _ => Ok(()),
        }
    }

    fn emit_resolved(&mut self, message: ResolvedMessage<'_>) -> io::Result<()> {
        self.unflushed.push(serde_json::from_slice(message.value)?);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut outside = self.outside.lock();
        if outside.sink_is_down {
            return Err(io::ErrorKind::TimedOut.into());
        }
        for message in self.unflushed.drain(..) {
            outside.deliveries.add(message);
            outside.senders.insert(self.incarnation);
        }
        Ok(())
    }
}

struct Process {
    turns: Arc<Turns>,
    session: Session,
    consumer: Arc<Consumer>,
    _supervisor: Supervisor,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.turns.kill();
    }
}

struct Cluster {
    processes: Vec<Option<Process>>,
    world: World,
    outside: Arc<Mutex<Outside>>,
    next_value: u64,
    /// For the nodes that start from now on.
    keep_history: Duration,
    /// Each request in progress holds a reference.
    requests: Arc<()>,
}

impl Cluster {
    /// The nodes keep a second of history. Node 0 runs the feed.
    fn with_feed(seed: u64) -> Self {
        let mut this = Self {
            processes: (0..3).map(|_| None).collect(),
            world: World::new(seed, 3, RANGES),
            outside: Arc::default(),
            next_value: 0,
            keep_history: Duration::from_secs(1),
            requests: Arc::default(),
        };
        this.run_until("settled", RECOVERY_MS, |it| it.world.is_settled());
        this.write(0, CREATE).unwrap();
        let create = |session: &Session, sinks: &Consumer| {
            changefeeds::create(session, sinks, "feed", &WATCH.into())
        };
        this.call(0, create).unwrap();
        this
    }

    fn step(&mut self) {
        self.world.step();
        assert_eq!(self.world.panic(), None);
        for (node, process) in self.processes.iter_mut().enumerate() {
            let host = self.world.host(node);
            process.take_if(|it| host.is_none_or(|host| !Arc::ptr_eq(host, &it.session.host)));
            let Some(host) = host.filter(|_| !self.world.machines[node].is_paused) else {
                continue;
            };
            let process = process.get_or_insert_with(|| {
                let turns = Turns::new();
                turns.step(self.world.now);
                let session = Session {
                    host: Arc::clone(host),
                    threads: turns.clone(),
                };
                let consumer = Arc::new(Consumer {
                    outside: Arc::clone(&self.outside),
                    incarnation: host.incarnation,
                    unflushed: Vec::new(),
                });
                let keep = Some(self.keep_history);
                Process {
                    _supervisor: Supervisor::start(session.clone(), consumer.clone(), keep)
                        .unwrap(),
                    turns,
                    session,
                    consumer,
                }
            });
            process.turns.step(self.world.now);
        }
    }

    #[track_caller]
    fn run_until(&mut self, goal: &str, within_ms: u64, is_reached: impl Fn(&Self) -> bool) {
        let deadline = self.world.now + within_ms;
        while !is_reached(self) {
            assert!(self.world.now < deadline, "never {goal}: {}", self.world);
            self.step();
        }
    }

    fn run_for(&mut self, ms: u64) {
        let end = self.world.now + ms;
        self.run_until("the time", 2 * ms, |it| it.world.now >= end);
    }

    /// Begins a request, if the node is up.
    fn begin(&self, node: usize, request: impl FnOnce(&Session, &Consumer) + Send + 'static) {
        if let Some(process) = &self.processes[node] {
            let (session, consumer) = (process.session.clone(), Arc::clone(&process.consumer));
            let in_progress = Arc::clone(&self.requests);
            let body = Box::new(move || {
                request(&session, &consumer);
                drop(in_progress);
            });
            process.turns.spawn("request", body).unwrap();
        }
    }

    fn call<T: Send + 'static>(
        &mut self,
        node: usize,
        request: impl FnOnce(&Session, &Consumer) -> T + Send + 'static,
    ) -> T {
        let answer = Arc::new(Mutex::new(None));
        let slot = Arc::clone(&answer);
        self.begin(node, move |session, sinks| {
            let outcome = request(session, sinks);
            *slot.lock() = Some(outcome);
        });
        self.run_until("answered", RECOVERY_MS, |_| answer.lock().is_some());
        answer.lock().take().unwrap()
    }

    fn write(&mut self, node: usize, line: &'static str) -> Result<Timestamp, Failure> {
        self.call(node, move |session, _| write_lines(session, &line.into()))
    }

    fn begin_write(&mut self, node: usize) {
        self.next_value += 1;
        let (key, value) = (self.world.random.u64(..KEYS), self.next_value);
        let line = match self.world.random.u8(..20) {
            0 => {
                json!({"add_column": "t", "name": format!("c{value}"), "type": "int", "default": value})
            }
            1 => {
                json!({"change_column": "t", "name": "v", "type": if value % 2 == 0 { "int" } else { "float" }})
            }
            2..5 => json!({"delete": "t", "key": [key]}),
            _ => json!({"put": "t", "row": {"k": key, "v": value}}),
        };
        self.begin(node, move |session, consumer| {
            match write_lines(session, &line.to_string().into()) {
                Ok(at) if line["name"].is_null() => {
                    consumer.outside.lock().acknowledged.push((key, at))
                }
                Ok(_) | Err(Failure::Unavailable(_)) => {}
                Err(failure) => panic!("{line}: {failure}"),
            }
        });
    }

    /// Writes a last row through `node`, and checks all that came up to it.
    #[track_caller]
    fn check_deliveries(&mut self, node: usize, within_ms: u64) {
        let deadline = self.world.now + within_ms;
        let last = self.write(node, r#"{"put":"t","row":{"k":0}}"#).unwrap();
        let has_come = |it: &Self| it.outside.lock().deliveries.resolved >= last;
        self.run_until("fed", deadline - self.world.now, has_come);
        let Outside {
            deliveries,
            acknowledged,
            ..
        } = &*self.outside.lock();
        assert_eq!(deliveries.faults, [""; 0]);
        for &(key, at) in acknowledged
            .iter()
            .filter(|it| it.1 <= last)
            .chain([&(0, last)])
        {
            assert!(deliveries.has(key, at), "row {key} at {at} is missing");
        }
        // This also finds a gap where the write's answer was lost.
        let changes = Vec::from_iter(&deliveries.changes);
        for pair in changes.windows(2).filter(|pair| pair[0].0.0 == pair[1].0.0) {
            let (earlier, later) = (&pair[0].1["after"], &pair[1].1["before"]);
            assert_eq!(earlier["v"].as_f64(), later["v"].as_f64(), "{pair:?}");
        }
    }

    /// The numbers of stored versions of rows, on each node.
    fn row_versions(&self) -> Vec<usize> {
        let rows = prefix("/table/");
        let start = (&rows.start()[..], Timestamp::ZERO);
        let hosts = self.world.hosts();
        hosts
            .map(|it| it.system.store.versions(start, rows.end()).count())
            .collect()
    }
}

/// Returns what was delivered, and by how many starts of nodes.
fn run_with_faults(seed: u64, faulty_ms: u64) -> (Deliveries, usize) {
    let (mut cluster, mut faults) = (Cluster::with_feed(seed), Faults::default());
    while cluster.world.now < faulty_ms {
        faults.step(&mut cluster.world);
        cluster.step();
        if cluster.world.random.u8(..20) == 0 {
            let node = cluster.world.any_node();
            cluster.begin_write(node);
        }
    }
    faults.end(&mut cluster.world);
    cluster.run_until("settled", RECOVERY_MS, |it| it.world.is_settled());
    cluster.run_until("done", RECOVERY_MS, |it| {
        Arc::strong_count(&it.requests) == 1
    });
    cluster.check_deliveries(0, RECOVERY_MS);
    // A follower may not have applied the last write yet.
    cluster.run_until("alike", RECOVERY_MS, |it| {
        let rows = Vec::from_iter(it.world.hosts().map(|host| {
            let rows = host.system.store.live(&prefix("/table/"), Timestamp::MAX);
            Vec::from_iter(rows.map(Result::unwrap))
        }));
        rows.iter().all(|it| *it == rows[0])
    });
    let mut outside = cluster.outside.lock();
    (
        std::mem::take(&mut outside.deliveries),
        outside.senders.len(),
    )
}

#[test]
fn every_seed_delivers_each_change_in_order_across_takeovers() {
    let (mut changes, mut repeats, mut takeovers) = (0, 0, 0);
    let seeds = seeds::for_each_seed(4, |seed| {
        let (deliveries, senders) = run_with_faults(seed, FAULTY_MS);
        changes += deliveries.changes.len();
        repeats += deliveries.repeats;
        takeovers += senders - 1;
    });
    println!("{seeds} seeds: {changes} changes, {repeats} repeats, {takeovers} takeovers");
    assert!(seeds < 4 || (changes > 100 && takeovers >= 4));
}

#[test]
fn a_seed_with_a_changefeed_repeats_itself() {
    let [(first, _), (second, _)] = [1, 1].map(|seed| run_with_faults(seed, 10_000));
    assert_eq!(
        (first.changes, first.repeats),
        (second.changes, second.repeats)
    );
}

#[test]
fn another_node_resumes_within_ten_seconds_of_a_crash_or_a_partition() {
    for is_crash in [true, false] {
        let mut cluster = Cluster::with_feed(0);
        cluster.check_deliveries(0, 3000);
        (0..10).for_each(|_| cluster.begin_write(1));
        cluster.run_for(60);
        match is_crash {
            true => cluster.world.crash(0),
            false => cluster.world.set_isolated(0, true),
        }
        cluster.check_deliveries(1, 10_000);
        assert_eq!(cluster.outside.lock().senders.len(), 2);
    }
}

#[test]
fn history_stays_while_a_feed_needs_it_and_for_a_day_at_most() {
    let mut cluster = Cluster::with_feed(0);
    let fall_behind = |cluster: &mut Cluster| {
        cluster.outside.lock().sink_is_down = true;
        for _ in 0..5 {
            cluster
                .write(1, r#"{"put":"t","row":{"k":0,"v":1}}"#)
                .unwrap();
        }
    };
    fall_behind(&mut cluster);
    cluster.run_for(11_000);
    assert_eq!(cluster.row_versions(), [5; 3]);
    cluster.outside.lock().sink_is_down = false;
    cluster.check_deliveries(0, 5000);
    assert_eq!(cluster.outside.lock().deliveries.changes.len(), 6);
    cluster.run_until("deleted", 11_000, |it| it.row_versions() == [1; 3]);

    fall_behind(&mut cluster);
    for machine in &mut cluster.world.machines {
        machine.clock_error_ms = 25 * 60 * 60 * 1000;
    }
    cluster.run_until("deleted", 11_000, |it| it.row_versions() == [1; 3]);
    cluster.outside.lock().sink_is_down = false;
    cluster.run_for(3000);
    let shown = cluster.call(1, |session, _| changefeeds::describe(session, "feed"));
    assert_eq!(shown.unwrap()["state"], "failed");
    let resume =
        |it: &Session, sinks: &Consumer| changefeeds::create(it, sinks, "feed", &WATCH.into());
    assert!(matches!(cluster.call(1, resume), Err(Failure::Gone(_))));
    assert_eq!(cluster.outside.lock().deliveries.changes.len(), 6);
}

#[test]
fn a_restart_does_not_put_off_the_deletion_of_rows() {
    let mut cluster = Cluster::with_feed(0);
    cluster.keep_history = Duration::from_secs(3600);
    cluster.outside.lock().sink_is_down = true;
    for _ in 0..3 {
        cluster.write(0, r#"{"put":"t","row":{"k":0}}"#).unwrap();
    }
    assert_eq!(cluster.row_versions()[0], 3);
    for node in cluster.world.nodes() {
        cluster.world.crash(node);
        cluster.world.machines[node].clock_error_ms = 2 * 3600 * 1000;
        cluster.world.start(node);
    }
    cluster.outside.lock().sink_is_down = false;
    cluster.run_until("deleted", 11_000, |it| it.row_versions() == [1; 3]);
}

#[test]
fn a_row_never_slips_past_the_check_of_a_new_type() {
    let mut winners = BTreeSet::new();
    for delay in [-8, -2, 0, 2, 4, 8_i32] {
        let mut cluster = Cluster::with_feed(0);
        let to_float = r#"{"change_column":"t","name":"v","type":"float"}"#;
        cluster.write(0, to_float).unwrap();
        let outcomes = Arc::new(Mutex::new(Vec::new()));
        let to_int = r#"{"change_column":"t","name":"v","type":"int"}"#;
        let mut requests = [(1, to_int), (2, r#"{"put":"t","row":{"k":1,"v":0.5}}"#)];
        requests.rotate_left(usize::from(delay < 0));
        for (node, line) in requests {
            let outcomes = Arc::clone(&outcomes);
            cluster.begin(node, move |session, _| {
                let outcome = write_lines(session, &line.into());
                outcomes.lock().push((node, outcome));
            });
            (0..delay.abs()).for_each(|_| cluster.step());
        }
        cluster.run_until("answered", 2000, |_| outcomes.lock().len() == 2);
        match &outcomes.lock()[..] {
            [(node, Ok(_)), (_, Err(Failure::Invalid(_)))]
            | [(_, Err(Failure::Invalid(_))), (node, Ok(_))] => winners.insert(*node),
            outcomes => panic!("{outcomes:?}"),
        };
    }
    assert_eq!(winners.len(), 2);
}

#[test]
fn writers_go_on_when_a_node_dies_while_it_holds_them_off() {
    let mut cluster = Cluster::with_feed(0);
    let hold = Batch::default().put("guard/schema", "held");
    let held = cluster.call(2, move |session, _| {
        session.commit(&hold, session.deadline())
    });
    cluster.world.crash(2);
    let written = cluster.write(1, r#"{"put":"t","row":{"k":1}}"#).unwrap();
    assert!(written.wall - held.unwrap().unwrap().wall >= 5_000_000_000);
    cluster.check_deliveries(1, 3000);
}
