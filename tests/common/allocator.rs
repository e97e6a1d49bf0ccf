//! Counts allocations. Including it, with `#[path]`, makes it the test binary's allocator.

#![allow(dead_code, reason = "each test binary uses a different part")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub allocations: usize,
    /// Negative for a thread that has freed more than it allocated.
    pub live_bytes: isize,
}

/// For a binary that runs one test at a time.
pub fn of_process() -> Usage {
    Usage {
        allocations: ALLOCATIONS.load(SeqCst),
        live_bytes: LIVE_BYTES.load(SeqCst),
    }
}

/// For step mode, which keeps all the work on the test's own thread.
pub fn of_thread() -> Usage {
    THREAD.get()
}

/// The most that this thread's live bytes grow during `work`. Calls must not nest.
pub fn peak_growth(work: impl FnOnce()) -> isize {
    let start = of_thread().live_bytes;
    THREAD_PEAK.set(start);
    work();
    THREAD_PEAK.get() - start
}

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static THREAD: Cell<Usage> = const { Cell::new(Usage { allocations: 0, live_bytes: 0 }) };
    static THREAD_PEAK: Cell<isize> = const { Cell::new(0) };
}

fn count(allocations: usize, bytes: isize) {
    ALLOCATIONS.fetch_add(allocations, SeqCst);
    LIVE_BYTES.fetch_add(bytes, SeqCst);
    let mut usage = THREAD.get();
    usage.allocations += allocations;
    usage.live_bytes += bytes;
    THREAD.set(usage);
    THREAD_PEAK.set(THREAD_PEAK.get().max(usage.live_bytes));
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes to `System` unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size().cast_signed());
        // SAFETY: the caller's duties are the same as `System`'s.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(0, -layout.size().cast_signed());
        // SAFETY: `pointer` came from `System` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
