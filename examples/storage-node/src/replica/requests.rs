//! The clients that wait on one replica.

use std::collections::BTreeMap;

use bytes::Bytes;
use raft::{RawNode, ReadState};
use tokio::sync::oneshot;
use turnwheel::kv::{Clock, SystemClock, Timestamp};

use super::command::{Action, Command, RequestId};
use super::log::Log;
use crate::storage::encode;

pub(crate) struct WriteRequest {
    pub key: Bytes,
    /// `None` deletes.
    pub value: Option<Bytes>,
    pub committed: oneshot::Sender<Timestamp>,
}

/// Answered once the local store holds every write that was committed before it arrived.
pub(crate) type ReadRequest = oneshot::Sender<()>;

struct PendingRead {
    /// The leader's commit index, once a quorum has confirmed that it still leads.
    index: Option<u64>,
    request: ReadRequest,
}

#[derive(Default)]
pub(super) struct Requests {
    incarnation: u64,
    writes: BTreeMap<u64, WriteRequest>,
    reads: BTreeMap<u64, PendingRead>,
    next_sequence: u64,
    /// Raft was given, in this term, the writes and the reads below these sequence numbers.
    submitted_term: u64,
    submitted_writes: u64,
    submitted_reads: u64,
}

impl Requests {
    pub fn new(incarnation: u64) -> Self {
        Self {
            incarnation,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.reads.is_empty()
    }

    pub fn add_write(&mut self, request: WriteRequest) {
        self.writes.insert(self.next_sequence, request);
        self.next_sequence += 1;
    }

    pub fn add_read(&mut self, request: ReadRequest) {
        let index = None;
        self.reads
            .insert(self.next_sequence, PendingRead { index, request });
        self.next_sequence += 1;
    }

    /// Hands new requests to Raft, which forwards them if another node leads.
    ///
    /// It waits until an entry of the current term is applied. By then a write from an earlier
    /// term has either been applied or never will be, so proposing it again cannot repeat it.
    pub fn submit(&mut self, node: &mut RawNode<Log>) {
        let term = node.raft.term;
        if self.is_empty()
            || node.raft.leader_id == raft::INVALID_ID
            || !node.raft.apply_to_current_term()
        {
            return;
        }
        if self.submitted_term != term {
            (self.submitted_writes, self.submitted_reads) = (0, 0);
        }
        for (&sequence, write) in self.writes.range(self.submitted_writes..) {
            let action = Action::Write {
                request: self.id(sequence),
                term,
                key: write.key.clone(),
                value: write.value.clone(),
            };
            propose(node, action);
        }
        for (&sequence, read) in self.reads.range(self.submitted_reads..) {
            if read.index.is_none() {
                node.read_index(encode(&self.id(sequence)));
            }
        }
        self.submitted_term = term;
        self.submitted_writes = self.next_sequence;
        self.submitted_reads = self.next_sequence;
    }

    /// Forgets clients that gave up, and asks again for reads, in case a message was lost.
    pub fn tick(&mut self) {
        self.writes.retain(|_, write| !write.committed.is_closed());
        self.reads.retain(|_, read| !read.request.is_closed());
        self.submitted_reads = 0;
    }

    pub fn write_applied(&mut self, id: RequestId, timestamp: Timestamp) {
        if id.incarnation == self.incarnation
            && let Some(write) = self.writes.remove(&id.sequence)
        {
            let _ = write.committed.send(timestamp);
        }
    }

    pub fn read_confirmed(&mut self, state: &ReadState) {
        if let Ok(id) = postcard::from_bytes::<RequestId>(&state.request_ctx)
            && id.incarnation == self.incarnation
            && let Some(read) = self.reads.get_mut(&id.sequence)
        {
            read.index.get_or_insert(state.index);
        }
    }

    pub fn take_reads_up_to(&mut self, applied: u64) -> Vec<ReadRequest> {
        let is_due = |read: &PendingRead| read.index.is_some_and(|index| index <= applied);
        if !self.reads.values().any(is_due) {
            return Vec::new();
        }
        let (due, waiting) = std::mem::take(&mut self.reads)
            .into_iter()
            .partition(|(_, read)| is_due(read));
        self.reads = waiting;
        due.into_values().map(|read| read.request).collect()
    }

    /// An emptied map keeps its root node, which adds up over thousands of idle ranges.
    pub fn release_memory(&mut self) {
        if self.is_empty() {
            (self.writes, self.reads) = Default::default();
        }
    }

    fn id(&self, sequence: u64) -> RequestId {
        RequestId {
            incarnation: self.incarnation,
            sequence,
        }
    }
}

pub(super) fn propose(node: &mut RawNode<Log>, action: Action) {
    let wall = SystemClock.now().wall;
    // A dropped proposal is like a lost message: a write is proposed again in the next term or
    // times out, and a no-op is soon followed by another.
    let _ = node.propose(Vec::new(), encode(&Command { wall, action }));
}
