//! The queue of the worker that this thread is, for calls that have no `Context` at hand.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;

#[cfg(turnwheel_loom)]
use loom::thread_local;

// **The access rule.** It is null, or points to the queue that a call of `enter` on this thread borrows.
#[cfg(not(turnwheel_loom))]
thread_local!(static CURRENT: Cell<*const ()> = const { Cell::new(ptr::null()) });
#[cfg(turnwheel_loom)]
thread_local!(static CURRENT: Cell<*const ()> = Cell::new(ptr::null()));

use super::LocalQueue;

pub(super) fn enter<R>(queue: &LocalQueue<'_>, body: impl FnOnce() -> R) -> R {
    struct Restore(*const ());
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.with(|current| current.set(self.0));
        }
    }
    let _restore = Restore(CURRENT.with(|current| current.replace(ptr::from_ref(queue).cast())));
    body()
}

#[inline(always)]
pub(crate) fn with<R>(body: impl FnOnce(Option<&LocalQueue<'_>>) -> R) -> R {
    let queue = CURRENT.with(Cell::get).cast::<LocalQueue<'_>>();
    // SAFETY: the access rule; that call outlasts this one. `body` must accept any lifetime, so it
    // cannot keep the reference.
    body(unsafe { queue.as_ref() })
}
