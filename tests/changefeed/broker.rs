//! A real broker on loopback. `.ci/broker` builds one and runs this.
//!
//! The broker keeps its topics in memory, so it is frozen and thawed, and not killed.

#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use turnwheel::changefeed::{ProgressFile, open_sink};
use turnwheel::kv::Timestamp;

use crate::kafka::{PARTITIONS, WATCHDOG, read, versions};
use crate::world::{Feed, World, resolving};

/// The path of a `tansu` program.
const BROKER: &str = "TURNWHEEL_BROKER";
/// Set in the child, which runs the feed.
const SINK: &str = "TURNWHEEL_TEST_SINK";
const KEYS: i64 = 200;
const ROUNDS: usize = 60;

/// Killed when it is dropped.
struct Process(Child);

impl Process {
    fn signal(&self, signal: &str) {
        let sent = Command::new("sh")
            .arg("-c")
            .arg(format!("kill -{signal} {}", self.0.id()))
            .status();
        assert!(sent.unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A stepped store is the same in every process. Each round rewrites all keys, and is closed.
fn history(mut after_round: impl FnMut(&mut World, Timestamp)) -> Vec<Timestamp> {
    let mut world = World::new(&["foo"]);
    let round = |_| {
        let written = world.fill("foo", KEYS);
        let closed = world.store().close_now();
        after_round(&mut world, closed);
        written
    };
    (0..ROUNDS).map(round).collect()
}

/// Follows the history from its saved progress, and prints a line after each round.
fn run_feed(url: &str) {
    let saved = std::fs::read("progress").ok();
    let saved = saved.map(|bytes| crate::log::saved_frontier(&bytes));
    let mut feed = None;
    history(|world, closed| {
        if Some(closed) >= saved {
            let feed = feed.get_or_insert_with(|| {
                let options = resolving().updated(true).cursor(Timestamp::from_wall(2));
                let builder = world
                    .builder(&["foo"], options)
                    .progress(ProgressFile::new("progress"));
                Feed::new(builder.build(open_sink(url).unwrap()).unwrap())
            });
            let outcome = world.settle(feed);
            assert!(outcome.is_pending(), "{outcome:?}");
            println!("\nround");
        }
    });
}

fn start_broker(program: &str) -> (Process, String) {
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let url = format!("tcp://{address}");
    let tansu = || {
        let mut command = Command::new(program);
        command.env_clear().stdout(Stdio::null());
        command
    };
    let listening = ["--listener-url", &url, "--advertised-listener-url", &url];
    let broker = tansu()
        .arg("broker")
        .args(listening)
        .args(["--storage-engine", "memory://tansu/"])
        .spawn();
    let (broker, began) = (Process(broker.unwrap()), Instant::now());
    while TcpStream::connect(address).is_err() {
        assert!(began.elapsed() < WATCHDOG, "the broker does not listen");
        thread::sleep(Duration::from_millis(50));
    }
    let topic = [
        "foo",
        "--broker",
        &url,
        "--partitions",
        &PARTITIONS.to_string(),
    ];
    assert!(
        tansu()
            .args(["topic", "create"])
            .args(topic)
            .status()
            .unwrap()
            .success()
    );
    (broker, address.to_string())
}

#[test]
#[ignore = "needs a broker: run .ci/broker"]
fn a_real_broker_has_every_row_after_the_feed_and_the_broker_fail_in_turn() {
    if let Ok(url) = env::var(SINK) {
        return run_feed(&url);
    }
    let (broker, address) = start_broker(&env::var(BROKER).expect(BROKER));
    let directory = tempfile::tempdir().unwrap();
    // Returns once the feed has done so many rounds.
    let start_feed = |retry_seconds: u32, rounds: usize| {
        let child = Command::new(env::current_exe().unwrap())
            .args(["--ignored", "--nocapture", "a_real_broker_has_every_row"])
            .env(
                SINK,
                format!("kafka://{address}?retry_seconds={retry_seconds}"),
            )
            .current_dir(directory.path())
            .stdout(Stdio::piped())
            .spawn();
        let mut feed = Process(child.unwrap());
        let lines = BufReader::new(feed.0.stdout.as_mut().unwrap()).lines();
        let done = lines.filter(|line| line.as_ref().unwrap() == "round");
        assert_eq!(done.take(rounds).count(), rounds);
        feed
    };

    drop(start_feed(60, 5));
    // Killed with rows in flight.
    let feed = start_feed(60, 5);
    broker.signal("STOP");
    thread::sleep(Duration::from_secs(1));
    drop(feed);
    broker.signal("CONT");
    // It gives up on the broker.
    let mut feed = start_feed(5, 5);
    broker.signal("STOP");
    assert!(
        !feed.0.wait().unwrap().success(),
        "the feed got past a frozen broker"
    );
    broker.signal("CONT");
    // It outlasts the broker's absence.
    let mut feed = start_feed(60, 5);
    broker.signal("STOP");
    thread::sleep(Duration::from_secs(3));
    assert!(
        feed.0.try_wait().unwrap().is_none(),
        "the feed got past a frozen broker"
    );
    broker.signal("CONT");
    assert!(feed.0.wait().unwrap().success());

    let mut last = Timestamp::ZERO;
    let writes = history(|_, closed| last = closed);
    let partitions = read(&address, "foo");
    let (found, deliveries) = versions(&partitions);
    println!(
        "{deliveries} deliveries of {} changes",
        KEYS as usize * ROUNDS
    );
    assert_eq!(found, (0..KEYS).map(|key| (key, writes.clone())).collect());
    for partition in partitions {
        assert_eq!(partition.last().unwrap().1["resolved"], last.to_string());
    }
}
