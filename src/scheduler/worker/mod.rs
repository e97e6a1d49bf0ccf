//! A worker: it picks a processor, runs it, and searches or sleeps when there is none.
//! Threads and step mode drive the same code.

mod balance;
mod batch;
mod idle;
mod pick;
mod run;
mod status;

use self::balance::Balance;
use self::pick::Picked;
use super::{Events, Handle};

pub use self::batch::WorkerState;
pub(crate) use self::batch::WorkerStates;
pub(crate) use self::status::Status;

pub(crate) struct Worker {
    index: usize,
    states: WorkerStates,
    balance: Balance,
    /// Priority runs in a row.
    priority_streak: u32,
    /// Ordinary turns so far, which alternate in bursts between queue and sweep.
    turns: u32,
    /// The worker has queued work, or stopped searching, and woken no one for it yet.
    owes_wake: bool,
    /// The last idle gap was short enough for spinning to pay.
    spins: bool,
    /// The last answer of `Broadcasts::since`: from, to, and the flags between.
    missed: (u64, u64, Events),
}

impl Worker {
    pub(crate) fn new(index: usize, workers: usize, states: WorkerStates) -> Self {
        Self {
            index,
            states,
            balance: Balance::new(index, workers),
            priority_streak: 0,
            turns: 0,
            owes_wake: false,
            spins: false,
            missed: (0, 0, Events::empty()),
        }
    }

    /// The life of a worker's thread.
    pub(crate) fn work(mut self, handle: &Handle) {
        loop {
            while self.step(handle) {}
            if !self.wait_for_work(handle) {
                return self.finish(handle);
            }
        }
    }

    /// One step in step mode. False if there was nothing to do, not even a hook to call.
    pub(crate) fn simulate(&mut self, handle: &Handle) -> bool {
        self.step(handle)
            || self.steal(handle.shared())
            || self.end_batch(handle)
            || self.before_sleep(handle)
    }

    /// Does one piece of this worker's own work, if it has any.
    #[inline(always)]
    fn step(&mut self, handle: &Handle) -> bool {
        let shared = handle.shared();
        match self.pick(shared) {
            Picked::Turn(turn) => {
                self.pay_wake(shared);
                self.run(handle, turn);
                if !self.states.is_empty() {
                    self.count_in_batch(handle);
                }
            }
            Picked::Progress => {}
            Picked::Nothing => return false,
        }
        self.balance.count_step(shared);
        true
    }
}
