//! Runs transaction pushes so that those of ranges without a quorum hold up nothing else.
//!
//! A push can block for as long as its range is unavailable, and can't be interrupted. So pushes
//! get one thread of the blocking lane between them. If they queue up behind it, the store starts
//! threads of its own: a few, and more for each push that seems stuck. Those end with the queue.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{mem, thread};

use super::ticker::{Job, Ticker};
use crate::ProcessorId;
use crate::rangefeed::contain::{Guard, drop_contained};
use crate::sync::Mutex;

/// After this many nanoseconds, a waiting push is overdue and a running one seems stuck.
const LONG: u64 = 100_000_000;
/// The threads for pushes that are not stuck.
const SPARE_THREADS: usize = 16;
const MAX_THREADS: usize = 512;

pub(crate) struct Pushes {
    ticker: Arc<Ticker>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// At most one for each range.
    waiting: VecDeque<Push>,
    is_in_lane: bool,
    threads: usize,
    /// When each push on those threads began.
    running: Vec<u64>,
    check_is_due: bool,
}

struct Push {
    owner: ProcessorId,
    job: Job,
    since: u64,
}

impl Pushes {
    pub(crate) fn new(ticker: &Arc<Ticker>) -> Arc<Self> {
        let (ticker, state) = (Arc::clone(ticker), Mutex::default());
        Arc::new(Self { ticker, state })
    }

    /// Runs `job`, unless `owner` stops first.
    pub(crate) fn spawn(self: &Arc<Self>, owner: ProcessorId, job: Job) {
        let since = self.ticker.now();
        let mut state = self.state.lock();
        state.waiting.push_back(Push { owner, job, since });
        let lane_is_free = !mem::replace(&mut state.is_in_lane, true);
        drop(state);
        match lane_is_free {
            true => self.pass_to_lane(),
            false => self.watch(),
        }
    }

    /// The oldest push whose range still runs. `on_none` is called under the lock.
    fn next(&self, on_none: impl FnOnce(&mut State)) -> Option<Push> {
        loop {
            let mut state = self.state.lock();
            let Some(push) = state.waiting.pop_front() else {
                on_none(&mut state);
                return None;
            };
            drop(state);
            if self.ticker.scheduler.check(push.owner).is_ok() {
                return Some(push);
            }
            drop_contained(push);
        }
    }

    fn pass_to_lane(self: &Arc<Self>) {
        let Some(Push { owner, job, .. }) = self.next(|state| state.is_in_lane = false) else {
            return;
        };
        let pushes = Arc::clone(self);
        // Also passes the place on if the job panics, or is dropped with its owner.
        let place = Guard::new(move || pushes.pass_to_lane());
        let job = move || {
            let _place = place;
            job();
        };
        self.ticker.spawn(owner, Box::new(job));
    }

    fn watch(self: &Arc<Self>) {
        if mem::replace(&mut self.state.lock().check_is_due, true) {
            return;
        }
        let pushes = Arc::downgrade(self);
        self.ticker.check_soon(move || {
            if let Some(pushes) = pushes.upgrade() {
                // A thread that a worker started would inherit its pinning.
                let ticker = Arc::clone(&pushes.ticker);
                ticker.spawn(ticker.id(), Box::new(move || pushes.add_threads()));
            }
        });
    }

    fn add_threads(self: Arc<Self>) {
        let now = self.ticker.now();
        let is_long = |since: u64| now.saturating_sub(since) >= LONG;
        let mut state = self.state.lock();
        state.check_is_due = false;
        // In step mode, everything has to happen on the stepper's thread.
        if state.waiting.is_empty() || !self.ticker.scheduler.can_block() {
            return;
        }
        let stuck = state.running.iter().filter(|it| is_long(**it)).count();
        let lacking = (SPARE_THREADS + 2 * stuck)
            .min(MAX_THREADS)
            .saturating_sub(state.threads);
        let overdue = state.waiting.iter().take_while(|it| is_long(it.since));
        let added = overdue.take(lacking).count();
        state.threads += added;
        drop(state);
        for _ in 0..added {
            let pushes = Arc::clone(&self);
            let thread = thread::Builder::new().name("turnwheel-push".to_owned());
            if thread.spawn(move || pushes.serve()).is_err() {
                self.state.lock().threads -= 1;
            }
        }
        self.watch();
    }

    fn serve(&self) {
        while let Some(Push { owner, job, .. }) = self.next(|state| state.threads -= 1) {
            let began = self.ticker.now();
            self.state.lock().running.push(began);
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(job)) {
                // The scheduler reports it, as it does for a push in the lane.
                self.ticker
                    .spawn(owner, Box::new(move || panic::resume_unwind(payload)));
            }
            let running = &mut self.state.lock().running;
            if let Some(place) = running.iter().position(|it| *it == began) {
                running.swap_remove(place);
            }
        }
    }
}
