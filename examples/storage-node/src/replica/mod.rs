//! One range on one node: a Raft group, run as a turnwheel processor.
//!
//! A run never waits. It takes messages from its mailbox, ticks, and leaves what Raft produced in
//! the queues of the disk thread and of the peers' connections.

mod command;
mod leadership;
mod log;
mod proposals;
mod quiescence;
mod ready;
mod requests;
mod snapshot;
mod split;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use raft::eraftpb::{Entry, MessageType};
use raft::{GetEntriesContext, RawNode, StateRole};
use turnwheel::mailbox::Receiver;
use turnwheel::{Context, Events, Processor, Reply};

pub(crate) use self::command::{Action, Command, Condition, RequestId, Tag, Tags, Write};
pub(crate) use self::log::Log;
pub(crate) use self::proposals::Proposal;
use self::proposals::Taken;
use self::requests::Requests;
pub(crate) use self::requests::{Outcome, REQUEST_TIMEOUT, ReadRequest, WriteReply};
use self::snapshot::Download;
pub(crate) use self::snapshot::{Piece, Pull};
pub(crate) use self::split::{NewRange, Origin};
use crate::cluster::Position;
use crate::host::{Host, fatal};
use crate::net::{RaftMessage, RangeMessage};
use crate::ranges::{LocalRange, RangeId};
use crate::storage::{HOW_TO_REPLACE, Split};

/// The mailbox has input, or there is something else to look at.
pub(crate) const INPUT: Events = Events::QUEUED_DATA;
/// Show, through the liveness range's log, that this node is alive.
pub(crate) const ANNOUNCE: Events = Events::USER_0;
/// A node has gone or come back.
pub(crate) const LIVENESS_CHANGED: Events = Events::USER_1;
/// Old log entries have been read for a lagging follower.
const LOG_FETCHED: Events = Events::USER_2;
/// Hand the lead over if the node is leaving, and otherwise ask for it.
pub(crate) const MOVE_LEADER: Events = Events::USER_3;

const HEARTBEAT_TICKS: usize = 2;
const ELECTION_TICKS: usize = 10;
/// The entries in one message, in one fetch, and applied by one run; and a piece of a snapshot.
/// The simulation's are tiny, so that its few writes make many of them.
const BATCH_BYTES: usize = if cfg!(test) { 256 } else { 256 << 10 };

pub(crate) enum Input {
    /// From this node. Boxed, so that the other inputs don't take its 300 bytes of mailbox.
    Peer(u64, Box<RangeMessage>),
    Write(Write, WriteReply),
    Read(Bytes, ReadRequest),
    /// Everything up to this `Ready` of Raft's is durable.
    Synced(u64),
}

impl Input {
    /// What the input is charged against the budget that the mailboxes share.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Peer(_, message) => size_of::<RangeMessage>() + message.payload_bytes(),
                Self::Write(write, _) => write.payload_bytes(),
                Self::Read(key, _) => key.len(),
                Self::Synced(_) => 0,
            }
    }

    /// The key that a client's request is about.
    pub fn key(&self) -> Option<&[u8]> {
        match self {
            Self::Write(Write { key, .. }, _) | Self::Read(key, _) => Some(key),
            Self::Peer(..) | Self::Synced(_) => None,
        }
    }

    pub fn asks_for_vote(&self) -> bool {
        use MessageType::{MsgRequestPreVote, MsgRequestVote};
        matches!(self, Self::Peer(_, message)
            if matches!(&**message, RangeMessage::Raft(it)
                if matches!(it.message.msg_type, MsgRequestPreVote | MsgRequestVote)))
    }
}

/// The processor: a group and its mailbox.
pub(crate) struct Replica {
    mailbox: Receiver<Input>,
    group: Group,
}

struct Group {
    host: Arc<Host>,
    range: RangeId,
    shared: Arc<LocalRange>,
    /// Where its keys end, as of the last entry that was applied.
    end: Bytes,
    /// The term in which this node, as the leader, split the range off.
    inherited_term: Option<u64>,
    node: RawNode<Log>,
    requests: Requests,
    taken: Taken,
    read_contexts: u64,
    /// From the node's `Membership`. Raft is left alone until there is one.
    first_term: Option<u64>,
    election_timeout: usize,
    random: fastrand::Rng,
    asleep: bool,
    lag: Lag,
    /// The last `Ready` that waits for the disk, if any does.
    unsynced: Option<u64>,
    /// No live node needs the log up to here, so it may be truncated.
    replicated: u64,
    fetch: Option<(Reply<anyhow::Result<Vec<Entry>>>, GetEntriesContext)>,
    download: Option<Box<Download>>,
    /// Those that came with the last download.
    fetched_splits: Vec<Split>,
    ticks_since_pull: u32,
    /// Whether the `led_ranges` gauge counts this group.
    counted_as_leader: bool,
}

