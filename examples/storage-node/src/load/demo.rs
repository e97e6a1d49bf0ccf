//! The `demo` command: the whole chain, from a replicated write to a row in a consumer's hands.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use clap::value_parser;
use http_body_util::BodyExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use turnwheel::kv::Timestamp;

use super::client::{Connection, key_path};
use super::cluster::Cluster;
use super::webhook::Webhook;

const CREATE: &str = r#"{"create": "orders", "key": ["id"], "columns": [{"name": "id", "type": "int"}, {"name": "n", "type": "int"}]}"#;
const WATCH: &str = r#"{"watch": ["orders"], "sink": "hook", "updated": true, "resolved": true}"#;
const FEED: &str = "/changefeeds/orders";
/// Few, so that each has many changes whose order can go wrong.
const ROWS: u64 = 20;
/// Each tenant's prefix, and its shares.
const FLOOD: (&str, u32) = ("flood/", 100);
const QUIET: (&str, u32) = ("quiet/", 1000);
/// Between the requests of a client that does not flood.
const THINK: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(60);

/// The options of `turnwheel-node demo`.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct DemoOptions {
    /// How long to measure each of the two clusters before a node is killed
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    seconds: u16,
    /// The flood's connections, each with one write in progress
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u16).range(1..=1000))]
    clients: u16,
    /// The ranges that the flood is spread over
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u16).range(1..=1000))]
    flood_ranges: u16,
}

/// Prints a line for a cluster without shares and for one with them. It fails if anything was lost.
pub async fn demonstrate(options: DemoOptions) -> anyhow::Result<()> {
    let DemoOptions {
        seconds,
        clients,
        flood_ranges,
    } = options;
    println!(
        "3 nodes; {clients} clients flood one tenant's {flood_ranges} ranges for {seconds} s, while \
         a table feeds a webhook;\nthen the node that runs the feed is killed"
    );
    println!(
        "shares  quiet p50 ms  quiet p99 ms  flood writes/s  resumed in s  changes  repeats  lost  out of order"
    );
    let mut faults = 0;
    for has_shares in [false, true] {
        faults += run(options, has_shares).await?;
    }
    ensure!(faults == 0, "{faults} writes were lost or out of order");
    println!("nothing was lost");
    Ok(())
}

