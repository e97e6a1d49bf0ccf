//! The lane for blocking work.
//!
//! | File | Holds |
//! |---|---|
//! | `queue` | The jobs, their owners' turns and the limits |
//! | `shares` | The order of the groups |
//! | `nested` | A job that waits for a job |
//! | `watch` | Noticing that jobs hold every thread |
//! | `extra` | Threads beside the lane, for calls that may hang |
//!
//! One lock guards it all. Only calls about a processor that has had a job take it.

mod extra;
mod nested;
mod queue;
mod shares;
mod watch;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use self::extra::ExtraThreads;
use self::queue::{JobId, JobQueue};
use self::watch::edit_and_watch;
use super::config::Config;
use super::group::GroupNumber;
use super::request::reply::{Errand, Reply};
use super::shared::Shared;
use super::{Error, Events, Handle, ProcessorId};
use crate::sync::{Arc, Condvar, Mutex};

pub(crate) use self::watch::LaneWatch;

const REPLY: &str = "a waker or Drop at the end of a job";
/// The most jobs of a stopped owner that are removed under one hold of the lock.
const REMOVALS_AT_ONCE: usize = 256;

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
        let result = self.perform(|job| Ok(job(cancellation)));
        let shared = cancellation.handle.shared();
        shared.reporter.callbacks.watch(REPLY, || {
            shared.on_behalf_of(cancellation.owner, move || self.answer(result));
        });
    }

    fn refuse(self: Arc<Self>, error: Error) {
        self.decline(error);
    }
}

/// Each job with the flags to raise when it is done.
type Jobs = JobQueue<(Arc<dyn Job>, Events)>;

pub(crate) struct BlockingLane {
    jobs: Mutex<Jobs>,
    arrived: Condvar,
    /// Threads started. They stay until the shutdown. A value that is too low costs a ring of the alarm.
    threads: AtomicUsize,
    /// Copies for the metrics, the timer thread and the watch thread, which must not take the lock.
    pub(crate) queued: AtomicUsize,
    pub(crate) running: AtomicUsize,
    pub(crate) done: AtomicU64,
    pub(crate) extra: ExtraThreads,
}

impl BlockingLane {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            jobs: Mutex::new(Jobs::new(config.blocking_threads, config.max_jobs)),
            arrived: Condvar::default(),
            threads: AtomicUsize::new(0),
            queued: AtomicUsize::new(0),
            running: AtomicUsize::new(0),
            done: AtomicU64::new(0),
            extra: ExtraThreads::default(),
        }
    }

    fn edit<R>(&self, edit: impl FnOnce(&mut Jobs) -> R) -> R {
        let mut jobs = self.jobs.lock();
        let result = edit(&mut jobs);
        self.queued.store(jobs.waiting(), Ordering::Relaxed);
        self.running.store(jobs.running(), Ordering::Relaxed);
        result
    }

    fn lacks_thread(&self, jobs: &Jobs) -> bool {
        self.threads.load(Ordering::Relaxed) < jobs.threads_wanted()
    }

    /// The lane's threads may come to some of them first, and refuse those themselves.
    pub(crate) fn remove_all(&self, owner: ProcessorId) -> impl Iterator<Item = Arc<dyn Job>> {
        std::iter::repeat_with(move || self.edit(|jobs| jobs.remove_owned(owner, REMOVALS_AT_ONCE)))
            .take_while(|removed| !removed.is_empty())
            .flatten()
            .map(|(job, _)| job)
    }

    /// Call it under the lock of the owner's attachment.
    pub(crate) fn set_group(&self, owner: ProcessorId, group: GroupNumber) {
        self.jobs.lock().set_group(owner, group);
    }

    pub(crate) fn running_owners(&self) -> Vec<ProcessorId> {
        let in_lane = self.jobs.lock().running_owners();
        [in_lane, self.extra.running_owners()].concat()
    }

    /// For the shutdown. Taking the lock makes sure that no thread is between its look and its wait.
    pub(crate) fn wake_all(&self) {
        drop(self.jobs.lock());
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
    let (lane, group) = (&shared.blocking, shared.ready.groups.of(owner.index));
    let (id, can_start, lacks_thread) = edit_and_watch(shared, |jobs| {
        let id = jobs.push(owner, group, (job, when_done))?;
        Ok((id, jobs.can_start(), lane.lacks_thread(jobs)))
    })?;
    drop(attachment);
    if can_start {
        lane.arrived.notify_one();
    }
    if lacks_thread {
        // The timer thread starts it: a thread started here could inherit a worker's pinning.
        shared.timers.alarm.ring();
    }
    Ok(reply.for_queued(id))
}

/// Starts as many threads as the jobs need, through `spawn`, which says whether it could.
pub(crate) fn staff(shared: &Shared, mut spawn: impl FnMut() -> bool) {
    let lane = &shared.blocking;
    while lane.queued.load(Ordering::Relaxed) > 0 && lane.lacks_thread(&lane.jobs.lock()) {
        if spawn() {
            lane.threads.fetch_add(1, Ordering::Relaxed);
        } else if lane.threads.load(Ordering::Relaxed) > 0 {
            return;
        } else {
            take_job(shared, |id, job| {
                let refuse = || shared.on_behalf_of(id.owner, || job.refuse(Error::ThreadSpawn));
                shared.reporter.callbacks.watch(REPLY, refuse);
            });
        }
    }
}

/// Gives the next job to `deal_with`, then raises its flag. False if none may start.
fn take_job(shared: &Shared, deal_with: impl FnOnce(JobId, Arc<dyn Job>)) -> bool {
    let (clock, groups) = (&shared.ready.clock, &shared.ready.groups);
    let start = |jobs: &mut Jobs| jobs.start(clock.now(), |group| groups.shares(group));
    let Some((id, (job, when_done))) = edit_and_watch(shared, start) else {
        return false;
    };
    deal_with(id, job);
    let now = clock.now();
    let cost = |since| match clock.is_virtual() {
        true => shares::NOMINAL_COST,
        false => now.saturating_sub(since),
    };
    edit_and_watch(shared, |jobs| jobs.end(id, cost));
    // The owner may have stopped meanwhile.
    let _ = shared.ready.schedule(id.owner, when_done);
    true
}

fn run(handle: &Handle, owner: ProcessorId, job: Arc<dyn Job>) {
    let shared = handle.shared();
    shared.on_behalf_of(owner, || match handle.check(owner) {
        Ok(()) => {
            let handle = handle.clone();
            job.run(&Cancellation { handle, owner });
            shared.blocking.done.fetch_add(1, Ordering::Relaxed);
        }
        Err(refusal) => job.refuse(refusal),
    });
}

/// Runs the next job on this thread. False if none may start.
pub(crate) fn run_job(handle: &Handle) -> bool {
    take_job(handle.shared(), |id, job| {
        nested::holding(id, 1, || run(handle, id.owner, job));
    })
}

/// The life of a thread of the blocking lane.
pub(crate) fn serve(handle: &Handle) {
    let shared = handle.shared();
    nested::adopt_thread(handle);
    loop {
        while run_job(handle) {}
        let mut jobs = shared.blocking.jobs.lock();
        while !jobs.can_start() {
            if shared.is_finished() {
                return;
            }
            jobs = shared.blocking.arrived.wait(jobs);
        }
    }
}
