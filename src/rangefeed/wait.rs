//! Locking, and the blocking forms of the poll-based calls.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::Error;

/// Unparking a thread is a system call, and a worker would pay for it. Under load, the next event
/// comes sooner than that.
const YIELDS_BEFORE_PARKING: u32 = 4;

/// No user code runs under these locks, so poison never marks a half-made change.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One consumer's broken waker must not fail the processor, or cost its siblings their wake-ups.
#[inline]
pub(super) fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        let _ = panic::catch_unwind(|| waker.wake());
    }
}

/// Drops what may hold a snapshot or payloads, where a panic would cost others their wake-ups.
pub(super) fn drop_contained<T>(value: T) {
    let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(value)));
}

/// Calls its function when dropped, unless defused. It cleans up after a panic in user code
/// without hiding the panic from the scheduler's reports.
pub(super) struct Guard<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Guard<F> {
    pub(super) fn new(on_drop: F) -> Self {
        Self(Some(on_drop))
    }

    pub(super) fn defuse(mut self) {
        self.0 = None;
    }
}

impl<F: FnOnce()> Drop for Guard<F> {
    fn drop(&mut self) {
        if let Some(on_drop) = self.0.take() {
            on_drop();
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn thread_waker() -> Waker {
    fn create() -> Waker {
        Arc::new(Unpark(thread::current())).into()
    }
    thread_local!(static WAKER: Waker = create());
    WAKER.try_with(Waker::clone).unwrap_or_else(|_| create())
}

/// Polls until ready, or returns `None` after `timeout`.
pub(super) fn block_on<T>(
    can_block: bool,
    timeout: Duration,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Result<Option<T>, Error> {
    let unpark = thread_waker();
    let (mut started, mut yields) = (None, 0);
    loop {
        let will_yield = yields < YIELDS_BEFORE_PARKING;
        let waker = if will_yield { Waker::noop() } else { &unpark };
        if let Poll::Ready(value) = poll(&mut Context::from_waker(waker)) {
            return Ok(Some(value));
        }
        let waited = started.get_or_insert_with(Instant::now).elapsed();
        if !can_block && !timeout.is_zero() {
            return Err(Error::WouldDeadlock);
        } else if waited >= timeout {
            return Ok(None);
        } else if will_yield {
            yields += 1;
            thread::yield_now();
        } else if timeout == Duration::MAX {
            thread::park();
        } else {
            thread::park_timeout(timeout - waited);
        }
    }
}

/// Polls until ready.
pub(super) fn block_until_ready<T>(
    can_block: bool,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Result<T, Error> {
    loop {
        if let Some(value) = block_on(can_block, Duration::MAX, &mut poll)? {
            return Ok(value);
        }
    }
}