async fn run(options: DemoOptions, has_shares: bool) -> anyhow::Result<usize> {
    let webhook = Webhook::start().await?;
    let mut cluster = Cluster::stopped(std::env::current_exe()?, 3, 1)?;
    cluster.options = vec![format!("--sink=hook=http://{}", webhook.address)];
    for (prefix, shares) in [FLOOD, QUIET].into_iter().filter(|_| has_shares) {
        cluster.options.push(format!("--tenant={prefix}={shares}"));
    }
    cluster.start_nodes(&[0, 1, 2])?;
    let nodes = cluster.http.clone();
    split(&nodes, options.flood_ranges).await?;
    let mut admin = Client::new(&nodes, 0);
    admin.demand("POST", "/tables", CREATE).await?;
    admin.demand("PUT", FEED, WATCH).await?;

    let stop = Arc::new(AtomicBool::new(false));
    let start = |position: u16, work| Client::new(&nodes, position).work(work, Arc::clone(&stop));
    let flood_key = |it| format!("{}{:03}/{it}", FLOOD.0, it % options.flood_ranges);
    let flood = (0..options.clients).map(|it| start(it, Work::Flood(flood_key(it))));
    let quiet = (0..3).map(|it| start(it, Work::Quiet(format!("{}{it}", QUIET.0))));
    let (flood, quiet) = (JoinSet::from_iter(flood), JoinSet::from_iter(quiet));
    let table = JoinSet::from_iter((0..3).map(|it| start(it, Work::Table)));
    sleep(super::WARM_UP).await;
    let began = Instant::now();
    sleep(Duration::from_secs(options.seconds.into())).await;
    let window = began..Instant::now();

    let runner = admin.demand("GET", FEED, "").await?["node"].as_u64();
    let runner = runner.context("no node runs the feed")? as usize;
    cluster.stop(runner - 1, Signal::KILL)?;
    let killed = Instant::now();
    // Only another node can deliver this.
    let later = admin.write(&Work::Table, 0).await?;
    until(
        || webhook.read(|it| it.has(0, later)),
        "the feed was not resumed",
    )
    .await?;
    let resumed = killed.elapsed().as_secs_f64();
    stop.store(true, Relaxed);

    let (flood, quiet, table) = (join(flood).await?, join(quiet).await?, join(table).await?);
    let changes = || table.iter().flat_map(|(_, acks)| (0..).zip(acks));
    let last = changes().map(|(_, ack)| ack.at).fold(later, Timestamp::max);
    until(
        || webhook.read(|it| it.resolved >= last),
        "the feed did not catch up",
    )
    .await?;
    let mut lost = webhook.read(|it| {
        changes()
            .filter(|(n, ack)| !it.has(n % ROWS, ack.at))
            .count()
    });
    let written = flood.iter().chain(&quiet).flat_map(|(work, acks)| {
        let key = work.key().unwrap_or_default();
        acks.iter().map(move |ack| (key.to_owned(), ack.at))
    });
    let newest = written.clone().map(|it| it.1).max().unwrap_or(last);
    let stored = timeout(PATIENCE, history(nodes[runner % 3], newest)).await??;
    lost += written.filter(|it| !stored.contains(it)).count();

    let timed = |clients: &[(Work, Vec<Ack>)]| {
        let acks = clients.iter().flat_map(|(_, acks)| acks);
        let acks = acks.filter(|ack| window.contains(&ack.began) && ack.began + ack.took < killed);
        Vec::from_iter(acks.map(|ack| ack.took.as_secs_f64() * 1e3))
    };
    let mut latencies = timed(&quiet);
    latencies.sort_by(f64::total_cmp);
    let percentile = |percent| latencies.get(latencies.len() * percent / 100).copied();
    let [p50, p99] = [50, 99].map(|it| percentile(it).unwrap_or(f64::NAN));
    let rate = timed(&flood).len() as f64 / f64::from(options.seconds);
    let (count, repeats, disorder) =
        webhook.read(|it| (it.changes.len(), it.repeats, it.faults.len()));
    let shares = if has_shares { "on" } else { "off" };
    println!(
        "{shares:>6}{p50:>14.1}{p99:>14.1}{rate:>16.0}{resumed:>14.1}{count:>9}{repeats:>9}\
         {lost:>6}{disorder:>14}"
    );
    Ok(lost + disorder)
}

/// Gives both clusters the same ranges, so that they differ only in the shares.
async fn split(nodes: &[SocketAddr], flood_ranges: u16) -> anyhow::Result<()> {
    let bounds = ["flood/", "flood0", "quiet/", "quiet0"].map(String::from);
    let inner = (1..flood_ranges).map(|it| format!("{}{it:03}", FLOOD.0));
    let mut client = Client::new(nodes, 0);
    for key in bounds.into_iter().chain(inner) {
        client
            .demand("POST", &format!("/ranges/split?key={key}"), "")
            .await?;
    }
    Ok(())
}

async fn until(condition: impl Fn() -> bool, otherwise: &str) -> anyhow::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        ensure!(Instant::now() < deadline, "{otherwise} in {PATIENCE:?}");
        sleep(THINK).await;
    }
    Ok(())
}

async fn join<T: 'static>(clients: JoinSet<anyhow::Result<T>>) -> anyhow::Result<Vec<T>> {
    clients.join_all().await.into_iter().collect()
}

/// What a client writes, again and again. A tenant's client counts up in a key of its own.
enum Work {
    Flood(String),
    Quiet(String),
    Table,
}

