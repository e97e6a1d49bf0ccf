//! Takes one measurement on glommio, for `turnwheel-perf compare --glommio PROGRAM`.
//!
//! The workloads are compiled from the same files as for every other engine.

mod pool;

#[expect(dead_code, reason = "only the fairness workloads run here")]
#[path = "../../src/compare"]
mod compare {
    pub mod tally;
    pub mod trial;
    pub mod engines {
        mod pool;
        pub use pool::*;
    }
    pub mod workloads {
        mod latency;
        pub mod saturated;
        pub mod shares;
        pub mod tenants;
    }
}
#[expect(dead_code, reason = "only the fairness workloads run here")]
#[path = "../../src/system.rs"]
mod system;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Parser;

use self::compare::trial::{Engine, Trial};
use self::compare::workloads::{saturated, shares, tenants};
use self::pool::GlommioPool;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Print a workload's figures as a JSON array
    Measure {
        workload: String,
        engine: Engine,
        #[arg(long, default_value_t = 0.75)]
        seconds: f64,
        #[arg(long)]
        no_pin: bool,
    },
}

fn main() -> Result<()> {
    let Command::Measure {
        workload,
        engine,
        seconds,
        no_pin,
    } = Command::parse();
    ensure!(engine == Engine::Glommio, "the only engine here is glommio");
    let trial = Trial::new(engine, Duration::try_from_secs_f64(seconds)?, !no_pin);
    let values = match workload.as_str() {
        "flood" => tenants::flood::<GlommioPool>(&trial)?,
        "background" => tenants::background::<GlommioPool>(&trial)?,
        "shares" => shares::shares::<GlommioPool>(&trial)?,
        "groups-1000" => vec![saturated::yielding_in_groups::<GlommioPool>(&trial)?],
        _ => bail!("{workload} has no form for glommio"),
    };
    compare::tally::faults()?;
    println!("{values:?}");
    Ok(())
}
