//! What a run can see and do.

use std::fmt;

use super::clock::Nanos;
use super::table::{Note, SlotRef, Snapshot};
use super::worker::{WorkerEnv, WorkerStates};
use super::{Error, Events, Handle, ProcessorId, WorkerState};

/// A run's identity, its budget, and its way to reach other processors.
///
/// Budgets are cooperative: a long run should [`charge`](Self::charge) for its work, ask
/// [`has_budget`](Self::has_budget), and return the flags that it did not finish.
pub struct Context<'a> {
    env: &'a WorkerEnv<'a>,
    states: &'a mut WorkerStates,
    slot: SlotRef<'a>,
    taken: Snapshot,
    units: u32,
    /// On the stopwatch. Zero until the first question, as most runs ask none.
    slice_began: Nanos,
}

impl<'a> Context<'a> {
    #[inline]
    pub(crate) fn new(
        env: &'a WorkerEnv<'a>,
        states: &'a mut WorkerStates,
        slot: SlotRef<'a>,
        taken: Snapshot,
    ) -> Self {
        Self {
            env,
            states,
            slot,
            taken,
            units: env.shared.config.run_budget,
            slice_began: 0,
        }
    }

    pub(crate) fn renew_budget(&mut self) {
        self.units = self.env.shared.config.run_budget;
        self.slice_began = 0;
    }

    /// The running processor.
    #[inline]
    pub fn id(&self) -> ProcessorId {
        (self.env.shared.ready.table).id(self.slot.index(), self.taken.generation())
    }

    /// The worker that this run is on, from zero. The next run may be on another.
    #[inline]
    pub fn worker(&self) -> usize {
        self.env.queue.index
    }

    /// The scheduler. Every call on it is safe inside a run.
    #[inline]
    pub fn handle(&self) -> &'a Handle {
        self.env.handle
    }

    /// Like [`Handle::schedule`], but faster: the processor is queued on this worker.
    ///
    /// # Errors
    ///
    /// As [`Handle::schedule`].
    #[inline]
    pub fn schedule(&self, id: ProcessorId, events: Events) -> Result<(), Error> {
        self.slot.set_note(Note::Woke(id.index));
        self.env.queue.schedule(id, events)
    }

    /// How many tick periods this run's [`Events::TICK`] stands for, up to 63.
    ///
    /// Only the scheduler's own ticks count: a `TICK` that was scheduled or returned adds none.
    #[inline]
    pub fn ticks(&self) -> u32 {
        self.taken.ticks()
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

    /// Whether both units and time are left. In a [background](crate::GroupOptions::background)
    /// group it is also false as soon as other work waits for this worker.
    ///
    /// The time slice starts at the first call, so a run that asks after each piece of work ends
    /// within two pieces of its slice. A call reads a clock, for some 10 ns on x86-64. In step mode
    /// it counts as a microsecond.
    #[inline]
    pub fn has_budget(&mut self) -> bool {
        let shared = self.env.shared;
        let now = shared.stopwatch.after_work(1);
        if self.slice_began == 0 {
            self.slice_began = now;
        }
        if now.abs_diff(self.slice_began) >= shared.config.time_slice || self.env.must_give_way(now)
        {
            self.units = 0;
        }
        self.units > 0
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
            .field("id", &self.id())
            .field("worker", &self.worker())
            .field("remaining", &self.units);
        context.finish_non_exhaustive()
    }
}
