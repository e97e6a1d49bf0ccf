//! What a run can see and do.

use std::fmt;

use super::clock::Nanos;
use super::ready::{Note, Slot, Snapshot};
use super::worker::{Station, WorkerStates};
use super::{Error, Events, Handle, ProcessorId, WorkerState};

/// With quick units of work, the clock is read on one call of `has_budget` in this many.
const MAX_CLOCK_STRIDE: u16 = 16;

/// A run's identity, its budget, and its way to reach other processors.
///
/// Budgets are cooperative: a long run should [`charge`](Self::charge) for its work, ask
/// [`has_budget`](Self::has_budget), and return the flags that it did not finish.
pub struct Context<'a> {
    at: &'a Station<'a>,
    states: &'a mut WorkerStates,
    slot: &'a Slot,
    taken: Snapshot,
    index: u32,
    units: u32,
    slice: Slice,
}

/// The time slice. Most runs are over before it matters, so it starts at the fourth question.
struct Slice {
    /// Means nothing while `stride` is zero.
    started: Nanos,
    questions_left: u16,
    stride: u16,
}

impl Slice {
    const FRESH: Self = Self {
        started: 0,
        questions_left: 4,
        stride: 0,
    };
}

impl<'a> Context<'a> {
    #[inline]
    pub(crate) fn new(
        at: &'a Station<'a>,
        states: &'a mut WorkerStates,
        slot: &'a Slot,
        index: u32,
        taken: Snapshot,
    ) -> Self {
        let units = at.shared.config.run_budget;
        Self {
            at,
            states,
            slot,
            taken,
            index,
            units,
            slice: Slice::FRESH,
        }
    }

    pub(crate) fn renew_budget(&mut self) {
        self.units = self.at.shared.config.run_budget;
        self.slice = Slice::FRESH;
    }

    /// The running processor.
    #[inline]
    pub fn id(&self) -> ProcessorId {
        self.at.shared.ready.id(self.index, self.taken.generation())
    }

    /// The worker that this run is on, from zero. The next run may be on another.
    #[inline]
    pub fn worker(&self) -> usize {
        self.at.seat.index
    }

    /// The scheduler. Every call on it is safe inside a run.
    #[inline]
    pub fn handle(&self) -> &'a Handle {
        self.at.handle
    }

    /// Like [`Handle::schedule`], but faster: the processor is queued on this worker.
    ///
    /// # Errors
    ///
    /// As [`Handle::schedule`].
    #[inline]
    pub fn schedule(&self, id: ProcessorId, events: Events) -> Result<(), Error> {
        self.slot.set_note(Note::Woke(id.index));
        self.at.seat.schedule(id, events)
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

    /// Whether both units and time are left.
    ///
    /// To keep clock reads rare, the time slice starts at the fourth call and, while the calls
    /// come fast, is checked at one in sixteen.
    #[inline]
    pub fn has_budget(&mut self) -> bool {
        self.slice.questions_left -= 1;
        if self.slice.questions_left == 0 {
            self.check_slice();
        }
        self.units > 0
    }

    fn check_slice(&mut self) {
        let (now, limit) = (
            self.at.shared.ready.clock.now(),
            self.at.shared.config.time_slice,
        );
        let slice = &mut self.slice;
        if slice.stride == 0 {
            slice.started = now;
        }
        let elapsed = now.saturating_sub(slice.started);
        let is_quick = elapsed < limit / 8;
        slice.stride = if is_quick {
            (slice.stride * 4).clamp(1, MAX_CLOCK_STRIDE)
        } else {
            1
        };
        slice.questions_left = slice.stride;
        if elapsed >= limit {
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
            .field("id", &self.id())
            .field("worker", &self.worker())
            .field("remaining", &self.units);
        context.finish_non_exhaustive()
    }
}
