//! Splits a range, at the same entry of its log on every replica.
//!
//! No data moves: the new range takes over the versions from its first key on. Its log begins as
//! if cut after one entry of the split's term, so a node that rejoined before that term may vote.
//! A replica that gets a snapshot in place of the entry fetches the split's record with it, and
//! begins the new range in the very same state.
//!
//! A later entry for a key that has gone is void on every replica. So the requests that still wait
//! for such keys have had no effect, and are passed on to the new range.

use std::sync::atomic::Ordering::Relaxed;

use super::{Group, Input, Lag, WriteReply};
use crate::storage::{DiskWrite, Split};

/// A range that the disk thread starts once it has stored the split.
pub(crate) struct NewRange {
    pub split: Split,
    pub origin: Origin,
    pub client: Option<WriteReply>,
}

/// How a replica comes to be started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Store,
    /// By a replica that was behind, and has already counted this one as lagging.
    LaggingReplica,
    Follower,
    /// This one stands for election at once.
    Leader,
}

impl Group {
    pub(super) fn holds(&self, key: &[u8]) -> bool {
        self.is_liveness_range() || *key < *self.end
    }

    pub(super) fn split(
        &mut self,
        split: Split,
        client: Option<WriteReply>,
        write: &mut DiskWrite,
    ) {
        let origin = if self.lag != Lag::None || write.ends_snapshot {
            // Or the node could look healthy between this range's catching up and the next's start.
            self.host.counters.lagging_ranges.fetch_add(1, Relaxed);
            Origin::LaggingReplica
        } else if self.is_leader() {
            Origin::Leader
        } else {
            Origin::Follower
        };
        self.end = split.key.clone();
        self.shared.feed().note_split(&split);
        write.moved.extend(self.requests.take_from(&split.key));
        write.new_ranges.push(NewRange {
            split,
            origin,
            client,
        });
    }

    /// By way of the disk's queue, where the split that took its key may still be.
    pub(super) fn pass_on(&self, request: Input) {
        self.host.disk.push(DiskWrite {
            moved: vec![request],
            ..DiskWrite::new(self.range)
        });
    }
}
