//! Reading bitmaps.

/// The positions of the bits that are set, lowest first.
#[inline]
pub(crate) fn ones(bits: impl Into<u128>) -> impl Iterator<Item = u32> {
    let mut bits = bits.into();
    std::iter::from_fn(move || {
        let position = (bits != 0).then_some(bits.trailing_zeros());
        bits &= bits.wrapping_sub(1);
        position
    })
}
