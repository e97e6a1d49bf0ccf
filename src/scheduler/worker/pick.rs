//! Which processor runs next.
//!
//! The priority lane comes first, for a few runs in a row at most. A shard's queue and its
//! broadcast sweep are each in order, and take turns in bursts of 32. So with k processors ready
//! in a shard, fewer than k from one and k + 32 from the other go ahead of a newly ready one.

use super::{Debt, Station, Worker};
use crate::scheduler::clock::Nanos;
use crate::scheduler::ready::{BATCH, Bookmark, Swept, Turn};
use crate::scheduler::sync::sized;

const MAX_PRIORITY_STREAK: u32 = 4;
/// A power of two, so that one bit of the turn count says whose burst it is.
const BURST: u32 = sized(32, 1);
/// A worker that has caught up with a stream of posts lets them gather for this long, or it would
/// chase the producer through every cache line and have nothing to prefetch.
const GATHER_TIME: Nanos = 4_000;

pub(super) enum Picked<'a> {
    Turn(Turn<'a>),
    /// A sweep moved on without finding a processor to run.
    Progress,
    Nothing,
}

impl Worker {
    #[inline(always)]
    pub(super) fn pick<'a>(&mut self, at: &Station<'a>, bookmark: &mut Bookmark<'a>) -> Picked<'a> {
        let ready = at.seat.ready;
        if self.priority_streak < MAX_PRIORITY_STREAK
            && let Some(turn) = ready.pop_priority()
        {
            self.priority_streak += 1;
            return Picked::Turn(turn);
        }
        if self.balance.is_helping()
            && let Some(picked) = self.help(at)
        {
            return picked;
        }
        let is_sweeping = at.seat.is_sweeping();
        if !(is_sweeping && self.is_sweeps_burst())
            && let Some(turn) = at.seat.pop().or_else(|| self.refill(at, is_sweeping))
        {
            self.count_turn();
            self.debt = self.debt.min(Debt::Wake);
            return Picked::Turn(turn);
        }
        if is_sweeping {
            if !self.is_sweeps_burst() {
                // The queue is empty, and forfeits the rest of its burst.
                self.turns = BURST;
            }
            return self.count_visit(at.seat.sweep(bookmark));
        }
        ready.pop_priority().map_or(Picked::Nothing, Picked::Turn)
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

    /// Serves the shard of a worker that is blocked or overloaded.
    #[cold]
    fn help<'a>(&mut self, at: &Station<'a>) -> Option<Picked<'a>> {
        let (ready, shard) = (at.seat.ready, self.balance.focus());
        let is_sweeping = ready.is_sweeping(shard);
        let picked = if !(is_sweeping && self.is_sweeps_burst())
            && let Some(turn) = ready.pop(shard)
        {
            self.count_turn();
            Picked::Turn(turn)
        } else if is_sweeping {
            self.count_visit(ready.sweep(shard))
        } else {
            self.balance.refocus();
            return None;
        };
        at.status
            .steals
            .add(u64::from(matches!(picked, Picked::Turn(_))));
        Some(picked)
    }

    #[inline(always)]
    fn count_visit<'a>(&mut self, (swept, ends_pass): (Swept<'a>, bool)) -> Picked<'a> {
        if !matches!(swept, Swept::Skipped) {
            self.count_turn();
        }
        if ends_pass {
            // Passes that skip every slot take no turns, and must not keep the queue waiting.
            self.turns = 0;
            self.priority_streak = 0;
        }
        match swept {
            Swept::Claimed(turn) => Picked::Turn(turn),
            Swept::Reminded | Swept::Skipped => Picked::Progress,
        }
    }

    #[inline(always)]
    fn is_sweeps_burst(&self) -> bool {
        self.turns & BURST != 0
    }

    #[inline(always)]
    fn count_turn(&mut self) {
        self.turns = self.turns.wrapping_add(1);
        self.priority_streak = 0;
    }
}
