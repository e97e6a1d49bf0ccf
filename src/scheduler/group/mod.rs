//! Sharing the pool's time among groups.
//!
//! Each group has one *virtual time* for the whole pool, which advances by its run time over its
//! shares. Each worker serves the group with the lowest among those that it has work for, and
//! takes on work from other shards for a group that is owed time (`worker::calls`). So the shares
//! hold however the processors are spread. Background groups have an order of their own.
//!
//! No wake-up depends on a virtual time, so those are relaxed hints that loom does not model.

mod account;
mod fair;
mod handle;
mod table;
#[cfg(feature = "metrics")]
mod waits;

pub(crate) use self::account::Usage;
pub(crate) use self::fair::FairQueue;
pub use self::handle::{Group, GroupOptions};
pub(crate) use self::table::{GROUP_NUMBERS, GroupNumber, Groups};
#[cfg(feature = "metrics")]
pub(crate) use self::waits::Waits;
