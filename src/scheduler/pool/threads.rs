//! The pool of threads: starting it and shutting it down.

use std::fmt;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;
use std::time::Duration;

use super::pinning::Placement;
use super::spawner::{Spawner, ThreadKind, keep_to_the_end};
use super::{Builder, timer_thread};
use crate::scheduler::clock::{Nanos, nanos};
use crate::scheduler::observe::watch_for_stalls;
use crate::scheduler::role::Role;
use crate::scheduler::shared::Shared;
use crate::scheduler::worker::Worker;
use crate::scheduler::{BuildError, Handle, ProcessorId, Report, ShutdownError};

/// Listing millions would itself break the deadline.
const MAX_STRAGGLERS: usize = 65_536;

/// A pool of workers. It owns the threads; everything else goes through its [`Handle`].
///
/// Dropping it is a [`shutdown`](Self::shutdown).
pub struct Scheduler {
    handle: Handle,
    cpus: Vec<Option<usize>>,
    threads: Vec<JoinHandle<()>>,
    /// Nothing is sent: each thread holds a sender, so this disconnects when the last one ends.
    /// The mutex only makes the scheduler `Sync`.
    ended: Mutex<Receiver<()>>,
}

impl Scheduler {
    /// The settings for a new scheduler.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(super) fn start(
        handle: Handle,
        workers: Vec<Worker>,
        plan: Vec<Placement>,
        spawner: &Spawner,
    ) -> Result<Self, BuildError> {
        let (alive, ended) = mpsc::sync_channel(0);
        // Built first, so that an error below drops it and so ends the threads started so far.
        let mut pool = Self {
            handle,
            cpus: Vec::new(),
            threads: Vec::new(),
            ended: Mutex::new(ended),
        };
        let mut plan = plan.into_iter();
        for (index, worker) in workers.into_iter().enumerate() {
            let (kind, placement) = (ThreadKind::Worker(index), plan.next());
            let cpu = placement.as_ref().map(|placement| placement.cpu);
            let is_explicit = placement.as_ref().is_some_and(|it| it.is_explicit);
            let work = move |handle: &Handle| worker.work(handle);
            let is_pinned = pool.start_thread(spawner, kind, placement, alive.clone(), work)?;
            match cpu.filter(|_| !is_pinned) {
                Some(cpu) if is_explicit => return Err(BuildError::CpuUnavailable { cpu }),
                Some(cpu) => pool
                    .handle
                    .shared()
                    .reporter
                    .send(Report::PinningRefused { worker: index, cpu }),
                None => {}
            }
            pool.cpus.push(cpu.filter(|_| is_pinned));
        }
        let for_lane = spawner.clone();
        let keep_time = move |handle: &Handle| timer_thread::keep_time(handle, &for_lane);
        pool.start_thread(spawner, ThreadKind::Timer, None, alive.clone(), keep_time)?;
        if let Some(threshold) = pool.handle.shared().config.stall_threshold {
            let thread = spawner.spawn_watch(&pool.handle, move |handle| {
                keep_to_the_end(alive);
                watch_for_stalls(handle.shared(), threshold);
            });
            pool.threads.push(thread.map_err(BuildError::ThreadSpawn)?);
        }
        Ok(pool)
    }

    /// Returns once the thread has its name and its place, and says whether it is pinned.
    fn start_thread(
        &mut self,
        spawner: &Spawner,
        kind: ThreadKind,
        placement: Option<Placement>,
        alive: SyncSender<()>,
        body: impl FnOnce(&Handle) + Send + 'static,
    ) -> Result<bool, BuildError> {
        let (tell, pinned) = mpsc::sync_channel(1);
        let prepare = move || {
            let placement = placement.filter(Placement::pin_this_thread);
            let _ = tell.send(placement.is_some());
            keep_to_the_end(alive);
            placement
        };
        let thread = spawner.spawn(&self.handle, kind, prepare, body);
        self.threads.push(thread.map_err(BuildError::ThreadSpawn)?);
        Ok(pinned.recv().unwrap_or(false))
    }

    /// A handle to this scheduler.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// The CPU that each worker was pinned to at the start, if it was.
    pub fn worker_cpus(&self) -> &[Option<usize>] {
        &self.cpus
    }

    /// Refuses new processors, stops and drops every one that there is, and ends every thread.
    ///
    /// It waits for all that, and so for runs and blocking jobs under way. Inside any run, or on
    /// another of this scheduler's threads, it returns at once, and the shutdown goes on in the background.
    pub fn shutdown(self) {}

    /// Like [`shutdown`](Self::shutdown), but waits no longer than `timeout`.
    ///
    /// # Errors
    ///
    /// The timeout passed, and the error names the stragglers and any stuck callback; or this thread must not
    /// wait. Either way the shutdown goes on in the background.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Result<(), ShutdownError> {
        self.end(Some(timeout))
    }

    fn end(&mut self, timeout: Option<Duration>) -> Result<(), ShutdownError> {
        let threads = std::mem::take(&mut self.threads);
        if threads.is_empty() {
            return Ok(());
        }
        let shared = self.handle.shared();
        let clock = &shared.ready.clock;
        let deadline = timeout.map(|timeout| clock.now().saturating_add(nanos(timeout)));
        shared.close(deadline.unwrap_or(Nanos::MAX));
        if Role::is_worker() || Role::serves(shared.ready.table.tag) {
            return Err(ShutdownError::WouldDeadlock);
        }
        if let (Some(deadline), Ok(ended)) = (deadline, self.ended.get_mut())
            && let left = Duration::from_nanos(deadline.saturating_sub(clock.now()))
            && ended.recv_timeout(left) == Err(RecvTimeoutError::Timeout)
        {
            return Err(ShutdownError::TimedOut {
                stragglers: stragglers(shared),
                callbacks: shared.reporter.callbacks.under_way(),
            });
        }
        for thread in threads {
            // The threads contain every panic of user code.
            let _ = thread.join();
        }
        Ok(())
    }
}

fn stragglers(shared: &Shared) -> Vec<ProcessorId> {
    let table = &shared.ready.table;
    let running = (shared.statuses.iter()).filter_map(|status| status.running(table));
    let live = table.occupied().filter(|slot| slot.has_processor());
    let mut stragglers: Vec<_> = running
        .chain(shared.blocking.running_owners())
        .chain(live.map(|slot| table.occupant(slot)).take(MAX_STRAGGLERS))
        .collect();
    stragglers.sort();
    stragglers.dedup();
    stragglers
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        // Without a timeout, the only error says that the shutdown goes on by itself.
        let _ = self.end(None);
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler")
            .field("worker_cpus", &self.cpus)
            .finish_non_exhaustive()
    }
}
