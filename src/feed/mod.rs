//! Follows spans across many ranges.

mod frontier;

pub use frontier::Frontier;
