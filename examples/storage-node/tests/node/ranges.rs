//! Splits, tenants and the hottest ranges.

use std::net::SocketAddr;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tokio::task::JoinSet;
use turnwheel_node::load::cluster::Cluster;

use crate::support::*;

async fn list(node: SocketAddr, path: &str) -> Vec<Value> {
    let (status, body) = send(node, "GET", path, "").await.unwrap();
    assert_eq!(status, 200, "{body:?}");
    serde_json::from_slice(&body).unwrap()
}

async fn starts(node: SocketAddr) -> Vec<String> {
    let ranges = list(node, "/ranges").await;
    let ends = ranges.iter().map(|it| &it["end"]);
    assert!(
        ends.eq(ranges[1..]
            .iter()
            .map(|it| &it["start"])
            .chain([&Value::Null]))
    );
    Vec::from_iter(
        ranges
            .iter()
            .map(|it| it["start"].as_str().unwrap().to_owned()),
    )
}

/// Repeats the request after a 503, as a client may.
async fn split(node: SocketAddr, key: &str) {
    let path = format!("/ranges/split?key={key}");
    until(async || {
        let (status, body) = send(node, "POST", &path, "").await.unwrap();
        assert!(matches!(status, 200 | 503), "{status} {body:?}");
        status == 200
    })
    .await;
}

#[test]
fn splits_under_load_lose_nothing_of_an_open_feed_and_outlast_a_restart() {
    run(async {
        let mut cluster = cluster(3, 1).await;
        let nodes = cluster.http.clone();
        let mut feed = Feed::open(nodes[2], "").await.unwrap();
        let writes = async {
            let mut written = Versions::new();
            for (number, key) in (0..60).zip(["a", "d", "h", "p", "x"].iter().cycle()) {
                let (node, value) = (nodes[number % 3], Some(number.to_string().into()));
                if let Ok(at) = try_write(node, key.as_bytes(), value.clone()).await {
                    written.insert((key.as_bytes().into(), at), value);
                }
            }
            written
        };
        let splits = async {
            for (number, key) in ["m", "d", "t", "m", "h"].iter().enumerate() {
                split(nodes[number % 3], key).await;
                assert!(starts(nodes[number % 3]).await.contains(&key.to_string()));
            }
        };
        let (written, ()) = tokio::join!(writes, splits);
        let last = written.keys().map(|it| it.1).max().unwrap();
        let fed = feed.values_until(last).await;
        let fed = Versions::from_iter(fed.iter().map(|it| {
            (
                (bytes(it, "key").unwrap(), timestamp(it)),
                bytes(it, "value"),
            )
        }));
        assert!(
            written
                .iter()
                .all(|(version, value)| fed.get(version) == Some(value))
        );

        for node in 0..3 {
            cluster.stop(node, Signal::KILL).unwrap();
        }
        cluster.start_nodes(&[0, 1, 2]).unwrap();
        for &node in &nodes {
            until_healthy(node).await;
            until(async || starts(node).await == ["", "d", "h", "m", "t"]).await;
            let has_leader = |it: &Value| matches!(it["leader"].as_u64(), Some(1..=3));
            until(async || list(node, "/ranges").await.iter().all(has_leader)).await;
        }
        let mut stored = stored_versions(nodes[0], last).await;
        stored.retain(|version, _| written.contains_key(version));
        assert_eq!(stored, written);
    });
}

#[test]
fn ranges_split_at_tenants_bounds_and_by_size_and_a_busy_one_is_hot() {
    run(async {
        let mut cluster = Cluster::stopped(PROGRAM, 1, 1).unwrap();
        let options = "--tenant a/=300 --tenant b=50 --split-bytes 3000";
        cluster.options = options.split(' ').map(String::from).collect();
        cluster.start_nodes(&[0]).unwrap();
        let node = cluster.http[0];
        until(async || starts(node).await == ["", "a/", "a0", "b", "c"]).await;

        for key in ["a/1", "a/2"] {
            put(node, key, vec![b'v'; 1997]).await;
        }
        let is_tenants = |it: &&Value| it["tenant"] == "a/";
        until(async || {
            let ranges = list(node, "/ranges").await;
            let sizes = ranges
                .iter()
                .filter(is_tenants)
                .map(|it| it["size"].as_u64());
            sizes.eq([Some(2000); 2])
        })
        .await;

        let is_hottest = async || {
            list(node, "/hot")
                .await
                .first()
                .is_some_and(|it| it["start"] == "b")
        };
        tokio::select! {
            () = until(is_hottest) => {}
            () = async { loop { get(node, "busy").await; } } => {}
        }
    });
}

#[test]
fn a_queue_for_the_hottest_ranges_does_not_hold_up_the_list() {
    run(async {
        let cluster = cluster(1, 1).await;
        let node = cluster.http[0];
        let mut queue = JoinSet::from_iter((0..12).map(|_| send(node, "GET", "/hot", "")));
        queue.join_next().await;
        assert_eq!(starts(node).await, [""]);
        // At the back of one queue, it would have been answered with the last two.
        let answered = std::iter::from_fn(|| queue.try_join_next()).count();
        assert!(answered < 9, "{answered}");
    });
}

#[test]
fn overlapping_tenants_are_refused_before_the_directory_is_made() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("node");
    let mut serve = Command::new(PROGRAM);
    serve
        .args(["serve", "--http", "127.0.0.1:0", "--dir"])
        .arg(&path);
    let output = serve
        .args(["--tenant", "ab=1", "--tenant", "a=2"])
        .output()
        .unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(error.contains("`ab` and `a` overlap"), "{error}");
    assert!(!output.status.success() && !path.exists());
}
