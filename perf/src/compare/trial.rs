//! The conditions of one measurement, which are the same for every engine.

use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Result, ensure};
use turnwheel::{Pinning, Scheduler};

use super::tally;
use crate::system;

/// Work that has not been done after this long is reported as lost.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Engine {
    Turnwheel,
    Tokio,
    Mutex,
    TokioLocal,
    TokioVec,
    TokioLocalVec,
    TokioBroadcast,
    TokioPhases,
    TokioLocalPhases,
    NoGroups,
    Glommio,
}

impl Engine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Turnwheel => "turnwheel",
            Self::Tokio => "tokio",
            Self::Mutex => "mutex",
            Self::TokioLocal => "tokio-local",
            Self::TokioVec => "tokio-vec",
            Self::TokioLocalVec => "tokio-local-vec",
            Self::TokioBroadcast => "tokio-broadcast",
            Self::TokioPhases => "tokio-phases",
            Self::TokioLocalPhases => "tokio-local-phases",
            Self::NoGroups => "no-groups",
            Self::Glommio => "glommio",
        }
    }

    pub fn has_runtime_per_core(self) -> bool {
        matches!(
            self,
            Self::TokioLocal | Self::TokioLocalVec | Self::TokioLocalPhases
        )
    }
}

/// The two cores that all workloads share; empty when unpinned.
pub fn shared_cores(pinned: bool) -> Vec<usize> {
    let cores = pinned.then(system::pinnable_cores).unwrap_or_default();
    // The first CPU takes most of the system's interrupts and housekeeping.
    cores.into_iter().rev().take(2).collect()
}

pub struct Trial {
    pub engine: Engine,
    /// How long to measure, after setting up and warming up.
    pub duration: Duration,
    cores: Vec<usize>,
    cpus: usize,
}

impl Trial {
    pub fn new(engine: Engine, duration: Duration, pinned: bool) -> Self {
        Self {
            engine,
            duration,
            cores: shared_cores(pinned),
            cpus: system::cpu_count(),
        }
    }

    /// The core for the nth busy thread. Workers come first.
    pub fn core(&self, thread: usize) -> Option<usize> {
        let index = thread.checked_rem(self.cores.len())?;
        Some(self.cores[index])
    }

    pub fn turnwheel(&self, workers: usize) -> turnwheel::Builder {
        let cores: Option<Vec<usize>> = (0..workers).map(|worker| self.core(worker)).collect();
        Scheduler::builder()
            .workers(workers)
            .pinning(cores.map_or(Pinning::Off, Pinning::Cores))
    }

    /// Makes the calling thread the outside producer, on its own core if the workers leave one.
    /// Call it after starting the pool, because new threads inherit the pinning.
    pub fn producer(&self, workers: usize) -> Producer {
        let has_core = workers < self.cpus.min(2);
        if let Some(core) = self.core(workers).filter(|_| has_core) {
            system::pin(core);
        }
        Producer { has_core }
    }

    /// Warms up, then repeats `round` for the trial's duration.
    /// Returns millions of items a second, and the number of rounds including the warm-up.
    pub fn repeat(
        &self,
        items_per_round: usize,
        mut round: impl FnMut(u64) -> Result<()>,
    ) -> Result<(f64, u64)> {
        let mut rounds = 0;
        let mut repeat_for = |duration: Duration| -> Result<f64> {
            let (start, before) = (Instant::now(), rounds);
            while rounds == before || start.elapsed() < duration {
                rounds += 1;
                round(rounds)?;
            }
            Ok(millions_per_second(
                (rounds - before) * items_per_round as u64,
                start.elapsed(),
            ))
        };
        repeat_for(self.warm_up())?;
        let rate = repeat_for(self.duration)?;
        Ok((rate, rounds))
    }

    pub fn warm_up(&self) -> Duration {
        self.duration / 8
    }
}

/// The thread that drives a workload from outside the pool.
#[derive(Clone, Copy)]
pub struct Producer {
    has_core: bool,
}

impl Producer {
    /// A producer that sleeps while it waits.
    pub const SLEEPING: Self = Self { has_core: false };

    pub fn wait_for_at_least(self, what: &str, least: u64, count: impl Fn() -> u64) -> Result<()> {
        self.wait_for(what, least, || count().min(least))
    }

    /// Waits for a count to reach `expected`. Fails if it stalls or overshoots.
    pub fn wait_for(self, what: &str, expected: u64, count: impl Fn() -> u64) -> Result<()> {
        let start = Instant::now();
        loop {
            let seen = count();
            if seen == expected {
                return Ok(());
            }
            tally::faults()?;
            ensure!(
                seen < expected && start.elapsed() < PATIENCE,
                "expected {expected} {what}, saw {seen}"
            );
            if self.has_core {
                // Each look takes the counter's cache line away from the worker.
                spin_for(Duration::from_micros(3));
            } else {
                thread::sleep(Duration::from_micros(200));
            }
        }
    }
}

pub fn spin_for(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        hint::spin_loop();
    }
}

pub fn millions_per_second(count: u64, elapsed: Duration) -> f64 {
    count as f64 / elapsed.as_secs_f64() / 1e6
}

/// Shuffles the same way for every engine.
pub fn shuffle<T>(items: &mut [T]) {
    fastrand::Rng::with_seed(1).shuffle(items);
}
