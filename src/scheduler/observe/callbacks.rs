//! The host's code that is under way outside any run or job, so that it can be named if it hangs.

use std::fmt;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::scheduler::clock::{Clock, Nanos};
use crate::scheduler::config::Config;
use crate::scheduler::time::Alarm;
use crate::sync::{AtomicUsize, Mutex, Ordering};

const POLLS_PER_THRESHOLD: Nanos = 4;
const SHORTEST_POLL: Nanos = 100_000;

/// Code of yours that the scheduler has called outside any run or job, and that has not returned.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Callback {
    /// What it is, in words, such as `WorkerState::end_batch`.
    pub what: &'static str,
    /// The name of the thread that it holds.
    pub thread: String,
    /// It has lasted at least this long.
    pub elapsed: Duration,
}

impl fmt::Display for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, thread, elapsed) = (self.what, &self.thread, self.elapsed);
        write!(f, "{what} has held thread {thread} for {elapsed:?}")
    }
}

struct Call {
    what: &'static str,
    thread: Thread,
    since: Nanos,
    is_reported: bool,
}

impl Call {
    fn describe(&self, now: Nanos) -> Callback {
        Callback {
            what: self.what,
            thread: self.thread.name().unwrap_or("(unnamed)").to_owned(),
            elapsed: Duration::from_nanos(now.saturating_sub(self.since)),
        }
    }
}

pub(crate) struct Callbacks {
    /// A list for each worker's hooks, which are frequent, and a last one for everything else.
    /// Each thread's calls are in the order in which they nest.
    lists: Box<[CachePadded<Mutex<Vec<Call>>>]>,
    /// The watch thread's. Whoever starts something that may stall rings it.
    pub(crate) alarm: CachePadded<Alarm>,
    /// The threads that the watch thread must outlive. Relaxed: the alarm carries each change.
    threads: AtomicUsize,
    threshold: Option<Nanos>,
    clock: Clock,
}

impl Callbacks {
    pub(crate) fn new(config: &Config, clock: &Clock) -> Self {
        let list = |_| CachePadded::new(Mutex::new(Vec::with_capacity(1)));
        Self {
            lists: (0..=config.workers).map(list).collect(),
            alarm: CachePadded::default(),
            threads: AtomicUsize::new(0),
            threshold: config.stall_threshold,
            clock: match *clock {
                Clock::Real(start) => Clock::Real(start),
                Clock::Virtual(_) => Clock::stepped(),
            },
        }
    }

    /// Calls `user_code`, which must not unwind.
    pub(crate) fn watch<R>(&self, what: &'static str, user_code: impl FnOnce() -> R) -> R {
        self.watch_on(self.lists.len() - 1, what, || {
            self.look_soon();
            user_code()
        })
    }

    /// As `watch`, on a worker. That is awake, so the watch thread is looking already.
    pub(crate) fn watch_on<R>(
        &self,
        worker: usize,
        what: &'static str,
        user_code: impl FnOnce() -> R,
    ) -> R {
        let thread = self.enter(worker, what);
        let result = user_code();
        self.leave(worker, thread);
        result
    }

    fn enter(&self, list: usize, what: &'static str) -> thread::ThreadId {
        let (thread, since) = (thread::current(), self.clock.now());
        let id = thread.id();
        self.lists[list].lock().push(Call {
            what,
            thread,
            since,
            is_reported: false,
        });
        id
    }

    fn leave(&self, list: usize, thread: thread::ThreadId) {
        let mut calls = self.lists[list].lock();
        if let Some(innermost) = calls.iter().rposition(|call| call.thread.id() == thread) {
            calls.remove(innermost);
        }
    }

    /// When the watch thread is to look again, if there is one.
    pub(super) fn next_look(&self) -> Option<Nanos> {
        let interval = (self.threshold? / POLLS_PER_THRESHOLD).max(SHORTEST_POLL);
        Some(self.clock.now().saturating_add(interval))
    }

    /// The watch thread does not poll a pool at rest, so whatever ends the rest must call this.
    pub(crate) fn look_soon(&self) {
        if let Some(time) = self.next_look() {
            self.alarm.ring_by(time);
        }
    }

    pub(crate) fn under_way(&self) -> Vec<Callback> {
        let (now, mut all) = (self.clock.now(), Vec::new());
        for list in &self.lists {
            all.extend(list.lock().iter().map(|call| call.describe(now)));
        }
        all
    }

    /// The calls that have passed the threshold since the last time. Also says whether any other
    /// may yet do so.
    pub(super) fn take_stalled(&self, threshold: Nanos) -> (Vec<Callback>, bool) {
        let (now, mut stalled, mut has_more) = (self.clock.now(), Vec::new(), false);
        for list in &self.lists {
            for call in list.lock().iter_mut().filter(|call| !call.is_reported) {
                call.is_reported = now.saturating_sub(call.since) >= threshold;
                stalled.extend(call.is_reported.then(|| call.describe(now)));
                has_more |= !call.is_reported;
            }
        }
        (stalled, has_more)
    }

    pub(super) fn has_threads(&self) -> bool {
        self.threads.load(Ordering::Relaxed) > 0
    }
}

/// Keeps the watch thread going until one of the pool's threads has ended.
pub(crate) struct WatchedThread {
    callbacks: Arc<Callbacks>,
    ending: Option<thread::ThreadId>,
}

impl WatchedThread {
    pub(crate) fn new(callbacks: &Arc<Callbacks>) -> Self {
        callbacks.threads.fetch_add(1, Ordering::Relaxed);
        Self {
            callbacks: Arc::clone(callbacks),
            ending: None,
        }
    }

    /// Call it on the thread, when only its thread-locals are left. Drop this after them.
    pub(crate) fn begin_ending(&mut self) {
        let list = self.callbacks.lists.len() - 1;
        self.ending = Some(self.callbacks.enter(list, "a thread-local's Drop"));
        self.callbacks.look_soon();
    }
}

impl Drop for WatchedThread {
    fn drop(&mut self) {
        let callbacks = &self.callbacks;
        if let Some(thread) = self.ending {
            callbacks.leave(callbacks.lists.len() - 1, thread);
        }
        callbacks.threads.fetch_sub(1, Ordering::Relaxed);
        callbacks.alarm.ring();
    }
}
