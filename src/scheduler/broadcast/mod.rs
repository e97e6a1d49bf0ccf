//! Broadcasts, at a cost to the caller that does not depend on the number of processors.
//!
//! A broadcast raises an *epoch* and notes it against each of its flags. A slot remembers the last
//! epoch that it saw, so any run, the last one included, can work out which flags it has missed,
//! and a processor registered later misses none. Workers *sweep* the slots to start those runs,
//! and *visit* the idle ones, which is cheaper than taking their turn.

mod epochs;
mod sweep;
mod visit;

pub(crate) use self::epochs::Epochs;
pub(crate) use self::sweep::{Sweep, Swept};
pub(crate) use self::visit::{Entry, Round, Visit, VisitorKey, Visits};
