//! The `load` and `hand-over` commands.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use clap::value_parser;
use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::sleep_until;

use super::client::{Connection, key_path, total};
use super::{RunOptions, WARM_UP};

/// The options of `turnwheel-node load`.
#[derive(Debug, clap::Args)]
pub struct WriteOptions {
    /// The numbers of ranges to measure, each on a new cluster
    #[arg(long, value_delimiter = ',', default_value = "10,1000,10000")]
    ranges: Vec<u32>,
    /// Connections, spread over the nodes, each with one write in progress
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u16).range(1..=4000))]
    clients: u16,
    /// The size of each value
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(..=1 << 20))]
    value_bytes: u32,
    #[command(flatten)]
    run: RunOptions,
}

/// The options of `turnwheel-node hand-over`.
#[derive(Debug, clap::Args)]
pub struct HandOverOptions {
    /// The number of ranges
    #[arg(long, default_value_t = 256)]
    ranges: u32,
    #[command(flatten)]
    run: RunOptions,
}

/// Prints a line of figures for each number of ranges.
pub async fn measure_writes(options: WriteOptions) -> anyhow::Result<()> {
    let (clients, value_bytes, run) = (options.clients, options.value_bytes, &options.run);
    println!(
        "{} nodes, {clients} clients, {value_bytes}-byte values, random keys, {} s",
        run.nodes, run.seconds
    );
    println!("ranges  writes/s  vs first  p50 ms  p99 ms  writes/fsync  refused");
    let mut first_rate = None;
    for &ranges in &options.ranges {
        for (build, program) in run.programs()? {
            let cluster = run.settled_cluster(&program, ranges).await?;
            let writers = Writers::start(&cluster.http, clients, value_bytes, run.duration());
            let counters_at = async |time: Instant| {
                sleep_until(time.into()).await;
                let applied = total(&cluster.http, "node_writes_applied_total").await?;
                anyhow::Ok((applied, total(&cluster.http, "node_fsyncs_total").await?))
            };
            let before = counters_at(writers.window.start).await?;
            let after = counters_at(writers.window.end).await?;
            let per_fsync = (after.0 - before.0) / (after.1 - before.1);

            let tally = writers.finish().await?;
            let [p50, p99] = [50, 99].map(|percent| tally.milliseconds(percent));
            let rate = tally.latencies.len() as f64 / run.duration().as_secs_f64();
            let (ratio, refused) = (rate / *first_rate.get_or_insert(rate), tally.refused);
            println!(
                "{ranges:>6}{rate:>10.0}{ratio:>10.2}{p50:>8.1}{p99:>8.1}{per_fsync:>14.1}\
                 {refused:>9}{build}"
            );
        }
    }
    Ok(())
}

/// Sends node 1 SIGTERM while clients write through the others, and prints the longest wait.
pub async fn measure_hand_over(options: HandOverOptions) -> anyhow::Result<()> {
    const CLIENTS: u16 = 16;
    let HandOverOptions { ranges, run } = options;
    let nodes = run.nodes;
    ensure!(nodes >= 3, "--nodes must be 3 or more, to keep a quorum");
    println!("{nodes} nodes, {ranges} ranges, {CLIENTS} clients, SIGTERM to node 1");
    println!("p50 ms  longest ms  refused");
    for (build, program) in run.programs()? {
        let cluster = run.settled_cluster(&program, ranges).await?;
        let writers = Writers::start(&cluster.http[1..], CLIENTS, 100, run.duration());
        sleep_until((writers.window.start + run.duration() / 5).into()).await;
        cluster.signal(0, Signal::TERM)?;
        let tally = writers.finish().await?;
        let [p50, longest] = [50, 100].map(|percent| tally.milliseconds(percent));
        println!("{p50:>6.1}{longest:>12.1}{:>9}{build}", tally.refused);
    }
    Ok(())
}

/// Clients that write to random keys, each waiting for its answer.
struct Writers {
    /// Only the writes that begin in it count.
    window: Range<Instant>,
    tasks: JoinSet<anyhow::Result<Tally>>,
}

impl Writers {
    fn start(nodes: &[SocketAddr], clients: u16, value_bytes: u32, duration: Duration) -> Self {
        let value = Bytes::from(vec![b'v'; value_bytes as usize]);
        let start = Instant::now() + WARM_UP;
        let window = start..start + duration;
        let addresses = nodes.iter().cycle().take(clients.into());
        let tasks = addresses.map(|&it| write_during(it, value.clone(), window.clone()));
        Self {
            tasks: tasks.collect(),
            window,
        }
    }

    async fn finish(self) -> anyhow::Result<Tally> {
        let mut sum = Tally::default();
        for tally in self.tasks.join_all().await {
            let tally = tally?;
            sum.latencies.extend(tally.latencies);
            sum.refused += tally.refused;
        }
        ensure!(!sum.latencies.is_empty(), "no write was acknowledged");
        sum.latencies.sort_unstable();
        Ok(sum)
    }
}

#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    refused: u64,
}

impl Tally {
    /// A percentile of the latencies, which must be sorted.
    fn milliseconds(&self, percent: usize) -> f64 {
        self.latencies[(self.latencies.len() - 1) * percent / 100].as_secs_f64() * 1e3
    }
}

async fn write_during(
    address: SocketAddr,
    value: Bytes,
    window: Range<Instant>,
) -> anyhow::Result<Tally> {
    let mut connection = Connection::open(address).await?;
    let mut tally = Tally::default();
    while Instant::now() < window.end {
        let path = key_path(&fastrand::u64(..).to_be_bytes());
        let began = Instant::now();
        let (status, body) = connection.send("PUT", &path, value.clone()).await?;
        ensure!(matches!(status, 200 | 503), "status {status}: {body:?}");
        match (window.contains(&began), status) {
            (false, _) => {}
            (true, 200) => tally.latencies.push(began.elapsed()),
            (true, _) => tally.refused += 1,
        }
    }
    Ok(tally)
}
