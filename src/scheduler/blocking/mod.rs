//! The lane for blocking work.

mod by_owner;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use self::by_owner::ByOwner;
use super::request::reply::{Errand, Reply};
use super::shared::Shared;
use super::{Error, Events, Handle, ProcessorId};
use crate::sync::{Arc, Condvar, Mutex};

/// Lets a blocking job see that its work is no longer wanted.
#[derive(Debug, Clone)]
pub struct Cancellation {
    handle: Handle,
    owner: ProcessorId,
}

impl Cancellation {
    /// Whether the job's owner has been stopped. A long job should ask now and then: a shutdown
    /// waits for it.
    pub fn is_cancelled(&self) -> bool {
        self.handle.check(self.owner).is_err()
    }
}

pub(crate) trait Job: Send + Sync {
    fn run(self: Arc<Self>, cancellation: &Cancellation);
    fn refuse(self: Arc<Self>, error: Error);
}

impl<R: Send, F: FnOnce(&Cancellation) -> R + Send> Job for Errand<R, F> {
    fn run(self: Arc<Self>, cancellation: &Cancellation) {
        self.answer(self.perform(|job| Ok(job(cancellation))));
    }

    fn refuse(self: Arc<Self>, error: Error) {
        self.decline(error);
    }
}

#[derive(Default)]
struct Lane {
    /// Each with the flags to raise when it is done.
    waiting: ByOwner<(Arc<dyn Job>, Events)>,
    /// The owner of each running job.
    running: Vec<ProcessorId>,
    /// Threads started. They stay until the shutdown.
    threads: usize,
}

impl Lane {
    fn lacks_thread(&self, limit: usize) -> bool {
        self.threads < (self.waiting.len() + self.running.len()).min(limit)
    }
}

#[derive(Default)]
pub(crate) struct BlockingLane {
    lane: Mutex<Lane>,
    arrived: Condvar,
    /// Copies for the metrics, which must not take the lock.
    pub(crate) queued: AtomicUsize,
    pub(crate) running: AtomicUsize,
    pub(crate) done: AtomicU64,
}

impl BlockingLane {
    fn edit<R>(&self, edit: impl FnOnce(&mut Lane) -> R) -> R {
        let mut lane = self.lane.lock();
        let result = edit(&mut lane);
        self.queued.store(lane.waiting.len(), Ordering::Relaxed);
        self.running.store(lane.running.len(), Ordering::Relaxed);
        result
    }

    pub(crate) fn remove_all(&self, owner: ProcessorId) -> impl Iterator<Item = Arc<dyn Job>> {
        let jobs = self.edit(|lane| lane.waiting.remove_all(owner));
        jobs.into_iter().map(|(job, _)| job)
    }

    pub(crate) fn running_owners(&self) -> Vec<ProcessorId> {
        self.lane.lock().running.clone()
    }

    /// For the shutdown. Taking the lock makes sure that no thread is between its look and its wait.
    pub(crate) fn wake_all(&self) {
        drop(self.lane.lock());
        self.arrived.notify_all();
    }
}

pub(crate) fn spawn<R: Send + 'static>(
    shared: &Shared,
    owner: ProcessorId,
    when_done: Events,
    closure: impl FnOnce(&Cancellation) -> R + Send + 'static,
) -> Result<Reply<R>, Error> {
    // Held out here, so that a refused closure is dropped outside the locks.
    let (job, reply) = Errand::new(closure, shared.ready.clock.is_virtual());
    let mut attachment = shared.attachments.edit(&shared.ready.table, owner)?;
    attachment.has_jobs = true;
    let lacks_thread = shared.blocking.edit(|lane| {
        if lane.waiting.len() >= shared.config.max_jobs {
            return Err(Error::TooManyJobs);
        }
        lane.waiting.insert(0, owner, (job, when_done));
        Ok(lane.lacks_thread(shared.config.blocking_threads))
    })?;
    drop(attachment);
    shared.blocking.arrived.notify_one();
    if lacks_thread {
        // The timer thread starts it: a thread started here could inherit a worker's pinning.
        shared.timers.alarm.ring();
    }
    Ok(reply)
}

/// Starts as many threads as the jobs need, through `spawn`, which says whether it could.
pub(crate) fn staff(shared: &Shared, mut spawn: impl FnMut() -> bool) {
    let lane = &shared.blocking.lane;
    while lane.lock().lacks_thread(shared.config.blocking_threads) {
        let has_spawned = spawn();
        let mut lane = lane.lock();
        if has_spawned {
            lane.threads += 1;
        } else if lane.threads > 0 {
            return;
        } else {
            drop(lane);
            take_job(shared, |_, job| job.refuse(Error::ThreadSpawn));
        }
    }
}

/// Gives the oldest job to `deal_with`, then raises its flag. False if there was none.
fn take_job(shared: &Shared, deal_with: impl FnOnce(ProcessorId, Arc<dyn Job>)) -> bool {
    let taken = shared.blocking.edit(|lane| {
        let (owner, job) = lane.waiting.remove(lane.waiting.first()?)?;
        lane.running.push(owner);
        Some((owner, job))
    });
    let Some((owner, (job, when_done))) = taken else {
        return false;
    };
    shared.on_behalf_of(owner, || deal_with(owner, job));
    shared.blocking.edit(|lane| {
        let place = lane.running.iter().position(|&id| id == owner);
        place.map(|place| lane.running.swap_remove(place))
    });
    // The owner may have stopped meanwhile.
    let _ = shared.ready.schedule(owner, when_done);
    true
}

/// Runs the oldest job on this thread. False if there was none.
pub(crate) fn run_job(handle: &Handle) -> bool {
    let shared = handle.shared();
    take_job(shared, |owner, job| match handle.check(owner) {
        Ok(()) => {
            let handle = handle.clone();
            job.run(&Cancellation { handle, owner });
            shared.blocking.done.fetch_add(1, Ordering::Relaxed);
        }
        Err(refusal) => job.refuse(refusal),
    })
}

/// The life of a thread of the blocking lane.
pub(crate) fn serve(handle: &Handle) {
    let shared = handle.shared();
    loop {
        while run_job(handle) {}
        let mut lane = shared.blocking.lane.lock();
        while lane.waiting.len() == 0 {
            if shared.is_finished() {
                return;
            }
            lane = shared.blocking.arrived.wait(lane);
        }
    }
}
