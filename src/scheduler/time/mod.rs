//! What is due when. Each shard keeps the timers and ticks of the processors whose home it is,
//! under a lock of its own. The timer thread fires them all, so a blocked worker delays none.
//!
//! | File | Holds |
//! |---|---|
//! | `agenda` | One shard's part |
//! | `wheel`, `entries` | Its one-shot timers |
//! | `deadlines` | When they are due |
//! | `ticks` | Its ticks |
//! | `alarm` | The timer thread's sleep |

mod agenda;
pub(crate) mod alarm;
mod deadlines;
mod entries;
mod ticks;
mod wheel;

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use self::agenda::{Agenda, AgendaGuard, SharedAgenda};
pub(crate) use self::alarm::Alarm;
use self::entries::{Fired, Key, OwnerHeads};
use super::clock::Nanos;
use super::queue::ReadyQueue;
use super::stopwatch::Stopwatch;
use super::table::{Post, Table};
use super::{Error, Events, ProcessorId};

/// Keeps a timer's place within 32 bits.
const MAX_TIMERS: usize = 1 << 31;
/// A shard takes this much of the limit on timers at a time.
const PERMITS_AT_ONCE: usize = 64;
/// The most timers that a round of firing looks at in each shard, under one hold of its lock.
pub(crate) const TIMERS_PER_ROUND: usize = 256;
/// Up to 2,048 ticks are posted at once, so that a worker wakes to a batch and not to a trickle.
const TICK_PAGES_PER_HOLD: usize = 16;
/// The most timers that a retirement removes itself. It leaves the rest to the timer thread.
const TIMERS_PER_RETIREMENT: usize = 4096;

/// A one-shot timer, from [`Handle::schedule_after`](crate::Handle::schedule_after).
/// Dropping it cancels nothing; [`Handle::cancel_timer`](crate::Handle::cancel_timer) does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timer {
    key: Key,
    shard: u32,
    scheduler: u32,
}

/// Leaves the scheduler out, as `ProcessorId` does.
impl Hash for Timer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.key, self.shard).hash(state);
    }
}

pub(crate) struct Timers {
    agendas: Box<[CachePadded<SharedAgenda>]>,
    owners: OwnerHeads,
    /// The part of the limit that no shard holds.
    permits: CachePadded<AtomicUsize>,
    pub(crate) alarm: CachePadded<Alarm>,
    pub(crate) fired: AtomicU64,
    pub(crate) ticks_posted: AtomicU64,
}

impl Timers {
    pub(crate) fn new(table: &Table, shards: usize, limit: usize, tick_period: Nanos) -> Self {
        let agenda = |_| CachePadded::new(SharedAgenda::new(tick_period));
        Self {
            agendas: (0..shards).map(agenda).collect(),
            owners: OwnerHeads::new(table),
            permits: CachePadded::new(AtomicUsize::new(limit.min(MAX_TIMERS))),
            alarm: CachePadded::default(),
            fired: AtomicU64::new(0),
            ticks_posted: AtomicU64::new(0),
        }
    }

