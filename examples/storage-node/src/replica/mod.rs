//! One range on one node: a Raft group, run as a turnwheel processor.
//!
//! A run never waits. It takes messages from its mailbox, ticks, and leaves what Raft produced in
//! the queues of the disk thread and of the peers' connections.

mod command;
mod log;
mod quiescence;
mod ready;
mod requests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use raft::eraftpb::{Entry, MessageType};
use raft::{GetEntriesContext, RawNode, StateRole};
use turnwheel::kv::{Clock, SystemClock};
use turnwheel::mailbox::Receiver;
use turnwheel::{Context, Events, Processor, Reply};

use self::command::Action;
pub(crate) use self::log::Log;
pub(crate) use self::requests::{ReadRequest, WriteRequest};
use self::requests::{Requests, propose};
use crate::host::{Host, fatal};
use crate::ranges::RangeId;
use crate::storage::entry_size;
use crate::transport::Envelope;

/// The mailbox has input, or Raft has more output than one run took.
pub(crate) const INPUT: Events = Events::QUEUED_DATA;
/// Put a no-op through the log, for a feed's checkpoint or to show that this node is alive.
pub(crate) const PROPOSE_NOOP: Events = Events::USER_0;
/// A node has gone or come back.
pub(crate) const LIVENESS_CHANGED: Events = Events::USER_1;
/// Old log entries have been read for a lagging follower.
const LOG_FETCHED: Events = Events::USER_2;

const HEARTBEAT_TICKS: usize = 2;
const ELECTION_TICKS: usize = 10;
/// The entries in one message, in one fetch, and applied by one run.
const BATCH_BYTES: usize = 256 << 10;
/// A range whose closed timestamp is younger than this needs no no-op.
const FRESH_NANOS: u64 = 200_000_000;

pub(crate) enum Input {
    /// Boxed, so that the other inputs don't take its 300 bytes of mailbox.
    Peer(Box<Envelope>),
    Write(WriteRequest),
    Read(ReadRequest),
    /// Everything up to this `Ready` of Raft's is durable.
    Synced(u64),
}

impl Input {
    /// What the input is charged against the budget that the mailboxes share.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Peer(envelope) => {
                    let entries = envelope.message.entries.iter();
                    size_of::<Envelope>() + entries.map(entry_size).sum::<usize>()
                }
                Self::Write(write) => write.key.len() + write.value.as_ref().map_or(0, |v| v.len()),
                Self::Read(_) | Self::Synced(_) => 0,
            }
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
    node: RawNode<Log>,
    requests: Requests,
    asleep: bool,
    /// The last `Ready` that waits for the disk, if any does.
    unsynced: Option<u64>,
    /// Every node has the log up to here, so it may be truncated.
    replicated: u64,
    fetch: Option<(Reply<anyhow::Result<Vec<Entry>>>, GetEntriesContext)>,
    /// Whether the `leaders` gauge counts this group.
    counted_as_leader: bool,
}

impl Replica {
    pub fn new(
        host: Arc<Host>,
        range: RangeId,
        log: Log,
        mailbox: Receiver<Input>,
    ) -> anyhow::Result<Self> {
        let (id, nodes) = (host.identity.id, host.identity.nodes);
        let config = raft::Config {
            id,
            applied: log.state.applied,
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
        counters
            .unapplied_bytes
            .fetch_add(log.unapplied_bytes(), Relaxed);

        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut node = RawNode::new(&config, log, &logger)?;
        node.raft.maybe_free_inflight_buffers();
        // A new cluster deals its leaders out evenly, and need not wait for a timeout.
        if nodes == 1 || (node.raft.term == 0 && u64::from(range) % nodes + 1 == id) {
            node.campaign()?;
        }
        let group = Group {
            requests: Requests::new(host.incarnation),
            host,
            range,
            node,
            asleep: false,
            unsynced: None,
            replicated: 0,
            fetch: None,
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
        let mut unfinished = mailbox.drain(cx, |input, cx| group.receive(input, cx));
        if events.contains(PROPOSE_NOOP) {
            group.propose_noop(cx);
        }
        if events.contains(LIVENESS_CHANGED) {
            group.wake_if_needed(cx);
        }
        if events.contains(LOG_FETCHED) {
            group.finish_fetch();
        }
        if events.contains(Events::TICK) {
            group.tick(cx);
        }
        group.requests.submit(&mut group.node);
        if group.node.has_ready() {
            group.handle_ready();
            // What was just applied may be what the waiting requests needed.
            group.requests.submit(&mut group.node);
        }
        group.start_fetch(cx);
        if group.node.has_ready() {
            unfinished |= INPUT;
        }
        unfinished
    }
}

impl Group {
    fn receive(&mut self, input: Input, cx: &mut Context<'_>) {
        match input {
            Input::Peer(envelope) => self.step(*envelope, cx),
            Input::Write(request) => {
                self.requests.add_write(request);
                self.set_asleep(false, cx);
            }
            Input::Read(request) => {
                self.requests.add_read(request);
                self.set_asleep(false, cx);
            }
            Input::Synced(number) => {
                self.unsynced.take_if(|last| *last == number);
                self.node.on_persist_ready(number);
            }
        }
    }

    fn step(&mut self, envelope: Envelope, cx: &mut Context<'_>) {
        let Envelope { message, .. } = envelope;
        let (kind, commit, term) = (message.get_msg_type(), message.commit, message.term);
        match kind {
            // Raft sends again what is dropped here, and a proposal times out.
            MessageType::MsgPropose if self.host.is_overloaded() => return,
            _ if self.host.disk.is_full() && ready::needs_disk(kind) && !self.is_leader() => return,
            MessageType::MsgHeartbeat
                if term >= self.node.raft.term && commit > self.node.raft.raft_log.last_index() =>
            {
                fatal("this directory lacks log entries that the node once acknowledged")
            }
            MessageType::MsgHeartbeatResponse if !self.is_liveness_range() => {
                self.host.counters.heartbeat_replies.fetch_add(1, Relaxed);
            }
            _ => {}
        }
        self.replicated = self.replicated.max(envelope.replicated);
        // Raft refuses only messages that are safe to lose.
        let _ = self.node.step(message);
        let sleep_at = envelope.leader_sleeps.then_some((term, commit));
        self.sleep_or_wake_after(kind, sleep_at, cx);
    }

    fn tick(&mut self, cx: &mut Context<'_>) {
        self.requests.tick();
        // A node that can't store its vote should not stand for election.
        if self.asleep || (self.host.disk.is_full() && !self.is_leader()) {
            return;
        }
        if self.is_idle_leader() {
            return self.put_group_to_sleep(cx);
        }
        // A late run makes up for the ticks it missed, but not for so many that it would time
        // out before its peers have had a chance to answer.
        for _ in 0..(cx.ticks() as usize).min(ELECTION_TICKS / 3) {
            self.node.tick();
        }
    }

    fn propose_noop(&mut self, cx: &mut Context<'_>) {
        let closed = self.node.store().closed();
        let age = SystemClock.now().wall.abs_diff(closed.wall);
        if (age >= FRESH_NANOS || self.is_liveness_range()) && !self.host.is_overloaded() {
            let node = self.host.identity.id;
            propose(&mut self.node, Action::Noop { node });
            self.set_asleep(false, cx);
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

    fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    fn is_liveness_range(&self) -> bool {
        self.range == self.host.ranges.liveness()
    }
}
