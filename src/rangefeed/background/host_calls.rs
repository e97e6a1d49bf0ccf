//! Runs pushes and departure hooks so that those of stuck ranges hold up nothing else.
//!
//! A push waits for its range's quorum and a hook for its range's lock, and neither can be
//! interrupted. So they get one thread of the blocking lane between them, unless that is its only
//! one. If they queue up, the store asks for extra threads: a few, and more for each call that seems
//! stuck. Those end with the queue.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::ticker::{Job, Ticker};
use crate::ProcessorId;
use crate::rangefeed::contain::{Guard, drop_contained};
use crate::sync::Mutex;

/// After this many nanoseconds, a waiting call is overdue and a running one seems stuck.
const LONG: u64 = 100_000_000;
/// The threads for calls that are not stuck.
const SPARE_THREADS: usize = 16;
const MAX_THREADS: usize = 512;

pub(crate) struct HostCalls {
    ticker: Arc<Ticker>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// At most a push and two hooks for each range.
    waiting: VecDeque<Call>,
    is_in_lane: bool,
    threads: usize,
    /// When each call on those threads began.
    running: Vec<u64>,
    check_is_due: bool,
}

struct Call {
    owner: ProcessorId,
    job: Job,
    since: u64,
}

impl HostCalls {
    pub(crate) fn new(ticker: &Arc<Ticker>) -> Arc<Self> {
        let (ticker, state) = (Arc::clone(ticker), Mutex::default());
        Arc::new(Self { ticker, state })
    }

    /// Runs `job`, unless `owner` stops first.
    pub(crate) fn spawn(self: &Arc<Self>, owner: ProcessorId, job: Job) {
        let since = self.ticker.now();
        let mut state = self.state.lock();
        state.waiting.push_back(Call { owner, job, since });
        let lane_is_free = self.may_use_lane() && !mem::replace(&mut state.is_in_lane, true);
        drop(state);
        match lane_is_free {
            true => self.pass_to_lane(),
            false => self.add_threads(),
        }
        if self.ticker.scheduler.check(self.ticker.id()).is_err() {
            self.forget_waiting();
        }
    }

    /// For a shutdown: the calls own their ranges, and so this queue.
    fn forget_waiting(&self) {
        let waiting = mem::take(&mut self.state.lock().waiting);
        waiting.into_iter().for_each(drop_contained);
    }

    fn may_use_lane(&self) -> bool {
        self.ticker.scheduler.lane_threads() != Some(1)
    }

    /// The oldest call whose owner still runs. `on_none` is called under the lock.
    fn next(&self, on_none: impl FnOnce(&mut State)) -> Option<Call> {
        loop {
            let mut state = self.state.lock();
            let Some(call) = state.waiting.pop_front() else {
                on_none(&mut state);
                return None;
            };
            drop(state);
            if self.ticker.scheduler.check(call.owner).is_ok() {
                return Some(call);
            }
            drop_contained(call);
        }
    }

    fn pass_to_lane(self: &Arc<Self>) {
        let Some(Call { owner, job, .. }) = self.next(|state| state.is_in_lane = false) else {
            return;
        };
        let calls = Arc::clone(self);
        // Also passes the place on if the job panics, or is dropped with its owner.
        let place = Guard::new(move || calls.pass_to_lane());
        let job = move || {
            let _place = place;
            job();
        };
        self.ticker.spawn(owner, Box::new(job));
    }

    /// Adds the threads that are lacking, and looks again for as long as calls wait.
    fn add_threads(self: &Arc<Self>) {
        let scheduler = &self.ticker.scheduler;
        // In step mode, everything has to happen on the stepper's thread.
        if scheduler.lane_threads().is_none() {
            return;
        }
        let now = self.ticker.now();
        let is_long = |since: u64| now.saturating_sub(since) >= LONG;
        let mut state = self.state.lock();
        if state.waiting.is_empty() {
            return;
        }
        let stuck = state.running.iter().filter(|it| is_long(**it)).count();
        let lacking = (SPARE_THREADS + 2 * stuck)
            .min(MAX_THREADS)
            .saturating_sub(state.threads);
        let overdue = state.waiting.iter().take_while(|it| is_long(it.since));
        let is_unserved = !state.is_in_lane && state.threads == 0;
        let added = overdue.take(lacking).count().max(is_unserved.into());
        state.threads += added;
        let needs_check = !mem::replace(&mut state.check_is_due, true);
        drop(state);
        for _ in 0..added {
            let (calls, unstarted) = (Arc::downgrade(self), Arc::downgrade(self));
            let refused = Guard::new(move || {
                if let Some(calls) = unstarted.upgrade() {
                    calls.state.lock().threads -= 1;
                }
            });
            scheduler.spawn_extra_thread(Box::new(move || {
                refused.defuse();
                calls.upgrade().iter().for_each(|calls| calls.serve());
            }));
        }
        if needs_check {
            let (calls, abandoned) = (Arc::downgrade(self), Arc::downgrade(self));
            let on_shutdown = Guard::new(move || {
                abandoned
                    .upgrade()
                    .iter()
                    .for_each(|it| it.forget_waiting());
            });
            self.ticker.check_soon(move || {
                on_shutdown.defuse();
                if let Some(calls) = calls.upgrade() {
                    calls.state.lock().check_is_due = false;
                    calls.add_threads();
                }
            });
        }
    }

    fn serve(&self) {
        while let Some(Call { owner, job, .. }) = self.next(|state| state.threads -= 1) {
            let began = self.ticker.now();
            self.state.lock().running.push(began);
            self.ticker.scheduler.run_as_job_of(owner, job);
            let running = &mut self.state.lock().running;
            if let Some(place) = running.iter().position(|it| *it == began) {
                running.swap_remove(place);
            }
        }
    }
}
