//! Updates that wait for the frontier.

use std::collections::btree_map::{BTreeMap, Entry};

use super::{Error, Update};
use crate::kv::{HostError, Timestamp};

pub(super) struct Buffer<U> {
    /// By timestamp, then by arrival.
    updates: BTreeMap<(Timestamp, u64), U>,
    arrivals: u64,
    capacity: usize,
    flushed: Timestamp,
}

impl<U> Buffer<U> {
    pub(super) fn new(capacity: usize, start: Timestamp) -> Self {
        Self {
            updates: BTreeMap::new(),
            arrivals: 0,
            capacity,
            flushed: start,
        }
    }

    /// The frontier of the last flush.
    pub(super) fn flushed(&self) -> Timestamp {
        self.flushed
    }

    pub(super) fn clear(&mut self) {
        self.updates.clear();
    }
}

impl<U: Update> Buffer<U> {
    pub(super) fn add(&mut self, timestamp: Timestamp, update: U) -> Result<(), Error> {
        if timestamp <= self.flushed {
            return Ok(());
        }
        if self.updates.len() >= self.capacity {
            return Err(Error::BufferFull {
                capacity: self.capacity,
                frontier: self.flushed,
            });
        }
        self.updates.insert((timestamp, self.arrivals), update);
        self.arrivals += 1;
        Ok(())
    }

    /// Takes out the updates at or below `frontier`: one for each target, in target order.
    pub(super) fn flush(&mut self, frontier: Timestamp) -> Result<Vec<U>, Error> {
        let mut merged = BTreeMap::new();
        while let Some(oldest) = self.updates.first_entry()
            && oldest.key().0 <= frontier
        {
            let update = oldest.remove();
            match merged.entry(update.target()) {
                Entry::Vacant(slot) => {
                    slot.insert(update);
                }
                Entry::Occupied(mut earlier) => {
                    let outcome = earlier.get_mut().merge(update).map_err(HostError::new);
                    outcome.map_err(|cause| Error::Merge { cause })?;
                }
            }
        }
        self.flushed = frontier;
        Ok(merged.into_values().collect())
    }
}
