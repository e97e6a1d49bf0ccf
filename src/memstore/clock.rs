use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Error;
use crate::kv::{Clock, SystemClock, Timestamp};

/// Callers can move the clock this far, which leaves room for 2^63 ticks.
const LIMIT: Timestamp = Timestamp::new(i64::MAX as u64, Timestamp::MAX_LOGICAL);

/// A clock that never falls behind a timestamp that the store has used.
///
/// Workers read it, so it has a lock of its own and never waits for the store's.
#[derive(Debug)]
pub(super) struct HybridClock {
    latest: Mutex<Timestamp>,
    follows_system: bool,
}

impl HybridClock {
    pub(super) fn new(follows_system: bool) -> Self {
        Self {
            latest: Mutex::new(Timestamp::from_wall(1)),
            follows_system,
        }
    }

    fn read(&self) -> MutexGuard<'_, Timestamp> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if self.follows_system {
            *latest = SystemClock.now().max(*latest);
        }
        latest
    }

    pub(super) fn now(&self) -> Timestamp {
        *self.read()
    }

    /// A new timestamp. It has no logical part, so a checkpoint can land exactly on it.
    pub(super) fn tick(&self) -> Timestamp {
        let mut latest = self.read();
        *latest = Timestamp::from_wall(latest.wall.saturating_add(1));
        *latest
    }

    pub(super) fn advance(&self, by: Duration) -> Timestamp {
        let mut latest = self.read();
        *latest = latest.saturating_add(by).min(LIMIT).max(*latest);
        *latest
    }

    /// Moves up to a timestamp that the store derived.
    pub(super) fn observe(&self, timestamp: Timestamp) {
        let mut latest = self.read();
        *latest = timestamp.max(*latest);
    }

    /// Moves up to a timestamp that a caller chose.
    pub(super) fn admit(&self, timestamp: Timestamp) -> Result<(), Error> {
        let mut latest = self.read();
        if timestamp > LIMIT.max(*latest) || timestamp.logical > Timestamp::MAX_LOGICAL {
            return Err(Error::TimestampTooLarge { timestamp });
        }
        *latest = timestamp.max(*latest);
        Ok(())
    }

    pub(super) fn refuse_future(&self, timestamp: Timestamp) -> Result<(), Error> {
        let now = self.now();
        if timestamp > now {
            return Err(Error::FutureTimestamp { timestamp, now });
        }
        Ok(())
    }
}
