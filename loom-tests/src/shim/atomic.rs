//! Atomics with the interface of `std`'s. A weak compare-exchange never fails spuriously.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr, BitXor};
pub use std::sync::atomic::Ordering;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::order::{WriteId, abandon_execution, current_thread, with_history};
use super::weaken::at_call_site;

pub type AtomicBool = Atomic<bool>;
pub type AtomicU8 = Atomic<u8>;
pub type AtomicU16 = Atomic<u16>;
pub type AtomicU32 = Atomic<u32>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;
pub type AtomicPtr<T> = Atomic<*mut T>;

/// A compare-exchange that expects this always fails.
const NO_WRITE: WriteId = WriteId::MAX;

#[track_caller]
pub fn fence(order: Ordering) {
    let [order] = at_call_site([order]);
    if order != Relaxed {
        loom::sync::atomic::fence(order);
    }
    if order == SeqCst {
        let thread = current_thread();
        with_history(|history| history.fence(thread));
    }
}

pub struct Atomic<T> {
    modelled: loom::sync::atomic::AtomicUsize,
    /// The last write, kept where loom cannot see.
    latest: std::sync::atomic::AtomicUsize,
    value: PhantomData<fn(T) -> T>,
}

impl<T: Bits> Atomic<T> {
    #[track_caller]
    pub fn new(value: T) -> Self {
        let first = draft(value.to_bits());
        Self {
            modelled: loom::sync::atomic::AtomicUsize::new(first),
            latest: first.into(),
            value: PhantomData,
        }
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> T {
        let [order] = at_call_site([order]);
        self.read(order)
    }

    #[track_caller]
    pub fn store(&self, value: T, order: Ordering) {
        let [order] = at_call_site([order]);
        let write = draft(value.to_bits());
        self.modelled.store(write, order);
        let (thread, previous) = (current_thread(), self.latest.swap(write, Relaxed));
        with_history(|history| history.write(thread, write, previous, order));
    }

    #[track_caller]
    pub fn swap(&self, value: T, order: Ordering) -> T {
        self.modify(order, |_| value)
    }

    #[track_caller]
    pub fn compare_exchange(
        &self,
        current: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        self.exchange(current, new, at_call_site([success, failure]))
    }

    #[track_caller]
    pub fn compare_exchange_weak(
        &self,
        current: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        self.compare_exchange(current, new, success, failure)
    }

    #[track_caller]
    pub fn fetch_update(
        &self,
        set: Ordering,
        fetch: Ordering,
        mut update: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let orders @ [_, fetch] = at_call_site([set, fetch]);
        let mut current = self.read(fetch);
        while let Some(new) = update(current) {
            match self.exchange(current, new, orders) {
                Ok(old) => return Ok(old),
                Err(actual) => current = actual,
            }
        }
        Err(current)
    }

    #[track_caller]
    fn read(&self, order: Ordering) -> T {
        // loom's compare-exchange reads the newest write.
        let newest = || {
            let result = (self.modelled).compare_exchange(NO_WRITE, NO_WRITE, order, order);
            result.unwrap_or_else(|newest| newest)
        };
        let mut read = match with_history(|history| history.allows_stale_reads()) {
            true => self.modelled.load(order),
            false => newest(),
        };
        let (thread, latest) = (current_thread(), self.latest.load(Relaxed));
        if read != latest {
            if with_history(|history| history.forbids(thread, read, latest, order)) {
                abandon_execution();
                read = newest();
            } else {
                with_history(|history| history.count_stale_read());
            }
        }
        T::from_bits(with_history(|history| history.read(thread, read, order)))
    }

    #[track_caller]
    fn modify(&self, order: Ordering, change: impl FnOnce(T) -> T) -> T {
        let [order] = at_call_site([order]);
        let write = draft(0);
        let read = self.modelled.swap(write, order);
        self.record_change(read, write, order, change)
    }

    #[track_caller]
    fn exchange(&self, current: T, new: T, [success, failure]: [Ordering; 2]) -> Result<T, T> {
        let matches = |write| with_history(|history| history.value(write)) == current.to_bits();
        let write = draft(0);
        let mut expected = Some(self.latest.load(Relaxed)).filter(|&latest| matches(latest));
        loop {
            let result = self.modelled.compare_exchange(
                expected.unwrap_or(NO_WRITE),
                write,
                success,
                failure,
            );
            match result {
                Ok(read) => return Ok(self.record_change(read, write, success, |_| new)),
                // Another thread went first, and wrote the value that this one expects.
                Err(read) if matches(read) => {
                    // loom leaves racing stores unordered, and would offer each in turn for ever.
                    if read != self.latest.load(Relaxed) {
                        abandon_execution();
                    }
                    expected = Some(read);
                }
                Err(read) => {
                    let thread = current_thread();
                    let actual = with_history(|history| history.read(thread, read, failure));
                    return Err(T::from_bits(actual));
                }
            }
        }
    }

    /// Returns the old value.
    fn record_change(
        &self,
        read: WriteId,
        write: WriteId,
        order: Ordering,
        change: impl FnOnce(T) -> T,
    ) -> T {
        let (thread, previous) = (current_thread(), self.latest.swap(write, Relaxed));
        with_history(|history| {
            let old = T::from_bits(history.read(thread, read, order));
            history.derive(write, read, change(old).to_bits());
            history.write(thread, write, previous, order);
            old
        })
    }
}

fn draft(value: u64) -> WriteId {
    with_history(|history| history.draft(value))
}

macro_rules! fetch_operations {
    ($($name:ident: $operation:expr;)*) => {
        impl<T: Bits + Ord> Atomic<T> {$(
            #[track_caller]
            pub fn $name(&self, value: T, order: Ordering) -> T {
                self.modify(order, |old| T::from_bits($operation(old.to_bits(), value.to_bits())))
            }
        )*}
    };
}

fetch_operations! {
    fetch_add: u64::wrapping_add;
    fetch_sub: u64::wrapping_sub;
    fetch_and: u64::bitand;
    fetch_nand: nand;
    fetch_or: u64::bitor;
    fetch_xor: u64::bitxor;
    fetch_max: u64::max;
    fetch_min: u64::min;
}

fn nand(left: u64, right: u64) -> u64 {
    !(left & right)
}

impl<T: Bits> Default for Atomic<T> {
    #[track_caller]
    fn default() -> Self {
        Self::new(T::from_bits(0))
    }
}

impl<T> fmt::Debug for Atomic<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Atomic").finish_non_exhaustive()
    }
}

/// A value that fits in a word. `from_bits` drops the bits that the type has no room for.
pub trait Bits: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Bits for $integer {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, usize);

impl Bits for bool {
    fn to_bits(self) -> u64 {
        self.into()
    }

    fn from_bits(bits: u64) -> Self {
        bits & 1 == 1
    }
}

impl<T> Bits for *mut T {
    fn to_bits(self) -> u64 {
        self.expose_provenance() as u64
    }

    fn from_bits(bits: u64) -> Self {
        std::ptr::with_exposed_provenance_mut(bits as usize)
    }
}
