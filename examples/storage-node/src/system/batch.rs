//! The system range's one kind of command: writes that take effect together, if their guards hold.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use turnwheel::kv::{Timestamp, Version};

use crate::replica::{Outcome, Tag, WriteReply};
use crate::storage::{CommittedBatch, DiskWrite, Versions};

/// It is stored in the log, as the value of a `Write`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Batch {
    /// First, so that a run can read their number without decoding them.
    pub(super) writes: Vec<(Bytes, Option<Bytes>)>,
    guards: Vec<(Bytes, Option<Tag>)>,
}

impl Batch {
    /// Demands that the key's value is the one written at `version`, or that it has none.
    ///
    /// The key must begin with `guard/`. Those keep their history, so that a replica that is far
    /// behind decides as the others did.
    pub fn guard(mut self, key: impl Into<Bytes>, version: Option<Timestamp>) -> Self {
        self.guards.push((key.into(), version.map(Tag)));
        self
    }

    pub fn put(mut self, key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        self.writes.push((key.into(), Some(value.into())));
        self
    }

    pub fn delete(mut self, key: impl Into<Bytes>) -> Self {
        self.writes.push((key.into(), None));
        self
    }
}

/// Gives each write of a batch a wall time of its own, from `closed` on, and closes the last.
pub(crate) fn stamp(
    encoded: Bytes,
    closed: &mut Timestamp,
    client: Option<WriteReply>,
) -> CommittedBatch {
    let writes = postcard::take_from_bytes::<u64>(&encoded).map_or(0, |(count, _)| count);
    let first_wall = closed.wall + u64::from(closed.logical > 0);
    *closed = Timestamp::from_wall(first_wall + writes.saturating_sub(1));
    CommittedBatch {
        encoded,
        first_wall,
        client,
    }
}

/// Turns the batches whose guards hold into versions, and returns what to tell the clients.
pub(crate) fn decide_guards(
    store: &Versions,
    writes: &mut [DiskWrite],
) -> anyhow::Result<Vec<(WriteReply, Outcome)>> {
    let mut outcomes = Vec::new();
    // The guarded keys that the store does not show yet.
    let mut unstored = std::collections::HashMap::new();
    for write in writes {
        for committed in std::mem::take(&mut write.system.batches) {
            let batch: Batch = postcard::from_bytes(&committed.encoded)?;
            let mut last = Timestamp::from_wall(committed.first_wall);
            let mut holds = true;
            for (key, expected) in batch.guards {
                let current = match unstored.get(&key) {
                    Some(&current) => current,
                    None => store.get(&key, last.prev())?.map(|it| it.1),
                };
                holds &= current.map(Tag) == expected;
            }
            let accepted = if holds { batch.writes } else { Vec::new() };
            for (wall, (key, value)) in (committed.first_wall..).zip(accepted) {
                last = Timestamp::from_wall(wall);
                if key.starts_with(b"guard/") {
                    unstored.insert(key.clone(), value.as_ref().map(|_| last));
                }
                write.system.versions.push(Version {
                    key,
                    timestamp: last,
                    value,
                    provisional: false,
                });
            }
            let outcome = match holds {
                true => Outcome::Written(last),
                false => Outcome::ConditionFailed,
            };
            outcomes.extend(committed.client.zip(Some(outcome)));
        }
    }
    Ok(outcomes)
}
