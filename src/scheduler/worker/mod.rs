//! A worker: it picks a processor, runs it, and searches or sleeps when there is none.
//! Threads and step mode drive the same code.
//!
//! | File | Holds |
//! |---|---|
//! | `driver` | The loop |
//! | `meter`, `credit`, `pace` | Where the time goes, who has a claim to it, and how finely it is cut |
//! | `pick`, `help` | What runs next in a pool without groups, and helping other shards there |
//! | `share`, `calls` | The same with groups |
//! | `run`, `batch` | One run, and the hooks after a batch of them |
//! | `idle`, `neighbours` | Stealing, spinning and sleeping; what a worker knows of the others |

mod batch;
mod calls;
mod credit;
mod driver;
mod env;
mod help;
mod idle;
mod meter;
mod neighbours;
mod pace;
mod patience;
mod pick;
mod run;
mod share;

use self::driver::Driver;
use self::pace::Pace;
use super::Handle;
use super::queue::ShardOwner;
use super::shared::Shared;

pub use self::batch::WorkerState;
pub(crate) use self::batch::WorkerStates;
pub(crate) use self::env::WorkerEnv;

/// Its methods panic unless they get the handle of the scheduler that it was made for.
pub(crate) struct Worker {
    owner: ShardOwner,
    driver: Driver,
}

impl Worker {
    pub(crate) fn new(shared: &Shared, owner: ShardOwner, states: WorkerStates) -> Self {
        let workers = shared.config.workers;
        let pace = match shared.ready.clock.is_virtual() {
            true => Pace::STEPPED,
            false => Pace::real(workers),
        };
        let driver = Driver::new(owner.index, workers, pace, states);
        Self { owner, driver }
    }

    #[inline(always)]
    fn drive<R>(
        &mut self,
        handle: &Handle,
        body: impl FnOnce(&mut Driver, &WorkerEnv<'_>) -> R,
    ) -> R {
        let env = WorkerEnv::new(handle, &self.owner);
        env.queue.enter(|| body(&mut self.driver, &env))
    }

    /// The life of a worker's thread.
    pub(crate) fn work(mut self, handle: &Handle) {
        self.drive(handle, Driver::work);
        self.finish(handle);
    }

    /// One step in step mode. False if there was nothing to do, not even a hook to call.
    pub(crate) fn simulate(&mut self, handle: &Handle) -> bool {
        self.drive(handle, Driver::simulate)
    }

    /// See `LocalQueue::shuffle`.
    pub(crate) fn shuffle(&mut self, handle: &Handle, random: impl FnMut() -> u64) -> usize {
        self.drive(handle, |_, env| env.queue.shuffle(random))
    }

    /// Calls the hooks that are still due, and drops the states.
    pub(crate) fn finish(mut self, handle: &Handle) {
        self.drive(handle, Driver::finish);
    }
}
