//! One shard's timers and ticks.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;

use super::alarm::Alarm;
use super::deadlines::Deadlines;
use super::entries::{Fired, OwnerHeads};
use super::ticks::Ticks;
use super::wheel::Wheel;
use crate::scheduler::ProcessorId;
use crate::scheduler::clock::Nanos;
use crate::scheduler::lock::{Lock, LockGuard};
use crate::sync::{AtomicU64, Ordering};

/// While it only files timers, the timer thread lets a waiter in once in this many holds.
const HOLDS_PER_PAUSE: u32 = 32;

pub(super) struct Agenda {
    pub(super) deadlines: Deadlines,
    pub(super) wheel: Wheel,
    pub(super) ticks: Ticks,
    /// This shard's part of the limit on timers, used or not.
    pub(super) permits: usize,
    /// Processors that have gone, and left too many timers to remove at once.
    pub(super) departed: Vec<ProcessorId>,
    fruitless_holds: u32,
}

pub(super) struct SharedAgenda {
    agenda: Lock<Agenda>,
    /// No later than the time at which the agenda needs a look. Written under the lock. Relaxed:
    /// the alarm carries it to the timer thread.
    next_due: AtomicU64,
    /// A copy for the metrics, which must not take the lock.
    pending: AtomicUsize,
}

impl SharedAgenda {
    pub(super) fn new(tick_period: Nanos) -> Self {
        Self {
            agenda: Lock::new(
                (),
                Agenda {
                    deadlines: Deadlines::default(),
                    wheel: Wheel::default(),
                    ticks: Ticks::new(tick_period),
                    permits: 0,
                    departed: Vec::new(),
                    fruitless_holds: 0,
                },
            ),
            next_due: AtomicU64::new(Nanos::MAX),
            pending: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub(super) fn lock<'a>(&'a self, alarm: &'a Alarm) -> AgendaGuard<'a> {
        AgendaGuard {
            agenda: self.agenda.lock(),
            shared: self,
            alarm,
        }
    }

    #[inline]
    pub(super) fn next_due(&self) -> Nanos {
        self.next_due.load(Ordering::Relaxed)
    }

    #[cfg(feature = "metrics")]
    pub(super) fn pending(&self) -> usize {
        self.pending.load(Ordering::Relaxed)
    }
}

pub(super) struct AgendaGuard<'a> {
    agenda: LockGuard<'a, Agenda>,
    shared: &'a SharedAgenda,
    alarm: &'a Alarm,
}

impl AgendaGuard<'_> {
    /// Sees that the timer thread looks at this agenda by then. Most timers are due after the
    /// next look, and so touch nothing that shards share.
    #[inline]
    pub(super) fn attend_by(&mut self, due: Nanos) {
        if due < self.shared.next_due() {
            self.shared.next_due.store(due, Ordering::Relaxed);
            self.alarm.ring_by(due);
        }
    }

    /// Looks at up to `limit` timers, and adds those that are due to `fired`. Returns the phases
    /// of ticks that are due, and how many periods each is owed.
    pub(super) fn expire(
        &mut self,
        owners: &OwnerHeads,
        now: Nanos,
        limit: usize,
        fired: &mut Vec<Fired>,
    ) -> Vec<(u32, u64)> {
        let Agenda {
            wheel,
            ticks,
            departed,
            ..
        } = &mut *self.agenda;
        departed.pop_if(|&mut id| wheel.remove_owned(owners, id, limit));
        wheel.expire(owners, now, limit, fired);
        let phases = ticks.take_due(now);
        let next_due = match departed.is_empty() {
            true => wheel.next_due().min(ticks.next_due()),
            false => 0,
        };
        self.shared.next_due.store(next_due, Ordering::Relaxed);
        phases
    }

    /// Counts a hold that fired nothing and left a backlog. The next follows at once, which would
    /// shut out a waiter until the backlog ends. True if the caller should nap first.
    pub(super) fn count_fruitless_hold(&mut self) -> bool {
        self.fruitless_holds = (self.fruitless_holds + 1) % HOLDS_PER_PAUSE;
        self.fruitless_holds == 0 && self.shared.agenda.take_wanted()
    }
}

impl Deref for AgendaGuard<'_> {
    type Target = Agenda;

    #[inline]
    fn deref(&self) -> &Agenda {
        &self.agenda
    }
}

impl DerefMut for AgendaGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Agenda {
        &mut self.agenda
    }
}

impl Drop for AgendaGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        (self.shared.pending).store(self.agenda.wheel.len(), Ordering::Relaxed);
    }
}

#[cfg(all(test, not(turnwheel_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_pauses_for_a_waiter_and_only_for_one() {
        let (shared, alarm) = (SharedAgenda::new(1_000_000), Alarm::default());
        let pauses = || {
            let holds = 0..4 * HOLDS_PER_PAUSE;
            (holds.filter(|_| shared.lock(&alarm).count_fruitless_hold())).count()
        };
        assert_eq!(pauses(), 0);
        std::thread::scope(|scope| {
            let mut held = shared.lock(&alarm);
            scope.spawn(|| drop(shared.lock(&alarm)));
            while !held.count_fruitless_hold() {
                std::thread::yield_now();
            }
        });
        assert!(pauses() <= 1);
    }
}
