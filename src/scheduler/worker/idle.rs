//! What a worker does with no work of its own: steal, spin, sleep. `ready::sleep` has the protocol.

use std::hint::spin_loop;

use super::{Debt, Station, Worker};
use crate::scheduler::clock::{Clock, Nanos};
use crate::scheduler::shared::Shared;
use crate::sync::{Ordering, fence};

/// A spinning worker looks at its queue this often. Each look takes the cache line from a
/// producer, so that looking more often would slow down the very work that it waits for.
const POLL_INTERVAL: Nanos = 1_000;
/// It looks at the other shards at one poll in this many, for the same reason.
const POLLS_PER_THEFT: u32 = 4;
/// A gap counts as short up to this many spin limits, as one that ended in a sleep includes the wake-up.
const SHORT_GAP: Nanos = 4;

impl Worker {
    /// Wakes a sleeper for the work that this worker leaves waiting. Comes before any user code.
    #[inline(always)]
    pub(super) fn pay_debt(&mut self, shared: &Shared) {
        if self.debt == Debt::None {
            return;
        }
        if std::mem::replace(&mut self.debt, Debt::None) == Debt::FenceAndWake {
            fence(Ordering::SeqCst);
        }
        if shared.ready.sleep.needs_waking() {
            wake_for_waiting_work(shared);
        }
    }

    pub(super) fn steal(&mut self, at: &Station<'_>) -> bool {
        let workers = at.shared.config.workers;
        let mut victims = (1..workers).map(|offset| (self.index + offset) % workers);
        let Some(moved) = victims.find_map(|victim| at.seat.steal(victim)) else {
            return false;
        };
        at.status.steals.add(moved as u64);
        self.debt = Debt::FenceAndWake;
        true
    }

    /// Returns once there may be work. False if the scheduler has shut down.
    #[inline(never)]
    pub(super) fn wait_for_work(&mut self, at: &Station<'_>) -> bool {
        let Station { handle, shared, .. } = *at;
        let ready = &shared.ready;
        if let Some(end) = self.gathers_until.take() {
            spin_until(&ready.clock, end);
            return true;
        }
        if self.steal(at) || self.end_batch(handle) {
            return true;
        }
        let idle_since = ready.clock.now();
        if self.spins && self.spin(at, idle_since) {
            return true;
        }
        self.before_sleep(handle);
        loop {
            if shared.is_finished() {
                return false;
            }
            let has_work = || {
                let has_work = shared.is_finished() || ready.find_work().is_some();
                at.status.sleeps.add(u64::from(!has_work));
                has_work
            };
            ready.sleep.sleep(self.index, has_work);
            let found = ready.has_own_work(self.index) || self.steal(at);
            ready.sleep.end_search();
            self.debt = self.debt.max(Debt::Wake);
            if found {
                break;
            }
        }
        let now = ready.clock.now();
        let gap = now.saturating_sub(idle_since);
        self.spins = gap < shared.config.spin.saturating_mul(SHORT_GAP);
        self.balance.resume(now);
        shared.watch_for_stalls();
        true
    }

    /// Polls until there is work or the spin limit has passed.
    fn spin(&mut self, at: &Station<'_>, since: Nanos) -> bool {
        let (shared, ready) = (at.shared, at.seat.ready);
        let is_counted = ready.sleep.start_search();
        let (mut found, mut polls, mut now) = (false, 0u32, since);
        while !found && now.saturating_sub(since) < shared.config.spin && !shared.is_finished() {
            now = spin_until(&ready.clock, now + POLL_INTERVAL);
            polls = polls.wrapping_add(1);
            found = ready.has_own_work(self.index)
                || polls.is_multiple_of(POLLS_PER_THEFT) && self.steal(at);
        }
        if is_counted {
            ready.sleep.end_search();
            self.debt = self.debt.max(Debt::Wake);
        }
        found
    }
}

#[cold]
fn wake_for_waiting_work(shared: &Shared) {
    if let Some(worker) = shared.ready.find_work() {
        shared.ready.sleep.wake_one(worker);
    }
}

/// Returns the time.
fn spin_until(clock: &Clock, end: Nanos) -> Nanos {
    loop {
        let now = clock.now();
        if now >= end {
            return now;
        }
        spin_loop();
    }
}
