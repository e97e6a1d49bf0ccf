//! Blocking a thread on a future. Every layer waits through this.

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
    let deadline = deadline(timeout);
    let signal = Arc::new(Signal::default());
    let waker = Waker::from(Arc::clone(&signal));
    loop {
        // Read before the poll, so that the last poll comes after the deadline.
        let expired = deadline.is_some_and(|at| Instant::now() >= at);
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        if expired {
            return None;
        }
        signal.wait(deadline);
    }
}
