//! A worker: it picks a processor, runs it, and searches or sleeps when there is none.
//! Threads and step mode drive the same code.

mod balance;
mod batch;
mod idle;
mod pick;
mod run;
mod status;

use self::balance::Balance;
use self::pick::{Picked, Turns};
use super::clock::Nanos;
use super::ready::Seat;
use super::shared::Shared;
use super::{Events, Handle};

pub use self::batch::WorkerState;
pub(crate) use self::batch::WorkerStates;
pub(crate) use self::status::Status;

/// A worker's parts of the scheduler, looked up once.
pub(crate) struct Station<'a> {
    pub(crate) handle: &'a Handle,
    pub(crate) shared: &'a Shared,
    pub(crate) seat: Seat<'a>,
    status: &'a Status,
}

/// What a worker must do, before any user code, for work that it has left waiting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Debt {
    None,
    /// It has fenced since, or popped from its own ring, which does as well.
    Wake,
    FenceAndWake,
}

pub(crate) struct Worker {
    index: usize,
    states: WorkerStates,
    balance: Balance,
    debt: Debt,
    turns: Turns,
    /// The worker leaves its inbox alone until then; see `GATHER_TIME`.
    gathers_until: Option<Nanos>,
    /// The last idle gap was short enough for spinning to pay.
    spins: bool,
    /// The last answer of `Broadcasts::since`: from, to, and the flags between.
    missed: (u64, u64, Events),
}

impl Worker {
    /// One for each shard. Each must be driven with the handle that it was made for.
    pub(crate) fn crew(workers: usize, mut states: impl FnMut(usize) -> WorkerStates) -> Vec<Self> {
        let worker = |index| Self {
            index,
            states: states(index),
            balance: Balance::new(index, workers),
            debt: Debt::None,
            turns: Turns::default(),
            gathers_until: None,
            spins: false,
            missed: (0, 0, Events::empty()),
        };
        (0..workers).map(worker).collect()
    }

    #[allow(unsafe_code)]
    fn station<'a>(&mut self, handle: &'a Handle) -> Station<'a> {
        let shared = handle.shared();
        // SAFETY: a shard has one `Worker`, which keeps a station only within one `&mut` call.
        let seat = unsafe { shared.ready.seat(self.index) };
        Station {
            handle,
            shared,
            seat,
            status: &shared.statuses[self.index],
        }
    }

    /// The life of a worker's thread.
    #[inline(never)]
    pub(crate) fn work(mut self, handle: &Handle) {
        let at = self.station(handle);
        loop {
            while self.step(&at, u32::MAX) {}
            if !self.wait_for_work(&at) {
                return self.finish(handle);
            }
        }
    }

    /// One step in step mode. False if there was nothing to do, not even a hook to call.
    pub(crate) fn simulate(&mut self, handle: &Handle) -> bool {
        let at = self.station(handle);
        self.step(&at, 1) || self.steal(&at) || self.end_batch(handle) || self.before_sleep(handle)
    }

    /// Does one piece of this worker's own work, if it has any.
    #[inline(always)]
    fn step(&mut self, at: &Station<'_>, max_runs: u32) -> bool {
        match self.pick(at, max_runs) {
            Picked::Turn(turn) => {
                self.pay_debt(at.shared);
                self.run(at, turn);
                if self.extend_batch(at.shared) {
                    self.end_batch(at.handle);
                }
            }
            Picked::Progress => {}
            Picked::Nothing => return false,
        }
        self.balance.count_step(at.shared);
        true
    }
}
