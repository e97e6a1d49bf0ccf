//! One range's rangefeed, and how far the range has been published.

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use turnwheel::Group;
use turnwheel::feed::Replica;
use turnwheel::kv::{Span, Timestamp};
use turnwheel::rangefeed::Error;

use super::catch_up::History;
use crate::cluster::Closing;
use crate::storage::{Applied, DiskWrite, Split, stored_bytes};

/// One range's part in the feeds.
pub(crate) struct RangeFeed {
    /// The disk thread reads the store under its lock, so no run may call it.
    pub(super) replica: Replica<History>,
    progress: Mutex<Progress>,
    applying: Mutex<Applying>,
}

/// What of a range is in the store and was published.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub applied: Applied,
    /// The highest time that promises have closed, and one that they will close.
    pub promised: Timestamp,
    pub awaited: Option<Closing>,
    /// Of the keys and values of all its versions. It is a guess until a sweep in this epoch.
    pub bytes: u64,
    /// Counts the splits and the snapshots.
    pub epoch: u32,
}

/// What the Raft group has applied, which may not be stored yet.
struct Applying {
    last_write: Timestamp,
    /// The first key and the timestamp of each split whose new range has yet to start.
    splits: Vec<(Bytes, Timestamp)>,
}

impl RangeFeed {
    pub(super) fn new(replica: Replica<History>, progress: Progress) -> Self {
        Self {
            replica,
            progress: Mutex::new(progress),
            applying: Mutex::new(Applying {
                last_write: progress.applied.closed,
                splits: Vec::new(),
            }),
        }
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }

    pub fn set_group(&self, group: &Group) {
        self.replica.set_group(group);
    }

    /// Called by the group before it answers a write, so that a feed opened after that omits it.
    pub fn note_write(&self, timestamp: Timestamp) {
        self.applying.lock().last_write = timestamp;
    }

    /// From now on, the range's writes say nothing about the keys that went.
    pub fn note_split(&self, split: &Split) {
        let splits = &mut self.applying.lock().splits;
        splits.push((split.key.clone(), split.timestamp));
    }

    /// Called once the new range can be found, and so this one's span has shrunk.
    pub fn end_split(&self, split: &Split) {
        // Together, so that no sweep corrects a size that has fallen since it began.
        let mut progress = self.progress();
        (progress.bytes, progress.epoch) = (progress.bytes / 2, progress.epoch + 1);
        drop(progress);
        self.applying.lock().splits.retain(|it| it.0 != split.key);
    }

    /// Ends the streams, whose clients then open both halves. It must come before the writes after
    /// the split are published, as they would close their timestamps on the keys that went.
    pub fn split(&self, split: &Split) -> Result<(Span, Self), Error> {
        let applied = split.first_state().applied;
        let right = self.replica.split(split.key.clone(), |left| History {
            store: left.store.clone(),
            applied,
        })?;
        right.close(applied.closed);
        let left = *self.progress();
        let progress = Progress {
            applied,
            awaited: None,
            bytes: left.bytes / 2,
            ..left
        };
        Ok((right.span(), Self::new(right, progress)))
    }

    /// Feeds the versions of `write`, after which the range has `applied`.
    pub(super) fn publish(&self, write: &DiskWrite, applied: Applied) -> anyhow::Result<()> {
        let replica = &self.replica;
        let mut bytes = 0;
        if write.ends_snapshot {
            replica.write_unlogged(Error::SnapshotApplied, |it| it.applied = applied);
        } else {
            replica.write(|history, range| {
                history.applied = applied;
                // The streams of a new range find the writes from before its split in the store.
                let kept = write.versions().filter(|it| it.key < range.span.end());
                let kept = kept.inspect(|it| bytes += stored_bytes(it));
                kept.map(|it| history.store.users.op(it, range.filter))
                    .collect()
            })?;
        }
        replica.close(applied.closed);
        let mut progress = self.progress();
        progress.applied = applied;
        progress.bytes += bytes;
        progress.epoch += u32::from(write.ends_snapshot);
        Ok(())
    }

    /// Where a feed of what comes next begins: at the last write, and at each split under way.
    pub(super) fn next_starts(&self, start: &Bytes) -> Vec<(Bytes, Timestamp)> {
        let applying = self.applying.lock();
        [
            &[(start.clone(), applying.last_write)],
            &applying.splits[..],
        ]
        .concat()
    }

    /// Promises that no write will come at or below `closed` that is not yet published.
    pub fn close(&self, closed: Timestamp) {
        self.replica.close(closed);
        let mut progress = self.progress();
        progress.promised = progress.promised.max(closed);
    }
}
