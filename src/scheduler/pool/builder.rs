//! A scheduler's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::spawner::Spawner;
use super::{Pinning, Scheduler, Stepper, ThreadKind};
use crate::scheduler::clock::{Clock, nanos};
use crate::scheduler::config::Config;
use crate::scheduler::observe::Callbacks;
use crate::scheduler::queue::ShardOwner;
use crate::scheduler::report::{Listener, Reporter};
use crate::scheduler::shared::Shared;
use crate::scheduler::worker::{Worker, WorkerStates};
use crate::scheduler::{BuildError, Handle, Report, WorkerState};

type StateFactory = Arc<dyn Fn(usize) -> Box<dyn WorkerState> + Send + Sync>;

/// Sets up a [`Scheduler`], or a [`Stepper`] for tests. Counts and times must be above zero,
/// except for [`spin`](Self::spin).
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    config: Config,
    workers: Option<usize>,
    pinning: Pinning,
    spawner: Spawner,
    listener: Option<Listener>,
    abort_on_panic: bool,
    states: Vec<StateFactory>,
}

impl Builder {
    /// The number of workers. Default: the CPUs available, or those listed in
    /// [`Pinning::Cores`]; in step mode, one.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self
    }

    /// Which CPUs the workers run on. Default: [`Pinning::Auto`].
    pub fn pinning(mut self, pinning: Pinning) -> Self {
        self.pinning = pinning;
        self
    }

    /// The start of each thread's name. Default: `turnwheel`. The ends are `-0`, `-timer`, `-job0` and so
    /// on. For Linux, which keeps 15 bytes, the start is cut so that the end fits.
    pub fn thread_name(mut self, name: impl Into<String>) -> Self {
        self.config.thread_name = name.into();
        self
    }

    /// The bytes of stack for each thread, at least 64 KiB. Default: that of [`std::thread`].
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.spawner.stack_size = Some(bytes);
        self
    }

    /// Is called on each [kind of thread](ThreadKind) before its first piece of work, and on a worker
    /// after it is pinned. [`build`](Self::build) does not wait for it, and step mode never calls it.
    /// A panic is [reported](Report::Panic), and the thread goes on.
    pub fn on_thread_start(mut self, hook: impl Fn(ThreadKind) + Send + Sync + 'static) -> Self {
        self.spawner.on_start = Some(Arc::new(hook));
        self
    }

    /// Like [`on_thread_start`](Self::on_thread_start), after the thread's last piece of work.
    /// A shutdown waits for it.
    pub fn on_thread_stop(mut self, hook: impl Fn(ThreadKind) + Send + Sync + 'static) -> Self {
        self.spawner.on_stop = Some(Arc::new(hook));
        self
    }

    /// The most processors at one time. Default: 2²³ (8 million); more than 2²⁷ counts as 2²⁷.
    /// Memory follows the number registered.
    pub fn max_processors(mut self, limit: usize) -> Self {
        self.config.max_processors = limit;
        self
    }

    /// The most [requests](Handle::request) waiting for one processor, and likewise the most
    /// [joins](Handle::join). Default: 4,096.
    pub fn max_requests(mut self, limit: usize) -> Self {
        self.config.max_requests = limit;
        self
    }

    /// The most [timers](Handle::schedule_after) pending in all. Default: 2²² (4 million); more than
    /// 2³¹ counts as 2³¹. It bounds memory, and is not shared out: one processor can use it up.
    pub fn max_timers(mut self, limit: usize) -> Self {
        self.config.max_timers = limit;
        self
    }

    /// The most [blocking jobs](Handle::spawn_blocking) waiting in all. Default: 2²⁰ (a million).
    ///
    /// The one exception keeps a greedy owner from locking the others out. A full queue still takes
    /// the jobs of an owner that has less than an equal part of the limit, up to twice the limit in all.
    pub fn max_jobs(mut self, limit: usize) -> Self {
        self.config.max_jobs = limit;
        self
    }

    /// The most threads in the blocking lane. They start when needed, and stay until the shutdown. Of
    /// two or more, one owner's jobs hold at most all but one. Default: 16.
    pub fn blocking_threads(mut self, limit: usize) -> Self {
        self.config.blocking_threads = limit;
        self
    }

    /// The units of work in a run's [budget](crate::Context::has_budget). Default: 256.
    pub fn run_budget(mut self, units: u32) -> Self {
        self.config.run_budget = units;
        self
    }

    /// The time in a run's [budget](crate::Context::has_budget). Default: 1 ms.
    pub fn time_slice(mut self, slice: Duration) -> Self {
        self.config.time_slice = nanos(slice);
        self
    }

    /// How long an idle worker spins before it sleeps, if its last idle gap was short. It spins on
    /// while it watches a few quick processors that it leaves to another. Default: 30 µs. Zero turns spinning off.
    pub fn spin(mut self, limit: Duration) -> Self {
        self.config.spin = nanos(limit);
        self
    }

    /// The period of [ticks](Handle::set_ticks). Default: 100 ms.
    pub fn tick_period(mut self, period: Duration) -> Self {
        self.config.tick_period = nanos(period);
        self
    }

    /// Sends a [`Report::Stall`] for a run that lasts this long, within about half as long again, and
    /// likewise for a [callback](Report::CallbackStalled). It takes one more thread, which calls no
    /// thread hooks, as it has to report them. Default: off.
    pub fn stall_threshold(mut self, threshold: Duration) -> Self {
        self.config.stall_threshold = Some(nanos(threshold));
        self
    }

    /// Receives the [`Report`]s. It should be quick, as it is called on the thread that had the panic
    /// or the refusal: often a worker, and for [`Report::PinningRefused`] the one that builds. Stalls
    /// come from a thread of their own, which reports no other meanwhile.
    pub fn on_report(mut self, listener: impl Fn(Report) + Send + Sync + 'static) -> Self {
        self.listener = Some(Arc::new(listener));
        self
    }

    /// Aborts the process once a panic has been reported. Default: retire the processor and go on.
    pub fn abort_on_panic(mut self, abort: bool) -> Self {
        self.abort_on_panic = abort;
        self
    }

    /// Gives each worker a [`WorkerState`], made from the worker's number on the thread that builds.
    /// Call it once for each type of state.
    pub fn worker_state<S: WorkerState>(
        mut self,
        make: impl Fn(usize) -> S + Send + Sync + 'static,
    ) -> Self {
        self.states
            .push(Arc::new(move |worker| Box::new(make(worker))));
        self
    }

    /// Ends a [batch](WorkerState::end_batch) after this many runs, or once this long has passed
    /// since its first. Default: 1,024 runs and 1 ms.
    pub fn batch_limits(mut self, runs: u32, time: Duration) -> Self {
        (self.config.batch_runs, self.config.batch_time) = (runs, nanos(time));
        self
    }

    /// Starts the workers, a thread for timers and, with a [`stall_threshold`](Self::stall_threshold),
    /// one that looks for stalls. Those two and the blocking lane may use all of this thread's CPUs, so
    /// inside a run call it through [`unpinned`](crate::unpinned).
    ///
    /// # Errors
    ///
    /// A setting is out of range, a listed CPU cannot be used, or the OS refuses a thread.
    /// No thread is left running.
    pub fn build(self) -> Result<Scheduler, BuildError> {
        let (pinning, spawner) = (self.pinning.clone(), self.spawner.clone());
        let (handle, workers) = self.assemble(pinning.default_workers(), Clock::real())?;
        let plan = pinning.plan(workers.len())?;
        Scheduler::start(handle, workers, plan, &spawner)
    }

    /// Builds the same scheduler with no threads and a virtual clock. The same seed and the
    /// same calls give the same order of runs.
    ///
    /// # Errors
    ///
    /// A setting is out of range.
    pub fn build_stepped(self, seed: u64) -> Result<Stepper, BuildError> {
        let (handle, workers) = self.assemble(1, Clock::stepped())?;
        Ok(Stepper::new(handle, workers, seed))
    }

    pub(crate) fn assemble(
        mut self,
        default_workers: usize,
        clock: Clock,
    ) -> Result<(Handle, Vec<Worker>), BuildError> {
        let count = self.workers.unwrap_or(default_workers);
        self.config.workers = count;
        self.config.validate()?;
        self.spawner.validate()?;
        let callbacks = Callbacks::new(&self.config, &clock);
        let reporter = Reporter::new(self.listener, self.abort_on_panic, callbacks);
        let (shared, owners) = Shared::new(self.config, clock, reporter);
        let worker = |owner: ShardOwner| {
            let states = self.states.iter().map(|make| make(owner.index)).collect();
            Worker::new(&shared, owner, WorkerStates::new(states))
        };
        let workers = owners.into_iter().map(worker).collect();
        Ok((Handle::new(shared), workers))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("Builder");
        builder
            .field("workers", &self.workers)
            .field("pinning", &self.pinning)
            .finish_non_exhaustive()
    }
}
