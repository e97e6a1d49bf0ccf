//! Turning a delay into a deadline.
//!
//! Reading the clock would be half the cost of moving a timer. So long delays count from a moment a
//! little after the last reading, for as long as the stopwatch shows that it has yet to come.

use std::time::Duration;

use crate::scheduler::clock::{Clock, Nanos, nanos};
use crate::scheduler::stopwatch::Stopwatch;

/// How long one reading serves.
const READING_LASTS: Nanos = 50_000;
/// Twice that, as the stopwatch's rate is measured roughly, and CPUs may disagree a little.
const MARGIN: Nanos = 2 * READING_LASTS;
/// The margin is at most a hundredth of a delay.
const LONG_DELAY: Nanos = 100 * MARGIN;

#[derive(Default)]
pub(super) struct Deadlines {
    /// The stopwatch just before the clock was read.
    read_at: Option<Nanos>,
    reading: Nanos,
}

impl Deadlines {
    /// Never early, and up to `MARGIN` late.
    #[inline]
    pub(super) fn after(&mut self, delay: Duration, clock: &Clock, stopwatch: &Stopwatch) -> Nanos {
        let delay = nanos(delay);
        let start = match stopwatch {
            Stopwatch::Counter { .. } if delay >= LONG_DELAY => {
                self.soon(stopwatch.now(), || clock.now())
            }
            _ => clock.now(),
        };
        start.saturating_add(delay)
    }

    #[inline]
    fn soon(&mut self, stopwatch: Nanos, read_clock: impl FnOnce() -> Nanos) -> Nanos {
        if (self.read_at).is_none_or(|read_at| stopwatch.abs_diff(read_at) >= READING_LASTS) {
            (self.read_at, self.reading) = (Some(stopwatch), read_clock());
        }
        self.reading + MARGIN
    }
}

#[cfg(all(test, not(turnwheel_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_delay_never_counts_from_the_past_although_the_stopwatch_is_slow_or_starts_again() {
        let (mut deadlines, mut readings) = (Deadlines::default(), 0);
        for now in (0..10_000_000).step_by(700) {
            let stopwatch = now % 3_000_000 * 9 / 10;
            let start = deadlines.soon(stopwatch, || {
                readings += 1;
                now
            });
            assert!((now..=now + MARGIN).contains(&start), "{start} at {now}");
        }
        assert!(readings < 200, "{readings} readings");
    }
}
