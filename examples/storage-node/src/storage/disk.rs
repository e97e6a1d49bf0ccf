//! Group commit: one thread writes what all the ranges have queued, with one fsync.
//!
//! The workers share one queue. With a buffer for each worker, a range that moved between two
//! workers could have its writes reordered.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Condvar, Mutex};
use raft::eraftpb::Entry;
use turnwheel::kv::{Timestamp, Version};

use super::{RangeState, entry_size};
use crate::feeds::Feeds;
use crate::host::Host;
use crate::ranges::RangeId;
use crate::replica::{Input, ReadRequest};
use crate::transport::Envelope;

/// Above this, the node takes on nothing more that needs the disk.
const MAX_QUEUED_BYTES: usize = 64 << 20;

/// Called on the disk thread before each fsync, so that a test can stall the disk.
pub type FsyncHook = Arc<dyn Fn() + Send + Sync>;

/// What one run of one range wants from the disk.
#[derive(Default)]
pub(crate) struct DiskWrite {
    pub range: RangeId,
    pub state: Option<RangeState>,
    pub entries: Vec<Entry>,
    /// Log indexes to delete, because a new leader's log is shorter.
    pub overruled: Range<u64>,
    /// Log indexes to delete, because no node needs them any more.
    pub truncated: Range<u64>,
    /// Applied writes. They need no fsync: after a crash they are applied again from the log.
    pub versions: Vec<Version>,
    pub closed: Option<Timestamp>,
    /// Answered when the above can be read.
    pub reads: Vec<ReadRequest>,
    pub must_sync: bool,
    /// Reported to the range when the above is durable.
    pub ready: Option<u64>,
    /// Sent when the above is durable.
    pub messages: Vec<Envelope>,
}

impl DiskWrite {
    pub fn new(range: RangeId) -> Self {
        Self {
            range,
            ..Self::default()
        }
    }

    fn size(&self) -> usize {
        let version_size = |version: &Version| {
            size_of::<Version>() + version.key.len() + version.value.as_ref().map_or(0, |v| v.len())
        };
        size_of::<Self>()
            + self.entries.iter().map(entry_size).sum::<usize>()
            + self.versions.iter().map(version_size).sum::<usize>()
            + self.messages.capacity() * size_of::<Envelope>()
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
        if write.state.is_some() || write.ready.is_some() || !write.reads.is_empty() {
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

    /// Waits for writes. `None` once the queue is closed and empty.
    fn take(&self) -> Option<Vec<DiskWrite>> {
        let mut queued = self.queued.lock();
        self.flushed
            .wait_while(&mut queued, |it| it.writes.is_empty() && !it.closed);
        Some(std::mem::take(&mut queued.writes)).filter(|writes| !writes.is_empty())
    }
}

/// The body of the disk thread.
pub(crate) fn write_until_closed(
    host: &Host,
    feeds: &Feeds,
    before_fsync: Option<FsyncHook>,
) -> anyhow::Result<()> {
    while let Some(mut writes) = host.disk.take() {
        let bytes = writes.iter().map(DiskWrite::size).sum();
        host.store.commit(&writes)?;
        for write in &mut writes {
            for read in write.reads.drain(..) {
                let _ = read.send(());
            }
            if let Some(closed) = write.closed {
                let applied = write.versions.len();
                host.counters.writes_applied.fetch_add(applied, Relaxed);
                feeds.publish(write.range, &write.versions, closed)?;
            }
        }
        if writes.iter().any(|write| write.must_sync) {
            if let Some(hook) = &before_fsync {
                hook();
            }
            host.store.sync()?;
            host.counters.fsyncs.fetch_add(1, Relaxed);
        }
        for write in writes {
            // First, so that the range hears of its own disk before any reply to the messages.
            // A control message passes the mailbox's limits, and fails only during shutdown.
            if let Some(ready) = write.ready {
                let _ = host.mailbox(write.range).send_control(Input::Synced(ready));
            }
            for envelope in &write.messages {
                host.peers.send(envelope);
            }
        }
        host.peers.flush();
        host.disk.bytes.fetch_sub(bytes, Relaxed);
    }
    host.store.sync()
}
