//! The scheduler's workloads, with their sizes and targets.

mod conversations;
mod deadlines;
mod latency;
mod lifetimes;
mod mailbox;
mod requests;
mod rounds;
mod saturated;
mod shares;
mod slow_runs;
mod tenants;
mod timers;

use anyhow::Result;

use self::conversations::{big, counting, fork_join, rings};
use self::deadlines::{PutOff, put_off};
use self::latency::{busy_p99, priority_p99, quiet};
use self::mailbox::{CAPACITY, rounds as mail_rounds, zipf};
use self::rounds::{memory, tick, wave};
use self::saturated::{
    RING_SIZE, RINGS, relay, relay_random, relay_with_state, skewed, yielding, yielding_in_groups,
};
use self::shares::shares;
use self::slow_runs::{blocked, priority_burst};
use self::tenants::{background, flood};
use super::catalog::Target::{TimesTokio, Value};
use super::catalog::{Figure, Workload, workload};
use super::engines::{on_actors, on_engine};
use super::trial::Engine::{self, *};
use super::trial::Trial;

const MRUNS: &str = "Mruns/s";
const MMSG: &str = "Mmsg/s";
const MLIVES: &str = "Mlives/s";

const POOLS: &[Engine] = &[Turnwheel, Tokio, Mutex, TokioLocal];
/// For figures that a runtime on each core would make meaningless.
const SHARED_POOLS: &[Engine] = &[Turnwheel, Tokio, Mutex];
const RUNTIMES: &[Engine] = &[Turnwheel, Tokio, TokioLocal];
pub const CHANNELS: &[Engine] = &[Turnwheel, Tokio, TokioLocal, TokioVec, TokioLocalVec];
const MAILBOXES: &[Engine] = &[Turnwheel, Tokio, Mutex, TokioLocal, TokioVec, TokioLocalVec];
const TENANTS: &[Engine] = &[Turnwheel, Tokio, TokioLocal, NoGroups, Glommio];
const TICKERS: &[Engine] = &[Turnwheel, Tokio, Mutex, TokioPhases, TokioLocalPhases];

#[rustfmt::skip]
pub const CORE: &[Workload] = &[
    workload!(Figure::higher("wave", MRUNS).times_tokio(2.5, 5.0), POOLS, |t| on_engine!(wave(t, 10_000))),
    workload!(Figure::higher("wave-1m", MRUNS).times_tokio(3.0, 5.0), POOLS, |t| on_engine!(wave(t, 1_000_000))),
    workload!(Figure::higher("relay", MRUNS).floor(TimesTokio(2.0)), POOLS, |t| on_engine!(relay(t, 2))),
    workload!(Figure::higher("relay-random", MRUNS).times_tokio(2.5, 4.0), RUNTIMES, |t| on_engine!(relay_random(t))),
    workload!(Figure::higher("state-200ns", MRUNS).times_tokio(1.3, 1.6), RUNTIMES, |t| on_engine!(relay_with_state(t))),
    workload!(Figure::higher("yield", MRUNS).times_tokio(2.5, 5.0), POOLS, |t| on_engine!(yielding(t, 2, 10_000))),
    workload!(Figure::higher("tick", MRUNS).times_tokio(2.5, 5.0), POOLS, |t| on_engine!(tick(t, 2, 1_000_000))),
    workload!(Figure::lower("memory", "B").floor(TimesTokio(3.0)), POOLS, |t| on_engine!(memory(t, 1_000_000))),
    workload!(Figure::lower("busy-p99", "µs"), POOLS, |t| on_engine!(busy_p99(t))),
    Workload {
        figures: &[
            Figure::lower("quiet-p50", "µs").floor(TimesTokio(1.0 / 1.25)),
            Figure::lower("quiet-cpu", "%").floor(TimesTokio(1.0 / 1.5)),
        ],
        engines: POOLS,
        measure: |t| on_engine!(quiet(t)),
    },
];

#[rustfmt::skip]
pub const MESSAGES: &[Workload] = &[
    workload!(Figure::higher("mailbox-deep", MMSG).times_tokio(1.3, 2.0), MAILBOXES, |t| on_actors!(mail_rounds(t, CAPACITY))),
    workload!(Figure::higher("zipf", MMSG).times_tokio(1.3, 2.0), CHANNELS, |t| on_actors!(zipf(t))),
    workload!(Figure::higher("relay-mail", MMSG).times_tokio(1.7, 3.0), CHANNELS, |t| on_actors!(rings(t, RINGS, RING_SIZE))),
    workload!(Figure::higher("ping-pong", MMSG).times_tokio(1.2, 2.0), CHANNELS, |t| on_actors!(rings(t, 1, 2))),
    workload!(Figure::higher("counting", MMSG).times_tokio(1.0, 1.5), CHANNELS, |t| on_actors!(counting(t))),
    workload!(Figure::higher("big", MMSG).times_tokio(1.0, 1.5), CHANNELS, |t| on_actors!(big(t))),
    workload!(Figure::higher("fj-create", MLIVES).times_tokio(1.2, 2.0), CHANNELS, |t| on_actors!(fork_join(t))),
    workload!(Figure::higher("ask-256", "Masks/s").times_tokio(1.3, 2.0), RUNTIMES, |t| requests::ask(t)),
];

