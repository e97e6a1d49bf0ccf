//! Knowing which threads must not wait.

use std::cell::Cell;

/// What the current thread is to the schedulers of this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Outside,
    Worker,
    /// The timer thread, the watch thread, or one of the blocking lane.
    Service {
        scheduler: u32,
    },
}

thread_local! {
    static ROLE: Cell<Role> = const { Cell::new(Role::Outside) };
}

impl Role {
    pub(crate) fn assume(self) {
        ROLE.set(self);
    }

    /// Assumes the role until the result is dropped.
    pub(crate) fn borrow(self) -> impl Drop {
        struct Former(Role);

        impl Drop for Former {
            fn drop(&mut self) {
                self.0.assume();
            }
        }

        Former(ROLE.replace(self))
    }

    pub(crate) fn is_worker() -> bool {
        ROLE.get() == Self::Worker
    }

    pub(crate) fn serves(scheduler: u32) -> bool {
        ROLE.get() == Self::Service { scheduler }
    }
}

/// Whether the caller is on a worker of any scheduler, even a stepped one, and so must not wait. It
/// is for code that has no [`Handle`](crate::Handle) to ask [`can_block`](crate::Handle::can_block).
#[cfg_attr(not(feature = "rangefeed"), allow(dead_code))]
pub(crate) fn is_worker_thread() -> bool {
    Role::is_worker()
}
