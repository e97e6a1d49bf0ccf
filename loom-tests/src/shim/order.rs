//! The single order of `SeqCst` operations, taken to be the order in which loom runs them.
//!
//! A load may not read past a newer write to its location in three cases (C++20, atomics.order):
//!
//! | The newer write was written or read | and the load |
//! |---|---|
//! | by a `SeqCst` access | is `SeqCst` |
//! | by a `SeqCst` access | happens after a later `SeqCst` fence |
//! | before a `SeqCst` fence | is `SeqCst` |
//!
//! The fourth case, a fence on each side, is loom's own. Here "before" and "after" follow program
//! order and the releases and acquires of these atomics, but not locks, spawns, joins or weaker
//! fences. That can fail a sound protocol; it cannot pass a broken one.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Release, SeqCst};

use loom::MAX_THREADS;

/// Names a write. loom's atomic holds this and not the value, so that equal values can be told apart.
pub(super) type WriteId = usize;

/// Counts the operations of one execution.
type Time = u32;
const NEVER: Time = Time::MAX;
const SMALLEST_PAGE: usize = 4096;

/// What happens before some point of a thread.
#[derive(Clone, Copy, Default)]
struct Past {
    threads: [Time; MAX_THREADS],
    last_fence: Time,
}

impl Past {
    fn join(&mut self, other: Past) {
        for (own, other) in self.threads.iter_mut().zip(other.threads) {
            *own = other.max(*own);
        }
        self.last_fence = self.last_fence.max(other.last_fence);
    }
}

struct Write {
    value: u64,
    /// The write before it to the same location.
    previous: Option<WriteId>,
    /// When each thread first wrote or read it.
    seen: [Time; MAX_THREADS],
    /// When a `SeqCst` access first wrote or read it.
    ordered: Time,
    released: Past,
}

/// What one execution of a model has done so far.
#[derive(Default)]
pub(super) struct History {
    now: Time,
    writes: Vec<Write>,
    threads: Vec<Past>,
    /// Pages of the threads' stacks, and whose they are.
    stacks: Vec<(usize, usize)>,
    /// All that happens before any `SeqCst` fence.
    fenced: Past,
    stale_reads_left: u32,
}

thread_local! {
    // loom runs all of a model's threads on the test's own.
    static HISTORY: RefCell<History> = RefCell::default();
    static EXPLORING: Cell<bool> = const { Cell::new(true) };
}

loom::thread_local! {
    static THREAD: usize = with_history(History::add_thread);
}

/// Comes first in each execution.
pub fn begin_execution() {
    EXPLORING.set(true);
    with_history(|history| {
        history.writes.clear();
        history.threads.clear();
        history.stacks.clear();
        (history.now, history.fenced) = (0, Past::default());
        history.stale_reads_left = u32::MAX;
    });
}

/// Lets only this many more loads of the execution miss the newest write. Whole workers read the
/// same words again and again, and would multiply the choices without finding anything new.
pub fn limit_stale_reads(limit: u32) {
    static CHOSEN: LazyLock<Option<u32>> =
        LazyLock::new(|| std::env::var("TURNWHEEL_STALE_READS").ok()?.parse().ok());
    with_history(|history| history.stale_reads_left = CHOSEN.unwrap_or(limit));
}

/// Runs a model's set-up in one interleaving only.
pub fn unexplored<R>(set_up: impl FnOnce() -> R) -> R {
    begin_set_up();
    let result = set_up();
    end_set_up();
    result
}

/// As `unexplored`, for a set-up that another thread ends.
#[allow(clippy::disallowed_methods)]
pub fn begin_set_up() {
    loom::stop_exploring();
    EXPLORING.set(false);
}

pub fn end_set_up() {
    EXPLORING.set(true);
    loom::explore();
}

/// Gives up on an execution in which loom made a forbidden choice: it runs to its end without
/// branching, and loom comes back for the other choices. It would not come back into a set-up.
pub(super) fn abandon_execution() {
    if EXPLORING.get() {
        loom::skip_branch();
    }
}

