//! What other threads can see of a worker. Only the worker writes it, and no protocol depends on it.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::scheduler::ProcessorId;
use crate::scheduler::ready::Ready;

/// A count with one writer, which therefore needs no read-modify-write.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub(super) fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

pub(crate) struct Status {
    /// The generation and index of the running processor. Zero, which is no generation, for none.
    running: AtomicU64,
    pub(crate) runs: Count,
    pub(crate) priority_runs: Count,
    pub(crate) steals: Count,
    pub(crate) sleeps: Count,
    pub(crate) batches: Count,
    #[cfg(feature = "metrics")]
    pub(crate) samples: crate::scheduler::metrics::Samples,
}

impl Status {
    pub(crate) fn new() -> Self {
        Self {
            running: AtomicU64::new(0),
            runs: Count::default(),
            priority_runs: Count::default(),
            steals: Count::default(),
            sleeps: Count::default(),
            batches: Count::default(),
            #[cfg(feature = "metrics")]
            samples: crate::scheduler::metrics::Samples::new(),
        }
    }

    #[inline]
    pub(super) fn begin_run(&self, index: u32, generation: u32) {
        self.running.store(
            u64::from(generation) << 32 | u64::from(index),
            Ordering::Relaxed,
        );
    }

    #[inline]
    pub(super) fn leave_run(&self) {
        self.running.store(0, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn end_run(&self) {
        self.leave_run();
        self.runs.add(1);
    }

    pub(crate) fn running(&self, ready: &Ready) -> Option<ProcessorId> {
        let running = self.running.load(Ordering::Relaxed);
        (running != 0).then(|| ready.id(running as u32, (running >> 32) as u32))
    }
}
