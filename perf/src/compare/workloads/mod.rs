//! The scheduler's workloads, with their sizes and targets.

mod latency;
mod mailbox;
mod rounds;
mod saturated;
mod timers;

use anyhow::Result;

use self::latency::{busy_p99, priority_p99, quiet};
use self::rounds::{memory, tick, wave};
use self::saturated::{relay, skewed, yielding};
use super::catalog::Target::{self, TimesTokio, Value};
use super::catalog::{Figure, Workload};
use super::engines::on_engine;
use super::trial::{Engine, Trial};

const MRUNS: &str = "Mruns/s";

/// A workload with one figure, on all engines.
macro_rules! workload {
    ($figure:expr, |$trial:ident| $value:expr) => {
        Workload {
            figures: &[$figure],
            engines: &Engine::ALL,
            measure: |$trial| Ok(vec![$value?]),
        }
    };
}

#[rustfmt::skip]
pub const CORE: &[Workload] = &[
    workload!(Figure::higher("wave", MRUNS, TimesTokio(2.5)), |t| on_engine!(wave(t, 10_000))),
    workload!(Figure::higher("wave-1m", MRUNS, TimesTokio(3.5)), |t| on_engine!(wave(t, 1_000_000))),
    workload!(Figure::higher("relay", MRUNS, TimesTokio(2.0)), |t| on_engine!(relay(t, 2))),
    workload!(Figure::higher("yield", MRUNS, TimesTokio(2.0)), |t| on_engine!(yielding(t, 2))),
    workload!(Figure::higher("tick", MRUNS, TimesTokio(5.0)), |t| on_engine!(tick(t, 2, 1_000_000))),
    workload!(Figure::lower("memory", "B", TimesTokio(3.0)), |t| on_engine!(memory(t, 1_000_000))),
    workload!(Figure::lower("busy-p99", "µs", TimesTokio(4.0)), |t| on_engine!(busy_p99(t))),
    Workload {
        figures: &[
            Figure::lower("quiet-p50", "µs", TimesTokio(1.0 / 1.25)),
            Figure::lower("quiet-cpu", "%", TimesTokio(1.0 / 1.5)),
        ],
        engines: &Engine::ALL,
        measure: |t| on_engine!(quiet(t)),
    },
];

#[rustfmt::skip]
pub const SERVICES: &[Workload] = &[
    workload!(Figure::higher("skew", "x", Value(1.7)), |t| speed_up(1, 2, |n| on_engine!(skewed(t, n)))),
    workload!(Figure::lower("priority", "µs", TimesTokio(20.0)), |t| on_engine!(priority_p99(t))),
    workload!(Figure::higher("mailbox", "Mmsg/s", TimesTokio(2.0)), |t| mailbox::throughput(t)),
    workload!(Figure::lower("timers", "%", TimesTokio(3.0)), |t| timers::cpu(t)),
];

/// Whether a run's cost and a processor's memory stay flat as processors are added.
#[rustfmt::skip]
pub const SCALE: &[Workload] = &[
    workload!(Figure::lower("wave-ns-100k", "ns/run", Target::None), |t| wave_cost(t, 100_000)),
    workload!(Figure::lower("wave-ns-1m", "ns/run", Target::None), |t| wave_cost(t, 1_000_000)),
    workload!(Figure::lower("wave-ns-4m", "ns/run", Target::None), |t| wave_cost(t, 4_000_000)),
    workload!(Figure::lower("tick-ns-100k", "ns/run", Target::None), |t| tick_cost(t, 100_000)),
    workload!(Figure::lower("tick-ns-1m", "ns/run", Target::None), |t| tick_cost(t, 1_000_000)),
    workload!(Figure::lower("tick-ns-4m", "ns/run", Target::None), |t| tick_cost(t, 4_000_000)),
    workload!(Figure::lower("memory-100k", "B", Target::None), |t| on_engine!(memory(t, 100_000))),
    workload!(Figure::lower("memory-1m", "B", Target::None), |t| on_engine!(memory(t, 1_000_000))),
    workload!(Figure::lower("memory-4m", "B", Target::None), |t| on_engine!(memory(t, 4_000_000))),
];

/// The throughput of eight workers on two cores, over that of two workers.
#[rustfmt::skip]
pub const CROWDED: &[Workload] = &[
    workload!(Figure::higher("relay-8w", "x", Target::None), |t| speed_up(2, 8, |n| on_engine!(relay(t, n)))),
    workload!(Figure::higher("yield-8w", "x", Target::None), |t| speed_up(2, 8, |n| on_engine!(yielding(t, n)))),
    workload!(Figure::higher("tick-8w", "x", Target::None), |t| speed_up(2, 8, |n| on_engine!(tick(t, n, 1_000_000)))),
];

fn speed_up(few: usize, many: usize, throughput: impl Fn(usize) -> Result<f64>) -> Result<f64> {
    let base = throughput(few)?;
    Ok(throughput(many)? / base)
}

fn wave_cost(trial: &Trial, processors: usize) -> Result<f64> {
    Ok(1e3 / on_engine!(wave(trial, processors))?)
}

/// With one worker, so that the producer has a core and sees a short round end at once.
fn tick_cost(trial: &Trial, processors: usize) -> Result<f64> {
    Ok(1e3 / on_engine!(tick(trial, 1, processors))?)
}
