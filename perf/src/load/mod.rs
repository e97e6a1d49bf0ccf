//! The main job: a storage node's load, offered in an open loop.

mod cost;
mod ledger;
mod node;
mod output;
mod percentiles;
mod range;
mod report;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use turnwheel::Pinning;

pub use self::cost::Cost;
pub use self::ledger::{Outcome, Times};
pub use self::node::{MAILBOX_CAPACITY, Node, Setup};
pub use self::output::Output;
pub use self::report::{TraceFacts, grouped};
use crate::{flags, system};

const DEFAULT_RATE: u32 = 500_000;
const SIZES: RangeInclusive<u64> = 16..=1024;
/// One request in this many is a read.
const READ_EVERY: u64 = 100;
/// A range is stopped and started again once in this many requests.
const RESTART_EVERY: u64 = 1_000;
/// A generator that has fallen behind may run over by this much.
const OVERTIME: Duration = Duration::from_secs(2);

/// The flags that the main job shares with `replay`.
#[derive(clap::Args)]
pub struct RunArgs {
    /// Worker threads [default: one for each CPU but the generator's]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=flags::MAX_WORKERS))]
    pub workers: Option<u16>,
    /// Where workers run: auto, off, or a list of CPUs such as 0,2
    #[arg(long, default_value = "auto", value_parser = flags::pinning)]
    pinning: Pinning,
    #[command(flatten)]
    pub cost: Cost,
    /// Print one JSON object in place of the report
    #[arg(long)]
    json: bool,
    /// Write the waits, in microseconds, as an HdrHistogram percentile file
    #[arg(long, value_name = "FILE")]
    pub hdr: Option<PathBuf>,
}

impl RunArgs {
    /// How many workers can have a core each.
    pub fn cores(&self) -> usize {
        match &self.pinning {
            Pinning::Cores(cores) => cores.len().min(system::cpu_count()),
            _ => system::cpu_count(),
        }
    }

    pub fn setup(&self, ranges: u32) -> Setup {
        Setup {
            workers: match (self.workers, &self.pinning) {
                (Some(workers), _) => workers.into(),
                (None, Pinning::Cores(cores)) => cores.len(),
                (None, _) => (system::cpu_count() - 1).max(1),
            },
            pinning: self.pinning.clone(),
            ranges,
            cost: self.cost,
        }
    }
}

#[derive(clap::Args)]
#[group(id = "load")]
pub struct Args {
    /// Processors, each with a mailbox and a tick
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..=flags::MAX_PROCESSORS))]
    processors: u32,
    /// Requests a second [default: 500000, or what half fills the pool at --cost]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=1_000_000_000))]
    rate: Option<u32>,
    /// How long to run, such as 5, 0.5s or 10m
    #[arg(long, default_value = "5", value_parser = flags::duration)]
    duration: Duration,
    #[command(flatten)]
    run: RunArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let output = Output::prepare(&args.run)?;
    let setup = args.run.setup(args.processors);
    let mean_cost = setup.cost.of(SIZES.start().midpoint(*SIZES.end()));
    let capacity = setup.workers.min(args.run.cores()) as f64 / mean_cost.as_secs_f64();
    let rate = (args.rate).unwrap_or(((capacity / 2.0) as u32).clamp(1, DEFAULT_RATE));
    let planned = ((args.duration.as_secs_f64() * f64::from(rate)).round() as u64).max(1);
    // The mailboxes could take hours of work, so a full one is too late a sign of overload.
    let feasible = ((args.duration + OVERTIME).as_secs_f64() * capacity).ceil() as u64;
    let mut random = fastrand::Rng::with_seed(1);
    let outcome = Node::drive(&setup, planned, |node| {
        for request in 1..=planned.min(feasible) {
            let due = due(request, rate);
            if node.wait_until(due) > due.max(args.duration) + OVERTIME {
                break;
            }
            let range = skewed_range(&mut random, args.processors);
            if request % READ_EVERY == 0 {
                node.read(range, due)?;
            } else {
                node.write(range, due, random.u64(SIZES))?;
            }
            // The range has just been sent something, so its stop races with real work.
            if request % RESTART_EVERY == 0 {
                node.restart(range)?;
            }
        }
        Ok(())
    })?;
    output.emit(&outcome, None)
}

/// When the nth request is due, at so many a second.
fn due(request: u64, rate: u32) -> Duration {
    let (seconds, rest) = (request / u64::from(rate), request % u64::from(rate));
    Duration::from_secs(seconds) + Duration::from_secs(rest) / rate
}

/// Close to a Zipf distribution: the nth busiest range gets 1/n of the busiest one's traffic.
fn skewed_range(random: &mut fastrand::Rng, ranges: u32) -> u32 {
    // A prime above every range count, so that multiplying scatters ranks without collisions.
    const SCATTER: u64 = 2_654_435_761;
    let rank = (f64::from(ranges) + 1.0).powf(random.f64()) as u64;
    (rank * SCATTER % u64::from(ranges)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traffic_is_skewed_and_reaches_every_range() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut hits = [0_u32; 100];
        (0..100_000).for_each(|_| hits[skewed_range(&mut random, 100) as usize] += 1);
        hits.sort_unstable();
        assert!(hits[0] > 0);
        assert!(hits[90..].iter().sum::<u32>() > 50_000, "{hits:?}");
    }
}