#[rustfmt::skip]
pub const SERVICES: &[Workload] = &[
    workload!(Figure::higher("skew", "x").floor(Value(1.7)), SHARED_POOLS, |t| speed_up(1, 2, |n| on_engine!(skewed(t, n)))),
    workload!(Figure::higher("lone-128w", "x").floor(Value(0.8)), &[Turnwheel, Tokio], |t| speed_up(1, 128, |n| on_engine!(yielding(t, n, 1)))),
    workload!(Figure::lower("priority", "µs"), POOLS, |t| on_engine!(priority_p99(t))),
    workload!(Figure::higher("mailbox", MMSG).times_tokio(2.0, 3.0), MAILBOXES, |t| on_actors!(mail_rounds(t, 1))),
    workload!(Figure::higher("churn", MLIVES).times_tokio(1.3, 2.0), RUNTIMES, |t| lifetimes::churn(t)),
    workload!(Figure::lower("timers", "%"), TICKERS, |t| timers::cpu(t)),
    workload!(Figure::lower("tick-memory", "B").floor(Value(16.0)), &[Turnwheel], |t| timers::memory(t)),
    workload!(Figure::higher("timer-cancel", MRUNS).times_tokio(2.0, 3.0), RUNTIMES, |t| put_off(t, PutOff::CancelAndSet)),
    workload!(Figure::higher("timer-reset", MRUNS).times_tokio(1.5, 3.0), RUNTIMES, |t| put_off(t, PutOff::Reset)),
];

/// Whether some processors can take the pool from the others.
#[rustfmt::skip]
pub const FAIRNESS: &[Workload] = &[
    Workload {
        figures: &[
            Figure::lower("flood", "µs").floor(Value(300.0)),
            Figure::lower("flood-p99", "µs"),
            Figure::lower("flood-calm-p99", "µs"),
            Figure::lower("flood-added-p99", "µs").floor(Value(1_000.0)),
        ],
        engines: TENANTS,
        measure: |t| on_engine!(flood(t)),
    },
    Workload {
        figures: &[
            Figure::lower("background", "µs").floor(Value(50.0)),
            Figure::higher("background-time", "%").floor(Value(90.0)),
        ],
        engines: TENANTS,
        measure: |t| on_engine!(background(t)),
    },
    Workload {
        figures: &[
            Figure::lower("shares", "points").floor(Value(3.0)),
            Figure::lower("shares-one-shard", "points").floor(Value(5.0)),
        ],
        engines: &[Turnwheel, Glommio],
        measure: |t| on_engine!(shares(t)),
    },
    workload!(Figure::higher("groups-1000", "x").floor(Value(0.7)), &[Turnwheel, Glommio], |t| on_engine!(yielding_in_groups(t))),
    workload!(Figure::lower("priority-burst", "µs").floor(Value(2_200.0)), RUNTIMES, |t| on_engine!(priority_burst(t))),
    workload!(Figure::lower("blocked", "µs").floor(Value(10_000.0)), &[Turnwheel, Tokio], |t| on_engine!(blocked(t, 2))),
    workload!(Figure::lower("blocked-31", "µs").floor(Value(10_000.0)), &[Turnwheel, Tokio], |t| on_engine!(blocked(t, 32))),
];

/// Whether a run's cost and a processor's memory stay flat as processors are added.
#[rustfmt::skip]
pub const SCALE: &[Workload] = &[
    workload!(Figure::lower("wave-ns-100k", "ns/run"), POOLS, |t| wave_cost(t, 100_000)),
    workload!(Figure::lower("wave-ns-1m", "ns/run"), POOLS, |t| wave_cost(t, 1_000_000)),
    workload!(Figure::lower("wave-ns-4m", "ns/run"), POOLS, |t| wave_cost(t, 4_000_000)),
    workload!(Figure::lower("tick-ns-100k", "ns/run"), POOLS, |t| tick_cost(t, 100_000)),
    workload!(Figure::lower("tick-ns-1m", "ns/run"), POOLS, |t| tick_cost(t, 1_000_000)),
    workload!(Figure::lower("tick-ns-4m", "ns/run"), POOLS, |t| tick_cost(t, 4_000_000)),
    workload!(Figure::lower("memory-100k", "B"), POOLS, |t| on_engine!(memory(t, 100_000))),
    workload!(Figure::lower("memory-1m", "B"), POOLS, |t| on_engine!(memory(t, 1_000_000))),
    workload!(Figure::lower("memory-4m", "B"), POOLS, |t| on_engine!(memory(t, 4_000_000))),
];

/// The throughput of eight workers on two cores, over that of two workers.
#[rustfmt::skip]
pub const CROWDED: &[Workload] = &[
    workload!(Figure::higher("relay-8w", "x"), SHARED_POOLS, |t| speed_up(2, 8, |n| on_engine!(relay(t, n)))),
    workload!(Figure::higher("yield-8w", "x"), SHARED_POOLS, |t| speed_up(2, 8, |n| on_engine!(yielding(t, n, 10_000)))),
    workload!(Figure::higher("tick-8w", "x"), SHARED_POOLS, |t| speed_up(2, 8, |n| on_engine!(tick(t, n, 1_000_000)))),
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
