//! Lets a hot range's queue fill for a few microseconds between runs.
//!
//! A worker that keeps up with a fast writer takes one or two ops in each run, and the queue's
//! cache lines change cores for every op. That slows the writer down. While a
//! processor lingers, its runs return at once, so other processors are not held up.

/// A range is hot while its entries come less than this many nanoseconds apart.
const HOT_GAP: u64 = 1_000;
const LINGER_NANOS: u64 = 10_000;
/// Ends the wait on a clock that does not move by itself.
const MAX_SKIPPED_RUNS: u16 = 512;

#[derive(Default)]
pub(crate) struct Pacer {
    last_delivery: u64,
    skips_left: u16,
}

impl Pacer {
    /// Notes a run that began to deliver `entries` at `now`. Returns whether to linger.
    #[inline]
    pub(crate) fn record(&mut self, entries: u32, now: u64) -> bool {
        let gap = now.saturating_sub(self.last_delivery);
        let is_hot = 0 < gap && gap < HOT_GAP * u64::from(entries);
        self.last_delivery = now;
        self.skips_left = if is_hot { MAX_SKIPPED_RUNS } else { 0 };
        is_hot
    }

    /// Whether this run should leave the queue alone.
    #[inline]
    pub(crate) fn skips(&mut self, now: impl FnOnce() -> u64) -> bool {
        let skips = self.skips_left > 0 && now().saturating_sub(self.last_delivery) < LINGER_NANOS;
        self.skips_left = if skips { self.skips_left - 1 } else { 0 };
        skips
    }
}
