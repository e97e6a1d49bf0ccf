//! The lane for blocking work.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::by_owner::ByOwner;
use super::reply::{Promise, Reply, promise};
use crate::scheduler::shared::Shared;
use crate::scheduler::{Error, Events, Handle, ProcessorId};
use crate::sync::{Condvar, Mutex};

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

pub(super) trait Job: Send {
    fn when_done(&self) -> Events;
    fn run(self: Box<Self>, cancellation: &Cancellation);
    fn refuse(self: Box<Self>, error: Error);
}

struct Typed<R, F> {
    promise: Promise<R>,
    closure: F,
    when_done: Events,
}

impl<R: Send, F: FnOnce(&Cancellation) -> R + Send> Job for Typed<R, F> {
    fn when_done(&self) -> Events {
        self.when_done
    }

    fn run(mut self: Box<Self>, cancellation: &Cancellation) {
        self.promise.send(Ok((self.closure)(cancellation)));
    }

    fn refuse(mut self: Box<Self>, error: Error) {
        self.promise.send(Err(error));
    }
}

#[derive(Default)]
struct Lane {
    waiting: ByOwner<Box<dyn Job>>,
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
pub(crate) struct Jobs {
    lane: Mutex<Lane>,
    arrived: Condvar,
    /// Copies for the metrics, which must not take the lock.
    pub(crate) queued: AtomicUsize,
    pub(crate) running: AtomicUsize,
}

impl Jobs {
    fn edit<R>(&self, edit: impl FnOnce(&mut Lane) -> R) -> R {
        let mut lane = self.lane.lock();
        let result = edit(&mut lane);
        self.queued.store(lane.waiting.len(), Ordering::Relaxed);
        self.running.store(lane.running.len(), Ordering::Relaxed);
        result
    }

    pub(super) fn remove_all(&self, owner: ProcessorId) -> Vec<Box<dyn Job>> {
        self.edit(|lane| lane.waiting.remove_all(owner))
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

impl Shared {
    pub(crate) fn spawn_job<R: Send + 'static>(
        &self,
        owner: ProcessorId,
        when_done: Events,
        closure: impl FnOnce(&Cancellation) -> R + Send + 'static,
    ) -> Result<Reply<R>, Error> {
        let (promise, reply) = promise(self.ready.clock.is_virtual());
        // Held out here, so that a refused closure is dropped outside the locks.
        let mut job: Option<Box<dyn Job>> = Some(Box::new(Typed {
            promise,
            closure,
            when_done,
        }));
        let lacks_thread = self.attach(owner, |_| {
            self.jobs.edit(|lane| {
                let job = job.take_if(|_| lane.waiting.len() < self.config.max_jobs);
                lane.waiting
                    .insert(0, owner, job.ok_or(Error::TooManyJobs)?);
                Ok(lane.lacks_thread(self.config.blocking_threads))
            })
        })?;
        self.jobs.arrived.notify_one();
        if lacks_thread {
            // The timer thread starts it: a thread started here could inherit a worker's pinning.
            self.schedule.alert();
        }
        Ok(reply)
    }

    /// Starts as many threads as the jobs need, through `spawn`, which says whether it could.
    pub(crate) fn staff_blocking_lane(&self, mut spawn: impl FnMut() -> bool) {
        while self
            .jobs
            .lane
            .lock()
            .lacks_thread(self.config.blocking_threads)
        {
            let has_spawned = spawn();
            let mut lane = self.jobs.lane.lock();
            if has_spawned {
                lane.threads += 1;
            } else if lane.threads > 0 {
                return;
            } else {
                drop(lane);
                self.take_job(|_, job| job.refuse(Error::ThreadSpawn));
            }
        }
    }

    /// Gives the oldest job to `deal_with`, then raises its flag. False if there was none.
    fn take_job(&self, deal_with: impl FnOnce(ProcessorId, Box<dyn Job>)) -> bool {
        let taken = self.jobs.edit(|lane| {
            let (owner, job) = lane.waiting.remove(lane.waiting.first()?)?;
            lane.running.push(owner);
            Some((owner, job))
        });
        let Some((owner, job)) = taken else {
            return false;
        };
        let when_done = job.when_done();
        self.on_behalf_of(owner, || deal_with(owner, job));
        self.jobs.edit(|lane| {
            let place = lane.running.iter().position(|&id| id == owner);
            place.map(|place| lane.running.swap_remove(place))
        });
        // The owner may have stopped meanwhile.
        let _ = self.ready.schedule(owner, when_done);
        true
    }
}

impl Handle {
    /// Runs the oldest job on this thread. False if there was none.
    pub(crate) fn run_job(&self) -> bool {
        let shared = self.shared();
        shared.take_job(|owner, job| match self.check(owner) {
            Ok(()) => {
                job.run(&Cancellation {
                    handle: self.clone(),
                    owner,
                });
                shared.counters.jobs_done.fetch_add(1, Ordering::Relaxed);
            }
            Err(refusal) => job.refuse(refusal),
        })
    }

    /// The life of a thread of the blocking lane.
    pub(crate) fn serve_jobs(&self) {
        let shared = self.shared();
        loop {
            while self.run_job() {}
            let mut lane = shared.jobs.lane.lock();
            while lane.waiting.len() == 0 {
                if shared.is_finished() {
                    return;
                }
                lane = shared.jobs.arrived.wait(lane);
            }
        }
    }
}
