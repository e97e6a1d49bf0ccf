//! Follows spans across many ranges, through splits, merges and overflows, with nothing lost.
//!
//! The host implements [`Source`]. A [`Client`] opens one stream for each range, reopens those
//! that end, and keeps a [`Frontier`]. Poll it yourself, or hand [`Callbacks`] to
//! [`Builder::spawn`] and let a thread do so. A [`Scan`] reads live rows at one timestamp.
//!
//! The manual is `docs/feed.md`.

mod backoff;
mod callbacks;
mod client;
mod error;
mod frontier;
mod opening;
mod replica;
pub(crate) mod running;
mod scan;
mod source;

pub use backoff::Backoff;
pub use callbacks::{Callbacks, Change};
#[cfg(feature = "changefeed")]
pub(crate) use client::Values;
pub use client::{Builder, Client, Item};
pub use error::Error;
pub use frontier::Frontier;
pub use replica::{Replica, Storage, WriteContext};
pub use running::Running;
#[cfg(feature = "changefeed")]
pub(crate) use scan::DEFAULT_PAGE_BYTES;
pub use scan::{Scan, ScanStep};
pub use source::{EventStream, Row, ScanPage, ScanRequest, Source, StreamRequest};
