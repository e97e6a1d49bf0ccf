//! Blocking a thread on a future. Every layer waits through this.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::sync::{Arc, Condvar, Mutex};

/// A flag that one thread waits for and others raise.
#[derive(Debug, Default)]
pub(crate) struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub(crate) fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_all();
    }

    /// Waits for the flag and lowers it. False if the deadline came first.
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> bool {
        let mut raised = self.raised.lock();
        while !*raised {
            raised = match deadline.map(|at| at.saturating_duration_since(Instant::now())) {
                None => self.changed.wait(raised),
                Some(Duration::ZERO) => return false,
                Some(left) => self.changed.wait_timeout(raised, left),
            };
        }
        *raised = false;
        true
    }

    /// The wait loop. Calls `poll` with a waker that raises this flag, until it breaks or the
    /// timeout passes. A poll that continues may name a time at which to poll again unwoken.
    pub(crate) fn drive<T>(
        self: &Arc<Self>,
        timeout: Option<Duration>,
        mut poll: impl FnMut(&mut Context<'_>) -> ControlFlow<T, Option<Instant>>,
    ) -> Option<T> {
        let deadline = deadline(timeout);
        let waker = Waker::from(Arc::clone(self));
        loop {
            // Read before the poll, so that the last poll comes after the deadline.
            let expired = deadline.is_some_and(|at| Instant::now() >= at);
            match poll(&mut Context::from_waker(&waker)) {
                ControlFlow::Break(output) => return Some(output),
                ControlFlow::Continue(_) if expired => return None,
                ControlFlow::Continue(again) => self.wait(again.into_iter().chain(deadline).min()),
            };
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}

/// The deadline for a timeout. One too far off to represent is none.
pub(crate) fn deadline(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

/// Polls `future` on this thread until it is ready. `None` if the timeout passes first.
pub(crate) fn block_on<F: Future>(
    mut future: Pin<&mut F>,
    timeout: Option<Duration>,
) -> Option<F::Output> {
    // Kept, so that a wait allocates nothing. A late wake-up from an earlier one costs only a poll.
    thread_local!(static SPARE: Cell<Option<Arc<Signal>>> = const { Cell::new(None) });
    let signal = SPARE
        .try_with(Cell::take)
        .ok()
        .flatten()
        .unwrap_or_default();
    let output = signal.drive(timeout, |cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => ControlFlow::Break(output),
        Poll::Pending => ControlFlow::Continue(None),
    });
    // loom's locks do not outlive one execution of a model.
    if cfg!(not(turnwheel_loom)) {
        let _ = SPARE.try_with(|spare| spare.set(Some(signal)));
    }
    output
}

#[cfg(feature = "rangefeed")]
pub(crate) use guarded::{CannotBlock, poll_for, poll_until_ready};

/// The waits of the feed layers, whose next event is usually moments away.
#[cfg(feature = "rangefeed")]
mod guarded {
    use std::future::poll_fn;
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};
    use std::thread;
    use std::time::{Duration, Instant};

    /// Waking a thread is a system call, and a worker would pay for it. Under load, the next event
    /// comes sooner than that.
    const YIELDS_BEFORE_SLEEPING: u32 = 4;

    /// The call would have had to wait, on a thread that must not.
    pub(crate) struct CannotBlock;

    /// Polls until ready, or returns `None` after `timeout`.
    pub(crate) fn poll_for<T>(
        can_block: bool,
        timeout: Duration,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Result<Option<T>, CannotBlock> {
        let (mut started, mut waited) = (None, Duration::ZERO);
        for _ in 0..YIELDS_BEFORE_SLEEPING {
            if let Poll::Ready(value) = poll(&mut Context::from_waker(Waker::noop())) {
                return Ok(Some(value));
            }
            waited = started.get_or_insert_with(Instant::now).elapsed();
            if !can_block && !timeout.is_zero() {
                return Err(CannotBlock);
            } else if waited >= timeout {
                return Ok(None);
            }
            thread::yield_now();
        }
        Ok(super::block_on(pin!(poll_fn(poll)), Some(timeout - waited)))
    }

    pub(crate) fn poll_until_ready<T>(
        can_block: bool,
        poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Result<T, CannotBlock> {
        // A timeout too long to represent never passes.
        poll_for(can_block, Duration::MAX, poll)?.ok_or(CannotBlock)
    }
}
