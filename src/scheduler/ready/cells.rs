//! The memory of an inbox's ring.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::ops::Deref;
use std::ptr::NonNull;

use crate::sync::AtomicU64;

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
