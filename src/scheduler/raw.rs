//! The building blocks that need `unsafe`, each behind a safe interface. They know nothing of scheduling.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{self, NonNull};

use crate::sync::{AtomicPtr, AtomicU64, Ordering};

/// The CPU's own counter, or zero where there is none.
#[inline(always)]
pub(crate) fn cpu_counter() -> u64 {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    return 0;
}

/// Whether the counter keeps one rate through changes of frequency and sleep states.
#[allow(
    unused_unsafe,
    reason = "`__cpuid` is safe only in newer versions of Rust"
)]
pub(crate) fn cpu_counter_is_steady() -> bool {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    {
        const POWER_LEAF: u32 = 0x8000_0007;
        const INVARIANT_TSC: u32 = 1 << 8;
        // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
        let leaf = |number| unsafe { std::arch::x86_64::__cpuid(number) };
        leaf(0x8000_0000).eax >= POWER_LEAF && leaf(POWER_LEAF).edx & INVARIANT_TSC != 0
    }
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    false
}

/// Like `OnceLock<Box<T>>`, but one word wide, lock-free and visible to loom.
///
/// **The access rule.** The pointer is null or comes from a `Box<T>` that lives, unmoved and only
/// shared, until this is dropped.
pub(crate) struct OnceBox<T>(AtomicPtr<T>, PhantomData<std::sync::OnceLock<Box<T>>>);

impl<T> OnceBox<T> {
    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        // SAFETY: the access rule. Acquire pairs with the CAS in `init`, and carries the contents.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    /// # Safety
    ///
    /// It was set, and that happened before.
    #[inline(always)]
    pub(crate) unsafe fn get_unchecked(&self) -> &T {
        // SAFETY: the access rule, and the caller's promise.
        unsafe { &*self.0.load(Ordering::Relaxed) }
    }

    /// Of racing callers, one's value is kept and the others' are dropped.
    #[inline]
    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> Box<T>) -> &T {
        self.get().unwrap_or_else(|| self.init(make))
    }

    #[cold]
    fn init(&self, make: impl FnOnce() -> Box<T>) -> &T {
        let new = Box::into_raw(make());
        let null = ptr::null_mut();
        let result = (self.0).compare_exchange(null, new, Ordering::Release, Ordering::Relaxed);
        if result.is_ok() {
            // SAFETY: the access rule now covers it.
            return unsafe { &*new };
        }
        // SAFETY: it came from a box just now, and no one else has seen it.
        drop(unsafe { Box::from_raw(new) });
        self.get().expect("the CAS failed, so it is set")
    }
}

impl<T> Default for OnceBox<T> {
    fn default() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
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

/// A list that only grows, with `CURSORS` pointers that move along it. No item is freed before
/// the whole, so a reader that has fallen behind is safe. It is how the queues grow.
///
/// **The access rule.** Each cursor points to a link of the list that `_first` owns.
pub(crate) struct Chain<T, const CURSORS: usize> {
    cursors: [AtomicPtr<Link<T>>; CURSORS],
    _first: OnceBox<Link<T>>,
}

struct Link<T> {
    item: T,
    next: OnceBox<Link<T>>,
}

/// An item of a chain, and the cursor that led to it.
pub(crate) struct Place<'a, T> {
    link: &'a Link<T>,
    cursor: &'a AtomicPtr<Link<T>>,
}

impl<T> Link<T> {
    fn boxed(item: T) -> Box<Self> {
        let next = OnceBox::default();
        Box::new(Self { item, next })
    }
}

impl<T, const CURSORS: usize> Chain<T, CURSORS> {
    pub(crate) fn new(item: T) -> Self {
        let first = OnceBox::default();
        let link = ptr::from_ref(first.get_or_init(|| Link::boxed(item))).cast_mut();
        Self {
            cursors: std::array::from_fn(|_| AtomicPtr::new(link)),
            _first: first,
        }
    }

