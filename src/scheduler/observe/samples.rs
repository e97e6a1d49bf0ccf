//! Timing the runs that `queue::sampler` has picked.

use super::Latencies;
use crate::scheduler::clock::{Nanos, waited};
use crate::scheduler::count::Count;
use crate::scheduler::group::GroupNumber;
use crate::scheduler::shared::Shared;
use crate::scheduler::table::{Note, SlotRef};
use crate::sync::Mutex;

/// One worker's queue waits and run times.
pub(super) struct Samples {
    times: Mutex<[Latencies; 2]>,
    /// The worker's runs that no later sample stands for.
    covered: Count,
}

impl Default for Samples {
    fn default() -> Self {
        Self {
            times: Mutex::new([Latencies::new(), Latencies::new()]),
            covered: Count::default(),
        }
    }
}

impl Samples {
    /// Returns how many of the worker's `runs` are new.
    pub(super) fn cover(&self, runs: u64) -> u64 {
        let new = runs - self.covered.get();
        self.covered.add(new);
        new
    }

    pub(super) fn add_to(&self, queue_wait: &mut Latencies, run_time: &mut Latencies) {
        let times = self.times.lock();
        queue_wait.add(&times[0]);
        run_time.add(&times[1]);
    }
}

/// A sampled run that is under way.
pub(super) struct Sample {
    group: GroupNumber,
    stamp: u32,
    start: Nanos,
}

impl Sample {
    pub(super) fn begin(shared: &Shared, slot: SlotRef<'_>) -> Option<Self> {
        let Note::Stamp(stamp) = slot.note() else {
            return None;
        };
        Some(Self {
            group: shared.ready.groups.of(slot.index()),
            stamp,
            start: shared.ready.clock.now(),
        })
    }

    /// A sample stands for the runs since the last one.
    pub(super) fn end(self, shared: &Shared, worker: usize) {
        let (ready, status) = (&shared.ready, &shared.statuses[worker]);
        let run_time = ready.clock.now().saturating_sub(self.start);
        let queue_wait = waited(self.stamp, self.start);
        let longest_gap = ready.shards[worker].sampler.longest_gap();
        let runs = (status.samples.cover(status.runs.get())).clamp(1, longest_gap);
        (ready.groups.account(self.group).waits).record(queue_wait, runs);
        // Dropped if a reader has the lock: the worker must not wait.
        if let Some(mut times) = status.samples.times.try_lock() {
            times[0].record(queue_wait, runs);
            times[1].record(run_time, runs);
        }
    }
}
