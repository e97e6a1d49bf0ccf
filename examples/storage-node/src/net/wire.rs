//! What one frame holds. It is encoded with postcard: no protobuf is parsed from the network.

use std::ops::Range;

use bytes::Bytes;
use raft::eraftpb::{Entry, Message, MessageType};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::cluster::{CloseRequest, Promise, Status};
use crate::ranges::RangeId;
use crate::replica::{Piece, Proposal, Pull};
use crate::storage::{Row, entry_size};

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub from: u64,
    /// `None` until the sender knows its cluster's ID.
    pub cluster: Option<u64>,
    pub clock_floor: u64,
    pub body: Body,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Body {
    Range(RangeId, RangeMessage),
    AskStatus { incarnation: u64 },
    Status(Status),
    Close(CloseRequest),
    Promised(Promise),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RangeMessage {
    Raft(RaftMessage),
    Propose(Proposal),
    Pull(Pull),
    Piece(Piece),
}

impl RangeMessage {
    /// The bytes that it holds beyond its own size.
    pub fn payload_bytes(&self) -> usize {
        let span_size = |keys: &Range<Bytes>| keys.start.len() + keys.end.len();
        let row_size = |(key, value): &Row| size_of::<Row>() + key.len() + value.len();
        match self {
            Self::Raft(raft) => raft.message.entries.iter().map(entry_size).sum(),
            Self::Propose(proposal) => proposal.action.payload_bytes(),
            Self::Pull(pull) => span_size(&pull.keys),
            Self::Piece(piece) => piece.rows.iter().map(row_size).sum(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RaftMessage {
    #[serde(serialize_with = "write_message", deserialize_with = "read_message")]
    pub message: Message,
    /// The sender knows that no live node needs the range's log up to here.
    pub replicated: u64,
    /// The sender's commit index. A heartbeat's own is cut down to what the follower has.
    pub committed: u64,
    pub leader_sleeps: bool,
    pub sender_may_vote: bool,
}

/// The kinds of Raft message that cross the network.
const KINDS: [MessageType; 13] = {
    use MessageType::*;
    [
        MsgAppend,
        MsgAppendResponse,
        MsgHeartbeat,
        MsgHeartbeatResponse,
        MsgRequestPreVote,
        MsgRequestPreVoteResponse,
        MsgRequestVote,
        MsgRequestVoteResponse,
        MsgReadIndex,
        MsgReadIndexResp,
        MsgSnapshot,
        MsgTransferLeader,
        MsgTimeoutNow,
    ]
};

/// The fields of [`Message`] that this node uses.
#[derive(Serialize, Deserialize)]
struct Fields {
    /// A position in [`KINDS`].
    kind: usize,
    from: u64,
    to: u64,
    term: u64,
    log_term: u64,
    index: u64,
    commit: u64,
    commit_term: u64,
    reject: bool,
    reject_hint: u64,
    context: Bytes,
    /// Index, term and data.
    entries: Vec<(u64, u64, Bytes)>,
    snapshot_data: Option<Bytes>,
}

fn write_message<S: Serializer>(message: &Message, serializer: S) -> Result<S::Ok, S::Error> {
    let kind = KINDS.iter().position(|&kind| kind == message.msg_type);
    let entries = message.entries.iter();
    let fields = Fields {
        kind: kind.ok_or_else(|| ser::Error::custom("a local message"))?,
        from: message.from,
        to: message.to,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        commit: message.commit,
        commit_term: message.commit_term,
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: message.context.clone(),
        entries: Vec::from_iter(entries.map(|it| (it.index, it.term, it.data.clone()))),
        snapshot_data: message.snapshot.as_ref().map(|it| it.data.clone()),
    };
    fields.serialize(serializer)
}

fn read_message<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Message, D::Error> {
    let fields = Fields::deserialize(deserializer)?;
    let kind = KINDS.get(fields.kind);
    let entry = |(index, term, data)| Entry {
        index,
        term,
        data,
        ..Entry::default()
    };
    let mut message = Message {
        msg_type: *kind.ok_or_else(|| de::Error::custom("an unknown kind"))?,
        from: fields.from,
        to: fields.to,
        term: fields.term,
        log_term: fields.log_term,
        index: fields.index,
        commit: fields.commit,
        commit_term: fields.commit_term,
        reject: fields.reject,
        reject_hint: fields.reject_hint,
        context: fields.context,
        entries: fields.entries.into_iter().map(entry).collect(),
        ..Message::default()
    };
    if let Some(data) = fields.snapshot_data {
        message.mut_snapshot().data = data;
    }
    Ok(message)
}
