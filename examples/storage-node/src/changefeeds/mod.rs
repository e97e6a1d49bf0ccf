//! Changefeeds that outlive a node.
//!
//! A feed's record in the system range names the node that runs it. When that node falls silent,
//! another writes its own name there and resumes from the saved progress. Progress is guarded by
//! the record, so a node that was only slow can save no more.

mod outlets;
mod record;
mod requests;
mod runner;
mod supervisor;

pub(crate) use self::outlets::Destinations;
pub use self::outlets::{NamedUrl, Outlets};
pub(crate) use self::requests::{create, describe, end, list};
pub(crate) use self::supervisor::Supervisor;

const MAX_CHANGEFEEDS: usize = 64;
