//! Directories in format 1, as version 0.1.0 wrote them. `fixtures/record.py` made them.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::Value;
use turnwheel_node::load::cluster::Cluster;

use crate::serve::{Process, assert_refused, change_byte, serve};
use crate::support::{
    PROGRAM, Versions, bytes, get, put, run, stored_versions, timestamp, until, until_healthy,
};

/// A recorded cluster that has yet to start, and all that it had acknowledged.
fn recorded(name: &str, nodes: usize) -> (Cluster, Versions) {
    let cluster = Cluster::stopped(PROGRAM, nodes, 4).unwrap();
    let root = cluster.directory(0).parent().unwrap().to_owned();
    let archive = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format-1.tar.gz"
    );
    let mut tar = Command::new("tar");
    tar.args(["-xzf", archive, "--strip-components=1", name]);
    assert!(tar.current_dir(&root).status().unwrap().success());

    let history = fs::read_to_string(root.join("history.jsonl")).unwrap();
    let versions = history.lines().map(|line| {
        let line: Value = serde_json::from_str(line).unwrap();
        let key = bytes(&line, "key").unwrap();
        ((key, timestamp(&line)), bytes(&line, "value"))
    });
    (cluster, versions.collect())
}

async fn assert_holds(node: SocketAddr, history: &Versions) {
    let latest = history.iter().map(|((key, _), value)| (key, value));
    for (key, value) in latest.collect::<BTreeMap<_, _>>() {
        assert!(get(node, key).await == *value, "{key:?}");
    }
    let end = history.keys().map(|&(_, at)| at).max().unwrap();
    assert!(stored_versions(node, end).await == *history);
}

#[test]
fn a_released_directory_opens_whole() {
    run(async {
        let (mut cluster, history) = recorded("single", 1);
        assert_eq!(history.len(), 45);
        cluster.start_nodes(&[0]).unwrap();
        assert_holds(cluster.http[0], &history).await;
        let written = put(cluster.http[0], "apple", "new").await;
        let mut older = history.keys().filter(|(key, _)| key == "apple");
        assert!(older.all(|&(_, at)| at < written));
    });
}

#[test]
fn a_released_cluster_opens_whole_and_catches_up_the_node_that_was_behind() {
    run(async {
        let (mut cluster, history) = recorded("three", 3);
        assert_eq!(history.len(), 28);
        cluster.start_nodes(&[0, 1, 2]).unwrap();
        for &node in &cluster.http {
            assert_holds(node, &history).await;
            // Only a node that knows its cluster's ID is healthy.
            until_healthy(node).await;
        }
    });
}

#[test]
fn a_migration_that_is_killed_goes_on_at_the_next_start() {
    run(async {
        let (cluster, history) = recorded("single", 1);
        let directory = &cluster.directory(0);
        let format = || fs::read_to_string(directory.join("FORMAT")).unwrap();
        for stage in ["store.copy", "store.new/keyspaces/1"] {
            let _process = Process::spawn(directory, &[]);
            until(async || directory.join(stage).exists() || format().contains(":2,")).await;
        }
        let (process, node) = serve(directory, &[]).unwrap();
        assert_holds(node, &history).await;
        drop(process);

        // As after a kill that comes once FORMAT is written, and the old store is half gone.
        fs::rename(directory.join("store"), directory.join("store.new")).unwrap();
        fs::create_dir_all(directory.join("store/partitions")).unwrap();
        let (_process, node) = serve(directory, &[]).unwrap();
        assert_holds(node, &history).await;
        assert_eq!(fs::read_dir(directory).unwrap().count(), 2);
    });
}

#[test]
fn a_damaged_directory_is_refused_and_left_as_it_is() {
    let (cluster, _) = recorded("single", 1);
    let directory = &cluster.directory(0);
    let cases = [
        ("store/journals/2", 0, "journal"),
        ("store/partitions/raft/segments/0", 5000, "checksum"),
    ];
    for (file, offset, cause) in cases {
        change_byte(&directory.join(file), offset);
        let before = fs::read(directory.join(file)).unwrap();
        assert_refused(directory, &[], cause);
        assert!(fs::read(directory.join(file)).unwrap() == before);
        change_byte(&directory.join(file), offset);
    }
    fs::remove_dir_all(directory.join("store")).unwrap();
    assert_refused(directory, &[], "store is missing");
}
