//! Counts and sampled latencies.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::scheduler::clock::Nanos;
use crate::scheduler::shared::Shared;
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
    /// From becoming ready to the start of the run, for a sample of the runs: all of them while
    /// they are slow or rare, and one in 1,024 when they come fast.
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
            queue_wait.add(&samples.queue_wait);
            run_time.add(&samples.run_time);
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
            processors: shared.registry.live(),
            priority_queue_depth: shared.ready.priority.depth(),
            panics: count(&shared.reporter.panics),
            stalls: count(&shared.reporter.stalls),
            requests: shared
                .statuses
                .iter()
                .map(|status| status.requests.get())
                .sum(),
            ticks: count(&shared.timers.ticks_posted),
            timers_fired: count(&shared.timers.fired),
            timers_pending: shared.timers.pending(),
            jobs_done: count(&shared.blocking.done),
            jobs_queued: shared.blocking.queued.load(Ordering::Relaxed),
            jobs_running: shared.blocking.running.load(Ordering::Relaxed),
            mailbox_refusals: count(&shared.mailbox_refusals),
        }
    }
}

/// A distribution of sampled times, good to two significant figures. All zero with no samples.
#[derive(Clone)]
pub struct Latencies {
    /// Each sample counts for as many runs as it stands for.
    runs: Histogram<u64>,
    samples: u64,
}

impl Latencies {
    fn new() -> Self {
        let runs = Histogram::new_with_bounds(1, LONGEST, 2);
        Self {
            runs: runs.expect("the bounds are valid constants"),
            samples: 0,
        }
    }

    fn record(&mut self, time: Nanos, runs: u64) {
        self.runs.saturating_record_n(time, runs);
        self.samples += 1;
    }

    fn add(&mut self, other: &Self) {
        // Fails only for different bounds.
        let _ = self.runs.add(&other.runs);
        self.samples += other.samples;
    }

    /// The number of samples.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// The time that this share of the runs, from 0 to 1, stayed within.
    pub fn quantile(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.runs.value_at_quantile(quantile.clamp(0.0, 1.0)))
    }

    /// The mean.
    pub fn mean(&self) -> Duration {
        Duration::from_nanos(self.runs.mean() as u64)
    }

    /// The longest.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.runs.max())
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
pub(crate) struct Samples(Mutex<Sampled>);

struct Sampled {
    queue_wait: Latencies,
    run_time: Latencies,
    /// The worker's count of runs at the last sample.
    runs: u64,
}

impl Default for Samples {
    fn default() -> Self {
        Self(Mutex::new(Sampled {
            queue_wait: Latencies::new(),
            run_time: Latencies::new(),
            runs: 0,
        }))
    }
}

impl Samples {
    /// A sample stands for the runs since the last one, up to `interval`. It is dropped if a
    /// reader has the lock: the worker must not wait.
    pub(crate) fn record(&self, queue_wait: Nanos, run_time: Nanos, runs: u64, interval: u64) {
        if let Some(mut sampled) = self.0.try_lock() {
            let runs = (runs - std::mem::replace(&mut sampled.runs, runs)).clamp(1, interval);
            sampled.queue_wait.record(queue_wait, runs);
            sampled.run_time.record(run_time, runs);
        }
    }
}
