//! A worker's loop: the priority lane, then its shard, then whatever the others can spare.

use super::credit::Spent;
use super::idle::{Idler, steal};
use super::meter::Meter;
use super::neighbours::Neighbours;
use super::pace::Pace;
use super::pick::{Picked, Picker};
use super::run::Runner;
use super::share::{Sharer, in_served_group};
use super::{WorkerEnv, WorkerStates};
use crate::scheduler::affinity::avoid_crowding;
use crate::scheduler::clock::Nanos;
use crate::scheduler::table::Runnable;

pub(super) struct Driver {
    meter: Meter,
    runner: Runner,
    picker: Picker,
    sharer: Sharer,
    neighbours: Neighbours,
    idler: Idler,
}

impl Driver {
    pub(super) fn new(index: usize, workers: usize, pace: Pace, states: WorkerStates) -> Self {
        Self {
            meter: Meter::new(pace),
            runner: Runner::new(states),
            picker: Picker::default(),
            sharer: Sharer::default(),
            neighbours: Neighbours::new(index, workers),
            idler: Idler::new(workers),
        }
    }

    #[inline(never)]
    pub(super) fn work(&mut self, env: &WorkerEnv<'_>) {
        self.picker.allow_gathering(env.shared.config.spin);
        loop {
            self.meter.resume(env);
            while self.step(env, u32::MAX) {}
            self.runner.release_slots(env);
            self.meter.charge_served(env);
            if !self.wait_for_work(env) {
                return;
            }
        }
    }

    pub(super) fn simulate(&mut self, env: &WorkerEnv<'_>) -> bool {
        // The stopwatch has counted the other workers' steps.
        self.meter.resume(env);
        let has_stepped = self.step(env, 1);
        self.runner.release_slots(env);
        self.meter.charge_served(env);
        if has_stepped || steal(env) {
            return true;
        }
        env.queue.fair().forgive(env.queue.groups);
        self.end_batch(env) || self.runner.states.before_sleep(env)
    }

    pub(super) fn finish(&mut self, env: &WorkerEnv<'_>) {
        self.runner.states.finish(env);
    }

    /// Does one piece of this worker's own work, if it has any.
    #[inline(always)]
    fn step(&mut self, env: &WorkerEnv<'_>, max_runs: u32) -> bool {
        let ready = env.queue.ready;
        if ready.priority.has_entries() && self.run_priority(env) {
            return true;
        }
        let has_groups = env.queue.groups.is_used();
        let picked = match has_groups {
            false => (self.picker).pick(env, &mut self.runner, &mut self.meter, max_runs),
            true => self.sharer.pick(env, &mut self.meter),
        };
        let is_look_due = match picked {
            Picked::Lane if has_groups => self.run_lane::<true>(env),
            Picked::Lane => self.run_lane::<false>(env),
            Picked::Turn(runnable) => {
                self.run_one(env, runnable);
                self.meter.count_step(env)
            }
            Picked::Progress => self.meter.is_look_due() || self.meter.count_step(env),
            Picked::Nothing => {
                self.meter.credits.forgive_priority();
                return ready.priority.has_entries() && self.run_priority(env);
            }
        };
        self.attend(env, is_look_due);
        true
    }

    /// The hot loop: runs from the served lane until the next reading, or until something else
    /// cannot wait that long. Says whether a look is due.
    #[inline(never)]
    fn run_lane<const HAS_GROUPS: bool>(&mut self, env: &WorkerEnv<'_>) -> bool {
        let (queue, mut steps_left) = (&env.queue, self.meter.steps_left());
        let watches_inbox = HAS_GROUPS && self.sharer.watches_inbox(&self.meter);
        loop {
            let runnable = match queue.pop() {
                Some(runnable) if HAS_GROUPS => in_served_group(env, runnable),
                runnable => runnable,
            };
            let Some(runnable) = runnable else { break };
            self.runner.run(env, runnable);
            steps_left -= 1;
            if steps_left == 0
                || self.runner.states.is_batch_full()
                || queue.ready.priority.has_entries()
                || HAS_GROUPS && (queue.has_newcomer() || watches_inbox && queue.has_unsorted())
            {
                break;
            }
        }
        self.meter.count_down_to(env, steps_left)
    }

    #[inline(never)]
    fn run_one<'a>(&mut self, env: &WorkerEnv<'a>, runnable: Runnable<'a>) {
        self.runner.run(env, runnable);
    }

    /// What may be due after a run.
    #[inline(always)]
    fn attend(&mut self, env: &WorkerEnv<'_>, is_look_due: bool) {
        if self.runner.states.is_batch_full() {
            self.end_batch(env);
        }
        if is_look_due {
            self.look(env);
        }
    }

    /// Makes one run from the priority lane, unless the lane has had its part of the time.
    #[inline(never)]
    fn run_priority(&mut self, env: &WorkerEnv<'_>) -> bool {
        self.meter.charge_served(env);
        let is_allowed = self.meter.credits.allows_priority();
        let Some(runnable) = is_allowed.then(|| env.queue.pop_priority()).flatten() else {
            return false;
        };
        let group = env.queue.ready.groups.of(runnable.slot().index());
        let gives_way_at = env.gives_way_at.replace(Nanos::MAX);
        self.run_one(env, runnable);
        env.gives_way_at.set(gives_way_at);
        self.meter.charge(env, group, Spent::Priority);
        self.attend(env, self.meter.is_look_due());
        true
    }

    /// Says whether there was a batch to end.
    #[inline(never)]
    fn end_batch(&mut self, env: &WorkerEnv<'_>) -> bool {
        let states = &mut self.runner.states;
        let is_open = states.is_batch_open();
        if is_open {
            self.meter.uncharged(env, || states.end_batch(env));
        }
        is_open
    }

    /// Sees whether another shard needs help.
    #[cold]
    #[inline(never)]
    fn look(&mut self, env: &WorkerEnv<'_>) {
        self.runner.release_slots(env);
        let usage = self.meter.begin_look(env);
        avoid_crowding(env.status.busy.get());
        env.queue.shard.sampler.set_rate(usage.runs, usage.time);
        if env.queue.ready.groups.is_used() {
            self.sharer.look(env, &mut self.neighbours, &mut self.meter);
        } else if self.picker.helper.look(env, &mut self.neighbours) {
            self.meter.shorten_stride();
        }
        self.meter.set_wary(self.neighbours.is_any_stuck());
    }

    /// Returns once there may be work. False if the scheduler has shut down.
    #[inline(never)]
    fn wait_for_work(&mut self, env: &WorkerEnv<'_>) -> bool {
        if self.picker.gather(env) || self.idler.steal_patiently(env, 0) || self.end_batch(env) {
            return true;
        }
        if self.idler.spin(env) {
            return true;
        }
        self.runner.states.before_sleep(env);
        self.idler.sleep(env)
    }
}
