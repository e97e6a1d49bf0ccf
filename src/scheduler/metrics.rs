//! Counts and sampled latencies.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hdrhistogram::Histogram;

use super::clock::Nanos;
use super::shared::Shared;
use crate::sync::Mutex;

/// Longer times are recorded as this: some 137 s, where the slots' stamps wrap.
const LONGEST: Nanos = 1 << 37;

/// What a scheduler has done since it was built. See [`Handle::metrics`](crate::Handle::metrics).
///
/// The figures are read one after another, so under load they need not add up exactly.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Metrics {
    /// One entry for each worker.
    pub workers: Vec<WorkerMetrics>,
    /// From becoming ready to the start of the run, for one run in 1,024.
    pub queue_wait: Latencies,
    /// The length of those same runs.
    pub run_time: Latencies,
    /// Processors now registered.
    pub processors: usize,
    /// Processors now waiting in the priority lane.
    pub priority_queue_depth: usize,
    /// Panics caught.
    pub panics: u64,
    /// Runs reported as stalled.
    pub stalls: u64,
    /// Requests run.
    pub requests: u64,
    /// Ticks posted.
    pub ticks: u64,
    /// One-shot timers fired.
    pub timers_fired: u64,
    /// One-shot timers now pending.
    pub timers_pending: usize,
    /// Blocking jobs run to their end.
    pub jobs_done: u64,
    /// Blocking jobs now waiting for a thread.
    pub jobs_queued: usize,
    /// Blocking jobs now running.
    pub jobs_running: usize,
    /// Messages that a mailbox handed back.
    pub mailbox_refusals: u64,
}

/// One worker's part of the [`Metrics`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerMetrics {
    /// Runs completed, counting a turn that only served requests as one.
    pub runs: u64,
    /// Those of them that were of priority processors.
    pub priority_runs: u64,
    /// Processors taken from other workers' shards.
    pub steals: u64,
    /// Times that the worker went to sleep.
    pub sleeps: u64,
    /// Batches ended, if the worker has a [`WorkerState`](crate::WorkerState).
    pub batches: u64,
    /// Processors now in the worker's queue. A broadcast does not pass through it.
    pub queue_depth: usize,
}

impl Metrics {
    pub(crate) fn read(shared: &Shared) -> Self {
        let count = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        let (mut queue_wait, mut run_time) = (Latencies::new(), Latencies::new());
        let mut workers = Vec::with_capacity(shared.statuses.len());
        for (worker, status) in shared.statuses.iter().enumerate() {
            let samples = status.samples.0.lock();
            queue_wait.add(&samples.0);
            run_time.add(&samples.1);
            workers.push(WorkerMetrics {
                runs: status.runs.get(),
                priority_runs: status.priority_runs.get(),
                steals: status.steals.get(),
                sleeps: status.sleeps.get(),
                batches: status.batches.get(),
                queue_depth: shared.ready.depth(worker),
            });
        }
        Self {
            workers,
            queue_wait,
            run_time,
            processors: shared.ready.live(),
            priority_queue_depth: shared.ready.priority_depth(),
            panics: count(&shared.reporter.panics),
            stalls: count(&shared.reporter.stalls),
            requests: count(&shared.counters.requests),
            ticks: count(&shared.counters.ticks),
            timers_fired: count(&shared.counters.timers_fired),
            timers_pending: shared.schedule.timers_pending.load(Ordering::Relaxed),
            jobs_done: count(&shared.counters.jobs_done),
            jobs_queued: shared.jobs.queued.load(Ordering::Relaxed),
            jobs_running: shared.jobs.running.load(Ordering::Relaxed),
            mailbox_refusals: count(&shared.counters.mailbox_refusals),
        }
    }
}

/// A distribution of sampled times, good to two significant figures. All zero with no samples.
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Latencies {
    fn new() -> Self {
        Self(Histogram::new_with_bounds(1, LONGEST, 2).expect("the bounds are valid constants"))
    }

    fn add(&mut self, other: &Self) {
        // Fails only for different bounds.
        let _ = self.0.add(&other.0);
    }

    /// The number of samples.
    pub fn samples(&self) -> u64 {
        self.0.len()
    }

    /// The time that this share of the samples, from 0 to 1, stayed within.
    pub fn quantile(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.0.value_at_quantile(quantile.clamp(0.0, 1.0)))
    }

    /// The mean.
    pub fn mean(&self) -> Duration {
        Duration::from_nanos(self.0.mean() as u64)
    }

    /// The longest.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.0.max())
    }
}

impl fmt::Debug for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latencies")
            .field("samples", &self.samples())
            .field("p50", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .field("max", &self.max())
            .finish()
    }
}

/// One worker's queue waits and run times.
pub(crate) struct Samples(Mutex<(Latencies, Latencies)>);

impl Samples {
    pub(crate) fn new() -> Self {
        Self(Mutex::new((Latencies::new(), Latencies::new())))
    }

    /// Drops the sample if a reader has the lock: the worker must not wait.
    pub(crate) fn record(&self, queue_wait: Nanos, run_time: Nanos) {
        if let Some(mut samples) = self.0.try_lock() {
            samples.0.0.saturating_record(queue_wait);
            samples.1.0.saturating_record(run_time);
        }
    }
}
