//! A box that is set once and read without a lock.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;

use crate::sync::{AtomicPtr, Ordering};

/// Like `OnceLock<Box<T>>`, but one word wide and visible to loom.
///
/// **The access rule.** The pointer is null or comes from a `Box<T>` that lives, unmoved and only
/// shared, until this is dropped.
pub(crate) struct OnceBox<T>(AtomicPtr<T>, PhantomData<std::sync::OnceLock<Box<T>>>);

impl<T> OnceBox<T> {
    pub(crate) fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        // SAFETY: the access rule. Acquire pairs with the Release in `set`, and carries the contents.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    /// Callers take turns under a lock and set it once; a second value would leak the first.
    pub(crate) fn set(&self, value: Box<T>) {
        self.0.store(Box::into_raw(value), Ordering::Release);
    }
}

impl<T> Drop for OnceBox<T> {
    fn drop(&mut self) {
        let value = self.0.load(Ordering::Relaxed);
        if !value.is_null() {
            // SAFETY: the access rule; `&mut self` shows that no borrow is left.
            drop(unsafe { Box::from_raw(value) });
        }
    }
}
