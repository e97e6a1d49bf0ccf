//! Periodic ticks. The period is cut into phases, and a processor's index picks its phase, so
//! that ticks are spread out and cost one wake-up per phase, however many processors there are.
//! A ticking processor costs one bit.

use std::collections::BTreeMap;

use crate::scheduler::bits::ones;
use crate::scheduler::clock::Nanos;

const PHASES: u32 = 32;
/// The indices that one page of bits covers.
const PAGE: u32 = PHASES * u128::BITS;

#[derive(Clone, Copy, Default)]
struct Phase {
    members: usize,
    /// Means nothing while there are no members.
    due: Nanos,
}

pub(super) struct Ticks {
    period: Nanos,
    phases: [Phase; PHASES as usize],
    /// By first index, the pages that have members: for each phase, which they are.
    pages: BTreeMap<u32, Box<[u128; PHASES as usize]>>,
}

/// An index's page, phase and bit.
fn locate(index: u32) -> (u32, usize, u128) {
    let offset = index % PAGE;
    (
        index - offset,
        (offset % PHASES) as usize,
        1 << (offset / PHASES),
    )
}

impl Ticks {
    pub(super) fn new(period: Nanos) -> Self {
        Self {
            period,
            phases: Default::default(),
            pages: BTreeMap::new(),
        }
    }

    /// Returns when the processor's first tick is due: within one period of `now`.
    pub(super) fn resume(&mut self, index: u32, now: Nanos) -> Nanos {
        let (page, number, bit) = locate(index);
        let (phase, bits) = (
            &mut self.phases[number],
            &mut self.pages.entry(page).or_default()[number],
        );
        if phase.members == 0 {
            let offset = self.period / Nanos::from(PHASES) * number as Nanos;
            let this_period = (now - now % self.period).saturating_add(offset);
            phase.due = this_period.saturating_add(if this_period > now { 0 } else { self.period });
        }
        phase.members += usize::from(*bits & bit == 0);
        *bits |= bit;
        phase.due
    }

    pub(super) fn pause(&mut self, index: u32) {
        let (page, number, bit) = locate(index);
        let Some(bits) = self
            .pages
            .get_mut(&page)
            .filter(|bits| bits[number] & bit != 0)
        else {
            return;
        };
        bits[number] &= !bit;
        self.phases[number].members -= 1;
        if bits.iter().all(|&bits| bits == 0) {
            self.pages.remove(&page);
        }
    }

    pub(super) fn next_due(&self) -> Nanos {
        let phases = self.phases.iter().filter(|phase| phase.members > 0);
        phases.map(|phase| phase.due).min().unwrap_or(Nanos::MAX)
    }

    /// Each phase that is due, and how many periods it is owed.
    pub(super) fn take_due(&mut self, now: Nanos) -> Vec<(u32, u64)> {
        let phases = (0..).zip(&mut self.phases);
        let due = phases.filter(|(_, phase)| phase.members > 0 && phase.due <= now);
        due.map(|(number, phase)| {
            let periods = ((now - phase.due) / self.period).saturating_add(1);
            phase.due = (phase.due).saturating_add(periods.saturating_mul(self.period));
            (number, periods)
        })
        .collect()
    }

    /// For each page from `start` on, the indices of a phase's members, and the next `start`.
    pub(super) fn members(
        &self,
        phase: u32,
        start: u32,
    ) -> impl Iterator<Item = (impl Iterator<Item = u32>, u32)> {
        self.pages.range(start..).map(move |(&page, bits)| {
            let members = ones(bits[phase as usize]).map(move |bit| page + bit * PHASES + phase);
            (members, page + PAGE)
        })
    }
}
