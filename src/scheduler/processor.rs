//! What the scheduler runs.

use std::sync::Arc;

use super::{Context, Events, Group};

/// A small state machine. Closures with the shape of [`run`](Self::run) are processors too.
///
/// ```
/// use turnwheel::{Context, Events, Processor};
///
/// struct Compactor {
///     backlog: Vec<u64>,
/// }
///
/// impl Processor for Compactor {
///     fn run(&mut self, _: Events, cx: &mut Context<'_>) -> Events {
///         while self.backlog.pop().is_some() {
///             cx.charge(1);
///             if !cx.has_budget() {
///                 return Events::QUEUED_DATA; // go to the back, and carry on from there
///             }
///         }
///         Events::empty()
///     }
/// }
/// ```
pub trait Processor: Send + 'static {
    /// Handles `events` and returns the flags left unfinished, which come back in a later run.
    ///
    /// Runs of one processor never overlap, and `events` is never empty. A run should not
    /// block. The one with [`Events::STOPPED`] is the last, whatever it returns.
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events;
}

impl<F> Processor for F
where
    F: FnMut(Events, &mut Context<'_>) -> Events + Send + 'static,
{
    #[inline]
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        self(events, cx)
    }
}

/// How to register a processor. See [`Handle::register_with`](crate::Handle::register_with).
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ProcessorOptions {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) group: Option<Group>,
    pub(crate) priority: bool,
    pub(crate) ticks: bool,
    pub(crate) shard: Option<usize>,
}

impl ProcessorOptions {
    /// An ordinary processor with no name and no ticks.
    pub fn new() -> Self {
        Self::default()
    }

    /// A name for [`Report`](crate::Report)s, profiles, recordings and the listing.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Puts the processor in a group other than the default one.
    pub fn group(mut self, group: &Group) -> Self {
        self.group = Some(group.clone());
        self
    }

    /// Puts the processor in the priority lane, which every worker serves before any group. Ordinary
    /// processors keep at least a fifth of the time.
    pub fn priority(mut self, priority: bool) -> Self {
        self.priority = priority;
        self
    }

    /// Starts with ticks on. See [`Handle::set_ticks`](crate::Handle::set_ticks).
    pub fn ticks(mut self, ticks: bool) -> Self {
        self.ticks = ticks;
        self
    }

    /// Prefers the shard of this worker (the number wraps round) to the next in turn. Other
    /// workers may still run the processor.
    pub fn shard(mut self, worker: usize) -> Self {
        self.shard = Some(worker);
        self
    }
}
