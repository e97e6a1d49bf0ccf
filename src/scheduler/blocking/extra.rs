//! Threads beside the lane, for the library's own calls of host code that may hang for long.
//!
//! They are a scheduler's threads like any other: unpinned, with the host's hooks, and awaited by
//! the shutdown. Whoever asks for them limits their number.
#![cfg_attr(not(feature = "rangefeed"), allow(dead_code))]

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::scheduler::{Handle, ProcessorId};

/// The life of one thread. It must own nothing of the host's, as the timer thread may drop it.
pub(crate) type Body = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct ExtraThreads(Mutex<State>);

#[derive(Default)]
struct State {
    wanted: VecDeque<Body>,
    running_owners: Vec<ProcessorId>,
}

impl ExtraThreads {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn next_wanted(&self) -> Option<Body> {
        self.lock().wanted.pop_front()
    }

    pub(super) fn running_owners(&self) -> Vec<ProcessorId> {
        self.lock().running_owners.clone()
    }
}

impl Handle {
    /// The most threads of the blocking lane. `None` in step mode, which has no threads at all.
    pub(crate) fn lane_threads(&self) -> Option<usize> {
        let shared = self.shared();
        (!shared.ready.clock.is_virtual()).then_some(shared.config.blocking_threads)
    }

    /// Runs `body` on a new thread, or drops it if the OS refuses one. Not for step mode.
    pub(crate) fn spawn_extra_thread(&self, body: Body) {
        let shared = self.shared();
        shared.blocking.extra.lock().wanted.push_back(body);
        shared.timers.alarm.ring();
    }

    /// Calls `job` here. As in the lane, its panic is reported and a late shutdown names `owner`.
    pub(crate) fn run_as_job_of(&self, owner: ProcessorId, job: impl FnOnce()) {
        let (shared, extra) = (self.shared(), &self.shared().blocking.extra);
        extra.lock().running_owners.push(owner);
        shared.on_behalf_of(owner, job);
        let owners = &mut extra.lock().running_owners;
        if let Some(place) = owners.iter().position(|it| *it == owner) {
            owners.swap_remove(place);
        }
    }
}
