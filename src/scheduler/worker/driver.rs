//! A worker's loop: the priority lane, then its shard, then whatever the others can spare.

use super::credit::Spent;
use super::idle::{Idler, steal};
use super::meter::Meter;
use super::neighbours::Neighbours;
use super::pace::Pace;
use super::pick::{Picked, Picker};
use super::run::Runner;
use super::share::Sharer;
use super::{WorkerEnv, WorkerStates};
use crate::scheduler::affinity::avoid_crowding;
use crate::scheduler::clock::Nanos;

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
            idler: Idler::default(),
        }
    }

    #[inline(never)]
    pub(super) fn work(&mut self, env: &WorkerEnv<'_>) {
        self.picker.allow_gathering(env.shared.config.spin);
        loop {
            self.meter.resume(env);
            while self.step(env, u32::MAX) {}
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
        self.meter.charge_served(env);
        has_stepped || steal(env) || self.end_batch(env) || self.runner.states.before_sleep(env)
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
        let picked = match ready.groups.is_used() {
            false => (self.picker).pick(env, &mut self.runner, &mut self.meter, max_runs),
            true => self.sharer.pick(env, &mut self.meter),
        };
        let is_look_due = match picked {
            Picked::Turn(runnable) => {
                self.runner.run(env, runnable);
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
        self.runner.run(env, runnable);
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
        let usage = self.meter.begin_look(env);
        avoid_crowding(env.status.busy.get());
        env.queue.shard.sampler.set_rate(usage.runs, usage.time);
        if env.queue.ready.groups.is_used() {
            self.sharer.look(env, &mut self.neighbours, &mut self.meter);
        } else if self.picker.helper.look(env, &mut self.neighbours) {
            self.meter.shorten_stride();
        }
    }

    /// Returns once there may be work. False if the scheduler has shut down.
    #[inline(never)]
    fn wait_for_work(&mut self, env: &WorkerEnv<'_>) -> bool {
        if self.picker.gather(env) || steal(env) || self.end_batch(env) {
            return true;
        }
        let since = env.shared.stopwatch.now();
        if self.idler.spin(env, since) {
            return true;
        }
        self.runner.states.before_sleep(env);
        self.idler.sleep(env, since)
    }
}
