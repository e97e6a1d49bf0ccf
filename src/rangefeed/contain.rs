//! Keeps a panic in user code from harming anyone else.

use std::panic::{self, AssertUnwindSafe};
use std::task::Waker;

/// One consumer's broken waker must not fail the processor, or cost its siblings their wake-ups.
#[inline]
pub(crate) fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        let _ = panic::catch_unwind(|| waker.wake());
    }
}

/// Drops what may hold a snapshot or payloads, where a panic would cost others their wake-ups.
pub(crate) fn drop_contained<T>(value: T) {
    let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(value)));
}

/// Calls its function when dropped, unless defused. It cleans up after a panic in user code
/// without hiding the panic from the scheduler's reports.
pub(crate) struct Guard<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Guard<F> {
    pub(crate) fn new(on_drop: F) -> Self {
        Self(Some(on_drop))
    }

    pub(crate) fn defuse(mut self) {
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
