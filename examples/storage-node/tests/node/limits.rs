//! Clients that send too slowly, read nothing, or are too many.

use std::time::Duration;

use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use turnwheel::Pinning;
use turnwheel_node::load::client::{Connection, metric};
use turnwheel_node::{Config, Limits, Node};

use crate::support::{Feed, get, put, run, send, send_raw, until};

async fn node_with(limits: Limits) -> (Node, TempDir) {
    let directory = TempDir::new().unwrap();
    let config = Config {
        outlets: Default::default(),
        dir: directory.path().into(),
        http: "127.0.0.1:0".into(),
        id: 1,
        peers: Vec::new(),
        ranges: Some(8),
        workers: Some(1),
        pinning: Pinning::Off,
        policy: Default::default(),
        limits,
    };
    (Node::start(&config, None).await.unwrap(), directory)
}

/// A node with more history in each range than a socket holds, and feeds of it that nobody reads.
async fn node_with_unread_feeds(limits: Limits) -> (Node, TempDir, Vec<TcpStream>) {
    let (node, directory) = node_with(limits).await;
    for key in 0..64 {
        put(node.http_address(), [key * 4], vec![b'v'; 70_000]).await;
    }
    let mut feeds = Vec::new();
    for _ in 0..17 {
        let mut stream = TcpStream::connect(node.http_address()).await.unwrap();
        let request = b"GET /feed?since=0 HTTP/1.1\r\n\r\n";
        stream.write_all(request).await.unwrap();
        stream.readable().await.unwrap();
        feeds.push(stream);
    }
    (node, directory, feeds)
}

#[test]
fn a_body_that_comes_too_slowly_gets_a_408() {
    run(async {
        let limits = Limits {
            body_time: Duration::from_millis(100),
            ..Limits::default()
        };
        let (node, _directory) = node_with(limits).await;
        let request = "PUT /kv/a HTTP/1.1\r\ncontent-length: 10\r\n\r\nhalf";
        let answer = send_raw(node.http_address(), request).await;
        assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");
        assert!(answer.contains("too slowly"), "{answer}");
        assert_eq!(get(node.http_address(), "a").await, None);
        node.shutdown().await;
    });
}

#[test]
fn one_connection_too_many_gets_a_503() {
    run(async {
        let limits = Limits {
            connections: 8,
            ..Limits::default()
        };
        let (node, _directory) = node_with(limits).await;
        let (address, mut connections) = (node.http_address(), Vec::new());
        for _ in 0..8 {
            connections.push(Connection::open(address).await.unwrap());
        }
        let answer = send_raw(address, "").await;
        assert!(answer.starts_with("HTTP/1.1 503"), "{answer}");
        assert!(answer.contains("too many connections"), "{answer}");
        for connection in &mut connections {
            assert_eq!(connection.send("GET", "/metrics", "").await.unwrap().0, 200);
        }

        connections.pop();
        let is_served = async || send(address, "GET", "/metrics", "").await.ok();
        until(async || is_served().await.is_some_and(|it| it.0 == 200)).await;
        node.shutdown().await;
    });
}

#[test]
fn feeds_that_nobody_reads_hold_up_no_other() {
    run(async {
        let limits = Limits {
            unread_time: Duration::from_secs(3600),
            ..Limits::default()
        };
        let (node, _directory, unread) = node_with_unread_feeds(limits).await;
        let mut feed = Feed::open(node.http_address(), "").await.unwrap();
        let written = put(node.http_address(), "a", "v").await;
        let values = feed.values_until(written).await;
        assert_eq!(values.iter().filter(|line| line["key"] == "a").count(), 1);
        drop(unread);
        node.shutdown().await;
    });
}

#[test]
fn a_client_that_takes_nothing_is_cut_off() {
    run(async {
        let limits = Limits {
            unread_time: Duration::from_millis(200),
            ..Limits::default()
        };
        let (node, _directory, _unread) = node_with_unread_feeds(limits).await;
        until(async || metric(node.http_address(), "node_feeds").await.unwrap() == 0.0).await;
        node.shutdown().await;
    });
}
