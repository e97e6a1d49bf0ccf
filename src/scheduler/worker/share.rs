//! Which processor runs next, in a pool with groups.
//!
//! The worker serves one group for a *stretch*: a quantum, or until the group has no more work
//! here, or until another becomes ready or a broadcast comes. It then charges the group, and chooses again.

use super::WorkerEnv;
use super::calls::Calls;
use super::credit::Spent;
use super::meter::Meter;
use super::neighbours::{NEIGHBOURS_PER_LOOK, Neighbours};
use super::pick::Picked;
use crate::scheduler::clock::Nanos;
use crate::scheduler::table::Runnable;

#[derive(Default)]
pub(super) struct Sharer {
    /// `None` once the stretch is over.
    stretch_began: Option<Nanos>,
    /// The other shard whose lane this stretch serves.
    source: Option<usize>,
    /// The reading at which posts last came. While they stream in, the inbox is left alone between
    /// readings, or the worker would chase the producer through every cache line.
    sorted_at: Option<Nanos>,
    calls: Calls,
    /// Where the search for foreground work goes on.
    next_victim: usize,
}

impl Sharer {
    #[inline(always)]
    pub(super) fn pick<'a>(&mut self, env: &WorkerEnv<'a>, meter: &mut Meter) -> Picked<'a> {
        let (queue, now) = (&env.queue, meter.now());
        if self.sorted_at != Some(now) && queue.has_unsorted() {
            queue.sort_inbox();
            self.sorted_at = Some(now);
        }
        let is_sweep_due = queue.is_sweeping() && meter.credits.allows_sweep();
        let has_time = |began| now.abs_diff(began) < meter.pace.quantum;
        let goes_on =
            self.stretch_began.is_some_and(has_time) && !queue.has_newcomer() && !is_sweep_due;
        if !goes_on && !self.choose(env, meter) {
            return Picked::Nothing;
        }
        if let Some(runnable) = self.source.and_then(|shard| self.pop_remote(env, shard)) {
            return in_served_group(env, runnable).map_or(Picked::Progress, Picked::Turn);
        }
        if queue.has_sorted() {
            return Picked::Lane;
        }
        self.stretch_began = None;
        Picked::Progress
    }

    /// Whether each run from the lane must be followed by a look at the inbox.
    pub(super) fn watches_inbox(&self, meter: &Meter) -> bool {
        self.sorted_at != Some(meter.now())
    }

    #[inline(never)]
    fn pop_remote<'a>(&mut self, env: &WorkerEnv<'a>, shard: usize) -> Option<Runnable<'a>> {
        let (queue, group) = (&env.queue, env.queue.served()?);
        let mut runnable = queue.pop_lane_of(shard, group);
        if runnable.is_none() {
            // A group with few processors may have all that are ready in the inbox.
            if !queue.has_sorted() {
                env.status.steals.add(queue.refill_from(shard) as u64);
                if queue.has_sorted() {
                    return None;
                }
            }
            runnable = queue.pop_lane_of(shard, group);
        }
        match runnable {
            Some(_) => env.status.steals.add(1),
            None => {
                self.calls.remove(group, shard);
                self.source = None;
            }
        }
        runnable
    }

    /// Ends the stretch and begins the next. False if no group is to be served.
    #[inline(never)]
    fn choose(&mut self, env: &WorkerEnv<'_>, meter: &mut Meter) -> bool {
        let queue = &env.queue;
        meter.charge_served(env);
        if queue.has_unsorted() {
            queue.sort_inbox();
        }
        self.calls.end_service(env, self.source.take());
        self.stretch_began = None;
        sort_broadcast(env, meter);
        let Some(spent) = self.choose_class(env, meter) else {
            return false;
        };
        let Some(group) = queue.serve_next(spent != Spent::Foreground) else {
            return false;
        };
        self.source = self.calls.answer(group, queue.shard.depth_of(group) == 0);
        self.stretch_began = Some(meter.now());
        env.gives_way_at.set(match spent {
            Spent::Protected => meter.now() + meter.pace.background_turn,
            Spent::Spare => 0,
            _ => Nanos::MAX,
        });
        meter.begin_stretch(spent);
        true
    }

    /// `None` if the priority lane has a better claim than any group here.
    fn choose_class(&mut self, env: &WorkerEnv<'_>, meter: &Meter) -> Option<Spent> {
        let has_listed = |is_background| env.queue.fair().has_listed(is_background);
        if has_listed(true) && meter.credits.is_background_due() {
            return Some(Spent::Protected);
        }
        if has_listed(true) && !has_listed(false) {
            if env.queue.ready.priority.has_entries() {
                return None;
            }
            self.steal_foreground(env);
        }
        Some(match has_listed(false) {
            true => Spent::Foreground,
            false => Spent::Spare,
        })
    }

    /// Time is not spare while foreground work waits in another shard.
    fn steal_foreground(&mut self, env: &WorkerEnv<'_>) {
        let workers = env.shared.config.workers;
        for _ in 0..workers.min(NEIGHBOURS_PER_LOOK) {
            let victim = self.next_victim;
            if victim != env.queue.index {
                let moved = env.queue.steal(victim, false);
                env.status.steals.add(moved.unwrap_or(0) as u64);
            }
            self.next_victim = (victim + 1) % workers;
            if env.queue.fair().has_listed(false) {
                return;
            }
        }
    }

    pub(super) fn look(
        &mut self,
        env: &WorkerEnv<'_>,
        neighbours: &mut Neighbours,
        meter: &mut Meter,
    ) {
        env.queue.invite_home(0, 0);
        env.queue.fair().synchronize(&env.queue.ready.groups);
        let (now, long_wait) = (meter.now(), 2 * meter.pace.look_interval);
        meter.uncharged(env, || self.calls.audit(env, neighbours, now, long_wait));
    }
}

/// Queues a processor again if it has changed groups while it waited.
#[inline(always)]
pub(super) fn in_served_group<'a>(
    env: &WorkerEnv<'a>,
    runnable: Runnable<'a>,
) -> Option<Runnable<'a>> {
    if env.queue.served() == Some(env.queue.groups.of(runnable.slot().index())) {
        return Some(runnable);
    }
    env.queue.push_any(runnable);
    None
}

/// Queues the processors that a broadcast is for, each in its group's lane.
fn sort_broadcast(env: &WorkerEnv<'_>, meter: &mut Meter) {
    let (queue, mut ends_pass) = (&env.queue, false);
    let has_runs = || queue.fair().has_listed(false) || queue.fair().has_listed(true);
    while !ends_pass && queue.is_sweeping() && (meter.credits.allows_sweep() || !has_runs()) {
        let time = meter.uncharged(env, || ends_pass = queue.sort_sweep_of(queue.index).1);
        meter.credits.record_sweep(time);
    }
}
