//! The scheduler's parts without its workers, for models that must go deep and stay quick.

use crate::scheduler::broadcast::Epochs;
use crate::scheduler::table::{Departure, Registry, Reserved, Table};
use crate::scheduler::{Context, Error, Events, ProcessorId};

/// A table and who occupies it.
pub struct Slots {
    pub table: Table,
    pub registry: Registry<()>,
    pub epochs: Epochs,
}

impl Slots {
    pub fn new(shards: usize) -> Self {
        Self::with_limit(6, shards)
    }

    pub fn with_limit(limit: usize, shards: usize) -> Self {
        Self {
            table: Table::new(limit, shards),
            registry: Registry::new(limit, shards),
            epochs: Epochs::new(),
        }
    }

    pub fn reserve(&self, shard: usize) -> Result<(Reserved, ProcessorId), Error> {
        self.registry.reserve(&self.table, shard, 0, |_, _| {})
    }

    /// True if that completes a shutdown.
    pub fn release(&self, reserved: Reserved, was_admitted: bool) -> bool {
        let departure = Departure::new(self.table.abandon(reserved), was_admitted);
        (self.registry).release(&self.table, std::iter::once(departure), |_, _| {})
    }

    pub fn idle(&self, shard: usize) -> ProcessorId {
        let (reserved, id) = self.reserve(shard).unwrap();
        start(&self.table, reserved);
        id
    }
}

/// Fills a slot with a processor that holds no memory, so that it need not be retired.
pub fn start(table: &Table, reserved: Reserved) {
    let processor = |_: Events, _: &mut Context<'_>| Events::empty();
    let runnable = table.install(reserved, processor, &table.vtables.number().unwrap());
    let state = runnable.slot().snapshot();
    assert!(runnable.finish(state).is_none());
}
