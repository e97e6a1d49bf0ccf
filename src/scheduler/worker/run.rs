//! One run: take the events, call the processor, and pass its turn on.

use super::meter::Meter;
use super::{WorkerEnv, WorkerStates};
use crate::scheduler::broadcast::Visit;
use crate::scheduler::observe::time_run;
use crate::scheduler::report::{Payload, contain};
use crate::scheduler::table::{Departure, Note, Post, Runnable, Running, Snapshot};
use crate::scheduler::{Context, Events, request};

/// The flags that were broadcast after one epoch and up to another.
#[derive(Clone, Copy, Default)]
struct Missed {
    from: u64,
    to: u64,
    events: Events,
}

pub(super) struct Runner {
    pub(super) states: WorkerStates,
    /// The last answer, which is usually the next one too.
    missed: Missed,
    /// Slots are freed some at a time, as whoever registers wants the same cache lines.
    departures: Vec<Departure>,
}

impl Runner {
    pub(super) fn new(states: WorkerStates) -> Self {
        Self {
            states,
            missed: Missed::default(),
            departures: Vec::with_capacity(Departure::MOST_AT_ONCE),
        }
    }

    #[inline(always)]
    pub(super) fn run<'a>(&mut self, env: &WorkerEnv<'a>, runnable: Runnable<'a>) {
        let Some(running) = env.queue.begin(runnable) else {
            return;
        };
        if running.slot().is_timed(env.status.tap.bar()) {
            self.run_timed(env, running);
        } else {
            running.slot().set_note(Note::None);
            self.run_untimed(env, running);
        }
        self.states.count_run(env);
    }

    #[cold]
    #[inline(never)]
    fn run_timed(&mut self, env: &WorkerEnv<'_>, running: Running<'_>) {
        let (worker, slot) = (env.queue.index, running.slot());
        time_run(env.shared, worker, slot, || self.run_untimed(env, running));
    }

    #[inline(always)]
    fn run_untimed(&mut self, env: &WorkerEnv<'_>, mut running: Running<'_>) {
        let slot = running.slot();
        // Taken before the run, so that a post during the run causes another.
        let (taken, carried) = running.take();
        let mut events = taken.events() | carried;
        // Read after the take, so that a stop brings the flags of every broadcast before it.
        let epoch = env.queue.ready.epochs.current();
        if epoch != slot.seen_epoch() {
            events |= self.missed_broadcasts(env, &mut running, epoch);
        }
        if !taken.is_plain() || events.is_empty() {
            return self.run_special(env, running, taken, events);
        }
        let mut cx = Context::new(env, &mut self.states, slot, taken);
        env.status.begin_run(slot.index(), taken.generation());
        match contain(|| running.access.run(events, &mut cx)) {
            Ok(unfinished) => {
                env.status.end_run();
                pass_on(env, running, taken, unfinished);
            }
            Err(panic) => self.retire(env, running, Some(panic)),
        }
    }

    /// A turn with requests, a stop, priority, or nothing to do.
    #[inline(never)]
    fn run_special(
        &mut self,
        env: &WorkerEnv<'_>,
        mut running: Running<'_>,
        taken: Snapshot,
        events: Events,
    ) {
        if events.is_empty() && !taken.may_have_requests() {
            return pass_on(env, running, taken, events);
        }
        let slot = running.slot();
        env.status.begin_run(slot.index(), taken.generation());
        if taken.is_poisoned() {
            return self.retire(env, running, None);
        }
        let mut cx = Context::new(env, &mut self.states, slot, taken);
        let outcome = contain(|| {
            if taken.may_have_requests() {
                request::serve(env, &mut running.access, &mut cx, taken.is_stopped());
            }
            match events.is_empty() {
                true => events,
                false => running.access.run(events, &mut cx),
            }
        });
        env.status.priority_runs.add(u64::from(taken.is_priority()));
        match outcome {
            Ok(unfinished) if !taken.is_stopped() => {
                env.status.end_run();
                pass_on(env, running, taken, unfinished);
            }
            outcome => self.retire(env, running, outcome.err()),
        }
    }

    fn retire(&mut self, env: &WorkerEnv<'_>, mut running: Running<'_>, panic: Option<Payload>) {
        if let Some(payload) = panic {
            // Closed first, so that whoever hears of the panic finds the processor gone.
            running.close();
            let id = env.queue.ready.table.occupant(running.slot());
            env.shared.report_panic(id, payload);
        }
        self.departures.push(env.shared.clear_away(running));
        if !env.shared.registry.may_hold(self.departures.len()) {
            self.release_slots(env);
        }
        // The run lasts until here, so that a stuck `Drop` is reported as a stall.
        env.status.end_run();
    }

    /// Comes at each look, and before the worker goes idle.
    #[inline]
    pub(super) fn release_slots(&mut self, env: &WorkerEnv<'_>) {
        if !self.departures.is_empty() {
            env.shared.release(self.departures.drain(..));
        }
    }

    #[inline]
    fn missed_broadcasts(
        &mut self,
        env: &WorkerEnv<'_>,
        running: &mut Running<'_>,
        epoch: u64,
    ) -> Events {
        let from = running.slot().seen_epoch();
        if (self.missed.from, self.missed.to) != (from, epoch) {
            let (to, events) = env.queue.ready.epochs.since(from);
            self.missed = Missed { from, to, events };
        }
        running.access.set_seen_epoch(self.missed.to);
        self.missed.events
    }

    /// Visits up to `limit` processors straight from the sweep, for as long as nothing else needs
    /// attention and each has missed the same broadcasts as the one before. Returns how many ran.
    #[inline(always)]
    pub(super) fn visit(&mut self, env: &WorkerEnv<'_>, meter: &mut Meter, limit: u32) -> u32 {
        let (ready, Missed { from, to, events }) = (env.queue.ready, self.missed);
        let mut runs = 0;
        if limit == 0 || events.is_empty() || env.status.tap.wants_all() {
            return runs;
        }
        let sampler = &env.queue.shard.sampler;
        let declines = |index| sampler.picks_swept(to, index) || env.queue.groups.is_used();
        env.queue.round((from, to), |round| {
            while let Some(visit) = round.next(declines) {
                let is_idle = self.run_visit(env, visit, events);
                self.states.count_run(env);
                runs += 1;
                let is_needed_elsewhere = meter.count_step(env)
                    || self.states.is_batch_full()
                    || ready.priority.has_entries();
                if runs == limit || !is_idle || is_needed_elsewhere {
                    break;
                }
            }
        });
        runs
    }

    /// A run without a turn. Says whether it left the processor idle.
    #[inline(always)]
    fn run_visit(&mut self, env: &WorkerEnv<'_>, mut visit: Visit<'_>, events: Events) -> bool {
        let mut cx = Context::new(env, &mut self.states, visit.slot(), visit.state);
        (env.status).begin_run(visit.slot().index(), visit.state.generation());
        let outcome = contain(|| visit.run(events, &mut cx));
        let is_idle = matches!(outcome, Ok(unfinished) if unfinished.is_empty());
        match outcome {
            Ok(unfinished) => {
                env.status.end_run();
                if !is_idle {
                    leave(env, &visit, Post::events(unfinished));
                }
            }
            Err(panic) => poison(env, &visit, panic),
        }
        visit.end();
        is_idle
    }
}

fn leave(env: &WorkerEnv<'_>, visit: &Visit<'_>, post: Post) {
    if let Some(runnable) = visit.leave(post) {
        env.queue.push(runnable);
    }
}

/// Stops a processor that panicked in a visit. The turn that retires it counts as the run.
#[cold]
fn poison(env: &WorkerEnv<'_>, visit: &Visit<'_>, panic: Payload) {
    let id = env.queue.ready.table.occupant(visit.slot());
    leave(env, visit, Post::POISON);
    env.queue.pay_debt();
    env.shared.report_panic(id, panic);
    env.status.leave_run();
}

/// Sends the processor to the back of the queue if it has more to do, and else lets it go idle.
#[inline(always)]
fn pass_on(env: &WorkerEnv<'_>, mut running: Running<'_>, taken: Snapshot, unfinished: Events) {
    if unfinished.contains(Events::STOPPED) {
        running.close();
    }
    let mut runnable = running.end();
    if unfinished.is_empty() {
        let Some(kept) = runnable.finish(taken) else {
            return;
        };
        runnable = kept;
    } else {
        runnable.carry(unfinished);
    }
    env.queue.requeue(runnable);
}