impl Work {
    fn key(&self) -> Option<&str> {
        match self {
            Self::Flood(key) | Self::Quiet(key) => Some(key),
            Self::Table => None,
        }
    }
}

struct Ack {
    began: Instant,
    took: Duration,
    at: Timestamp,
}

/// It repeats a request after a 503, and moves on from a node that is down.
struct Client {
    nodes: Vec<SocketAddr>,
    connection: Option<Connection>,
}

impl Client {
    fn new(nodes: &[SocketAddr], position: u16) -> Self {
        let mut nodes = nodes.to_vec();
        let first = usize::from(position) % nodes.len();
        nodes.rotate_left(first);
        Self {
            nodes,
            connection: None,
        }
    }

    async fn send(&mut self, method: &str, path: &str, body: &str) -> anyhow::Result<(u16, Bytes)> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let attempt = async {
                let mut connection = match self.connection.take() {
                    Some(connection) => connection,
                    None => Connection::open(self.nodes[0]).await?,
                };
                let answer = connection.send(method, path, body.to_owned()).await?;
                self.connection = Some(connection);
                anyhow::Ok(answer)
            };
            match attempt.await {
                Ok((503, _)) => {}
                Ok(answer) => return Ok(answer),
                Err(_) => self.nodes.rotate_left(1),
            }
            ensure!(Instant::now() < deadline, "no node answers {method} {path}");
            sleep(10 * THINK).await;
        }
    }

    async fn demand(&mut self, method: &str, path: &str, body: &str) -> anyhow::Result<Value> {
        let (status, answer) = self.send(method, path, body).await?;
        ensure!(
            status == 200,
            "{method} {path} answers {status}: {answer:?}"
        );
        Ok(serde_json::from_slice(&answer)?)
    }

    async fn write(&mut self, work: &Work, count: u64) -> anyhow::Result<Timestamp> {
        let (method, path, body) = match work.key() {
            Some(key) => ("PUT", key_path(key.as_bytes()), json!(count)),
            None => {
                let line = json!({"put": "orders", "row": {"id": count % ROWS, "n": count}});
                ("POST", "/tables".into(), line)
            }
        };
        let answer = self.demand(method, &path, &body.to_string()).await?;
        Ok(answer["ts"].as_str().context("no timestamp")?.parse()?)
    }

    async fn work(mut self, work: Work, stop: Arc<AtomicBool>) -> anyhow::Result<(Work, Vec<Ack>)> {
        let mut acks = Vec::new();
        while !stop.load(Relaxed) {
            let began = Instant::now();
            let at = self.write(&work, acks.len() as u64).await?;
            acks.push(Ack {
                began,
                took: began.elapsed(),
                at,
            });
            if !matches!(work, Work::Flood(_)) {
                sleep(THINK).await;
            }
        }
        Ok((work, acks))
    }
}

/// The timestamps of each key's versions, from a feed of all history up to `last`.
async fn history(
    node: SocketAddr,
    last: Timestamp,
) -> anyhow::Result<HashSet<(String, Timestamp)>> {
    let mut connection = Connection::open(node).await?;
    let mut feed = connection
        .stream("GET", "/feed?since=0", Bytes::new())
        .await?;
    let (mut versions, mut unread) = (HashSet::new(), Vec::new());
    loop {
        let frame = feed.frame().await.context("the feed ended")??;
        unread.extend(frame.into_data().unwrap_or_default());
        let whole = unread.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        for line in serde_json::Deserializer::from_slice(&unread[..whole]).into_iter() {
            let line: Value = line?;
            let at: Timestamp = line["ts"]
                .as_str()
                .with_context(|| line.to_string())?
                .parse()?;
            match line["key"].as_str() {
                Some(key) => _ = versions.insert((key.into(), at)),
                None if at >= last => return Ok(versions),
                None => {}
            }
        }
        unread.drain(..whole);
    }
}
