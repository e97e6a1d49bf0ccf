//! How a worker that has work of its own notices that another needs help.
//!
//! Twice a millisecond it compares each shard's depth with the runs that its worker has made
//! since the last look, which gives the wait there. It then gives the next interval to the next
//! shard, in rotation, that is its own or has a much longer wait than its own.

use crate::scheduler::clock::Nanos;
use crate::scheduler::shared::Shared;

const LOOK_INTERVAL: Nanos = 500_000;
/// With quick runs, the clock is read at one step in this many.
const MAX_STRIDE: u32 = 128;
/// A worker that has had slow runs keeps to this stride for a while, as its quick ones may be
/// followed by a whole stride of slow ones.
const WARY_STRIDE: u32 = 4;
const SUSPICIOUS_READINGS: u32 = 4;
const WARY_TIME: Nanos = 1_000_000_000;

pub(super) struct Balance {
    own: usize,
    /// The shard to serve first.
    focus: usize,
    /// The last shard whose interval it was.
    rotation: usize,
    steps_left: u32,
    stride: u32,
    last_clock: Nanos,
    last_look: Nanos,
    /// Readings left in which a second slow one shows that the runs are slow, and not the OS.
    suspicion: u32,
    wary_until: Nanos,
    /// Each worker's count of runs at the last look.
    runs: Box<[u64]>,
}

impl Balance {
    pub(super) fn new(own: usize, workers: usize) -> Self {
        Self {
            own,
            focus: own,
            rotation: own,
            steps_left: 1,
            stride: 1,
            last_clock: 0,
            last_look: 0,
            suspicion: 0,
            wary_until: 0,
            runs: vec![0; workers].into(),
        }
    }

    #[inline]
    pub(super) fn focus(&self) -> usize {
        self.focus
    }

    #[inline]
    pub(super) fn is_helping(&self) -> bool {
        self.focus != self.own
    }

    /// Goes back to the worker's own shard.
    pub(super) fn refocus(&mut self) {
        self.focus = self.own;
        self.forget_pace();
    }

    /// Time asleep is not a slow run.
    pub(super) fn resume(&mut self, now: Nanos) {
        self.last_clock = now;
        self.forget_pace();
    }

    /// After a sleep or a change of shard, nothing is known of how long the runs to come will be.
    fn forget_pace(&mut self) {
        (self.steps_left, self.stride) = (2, 2);
    }

    #[inline]
    pub(super) fn count_step(&mut self, shared: &Shared) {
        self.steps_left -= 1;
        if self.steps_left == 0 {
            self.read_clock(shared);
        }
    }

    #[cold]
    fn read_clock(&mut self, shared: &Shared) {
        if self.runs.len() == 1 {
            self.steps_left = u32::MAX;
            return;
        }
        let (now, focus) = (shared.ready.clock.now(), self.focus);
        if now.saturating_sub(self.last_look) >= LOOK_INTERVAL {
            self.last_look = now;
            self.look(shared);
        }
        let is_slow =
            now.saturating_sub(std::mem::replace(&mut self.last_clock, now)) >= LOOK_INTERVAL / 4;
        if is_slow && self.suspicion > 0 {
            self.wary_until = now.saturating_add(WARY_TIME);
        }
        self.suspicion = if is_slow {
            SUSPICIOUS_READINGS
        } else {
            self.suspicion.saturating_sub(1)
        };
        let limit = if now < self.wary_until {
            WARY_STRIDE
        } else {
            MAX_STRIDE
        };
        // Another shard's runs may be far longer than those that set the stride.
        self.stride = if is_slow || self.focus != focus {
            1
        } else {
            (self.stride * 2).min(limit)
        };
        self.steps_left = self.stride;
    }

    fn look(&mut self, shared: &Shared) {
        let workers = self.runs.len();
        let mut load = |worker: usize| {
            let runs = shared.statuses[worker].runs.get();
            let depth = shared.ready.backlog(worker) as u64;
            (
                depth,
                runs - std::mem::replace(&mut self.runs[worker], runs),
            )
        };
        let (own_depth, own_runs) = load(self.own);
        let mut next = None;
        for worker in (1..=workers).map(|offset| (self.rotation + offset) % workers) {
            let has_claim = worker == self.own || {
                let (depth, runs) = load(worker);
                // A wait, in intervals, is depth over runs: above one, and above twice our own.
                depth > runs
                    && depth.saturating_mul(own_runs.max(1)) > (2 * own_depth).saturating_mul(runs)
            };
            next = next.or(has_claim.then_some(worker));
        }
        self.focus = next.unwrap_or(self.own);
        self.rotation = self.focus;
    }
}
