//! The clients that wait on one replica.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use raft::ReadState;
use tokio::sync::oneshot;
use turnwheel::kv::Timestamp;

use super::Input;
use super::command::{RequestId, Write};

/// How long a client waits for its answer. It outlasts a change of leader.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A request that went to another node is sent again after this long, and then twice as long.
const RESEND_WRITE_TICKS: u32 = 10;
const RESEND_READ_TICKS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Written(Timestamp),
    ConditionFailed,
}

/// Dropping it tells the client that the outcome is unknown.
pub(crate) type WriteReply = oneshot::Sender<Outcome>;
/// Answered once the local store holds every write that was committed before it arrived.
pub(crate) type ReadRequest = oneshot::Sender<()>;

/// When a request was last handed to a leader.
#[derive(Default)]
struct Attempts {
    /// Zero before the first.
    term: u64,
    repeats: u32,
    ticks_since: u32,
}

impl Attempts {
    fn is_due(&self, leader: Leader, resend_ticks: u32) -> bool {
        self.term != leader.term
            || (!leader.is_local && self.ticks_since >= resend_ticks << self.repeats.min(2))
    }

    fn count(&mut self, term: u64) {
        let repeats = if term == self.term {
            self.repeats + 1
        } else {
            0
        };
        (self.term, self.repeats, self.ticks_since) = (term, repeats, 0);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Leader {
    pub term: u64,
    /// Then nothing is lost on the way.
    pub is_local: bool,
}

struct PendingWrite {
    write: Write,
    client: WriteReply,
    attempts: Attempts,
}

struct PendingRead {
    key: Bytes,
    /// The leader's commit index, once a quorum has confirmed that it still leads.
    index: Option<u64>,
    client: ReadRequest,
    attempts: Attempts,
}

#[derive(Default)]
pub(super) struct Requests {
    incarnation: u64,
    writes: BTreeMap<u64, PendingWrite>,
    reads: BTreeMap<u64, PendingRead>,
    next_sequence: u64,
    /// No write or read below these sequence numbers is due before the next tick or term.
    checked_term: u64,
    checked_writes: u64,
    checked_reads: u64,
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

    pub fn add_write(&mut self, mut write: Write, client: WriteReply) {
        write.request = self.id(self.next_sequence);
        let pending = PendingWrite {
            write,
            client,
            attempts: Attempts::default(),
        };
        self.writes.insert(self.next_sequence, pending);
        self.next_sequence += 1;
    }

    pub fn add_read(&mut self, key: Bytes, client: ReadRequest) {
        let pending = PendingRead {
            key,
            index: None,
            client,
            attempts: Attempts::default(),
        };
        self.reads.insert(self.next_sequence, pending);
        self.next_sequence += 1;
    }

    /// No write below this sequence number will be sent again.
    pub fn oldest_write(&self) -> u64 {
        *self.writes.keys().next().unwrap_or(&self.next_sequence)
    }

    /// The first write that `leader` should be given. It stays due until [`Self::write_sent`].
    pub fn due_write(&mut self, leader: Leader) -> Option<Write> {
        self.notice_term(leader.term);
        let mut unchecked = self.writes.range(self.checked_writes..);
        let due = unchecked.find(|(_, it)| it.attempts.is_due(leader, RESEND_WRITE_TICKS));
        self.checked_writes = due.map_or(self.next_sequence, |(&sequence, _)| sequence);
        due.map(|(_, pending)| pending.write.clone())
    }

    pub fn write_sent(&mut self, id: RequestId, term: u64) {
        if let Some(pending) = self.writes.get_mut(&id.sequence) {
            pending.attempts.count(term);
        }
    }

    /// The first read that `leader` should be asked to confirm, which now counts as asked.
    pub fn take_due_read(&mut self, leader: Leader) -> Option<RequestId> {
        self.notice_term(leader.term);
        let mut unchecked = self.reads.range_mut(self.checked_reads..);
        self.checked_reads = self.next_sequence;
        let (&sequence, read) = unchecked
            .find(|(_, it)| it.index.is_none() && it.attempts.is_due(leader, RESEND_READ_TICKS))?;
        read.attempts.count(leader.term);
        self.checked_reads = sequence + 1;
        Some(self.id(sequence))
    }

    fn notice_term(&mut self, term: u64) {
        if self.checked_term != term {
            (self.checked_term, self.checked_writes, self.checked_reads) = (term, 0, 0);
        }
    }

    /// Forgets clients that gave up, and ages the other requests.
    pub fn tick(&mut self) {
        self.writes.retain(|_, write| {
            write.attempts.ticks_since += 1;
            !write.client.is_closed()
        });
        self.reads.retain(|_, read| {
            read.attempts.ticks_since += 1;
            !read.client.is_closed()
        });
        (self.checked_writes, self.checked_reads) = (0, 0);
    }

    /// The client of a write that is being applied, if it waits here.
    pub fn take_client(&mut self, id: RequestId) -> Option<WriteReply> {
        let is_ours = id.incarnation == self.incarnation;
        let pending = is_ours.then(|| self.writes.remove(&id.sequence))??;
        Some(pending.client)
    }

    /// A snapshot does not say which writes it holds, so none that was sent may be sent again.
    pub fn give_up_sent_writes(&mut self) {
        self.writes.retain(|_, write| write.attempts.term == 0);
    }

    /// Removes the requests for `key` and the keys above it.
    pub fn take_from(&mut self, key: &Bytes) -> Vec<Input> {
        let (writes, reads): (BTreeMap<_, _>, BTreeMap<_, _>);
        let all = std::mem::take(&mut self.writes).into_iter();
        (writes, self.writes) = all.partition(|(_, it)| it.write.key >= key);
        let all = std::mem::take(&mut self.reads).into_iter();
        (reads, self.reads) = all.partition(|(_, it)| it.key >= key);
        let writes = writes
            .into_values()
            .map(|it| Input::Write(it.write, it.client));
        let reads = reads.into_values().map(|it| Input::Read(it.key, it.client));
        writes.chain(reads).collect()
    }

    pub fn read_confirmed(&mut self, state: &ReadState) {
        if let Ok((id, _)) = postcard::take_from_bytes::<RequestId>(&state.request_ctx)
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
        due.into_values().map(|read| read.client).collect()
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
