//! Knowing which threads must not wait.

use std::cell::Cell;

/// What the current thread is to the schedulers of this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Outside,
    Worker,
    /// The timer thread, or one of the blocking lane.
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

    pub(crate) fn is_worker() -> bool {
        ROLE.get() == Self::Worker
    }

    pub(crate) fn serves(scheduler: u32) -> bool {
        ROLE.get() == Self::Service { scheduler }
    }
}
