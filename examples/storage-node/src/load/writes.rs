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
    // Two builds take turns of a second, so that a machine's moods hit both alike.
    let turns = run.against.as_ref().map_or(1, |_| u32::from(run.seconds));
    for &ranges in &options.ranges {
        let mut builds = Vec::new();
        for (build, program) in run.programs()? {
            let cluster = run.settled_cluster(&program, ranges).await?;
            builds.push((build, cluster, Tally::default()));
        }
        for turn in 0..turns {
            for (_, cluster, tally) in &mut builds {
                let start = Instant::now() + if turn == 0 { WARM_UP } else { WARM_UP / 10 };
                let window = start..start + run.duration() / turns;
                let writers = start_writers(&cluster.http, clients, value_bytes, &window);
                let counters_at = async |time: Instant| {
                    sleep_until(time.into()).await;
                    let applied = total(&cluster.http, "node_writes_applied_total").await?;
                    anyhow::Ok((applied, total(&cluster.http, "node_fsyncs_total").await?))
                };
                let before = counters_at(window.start).await?;
                let after = counters_at(window.end).await?;
                tally.applied += after.0 - before.0;
                tally.fsyncs += after.1 - before.1;
                tally.add(writers).await?;
            }
        }
        for (build, _cluster, mut tally) in builds {
            let (p50, p99) = (tally.milliseconds(50)?, tally.milliseconds(99)?);
            let rate = tally.latencies.len() as f64 / run.duration().as_secs_f64();
            let ratio = rate / *first_rate.get_or_insert(rate);
            let (per_fsync, refused) = (tally.applied / tally.fsyncs, tally.refused);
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
        let start = Instant::now() + WARM_UP;
        let window = start..start + run.duration();
        let writers = start_writers(&cluster.http[1..], CLIENTS, 100, &window);
        sleep_until((start + run.duration() / 5).into()).await;
        cluster.signal(0, Signal::TERM)?;
        let mut tally = Tally::default();
        tally.add(writers).await?;
        let (p50, longest) = (tally.milliseconds(50)?, tally.milliseconds(100)?);
        println!("{p50:>6.1}{longest:>12.1}{:>9}{build}", tally.refused);
    }
    Ok(())
}

type Writers = JoinSet<anyhow::Result<Tally>>;

/// Clients that write to random keys until `window` ends, each waiting for its answer.
fn start_writers(
    nodes: &[SocketAddr],
    clients: u16,
    value_bytes: u32,
    window: &Range<Instant>,
) -> Writers {
    let value = Bytes::from(vec![b'v'; value_bytes as usize]);
    let addresses = nodes.iter().cycle().take(clients.into());
    let writers = addresses.map(|&it| write_during(it, value.clone(), window.clone()));
    writers.collect()
}

#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    refused: u64,
    /// The nodes' own counts.
    applied: f64,
    fsyncs: f64,
}

impl Tally {
    async fn add(&mut self, writers: Writers) -> anyhow::Result<()> {
        for tally in writers.join_all().await {
            let tally = tally?;
            self.latencies.extend(tally.latencies);
            self.refused += tally.refused;
        }
        Ok(())
    }

    /// A percentile of the latencies.
    fn milliseconds(&mut self, percent: usize) -> anyhow::Result<f64> {
        ensure!(!self.latencies.is_empty(), "no write was acknowledged");
        let rank = (self.latencies.len() - 1) * percent / 100;
        Ok(self.latencies.select_nth_unstable(rank).1.as_secs_f64() * 1e3)
    }
}

/// Counts the writes that begin within `window`.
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
