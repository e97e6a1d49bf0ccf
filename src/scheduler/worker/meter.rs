//! Where a worker's time goes.
//!
//! Reading the stopwatch costs as much as a quick run. So it is read after each slow run but only
//! now and then among quick ones, and time is charged a stretch of runs at a time.

use super::WorkerEnv;
use super::credit::{Credits, Spent};
use super::pace::Pace;
use crate::scheduler::clock::Nanos;
use crate::scheduler::group::{GroupNumber, Usage};

/// With readings this far apart, one for each run costs next to nothing.
const SLOW: Nanos = 16_000;

/// A moment in a worker's life.
#[derive(Clone, Copy, Default)]
struct Mark {
    time: Nanos,
    runs: u64,
}

impl Mark {
    /// Moves on to `later`, and returns what lies between.
    fn move_to(&mut self, later: Self) -> Usage {
        let earlier = std::mem::replace(self, later);
        Usage {
            time: later.time.saturating_sub(earlier.time),
            runs: later.runs - earlier.runs,
        }
    }
}

pub(super) struct Meter {
    pub(super) pace: Pace,
    pub(super) credits: Credits,
    /// What the served group's time counts as.
    spent: Spent,
    steps_left: u32,
    stride: u32,
    longest_stride: u32,
    read: Mark,
    charged: Mark,
    looked: Mark,
}

impl Meter {
    pub(super) fn new(pace: Pace) -> Self {
        Self {
            pace,
            credits: Credits::new(pace),
            spent: Spent::Foreground,
            steps_left: 1,
            stride: 1,
            longest_stride: pace.max_stride,
            read: Mark::default(),
            charged: Mark::default(),
            looked: Mark::default(),
        }
    }

    /// The last reading.
    #[inline(always)]
    pub(super) fn now(&self) -> Nanos {
        self.read.time
    }

    #[inline(always)]
    fn read(&mut self, env: &WorkerEnv<'_>) {
        let runs = env.status.runs.get();
        let time = env.shared.stopwatch.after_work(runs - self.read.runs);
        self.read = Mark { time, runs };
    }

    /// Says whether it is time for a look at the other shards.
    #[inline(always)]
    pub(super) fn count_step(&mut self, env: &WorkerEnv<'_>) -> bool {
        self.count_down_to(env, self.steps_left - 1)
    }

    /// The steps until the next reading: at least one.
    #[inline(always)]
    pub(super) fn steps_left(&self) -> u32 {
        self.steps_left
    }

    /// As `count_step`, for any number of them.
    #[inline(always)]
    pub(super) fn count_down_to(&mut self, env: &WorkerEnv<'_>, steps_left: u32) -> bool {
        self.steps_left = steps_left;
        steps_left == 0 && self.end_stride(env)
    }

    #[inline(never)]
    fn end_stride(&mut self, env: &WorkerEnv<'_>) -> bool {
        let before = self.now();
        self.read(env);
        self.stride = match self.now().saturating_sub(before) {
            SLOW.. => 1,
            _ if env.queue.ready.sleep.awake() <= 1 => (self.stride * 2).min(self.pace.lone_stride),
            _ => (self.stride * 2).min(self.longest_stride),
        };
        self.steps_left = self.stride;
        self.is_look_due()
    }

    #[inline(always)]
    pub(super) fn is_look_due(&self) -> bool {
        self.now().abs_diff(self.looked.time) >= self.pace.look_interval
    }

    /// Returns the time and the runs since the last look.
    pub(super) fn begin_look(&mut self, env: &WorkerEnv<'_>) -> Usage {
        self.charge_served(env);
        self.looked.move_to(self.read)
    }

    pub(super) fn set_wary(&mut self, is_wary: bool) {
        self.longest_stride = match is_wary {
            true => self.pace.wary_stride,
            false => self.pace.max_stride,
        };
    }

    /// For when nothing is known of how long the runs to come will be.
    pub(super) fn shorten_stride(&mut self) {
        (self.steps_left, self.stride) = (1, 1);
    }

    /// For a new stretch, after `charge_served`.
    pub(super) fn begin_stretch(&mut self, spent: Spent) {
        self.spent = spent;
        self.shorten_stride();
    }

    /// Charges all runs so far to the group being served.
    pub(super) fn charge_served(&mut self, env: &WorkerEnv<'_>) {
        match env.queue.served() {
            Some(group) => self.charge(env, group, self.spent),
            None => env.status.busy.add(self.charged.move_to(self.read).time),
        }
    }

    /// Charges what came after the last charge.
    pub(super) fn charge(&mut self, env: &WorkerEnv<'_>, group: GroupNumber, spent: Spent) {
        if env.status.runs.get() != self.read.runs {
            self.read(env);
        }
        let (usage, groups) = (self.charged.move_to(self.read), &env.shared.ready.groups);
        if usage.time == 0 && usage.runs == 0 {
            return;
        }
        env.status.busy.add(usage.time);
        groups.account(group).count(env.queue.index, usage);
        let mut fair = env.queue.fair();
        if groups.is_used() && spent != Spent::Priority {
            fair.charge(groups, group, usage.time);
        }
        let is_background_waiting =
            fair.has_listed(true) || env.queue.served().is_some_and(GroupNumber::is_background);
        (self.credits).record(spent, usage.time, is_background_waiting);
    }

    /// Does work that is no group's, and returns how long it took.
    pub(super) fn uncharged(&mut self, env: &WorkerEnv<'_>, work: impl FnOnce()) -> Nanos {
        self.charge_served(env);
        work();
        self.read(env);
        let time = self.charged.move_to(self.read).time;
        env.status.busy.add(time);
        time
    }

    /// Goes on after a time in which the worker was idle.
    pub(super) fn resume(&mut self, env: &WorkerEnv<'_>) {
        self.read(env);
        self.charged = self.read;
        self.shorten_stride();
    }
}
