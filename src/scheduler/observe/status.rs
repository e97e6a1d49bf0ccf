//! What other threads can see of a worker. Only the worker writes the counts, and no protocol
//! depends on them.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use super::tap::Tap;
use crate::scheduler::ProcessorId;
use crate::scheduler::count::Count;
use crate::scheduler::table::Table;

#[derive(Default)]
pub(crate) struct Status {
    /// The generation and index of the running processor. Zero, which is no generation, for none.
    running: AtomicU64,
    /// The runs in the open batch.
    batch_runs: AtomicU32,
    pub(crate) runs: Count,
    pub(crate) priority_runs: Count,
    pub(crate) steals: Count,
    pub(crate) sleeps: Count,
    pub(crate) batches: Count,
    pub(crate) requests: Count,
    /// The time spent neither searching nor asleep.
    pub(crate) busy: Count,
    pub(crate) tap: Tap,
    #[cfg(feature = "metrics")]
    pub(super) samples: super::samples::Samples,
}

impl Status {
    #[inline]
    pub(crate) fn begin_run(&self, index: u32, generation: u32) {
        self.running.store(
            u64::from(generation) << 32 | u64::from(index),
            Ordering::Relaxed,
        );
    }

    #[inline]
    pub(crate) fn leave_run(&self) {
        self.running.store(0, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn end_run(&self) {
        self.leave_run();
        self.runs.add(1);
    }

    pub(crate) fn set_batch_runs(&self, runs: u32) {
        self.batch_runs.store(runs, Ordering::Relaxed);
    }

    pub(super) fn batch_runs(&self) -> u32 {
        self.batch_runs.load(Ordering::Relaxed)
    }

    /// The runs before a sleep are not like those after it, so no later sample may stand for them.
    pub(crate) fn before_sleep(&self) {
        #[cfg(feature = "metrics")]
        self.samples.cover(self.runs.get());
    }

    pub(crate) fn running(&self, table: &Table) -> Option<ProcessorId> {
        let running = self.running.load(Ordering::Relaxed);
        (running != 0).then(|| table.id(running as u32, (running >> 32) as u32))
    }
}
