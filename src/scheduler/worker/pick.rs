//! Which processor runs next.
//!
//! The priority lane comes first, for a few runs in a row at most. A shard's queue and its
//! broadcast sweep are each in order, and take turns in bursts of 32. So with k processors ready
//! in a shard, fewer than k from one and k + 32 from the other go ahead of a newly ready one.

use super::Worker;
use crate::scheduler::ready::{Ready, Swept, Turn};
use crate::scheduler::shared::Shared;
use crate::scheduler::sync::sized;

const MAX_PRIORITY_STREAK: u32 = 4;
/// A power of two, so that one bit of the turn count says whose burst it is.
const BURST: u32 = sized(32, 1);

pub(super) enum Picked<'a> {
    Turn(Turn<'a>),
    /// A sweep moved on without finding a processor to run.
    Progress,
    Nothing,
}

impl Worker {
    #[inline(always)]
    pub(super) fn pick<'a>(&mut self, shared: &'a Shared) -> Picked<'a> {
        let ready = &shared.ready;
        if self.priority_streak < MAX_PRIORITY_STREAK
            && let Some(turn) = ready.pop_priority()
        {
            self.priority_streak += 1;
            return Picked::Turn(turn);
        }
        if self.balance.focus() != self.index
            && let Some(picked) = self.help(shared)
        {
            return picked;
        }
        match self.pick_from(ready, self.index) {
            Picked::Nothing => ready.pop_priority().map_or(Picked::Nothing, Picked::Turn),
            picked => picked,
        }
    }

    /// Serves the shard of a worker that is blocked or overloaded.
    #[cold]
    fn help<'a>(&mut self, shared: &'a Shared) -> Option<Picked<'a>> {
        let picked = self.pick_from(&shared.ready, self.balance.focus());
        match picked {
            Picked::Turn(_) => shared.statuses[self.index].steals.add(1),
            Picked::Progress => {}
            Picked::Nothing => {
                self.balance.refocus();
                return None;
            }
        }
        Some(picked)
    }

    #[inline(always)]
    fn pick_from<'a>(&mut self, ready: &'a Ready, shard: usize) -> Picked<'a> {
        let is_sweeping = ready.is_sweeping(shard);
        if !(is_sweeping && self.turns & BURST != 0)
            && let Some(turn) = ready.pop(shard)
        {
            self.count_turn();
            return Picked::Turn(turn);
        }
        if !is_sweeping {
            return Picked::Nothing;
        }
        let (swept, ends_pass) = ready.sweep(shard);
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
    fn count_turn(&mut self) {
        self.turns = self.turns.wrapping_add(1);
        self.priority_streak = 0;
    }
}
