//! Earns a last checkpoint for a stream that is cut off before its catch-up has paid.
//!
//! The opening checkpoint can be at or below the start: the intent scan had not ended, or an old
//! transaction held it back. A retry would then read all the history again. But when R is
//! published, every change at or below it has been offered to the stream. So a stream that goes on
//! listening may claim R, up to just below the oldest change that it lost.

use super::item::Item;
use crate::kv::Timestamp;

/// A processor's resolved timestamp, and how far it can rise with no more being closed.
#[derive(Clone, Copy)]
pub(crate) struct Resolved {
    pub timestamp: Timestamp,
    pub reach: Timestamp,
}

pub(super) struct Salvage {
    resolved: Timestamp,
    limit: Timestamp,
}

impl Salvage {
    pub(super) fn new(resolved: Timestamp) -> Box<Self> {
        let limit = Timestamp::MAX;
        Box::new(Self { resolved, limit })
    }

    pub(super) fn lose(&mut self, timestamp: Timestamp) {
        self.limit = self.limit.min(Timestamp::from_wall(timestamp.prev().wall));
    }

    pub(super) fn lose_item(&mut self, item: &Item) {
        item.events()
            .iter()
            .for_each(|it| self.lose(it.timestamp()));
    }

    pub(super) fn resolve(&mut self, timestamp: Timestamp) {
        self.resolved = self.resolved.max(timestamp);
    }

    pub(super) fn checkpoint(&self) -> Timestamp {
        self.resolved.min(self.limit)
    }

    /// Whether only a higher resolved timestamp is needed to pass `start`.
    pub(super) fn could_pass(&self, start: Timestamp) -> bool {
        self.resolved <= start && start < self.limit
    }
}
