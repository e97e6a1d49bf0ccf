//! One process: its options, its directory, its Raft port and SIGTERM.

use std::fs;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use turnwheel_node::load::client::metric;
use turnwheel_node::load::cluster::free_address;

use crate::serve::{assert_refused, serve};
use crate::support::{Feed, cluster, get, put, run};

#[test]
fn a_directory_is_opened_only_as_what_it_was_created_for() {
    run(async {
        let parent = tempfile::tempdir().unwrap();
        let directory = &parent.path().join("new/node");
        let (process, node) = serve(directory, &[]).unwrap();
        assert_eq!(metric(node, "node_ranges").await.unwrap(), 256.0);
        put(node, "kept", "yes").await;
        assert_refused(directory, &[], "another process is using it");
        drop(process);

        assert_refused(directory, &["--ranges", "8"], "with 256 ranges");
        assert_refused(parent.path(), &[], "has no FORMAT file");
        let format = directory.join("FORMAT");
        let original = fs::read(&format).unwrap();
        fs::write(&format, r#"{"version": 3, "other": true}"#).unwrap();
        assert_refused(directory, &[], "format version 3");
        fs::write(&format, "").unwrap();
        assert_refused(directory, &[], "FORMAT file is damaged");

        fs::write(&format, original).unwrap();
        let (_process, address) = serve(directory, &[]).unwrap();
        assert_eq!(get(address, "kept").await.unwrap(), "yes");
    });
}

#[test]
fn bad_options_are_refused_before_anything_is_written() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    assert_refused(directory, &["--id", "2"], "--id is 2");
    assert_refused(directory, &["--id", "0"], "--id is 0");
    assert_refused(directory, &["--ranges", "0"], "--ranges");
    assert_refused(directory, &["--workers", "0"], "worker");
    assert_refused(directory, &["--pinning", "sometimes"], "auto, off");
    assert_refused(directory, &["--pinning", "99999"], "99999");
    assert_refused(directory, &["--peers", "127.0.0.1"], "HOST:PORT");
    assert_eq!(fs::read_dir(directory).unwrap().count(), 0);
}

#[test]
fn sigterm_ends_feeds_cleanly_and_keeps_the_data() {
    run(async {
        let mut cluster = cluster(1, 4).await;
        let node = cluster.http[0];
        let mut feed = Feed::open(node, "").await.unwrap();
        let first = put(node, "a", "1").await;
        assert_eq!(feed.values_until(first).await.len(), 1);

        assert_eq!(cluster.stop(0, Signal::TERM).unwrap().code(), Some(0));
        while let Some(line) = feed.line().await.unwrap() {
            assert_eq!(line["type"], "checkpoint");
        }

        cluster.start_nodes(&[0]).unwrap();
        assert_eq!(get(node, "a").await.unwrap(), "1");
        assert!(put(node, "a", "2").await > first);
    });
}

#[test]
fn the_raft_port_hangs_up_on_other_sizes_and_on_bad_frames() {
    run(async {
        let directory = tempfile::tempdir().unwrap();
        let raft = free_address().unwrap().to_string();
        let (_process, http) = serve(directory.path(), &["--peers", &raft]).unwrap();
        let greeting = |ranges: u32| {
            let one = 1u64.to_be_bytes();
            [&b"twnode/2"[..], &one, &one, &ranges.to_be_bytes()].concat()
        };
        // A question for the node's status, from a node 9.
        let unknown_node = vec![0, 0, 0, 5, 9, 0, 0, 1, 0];
        let inputs = [
            greeting(255),
            [greeting(256), vec![0xff; 4]].concat(),
            [greeting(256), vec![0, 0, 0, 1, 0]].concat(),
            [greeting(256), unknown_node].concat(),
        ];
        for input in inputs {
            let mut stream = TcpStream::connect(&raft).await.unwrap();
            stream.write_all(&input).await.unwrap();
            assert!(stream.read_u8().await.is_err());
        }
        put(http, "still", "serving").await;
    });
}

#[test]
fn the_log_has_elections_and_refusals() {
    run(async {
        let directory = tempfile::tempdir().unwrap();
        let raft = free_address().unwrap().to_string();
        let options = ["--ranges", "1", "--peers", &raft, "--pinning", "off"];
        let (mut process, node) = serve(directory.path(), &options).unwrap();
        put(node, "a", "1").await;
        process.wait_for_log("won an election range=0 term=1");
        let mut stream = TcpStream::connect(&raft).await.unwrap();
        stream.write_all(&[0; 28]).await.unwrap();
        process.wait_for_log("refused the Raft connection");
    });
}
