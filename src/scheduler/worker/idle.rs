//! What a worker does with no work of its own: steal, spin, sleep. `queue::sleep` has the protocol.

use super::WorkerEnv;
use crate::scheduler::clock::Nanos;

/// A spinning worker looks at its queue this often. Each look takes the cache line from a
/// producer, so that looking more often would slow down the very work that it waits for.
const POLL_INTERVAL: Nanos = 1_000;
/// It looks at the other shards at one poll in this many, for the same reason.
const POLLS_PER_THEFT: u32 = crate::sync::sized(4, 2);
/// A gap counts as short up to this many spin limits, as one that ended in a sleep includes the wake-up.
const SHORT_GAP: Nanos = 4;

/// Takes work from the first other shard that has any.
pub(super) fn steal(env: &WorkerEnv<'_>) -> bool {
    let (own, workers) = (env.queue.index, env.shared.config.workers);
    let mut victims = (own + 1..workers).chain(0..own);
    let moved = victims.find_map(|victim| env.queue.steal(victim, true));
    moved
        .inspect(|&moved| env.status.steals.add(moved as u64))
        .is_some()
}

#[derive(Default)]
pub(super) struct Idler {
    /// The last idle gap was short enough for spinning to pay.
    spins: bool,
}

impl Idler {
    /// Polls, if that is likely to pay, until there is work or the spin limit has passed.
    pub(super) fn spin(&mut self, env: &WorkerEnv<'_>, since: Nanos) -> bool {
        if !self.spins {
            return false;
        }
        let (shared, ready) = (env.shared, env.queue.ready);
        let is_counted = ready.sleep.start_search();
        let (mut found, mut polls, mut now) = (false, 0u32, since);
        while !found && now.saturating_sub(since) < shared.config.spin && !shared.is_finished() {
            now = shared.stopwatch.spin_until(now + POLL_INTERVAL);
            polls = polls.wrapping_add(1);
            found = ready.has_own_work(env.queue.index)
                || polls.is_multiple_of(POLLS_PER_THEFT) && steal(env);
        }
        if is_counted {
            env.queue.end_search();
        }
        found
    }

    /// Returns once there is work. False if the scheduler has shut down.
    pub(super) fn sleep(&mut self, env: &WorkerEnv<'_>, since: Nanos) -> bool {
        let (shared, ready) = (env.shared, env.queue.ready);
        env.queue.shard.sampler.take_all();
        env.status.before_sleep();
        env.queue.fair().synchronize(&ready.groups);
        loop {
            if shared.is_finished() {
                return false;
            }
            let has_work = || {
                let has_work = shared.is_finished() || ready.find_work().is_some();
                env.status.sleeps.add(u64::from(!has_work));
                has_work
            };
            if ready.sleep.sleep(env.queue.index, has_work) {
                env.queue.fair().catch_up(&ready.groups);
            }
            let found = ready.has_own_work(env.queue.index) || steal(env);
            env.queue.end_search();
            if found {
                break;
            }
        }
        let gap = shared.stopwatch.now().saturating_sub(since);
        self.spins = gap < shared.config.spin.saturating_mul(SHORT_GAP);
        shared.reporter.callbacks.look_soon();
        true
    }
}
