//! Reading a registration's history, and the store-wide limit on doing so.

mod deletions;
mod ledger;
mod permit;
mod scan;

pub(crate) use permit::Permits;
pub use permit::{CatchUpPermit, PermitRequest};
pub(crate) use scan::Scan;

/// A catch-up scan and its permit. The snapshot is dropped first.
pub(crate) struct OpenScan {
    pub scan: Scan,
    pub _permit: CatchUpPermit,
}
