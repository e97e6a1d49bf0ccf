//! The sleep of the timer thread or the watch thread, which anyone can shorten without a lock.
//!
//! The thread goes round: `reset`, look at everything, `sleep`. Every access to the word is a
//! read-modify-write. So a caller of `ring_by` either comes before the `reset`, which then acquires
//! what it wrote, or after it, and then its time stays in the word for `sleep` or wakes it.

use std::time::Duration;

use crate::scheduler::clock::{Clock, Nanos};
use crate::sync::{AtomicU64, Ordering, Parker};

#[derive(Default)]
pub(crate) struct Alarm {
    /// The thread goes round again by this time. Zero until it has started.
    rings_at: AtomicU64,
    parker: Parker,
}

impl Alarm {
    /// Makes the thread look at everything by then, and see what the caller wrote before.
    pub(crate) fn ring_by(&self, due: Nanos) {
        // Release pairs with `reset`. Acquire brings the parker's thread from there.
        if self.rings_at.fetch_min(due, Ordering::AcqRel) > due {
            self.parker.unpark();
        }
    }

    pub(crate) fn ring(&self) {
        self.ring_by(0);
    }

    pub(crate) fn reset(&self) {
        self.parker.adopt();
        self.rings_at.swap(Nanos::MAX, Ordering::AcqRel);
    }

    /// May return early.
    pub(crate) fn sleep(&self, clock: &Clock, until: Nanos) {
        let until = until.min(self.rings_at.fetch_min(until, Ordering::Relaxed));
        match until.saturating_sub(clock.now()) {
            0 => {}
            _ if until == Nanos::MAX => self.parker.park(),
            left => self.parker.park_timeout(Duration::from_nanos(left)),
        }
    }
}
