//! How a worker that has work of its own helps others, in a pool with groups.
//!
//! At each look it audits some of the other shards' lanes. A lane *calls* if its worker is stuck,
//! if its wait is much longer than that of the same group here, or if its group is owed time and
//! has no work here. The group then gets a place in this worker's order, and when its turn comes
//! the worker takes from the front of that lane. So help never breaks the shares, and sends no
//! processor from the front of one queue to the back of another.
//!
//! A group that runs out of work here while it is still owed time is *followed* to another shard at
//! once. Until the next look, its time would go to a group that may have a ten-thousandth of its shares.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::WorkerEnv;
use super::neighbours::{NEIGHBOURS_PER_LOOK, Neighbours, Sighting};
use crate::scheduler::clock::Nanos;
use crate::scheduler::group::GroupNumber;

/// How many lanes one look audits, and how many times more of a worker that is stuck.
const LANES_PER_LOOK: usize = 32;
const STUCK_FACTOR: usize = 8;
const MAX_CALLS: usize = 4096;

/// A group, and the shard of its lane.
type Call = (GroupNumber, usize);

#[derive(Default)]
pub(super) struct Calls {
    /// How many of its group's stretches each call has seen.
    stretches: BTreeMap<Call, u32>,
    /// For each shard, the lane at which its audit goes on.
    next_lanes: BTreeMap<usize, usize>,
    /// The last group that ran out of work here and was not followed. It is looked for once more, when
    /// it is owed time: it may not have been then, or its processors were between two queues.
    left: Option<GroupNumber>,
}

fn of(group: GroupNumber) -> RangeInclusive<Call> {
    (group, 0)..=(group, usize::MAX)
}

impl Calls {
    fn has(&self, group: GroupNumber) -> bool {
        self.stretches.range(of(group)).next().is_some()
    }

    pub(super) fn remove(&mut self, group: GroupNumber, shard: usize) {
        self.stretches.remove(&(group, shard));
    }

    /// The shard to serve in this stretch of a group's. The worker's own lane gets every other one.
    pub(super) fn answer(&mut self, group: GroupNumber, is_own_empty: bool) -> Option<usize> {
        let calls = self.stretches.range_mut(of(group));
        let (&(_, shard), stretches) = calls.min_by_key(|(_, stretches)| **stretches)?;
        *stretches += 1;
        (is_own_empty || *stretches % 2 == 1).then_some(shard)
    }

    /// Ends the service of a group, and follows it if it has run out of work here. `source` is a shard
    /// that has just had work for it, and may have more in its inbox.
    pub(super) fn end_service(&mut self, env: &WorkerEnv<'_>, source: Option<usize>) {
        let queue = &env.queue;
        let is_owed = |group| queue.fair().is_owed_more_than_next(queue.groups, group);
        let left_earlier = self.left.take();
        queue.end_service(|group| {
            let stays = self.has(group) || is_owed(group) && self.follow(env, group, source);
            self.left = (!stays).then_some(group);
            stays
        });
        let Some(group) = left_earlier else { return };
        if !is_owed(group) {
            self.left = self.left.or(left_earlier);
        } else if self.follow(env, group, None) {
            queue.list_waiting(group);
        }
    }

    /// Says whether a call was made.
    fn follow(&mut self, env: &WorkerEnv<'_>, group: GroupNumber, source: Option<usize>) -> bool {
        let shard = source.or_else(|| find_waiting(env, group));
        shard.is_some_and(|shard| self.add(group, shard))
    }

    fn add(&mut self, group: GroupNumber, shard: usize) -> bool {
        let has_room = self.stretches.len() < MAX_CALLS;
        if has_room {
            self.stretches.entry((group, shard)).or_default();
        }
        has_room
    }

    pub(super) fn audit(
        &mut self,
        env: &WorkerEnv<'_>,
        neighbours: &mut Neighbours,
        now: Nanos,
        long_wait: Nanos,
    ) {
        // A call stands until both lanes have had a stretch. If it is still right, it is made again.
        self.stretches.retain(|_, stretches| *stretches < 2);
        let lanes = (LANES_PER_LOOK / neighbours.per_look().max(1)).max(2);
        neighbours.survey(env, |seen| {
            if seen.runs == 0 {
                take_unsorted(env, seen.shard);
                self.audit_shard(env, seen, lanes * STUCK_FACTOR, now, long_wait);
            } else {
                self.audit_shard(env, seen, lanes, now, long_wait);
            }
        });
    }

    fn audit_shard(
        &mut self,
        env: &WorkerEnv<'_>,
        Sighting { shard, runs, .. }: Sighting,
        limit: usize,
        now: Nanos,
        long_wait: Nanos,
    ) {
        let (queue, groups) = (&env.queue, &env.queue.ready.groups);
        let start = self.next_lanes.remove(&shard).unwrap_or(0);
        let mut lanes = queue.ready.shards[shard].waiting_lanes(groups, start);
        for (group, lane) in lanes.by_ref().take(limit) {
            let own_wait = queue.shard.lane(group).map_or(0, |own| own.wait(now));
            let is_calling = runs == 0
                || lane.wait(now) > long_wait.max(own_wait.saturating_mul(2))
                || queue.shard.depth_of(group) == 0 && queue.fair().is_owed(groups, group);
            if is_calling && self.add(group, shard) {
                queue.list_waiting(group);
            }
        }
        let next = lanes.next().map(|(group, _)| (shard, group.index()));
        self.next_lanes.extend(next);
    }
}

/// Another shard in which some of a group's processors are sorted.
fn find_waiting(env: &WorkerEnv<'_>, group: GroupNumber) -> Option<usize> {
    let (own, shards) = (env.queue.index, &env.queue.ready.shards);
    let mut others = ((own + 1..shards.len()).chain(0..own)).take(NEIGHBOURS_PER_LOOK);
    others.find(|&shard| shards[shard].depth_of(group) > 0)
}

/// No one else will sort what comes for a worker that is stuck.
fn take_unsorted(env: &WorkerEnv<'_>, shard: usize) {
    let mut moved = env.queue.sort_inbox_of(shard);
    if env.queue.ready.is_sweeping(shard) {
        moved += env.queue.sort_sweep_of(shard).0;
    }
    env.status.steals.add(moved as u64);
}
