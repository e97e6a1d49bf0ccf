//! An ordered queue from which all of one processor's entries can be removed quickly.

use std::collections::{BTreeMap, BTreeSet};

use crate::scheduler::ProcessorId;

/// A rank, such as a deadline, and then the order of arrival.
pub(super) type Key = (u64, u64);

pub(super) struct ByOwner<V> {
    entries: BTreeMap<Key, (ProcessorId, V)>,
    owners: BTreeSet<(ProcessorId, Key)>,
    arrivals: u64,
}

impl<V> Default for ByOwner<V> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            owners: BTreeSet::new(),
            arrivals: 0,
        }
    }
}

impl<V> ByOwner<V> {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn first(&self) -> Option<Key> {
        self.entries.keys().next().copied()
    }

    pub(super) fn insert(&mut self, rank: u64, owner: ProcessorId, value: V) -> Key {
        self.arrivals += 1;
        let key = (rank, self.arrivals);
        self.entries.insert(key, (owner, value));
        self.owners.insert((owner, key));
        key
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<(ProcessorId, V)> {
        let (owner, value) = self.entries.remove(&key)?;
        self.owners.remove(&(owner, key));
        Some((owner, value))
    }

    pub(super) fn remove_all(&mut self, owner: ProcessorId) -> Vec<V> {
        let owned = (owner, (0, 0))..=(owner, (u64::MAX, u64::MAX));
        let keys: Vec<Key> = self.owners.range(owned).map(|&(_, key)| key).collect();
        keys.into_iter()
            .filter_map(|key| Some(self.remove(key)?.1))
            .collect()
    }
}
