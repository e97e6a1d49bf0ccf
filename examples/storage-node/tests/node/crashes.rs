//! Three processes, several clients and a subscriber, while nodes are killed and restarted.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::future::join_all;
use rustix::process::Signal;
use turnwheel::kv::{Clock, Span, SystemClock, Timestamp};
use turnwheel::rangefeed::Event;
use turnwheel_node::load::client::{metric, total};
use turnwheel_node::load::cluster::{Cluster, settle};

use crate::oracle::{History, Oracle};
use crate::support::{
    Feed, Versions, bytes, cluster, get, pause, put, run, stored_versions, timestamp, try_get,
    try_write, until,
};

const RANGES: u32 = 8;
const WRITERS: u8 = 6;

/// What the clients know. They all run on one thread.
#[derive(Default)]
struct Clients {
    nodes: Vec<SocketAddr>,
    acknowledged: RefCell<Versions>,
    /// Writes that got no answer. Each may take effect, at most once, at any later time.
    in_doubt: RefCell<Vec<(Bytes, Option<Bytes>)>>,
    acknowledged_by_writer: [Cell<usize>; WRITERS as usize],
    checkpoint: Cell<Timestamp>,
    stop: Cell<bool>,
}

impl Clients {
    fn any_node(&self) -> SocketAddr {
        self.nodes[fastrand::usize(..self.nodes.len())]
    }

    /// Writes its own keys, in every range, and reads each write back from any node.
    async fn write(&self, writer: u8) {
        for number in (0..).take_while(|_| !self.stop.get()) {
            let key = Bytes::from(vec![fastrand::u8(..) & 0xf0, writer]);
            let value = (number % 5 != 4).then(|| Bytes::from(format!("{writer}-{number}")));
            let Ok(timestamp) = try_write(self.any_node(), &key, value.clone()).await else {
                self.in_doubt.borrow_mut().push((key, value));
                pause().await;
                continue;
            };
            let version = (key.clone(), timestamp);
            self.acknowledged
                .borrow_mut()
                .insert(version, value.clone());
            self.acknowledged_by_writer[usize::from(writer)].update(|count| count + 1);
            if let Ok(read) = try_get(self.any_node(), &key).await {
                let late = self.in_doubt.borrow().contains(&(key, read.clone()));
                assert!(read == value || late, "read {read:?} after {value:?}");
            }
        }
    }

    /// Follows the whole key space. When its node dies, and now and then by choice, it resumes
    /// on any node from its last checkpoint.
    async fn subscribe(&self, oracle: &mut Oracle, goal: &Cell<Timestamp>) {
        loop {
            let query = format!("since={}&diff=true", oracle.resume());
            let Ok(mut feed) = Feed::open(self.any_node(), &query).await else {
                pause().await;
                continue;
            };
            while let Ok(Some(line)) = feed.line().await {
                if line["type"] == "checkpoint" {
                    oracle.checkpoint(timestamp(&line));
                    let advanced = self.checkpoint.replace(timestamp(&line)) < timestamp(&line);
                    if timestamp(&line) >= goal.get() {
                        return;
                    }
                    if advanced && fastrand::u8(..4) == 0 {
                        break;
                    }
                } else {
                    oracle.observe(&Event::Value {
                        key: bytes(&line, "key").unwrap(),
                        timestamp: timestamp(&line),
                        value: bytes(&line, "value"),
                        previous: bytes(&line, "previous"),
                    });
                }
            }
            oracle.end();
            // What is written meanwhile has to come from catch-up.
            pause().await;
        }
    }

    /// Waits until every writer and the subscriber have got further.
    async fn progress(&self) {
        let (before, now) = (self.acknowledged_by_writer.clone(), SystemClock.now());
        until(async || {
            let mut counts = self.acknowledged_by_writer.iter().zip(&before);
            counts.all(|(after, before)| after.get() >= before.get() + 10)
                && self.checkpoint.get() > now
        })
        .await;
    }
}

