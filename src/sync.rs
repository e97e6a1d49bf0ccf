//! Every primitive that a protocol depends on. `loom-tests` compiles this same source with
//! `cfg(turnwheel_loom)`, which swaps them for loom's.

use std::sync::PoisonError;
use std::time::Duration;

#[cfg(turnwheel_loom)]
use {crate::shim::atomic, loom::sync as primitives};
#[cfg(not(turnwheel_loom))]
use {std::sync as primitives, std::sync::atomic};

pub(crate) use atomic::{
    AtomicBool, AtomicPtr, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Ordering, fence,
};
pub(crate) use primitives::MutexGuard;
pub(crate) use std::sync::Arc;

#[cfg(turnwheel_loom)]
pub(crate) use modelled::*;
#[cfg(not(turnwheel_loom))]
pub(crate) use native::*;

/// Picks a size: models need tiny ones to reach growth, overflow and wrap-around.
pub(crate) const fn sized(shipped: u32, modelled: u32) -> u32 {
    if cfg!(turnwheel_loom) {
        modelled
    } else {
        shipped
    }
}

/// A mutex without poisoning: no user code runs under the scheduler's locks.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(primitives::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(primitives::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Condvar(primitives::Condvar);

impl Condvar {
    pub(crate) fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(guard).unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> MutexGuard<'a, T> {
        let result = self.0.wait_timeout(guard, timeout);
        result.unwrap_or_else(PoisonError::into_inner).0
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

#[cfg(not(turnwheel_loom))]
mod native {
    use std::sync::OnceLock;
    use std::thread::{self, Thread};

    /// `std`'s cell with the interface of loom's.
    #[derive(Debug, Default)]
    pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(std::cell::UnsafeCell::new(value))
        }

        #[inline]
        pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
            access(self.0.get())
        }
    }

    /// Puts one thread to sleep. An `unpark` that comes first makes the next `park` return.
    #[derive(Debug, Default)]
    pub(crate) struct Parker(OnceLock<Thread>);

    impl Parker {
        /// Names the calling thread as the one that parks.
        pub(crate) fn adopt(&self) {
            self.0.get_or_init(thread::current);
        }

        pub(crate) fn park(&self) {
            thread::park();
        }

        pub(crate) fn park_timeout(&self, timeout: std::time::Duration) {
            thread::park_timeout(timeout);
        }

        pub(crate) fn unpark(&self) {
            if let Some(thread) = self.0.get() {
                thread.unpark();
            }
        }
    }
}

#[cfg(turnwheel_loom)]
mod modelled {
    use super::{AtomicBool, Condvar, Mutex, Ordering};

    pub(crate) use loom::cell::UnsafeCell;

    /// loom's own `park` differs from the real one, so the token is spelled out.
    #[derive(Debug, Default)]
    pub(crate) struct Parker {
        /// As with the real one, an `unpark` that has not seen the `adopt` does nothing.
        is_adopted: AtomicBool,
        token: Mutex<bool>,
        given: Condvar,
    }

    impl Parker {
        pub(crate) fn adopt(&self) {
            if !self.is_adopted.load(Ordering::Relaxed) {
                self.is_adopted.store(true, Ordering::Relaxed);
            }
        }

        pub(crate) fn park(&self) {
            let mut token = self.token.lock();
            while !*token {
                token = self.given.wait(token);
            }
            *token = false;
        }

        /// A timeout would hide a lost wake-up.
        pub(crate) fn park_timeout(&self, _: std::time::Duration) {
            self.park();
        }

        pub(crate) fn unpark(&self) {
            if self.is_adopted.load(Ordering::Relaxed) {
                *self.token.lock() = true;
                self.given.notify_one();
            }
        }
    }
}
