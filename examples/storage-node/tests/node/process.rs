//! One process: its options, its directory, its Raft port and SIGTERM.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use turnwheel_node::load::client::metric;
use turnwheel_node::load::cluster::free_address;

use crate::support::{Feed, PROGRAM, cluster, get, put, run};

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The node and its address, or what it said when it refused to start.
fn serve(directory: &Path, options: &[&str]) -> Result<(Process, String), String> {
    let mut command = Command::new(PROGRAM);
    command.args(["serve", "--http", "127.0.0.1:0", "--dir"]);
    command.arg(directory).args(options);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = Process(command.spawn().unwrap());
    let mut output = BufReader::new(process.0.stdout.take().unwrap()).lines();
    if let Some(greeting) = output.next() {
        let greeting = greeting.unwrap();
        let address = greeting
            .split(' ')
            .find_map(|it| it.strip_prefix("http://"));
        return Ok((process, address.unwrap().to_owned()));
    }
    assert!(matches!(process.0.wait().unwrap().code(), Some(1 | 2)));
    Err(std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap())
}

#[track_caller]
fn assert_refused(directory: &Path, options: &[&str], cause: &str) {
    let message = serve(directory, options).err().expect("it started");
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_directory_is_opened_only_as_what_it_was_created_for() {
    run(async {
        let parent = tempfile::tempdir().unwrap();
        let directory = &parent.path().join("new/node");
        let (process, address) = serve(directory, &[]).unwrap();
        let node = address.parse().unwrap();
        assert_eq!(metric(node, "node_ranges").await.unwrap(), 256.0);
        put(node, "kept", "yes").await;
        assert_refused(directory, &[], "another process is using it");
        drop(process);

        assert_refused(directory, &["--ranges", "8"], "with 256 ranges");
        assert_refused(parent.path(), &[], "has no FORMAT file");
        let format = directory.join("FORMAT");
        let original = fs::read(&format).unwrap();
        fs::write(&format, r#"{"version": 2, "other": true}"#).unwrap();
        assert_refused(directory, &[], "format version 2");
        fs::write(&format, "").unwrap();
        assert_refused(directory, &[], "FORMAT file is damaged");

        fs::write(&format, original).unwrap();
        let (_process, address) = serve(directory, &[]).unwrap();
        assert_eq!(get(address.parse().unwrap(), "kept").await.unwrap(), "yes");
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
fn the_raft_port_hangs_up_on_another_cluster_and_on_bad_frames() {
    run(async {
        let directory = tempfile::tempdir().unwrap();
        let raft = free_address().unwrap().to_string();
        let (_process, http) = serve(directory.path(), &["--peers", &raft]).unwrap();
        let greeting = |ranges: u32| {
            let one = 1u64.to_be_bytes();
            [&b"twnode/1"[..], &one, &one, &ranges.to_be_bytes()].concat()
        };
        let unknown_range = [&[0, 0, 0, 13][..], &[0xff; 13]].concat();
        let inputs = [
            greeting(255),
            [greeting(256), vec![0xff; 4]].concat(),
            [greeting(256), vec![0, 0, 0, 1, 0]].concat(),
            [greeting(256), unknown_range].concat(),
        ];
        for input in inputs {
            let mut stream = TcpStream::connect(&raft).await.unwrap();
            stream.write_all(&input).await.unwrap();
            assert!(stream.read_u8().await.is_err());
        }
        put(http.parse().unwrap(), "still", "serving").await;
    });
}
