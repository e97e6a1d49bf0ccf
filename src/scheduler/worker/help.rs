//! How a worker that has work of its own helps others, in a pool without groups.
//!
//! At each look it compares each shard's depth with the runs that its worker has made since the
//! last, which gives the wait there. Shards with a much longer wait than its own are then served
//! first, a run each in turn, for at most every other interval.
//!
//! A processor that stays ready would then remain a guest for ever, sharing cache lines and locks
//! with its home. So guests go back to a shard whose wait is no longer than the one here.

use std::collections::VecDeque;

use super::WorkerEnv;
use super::neighbours::Neighbours;
use crate::scheduler::table::Runnable;

/// The part of its queue that a worker may send home in one interval.
const GUESTS_HOME_ONE_IN: u64 = 16;

#[derive(Default)]
pub(super) struct Helper {
    shards: VecDeque<usize>,
    /// Picks to go before the next batch of another shard's sweep is taken.
    swept: usize,
}

impl Helper {
    #[inline(always)]
    pub(super) fn is_helping(&self) -> bool {
        !self.shards.is_empty()
    }

    /// Says whether the runs to come are from other shards than the last.
    pub(super) fn look(&mut self, env: &WorkerEnv<'_>, neighbours: &mut Neighbours) -> bool {
        if let Some(&next_in_turn) = self.shards.front() {
            neighbours.next = next_in_turn;
            self.shards.clear();
            return true;
        }
        let own_depth = backlog(env, env.queue.index);
        let mut welcoming = 0;
        neighbours.survey(env, |seen| {
            // A wait, in intervals, is depth over runs: above one, and above twice our own.
            let depth = backlog(env, seen.shard);
            if depth > seen.runs && depth * seen.own_runs.max(1) > 2 * own_depth * seen.runs {
                self.shards.push_back(seen.shard);
            } else if 4 * depth * seen.own_runs < 5 * own_depth * seen.runs {
                welcoming |= 1u64.rotate_left(seen.shard as u32);
            }
        });
        env.queue
            .invite_home(welcoming, own_depth / GUESTS_HOME_ONE_IN);
        self.is_helping()
    }

    #[cold]
    pub(super) fn pop<'a>(&mut self, env: &WorkerEnv<'a>) -> Option<Runnable<'a>> {
        self.swept = self.swept.saturating_sub(1);
        for _ in 0..self.shards.len() {
            let shard = self.shards.pop_front()?;
            let is_sweeping = env.queue.ready.is_sweeping(shard);
            // A batch at a time, through this worker's queue: two workers at one cursor slow each other.
            if is_sweeping && self.swept == 0 {
                self.swept = env.queue.sort_sweep_of(shard).0;
                env.status.steals.add(self.swept as u64);
            }
            let runnable = env.queue.pop_from(shard);
            if runnable.is_some() || is_sweeping {
                self.shards.push_back(shard);
            }
            if runnable.is_some() {
                env.status.steals.add(1);
                return runnable;
            }
        }
        None
    }
}

/// A shard's depth, counting a sweep as all of its processors.
fn backlog(env: &WorkerEnv<'_>, shard: usize) -> u64 {
    let ready = env.queue.ready;
    let swept = usize::from(ready.is_sweeping(shard)) * env.shared.registry.occupied(shard);
    (ready.depth(shard) + swept) as u64
}
