//! Which of a shard's runs are timed for the metrics: all of them while they are slow or rare,
//! and one in 1,024 when they come fast. It is all hints, so races do no harm.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::scheduler::clock::Nanos;

/// The logarithm of the longest interval between samples.
const SPARSEST: u32 = 10;
/// The interval doubles after this many samples, so that a burst soon pays no more than a stream.
const SAMPLES_PER_LEVEL: u32 = 4;
/// A busy worker aims at one sample in this time.
const SAMPLE_PERIOD: Nanos = 100_000;

#[derive(Default)]
pub(crate) struct Sampler {
    /// One less than the interval, which is a power of two.
    mask: AtomicU32,
    /// The interval's logarithm, in steps of one sample.
    level: AtomicU32,
}

impl Sampler {
    /// Picks one number in each interval, at an offset that moves on, so that no workload falls in
    /// step with it.
    #[inline(always)]
    pub(crate) fn picks(&self, number: u64) -> bool {
        cfg!(feature = "metrics")
            && (number ^ number >> SPARSEST) as u32 & self.mask.load(Ordering::Relaxed) == 0
    }

    #[inline(always)]
    pub(crate) fn picks_swept(&self, epoch: u64, index: u32) -> bool {
        self.picks(epoch.wrapping_add(u64::from(index)))
    }

    /// The most runs that one sample can stand for: after a sleep, none from before it.
    #[cfg(feature = "metrics")]
    pub(crate) fn longest_gap(&self) -> u64 {
        match self.mask.load(Ordering::Relaxed) {
            0 => 1,
            _ => 2 << SPARSEST,
        }
    }

    pub(super) fn count_sample(&self) {
        self.set_level(self.level.load(Ordering::Relaxed) + 1);
    }

    pub(crate) fn set_rate(&self, runs: u64, time: Nanos) {
        let interval = (runs * SAMPLE_PERIOD / time.max(1)).max(1);
        self.set_level(interval.ilog2() * SAMPLES_PER_LEVEL);
    }

    /// For a worker that goes to sleep: whatever wakes it is rare.
    pub(crate) fn take_all(&self) {
        self.set_level(0);
    }

    fn set_level(&self, level: u32) {
        let level = level.min(SPARSEST * SAMPLES_PER_LEVEL);
        // Producers read this line, so it is written only to change it.
        if self.level.load(Ordering::Relaxed) != level {
            self.level.store(level, Ordering::Relaxed);
            (self.mask).store((1 << (level / SAMPLES_PER_LEVEL)) - 1, Ordering::Relaxed);
        }
    }
}
