//! The main job: a storage node's load, offered in an open loop.

mod cost;
mod hog;
mod ledger;
mod node;
mod output;
mod percentiles;
mod range;
mod recording;
mod report;
pub mod scene;
mod setup;
mod sharing;
mod tenants;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use turnwheel::Pinning;

pub use self::cost::Cost;
use self::hog::Hogs;
pub use self::ledger::{Outcome, Times};
pub use self::node::Node;
pub use self::output::Output;
pub use self::report::{TraceFacts, grouped};
pub use self::setup::{Limits, Setup};
pub use self::tenants::{MAX_TENANTS, Tenant, Tenants};
use crate::{flags, system};

const DEFAULT_RATE: u32 = 500_000;
const DEFAULT_FLOOD: u32 = 2_500;
const DEFAULT_BACKGROUND: u32 = 16;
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
    /// Leave tenants, a flood and background work all in one group, for comparison
    #[arg(long)]
    no_groups: bool,
    /// Print one JSON object in place of the report
    #[arg(long)]
    json: bool,
    /// Write the waits, in microseconds, as an HdrHistogram percentile file
    #[arg(long, value_name = "FILE")]
    pub hdr: Option<PathBuf>,
    #[command(flatten)]
    recording: recording::Args,
}

impl RunArgs {
    /// How many workers can have a core each.
    pub fn cores(&self) -> usize {
        match &self.pinning {
            Pinning::Cores(cores) => cores.len().min(system::cpu_count()),
            _ => system::cpu_count(),
        }
    }

    pub fn setup(&self, ranges: u32, tenants: Tenants) -> Setup {
        Setup {
            workers: match (self.workers, &self.pinning) {
                (Some(workers), _) => workers.into(),
                (None, Pinning::Cores(cores)) => cores.len(),
                (None, _) => (system::cpu_count() - 1).max(1),
            },
            pinning: self.pinning.clone(),
            ranges,
            cost: self.cost,
            tenants,
            use_groups: !self.no_groups,
            hogs: Hogs::default(),
            recording_bytes: self.recording.max_bytes(),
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
    /// Divide the processors among this many tenants, each with a group
    // Two groups are kept for the flood and the background.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_TENANTS as i64 - 2))]
    tenants: Option<u32>,
    /// Add a tenant with N always-ready processors and runs of 200us [N: 2500]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=50_000))]
    flood: Option<Option<u32>>,
    /// Add N background processors that use all the time that they are given [N: 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=10_000))]
    background: Option<Option<u32>>,
    #[command(flatten)]
    run: RunArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let tenants = args.tenants.unwrap_or(0);
    ensure!(
        tenants <= args.processors,
        "--tenants is more than --processors, but each tenant needs one"
    );
    let output = Output::prepare(&args.run)?;
    let setup = Setup {
        hogs: Hogs {
            flood: args.flood.map_or(0, |count| count.unwrap_or(DEFAULT_FLOOD)),
            background: args
                .background
                .map_or(0, |count| count.unwrap_or(DEFAULT_BACKGROUND)),
            lifetime: args.duration + OVERTIME,
        },
        ..args
            .run
            .setup(args.processors, Tenants::evenly(tenants, args.processors))
    };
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
    output.emit(outcome, None)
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
