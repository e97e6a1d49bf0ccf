//! The time that a request keeps its worker busy.

use std::mem;
use std::time::{Duration, Instant};

use crate::flags;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Cost {
    /// Each request's busy time, such as 450us
    #[arg(long = "cost", value_name = "TIME", default_value = "0", value_parser = flags::cost)]
    pub per_request: Duration,
    /// More busy time for each KiB of a request's size
    #[arg(long = "cost-per-kib", value_name = "TIME", default_value = "0", value_parser = flags::cost)]
    pub per_kib: Duration,
}

impl Cost {
    pub fn of(self, size: u64) -> Duration {
        if self.per_kib.is_zero() {
            return self.per_request;
        }
        let nanos = self.per_kib.as_nanos() * u128::from(size) / 1024;
        self.per_request + Duration::from_nanos(u64::try_from(nanos).unwrap_or(u64::MAX))
    }
}

/// Spins, and returns the time spent descheduled. That does not count as work, or two workers
/// could do double on one core.
pub fn keep_busy(time: Duration) -> Duration {
    const LONGEST_STEP: Duration = Duration::from_micros(50);
    if time.is_zero() {
        return Duration::ZERO;
    }
    let (mut left, mut lost, mut last) = (time, Duration::ZERO, Instant::now());
    while !left.is_zero() {
        let now = Instant::now();
        let step = now - mem::replace(&mut last, now);
        left = left.saturating_sub(step.min(LONGEST_STEP));
        lost += step.saturating_sub(LONGEST_STEP);
    }
    lost
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_kib_costs_its_part() {
        let cost = Cost {
            per_request: Duration::from_micros(450),
            per_kib: Duration::from_micros(10),
        };
        assert_eq!(
            [0, 512, 4096].map(|size| cost.of(size).as_micros()),
            [450, 455, 490]
        );
        assert!(cost.of(u64::MAX) > flags::HIGHEST_COST);
    }
}
