//! Time as nanoseconds since the scheduler was built, real or virtual.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub(crate) type Nanos = u64;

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

    /// Moves a virtual clock. A real one moves by itself.
    pub(crate) fn advance(&self, by: Duration) {
        if let Self::Virtual(now) = self {
            // It stops short of the end, which is where times too far off to represent are due.
            let later = self.now().saturating_add(nanos(by)).min(Nanos::MAX - 1);
            now.store(later, Ordering::Relaxed);
        }
    }
}
