//! One group's sampled queue waits. All workers add to the same 2 KiB, so that the memory does not
//! grow with their number; they take about one sample in 100 µs each, which is too few to contend.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::scheduler::clock::Nanos;

/// Each doubling of the wait has this many buckets.
const STEPS: u64 = 8;
/// Enough for any stamp.
const BUCKETS: usize = 29 * STEPS as usize;

pub(crate) struct Waits {
    runs: Box<[AtomicU64]>,
    samples: AtomicU64,
}

impl Default for Waits {
    fn default() -> Self {
        Self {
            runs: (0..BUCKETS).map(|_| AtomicU64::new(0)).collect(),
            samples: AtomicU64::new(0),
        }
    }
}

impl Waits {
    /// The width of the narrowest buckets.
    pub(crate) const UNIT: Nanos = 64;

    pub(crate) fn record(&self, wait: Nanos, runs: u64) {
        let units = wait / Self::UNIT;
        let shift = (units / STEPS).max(1).ilog2();
        let bucket = (u64::from(shift) * STEPS + (units >> shift)) as usize;
        self.runs[bucket.min(BUCKETS - 1)].fetch_add(runs, Ordering::Relaxed);
        self.samples.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn clear(&self) {
        (self.runs.iter().chain([&self.samples])).for_each(|it| it.store(0, Ordering::Relaxed));
    }

    pub(crate) fn samples(&self) -> u64 {
        self.samples.load(Ordering::Relaxed)
    }

    /// The middle of each bucket that has runs, and how many.
    pub(crate) fn counts(&self) -> impl Iterator<Item = (Nanos, u64)> {
        let counts = (0u64..).zip(&self.runs).map(|(bucket, runs)| {
            let shift = (bucket / STEPS).saturating_sub(1);
            let width = Self::UNIT << shift;
            let middle = (bucket - shift * STEPS) * width + width / 2;
            (middle, runs.load(Ordering::Relaxed))
        });
        counts.filter(|&(_, runs)| runs > 0)
    }
}