async fn node_that_leads_most(nodes: &[SocketAddr]) -> usize {
    let mut led = Vec::new();
    for (node, &address) in nodes.iter().enumerate() {
        led.push((
            metric(address, "node_led_ranges").await.unwrap() as u32,
            node,
        ));
    }
    let (ranges, node) = led.into_iter().max().unwrap();
    assert!(ranges >= 2, "a leader of data ranges is to be killed");
    node
}

async fn kill_and_restart(cluster: &mut Cluster, clients: &Clients) {
    clients.progress().await;
    for _ in 0..2 {
        let leader = node_that_leads_most(&cluster.http).await;
        cluster.stop(leader, Signal::KILL).unwrap();
        clients.progress().await;
        cluster.start_nodes(&[leader]).unwrap();
        clients.progress().await;
    }
    for node in 0..3 {
        cluster.stop(node, Signal::KILL).unwrap();
    }
    cluster.start_nodes(&[0, 1, 2]).unwrap();
    clients.progress().await;
}

#[test]
fn sigkill_loses_no_acknowledged_write_and_no_feed_event() {
    run(async {
        let mut cluster = cluster(3, RANGES).await;
        let clients = Clients {
            nodes: cluster.http.clone(),
            ..Clients::default()
        };
        let everything = Span::new("", vec![0xff; 8]).unwrap();
        let mut oracle = Oracle::new(everything, SystemClock.now()).diff(true);
        let end = Cell::new(Timestamp::MAX);
        let writers = async {
            join_all((0..WRITERS).map(|writer| clients.write(writer))).await;
            end.set(SystemClock.now());
        };
        let faults = async {
            kill_and_restart(&mut cluster, &clients).await;
            clients.stop.set(true);
        };
        tokio::join!(clients.subscribe(&mut oracle, &end), writers, faults);

        // The nodes agree, hold every acknowledged write, and hold nothing that nobody wrote.
        let stored = join_all(
            cluster
                .http
                .iter()
                .map(|&it| stored_versions(it, end.get())),
        )
        .await;
        assert!(stored[0] == stored[1] && stored[1] == stored[2]);
        let (mut acknowledged, mut in_doubt) =
            (clients.acknowledged.take(), clients.in_doubt.take());
        let mut history = History::new();
        for (version @ (key, timestamp), value) in &stored[0] {
            if let Some(written) = acknowledged.remove(version) {
                assert_eq!(*value, written);
            } else {
                let write = in_doubt
                    .iter()
                    .position(|it| (&it.0, &it.1) == (key, value));
                in_doubt.swap_remove(write.expect("a write was invented or applied twice"));
            }
            history.write(key.clone(), *timestamp, value.clone());
        }
        assert!(acknowledged.is_empty(), "lost: {acknowledged:?}");
        let latest = stored[0].iter().map(|((key, _), value)| (key, value));
        for (key, value) in latest.collect::<BTreeMap<_, _>>() {
            assert_eq!(get(clients.any_node(), key).await, *value);
        }
        oracle.verify_converged(&history, end.get());
    });
}

#[test]
fn sleeping_ranges_replace_a_dead_leader_and_catch_it_up_unasked() {
    run(async {
        let mut cluster = cluster(3, RANGES).await;
        cluster.stop(0, Signal::KILL).unwrap();
        let survivors = cluster.http[1..].to_vec();
        let groups = f64::from(RANGES + 1);
        until(async || total(&survivors, "node_led_ranges").await.unwrap() == groups).await;

        // Several messages' worth, which are cut from the log and must come in a snapshot.
        for key in 0..16u8 {
            put(survivors[0], [key], vec![key; 100_000]).await;
        }
        settle(&survivors).await.unwrap();
        cluster.start_nodes(&[0]).unwrap();
        let applied = async || metric(cluster.http[0], "node_writes_applied_total").await;
        until(async || applied().await.unwrap() == 16.0).await;
        settle(&cluster.http).await.unwrap();
    });
}
