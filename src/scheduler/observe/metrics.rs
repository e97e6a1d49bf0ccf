//! Counts and sampled latencies.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::Latencies;
use super::prometheus::Page;
use crate::scheduler::group::Groups;
use crate::scheduler::shared::Shared;

/// What a scheduler has done since it was built. See [`Handle::metrics`](crate::Handle::metrics).
///
/// The figures are read one after another, so under load they need not add up exactly.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Metrics {
    /// The time that the counts cover.
    pub elapsed: Duration,
    /// One entry for each worker.
    pub workers: Vec<WorkerMetrics>,
    /// One entry for each group that exists now, oldest first, from the default group on.
    pub groups: Vec<GroupMetrics>,
    /// From becoming ready to the start of the run, for a sample of the runs: all of them while
    /// they are slow or rare, and one in 1,024 when they come fast.
    pub queue_wait: Latencies,
    /// The length of those same runs.
    pub run_time: Latencies,
    /// Processors now registered. A busy or stuck worker may still count up to 63 that it has dropped.
    pub processors: usize,
    /// Processors now waiting in the priority lane.
    pub priority_queue_depth: usize,
    /// Panics caught.
    pub panics: u64,
    /// Stalls reported: of runs, of callbacks and of the blocking lane.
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
    /// The time spent neither searching for work nor asleep. A run counts shortly after it has ended.
    pub busy: Duration,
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

/// One [`Group`](crate::Group)'s part of the [`Metrics`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GroupMetrics {
    /// Counts the groups in the order in which they were made. The default group is zero.
    pub id: u64,
    /// Its name, if it has one.
    pub name: Option<Arc<str>>,
    /// Its present shares.
    pub shares: u32,
    /// Whether it is a background group.
    pub background: bool,
    /// As [`Group::cpu_time`](crate::Group::cpu_time).
    pub cpu_time: Duration,
    /// Runs completed. They are counted together with their time.
    pub runs: u64,
    /// Its part of [`Metrics::queue_wait`].
    pub queue_wait: Latencies,
}

impl Metrics {
    pub(crate) fn read(shared: &Shared) -> Self {
        let count = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        let (mut queue_wait, mut run_time) = (Latencies::new(), Latencies::new());
        let mut workers = Vec::with_capacity(shared.statuses.len());
        for (worker, status) in shared.statuses.iter().enumerate() {
            status.samples.add_to(&mut queue_wait, &mut run_time);
            workers.push(WorkerMetrics {
                busy: Duration::from_nanos(status.busy.get()),
                runs: status.runs.get(),
                priority_runs: status.priority_runs.get(),
                steals: status.steals.get(),
                sleeps: status.sleeps.get(),
                batches: status.batches.get(),
                queue_depth: shared.ready.depth(worker),
            });
        }
        Self {
            elapsed: Duration::from_nanos(shared.ready.clock.now()),
            workers,
            groups: GroupMetrics::read_all(&shared.ready.groups),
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

    /// The counts and latencies of the time after `earlier`, a reading of the same scheduler.
    /// What describes the present, such as a queue's depth, stays as it is.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let since = |count: fn(&Self) -> u64| count(self).saturating_sub(count(earlier));
        let workers = self.workers.iter().enumerate().map(|(number, now)| {
            (earlier.workers.get(number)).map_or_else(|| now.clone(), |then| now.since(then))
        });
        let groups = self.groups.iter().map(|now| {
            let place = earlier.groups.binary_search_by_key(&now.id, |then| then.id);
            place.map_or_else(|_| now.clone(), |place| now.since(&earlier.groups[place]))
        });
        Self {
            elapsed: self.elapsed.saturating_sub(earlier.elapsed),
            workers: workers.collect(),
            groups: groups.collect(),
            queue_wait: self.queue_wait.since(&earlier.queue_wait),
            run_time: self.run_time.since(&earlier.run_time),
            panics: since(|it| it.panics),
            stalls: since(|it| it.stalls),
            requests: since(|it| it.requests),
            ticks: since(|it| it.ticks),
            timers_fired: since(|it| it.timers_fired),
            jobs_done: since(|it| it.jobs_done),
            mailbox_refusals: since(|it| it.mailbox_refusals),
            ..*self
        }
    }

    /// Everything here in Prometheus's text format, under names that start with `turnwheel_`.
    /// Serve it as `text/plain; version=0.0.4`.
    pub fn to_prometheus(&self) -> String {
        Page(self).to_string()
    }
}

impl WorkerMetrics {
    fn since(&self, earlier: &Self) -> Self {
        let since = |count: fn(&Self) -> u64| count(self).saturating_sub(count(earlier));
        Self {
            busy: self.busy.saturating_sub(earlier.busy),
            runs: since(|it| it.runs),
            priority_runs: since(|it| it.priority_runs),
            steals: since(|it| it.steals),
            sleeps: since(|it| it.sleeps),
            batches: since(|it| it.batches),
            queue_depth: self.queue_depth,
        }
    }
}

impl GroupMetrics {
    fn read_all(groups: &Groups) -> Vec<Self> {
        let all = groups.list().into_iter().map(|group| {
            let usage = groups.usage(&group);
            Self {
                id: group.serial,
                name: group.name,
                shares: groups.shares(group.number),
                background: group.number.is_background(),
                cpu_time: Duration::from_nanos(usage.time),
                runs: usage.runs,
                queue_wait: Latencies::of_group(&groups.account(group.number).waits),
            }
        });
        all.collect()
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            name: self.name.clone(),
            cpu_time: self.cpu_time.saturating_sub(earlier.cpu_time),
            runs: self.runs.saturating_sub(earlier.runs),
            queue_wait: self.queue_wait.since(&earlier.queue_wait),
            ..*self
        }
    }
}
