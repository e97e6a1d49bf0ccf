//! Which processor runs next.
//!
//! The priority lane comes first, for a few runs in a row at most. A shard's queue and its
//! broadcast sweep are each in order, and take turns in bursts of up to 32. So with k processors
//! ready in a shard, fewer than k from one and k + 32 from the other go ahead of a newly ready one.

use super::{Debt, Station, Worker};
use crate::scheduler::clock::Nanos;
use crate::scheduler::ready::{BATCH, Seat, Swept, Turn};
use crate::sync::sized;

const MAX_PRIORITY_STREAK: u32 = 4;
const BURST: u32 = sized(32, 2);
/// While a sweep skips slots, the priority lane gets a run at least this often.
const SKIPS_PER_PRIORITY_RUN: u32 = 4096;
/// A worker that has caught up with a stream of posts lets them gather for this long, or it would
/// chase the producer through every cache line and have nothing to prefetch.
const GATHER_TIME: Nanos = 4_000;

pub(super) enum Picked<'a> {
    Turn(Turn<'a>),
    /// A sweep moved on, and left no processor to run.
    Progress,
    Nothing,
}

/// What is left of the present bursts. They matter only while there is a sweep.
#[derive(Default)]
pub(super) struct Turns {
    /// The queue's burst comes when this is zero.
    sweep: u32,
    queue: u32,
    skips: u32,
    /// Picks to go before the next stretch of another shard's sweep is taken.
    stolen: usize,
    /// Priority runs in a row.
    priority_streak: u32,
}

impl Turns {
    /// Whether the queue goes next. Its burst is no longer than it is, or one processor that
    /// keeps coming back would get a run for every slot of the sweep.
    fn is_queues(&mut self, seat: &Seat<'_>) -> bool {
        if self.sweep > 0 {
            return false;
        }
        if self.queue == 0 {
            self.queue = seat.ready.depth(seat.index).clamp(1, BURST as usize) as u32;
        }
        self.queue -= 1;
        if self.queue == 0 {
            self.sweep = BURST;
        }
        true
    }

    fn count_swept(&mut self, processors: u32) {
        self.sweep = self.sweep.saturating_sub(processors);
        self.priority_streak = 0;
    }

    fn count_visit<'a>(&mut self, (swept, ends_pass): (Swept<'a>, bool)) -> Picked<'a> {
        if let Swept::Skipped = swept {
            self.skips = (self.skips + 1) % SKIPS_PER_PRIORITY_RUN;
            if self.skips == 0 {
                self.priority_streak = self.priority_streak.min(MAX_PRIORITY_STREAK - 1);
            }
        } else {
            self.sweep = self.sweep.saturating_sub(1);
        }
        if ends_pass {
            // Passes that skip every slot take no turns, and must not keep the queue waiting.
            self.sweep = 0;
        }
        let Swept::Claimed(turn) = swept else {
            return Picked::Progress;
        };
        self.priority_streak = 0;
        Picked::Turn(turn)
    }
}

impl Worker {
    #[inline(always)]
    pub(super) fn pick<'a>(&mut self, at: &Station<'a>, max_runs: u32) -> Picked<'a> {
        let ready = at.seat.ready;
        if self.turns.priority_streak < MAX_PRIORITY_STREAK
            && let Some(turn) = ready.pop_priority()
        {
            self.turns.priority_streak += 1;
            return Picked::Turn(turn);
        }
        if self.balance.is_helping()
            && let Some(turn) = self.help(at)
        {
            return Picked::Turn(turn);
        }
        let is_sweeping = at.seat.is_sweeping();
        if (!is_sweeping || self.turns.is_queues(&at.seat))
            && let Some(turn) = at.seat.pop().or_else(|| self.refill(at, is_sweeping))
        {
            self.turns.priority_streak = 0;
            self.debt = self.debt.min(Debt::Wake);
            return Picked::Turn(turn);
        }
        if is_sweeping {
            return self.sweep(at, max_runs);
        }
        // No ordinary work is waiting for its share.
        self.turns.priority_streak = 0;
        ready.pop_priority().map_or(Picked::Nothing, Picked::Turn)
    }

    #[inline(never)]
    fn sweep<'a>(&mut self, at: &Station<'a>, max_runs: u32) -> Picked<'a> {
        match self.sweep_burst(at, max_runs.min(self.turns.sweep)) {
            0 => self.turns.count_visit(at.seat.sweep()),
            runs => {
                self.turns.count_swept(runs);
                Picked::Progress
            }
        }
    }

    #[inline(never)]
    fn refill<'a>(&mut self, at: &Station<'a>, is_sweeping: bool) -> Option<Turn<'a>> {
        let clock = &at.seat.ready.clock;
        if !is_sweeping && self.gathers_until.is_some_and(|end| clock.now() < end) {
            return None;
        }
        let count = at.seat.refill();
        let has_caught_up = (2..BATCH).contains(&count) && at.shared.can_spin();
        self.gathers_until =
            has_caught_up.then(|| clock.now() + GATHER_TIME.min(at.shared.config.spin));
        if count == 0 {
            return None;
        }
        self.debt = Debt::FenceAndWake;
        at.seat.pop()
    }

    /// Visits processors straight from the sweep, for as long as nothing else needs a look: each
    /// has missed the same broadcasts as the one before. Returns how many ran.
    #[inline(always)]
    fn sweep_burst(&mut self, at: &Station<'_>, limit: u32) -> u32 {
        let (ready, (seen, epoch, events)) = (at.seat.ready, self.missed);
        if limit == 0 || events.is_empty() {
            return 0;
        }
        let Some(mut round) = at.seat.start_round(seen, epoch) else {
            return 0;
        };
        self.pay_debt(at.shared);
        let (mut runs, mut ends_batch) = (0, false);
        while let Some(visit) = round.next() {
            let is_idle = self.run_visit(at, visit, events);
            ends_batch = self.extend_batch(at.shared);
            self.balance.count_step(at.shared);
            runs += 1;
            let is_needed_elsewhere =
                ends_batch || self.balance.is_helping() || ready.has_priority_work();
            if runs == limit || !is_idle || is_needed_elsewhere {
                break;
            }
        }
        if round.end() {
            self.debt = Debt::FenceAndWake;
        }
        if ends_batch {
            self.end_batch(at.handle);
        }
        runs
    }

    /// Serves the shard of a worker that is blocked or overloaded.
    #[cold]
    fn help<'a>(&mut self, at: &Station<'a>) -> Option<Turn<'a>> {
        let (ready, shard) = (at.seat.ready, self.balance.focus());
        let is_sweeping = ready.is_sweeping(shard);
        // A stretch at a time, through this worker's queue: two workers at one cursor slow each other.
        self.turns.stolen = self.turns.stolen.saturating_sub(1);
        if is_sweeping && self.turns.stolen == 0 {
            self.turns.stolen = at.seat.steal_from_sweep(shard);
            at.status.steals.add(self.turns.stolen as u64);
            self.debt = Debt::FenceAndWake;
        }
        let turn = ready.pop(shard);
        if turn.is_some() {
            at.status.steals.add(1);
            self.turns.priority_streak = 0;
        } else if !is_sweeping {
            self.balance.refocus();
        }
        turn
    }
}
