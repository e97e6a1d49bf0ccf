use std::collections::BTreeMap;

use crate::kv::{Bytes, Timestamp};

/// Writes that take effect together, at one timestamp. The last write to a key wins.
///
/// Pass it to [`MemStore::write`](super::MemStore::write) or
/// [`MemStore::ingest_sst`](super::MemStore::ingest_sst).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Batch {
    pub(super) writes: BTreeMap<Bytes, Option<Bytes>>,
    pub(super) timestamp: Option<Timestamp>,
}

impl Batch {
    /// An empty batch, which will take a new timestamp.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `key` to `value`.
    pub fn put(mut self, key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        self.writes.insert(key.into(), Some(value.into()));
        self
    }

    /// Deletes `key`.
    pub fn delete(mut self, key: impl Into<Bytes>) -> Self {
        self.writes.insert(key.into(), None);
        self
    }

    /// Writes at exactly `timestamp`, which must be above the closed timestamp, every read at a
    /// timestamp so far, and the versions of the batch's keys. A future one moves the clock.
    pub fn at(mut self, timestamp: Timestamp) -> Self {
        self.timestamp = Some(timestamp);
        self
    }
}

/// Keys with their values; `None` deletes.
impl FromIterator<(Bytes, Option<Bytes>)> for Batch {
    fn from_iter<I: IntoIterator<Item = (Bytes, Option<Bytes>)>>(writes: I) -> Self {
        Self {
            writes: writes.into_iter().collect(),
            timestamp: None,
        }
    }
}
