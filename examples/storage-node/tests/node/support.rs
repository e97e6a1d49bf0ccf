use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use turnwheel::kv::Timestamp;
use turnwheel_node::load::client::{Connection, key_path, metric};
use turnwheel_node::load::cluster::{Cluster, settle};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_turnwheel-node");
pub const WATCHDOG: Duration = Duration::from_secs(240);

/// Runs a test under a watchdog.
pub fn run(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let watched = async { tokio::time::timeout(WATCHDOG, test).await };
    let runtime = runtime.enable_all().build().unwrap();
    runtime.block_on(watched).expect("the test hangs");
}

/// Polls, since nothing else crosses from one process to another.
pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        pause().await;
    }
}

pub async fn pause() {
    tokio::time::sleep(Duration::from_millis(25)).await;
}

pub async fn cluster(nodes: usize, ranges: u32) -> Cluster {
    let cluster = Cluster::start(PROGRAM, nodes, ranges).unwrap();
    settle(&cluster.http).await.unwrap();
    cluster
}

/// Waits until each node leads its share of the ranges.
pub async fn leaders_are_spread(nodes: &[SocketAddr]) {
    for (position, &node) in nodes.iter().enumerate() {
        let ranges = metric(node, "node_ranges").await.unwrap() as usize;
        let share = (position..=ranges).step_by(nodes.len()).count() as f64;
        until(async || metric(node, "node_led_ranges").await.unwrap() == share).await;
    }
}

/// The status and the body of `GET /health`.
pub async fn health(node: SocketAddr) -> (u16, String) {
    let (status, body) = send(node, "GET", "/health", "").await.unwrap();
    (status, String::from_utf8(body.into()).unwrap())
}

pub async fn until_healthy(node: SocketAddr) {
    until(async || health(node).await.0 == 200).await;
}

/// Sends `request` as it is, and returns all that comes until the node hangs up.
pub async fn send_raw(node: SocketAddr, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(node).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

pub async fn send(
    node: SocketAddr,
    method: &str,
    path: &str,
    body: impl Into<Bytes>,
) -> anyhow::Result<(u16, Bytes)> {
    Connection::open(node).await?.send(method, path, body).await
}

/// Puts, or with `None` deletes. After an error the write may or may not have happened.
pub async fn try_write(
    node: SocketAddr,
    key: &[u8],
    value: Option<Bytes>,
) -> anyhow::Result<Timestamp> {
    let method = if value.is_some() { "PUT" } else { "DELETE" };
    let (status, body) = send(node, method, &key_path(key), value.unwrap_or_default()).await?;
    assert!(matches!(status, 200 | 503), "{status} {body:?}");
    anyhow::ensure!(status == 200, "{body:?}");
    Ok(timestamp(&serde_json::from_slice(&body).unwrap()))
}

pub async fn put(node: SocketAddr, key: impl AsRef<[u8]>, value: impl Into<Bytes>) -> Timestamp {
    let written = try_write(node, key.as_ref(), Some(value.into())).await;
    written.unwrap()
}

pub async fn try_get(node: SocketAddr, key: &[u8]) -> anyhow::Result<Option<Bytes>> {
    let (status, body) = send(node, "GET", &key_path(key), "").await?;
    assert!(matches!(status, 200 | 404 | 503), "{status} {body:?}");
    anyhow::ensure!(status != 503, "{body:?}");
    Ok((status == 200).then_some(body))
}

pub async fn get(node: SocketAddr, key: impl AsRef<[u8]>) -> Option<Bytes> {
    try_get(node, key.as_ref()).await.unwrap()
}

pub fn timestamp(object: &Value) -> Timestamp {
    object["ts"].as_str().unwrap().parse().unwrap()
}

/// A feed line's field, in whichever encoding it came.
pub fn bytes(line: &Value, name: &str) -> Option<Bytes> {
    match line[format!("{name}_base64")].as_str() {
        Some(encoded) => Some(BASE64_STANDARD.decode(encoded).unwrap().into()),
        None => line[name].as_str().map(|text| text.to_owned().into()),
    }
}

pub struct Feed {
    body: Incoming,
    unread: Bytes,
}

impl Feed {
    pub async fn open(node: SocketAddr, query: &str) -> anyhow::Result<Self> {
        let (mut connection, path) = (Connection::open(node).await?, format!("/feed?{query}"));
        let response = connection.stream("GET", &path, Bytes::new()).await?;
        assert_eq!(response.status(), 200);
        Ok(Self {
            body: response.into_body(),
            unread: Bytes::new(),
        })
    }

    /// `None` at a clean end, and an error if the connection broke.
    pub async fn line(&mut self) -> anyhow::Result<Option<Value>> {
        let mut line = Vec::new();
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                line.extend_from_slice(&self.unread.split_to(end + 1));
                return Ok(Some(serde_json::from_slice(&line).unwrap()));
            }
            line.extend_from_slice(&std::mem::take(&mut self.unread));
            match self.body.frame().await {
                Some(frame) => self.unread = frame?.into_data().unwrap(),
                None => return Ok(None),
            }
        }
    }

    /// The value lines that come before a checkpoint at or above `goal`.
    pub async fn values_until(&mut self, goal: Timestamp) -> Vec<Value> {
        let mut values = Vec::new();
        loop {
            let line = self.line().await.unwrap().unwrap();
            match line["type"].as_str() {
                Some("value") => values.push(line),
                Some("checkpoint") if timestamp(&line) >= goal => return values,
                Some("checkpoint") => {}
                _ => panic!("unexpected line {line}"),
            }
        }
    }
}

pub type Versions = BTreeMap<(Bytes, Timestamp), Option<Bytes>>;

/// All of history, up to a checkpoint at or above `end`.
pub async fn stored_versions(node: SocketAddr, end: Timestamp) -> Versions {
    let mut feed = Feed::open(node, "since=0").await.unwrap();
    let lines = feed.values_until(end).await;
    let version = |line| (bytes(line, "key").unwrap(), timestamp(line));
    let versions = lines.iter().map(|it| (version(it), bytes(it, "value")));
    versions.collect()
}
