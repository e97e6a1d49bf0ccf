//! Stalled disks, and more requests than a node can hold.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::task::JoinSet;
use turnwheel::Pinning;
use turnwheel::kv::Timestamp;
use turnwheel_node::load::client::{metric, total};
use turnwheel_node::load::cluster::{free_address, settle};
use turnwheel_node::{Config, Limits, Node};

use crate::support::{
    Feed, cluster, get, leaders_are_spread, put, run, send, try_get, try_write, until,
};

/// Holds up every fsync while it is shut.
#[derive(Default)]
struct Gate {
    shut: Mutex<bool>,
    opened: Condvar,
}

impl Gate {
    fn set_shut(&self, shut: bool) {
        *self.shut.lock() = shut;
        self.opened.notify_all();
    }

    fn pass(&self) {
        self.opened.wait_while(&mut self.shut.lock(), |shut| *shut);
    }
}

/// Nodes in this process, whose disks all wait at one gate.
struct GatedCluster {
    gate: Arc<Gate>,
    http: Vec<SocketAddr>,
    nodes: Vec<Node>,
    _directory: TempDir,
}

impl GatedCluster {
    async fn start(nodes: u64, ranges: u32) -> Self {
        let (gate, directory) = (Arc::new(Gate::default()), TempDir::new().unwrap());
        let peers = (0..nodes).map(|_| free_address().unwrap().to_string());
        let peers: Vec<_> = peers.collect();
        let mut started = Vec::new();
        for id in 1..=nodes {
            let config = Config {
                outlets: Default::default(),
                dir: directory.path().join(id.to_string()),
                http: "127.0.0.1:0".into(),
                id,
                peers: peers.clone(),
                ranges: Some(ranges),
                // If a run ever waited for the disk, nothing else would run.
                workers: Some(1),
                pinning: Pinning::Off,
                policy: Default::default(),
                limits: Limits::default(),
            };
            let gate = Arc::clone(&gate);
            let node = Node::start(&config, Some(Arc::new(move || gate.pass()))).await;
            started.push(node.unwrap());
        }
        let http: Vec<_> = started.iter().map(Node::http_address).collect();
        leaders_are_spread(&http).await;
        settle(&http).await.unwrap();
        Self {
            gate,
            http,
            nodes: started,
            _directory: directory,
        }
    }

    async fn shutdown(self) {
        for node in self.nodes {
            node.shutdown().await;
        }
    }
}

/// Starts `count` writes at once, with keys spread over the ranges.
fn flood(node: SocketAddr, count: usize, bytes: usize) -> JoinSet<anyhow::Result<Timestamp>> {
    let value = Bytes::from(vec![b'v'; bytes]);
    let write = |number: usize| {
        let (key, value) = ([(number * 256 / count) as u8], value.clone());
        async move { try_write(node, &key, Some(value)).await }
    };
    (0..count).map(write).collect()
}

/// Waits for `count` writes to fail, and returns how many of them were told of overload.
async fn refusals(writes: &mut JoinSet<anyhow::Result<Timestamp>>, count: usize) -> usize {
    let mut overloaded = 0;
    for _ in 0..count {
        let failure = writes.join_next().await.unwrap().unwrap().unwrap_err();
        overloaded += usize::from(failure.to_string().contains("overloaded"));
    }
    overloaded
}

#[test]
fn a_stalled_disk_delays_no_heartbeat() {
    const RANGES: usize = 4;
    run(async {
        let cluster = GatedCluster::start(3, RANGES as u32).await;
        let count = async |name| total(&cluster.http, name).await.unwrap();
        let elections = count("node_elections_won_total").await;

        // With a write waiting in each, no range can sleep, and every replica has unsynced entries.
        cluster.gate.set_shut(true);
        let mut writes = flood(cluster.http[0], RANGES, 10);
        // Twenty rounds of heartbeats last twice as long as the longest election timeout.
        let goal = count("node_heartbeat_replies_total").await + (20 * 2 * RANGES) as f64;
        until(async || {
            assert_eq!(count("node_led_ranges").await, (RANGES + 1) as f64);
            count("node_heartbeat_replies_total").await >= goal
        })
        .await;

        assert_eq!(count("node_elections_won_total").await, elections);
        assert_eq!(count("node_writes_applied_total").await, 0.0);
        while let Some(write) = writes.try_join_next() {
            assert!(write.unwrap().is_err(), "acknowledged without an fsync");
        }
        cluster.gate.set_shut(false);
        until(async || count("node_writes_applied_total").await == (3 * RANGES) as f64).await;
        cluster.shutdown().await;
    });
}

