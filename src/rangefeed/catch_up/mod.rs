//! Reading a registration's history, and the store-wide limit on doing so.

mod deletions;
mod ledger;
mod owner;
mod permit;
mod scan;

pub(crate) use owner::Owner;
pub(crate) use permit::Permits;
pub use permit::{CatchUpPermit, PermitRequest};
pub(crate) use scan::Scan;

/// A catch-up scan and its permit. The snapshot is dropped first.
pub(crate) struct OpenScan {
    pub scan: Scan,
    pub _permit: CatchUpPermit,
    /// Without one, its jobs are its range's.
    pub owner: Option<Owner>,
}
