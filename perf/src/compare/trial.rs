//! The conditions of one measurement, which are the same for every engine.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Result, ensure};
use turnwheel::{Pinning, Scheduler};

use crate::system;

/// Work that has not been done after this long is reported as lost.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Engine {
    Turnwheel,
    Tokio,
    Mutex,
}

impl Engine {
    pub const ALL: [Self; 3] = [Self::Turnwheel, Self::Tokio, Self::Mutex];

    pub fn name(self) -> &'static str {
        match self {
            Self::Turnwheel => "turnwheel",
            Self::Tokio => "tokio",
            Self::Mutex => "mutex",
        }
    }
}

pub struct Trial {
    pub engine: Engine,
    /// How long to measure, after setting up and warming up.
    pub duration: Duration,
    /// The two cores that all workloads share; empty when unpinned.
    cores: Vec<usize>,
    cpus: usize,
}

impl Trial {
    pub fn new(engine: Engine, duration: Duration, pinned: bool) -> Self {
        let mut cores = if pinned {
            system::pinnable_cores()
        } else {
            Vec::new()
        };
        // The first CPU takes most of the system's interrupts and housekeeping.
        cores.reverse();
        cores.truncate(2);
        Self {
            engine,
            duration,
            cores,
            cpus: system::cpu_count(),
        }
    }

    /// The core for the nth busy thread. Workers come first.
    pub fn core(&self, thread: usize) -> Option<usize> {
        nth_core(&self.cores, thread)
    }

    pub fn turnwheel(&self, workers: usize) -> turnwheel::Builder {
        let cores: Option<Vec<usize>> = (0..workers).map(|worker| self.core(worker)).collect();
        Scheduler::builder()
            .workers(workers)
            .pinning(cores.map_or(Pinning::Off, Pinning::Cores))
    }

    /// A runtime with neither an I/O nor a time driver, which would slow its parking.
    pub fn tokio(&self, workers: usize) -> tokio::runtime::Builder {
        let (cores, started) = (self.cores.clone(), AtomicUsize::new(0));
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(workers).on_thread_start(move || {
            if let Some(core) = nth_core(&cores, started.fetch_add(1, Ordering::Relaxed)) {
                system::pin(core);
            }
        });
        builder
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

fn nth_core(cores: &[usize], thread: usize) -> Option<usize> {
    thread.checked_rem(cores.len()).map(|index| cores[index])
}

/// The thread that drives a workload from outside the pool.
#[derive(Clone, Copy)]
pub struct Producer {
    has_core: bool,
}

impl Producer {
    /// A producer that sleeps while it waits.
    pub const SLEEPING: Self = Self { has_core: false };

    /// Waits for a count to reach `expected`. Fails if it stalls or overshoots.
    pub fn wait_for(self, what: &str, expected: u64, count: impl Fn() -> u64) -> Result<()> {
        let start = Instant::now();
        loop {
            let seen = count();
            if seen == expected {
                return Ok(());
            }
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
