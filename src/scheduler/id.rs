//! The name of a processor.

use std::fmt;
use std::hash::{Hash, Hasher};

/// Names one processor of one scheduler, for good.
///
/// An ID keeps nothing alive. Once its processor has stopped, or with another scheduler, it
/// gets an [`Error`](crate::Error) and never reaches a stranger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessorId {
    pub(crate) index: u32,
    /// Tells the occupants of one slot apart.
    pub(crate) generation: u32,
    pub(crate) scheduler: u32,
}

/// Leaves the scheduler out: its tag differs between two runs of one seed in step mode.
impl Hash for ProcessorId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.index, self.generation).hash(state);
    }
}

impl fmt::Display for ProcessorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.index, self.generation)
    }
}

impl fmt::Debug for ProcessorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ProcessorId({self})")
    }
}
