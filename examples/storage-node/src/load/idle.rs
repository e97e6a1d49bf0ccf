//! The `idle` command.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::ensure;
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::client::{Connection, metric};
use super::{RunOptions, WARM_UP};

/// The options of `turnwheel-node idle`.
#[derive(Debug, clap::Args)]
pub struct IdleOptions {
    /// The number of ranges
    #[arg(long, default_value_t = 10_000)]
    ranges: u32,
    /// Keep a feed of all keys open on node 1
    #[arg(long)]
    feed: bool,
    #[command(flatten)]
    run: RunOptions,
}

/// Prints each node's CPU and memory, once every range has a leader and sleeps.
pub async fn measure_idle(options: IdleOptions) -> anyhow::Result<()> {
    const CPU: &str = "process_cpu_seconds_total";
    let IdleOptions { ranges, feed, run } = options;
    let (nodes, seconds) = (run.nodes, run.seconds);
    println!("{nodes} nodes, {ranges} idle ranges, {seconds} s");
    println!("node  % of a core  resident MiB");
    for (build, program) in run.programs()? {
        let cluster = run.settled_cluster(&program, ranges).await?;
        let reader = match feed {
            true => Some(follow_all_keys(cluster.http[0]).await?),
            false => None,
        };
        sleep(WARM_UP).await;
        let mut before = Vec::new();
        for &address in &cluster.http {
            before.push((metric(address, CPU).await?, Instant::now()));
        }
        sleep(run.duration()).await;
        ensure!(reader.is_none_or(|it| !it.is_finished()), "the feed ended");
        for (id, (&address, (cpu, time))) in (1..).zip(cluster.http.iter().zip(before)) {
            let share = (metric(address, CPU).await? - cpu) / time.elapsed().as_secs_f64();
            let resident = metric(address, "process_resident_memory_bytes").await;
            let mebibytes = resident.unwrap_or(f64::NAN) / f64::from(1 << 20);
            println!("{id:>4}{:>13.2}{mebibytes:>14.1}{build}", 100.0 * share);
        }
    }
    Ok(())
}

/// Returns once the feed's checkpoint has moved, and goes on reading until the node ends.
async fn follow_all_keys(node: SocketAddr) -> anyhow::Result<JoinHandle<()>> {
    let mut connection = Connection::open(node).await?;
    let mut feed = connection.stream("GET", "/feed", Bytes::new()).await?;
    let mut first = None;
    while let Some(frame) = feed.frame().await {
        let line = frame?.into_data().unwrap_or_default();
        if *first.get_or_insert_with(|| line.clone()) != line {
            break;
        }
    }
    let read_on = async move { while let Some(Ok(_)) = feed.frame().await {} };
    Ok(tokio::spawn(read_on))
}
