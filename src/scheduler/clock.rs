//! Time as nanoseconds since the scheduler was built, real or virtual.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub(crate) type Nanos = u64;

/// Stamps count 31 bits of 64 ns, and so wrap after 137 s.
const STAMP_SHIFT: u32 = 6;

/// The time from a [`Clock::stamp`] to `now`.
#[cfg(feature = "metrics")]
pub(crate) fn waited(stamp: u32, now: Nanos) -> Nanos {
    let units = ((now >> STAMP_SHIFT) as u32).wrapping_sub(stamp) & (u32::MAX >> 1);
    Nanos::from(units) << STAMP_SHIFT
}

/// Saturates at some 584 years, so that no `Duration` overflows.
pub(crate) fn nanos(duration: Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).unwrap_or(Nanos::MAX)
}

pub(crate) enum Clock {
    Real(Instant),
    Virtual(AtomicU64),
}

impl Clock {
    pub(crate) fn real() -> Self {
        Self::Real(Instant::now())
    }

    pub(crate) fn stepped() -> Self {
        Self::Virtual(AtomicU64::new(0))
    }

    pub(crate) fn is_virtual(&self) -> bool {
        matches!(self, Self::Virtual(_))
    }

    pub(crate) fn now(&self) -> Nanos {
        match self {
            Self::Real(start) => nanos(start.elapsed()),
            Self::Virtual(now) => now.load(Ordering::Relaxed),
        }
    }

    /// The time, in the form that a slot can hold.
    pub(crate) fn stamp(&self) -> u32 {
        (self.now() >> STAMP_SHIFT) as u32
    }

    /// Moves a virtual clock. A real one moves by itself.
    pub(crate) fn advance(&self, by: Duration) {
        if let Self::Virtual(now) = self {
            // It stops short of the end, which is where times too far off to represent are due.
            let later = self.now().saturating_add(nanos(by)).min(Nanos::MAX - 1);
            now.store(later, Ordering::Relaxed);
        }
    }
}
