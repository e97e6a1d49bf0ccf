//! A worker's parts of the scheduler, looked up once.

use std::cell::Cell;

use crate::scheduler::Handle;
use crate::scheduler::clock::Nanos;
use crate::scheduler::observe::Status;
use crate::scheduler::queue::{LocalQueue, ShardOwner};
use crate::scheduler::shared::Shared;

pub(crate) struct WorkerEnv<'a> {
    pub(crate) handle: &'a Handle,
    pub(crate) shared: &'a Shared,
    pub(crate) queue: LocalQueue<'a>,
    pub(crate) status: &'a Status,
    /// From this time on the stopwatch, a run has no budget while foreground work waits.
    pub(super) gives_way_at: Cell<Nanos>,
}

impl<'a> WorkerEnv<'a> {
    pub(super) fn new(handle: &'a Handle, owner: &'a ShardOwner) -> Self {
        let shared = handle.shared();
        Self {
            handle,
            shared,
            queue: LocalQueue::new(&shared.ready, owner),
            status: &shared.statuses[owner.index],
            gives_way_at: Cell::new(Nanos::MAX),
        }
    }

    /// Whether the present run is background work that others are waiting for.
    #[inline(always)]
    pub(crate) fn must_give_way(&self, now: Nanos) -> bool {
        now >= self.gives_way_at.get() && self.queue.is_foreground_waiting()
    }
}
