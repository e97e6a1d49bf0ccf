//! The writes that wait for the disk thread.
//!
//! The workers share one queue. With a buffer for each worker, a range that moved between two
//! workers could have its writes reordered.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use raft::eraftpb::Entry;
use turnwheel::kv::{Timestamp, Version};

use super::system::SystemWrite;
use super::{Membership, RangeState, Row, entry_size};
use crate::cluster::CloseRequest;
use crate::net::RaftMessage;
use crate::ranges::RangeId;
use crate::replica::{Condition, Input, NewRange, ReadRequest, WriteReply};

/// Above this, the node takes on nothing more that needs the disk.
const MAX_QUEUED_BYTES: usize = 64 << 20;

/// What one run wants from the disk.
#[derive(Default)]
pub(crate) struct DiskWrite {
    pub range: RangeId,
    pub state: Option<RangeState>,
    /// Log indexes to delete before `entries` are written: a leader's log or snapshot differs.
    pub overruled: Range<u64>,
    pub entries: Vec<Entry>,
    /// Log indexes to delete, because no live node needs them any more.
    pub truncated: Range<u64>,
    /// Applied writes. They need no fsync: after a crash they are applied again from the log.
    pub mutations: Vec<Mutation>,
    pub system: SystemWrite,
    /// A piece of a snapshot.
    pub snapshot_rows: Vec<Row>,
    /// `state` comes from a snapshot, whose versions no feed has seen.
    pub ends_snapshot: bool,
    /// Split off by the commands or the snapshot in `state`.
    pub new_ranges: Vec<NewRange>,
    /// Requests for keys that were split off. They are routed again once those ranges run.
    pub moved: Vec<Input>,
    /// Versions below the horizon, to delete.
    pub garbage: Vec<(Bytes, Timestamp)>,
    /// Answered when the above can be read.
    pub reads: Vec<ReadRequest>,
    pub must_sync: bool,
    /// Reported to the range when the above is durable.
    pub ready: Option<u64>,
    /// Sent when the above is durable.
    pub messages: Vec<RaftMessage>,
    /// Of the whole node. It takes effect when it is durable.
    pub membership: Option<Membership>,
    /// Of the whole node. It is answered when the clock's floor is durable.
    pub promise: Option<CloseRequest>,
}

pub(crate) struct Mutation {
    pub version: Version,
    /// A run can't read the store, so the disk thread decides this, and answers the client.
    pub condition: Option<Box<Condition>>,
    pub client: Option<WriteReply>,
}

impl DiskWrite {
    pub fn new(range: RangeId) -> Self {
        Self {
            range,
            ..Self::default()
        }
    }

    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.mutations.iter().map(|mutation| &mutation.version)
    }

    pub(super) fn size(&self) -> usize {
        let mutation_size = |it: &Version| {
            size_of::<Mutation>() + it.key.len() + it.value.as_ref().map_or(0, |v| v.len())
        };
        let row_size = |(key, value): &Row| size_of::<Row>() + key.len() + value.len();
        size_of::<Self>()
            + self.system.size()
            + self.entries.iter().map(entry_size).sum::<usize>()
            + self.versions().map(mutation_size).sum::<usize>()
            + self.snapshot_rows.iter().map(row_size).sum::<usize>()
            + self.moved.iter().map(Input::size).sum::<usize>()
            + self
                .garbage
                .iter()
                .map(|it| size_of_val(it) + it.0.len())
                .sum::<usize>()
            + self.messages.capacity() * size_of::<RaftMessage>()
    }

    fn is_empty(&self) -> bool {
        !self.must_sync
            && self.state.is_none()
            && self.ready.is_none()
            && self.system.erased.is_empty()
            && self.reads.is_empty()
            && self.moved.is_empty()
            && self.garbage.is_empty()
            && self.snapshot_rows.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct DiskQueue {
    queued: Mutex<Queued>,
    flushed: Condvar,
    /// Includes the batch that is being written.
    bytes: AtomicUsize,
}

#[derive(Default)]
struct Queued {
    writes: Vec<DiskWrite>,
    closed: bool,
}

impl DiskQueue {
    /// Queues a write. An idle disk thread does not start on it until `flush`.
    pub fn push(&self, write: DiskWrite) {
        if !write.is_empty() {
            self.bytes.fetch_add(write.size(), Relaxed);
            self.queued.lock().writes.push(write);
        }
    }

    pub fn flush(&self) {
        if !self.queued.lock().writes.is_empty() {
            self.flushed.notify_one();
        }
    }

    pub fn close(&self) {
        self.queued.lock().closed = true;
        self.flushed.notify_one();
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.bytes() > MAX_QUEUED_BYTES
    }

    /// Waits for writes. False once the queue is closed and empty.
    pub(super) fn wait(&self) -> bool {
        let mut queued = self.queued.lock();
        self.flushed
            .wait_while(&mut queued, |it| it.writes.is_empty() && !it.closed);
        !queued.writes.is_empty()
    }

    pub(super) fn take(&self) -> Vec<DiskWrite> {
        std::mem::take(&mut self.queued.lock().writes)
    }

    pub(super) fn release(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Relaxed);
    }
}
