//! The lock of a mailbox, and of a shard's timers.
//!
//! It is mostly held for a few instructions, once or twice for each message or timer, so what counts
//! is its cost when nobody else wants it: one atomic operation, where a mutex that tracks sleepers
//! takes two. A thread that finds it held spins, then yields, and then looks between naps, so a holder
//! that has lost its CPU gets it back whatever the threads' priorities. It is not fair: a thread that
//! takes it over and over must ask `take_wanted` now and then, and `nap` if so.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use crate::sync::{AtomicBool, Ordering, UnsafeCell};

#[cfg(turnwheel_loom)]
pub(super) use {crate::sync::MutexGuard as LockGuard, modelled::Lock};
#[cfg(not(turnwheel_loom))]
pub(super) use {Guard as LockGuard, SpinLock as Lock};

const SPINS: u32 = 8;

pub(crate) struct SpinLock<T, L = ()> {
    is_held: AtomicBool,
    /// A hint that a waiter has given up spinning.
    is_wanted: std::sync::atomic::AtomicBool,
    /// Read with no lock. It fills what would be padding, which keeps a mailbox to one cache line.
    pub(super) label: L,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder of the lock reaches the value, so it moves between threads and is never shared.
unsafe impl<T: Send, L: Sync> Sync for SpinLock<T, L> {}

// As for a mutex. No code of the user's runs under this lock, so none sees a change half made.
impl<T, L> std::panic::UnwindSafe for SpinLock<T, L> {}
impl<T, L> std::panic::RefUnwindSafe for SpinLock<T, L> {}

impl<T, L> SpinLock<T, L> {
    pub(crate) fn new(label: L, value: T) -> Self {
        Self {
            is_held: AtomicBool::new(false),
            is_wanted: false.into(),
            label,
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T, L> {
        let mut attempts = 0;
        // Acquire pairs with the Release in `drop`: it brings the last holder's writes.
        while (self
            .is_held
            .compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed))
        .is_err()
        {
            attempts = self.wait_until_free(attempts);
        }
        Guard(self, PhantomData)
    }

    #[cold]
    #[inline(never)]
    fn wait_until_free(&self, mut attempts: u32) -> u32 {
        loop {
            if attempts >= SPINS {
                self.is_wanted.store(true, Ordering::Relaxed);
            }
            pause(attempts);
            attempts = attempts.saturating_add(1);
            if !self.is_held.load(Ordering::Relaxed) {
                return attempts;
            }
        }
    }

    /// Whether a waiter has given up its CPU since the last call.
    #[cfg(not(turnwheel_loom))]
    pub(super) fn take_wanted(&self) -> bool {
        self.is_wanted.swap(false, Ordering::Relaxed)
    }
}

/// The longest that a waiter goes without a look.
pub(super) fn nap() {
    std::thread::sleep(std::time::Duration::from_micros(50));
}

#[cfg(not(turnwheel_loom))]
fn pause(attempts: u32) {
    match attempts {
        // Each look takes the cache line from the holder, so they grow rarer.
        0..SPINS => (0..2 << attempts.min(5)).for_each(|_| std::hint::spin_loop()),
        SPINS..16 => std::thread::yield_now(),
        _ => nap(),
    }
}

#[cfg(turnwheel_loom)]
fn pause(_attempts: u32) {
    loom::thread::yield_now();
}

pub(crate) struct Guard<'a, T, L = ()>(&'a SpinLock<T, L>, PhantomData<&'a mut T>);

impl<T, L> Deref for Guard<'_, T, L> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock, and the reference borrows the guard.
        self.0.value.with_mut(|value| unsafe { &*value })
    }
}

impl<T, L> DerefMut for Guard<'_, T, L> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock, and the reference borrows the guard uniquely.
        self.0.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T, L> Drop for Guard<'_, T, L> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_held.store(false, Ordering::Release);
    }
}

/// loom never finishes with two threads that spin at once. So `the_lock_excludes_and_publishes`
/// checks the shipped lock, and the models of what is built on it use one that blocks.
#[cfg(turnwheel_loom)]
mod modelled {
    use crate::sync::{Mutex, MutexGuard};

    pub(crate) struct Lock<T, L = ()> {
        pub(crate) label: L,
        value: Mutex<T>,
    }

    impl<T, L> Lock<T, L> {
        pub(crate) fn new(label: L, value: T) -> Self {
            let value = Mutex::new(value);
            Self { label, value }
        }

        pub(crate) fn take_wanted(&self) -> bool {
            false
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.value.lock()
        }
    }
}
