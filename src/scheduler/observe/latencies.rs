//! A distribution of sampled times.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::scheduler::clock::Nanos;
use crate::scheduler::group::Waits;

/// Longer times are recorded as this: some 137 s, where the slots' stamps wrap.
const LONGEST: Nanos = 1 << 37;

/// A distribution of sampled times, good to two significant figures, or to about a tenth for a
/// group. All zero with no samples.
#[derive(Clone)]
pub struct Latencies {
    /// Each sample counts for as many runs as it stands for.
    runs: Histogram<u64>,
    samples: u64,
}

impl Latencies {
    pub(super) fn new() -> Self {
        Self::with_precision(1, 2)
    }

    fn with_precision(unit: Nanos, figures: u8) -> Self {
        let runs = Histogram::new_with_bounds(unit, LONGEST, figures);
        Self {
            runs: runs.expect("the bounds are valid constants"),
            samples: 0,
        }
    }

    /// A ninth of the size, as there may be thousands.
    pub(super) fn of_group(waits: &Waits) -> Self {
        let mut latencies = Self::with_precision(Waits::UNIT, 1);
        latencies.samples = waits.samples();
        (waits.counts()).for_each(|(time, runs)| latencies.runs.saturating_record_n(time, runs));
        latencies
    }

    pub(super) fn record(&mut self, time: Nanos, runs: u64) {
        self.runs.saturating_record_n(time, runs);
        self.samples += 1;
    }

    pub(super) fn add(&mut self, other: &Self) {
        // Fails only for different bounds.
        let _ = self.runs.add(&other.runs);
        self.samples += other.samples;
    }

    /// Saturates, where the histogram's own subtraction would fail halfway.
    pub(super) fn since(&self, earlier: &Self) -> Self {
        let mut runs = Histogram::new_from(&self.runs);
        for (time, count) in self.counts() {
            if let recent @ 1.. = count.saturating_sub(earlier.runs.count_at(time)) {
                runs.saturating_record_n(time, recent);
            }
        }
        let samples = self.samples.saturating_sub(earlier.samples);
        Self { runs, samples }
    }

    /// The middle of each bucket that has runs, and how many, shortest first. No bucket spans a
    /// power of two.
    pub(super) fn counts(&self) -> impl Iterator<Item = (Nanos, u64)> {
        self.runs.iter_recorded().map(|bucket| {
            let time = self.runs.median_equivalent(bucket.value_iterated_to());
            (time, bucket.count_at_value())
        })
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
