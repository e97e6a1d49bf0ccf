//! What concerns all of a node's ranges at once.

mod closing;
mod joining;
mod liveness;
mod monitor;

pub(crate) use self::closing::{CloseRequest, Closer, Closing, HURRY, Position, Promise};
pub(crate) use self::joining::{Standing, Status, take_part};
pub(crate) use self::liveness::Liveness;
pub(crate) use self::monitor::Monitor;
