//! Per-worker state and its hooks, for group commit.

use std::any::Any;

use super::WorkerEnv;
use crate::scheduler::Handle;
use crate::scheduler::clock::Nanos;

/// State that each worker keeps for the runs on it, so that many processors can share one write
/// or one fsync. See [`Builder::worker_state`](crate::Builder::worker_state).
///
/// The hooks run on the worker and may schedule processors. While one blocks, other workers take
/// over the shard. A panic in a hook is reported, and the state stays in use.
///
/// A run that blocks also holds up the `end_batch` of the runs before it on its worker: only that
/// worker can reach the state. [`Report::Stall`](crate::Report::Stall) says how many wait.
///
/// ```
/// use turnwheel::{Context, Events, Handle, ProcessorId, Scheduler, WorkerState};
///
/// const SYNCED: Events = Events::USER_0;
///
/// #[derive(Default)]
/// struct Log {
///     writers: Vec<ProcessorId>,
/// }
///
/// impl WorkerState for Log {
///     fn end_batch(&mut self, handle: &Handle) {
///         // One fsync here covers every writer.
///         handle.schedule_many(&self.writers, SYNCED);
///         self.writers.clear();
///     }
/// }
///
/// let scheduler = Scheduler::builder().worker_state(|_| Log::default()).build()?;
/// scheduler.handle().register(|events: Events, cx: &mut Context<'_>| {
///     let id = cx.id();
///     if let Some(log) = cx.worker_state::<Log>().filter(|_| events.contains(Events::QUEUED_DATA)) {
///         log.writers.push(id);
///     }
///     Events::empty()
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait WorkerState: Any + Send {
    /// Called after one or more runs: when the batch reaches a
    /// [limit](crate::Builder::batch_limits), and when the worker runs out of work.
    fn end_batch(&mut self, handle: &Handle) {
        let _ = handle;
    }

    /// Called after the last batch has ended, before the worker sleeps or exits.
    fn before_sleep(&mut self, handle: &Handle) {
        let _ = handle;
    }
}

#[derive(Default)]
pub(crate) struct WorkerStates {
    states: Vec<Box<dyn WorkerState>>,
    batch_runs: u32,
    batch_start: Nanos,
    is_batch_full: bool,
    ran_since_sleep: bool,
}

impl WorkerStates {
    pub(crate) fn new(states: Vec<Box<dyn WorkerState>>) -> Self {
        Self {
            states,
            ..Self::default()
        }
    }

    pub(crate) fn get<S: WorkerState>(&mut self) -> Option<&mut S> {
        self.states
            .iter_mut()
            .find_map(|state| (state.as_mut() as &mut dyn Any).downcast_mut())
    }

    #[inline(always)]
    pub(super) fn count_run(&mut self, env: &WorkerEnv<'_>) {
        if !self.states.is_empty() {
            self.extend_batch(env);
        }
    }

    /// A batch's time counts from the end of its first run, which is when its first write is waiting.
    #[inline(never)]
    fn extend_batch(&mut self, env: &WorkerEnv<'_>) {
        let shared = env.shared;
        let now = shared.ready.clock.now();
        if self.batch_runs == 0 {
            self.batch_start = now;
        }
        self.batch_runs += 1;
        env.status.set_batch_runs(self.batch_runs);
        self.ran_since_sleep = true;
        let is_old = now.saturating_sub(self.batch_start) >= shared.config.batch_time;
        self.is_batch_full = is_old || self.batch_runs >= shared.config.batch_runs;
    }

    #[inline(always)]
    pub(super) fn is_batch_full(&self) -> bool {
        self.is_batch_full
    }

    pub(super) fn is_batch_open(&self) -> bool {
        self.batch_runs > 0
    }

    pub(super) fn end_batch(&mut self, env: &WorkerEnv<'_>) {
        self.is_batch_full = false;
        if std::mem::take(&mut self.batch_runs) > 0 {
            env.status.set_batch_runs(0);
            self.call_hooks(env, "WorkerState::end_batch", WorkerState::end_batch);
            env.status.batches.add(1);
        }
    }

    /// Says whether the hooks were due.
    pub(super) fn before_sleep(&mut self, env: &WorkerEnv<'_>) -> bool {
        let is_due = std::mem::take(&mut self.ran_since_sleep);
        if is_due {
            self.call_hooks(env, "WorkerState::before_sleep", WorkerState::before_sleep);
        }
        is_due
    }

    /// Calls the hooks that are still due, and drops the states.
    pub(super) fn finish(&mut self, env: &WorkerEnv<'_>) {
        // A shutdown may have woken this worker from a rest, in which no one looks for stalls.
        env.shared.reporter.callbacks.look_soon();
        self.end_batch(env);
        self.before_sleep(env);
        for state in self.states.drain(..) {
            call(env, "a WorkerState's Drop", || drop(state));
        }
    }

    fn call_hooks(
        &mut self,
        env: &WorkerEnv<'_>,
        what: &'static str,
        hook: fn(&mut (dyn WorkerState + 'static), &Handle),
    ) {
        env.queue.pay_debt();
        for state in &mut self.states {
            call(env, what, || hook(state.as_mut(), env.handle));
        }
    }
}

fn call(env: &WorkerEnv<'_>, what: &'static str, user_code: impl FnOnce()) {
    let reporter = &env.shared.reporter;
    (reporter.callbacks).watch_on(env.queue.index, what, || reporter.shield(user_code));
}
