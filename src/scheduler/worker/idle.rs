//! What a worker does with no work of its own: steal, spin, sleep. `ready::sleep` has the protocol.

use std::hint::spin_loop;

use super::Worker;
use crate::scheduler::Handle;
use crate::scheduler::clock::Nanos;
use crate::scheduler::shared::Shared;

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
    pub(super) fn pay_wake(&mut self, shared: &Shared) {
        if std::mem::take(&mut self.owes_wake)
            && shared.ready.sleep.needs_waking()
            && let Some(worker) = shared.ready.find_work()
        {
            shared.ready.sleep.wake_one(worker);
        }
    }

    pub(super) fn steal(&mut self, shared: &Shared) -> bool {
        let workers = shared.config.workers;
        let mut victims = (1..workers).map(|offset| (self.index + offset) % workers);
        let Some(moved) = victims.find_map(|victim| shared.ready.steal(self.index, victim)) else {
            return false;
        };
        shared.statuses[self.index].steals.add(moved);
        self.owes_wake = true;
        true
    }

    /// Returns once there may be work. False if the scheduler has shut down.
    #[inline(never)]
    pub(super) fn wait_for_work(&mut self, handle: &Handle) -> bool {
        let shared = handle.shared();
        let ready = &shared.ready;
        if self.steal(shared) || self.end_batch(handle) {
            return true;
        }
        let idle_since = ready.clock.now();
        if self.spins && self.spin(shared, idle_since) {
            return true;
        }
        self.before_sleep(handle);
        loop {
            if shared.is_finished() {
                return false;
            }
            let has_work = || {
                let has_work = shared.is_finished() || ready.find_work().is_some();
                shared.statuses[self.index].sleeps.add(u64::from(!has_work));
                has_work
            };
            ready.sleep.sleep(self.index, has_work);
            let found = ready.has_own_work(self.index) || self.steal(shared);
            ready.sleep.end_search();
            self.owes_wake = true;
            if found {
                break;
            }
        }
        let gap = ready.clock.now().saturating_sub(idle_since);
        self.spins = gap < shared.config.spin.saturating_mul(SHORT_GAP);
        self.balance.forget_pace();
        shared.watch_for_stalls();
        true
    }

    /// Polls until there is work or the spin limit has passed.
    fn spin(&mut self, shared: &Shared, since: Nanos) -> bool {
        let ready = &shared.ready;
        let is_counted = ready.sleep.start_search();
        let (mut found, mut polls, mut now) = (false, 0u32, since);
        while !found && now.saturating_sub(since) < shared.config.spin && !shared.is_finished() {
            let next_poll = now + POLL_INTERVAL;
            while now < next_poll {
                spin_loop();
                now = ready.clock.now();
            }
            polls = polls.wrapping_add(1);
            found = ready.has_own_work(self.index)
                || polls.is_multiple_of(POLLS_PER_THEFT) && self.steal(shared);
        }
        if is_counted {
            ready.sleep.end_search();
            self.owes_wake = true;
        }
        found
    }
}
