//! What a workload needs of an engine.

use anyhow::Result;

use crate::compare::trial::Trial;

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

impl After {
    #[inline]
    pub fn again_if(again: bool) -> Self {
        if again { Self::RunAgain } else { Self::Idle }
    }
}

/// A request that an engine follows if it has the means.
#[derive(Clone, Copy)]
pub enum Placement {
    Anywhere,
    Shard(usize),
    Priority,
    Tenant(Tenant),
}

/// A group of jobs. The pool makes it when it first meets its number.
#[derive(Clone, Copy)]
pub struct Tenant {
    pub number: usize,
    pub shares: u32,
    pub is_background: bool,
    /// The shard that all its jobs start on.
    pub shard: Option<usize>,
}

impl Tenant {
    pub const fn new(number: usize) -> Self {
        Self {
            number,
            shares: 100,
            is_background: false,
            shard: None,
        }
    }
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

    /// Whether a long job should go on. Where the engine can't say, it yields after every piece.
    fn has_budget(_cx: &mut Self::Context<'_>) -> bool {
        false
    }

    /// The shard of the worker that a run is on, where the engine has shards and says so.
    fn worker(_cx: &Self::Context<'_>) -> usize {
        0
    }
}
