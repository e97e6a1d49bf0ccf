//! A job that waits for a job.
//!
//! If all threads waited for jobs that are queued, none would ever start. So a job that waits for
//! a queued one runs it, on the thread that it holds anyway. A wait with a timeout cannot, as it
//! might overrun; it is refused if nothing else could run the job either.

use std::cell::{Cell, OnceCell};
use std::time::Duration;

use super::queue::JobId;
use crate::scheduler::clock::nanos;
use crate::scheduler::request::reply::Queued;
use crate::scheduler::{Error, Handle};

/// The most jobs on one thread's stack.
const MAX_DEPTH: usize = 32;

thread_local! {
    /// Set on the threads of a lane.
    static SCHEDULER: OnceCell<Handle> = const { OnceCell::new() };
    /// The job that holds this thread, and how many are on its stack.
    static HOLDER: Cell<Option<(JobId, usize)>> = const { Cell::new(None) };
}

pub(super) fn adopt_thread(handle: &Handle) {
    SCHEDULER.with(|scheduler| _ = scheduler.set(handle.clone()));
}

/// `run` must not unwind.
pub(super) fn holding(holder: JobId, depth: usize, run: impl FnOnce()) {
    let outer = HOLDER.replace(Some((holder, depth)));
    run();
    HOLDER.set(outer);
}

impl Queued for JobId {
    fn before_wait(&self, timeout: Option<Duration>) -> Result<(), Error> {
        let Some((holder, depth)) = HOLDER.get() else {
            return Ok(());
        };
        let Some(handle) = SCHEDULER.with(|scheduler| scheduler.get().cloned()) else {
            return Ok(());
        };
        let shared = handle.shared();
        let lane = &shared.blocking;
        let can_wait = match timeout {
            Some(timeout) => {
                let now = shared.ready.clock.now();
                let until = now.saturating_add(nanos(timeout));
                lane.edit(|jobs| jobs.note_wait(holder, *self, now, until))
            }
            None if depth >= MAX_DEPTH => !lane.edit(|jobs| jobs.is_waiting(*self)),
            None => {
                if let Some((job, when_done)) = lane.edit(|jobs| jobs.remove(*self)) {
                    holding(holder, depth + 1, || super::run(&handle, self.owner, job));
                    let _ = shared.ready.schedule(self.owner, when_done);
                }
                true
            }
        };
        can_wait.then_some(()).ok_or(Error::WouldDeadlock)
    }
}
