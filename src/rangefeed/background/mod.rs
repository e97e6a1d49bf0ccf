//! The work that no caller drives: ticks, and jobs off the workers.

mod pushes;
mod ticker;

pub(crate) use pushes::Pushes;
pub(crate) use ticker::{Job, Ticker};
