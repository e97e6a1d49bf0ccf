//! What is due when: one-shot timers and ticks, and the wait of the thread that fires them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::by_owner::{ByOwner, Key};
use super::ticks::Ticks;
use crate::scheduler::clock::{Nanos, nanos};
use crate::scheduler::ready::Post;
use crate::scheduler::shared::Shared;
use crate::scheduler::{Error, Events, ProcessorId};
use crate::sync::{Condvar, Mutex};

/// The most timers taken out under one hold of the lock.
const TIMERS_PER_HOLD: usize = 256;

/// A one-shot timer, from [`Handle::schedule_after`](crate::Handle::schedule_after).
/// Dropping it cancels nothing; [`Handle::cancel_timer`](crate::Handle::cancel_timer) does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Timer {
    key: Key,
    scheduler: u32,
}

struct Agenda {
    timers: ByOwner<Events>,
    ticks: Ticks,
    /// When the timer thread will wake by itself. Zero while it is awake.
    wakes_at: Nanos,
    /// The timer thread has something else to attend to.
    is_alerted: bool,
    /// The timer thread is polling for stalls, and needs no alert when a worker wakes.
    is_watching: bool,
}

pub(crate) struct Schedule {
    agenda: Mutex<Agenda>,
    changed: Condvar,
    /// A copy for the metrics, which must not take the lock.
    pub(crate) timers_pending: AtomicUsize,
}

impl Schedule {
    pub(crate) fn new(tick_period: Nanos) -> Self {
        let agenda = Agenda {
            timers: ByOwner::default(),
            ticks: Ticks::new(tick_period),
            wakes_at: 0,
            is_alerted: false,
            is_watching: false,
        };
        Self {
            agenda: Mutex::new(agenda),
            changed: Condvar::default(),
            timers_pending: AtomicUsize::new(0),
        }
    }

    fn edit<R>(&self, edit: impl FnOnce(&mut Agenda) -> R) -> R {
        let mut agenda = self.agenda.lock();
        let result = edit(&mut agenda);
        self.timers_pending
            .store(agenda.timers.len(), Ordering::Relaxed);
        result
    }

    fn wake_by(&self, agenda: &mut Agenda, due: Nanos) {
        if due < agenda.wakes_at {
            agenda.wakes_at = 0;
            self.changed.notify_one();
        }
    }

    /// Makes the timer thread go round its loop once more.
    pub(crate) fn alert(&self) {
        self.agenda.lock().is_alerted = true;
        self.changed.notify_one();
    }

    pub(super) fn forget(&self, id: ProcessorId) {
        self.edit(|agenda| {
            agenda.ticks.pause(id);
            agenda.timers.remove_all(id);
        });
    }
}

impl Shared {
    pub(crate) fn set_ticks(&self, id: ProcessorId, on: bool) -> Result<(), Error> {
        self.attach(id, |_| {
            self.schedule.edit(|agenda| {
                if on {
                    let due = agenda.ticks.resume(id, self.ready.clock.now());
                    self.schedule.wake_by(agenda, due);
                } else {
                    agenda.ticks.pause(id);
                }
            });
            Ok(())
        })
    }

    pub(crate) fn start_timer(
        &self,
        id: ProcessorId,
        events: Events,
        delay: Duration,
    ) -> Result<Timer, Error> {
        let due = self.ready.clock.now().saturating_add(nanos(delay));
        self.attach(id, |_| {
            self.schedule.edit(|agenda| {
                if agenda.timers.len() >= self.config.max_timers {
                    return Err(Error::TooManyTimers);
                }
                self.schedule.wake_by(agenda, due);
                Ok(Timer {
                    key: agenda.timers.insert(due, id, events),
                    scheduler: self.ready.tag,
                })
            })
        })
    }

    pub(crate) fn cancel_timer(&self, timer: Timer) -> bool {
        timer.scheduler == self.ready.tag
            && self
                .schedule
                .edit(|agenda| agenda.timers.remove(timer.key))
                .is_some()
    }

    /// Posts the ticks and timers that are due, and says whether there were any.
    pub(crate) fn fire_due(&self) -> bool {
        let now = self.ready.clock.now();
        let ticks = self.schedule.edit(|agenda| agenda.ticks.take_due(now));
        let mut has_fired = !ticks.is_empty();
        for (ids, periods) in ticks {
            let posted = self.ready.post_many(&ids, Post::ticks(periods)) as u64;
            self.counters
                .ticks
                .fetch_add(posted.saturating_mul(periods), Ordering::Relaxed);
        }
        loop {
            let timers: Vec<_> = self.schedule.edit(|Agenda { timers, .. }| {
                let next_due = || timers.remove(timers.first().filter(|&(due, _)| due <= now)?);
                std::iter::from_fn(next_due).take(TIMERS_PER_HOLD).collect()
            });
            self.counters
                .timers_fired
                .fetch_add(timers.len() as u64, Ordering::Relaxed);
            for &(id, events) in &timers {
                // The processor may have stopped since.
                let _ = self.ready.schedule(id, events);
                has_fired = true;
            }
            if timers.len() < TIMERS_PER_HOLD {
                return has_fired;
            }
        }
    }

    /// The timer thread's sleep: until something is due, or an alert. While any worker is awake,
    /// it lasts no longer than `stall_poll`.
    pub(crate) fn wait_until_due(&self, stall_poll: Option<Nanos>) {
        let mut agenda = self.schedule.agenda.lock();
        if std::mem::take(&mut agenda.is_alerted) {
            return;
        }
        let now = self.ready.clock.now();
        // A worker that wakes after this look takes the lock in `watch_for_stalls`.
        let stall_poll = stall_poll.filter(|_| !self.ready.sleep.all_asleep());
        agenda.is_watching = stall_poll.is_some();
        let next_timer = agenda.timers.first().map(|(due, _)| due);
        let next_poll = stall_poll.map(|poll| now.saturating_add(poll));
        let due = [next_timer, agenda.ticks.next_due(), next_poll]
            .into_iter()
            .flatten()
            .min();
        agenda.wakes_at = due.unwrap_or(Nanos::MAX);
        let changed = &self.schedule.changed;
        agenda = match due {
            None => changed.wait(agenda),
            Some(due) if due > now => changed.wait_timeout(agenda, Duration::from_nanos(due - now)),
            Some(_) => agenda,
        };
        agenda.wakes_at = 0;
        agenda.is_alerted = false;
    }

    /// Called by a worker that has woken, as the timer thread does not poll a pool at rest.
    pub(crate) fn watch_for_stalls(&self) {
        if self.config.stall_threshold.is_some()
            && !std::mem::replace(&mut self.schedule.agenda.lock().is_watching, true)
        {
            self.schedule.changed.notify_one();
        }
    }
}
