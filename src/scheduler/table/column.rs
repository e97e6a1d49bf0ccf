//! What only some processors have, kept out of their slots.

use crate::scheduler::raw::OnceBox;

/// A fixed-length array whose pages of `PAGE` items are allocated on first use, without a lock.
pub(crate) struct Column<T, const PAGE: usize>(Box<[OnceBox<[T; PAGE]>]>);

impl<T: Default, const PAGE: usize> Column<T, PAGE> {
    pub(crate) fn new(len: usize) -> Self {
        let pages = 0..len.div_ceil(PAGE);
        Self(pages.map(|_| OnceBox::default()).collect())
    }

    /// `None` if nothing on its page has been touched.
    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        Some(&self.0.get(index / PAGE)?.get()?[index % PAGE])
    }

    /// `index` must be below the length.
    #[inline]
    pub(crate) fn touch(&self, index: usize) -> &T {
        let page = || Box::new(std::array::from_fn(|_| T::default()));
        &self.0[index / PAGE].get_or_init(page)[index % PAGE]
    }
}
