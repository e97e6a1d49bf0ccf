//! How long work takes: the time of slices, shares and spins. It is cheap enough to read between
//! runs, and too rough to fire timers by.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::clock::{Nanos, nanos};
use super::raw::{cpu_counter, cpu_counter_is_steady};

/// What step mode charges for a run, and for a call of `has_budget`.
const NOMINAL_COST: Nanos = 1_000;
/// Gives the counter's rate to about one part in a thousand.
const CALIBRATION: Duration = Duration::from_micros(200);
const RATE_SHIFT: u32 = 32;

/// Readings on different CPUs may disagree a little, and the counter may start again when the machine
/// has been suspended. So a cost is a `saturating_sub`, and a wait ends by `abs_diff`.
pub(crate) enum Stopwatch {
    /// `rate` is the nanoseconds in one count, shifted left.
    Counter {
        rate: u64,
    },
    System(Instant),
    Nominal(AtomicU64),
}

impl Stopwatch {
    pub(crate) fn real() -> Self {
        static RATE: OnceLock<Option<u64>> = OnceLock::new();
        match *RATE.get_or_init(calibrate) {
            Some(rate) => Self::Counter { rate },
            None => Self::System(Instant::now()),
        }
    }

    pub(crate) fn nominal() -> Self {
        Self::Nominal(AtomicU64::new(0))
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Nanos {
        match *self {
            Self::Counter { rate } => {
                ((u128::from(cpu_counter()) * u128::from(rate)) >> RATE_SHIFT) as Nanos
            }
            _ => self.now_without_counter(0),
        }
    }

    /// The time after some pieces of work, which in step mode have a nominal cost.
    #[inline(always)]
    pub(crate) fn after_work(&self, pieces: u64) -> Nanos {
        match self {
            Self::Counter { .. } => self.now(),
            _ => self.now_without_counter(pieces * NOMINAL_COST),
        }
    }

    #[inline(never)]
    fn now_without_counter(&self, nominal_cost: Nanos) -> Nanos {
        match self {
            Self::System(start) => nanos(start.elapsed()),
            Self::Nominal(now) => now.fetch_add(nominal_cost, Ordering::Relaxed) + nominal_cost,
            Self::Counter { .. } => self.now(),
        }
    }

    /// Spins until `length` after the reading `start`, and returns the time.
    pub(crate) fn spin(&self, start: Nanos, length: Nanos) -> Nanos {
        loop {
            let now = self.after_work(1);
            if now.abs_diff(start) >= length {
                return now;
            }
            std::hint::spin_loop();
        }
    }
}

fn calibrate() -> Option<u64> {
    // The closest of a few pairs, as the thread may be descheduled inside one.
    let both_clocks = || {
        let pair = |_| (cpu_counter(), Instant::now(), cpu_counter());
        (0..8)
            .map(pair)
            .min_by_key(|&(before, _, after)| after.wrapping_sub(before))
    };
    let (first_count, start, _) = both_clocks().filter(|_| cpu_counter_is_steady())?;
    while start.elapsed() < CALIBRATION {
        std::hint::spin_loop();
    }
    let (last_count, end, _) = both_clocks()?;
    let counts = u128::from(last_count.checked_sub(first_count)?);
    let rate = ((end - start).as_nanos() << RATE_SHIFT).checked_div(counts)?;
    u64::try_from(rate).ok()
}

#[cfg(all(test, not(turnwheel_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_spin_ends_although_the_counter_has_started_again() {
        let (stopwatch, before_the_suspension) = (Stopwatch::nominal(), 1_000_000_000);
        assert_eq!(stopwatch.spin(before_the_suspension, 4_000), NOMINAL_COST);
    }
}
