//! The name of a processor.

use std::fmt;

/// Names one processor of one scheduler, for good.
///
/// An ID keeps nothing alive. Once its processor has stopped, or with another scheduler, it
/// gets an [`Error`](crate::Error) and never reaches a stranger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessorId {
    pub(crate) index: u32,
    /// Tells the occupants of one slot apart.
    pub(crate) generation: u32,
    pub(crate) scheduler: u32,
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