/// Whether a replica has caught up, for `GET /health`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lag {
    /// No leader has been heard since the start.
    Unknown,
    /// It has yet to apply this index.
    Until(u64),
    None,
}

impl Replica {
    pub fn new(
        host: Arc<Host>,
        shared: Arc<LocalRange>,
        end: Bytes,
        log: Log,
        origin: Origin,
        mailbox: Receiver<Input>,
    ) -> anyhow::Result<Self> {
        let config = raft::Config {
            id: host.identity.id,
            applied: log.applied().index,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: ELECTION_TICKS,
            // Together they keep a node that returns from deposing a healthy leader.
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: BATCH_BYTES as u64,
            max_committed_size_per_ready: BATCH_BYTES as u64,
            ..raft::Config::default()
        };
        let counters = &host.counters;
        counters.awake_ranges.fetch_add(1, Relaxed);
        if origin == Origin::Store {
            counters.lagging_ranges.fetch_add(1, Relaxed);
        }
        counters
            .log_entries
            .fetch_add(log.stored_entries(), Relaxed);
        counters
            .unapplied_bytes
            .fetch_add(log.unapplied_bytes(), Relaxed);
        let (range, term) = (shared.id, log.state.term);
        shared.position.lock().term = term;
        host.standing.saw_term(log.state.term);
        host.standing.learn_cluster(log.applied().cluster);

        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut node = RawNode::new(&config, log, &logger)?;
        node.raft.maybe_free_inflight_buffers();
        let group = Group {
            requests: Requests::new(host.incarnation),
            random: fastrand::Rng::with_seed(host.incarnation ^ range),
            host,
            range,
            shared,
            end,
            inherited_term: (origin == Origin::Leader).then_some(term),
            node,
            taken: Taken::default(),
            read_contexts: 0,
            first_term: None,
            election_timeout: ELECTION_TICKS,
            asleep: false,
            lag: match origin {
                Origin::Store | Origin::LaggingReplica => Lag::Unknown,
                Origin::Follower | Origin::Leader => Lag::None,
            },
            unsynced: None,
            replicated: 0,
            fetch: None,
            download: None,
            fetched_splits: Vec::new(),
            ticks_since_pull: 0,
            counted_as_leader: false,
        };
        Ok(Self { mailbox, group })
    }
}

impl Processor for Replica {
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        if events.contains(Events::STOPPED) {
            // All that was acknowledged is on disk. Dropping the rest answers its clients.
            return Events::empty();
        }
        let Self { mailbox, group } = self;
        if group.first_term.is_none() {
            group.try_start();
        }
        let mut unfinished = mailbox.drain(cx, |input, cx| group.receive(input, cx));
        if events.contains(ANNOUNCE) && !group.host.is_overloaded() {
            let (node, incarnation) = (group.host.identity.id, group.host.incarnation);
            group.propose(Action::Announce { node, incarnation });
        }
        if events.contains(LIVENESS_CHANGED) {
            group.wake_if_needed(cx);
        }
        if events.contains(LOG_FETCHED) {
            group.finish_fetch();
        }
        if events.contains(MOVE_LEADER) {
            group.move_leader(cx);
        }
        if events.contains(Events::TICK) {
            group.tick(cx);
        }
        group.submit();
        if group.node.has_ready() {
            group.handle_ready();
            // What was just applied may be what the waiting requests needed.
            group.submit();
        }
        group.start_fetch(cx);
        group.start_download(cx);
        group.notice_if_caught_up();
        if group.node.has_ready() {
            unfinished |= INPUT;
        }
        unfinished
    }
}

impl Group {
    fn receive(&mut self, input: Input, cx: &mut Context<'_>) {
        match input {
            _ if input.key().is_some_and(|key| !self.holds(key)) => self.pass_on(input),
            Input::Peer(..) if self.first_term.is_none() => {}
            Input::Peer(from, message) => match *message {
                RangeMessage::Raft(message) => self.step(message, cx),
                RangeMessage::Propose(proposal) => {
                    self.take_proposal(proposal);
                    self.set_asleep(false, cx);
                }
                RangeMessage::Pull(pull) => self.serve_pull(from, pull, cx),
                RangeMessage::Piece(piece) => self.take_piece(piece),
            },
            Input::Write(write, client) => {
                self.requests.add_write(write, client);
                self.set_asleep(false, cx);
            }
            Input::Read(key, client) => {
                self.requests.add_read(key, client);
                self.set_asleep(false, cx);
            }
            Input::Synced(number) => {
                self.unsynced.take_if(|last| *last == number);
                self.node.on_persist_ready(number);
            }
        }
    }