    #[inline]
    fn lock(&self, shard: usize) -> AgendaGuard<'_> {
        self.agendas[shard].lock(&self.alarm)
    }

    /// Locks a processor's agenda to add to it. See `Table::attach`.
    #[inline(always)]
    fn edit(&self, table: &Table, id: ProcessorId) -> Result<(AgendaGuard<'_>, usize), Error> {
        let shard = table.home(table.slot_of(id)?.index());
        let agenda = self.lock(shard);
        table.attach(id)?;
        Ok((agenda, shard))
    }

    pub(crate) fn set_ticks(
        &self,
        ready: &ReadyQueue,
        id: ProcessorId,
        on: bool,
    ) -> Result<(), Error> {
        let (mut agenda, _) = self.edit(&ready.table, id)?;
        if on {
            let due = agenda.ticks.resume(id.index, ready.clock.now());
            agenda.attend_by(due);
        } else {
            agenda.ticks.pause(id.index);
        }
        Ok(())
    }

    /// The timer is put together in the caller, which would stall on copying it from here.
    #[inline(always)]
    pub(crate) fn start(
        &self,
        ready: &ReadyQueue,
        stopwatch: &Stopwatch,
        id: ProcessorId,
        events: Events,
        delay: Duration,
    ) -> Result<Timer, Error> {
        Ok(Timer {
            key: self.insert(ready, stopwatch, id, events, delay)?,
            shard: ready.table.home(id.index) as u32,
            scheduler: id.scheduler,
        })
    }

    fn insert(
        &self,
        ready: &ReadyQueue,
        stopwatch: &Stopwatch,
        id: ProcessorId,
        events: Events,
        delay: Duration,
    ) -> Result<Key, Error> {
        let (mut agenda, shard) = self.edit(&ready.table, id)?;
        if agenda.permits == agenda.wheel.len() {
            agenda.permits += self.take_permits();
        }
        if agenda.permits == agenda.wheel.len() {
            drop(agenda);
            let permit = self.reclaim_permit().ok_or(Error::TooManyTimers)?;
            agenda = self.lock(shard);
            agenda.permits += permit;
            ready.table.attach(id)?;
        }
        let due = agenda.deadlines.after(delay, &ready.clock, stopwatch);
        let key = agenda.wheel.insert(&self.owners, id, events, due);
        agenda.attend_by(due);
        Ok(key)
    }

    /// Returns how many there were.
    fn take_permits(&self) -> usize {
        let take = |left: usize| (left > 0).then(|| left.saturating_sub(PERMITS_AT_ONCE));
        let left = (self.permits).fetch_update(Ordering::Relaxed, Ordering::Relaxed, take);
        left.unwrap_or(0).min(PERMITS_AT_ONCE)
    }

    /// Keeps the limit exact, by taking what another shard holds and does not use.
    #[cold]
    fn reclaim_permit(&self) -> Option<usize> {
        let from_shard = (0..self.agendas.len()).find_map(|shard| {
            let mut agenda = self.lock(shard);
            (agenda.permits > agenda.wheel.len()).then(|| agenda.permits -= 1)
        });
        let from_pool = || Some(self.take_permits()).filter(|&permits| permits > 0);
        from_shard.map(|()| 1).or_else(from_pool)
    }

    /// Hands back what a shard holds beyond its need.
    #[inline]
    fn return_permits(&self, agenda: &mut Agenda) {
        let spare = agenda.permits - agenda.wheel.len();
        if spare > 2 * PERMITS_AT_ONCE {
            agenda.permits -= spare - PERMITS_AT_ONCE;
            (self.permits).fetch_add(spare - PERMITS_AT_ONCE, Ordering::Relaxed);
        }
    }

    pub(crate) fn cancel(&self, table: &Table, timer: Timer) -> bool {
        if timer.scheduler != table.tag {
            return false;
        }
        let mut agenda = self.lock(timer.shard as usize);
        let was_pending = agenda.wheel.remove(&self.owners, timer.key);
        self.return_permits(&mut agenda);
        was_pending
    }

    pub(crate) fn reset(
        &self,
        ready: &ReadyQueue,
        stopwatch: &Stopwatch,
        timer: Timer,
        delay: Duration,
    ) -> Result<(), Error> {
        if timer.scheduler != ready.table.tag {
            return Err(Error::ForeignId);
        }
        let mut agenda = self.lock(timer.shard as usize);
        let Some((index, generation)) = agenda.wheel.owner(timer.key) else {
            let is_closed = ready.table.is_closed();
            return Err(if is_closed {
                Error::ShuttingDown
            } else {
                Error::TimerEnded
            });
        };
        ready.check(ready.table.id(index, generation))?;
        let due = agenda.deadlines.after(delay, &ready.clock, stopwatch);
        agenda.wheel.set_due(timer.key, due);
        agenda.attend_by(due);
        Ok(())
    }

    /// Ends the timers and ticks of a processor that has stopped.
    pub(crate) fn forget(&self, table: &Table, id: ProcessorId) {
        let mut agenda = self.lock(table.home(id.index));
        agenda.ticks.pause(id.index);
        if !(agenda.wheel).remove_owned(&self.owners, id, TIMERS_PER_RETIREMENT) {
            agenda.departed.push(id);
            agenda.attend_by(0);
        }
        self.return_permits(&mut agenda);
    }

    /// When `fire` next has something to do, or earlier.
    pub(crate) fn next_due(&self) -> Nanos {
        let dues = self.agendas.iter().map(|agenda| agenda.next_due());
        dues.min().unwrap_or(Nanos::MAX)
    }

    /// Posts the ticks that are due, and the timers among the next `limit` of each shard, in order
    /// of time. False if nothing needed a look.
    pub(crate) fn fire(&self, ready: &ReadyQueue, limit: usize) -> bool {
        let (now, mut fired, mut has_looked) = (ready.clock.now(), Vec::<Fired>::new(), false);
        let mut owes_pause = false;
        for shard in (0..self.agendas.len()).filter(|&shard| self.agendas[shard].next_due() <= now)
        {
            has_looked = true;
            let mut agenda = self.lock(shard);
            let fired_before = fired.len();
            let phases = agenda.expire(&self.owners, now, limit, &mut fired);
            if fired.len() == fired_before && self.agendas[shard].next_due() <= now {
                owes_pause |= agenda.count_fruitless_hold();
            }
            self.return_permits(&mut agenda);
            drop(agenda);
            for (phase, periods) in phases {
                self.post_ticks(ready, shard, phase, periods);
            }
        }
        fired.sort_by_key(|timer| timer.order);
        self.fired.fetch_add(fired.len() as u64, Ordering::Relaxed);
        // A processor that has stopped since refuses, and empty flags cause no run.
        let posts = fired.iter().filter(|timer| !timer.events.is_empty());
        ready.post_each(posts.map(|timer| {
            let id = ready.table.id(timer.index, timer.generation);
            (id, Post::events(timer.events))
        }));
        if owes_pause {
            super::lock::nap();
        }
        has_looked
    }

    fn post_ticks(&self, ready: &ReadyQueue, shard: usize, phase: u32, periods: u64) {
        let (table, mut ids, mut start) = (&ready.table, Vec::new(), Some(0));
        while let Some(first) = start.take() {
            let agenda = self.lock(shard);
            for (members, next) in agenda.ticks.members(phase, first).take(TICK_PAGES_PER_HOLD) {
                // Under the lock, which a retirement takes before the slot can have another occupant.
                ids.extend(members.filter_map(|index| Some(table.occupant(table.slot(index)?))));
                start = Some(next);
            }
            drop(agenda);
            let posted = ready.post_many(&ids, Post::ticks(periods)) as u64;
            (self.ticks_posted).fetch_add(posted.saturating_mul(periods), Ordering::Relaxed);
            ids.clear();
        }
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn pending(&self) -> usize {
        self.agendas.iter().map(|agenda| agenda.pending()).sum()
    }
}
