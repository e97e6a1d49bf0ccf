//! The claims to a worker's time that stand outside the groups' shares.

use super::pace::Pace;
use crate::scheduler::clock::Nanos;

/// The priority lane gets four parts for each that ordinary work gets.
const PRIORITY_PARTS: i64 = 4;
/// Background work gets one part for this many that others get.
const FOREGROUND_PARTS: i64 = 99;
/// A run that hung must not shut its lane for long afterwards.
const MAX_DEBT: i64 = 100_000_000;
/// The longest that a broadcast is sorted into groups without a run in between.
const MAX_SWEEP: i64 = 250_000;

/// What time was spent on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spent {
    Priority,
    Foreground,
    /// Background work that was due, and did not give way.
    Protected,
    /// Background work in time that no one else wanted.
    Spare,
}

/// Each is the time that its holder may take now.
pub(super) struct Credits {
    priority: i64,
    /// Pays the lane's debts, but never lets it go on before an ordinary run.
    priority_reserve: i64,
    background: i64,
    sweep: i64,
    pace: Pace,
}

impl Credits {
    pub(super) fn new(pace: Pace) -> Self {
        Self {
            priority: pace.priority_burst as i64,
            priority_reserve: pace.priority_reserve as i64,
            background: 0,
            sweep: MAX_SWEEP,
            pace,
        }
    }

    pub(super) fn record(&mut self, spent: Spent, time: Nanos, is_background_waiting: bool) {
        let time = time.min(MAX_DEBT as Nanos) as i64;
        match spent {
            Spent::Priority => self.spend_priority(time),
            _ => self.earn_priority(PRIORITY_PARTS * time),
        }
        // Kept in the foreground's time, so that short runs lose nothing to rounding.
        let cost = time * FOREGROUND_PARTS;
        self.background = match spent {
            Spent::Protected => (self.background - cost).max(-MAX_DEBT * FOREGROUND_PARTS),
            Spent::Spare => (self.background - cost).max(self.background.min(0)),
            _ if is_background_waiting => self.background + time,
            _ => self.background,
        };
        self.sweep = (self.sweep + time).min(MAX_SWEEP);
    }

    fn spend_priority(&mut self, time: i64) {
        let paid = (time - self.priority).clamp(0, self.priority_reserve);
        self.priority_reserve -= paid;
        self.priority = (self.priority + paid - time).max(-MAX_DEBT);
    }

    fn earn_priority(&mut self, earned: i64) {
        let ceiling = earned
            .max(self.pace.priority_burst as i64)
            .max(self.priority);
        let surplus = (self.priority + earned - ceiling).max(0);
        self.priority += earned - surplus;
        self.priority_reserve =
            (self.priority_reserve + surplus).min(self.pace.priority_reserve as i64);
    }

    pub(super) fn allows_priority(&self) -> bool {
        self.priority > 0
    }

    /// The lane owes nothing for time that no ordinary work wanted.
    pub(super) fn forgive_priority(&mut self) {
        self.priority = self.pace.priority_burst as i64;
    }

    pub(super) fn is_background_due(&self) -> bool {
        self.background >= self.pace.background_turn as i64 * FOREGROUND_PARTS
    }

    /// Sweeps get at most half of the time while there are runs to make.
    pub(super) fn allows_sweep(&self) -> bool {
        self.sweep > 0
    }

    pub(super) fn record_sweep(&mut self, time: Nanos) {
        self.sweep = (self.sweep - time.min(MAX_SWEEP as Nanos) as i64).max(-MAX_SWEEP);
    }
}
