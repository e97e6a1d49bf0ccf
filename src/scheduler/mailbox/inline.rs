//! Room for one small message that is the same size for every message type.
//!
//! Most mailboxes hold one message at a time. Keeping it beside the lock saves an allocation, and a
//! cache miss on each side. An `Option<T>` would do that too, but would make an idle mailbox as large
//! as its message.
//!
//! The one rule: from `new` until `into_inner` or the drop, `storage` holds a valid `T`. It is reached
//! only under the mailbox's lock, so there is no protocol here to model.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};

/// What is left of the mailbox's cache line.
type Storage = MaybeUninit<[u64; 4]>;

pub(super) struct Inline<T> {
    storage: Storage,
    /// Makes this `Send` only if `T` is.
    owns: PhantomData<T>,
}

impl<T> Inline<T> {
    /// Hands the value back if its type does not fit.
    #[inline]
    pub(super) fn new(value: T) -> Result<Self, T> {
        if size_of::<T>() > size_of::<Storage>() || align_of::<T>() > align_of::<Storage>() {
            return Err(value);
        }
        let mut storage = Storage::uninit();
        // SAFETY: the size and alignment were just checked.
        unsafe { storage.as_mut_ptr().cast::<T>().write(value) };
        Ok(Self {
            storage,
            owns: PhantomData,
        })
    }

    #[inline]
    pub(super) fn into_inner(self) -> T {
        // SAFETY: the rule; `ManuallyDrop` keeps the value from being dropped a second time.
        unsafe { ManuallyDrop::new(self).storage.as_ptr().cast::<T>().read() }
    }
}

impl<T> Drop for Inline<T> {
    fn drop(&mut self) {
        // SAFETY: the rule; nothing reads the storage after this.
        unsafe { self.storage.as_mut_ptr().cast::<T>().drop_in_place() };
    }
}
