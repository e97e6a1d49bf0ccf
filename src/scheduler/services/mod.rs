//! What a node needs beyond flags. All of it is behind mutexes and off the path of a plain run.
//!
//! Locks nest in one order: a processor's attachment, then the schedule or the jobs.

mod attachments;
mod by_owner;
mod jobs;
pub(crate) mod reply;
mod requests;
mod schedule;
mod stalls;
mod ticks;

pub(crate) use attachments::Attachments;
pub use jobs::Cancellation;
pub(crate) use jobs::Jobs;
pub use reply::Reply;
pub(crate) use schedule::Schedule;
pub use schedule::Timer;
pub(crate) use stalls::StallWatch;
