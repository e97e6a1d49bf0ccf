//! A worker's duty to tell the others of the work that it leaves waiting.
//!
//! A fence for each push would be dear. So each push notes a *debt*, which is paid before any user
//! code. By then the push has often been popped again, and there is nothing to tell.

use std::cell::Cell;

use super::ReadyQueue;
use super::sleep::WakeDebt;
use crate::sync::{Ordering, fence};

bitflags::bitflags! {
    /// What a worker must do, before any user code, for work that it has left waiting.
    #[derive(Clone, Copy)]
    pub(super) struct Debt: u8 {
        /// Wake a sleeper, if this shard still has work.
        const WAKE = 1;
        /// Fence first.
        const FENCE = 1 << 1;
        /// Both, for entries in the served lane. A pop from there does for the fence, and one that
        /// empties the lane for both.
        const SERVED_LANE = 1 << 2;
        /// It has stopped searching, so other shards' work counts too.
        const RELAY = 1 << 3;
    }
}

pub(super) struct Debts<'a> {
    ready: &'a ReadyQueue,
    shard: usize,
    has_peers: bool,
    owed: Cell<Debt>,
}

impl<'a> Debts<'a> {
    pub(super) fn new(ready: &'a ReadyQueue, shard: usize, owed: Debt) -> Self {
        Self {
            ready,
            shard,
            has_peers: ready.shards.len() > 1,
            owed: owed.into(),
        }
    }

    pub(super) fn owed(&self) -> Debt {
        self.owed.get()
    }

    #[inline(always)]
    pub(super) fn owe(&self, debt: Debt) {
        self.owed.set(self.owed.get() | debt);
    }

    #[inline(always)]
    pub(super) fn note_served_pop(&self, was_last: bool) {
        let debt = self.owed.get();
        if debt.contains(Debt::SERVED_LANE) {
            let wake = if was_last { Debt::empty() } else { Debt::WAKE };
            self.owed.set((debt - Debt::SERVED_LANE) | wake);
        }
    }

    /// The next pop may be from another lane, and then does nothing for this one.
    pub(super) fn note_end_of_service(&self) {
        if self.owed.get().contains(Debt::SERVED_LANE) {
            self.owe(Debt::WAKE | Debt::FENCE);
        }
    }

    #[inline(always)]
    pub(super) fn pay(&self) {
        let debt = self.owed.get();
        if debt.is_empty() || !self.has_peers {
            return;
        }
        self.owed.set(Debt::empty());
        if debt.intersects(Debt::FENCE | Debt::SERVED_LANE) {
            fence(Ordering::SeqCst);
        }
        if self.ready.sleep.needs_waking() {
            self.wake_for_waiting_work(debt.contains(Debt::RELAY));
        }
    }

    #[inline(never)]
    fn wake_for_waiting_work(&self, in_any_shard: bool) {
        let worker = match in_any_shard {
            true => self.ready.find_work(),
            false => self.ready.has_own_work(self.shard).then_some(self.shard),
        };
        if let Some(preferred) = worker {
            self.ready.sleep.pay(WakeDebt { preferred });
        }
    }
}
