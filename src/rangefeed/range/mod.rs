//! What one range's host, processor, jobs and subscribers share.

mod admission;
mod change;
mod entry;
pub(crate) mod inbox;
mod registrations;
mod state;
mod sync_point;

pub(crate) use admission::admit;
pub(crate) use change::{Change, Write};
pub(crate) use entry::{Disconnect, Entry};
pub(crate) use inbox::{Done, Next, Stage};
pub(crate) use registrations::DepartureHook;
pub(crate) use state::{Limits, Range};
pub use sync_point::SyncPoint;
