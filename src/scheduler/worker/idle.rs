//! What a worker does with no work of its own: steal, spin, sleep. `queue::sleep` has the protocol.

use super::WorkerEnv;
use super::patience::{Left, Patience};
use crate::scheduler::clock::Nanos;

/// A spinning worker looks at its queue this often. Each look takes the cache line from a
/// producer, so that looking more often would slow down the very work that it waits for.
const POLL_INTERVAL: Nanos = 1_000;
/// It looks at the other shards at one poll in this many, for the same reason.
const POLLS_PER_THEFT: u32 = crate::sync::sized(4, 2);
/// A gap counts as short up to this many spin limits, as one that ended in a sleep includes the wake-up.
const SHORT_GAP: Nanos = 4;
/// While a neighbour keeps showing work, a spin goes on for up to this many limits.
const LONGEST_SPIN: Nanos = 8;

/// Takes work from the first other shard that has any.
pub(super) fn steal(env: &WorkerEnv<'_>) -> bool {
    steal_from(env, |_| true)
}

fn steal_from(env: &WorkerEnv<'_>, mut may_rob: impl FnMut(usize) -> bool) -> bool {
    let (own, workers) = (env.queue.index, env.shared.config.workers);
    let mut victims = (own + 1..workers)
        .chain(0..own)
        .filter(|&victim| may_rob(victim));
    let moved = victims.find_map(|victim| env.queue.steal(victim, true));
    moved
        .inspect(|&moved| env.status.steals.add(moved as u64))
        .is_some()
}

pub(super) struct Idler {
    /// The last idle gap was short enough for spinning to pay.
    spins: bool,
    /// When the worker last saw any work.
    since: Nanos,
    patience: Patience,
}

impl Idler {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            spins: false,
            since: 0,
            patience: Patience::new(workers),
        }
    }

    /// As `steal`, for a worker that has been idle this long. If it is going to spin, it leaves
    /// the work that is better off where it is.
    pub(super) fn steal_patiently(&mut self, env: &WorkerEnv<'_>, idle_for: Nanos) -> bool {
        let has_stolen = steal_from(env, |victim| {
            !self.spins || self.patience.may_rob(env.shared, victim, idle_for)
        });
        self.spins |= has_stolen && env.shared.config.spin > 0;
        has_stolen
    }

    /// Polls, if that is likely to pay, until there is work or the spin limit has passed.
    pub(super) fn spin(&mut self, env: &WorkerEnv<'_>) -> bool {
        let start = env.shared.stopwatch.now();
        self.since = start;
        if !self.spins {
            return false;
        }
        let (shared, ready) = (env.shared, env.queue.ready);
        let is_counted = ready.sleep.start_search();
        let (mut found, mut polls, mut now) = (false, 0u32, start);
        while !found && now.abs_diff(self.since) < shared.config.spin && !shared.is_finished() {
            now = shared.stopwatch.spin(now, POLL_INTERVAL);
            polls = polls.wrapping_add(1);
            let idle_for = now.abs_diff(start);
            found = ready.has_own_work(env.queue.index)
                || polls.is_multiple_of(POLLS_PER_THEFT) && self.steal_patiently(env, idle_for);
            let is_late = idle_for >= shared.config.spin.saturating_mul(LONGEST_SPIN);
            match self.patience.left.take() {
                // Each push there would wake this worker again.
                Some(_) if !is_late => self.since = now,
                // It could not sleep beside that queue, and would steal from it.
                Some(Left::Queue) => found = true,
                _ => {}
            }
        }
        if is_counted {
            env.queue.end_search();
        }
        found
    }

    /// Returns once there is work. False if the scheduler has shut down.
    pub(super) fn sleep(&mut self, env: &WorkerEnv<'_>) -> bool {
        let (shared, ready) = (env.shared, env.queue.ready);
        env.queue.shard.sampler.take_all();
        env.status.before_sleep();
        env.queue.fair().forgive(&ready.groups);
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
        let gap = shared.stopwatch.now().saturating_sub(self.since);
        self.spins = gap < shared.config.spin.saturating_mul(SHORT_GAP);
        shared.reporter.callbacks.look_soon();
        true
    }
}