    #[inline(always)]
    pub(crate) fn at(&self, cursor: usize) -> Place<'_, T> {
        let cursor = &self.cursors[cursor];
        // SAFETY: the access rule. Acquire pairs with the Release in `advance`, and carries the item.
        let link = unsafe { &*cursor.load(Ordering::Acquire) };
        Place { link, cursor }
    }
}

impl<'a, T> Place<'a, T> {
    #[inline(always)]
    pub(crate) fn item(&self) -> &'a T {
        &self.link.item
    }

    /// This item and those after it.
    pub(crate) fn onward(&self) -> impl Iterator<Item = &'a T> + use<'a, T> {
        std::iter::successors(Some(self.link), |link| link.next.get()).map(|link| &link.item)
    }

    /// Adds an item after this one, which must be the last.
    pub(crate) fn append(&self, item: T) {
        self.link.next.get_or_init(|| Link::boxed(item));
    }

    /// Goes to the next item, and takes the cursor along unless someone else has moved it.
    #[cold]
    pub(crate) fn advance(self) -> Self {
        let Self { link: old, cursor } = self;
        let link = old.next.get().unwrap_or(old);
        let [from, to] = [old, link].map(|link| ptr::from_ref(link).cast_mut());
        let _ = cursor.compare_exchange(from, to, Ordering::Release, Ordering::Relaxed);
        Self { link, cursor }
    }
}

/// A reference to some part of `whole`, which can be pointed at another part. Unlike a `Cell` of a
/// reference, it leaves the lifetime free to shrink.
///
/// **The access rule.** The pointer comes from a reference that lasts as long as `whole` does.
pub(crate) struct Focus<'a, W, P> {
    whole: &'a W,
    part: Cell<NonNull<P>>,
}

impl<'a, W, P> Focus<'a, W, P> {
    pub(crate) fn new(whole: &'a W, find: impl FnOnce(&W) -> &P) -> Self {
        let part = Cell::new(find(whole).into());
        Self { whole, part }
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> &'a P {
        // SAFETY: the access rule; `find` had to work for every lifetime.
        unsafe { self.part.get().as_ref() }
    }

    /// False, and no change, if `find` finds nothing.
    #[inline]
    pub(crate) fn move_to(&self, find: impl FnOnce(&W) -> Option<&P>) -> bool {
        let part = find(self.whole);
        part.map(|part| self.part.set(part.into())).is_some()
    }
}

/// Zeroed cells whose pages are not resident until they are used. They come from the system's
/// allocator, because others may clear them by hand or back them with huge pages.
///
/// **The access rule.** The pointer is to an allocation of its own length, which this owns.
pub(crate) struct ZeroedCells(NonNull<[AtomicU64]>, Layout);

impl ZeroedCells {
    pub(crate) fn new(count: usize) -> Self {
        let layout = Layout::array::<AtomicU64>(count.max(1))
            .expect("the processor limit keeps rings small");
        // SAFETY: the layout's size is not zero.
        let Some(cells) = NonNull::new(unsafe { System.alloc_zeroed(layout) }) else {
            handle_alloc_error(layout);
        };
        let cells = cells.cast::<AtomicU64>();
        // Only loom's atomics need more than zero bytes.
        #[cfg(turnwheel_loom)]
        for offset in 0..count {
            // SAFETY: the offset is inside the allocation.
            unsafe { cells.add(offset).write(AtomicU64::new(0)) };
        }
        Self(NonNull::slice_from_raw_parts(cells, count), layout)
    }
}

impl Deref for ZeroedCells {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the access rule; zero bytes are a valid `AtomicU64`.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for ZeroedCells {
    fn drop(&mut self) {
        // SAFETY: the access rule; `new` got the block from `System` with this layout.
        unsafe { System.dealloc(self.0.as_ptr().cast(), self.1) }
    }
}

// SAFETY: it owns its atomics as a `Box` would.
unsafe impl Send for ZeroedCells {}
// SAFETY: as above.
unsafe impl Sync for ZeroedCells {}
