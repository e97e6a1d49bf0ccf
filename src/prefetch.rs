//! Cache hints. They do nothing where the CPU has none.

#![allow(unsafe_code)]
#![cfg_attr(not(feature = "rangefeed"), allow(dead_code))]

/// Starts to fetch the cache line at `address`, to be written. Any address will do.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch never faults and changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Like [`prefetch`], for a line that several cores read.
#[inline(always)]
pub(crate) fn prefetch_shared<T>(address: *const T) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Prefetches the first cache lines at `address`.
#[inline]
pub(crate) fn prefetch_lines<T>(address: *const T, lines: usize) {
    (0..lines).for_each(|line| prefetch(address.wrapping_byte_add(64 * line)));
}

/// Where a buffer was last seen. It is never read, so it may be stale.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hint(usize);

impl Hint {
    #[inline]
    pub(crate) fn new<T>(address: *const T) -> Self {
        Self(address.addr())
    }

    #[inline]
    pub(crate) fn prefetch(self) {
        prefetch_lines(std::ptr::without_provenance::<u8>(self.0), 2);
    }
}
