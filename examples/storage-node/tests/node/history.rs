//! Scans, reads of the past, and the horizon.

use std::net::SocketAddr;

use bytes::Bytes;
use turnwheel::kv::Timestamp;
use turnwheel_node::load::client::metric;
use turnwheel_node::load::cluster::Cluster;

use crate::support::*;

async fn scan(node: SocketAddr, query: &str) -> Vec<(Bytes, Bytes, Timestamp)> {
    let (status, body) = send(node, "GET", &format!("/scan?{query}"), "")
        .await
        .unwrap();
    assert_eq!(status, 200, "{body:?}");
    let row = |line| {
        let row = serde_json::from_str(line).unwrap();
        (
            bytes(&row, "key").unwrap(),
            bytes(&row, "value").unwrap(),
            timestamp(&row),
        )
    };
    str::from_utf8(&body).unwrap().lines().map(row).collect()
}

async fn read(node: SocketAddr, path: String) -> (u16, Bytes) {
    send(node, "GET", &path, "").await.unwrap()
}

#[test]
fn a_scan_gives_the_live_keys_in_order_now_or_in_the_past() {
    run(async {
        let cluster = cluster(1, 4).await;
        let node = cluster.http[0];
        let mut rows = Vec::new();
        // Two of these values fill a page.
        for key in [&b"\0"[..], b"a", b"b", b"c", b"\x90", &[0xff; 4096]] {
            let value = Bytes::from(vec![key[0]; 40_000]);
            rows.push((Bytes::from(key), value.clone(), put(node, key, value).await));
        }
        let before = rows.iter().map(|row| row.2).max().unwrap();
        assert_eq!(scan(node, "").await, rows);
        assert_eq!(scan(node, "start=&end=&limit=10000&at=").await, rows);
        assert_eq!(scan(node, "start=a&end=%90").await, rows[1..4]);
        assert_eq!(scan(node, "start=a&limit=4").await, rows[1..5]);
        assert_eq!(scan(node, "start=d&end=e").await, []);

        // So many versions that the scan seeks past them.
        let mut versions = Vec::new();
        for number in 0..40 {
            let value = Bytes::from(number.to_string());
            versions.push((Bytes::from("a"), value.clone(), put(node, "a", value).await));
        }
        let deleted = try_write(node, b"b", None).await.unwrap();
        assert_eq!(scan(node, &format!("at={before}")).await, rows);
        for version in [&versions[3], &versions[35]] {
            let query = format!("start=a&end=c&at={}", version.2);
            assert_eq!(scan(node, &query).await, [version.clone(), rows[2].clone()]);
            let past = read(node, format!("/kv/a?at={}", version.2)).await;
            assert_eq!(past, (200, version.1.clone()));
        }
        let now = [versions[39].clone(), rows[3].clone()];
        assert_eq!(scan(node, "start=a&end=d").await, now);
        assert_eq!(read(node, format!("/kv/b?at={deleted}")).await.0, 404);
        assert_eq!(read(node, format!("/kv/b?at={}", rows[1].2)).await.0, 404);
    });
}

#[test]
fn below_the_horizon_reads_and_feeds_get_410_even_after_the_flag_is_dropped() {
    run(async {
        let mut cluster = Cluster::stopped(PROGRAM, 1, 2).unwrap();
        cluster.options = vec!["--keep-history=1s".into()];
        cluster.start_nodes(&[0]).unwrap();
        let node = cluster.http[0];
        let old = put(node, "k", "old").await;
        let new = put(node, "k", "new").await;
        until(async || metric(node, "node_versions_deleted_total").await.unwrap() == 1.0).await;
        for _ in 0..2 {
            for path in ["/kv/k?at", "/scan?at", "/feed?since"] {
                let (status, body) = read(node, format!("{path}={old}")).await;
                assert_eq!(status, 410, "{path}");
                assert!(str::from_utf8(&body).unwrap().contains("horizon"));
            }
            assert_eq!(scan(node, "").await, [("k".into(), "new".into(), new)]);
            let mut feed = Feed::open(node, "").await.unwrap();
            let deleted = try_write(node, b"other", None).await.unwrap();
            assert_eq!(feed.values_until(deleted).await.len(), 1);

            drop(feed);
            cluster.stop(0, rustix::process::Signal::TERM).unwrap();
            cluster.options.clear();
            cluster.start_nodes(&[0]).unwrap();
        }
    });
}
