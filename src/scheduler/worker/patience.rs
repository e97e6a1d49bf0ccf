//! Which work a spinning worker leaves to the worker that has it.
//!
//! Processors that talk to each other pay for a cache miss or two in each run once they are on two
//! cores, which can make two workers slower than one. So a worker that is making runs keeps a lone
//! processor, and a short queue while its runs are quicker than those misses.

use crate::scheduler::clock::Nanos;
use crate::scheduler::shared::Shared;
use crate::sync::sized;

const SHORT_QUEUE: usize = sized(128, 2) as usize;
const QUICK_RUN: Nanos = 250;
/// Runs are slower at first, while they fetch their lines back from the worker that has gone idle.
const SETTLING_TIME: Nanos = 64_000;
const SETTLING_RUN: Nanos = 1_000;
/// Quick runs are left alone for this long at a time: each look slows them, and over a shorter time
/// one interrupt would make them seem slow.
const GRACE: Nanos = sized(32_000, 0) as Nanos;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Left {
    Lone,
    Queue,
}

/// The last time that a worker was seen with a short queue.
#[derive(Clone, Copy, Default)]
struct Sighting {
    at: Nanos,
    runs: u64,
    /// What was left to it, if its runs were quick.
    quick: Option<Left>,
}

pub(super) struct Patience {
    sightings: Box<[Sighting]>,
    /// The most that has been left since this was last taken.
    pub(super) left: Option<Left>,
}

impl Patience {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            sightings: vec![Sighting::default(); workers].into(),
            left: None,
        }
    }

    pub(super) fn may_rob(&mut self, shared: &Shared, victim: usize, idle_for: Nanos) -> bool {
        let (ready, last) = (&shared.ready, &mut self.sightings[victim]);
        let now = || shared.stopwatch.now();
        if last.quick.is_some() && now().abs_diff(last.at) < GRACE {
            self.left = self.left.max(last.quick);
            return false;
        }
        last.quick = None;
        let (left, quick_run) = match (ready.depth(victim), idle_for) {
            _ if ready.is_sweeping(victim) => return true,
            (0, _) => return false,
            (1, _) => (Left::Lone, QUICK_RUN),
            // Quick runs say nothing of a lane that waits for its share.
            (..=SHORT_QUEUE, _) if ready.may_hold_back(victim) => return true,
            (..=SHORT_QUEUE, ..SETTLING_TIME) => (Left::Queue, SETTLING_RUN),
            (..=SHORT_QUEUE, _) => (Left::Queue, QUICK_RUN),
            _ => return true,
        };
        let (at, runs) = (now(), shared.statuses[victim].runs.get());
        let run_time = at.abs_diff(last.at).checked_div(runs - last.runs);
        let quick = run_time.filter(|&time| time < quick_run).map(|_| left);
        *last = Sighting { at, runs, quick };
        let leaves = quick.is_some() || left == Left::Lone && run_time.is_some();
        self.left = self.left.max(leaves.then_some(left));
        !leaves
    }
}

#[cfg(all(test, not(turnwheel_loom)))]
mod tests {
    use super::*;
    use crate::{Context, Events, GroupOptions, ProcessorOptions, Scheduler};

    /// Whether a worker that makes quick runs is robbed of two processors of one group and two of
    /// another, or of the same.
    fn is_robbed(other: Option<GroupOptions>) -> bool {
        let mut stepper = Scheduler::builder().workers(1).build_stepped(0).unwrap();
        let handle = stepper.handle();
        let first = handle.create_group(GroupOptions::new()).unwrap();
        let second = other.map_or(first.clone(), |it| handle.create_group(it).unwrap());
        for group in [&first, &first, &second, &second] {
            let endless = |events: Events, _: &mut Context<'_>| events;
            let id = handle.register_with(ProcessorOptions::new().group(group), endless);
            handle.schedule(id.unwrap(), Events::REQUEST).unwrap();
        }
        assert!(!stepper.run_until_idle(20));
        handle.shared().statuses[0].runs.add(1_000_000);
        Patience::new(1).may_rob(handle.shared(), 0, SETTLING_TIME)
    }

    #[test]
    fn a_quick_queue_is_left_alone_unless_some_of_it_waits_for_its_share() {
        assert!(!is_robbed(None));
        assert!(is_robbed(Some(GroupOptions::new().shares(1))));
        assert!(is_robbed(Some(GroupOptions::new().background(true))));
    }
}