#[test]
fn many_ranges_share_an_fsync() {
    run(async {
        let cluster = GatedCluster::start(1, 128).await;
        let count = async |name| total(&cluster.http, name).await.unwrap();
        cluster.gate.set_shut(true);
        let writes = flood(cluster.http[0], 128, 10_000);
        until(async || count("node_unapplied_bytes").await >= 128.0 * 10_000.0).await;

        let before = count("node_fsyncs_total").await;
        cluster.gate.set_shut(false);
        assert!(writes.join_all().await.iter().all(Result::is_ok));
        // The stalled fsync, the next one, and a few for the liveness range.
        let fsyncs = count("node_fsyncs_total").await - before;
        assert!(fsyncs < 32.0, "{fsyncs} fsyncs for 128 ranges");
        cluster.shutdown().await;
    });
}

#[test]
fn clients_that_give_up_cannot_pile_writes_behind_a_stalled_disk() {
    run(async {
        let cluster = GatedCluster::start(1, 4).await;
        let node = cluster.http[0];
        let count = async |name| metric(node, name).await.unwrap();
        cluster.gate.set_shut(true);
        // Each client hangs up once its write is queued, which frees its share of request memory.
        let mut queued = 0;
        while count("node_requests_refused_total").await == 0.0 {
            let _clients = flood(node, 8, 1 << 20);
            queued += 8;
            assert!(queued <= 72, "{queued} MiB were accepted");
            until(async || {
                count("node_disk_queue_bytes").await >= f64::from(queued << 20)
                    || count("node_requests_refused_total").await > 0.0
            })
            .await;
        }
        assert_eq!(refusals(&mut flood(node, 8, 10), 8).await, 8);

        cluster.gate.set_shut(false);
        until(async || try_write(node, b"after", Some("v".into())).await.is_ok()).await;
        cluster.shutdown().await;
    });
}

#[test]
fn overload_gets_a_503_and_bounded_memory() {
    run(async {
        let mut cluster = cluster(3, 4).await;
        let node = cluster.http[0];
        // Without a quorum no write finishes. 64 MiB of them are admitted.
        for follower in [1, 2] {
            cluster.stop(follower, Signal::KILL).unwrap();
        }
        until(async || metric(node, "node_live_nodes").await.unwrap() == 0.0).await;
        let mut writes = flood(node, 512, 1 << 20);
        // On a slow machine some of the admitted writes time out before the rest are refused.
        assert!(refusals(&mut writes, 512 - 64).await > 256);
        if cfg!(target_os = "linux") {
            let resident = metric(node, "process_resident_memory_bytes").await.unwrap();
            // The log, the store and the peers' queues each hold a copy of what was admitted.
            assert!(resident < f64::from(384 << 20), "{resident} bytes");
        }

        drop(writes);
        cluster.start_nodes(&[1]).unwrap();
        until(async || try_write(node, b"after", None).await.is_ok()).await;
        put(node, "after", "v").await;
        assert_eq!(get(cluster.http[1], "after").await.unwrap(), "v");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn refused_bodies_take_little_memory() {
    run(async {
        let cluster = cluster(1, 1).await;
        let node = cluster.http[0];
        let resident = async || metric(node, "process_resident_memory_bytes").await.unwrap();
        let (before, value) = (resident().await, Bytes::from(vec![b'v'; 1 << 20]));
        let puts = JoinSet::from_iter((0..512).map(|_| send(node, "PUT", "/kv/", value.clone())));
        for answer in puts.join_all().await {
            assert_eq!(answer.unwrap().0, 400);
        }
        let each = (resident().await - before) / 512.0;
        assert!(each < f64::from(112 << 10), "{each} bytes for each");
    });
}

#[test]
fn one_feed_too_many_gets_a_503() {
    run(async {
        let cluster = cluster(1, 1).await;
        let node = cluster.http[0];
        let mut feeds = Vec::new();
        for _ in 0..256 {
            feeds.push(Feed::open(node, "").await.unwrap());
        }
        let (status, body) = send(node, "GET", "/feed", "").await.unwrap();
        assert_eq!(status, 503, "{body:?}");
        let written = put(node, "a", "v").await;
        for feed in &mut feeds {
            assert_eq!(feed.values_until(written).await.len(), 1);
        }
    });
}

#[test]
fn a_burst_of_large_writes_through_a_follower_is_applied_once() {
    run(async {
        let cluster = cluster(3, 1).await;
        leaders_are_spread(&cluster.http).await;
        // More than the queue to the leader holds.
        let writes = flood(cluster.http[2], 55, 1 << 20).join_all().await;
        // On a busy machine some time out. The simulation shows that none is dropped.
        let acknowledged = writes.iter().flatten().count() as f64;
        until(async || try_get(cluster.http[0], b"after").await.is_ok()).await;
        let applied = metric(cluster.http[0], "node_writes_applied_total").await;
        assert!((acknowledged.max(1.0)..=55.0).contains(&applied.unwrap()));
    });
}
