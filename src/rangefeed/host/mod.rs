//! The host's end: the hub of a store, and the feed of one range.

mod hub;
mod range_builder;
mod rangefeed;

pub use hub::{Hub, HubBuilder};
pub use range_builder::RangeBuilder;
pub use rangefeed::{Rangefeed, Registration};
