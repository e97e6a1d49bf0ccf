//! What a run can see and do.

use std::fmt;

use super::clock::Nanos;
use super::worker::WorkerStates;
use super::{Error, Events, Handle, ProcessorId, WorkerState};

/// With quick units of work, the clock is read on one call of `has_budget` in this many.
const MAX_CLOCK_STRIDE: u16 = 16;

/// A run's identity, its budget, and its way to reach other processors.
///
/// Budgets are cooperative: a long run should [`charge`](Self::charge) for its work, ask
/// [`has_budget`](Self::has_budget), and return the flags that it did not finish.
pub struct Context<'a> {
    handle: &'a Handle,
    states: &'a mut WorkerStates,
    worker: usize,
    id: ProcessorId,
    ticks: u32,
    units: u32,
    slice: Slice,
}

/// The time slice. Most runs are over before it matters, so it starts at the second question.
#[derive(Default)]
struct Slice {
    started: Option<Nanos>,
    questions: u16,
    stride: u16,
}

impl<'a> Context<'a> {
    #[inline]
    pub(crate) fn new(
        handle: &'a Handle,
        states: &'a mut WorkerStates,
        worker: usize,
        id: ProcessorId,
        ticks: u32,
    ) -> Self {
        let units = handle.shared().config.run_budget;
        Self {
            handle,
            states,
            worker,
            id,
            ticks,
            units,
            slice: Slice {
                stride: 2,
                ..Slice::default()
            },
        }
    }

    pub(crate) fn renew_budget(&mut self) {
        self.units = self.handle.shared().config.run_budget;
        self.slice = Slice {
            stride: 2,
            ..Slice::default()
        };
    }

    /// The running processor.
    #[inline]
    pub fn id(&self) -> ProcessorId {
        self.id
    }

    /// The worker that this run is on, from zero. The next run may be on another.
    #[inline]
    pub fn worker(&self) -> usize {
        self.worker
    }

    /// The scheduler. Every call on it is safe inside a run.
    #[inline]
    pub fn handle(&self) -> &'a Handle {
        self.handle
    }

    /// Like [`Handle::schedule`], but faster: the processor is queued on this worker.
    ///
    /// # Errors
    ///
    /// As [`Handle::schedule`].
    #[inline]
    pub fn schedule(&self, id: ProcessorId, events: Events) -> Result<(), Error> {
        self.handle
            .shared()
            .ready
            .schedule(id, events, Some(self.worker))
    }

    /// How many tick periods this run's [`Events::TICK`] stands for, up to 63.
    ///
    /// Only the scheduler's own ticks count: a `TICK` that was scheduled or returned adds none.
    #[inline]
    pub fn ticks(&self) -> u32 {
        self.ticks
    }

    /// Takes units of work off the budget.
    #[inline]
    pub fn charge(&mut self, units: u32) {
        self.units = self.units.saturating_sub(units);
    }

    /// The units left. Zero too once [`has_budget`](Self::has_budget) has found the time up.
    #[inline]
    pub fn remaining(&self) -> u32 {
        self.units
    }

    /// Whether both units and time are left.
    ///
    /// To keep clock reads rare, the time slice starts at the second call and, while the calls
    /// come fast, is checked at one in sixteen.
    #[inline]
    pub fn has_budget(&mut self) -> bool {
        self.slice.questions += 1;
        if self.slice.questions == self.slice.stride {
            self.check_slice();
        }
        self.units > 0
    }

    fn check_slice(&mut self) {
        let shared = self.handle.shared();
        let (now, limit) = (shared.ready.clock.now(), shared.config.time_slice);
        let elapsed = self
            .slice
            .started
            .map(|started| now.saturating_sub(started));
        self.slice.started.get_or_insert(now);
        self.slice.questions = 0;
        self.slice.stride = match elapsed {
            Some(elapsed) if elapsed < limit / 8 => (self.slice.stride * 4).min(MAX_CLOCK_STRIDE),
            _ => 1,
        };
        if elapsed.is_some_and(|elapsed| elapsed >= limit) {
            self.units = 0;
        }
    }

    /// This worker's state of type `S`, if [`Builder::worker_state`](crate::Builder::worker_state)
    /// gave it one.
    pub fn worker_state<S: WorkerState>(&mut self) -> Option<&mut S> {
        self.states.get()
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut context = f.debug_struct("Context");
        context
            .field("id", &self.id)
            .field("worker", &self.worker)
            .field("remaining", &self.units);
        context.finish_non_exhaustive()
    }
}
