//! The bytes that ranges share, and whom to evict when they run out.

mod charge;
mod eviction;
mod pool;

pub(crate) use charge::{ENTRY_OVERHEAD, event_charge, span_charge, sst_charge, value_charge};
pub(crate) use eviction::{Backlog, Evictor, Holder, Holders, Shortage};
pub(crate) use pool::Pool;
