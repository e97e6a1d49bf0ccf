//! Step mode: the real workers' code, driven by the caller from a seed.

use std::fmt;
use std::time::Duration;

use crate::scheduler::clock::Nanos;
use crate::scheduler::role::Role;
use crate::scheduler::worker::Worker;
use crate::scheduler::{Handle, blocking};

/// A scheduler with no threads, for deterministic tests. See
/// [`Builder::build_stepped`](crate::Builder::build_stepped).
///
/// Nothing runs until the caller steps, and the clock moves only in [`advance`](Self::advance).
/// Blocking jobs run as steps, so they must not wait for a processor. Calls that would wait
/// return [`Error::WouldDeadlock`](crate::Error::WouldDeadlock). Dropping it is a shutdown.
///
/// Each run and each [`has_budget`](crate::Context::has_budget) counts as a microsecond for slices,
/// shares and [`Group::cpu_time`](crate::Group::cpu_time). That never moves the clock.
///
/// ```
/// use std::time::Duration;
/// use turnwheel::{Context, Events, Scheduler};
///
/// let mut stepper = Scheduler::builder().workers(3).build_stepped(42)?;
/// let handle = stepper.handle();
/// let id = handle.register(|_: Events, _: &mut Context<'_>| Events::STOPPED)?;
/// handle.schedule_after(id, Events::REQUEST, Duration::from_secs(3600))?;
/// assert!(!stepper.step());
///
/// stepper.advance(Duration::from_secs(3600));
/// assert!(stepper.run_until_idle(100));
/// assert!(handle.check(id).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Stepper {
    handle: Handle,
    workers: Vec<Worker>,
    random: SplitMix64,
    /// For each worker, its steps until the next shuffle. Empty while shuffling is off.
    shuffles_in: Vec<usize>,
}

impl Stepper {
    pub(super) fn new(handle: Handle, workers: Vec<Worker>, seed: u64) -> Self {
        Self {
            handle,
            workers,
            random: SplitMix64(seed),
            shuffles_in: Vec::new(),
        }
    }

    /// A handle to this scheduler.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Lets one worker, the timers or the blocking lane do one thing: at most one run or one job. The seed
    /// decides which. False if none has anything to do.
    pub fn step(&mut self) -> bool {
        let actors = self.workers.len() + 2;
        let first = (self.random.next() % actors as u64) as usize;
        (first..actors).chain(0..first).any(|actor| match actor {
            0 => blocking::run_job(&self.handle),
            // A timer with no delay is due without the clock moving.
            1 => self.fire_timers(),
            _ => self.step_worker(actor - 2),
        })
    }

    fn step_worker(&mut self, index: usize) -> bool {
        let worker = &mut self.workers[index];
        if let Some(steps) = self.shuffles_in.get_mut(index) {
            if *steps == 0 {
                *steps = worker.shuffle(&self.handle, || self.random.next());
            }
            *steps = steps.saturating_sub(1);
        }
        let _role = Role::Worker.borrow();
        worker.simulate(&self.handle)
    }

    /// All at once, so that they are posted in order of time.
    fn fire_timers(&self) -> bool {
        let shared = self.handle.shared();
        shared.timers.fire(&shared.ready, usize::MAX)
    }

    /// Lets the seed also reorder the processors that wait in one queue, within the bound that the
    /// scheduler promises. Off at first: each queue is then in strict order, so that with one worker
    /// every seed gives the same runs.
    pub fn shuffle(&mut self, on: bool) {
        self.shuffles_in = vec![0; if on { self.workers.len() } else { 0 }];
    }

    /// Steps until there is nothing to do, and says whether that came within `max_steps`.
    pub fn run_until_idle(&mut self, max_steps: usize) -> bool {
        (0..max_steps).any(|_| !self.step())
    }

    /// Moves the clock, and posts the ticks and timers that fall due. Runs nothing.
    pub fn advance(&mut self, by: Duration) {
        self.handle.shared().ready.clock.advance(by);
        self.fire_timers();
    }

    /// Stops, runs for the last time and drops every processor.
    pub fn shutdown(self) {}
}

/// Spelled out, because a seed must give the same order in every build.
struct SplitMix64(u64);

impl SplitMix64 {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        self.handle.shared().close(Nanos::MAX);
        // Each processor has one run left. The yield is for another thread that has one in its hands.
        while !self.handle.shared().is_finished() {
            if !self.step() {
                std::thread::yield_now();
            }
        }
        self.handle.shared().refuse_all_waiting_work();
        for worker in self.workers.drain(..) {
            worker.finish(&self.handle);
        }
    }
}

impl fmt::Debug for Stepper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut stepper = f.debug_struct("Stepper");
        stepper
            .field("workers", &self.workers.len())
            .field("now", &self.handle.now())
            .finish_non_exhaustive()
    }
}
