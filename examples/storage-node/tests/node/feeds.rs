//! `GET /feed`.

use serde_json::json;
use turnwheel::kv::{Clock, SystemClock};
use turnwheel_node::load::client::metric;
use turnwheel_node::load::cluster::settle;

use crate::support::{Feed, cluster, put, run, timestamp, try_write, until};

#[test]
fn live_and_catch_up_lines_are_the_same() {
    run(async {
        let cluster = cluster(1, 16).await;
        let node = cluster.http[0];
        let since = put(node, "a", "before").await;
        let mut live = Feed::open(node, "diff=true").await.unwrap();
        // A checkpoint above its start shows that it has caught up.
        assert!(live.values_until(SystemClock.now()).await.is_empty());

        let times = [
            put(node, "a", "\"é\"\n").await,
            try_write(node, b"a", None).await.unwrap(),
            put(node, b"\xff", &b"\xfe"[..]).await,
            put(node, b"\xff", "").await,
        ];
        let ts = times.map(|time| time.to_string());
        let expected = [
            json!({"type": "value", "key": "a", "value": "\"é\"\n", "previous": "before", "ts": ts[0]}),
            json!({"type": "value", "key": "a", "value": null, "previous": "\"é\"\n", "ts": ts[1]}),
            json!({"type": "value", "key_base64": "/w==", "value_base64": "/g==", "previous": null, "ts": ts[2]}),
            json!({"type": "value", "key_base64": "/w==", "value": "", "previous_base64": "/g==", "ts": ts[3]}),
        ];
        let late = Feed::open(node, &format!("since={since}&diff=true")).await;
        for mut feed in [live, late.unwrap()] {
            let mut lines = feed.values_until(times[3]).await;
            lines.sort_by_key(timestamp);
            assert_eq!(lines, expected);
        }
    });
}

#[test]
fn a_feed_keeps_to_its_span_and_leaves_nothing_behind() {
    run(async {
        let cluster = cluster(1, 256).await;
        let node = cluster.http[0];
        let processors = async || metric(node, "turnwheel_processors").await.unwrap();
        let before = processors().await;
        let mut expected = Vec::new();
        for key in ["a", "a b", "b", "c", "c/", "d"] {
            let ts = put(node, key, "v").await.to_string();
            expected.push(json!({"type": "value", "key": key, "value": "v", "ts": ts}));
        }
        let mut feed = Feed::open(node, "start=a+b&end=c%2F&since=0")
            .await
            .unwrap();
        let mut lines = feed.values_until(SystemClock.now()).await;
        lines.sort_by_key(timestamp);
        assert_eq!(lines, expected[1..4]);
        // With no writes at all, checkpoints still advance.
        assert!(feed.values_until(SystemClock.now()).await.is_empty());

        assert!(processors().await > before);
        drop(feed);
        until(async || processors().await == before).await;
        settle(&cluster.http).await.unwrap();
    });
}

#[test]
fn a_subscriber_that_stops_reading_holds_up_no_write_and_misses_none() {
    run(async {
        let cluster = cluster(1, 1).await;
        let node = cluster.http[0];
        let mut feed = Feed::open(node, "").await.unwrap();
        feed.values_until(SystemClock.now()).await;
        // More than the sockets and the range's share of feed memory hold.
        let mut written = Vec::new();
        for key in 0..80u8 {
            written.push(put(node, [key], vec![b'v'; 256 << 10]).await);
        }
        let lines = feed.values_until(written[79]).await;
        let mut seen: Vec<_> = lines.iter().map(timestamp).collect();
        seen.sort();
        seen.dedup();
        assert_eq!(seen, written);
    });
}
