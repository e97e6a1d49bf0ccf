//! When to flush, to save and to send a resolved message.

use std::time::{Duration, Instant};

use crate::kv::Timestamp;

/// From one flush to the next is this many times as long as the first took.
const PERIOD_PER_COST: u32 = 12;
/// However slow a flush was, the next is not put off for longer than this.
const LONGEST_REST: Duration = Duration::from_secs(5);
/// Longer than any real interval, and short enough to add to an `Instant`.
const NEVER: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// Spaces out flushes and saves. While rows keep coming they take a twelfth of the time. Once rows
/// have paused for as long as a flush takes, the next is likely to hold nothing up, so it is due.
///
/// It knows only the times that the feed is polled with, so that a simulation repeats itself: a
/// flush costs what passes until the next poll, which the feed asks for at once.
pub(super) struct Cadence {
    sink_interval: Duration,
    idle_interval: Duration,
    /// When the poll that last flushed began.
    flushed: Option<Instant>,
    /// What that flush cost, once the next poll has begun.
    cost: Option<Duration>,
    /// When the last poll that read rows began.
    busy: Option<Instant>,
    next_idle_save: Option<Instant>,
}

impl Cadence {
    pub fn new(sink_interval: Duration, idle_interval: Duration) -> Self {
        Self {
            sink_interval: sink_interval.min(NEVER),
            idle_interval: idle_interval.min(NEVER),
            flushed: None,
            cost: None,
            busy: None,
            next_idle_save: None,
        }
    }

    pub fn begin_round(&mut self, now: Instant) {
        let since = |began| now.saturating_duration_since(began).min(NEVER);
        self.cost = self.cost.or(self.flushed.map(since));
    }

    pub fn was_busy(&mut self, now: Instant) {
        self.busy = Some(now);
    }

    pub fn flushed(&mut self, now: Instant) {
        (self.flushed, self.cost) = (Some(now), None);
    }

    pub fn saved(&mut self, now: Instant) {
        self.next_idle_save = Some(now + self.idle_interval);
    }

    /// `None` means at any time.
    pub fn next_flush(&self) -> Option<Instant> {
        let paused = self.busy.map(|at| at + self.cost.unwrap_or_default());
        let allowed = self.flushed.map(|at| at + self.sink_interval);
        self.paced().min(paused).max(allowed)
    }

    /// When to save progress that only time has moved. `None` means at any time.
    pub fn next_idle_save(&self) -> Option<Instant> {
        self.paced().max(self.next_idle_save)
    }

    fn paced(&self) -> Option<Instant> {
        let cost = self.cost.unwrap_or_default();
        let period = (cost * PERIOD_PER_COST).min(cost + LONGEST_REST);
        self.flushed.map(|at| at + period.max(self.sink_interval))
    }
}

/// Spaces out resolved messages.
pub(super) struct ResolvedPacing {
    /// `None` if the feed sends none.
    min_advance: Option<Duration>,
    /// The last one sent, or else where this run of the feed began.
    last: Timestamp,
    sent: bool,
}

impl ResolvedPacing {
    pub fn new(min_advance: Option<Duration>, start: Timestamp) -> Self {
        Self {
            min_advance,
            last: start,
            sent: false,
        }
    }

    pub fn admit(&mut self, resolved: Timestamp, urgent: bool) -> bool {
        let Some(min_advance) = self.min_advance else {
            return false;
        };
        let due = if resolved > self.last {
            urgent || resolved >= self.last.saturating_add(min_advance)
        } else {
            urgent && !self.sent
        };
        if due {
            (self.last, self.sent) = (resolved, true);
        }
        due
    }
}
