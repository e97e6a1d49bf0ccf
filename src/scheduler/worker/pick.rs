//! Which processor runs next, in a pool without groups.
//!
//! A shard's queue and its broadcast sweep are each in order, and take turns in bursts of up to 32.
//! So with k processors ready in a shard, fewer than k from one and k + 32 from the other go ahead
//! of a newly ready one.

use super::WorkerEnv;
use super::help::Helper;
use super::meter::Meter;
use super::run::Runner;
use crate::scheduler::broadcast::Swept;
use crate::scheduler::clock::Nanos;
use crate::scheduler::queue::BATCH;
use crate::scheduler::table::Runnable;
use crate::sync::sized;

const BURST: u32 = sized(32, 2);
/// A worker that has caught up with a stream of posts lets them gather for this long, or it would
/// chase the producer through every cache line and have nothing to prefetch.
const GATHER_TIME: Nanos = 4_000;
/// Fewer posts than this at once are no stream.
const STREAM: usize = sized(2, 1) as usize;

pub(super) enum Picked<'a> {
    /// The served lane, up to the next reading.
    Lane,
    Turn(Runnable<'a>),
    /// Something moved on, and left no processor to run.
    Progress,
    Nothing,
}

#[derive(Default)]
pub(super) struct Picker {
    pub(super) helper: Helper,
    /// What is left of the sweep's burst. The queue's comes when this is zero.
    sweep_left: u32,
    queue_left: u32,
    /// Zero if the worker must not spin.
    gather_time: Nanos,
    /// The worker leaves its inbox alone from then, for `gather_time`.
    gathers_since: Option<Nanos>,
}

impl Picker {
    pub(super) fn allow_gathering(&mut self, spin_limit: Nanos) {
        self.gather_time = GATHER_TIME.min(spin_limit);
    }

    /// Waits while posts gather. False if none are expected.
    pub(super) fn gather(&mut self, env: &WorkerEnv<'_>) -> bool {
        let spin = |start| env.shared.stopwatch.spin(start, self.gather_time);
        self.gathers_since.take().map(spin).is_some()
    }

    /// A sweep makes up to `max_runs` runs by itself.
    #[inline(always)]
    pub(super) fn pick<'a>(
        &mut self,
        env: &WorkerEnv<'a>,
        runner: &mut Runner,
        meter: &mut Meter,
        max_runs: u32,
    ) -> Picked<'a> {
        if self.helper.is_helping() {
            match self.helper.pop(env) {
                Some(runnable) => return Picked::Turn(runnable),
                None if self.helper.is_helping() => {}
                None => meter.shorten_stride(),
            }
        }
        if !env.queue.is_sweeping() {
            return match env.queue.has_sorted() || !self.is_gathering(env) && self.refill(env) {
                false => Picked::Nothing,
                true if !self.helper.is_helping() => Picked::Lane,
                true => env.queue.pop().map_or(Picked::Progress, Picked::Turn),
            };
        }
        if self.is_queues_turn(env)
            && (env.queue.has_sorted() || self.refill(env))
            && let Some(runnable) = env.queue.pop()
        {
            return Picked::Turn(runnable);
        }
        self.sweep(env, runner, meter, max_runs)
    }

    /// The queue's burst is no longer than it is, or one processor that keeps coming back would
    /// get a run for every slot of the sweep.
    fn is_queues_turn(&mut self, env: &WorkerEnv<'_>) -> bool {
        if self.sweep_left > 0 {
            return false;
        }
        if self.queue_left == 0 {
            let depth = env.queue.ready.depth(env.queue.index);
            self.queue_left = depth.clamp(1, BURST as usize) as u32;
        }
        self.queue_left -= 1;
        if self.queue_left == 0 {
            self.sweep_left = BURST;
        }
        true
    }

    fn is_gathering(&self, env: &WorkerEnv<'_>) -> bool {
        let is_recent = |start| env.shared.stopwatch.now().abs_diff(start) < self.gather_time;
        self.gathers_since.is_some_and(is_recent)
    }

    /// Says whether the inbox had anything.
    fn refill(&mut self, env: &WorkerEnv<'_>) -> bool {
        let count = env.queue.refill_from(env.queue.index);
        let has_caught_up = (STREAM..BATCH).contains(&count) && self.gather_time > 0;
        self.gathers_since = has_caught_up.then(|| env.shared.stopwatch.now());
        count > 0
    }

    #[inline(never)]
    fn sweep<'a>(
        &mut self,
        env: &WorkerEnv<'a>,
        runner: &mut Runner,
        meter: &mut Meter,
        max_runs: u32,
    ) -> Picked<'a> {
        let visits = runner.visit(env, meter, max_runs.min(self.sweep_left));
        if visits > 0 {
            self.sweep_left -= visits;
            return Picked::Progress;
        }
        let (swept, ends_pass) = env.queue.sweep();
        self.sweep_left = match swept {
            // Passes that skip every slot take no turns, and must not keep the queue waiting.
            _ if ends_pass => 0,
            Swept::Skipped => self.sweep_left,
            _ => self.sweep_left.saturating_sub(1),
        };
        match swept {
            Swept::Claimed(runnable) => Picked::Turn(runnable),
            _ => Picked::Progress,
        }
    }
}
