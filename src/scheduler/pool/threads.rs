//! The pool of threads: starting it and shutting it down.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use super::pinning::{Plan, pin_this_thread};
use super::{Builder, timer_thread};
use crate::scheduler::clock::{Nanos, nanos};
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

pub(super) fn spawn(
    handle: &Handle,
    suffix: fmt::Arguments<'_>,
    role: Role,
    body: impl FnOnce(&Handle) + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let name = format!("{}-{suffix}", handle.shared().config.thread_name);
    let handle = handle.clone();
    thread::Builder::new().name(name).spawn(move || {
        role.assume();
        body(&handle);
    })
}

impl Scheduler {
    /// The settings for a new scheduler.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(super) fn start(
        handle: Handle,
        workers: Vec<Worker>,
        plan: &Plan,
    ) -> Result<Self, BuildError> {
        let (alive, ended) = mpsc::sync_channel(0);
        // Built first, so that an error below drops it and so ends the threads started so far.
        let mut pool = Self {
            handle,
            cpus: Vec::new(),
            threads: Vec::new(),
            ended: Mutex::new(ended),
        };
        for (index, worker) in workers.into_iter().enumerate() {
            let cpu = plan.cpu(index);
            let is_pinned = pool.start_worker(index, worker, cpu, alive.clone())?;
            match cpu.filter(|_| !is_pinned) {
                Some(cpu) if plan.is_explicit => return Err(BuildError::CpuUnavailable { cpu }),
                Some(cpu) => pool
                    .handle
                    .shared()
                    .reporter
                    .send(Report::PinningRefused { worker: index, cpu }),
                None => {}
            }
            pool.cpus.push(cpu.filter(|_| is_pinned));
        }
        let role = Role::Service {
            scheduler: pool.handle.shared().ready.table.tag,
        };
        let timers = spawn(&pool.handle, format_args!("timer"), role, move |handle| {
            let _alive = alive;
            timer_thread::keep_time(handle, role);
        });
        pool.threads.push(timers.map_err(BuildError::ThreadSpawn)?);
        Ok(pool)
    }

    /// Says whether the worker is pinned.
    fn start_worker(
        &mut self,
        index: usize,
        worker: Worker,
        cpu: Option<usize>,
        alive: SyncSender<()>,
    ) -> Result<bool, BuildError> {
        let (tell, pinned) = mpsc::sync_channel(1);
        let thread = spawn(
            &self.handle,
            format_args!("{index}"),
            Role::Worker,
            move |handle| {
                let _alive = alive;
                let _ = tell.send(cpu.is_some_and(pin_this_thread));
                drop(tell);
                worker.work(handle);
            },
        );
        self.threads.push(thread.map_err(BuildError::ThreadSpawn)?);
        Ok(pinned.recv().unwrap_or(false))
    }

    /// A handle to this scheduler.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// The CPU that each worker is pinned to, if it is.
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
    /// The timeout passed, and the error names the stragglers; or this thread must not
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
            let stragglers = stragglers(shared);
            return Err(ShutdownError::TimedOut { stragglers });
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
