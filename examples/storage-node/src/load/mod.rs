//! The `load` and `idle` commands. The tests share their cluster and their client.

pub mod client;
pub mod cluster;

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use clap::value_parser;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use self::client::{Connection, key_path, metric, total};
use self::cluster::{Cluster, settle};

const WARM_UP: Duration = Duration::from_secs(1);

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

/// The options of `turnwheel-node idle`.
#[derive(Debug, clap::Args)]
pub struct IdleOptions {
    /// The number of ranges
    #[arg(long, default_value_t = 10_000)]
    ranges: u32,
    #[command(flatten)]
    run: RunOptions,
}

#[derive(Debug, clap::Args)]
struct RunOptions {
    /// Processes in the cluster
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..=9))]
    nodes: u8,
    /// How long to measure each cluster
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    seconds: u16,
}

impl RunOptions {
    async fn settled_cluster(&self, ranges: u32) -> anyhow::Result<Cluster> {
        let cluster = Cluster::start(std::env::current_exe()?, self.nodes.into(), ranges)?;
        settle(&cluster.http).await?;
        Ok(cluster)
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }
}

/// Prints a line of figures for each number of ranges.
pub async fn measure_writes(options: WriteOptions) -> anyhow::Result<()> {
    let WriteOptions {
        clients,
        value_bytes,
        run,
        ..
    } = &options;
    println!(
        "{} nodes, {clients} clients, {value_bytes}-byte values, random keys, {} s",
        run.nodes, run.seconds
    );
    println!("ranges  writes/s  vs first  p50 ms  p99 ms  writes/fsync  refused");
    let value = Bytes::from(vec![b'v'; *value_bytes as usize]);
    let mut first_rate = None;
    for &ranges in &options.ranges {
        let cluster = run.settled_cluster(ranges).await?;
        let start = Instant::now() + WARM_UP;
        let window = start..start + run.duration();
        let mut writers = JoinSet::new();
        for &address in cluster.http.iter().cycle().take(usize::from(*clients)) {
            writers.spawn(write_during(address, value.clone(), window.clone()));
        }
        let counters_at = async |time: Instant| {
            sleep_until(time.into()).await;
            let applied = total(&cluster.http, "node_writes_applied_total").await?;
            anyhow::Ok((applied, total(&cluster.http, "node_fsyncs_total").await?))
        };
        let before = counters_at(window.start).await?;
        let after = counters_at(window.end).await?;
        let per_fsync = (after.0 - before.0) / (after.1 - before.1);

        let (mut latencies, mut refused) = (Vec::new(), 0);
        for tally in writers.join_all().await {
            let tally = tally?;
            latencies.extend(tally.latencies);
            refused += tally.refused;
        }
        ensure!(!latencies.is_empty(), "no write was acknowledged");
        latencies.sort_unstable();
        let [p50, p99] = [50, 99].map(|p| latencies[latencies.len() * p / 100].as_secs_f64() * 1e3);
        let rate = latencies.len() as f64 / run.duration().as_secs_f64();
        let ratio = rate / *first_rate.get_or_insert(rate);
        println!(
            "{ranges:>6}{rate:>10.0}{ratio:>10.2}{p50:>8.1}{p99:>8.1}{per_fsync:>14.1}{refused:>9}"
        );
    }
    Ok(())
}

#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    refused: u64,
}

/// Writes until the window ends, and counts the writes that began within it.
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

/// Prints each node's CPU and memory, once every range has a leader and sleeps.
pub async fn measure_idle(options: IdleOptions) -> anyhow::Result<()> {
    const CPU: &str = "process_cpu_seconds_total";
    let IdleOptions { ranges, run } = options;
    let cluster = run.settled_cluster(ranges).await?;
    sleep(WARM_UP).await;
    let mut before = Vec::new();
    for &address in &cluster.http {
        before.push((metric(address, CPU).await?, Instant::now()));
    }
    sleep(run.duration()).await;

    println!(
        "{} nodes, {ranges} idle ranges, {} s",
        run.nodes, run.seconds
    );
    println!("node  % of a core  resident MiB");
    for (id, (&address, (cpu, time))) in (1..).zip(cluster.http.iter().zip(before)) {
        let percent = 100.0 * (metric(address, CPU).await? - cpu) / time.elapsed().as_secs_f64();
        let resident = metric(address, "process_resident_memory_bytes").await;
        let mebibytes = resident.unwrap_or(f64::NAN) / f64::from(1 << 20);
        println!("{id:>4}{percent:>13.2}{mebibytes:>14.1}");
    }
    Ok(())
}