/// loom's thread-locals are slow, so it asks once for each page of a stack.
pub(super) fn current_thread() -> usize {
    let local = 0u8;
    let page = (&raw const local).addr() / SMALLEST_PAGE;
    let known = with_history(|history| history.stacks.iter().rfind(|of| of.0 == page).copied());
    known.map(|(_, thread)| thread).unwrap_or_else(|| {
        let thread = THREAD.with(|thread| *thread);
        with_history(|history| history.stacks.push((page, thread)));
        thread
    })
}

/// `access` must not call loom, which may switch threads.
pub(super) fn with_history<R>(access: impl FnOnce(&mut History) -> R) -> R {
    HISTORY.with_borrow_mut(access)
}

impl History {
    fn add_thread(&mut self) -> usize {
        assert!(
            self.threads.len() < MAX_THREADS,
            "run models through `harness::explore`"
        );
        self.threads.push(Past::default());
        self.threads.len() - 1
    }

    /// A write that has not happened yet, or a location's first value.
    pub(super) fn draft(&mut self, value: u64) -> WriteId {
        self.writes.push(Write {
            value,
            previous: None,
            seen: [NEVER; MAX_THREADS],
            ordered: NEVER,
            released: Past::default(),
        });
        self.writes.len() - 1
    }

    pub(super) fn value(&self, write: WriteId) -> u64 {
        self.writes[write].value
    }

    pub(super) fn read(&mut self, thread: usize, write: WriteId, order: Ordering) -> u64 {
        self.touch(thread, write, order);
        if matches!(order, Acquire | AcqRel | SeqCst) {
            self.threads[thread].join(self.writes[write].released);
        }
        self.value(write)
    }

    pub(super) fn write(
        &mut self,
        thread: usize,
        write: WriteId,
        previous: WriteId,
        order: Ordering,
    ) {
        self.touch(thread, write, order);
        self.writes[write].previous = Some(previous);
        if matches!(order, Release | AcqRel | SeqCst) {
            self.writes[write].released.join(self.threads[thread]);
        }
    }

    /// Completes the draft of a read-modify-write, which carries on the release that it read.
    pub(super) fn derive(&mut self, write: WriteId, from: WriteId, value: u64) {
        self.writes[write].value = value;
        self.writes[write].released = self.writes[from].released;
    }

    pub(super) fn fence(&mut self, thread: usize) {
        self.threads[thread].last_fence = self.tick(thread);
        self.fenced.join(self.threads[thread]);
    }

    pub(super) fn allows_stale_reads(&self) -> bool {
        self.stale_reads_left > 0
    }

    pub(super) fn count_stale_read(&mut self) {
        self.stale_reads_left = (self.stale_reads_left).saturating_sub(EXPLORING.get().into());
    }

    /// Whether a load must not return `read`, at a location whose last write is `latest`.
    pub(super) fn forbids(
        &self,
        thread: usize,
        read: WriteId,
        latest: WriteId,
        order: Ordering,
    ) -> bool {
        let is_fenced = |write: &Write| {
            let mut times = write.seen.iter().zip(self.fenced.threads);
            times.any(|(&seen, fenced)| seen <= fenced)
        };
        std::iter::successors(Some(latest), |&write| self.writes[write].previous)
            .take_while(|&write| write != read)
            .map(|write| &self.writes[write])
            .any(|newer| match order {
                SeqCst => newer.ordered != NEVER || is_fenced(newer),
                _ => newer.ordered < self.threads[thread].last_fence,
            })
    }

    fn tick(&mut self, thread: usize) -> Time {
        self.now += 1;
        self.threads[thread].threads[thread] = self.now;
        self.now
    }

    fn touch(&mut self, thread: usize, write: WriteId, order: Ordering) {
        let now = self.tick(thread);
        let write = &mut self.writes[write];
        write.seen[thread] = write.seen[thread].min(now);
        if order == SeqCst {
            write.ordered = write.ordered.min(now);
        }
    }
}