    fn step(&mut self, wrapped: RaftMessage, cx: &mut Context<'_>) {
        use MessageType::*;

        let mut message = wrapped.message;
        let (kind, commit, term) = (message.msg_type, message.commit, message.term);
        let was_leader = self.is_leader();
        match kind {
            _ if self.refuses(&message) => return,
            // Raft sends again what is dropped here.
            _ if self.host.disk.is_full() && ready::needs_disk(kind) && !was_leader => return,
            MsgHeartbeat
                if term >= self.node.raft.term && commit > self.node.raft.raft_log.last_index() =>
            {
                fatal(format!(
                    "the directory lacks log entries that it once acknowledged. {HOW_TO_REPLACE}"
                ))
            }
            MsgHeartbeatResponse if !self.is_liveness_range() => {
                self.host.counters.heartbeat_replies.fetch_add(1, Relaxed);
            }
            MsgReadIndex => match message.entries.first_mut() {
                Some(entry) if was_leader => {
                    entry.data = self.unique_read_context(&entry.data).into();
                }
                _ => return,
            },
            _ => {}
        }
        self.replicated = self.replicated.max(wrapped.replicated);
        if kind == MsgSnapshot {
            self.take_offer(message);
        } else {
            // Raft refuses only messages that are safe to lose.
            let _ = self.node.step(message);
        }
        if kind == MsgAppendResponse && was_leader && !self.is_leader() {
            self.stand_again(wrapped.sender_may_vote);
        }
        if matches!(kind, MsgAppend | MsgHeartbeat | MsgSnapshot) && term == self.node.raft.term {
            self.notice_lag(wrapped.committed);
        }
        let sleep_at = wrapped.leader_sleeps.then_some((term, commit));
        self.sleep_or_wake_after(kind, sleep_at, cx);
    }

    fn tick(&mut self, cx: &mut Context<'_>) {
        self.requests.tick();
        if self.asleep || self.first_term.is_none() {
            return;
        }
        self.tick_snapshots();
        let is_leaving = self.host.standing.is_leaving();
        if is_leaving {
            self.move_leader(cx);
        }
        // A node that is leaving, or can't store its vote, should not stand for election.
        if (is_leaving || self.host.disk.is_full()) && !self.is_leader() {
            return;
        }
        if self.is_idle_leader() {
            return self.put_group_to_sleep(cx);
        }
        // A late run makes up for the ticks it missed, but not for so many that it would time
        // out before its peers have had a chance to answer.
        for _ in 0..(cx.ticks() as usize).min(ELECTION_TICKS / 3) {
            self.tick_raft();
        }
    }

    fn notice_lag(&mut self, leaders_commit: u64) {
        if self.lag == Lag::None && leaders_commit > self.node.raft.raft_log.last_index() {
            self.host.counters.lagging_ranges.fetch_add(1, Relaxed);
            self.lag = Lag::Until(leaders_commit);
        } else if self.lag == Lag::Unknown {
            self.lag = Lag::Until(leaders_commit);
        }
    }

    fn notice_if_caught_up(&mut self) {
        let applied = self.node.store().applied();
        let has_reached_goal = match self.lag {
            Lag::None => return,
            Lag::Unknown => self.is_leader(),
            Lag::Until(index) => applied.index >= index,
        };
        if has_reached_goal && applied.term == self.node.raft.term {
            self.host.counters.lagging_ranges.fetch_sub(1, Relaxed);
            self.lag = Lag::None;
        }
    }

    /// Reads, in the scheduler's blocking pool, the old entries that Raft has asked for.
    fn start_fetch(&mut self, cx: &mut Context<'_>) {
        if self.fetch.is_none()
            && let Some(wanted) = self.node.store().wanted.take()
        {
            let (host, range) = (Arc::clone(&self.host), self.range);
            let job = cx.handle().spawn_blocking(cx.id(), LOG_FETCHED, move |_| {
                host.store.read_entries(range, wanted.indexes, BATCH_BYTES)
            });
            // If the pool is full, the follower's next heartbeat reply makes Raft ask again.
            self.fetch = job.ok().map(|reply| (reply, wanted.context));
        }
    }

    fn finish_fetch(&mut self) {
        if let Some((mut reply, context)) = self.fetch.take()
            && let Some(Ok(entries)) = reply.try_take()
        {
            let entries = entries.unwrap_or_else(|error| fatal(error));
            self.node.store().fetched.replace(entries);
            self.node.on_entries_fetched(context);
            self.node.store().fetched.take();
        }
    }

    fn position(&self) -> Position {
        let raft = &self.node.raft;
        Position {
            term: raft.term,
            leads_up_to: self.is_leader().then(|| raft.raft_log.last_index()),
        }
    }

    fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    fn is_liveness_range(&self) -> bool {
        self.range == self.host.ranges.liveness()
    }
}
