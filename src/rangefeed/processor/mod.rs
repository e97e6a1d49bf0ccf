//! The state machine that the scheduler runs for each range.

mod closing;
mod fanout;
pub(super) mod index;
mod jobs;
mod pacing;
pub(super) mod resolved;
mod routes;
mod run;
mod state;

pub(crate) use jobs::scan_intents;
pub(crate) use state::RangeProcessor;
pub use state::Status;
