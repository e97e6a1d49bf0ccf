//! Periodic ticks. The period is cut into phases, and a processor's index picks its phase, so
//! that ticks are spread out and cost one wake-up per phase, however many processors there are.

use std::collections::BTreeSet;

use crate::scheduler::ProcessorId;
use crate::scheduler::clock::Nanos;

const PHASES: u32 = 32;

#[derive(Default)]
struct Phase {
    members: BTreeSet<ProcessorId>,
    /// Means nothing while there are no members.
    due: Nanos,
}

pub(super) struct Ticks {
    period: Nanos,
    phases: Box<[Phase]>,
}

impl Ticks {
    pub(super) fn new(period: Nanos) -> Self {
        Self {
            period,
            phases: (0..PHASES).map(|_| Phase::default()).collect(),
        }
    }

    /// Returns when the processor's first tick is due: within one period of `now`.
    pub(super) fn resume(&mut self, id: ProcessorId, now: Nanos) -> Nanos {
        let number = id.index % PHASES;
        let phase = &mut self.phases[number as usize];
        if phase.members.is_empty() {
            let offset = self.period / Nanos::from(PHASES) * Nanos::from(number);
            let this_period = (now - now % self.period).saturating_add(offset);
            phase.due = this_period.saturating_add(if this_period > now { 0 } else { self.period });
        }
        phase.members.insert(id);
        phase.due
    }

    pub(super) fn pause(&mut self, id: ProcessorId) {
        self.phases[(id.index % PHASES) as usize]
            .members
            .remove(&id);
    }

    pub(super) fn next_due(&self) -> Option<Nanos> {
        self.phases
            .iter()
            .filter(|phase| !phase.members.is_empty())
            .map(|phase| phase.due)
            .min()
    }

    /// The members of each phase that is due, and how many periods they are owed.
    pub(super) fn take_due(&mut self, now: Nanos) -> Vec<(Vec<ProcessorId>, u64)> {
        let due = self
            .phases
            .iter_mut()
            .filter(|phase| !phase.members.is_empty() && phase.due <= now);
        due.map(|phase| {
            let periods = ((now - phase.due) / self.period).saturating_add(1);
            phase.due = phase
                .due
                .saturating_add(periods.saturating_mul(self.period));
            (phase.members.iter().copied().collect(), periods)
        })
        .collect()
    }
}
