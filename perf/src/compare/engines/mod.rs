//! The engines behind shared interfaces, so that a workload is written once.
//!
//! Everything is generic: no engine pays for a dynamic call that it would not make anyway.

mod actors;
mod channels;
mod mutex_pool;
mod runtimes;
mod tokio_pool;
mod turnwheel_pool;

use anyhow::Result;

pub use self::actors::{Actor, Actors, Message, Tasks, Then};
pub use self::channels::{Channel, LockedVec, Mpsc};
pub use self::mutex_pool::{MutexActors, MutexPool};
pub use self::runtimes::Runtimes;
pub use self::tokio_pool::TokioPool;
pub use self::turnwheel_pool::TurnwheelPool;
use super::trial::Trial;

/// A processor, on any engine.
pub trait Job<P: Pool>: Send + 'static {
    fn run(&mut self, cx: &mut P::Context<'_>) -> After;
}

/// What a job wants after a run.
#[derive(PartialEq)]
pub enum After {
    Idle,
    RunAgain,
}

/// A request that an engine follows if it has the means.
#[derive(Clone, Copy)]
pub enum Placement {
    Anywhere,
    FirstShard,
    Priority,
}

/// Dropping a pool drops its jobs and ends its threads.
pub trait Pool: Sized + 'static {
    type Id: Copy + Send + Sync + 'static;
    type Context<'a>;

    fn start(trial: &Trial, workers: usize) -> Result<Self>;

    /// Starts a pool that is set up for short waits under a backlog, rather than for throughput.
    fn start_responsive(trial: &Trial, workers: usize) -> Result<Self> {
        Self::start(trial, workers)
    }

    /// Adds `count` idle jobs.
    fn spawn<J: Job<Self>>(
        &mut self,
        count: usize,
        placement: Placement,
        job: impl FnMut() -> J,
    ) -> Result<Vec<Self::Id>>;

    /// Adds `count` idle jobs that know each other: `job` gets its index and all the IDs.
    /// Jobs with the same `home` wake each other, so an engine that can't move them keeps them
    /// on one core.
    fn spawn_linked<J: Job<Self>>(
        &mut self,
        count: usize,
        home: impl Fn(usize) -> usize,
        job: impl FnMut(usize, &[Self::Id]) -> J,
    ) -> Result<Vec<Self::Id>>;

    /// Wakes a job from outside. A refusal shows up as a missing run.
    fn schedule(&self, id: Self::Id);

    /// Wakes a job from inside a run.
    fn wake(cx: &mut Self::Context<'_>, id: Self::Id);

    /// Wakes every job, from outside.
    fn broadcast(&self);
}

/// Calls `function::<P>(trial, arguments..)` with the pool of the trial's engine.
macro_rules! on_engine {
    ($function:ident($trial:expr $(, $argument:expr)*)) => {{
        use $crate::compare::engines::{MutexPool, TokioPool, TurnwheelPool};
        use $crate::compare::trial::Engine;
        match $trial.engine {
            Engine::Turnwheel => $function::<TurnwheelPool>($trial $(, $argument)*),
            Engine::Mutex => $function::<MutexPool>($trial $(, $argument)*),
            _ => $function::<TokioPool>($trial $(, $argument)*),
        }
    }};
}
pub(super) use on_engine;

/// Calls `function::<A>(trial, arguments..)` with the actors of the trial's engine.
macro_rules! on_actors {
    ($function:ident($trial:expr $(, $argument:expr)*)) => {{
        use $crate::compare::engines::{LockedVec, Mpsc, MutexActors, Tasks};
        use $crate::compare::trial::Engine;
        match $trial.engine {
            Engine::Turnwheel => $function::<turnwheel::Handle>($trial $(, $argument)*),
            Engine::Mutex => $function::<MutexActors>($trial $(, $argument)*),
            Engine::TokioVec | Engine::TokioLocalVec => {
                $function::<Tasks<LockedVec>>($trial $(, $argument)*)
            }
            _ => $function::<Tasks<Mpsc>>($trial $(, $argument)*),
        }
    }};
}
pub(super) use on_actors;
