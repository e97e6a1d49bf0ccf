//! Which work a spinning worker leaves to the worker that has it.
//!
//! Processors that talk to each other pay for a cache miss or two in each run once they are on two
//! cores, which can make two workers slower than one. So a worker that is making runs keeps a lone
//! processor, and a short queue while its runs are quicker than those misses.

use super::WorkerEnv;
use crate::scheduler::clock::Nanos;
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

    pub(super) fn may_rob(&mut self, env: &WorkerEnv<'_>, victim: usize, idle_for: Nanos) -> bool {
        let (ready, last) = (env.queue.ready, &mut self.sightings[victim]);
        let now = || env.shared.stopwatch.now();
        if last.quick.is_some() && now().abs_diff(last.at) < GRACE {
            self.left = self.left.max(last.quick);
            return false;
        }
        last.quick = None;
        let (left, quick_run) = match (ready.depth(victim), idle_for) {
            _ if ready.is_sweeping(victim) => return true,
            (0, _) => return false,
            (1, _) => (Left::Lone, QUICK_RUN),
            (..=SHORT_QUEUE, ..SETTLING_TIME) => (Left::Queue, SETTLING_RUN),
            (..=SHORT_QUEUE, _) => (Left::Queue, QUICK_RUN),
            _ => return true,
        };
        let (at, runs) = (now(), env.shared.statuses[victim].runs.get());
        let run_time = at.abs_diff(last.at).checked_div(runs - last.runs);
        let quick = run_time.filter(|&time| time < quick_run).map(|_| left);
        *last = Sighting { at, runs, quick };
        let leaves = quick.is_some() || left == Left::Lone && run_time.is_some();
        self.left = self.left.max(leaves.then_some(left));
        !leaves
    }
}
