//! Real processes that form a cluster, lose a directory, leave and return. The simulation has the
//! cases that need an exact order of events.

use std::fs;

use rustix::process::Signal;
use turnwheel_node::load::client::{metric, total};
use turnwheel_node::load::cluster::Cluster;

use crate::support::{
    PROGRAM, get, health, leaders_are_spread, put, run, stored_versions, try_write, until,
    until_healthy,
};

#[test]
fn a_wiped_node_rejoins_with_its_history_and_takes_over_from_one_that_leaves() {
    run(async {
        let mut cluster = Cluster::stopped(PROGRAM, 3, 2).unwrap();
        let nodes = cluster.http.clone();
        cluster.start_nodes(&[0]).unwrap();
        let (status, reason) = health(nodes[0]).await;
        assert!(
            status == 503 && reason.contains("too few nodes"),
            "{reason}"
        );
        cluster.start_nodes(&[1]).unwrap();
        until_healthy(nodes[0]).await;
        cluster.start_nodes(&[2]).unwrap();
        until_healthy(nodes[2]).await;

        // Several pieces of a snapshot in each range.
        for number in 0..16u8 {
            put(nodes[0], [number % 4 * 64], vec![number; 100_000]).await;
        }
        let last = try_write(nodes[0], &[0], None).await.unwrap();
        let history = stored_versions(nodes[0], last).await;
        cluster.stop(2, Signal::KILL).unwrap();
        fs::remove_dir_all(cluster.directory(2)).unwrap();
        cluster.start_nodes(&[2]).unwrap();
        until_healthy(nodes[2]).await;
        assert!(metric(nodes[2], "node_snapshots_total").await.unwrap() >= 2.0);
        assert!(stored_versions(nodes[2], last).await == history);
        leaders_are_spread(&nodes).await;

        assert_eq!(cluster.stop(0, Signal::TERM).unwrap().code(), Some(0));
        until(async || total(&nodes[1..], "node_led_ranges").await.unwrap() == 3.0).await;
        put(nodes[2], [0], "by two").await;
        cluster.stop(1, Signal::KILL).unwrap();
        until(async || health(nodes[2]).await.1.contains("no quorum")).await;
        cluster.start_nodes(&[0]).unwrap();
        until_healthy(nodes[0]).await;
        assert_eq!(get(nodes[0], [0]).await.unwrap(), "by two");
    });
}
