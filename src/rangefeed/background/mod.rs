//! The work that no caller drives: ticks, and jobs off the workers.

mod host_calls;
mod ticker;

pub(crate) use host_calls::HostCalls;
pub(crate) use ticker::{Job, Ticker};
