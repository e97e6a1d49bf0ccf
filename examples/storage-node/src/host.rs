//! What all of a node's processors share. It has no socket, file or thread of its own, so the
//! simulation runs it as it is.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use turnwheel::kv::{Clock, Span, Timestamp};
use turnwheel::mailbox::{self, ByteBudget, Sender};
use turnwheel::{Events, Group, GroupOptions, Handle, ProcessorId, ProcessorOptions, WorkerState};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::clock::NodeClock;
use crate::cluster::{Closer, Liveness, Monitor, Promise, Standing, Status};
use crate::config::Identity;
use crate::feeds::{Feeds, RangeFeed};
use crate::metrics::Counters;
use crate::net::{Body, Envelope, Peers, RaftMessage, RangeMessage};
use crate::policy::Policy;
use crate::ranges::{END_OF_KEYS, LocalRange, RangeId, Ranges, first_starts};
use crate::replica::{INPUT, Input, Log, MOVE_LEADER, NewRange, Origin, Outcome, Replica, Write};
use crate::storage::{DiskQueue, Store};
use crate::system::System;
use crate::upkeep::Upkeep;

const TICK: Duration = Duration::from_millis(100);
const MAILBOX_MESSAGES: usize = 16_384;
/// For all the data ranges' mailboxes together.
const MAILBOX_BYTES: usize = 64 << 20;
/// For the monitor, and for the closer.
const NODE_MAILBOX_MESSAGES: usize = 64;
/// New writes are refused while the log entries that are not yet applied take more than this.
const MAX_UNAPPLIED_BYTES: usize = 64 << 20;
const MAX_DOWNLOADS: usize = 16;

/// Runs only queue their writes and messages. The disk thread and the connections are woken once
/// for each batch of runs, so that its ranges share an fsync and a packet.
#[derive(Clone)]
pub(crate) struct Queues {
    disk: Arc<DiskQueue>,
    peers: Arc<Peers>,
}

impl Queues {
    pub fn new(nodes: u64) -> Self {
        Self {
            disk: Arc::default(),
            peers: Arc::new(Peers::new(nodes)),
        }
    }

    /// Begins to set up the scheduler that a host with these queues needs.
    pub fn scheduler(&self) -> turnwheel::Builder {
        let queues = self.clone();
        let builder = turnwheel::Scheduler::builder().tick_period(TICK);
        builder.worker_state(move |_| queues.clone())
    }
}

impl WorkerState for Queues {
    fn end_batch(&mut self, _: &Handle) {
        self.disk.flush();
        self.peers.flush();
    }
}

/// The world as a host sees it.
pub(crate) struct Surroundings {
    pub identity: Identity,
    pub incarnation: u64,
    pub scheduler: Handle,
    pub queues: Queues,
    pub store: Store,
    pub clock: Arc<dyn Clock>,
    pub policy: Policy,
}

pub(crate) struct Host {
    pub identity: Identity,
    /// Random. It tells this process's requests from those of other nodes and earlier starts.
    pub incarnation: u64,
    pub ranges: Arc<Ranges>,
    pub scheduler: Handle,
    pub policy: Policy,
    /// One for each of the policy's tenants.
    tenant_groups: Vec<Group>,
    mailbox_budget: ByteBudget,
    /// These two get each message with its sender.
    pub monitor: Sender<(u64, Status)>,
    pub closer: Sender<(u64, Promise)>,
    pub closer_id: ProcessorId,
    pub store: Store,
    pub disk: Arc<DiskQueue>,
    pub peers: Arc<Peers>,
    pub clock: NodeClock,
    pub feeds: Feeds,
    pub system: System,
    pub standing: Standing,
    pub liveness: Liveness,
    /// A turn for each snapshot that is being fetched.
    pub downloads: Arc<Semaphore>,
    pub counters: Counters,
}

impl Host {
    /// Loads the store, and registers one processor for each range and a few for the whole node.
    pub fn start(surroundings: Surroundings) -> anyhow::Result<Arc<Self>> {
        let Surroundings {
            identity,
            scheduler,
            store,
            policy,
            ..
        } = surroundings;
        let ranges = Arc::new(Ranges::new(identity.ranges));
        store.load_horizon()?;
        let clock = NodeClock::new(surroundings.clock, store.clock_floor()?);
        let standing = Standing::default();
        if let Some(membership) = store.membership()? {
            standing.set_membership(membership);
        }

        // A mailbox needs its processor's ID, and the processor needs the mailbox: reserve IDs first.
        let reserve = |name: &str| {
            let options = ProcessorOptions::new().name(name);
            scheduler.reserve(options.ticks(true).priority(true))
        };
        let (monitor, closer) = (reserve("monitor")?, reserve("closer")?);
        let mailbox = || mailbox::Builder::new(NODE_MAILBOX_MESSAGES);
        let (to_monitor, for_monitor) = mailbox().build(&scheduler, monitor.id(), INPUT);
        let (to_closer, for_closer) = mailbox().build(&scheduler, closer.id(), INPUT);

        let tenant_groups = policy.tenants.iter().map(|tenant| {
            let options = GroupOptions::new().name(format!("tenant {}", tenant.prefix));
            scheduler.create_group(options.shares(tenant.shares))
        });
        let host = Arc::new(Self {
            system: System::new(&scheduler, store.system.clone(), &clock)?,
            feeds: Feeds::new(&scheduler, &store, &clock, &ranges)?,
            tenant_groups: tenant_groups.collect::<Result<_, _>>()?,
            identity,
            incarnation: surroundings.incarnation,
            ranges,
            scheduler,
            policy,
            mailbox_budget: ByteBudget::new(MAILBOX_BYTES),
            monitor: to_monitor,
            closer: to_closer,
            closer_id: closer.id(),
            store,
            disk: surroundings.queues.disk,
            peers: surroundings.queues.peers,
            clock,
            standing,
            liveness: Liveness::new(identity.nodes),
            downloads: Arc::new(Semaphore::new(MAX_DOWNLOADS)),
            counters: Counters::default(),
        });
        host.start_stored_ranges()?;
        let background = GroupOptions::new().name("upkeep").background(true);
        let background = host.scheduler.create_group(background)?;
        let upkeep = ProcessorOptions::new().name("upkeep").ticks(true);
        host.scheduler
            .register_with(upkeep.group(&background), Upkeep::new(Arc::clone(&host)))?;
        closer.start(Closer::new(Arc::clone(&host), for_closer))?;
        let monitor = monitor.start(Monitor::new(Arc::clone(&host), for_monitor))?;
        host.scheduler.schedule(monitor, Events::REQUEST)?;
        Ok(host)
    }

    fn start_stored_ranges(self: &Arc<Self>) -> anyhow::Result<()> {
        let mut logs = self.store.load_logs(self.identity)?;
        let mut take_log = |id| logs.remove(&id).context("a range's state is missing");
        let mut starts = BTreeMap::from_iter(first_starts(self.identity.ranges));
        starts.extend(
            self.store
                .splits()?
                .into_iter()
                .map(|it| (it.key, it.range)),
        );
        let ends = Vec::from_iter(starts.keys().skip(1).cloned().chain([END_OF_KEYS]));
        for ((start, id), end) in starts.into_iter().zip(ends) {
            let (span, log) = (Span::new(start, end)?, take_log(id)?);
            let feed = self.feeds.of_stored_range(span.clone(), log.applied());
            self.start_range(id, Some((span, feed)), log, Origin::Store)?;
        }
        let liveness = self.ranges.liveness();
        let log = take_log(liveness)?;
        self.system.restore(log.applied().closed);
        self.start_range(liveness, None, log, Origin::Store)?;
        anyhow::ensure!(
            logs.is_empty(),
            "the store has more ranges than the FORMAT file says"
        );
        Ok(())
    }

    /// Called by the disk thread once the split can be read from the store.
    pub fn split_off(self: &Arc<Self>, parent: RangeId, new: NewRange) -> anyhow::Result<()> {
        let (parent, split) = (self.range(parent), new.split);
        let log = Log::new(self.identity.nodes, split.first_state());
        let keys = parent.feed().split(&split)?;
        if let Err(error) = self.start_range(split.range, Some(keys), log, new.origin) {
            return match error.downcast_ref() {
                Some(turnwheel::Error::ShuttingDown) => Ok(()),
                _ => Err(error),
            };
        }
        parent.feed().end_split(&split);
        if let Some(client) = new.client {
            let _ = client.send(Outcome::Written(split.timestamp));
        }
        Ok(())
    }

    /// Only the liveness range has no `keys`. It waits neither for the others' runs nor for their
    /// memory.
    fn start_range(
        self: &Arc<Self>,
        id: RangeId,
        keys: Option<(Span, RangeFeed)>,
        log: Log,
        origin: Origin,
    ) -> anyhow::Result<()> {
        let mut options = ProcessorOptions::new().name(format!("range {id}"));
        let mut mailbox = mailbox::Builder::new(MAILBOX_MESSAGES);
        let (mut start, mut end) = Default::default();
        if let Some((span, feed)) = &keys {
            (start, end) = (span.start().clone(), span.end().clone());
            mailbox = mailbox.budget(&self.mailbox_budget);
            let group = match self.policy.tenant_of(span.start()) {
                Some(tenant) => self.tenant_groups[tenant].clone(),
                None => self.scheduler.default_group(),
            };
            options = options.group(&group);
            // Also the default one: a range that is split off a tenant's would inherit its group.
            feed.set_group(&group);
        }
        let options = options.ticks(true).priority(keys.is_none());
        let reservation = self.scheduler.reserve(options)?;
        let processor = reservation.id();
        let (mailbox, receiver) =
            mailbox.build_sized(&self.scheduler, processor, INPUT, Input::size);
        let range = Arc::new(LocalRange {
            id,
            start,
            processor,
            mailbox,
            position: Mutex::default(),
            leader: AtomicU64::default(),
            feed: keys.map(|(_, feed)| feed),
        });
        let shared = Arc::clone(&range);
        let replica = Replica::new(Arc::clone(self), shared, end, log, origin, receiver)?;
        self.ranges.insert(range);
        reservation.start(replica)?;
        Ok(self.scheduler.schedule(processor, INPUT)?)
    }

    /// `id` must be that of a replica on this node.
    pub fn range(&self, id: RangeId) -> Arc<LocalRange> {
        self.ranges.get(id).expect("a range never goes away")
    }

    pub fn mailbox(&self, range: RangeId) -> Sender<Input> {
        self.range(range).mailbox.clone()
    }

    #[cfg(test)]
    pub fn position(&self, range: RangeId) -> crate::cluster::Position {
        *self.range(range).position.lock()
    }

    /// The request that makes a range begin at `key`.
    pub fn split_at(&self, key: Bytes) -> Write {
        Write {
            new_range: Some(xxh3_64_with_seed(&key, self.incarnation) | 1 << 63),
            ..Write::new(key, None, None)
        }
    }

    /// The clock's wall time, or just above that of a write that a faster clock stamped.
    pub fn present(&self) -> u64 {
        self.clock.now().wall.max(self.feeds.newest_wall() + 1)
    }

    /// Whether `at` is further ahead than a node with a faster clock may have given out.
    pub fn is_future(&self, at: Timestamp) -> bool {
        const MAX_AHEAD: Duration = Duration::from_secs(5);
        at > Timestamp::from_wall(self.present()).saturating_add(MAX_AHEAD)
    }

    /// Queues a message for another node. False if its queue is full, or there is no such node.
    pub fn send(&self, to: u64, body: Body) -> bool {
        let envelope = Envelope {
            from: self.identity.id,
            cluster: self.standing.cluster(),
            clock_floor: self.clock.floor(),
            body,
        };
        self.peers.send(to, &envelope)
    }

    pub fn send_raft(&self, range: RangeId, message: RaftMessage) {
        let to = message.message.to;
        self.send(to, Body::Range(range, RangeMessage::Raft(message)));
    }

    /// True while this node's disk, or a quorum's, is too far behind to take new writes.
    pub fn is_overloaded(&self) -> bool {
        self.disk.is_full() || self.counters.unapplied_bytes.load(Relaxed) > MAX_UNAPPLIED_BYTES
    }

    /// Why the node should not be sent requests, if there is a reason.
    pub fn health(&self) -> Result<(), String> {
        self.standing.membership()?;
        let lagging = self.counters.lagging_ranges.load(Relaxed);
        if self.standing.is_leaving() {
            Err("the node is shutting down".into())
        } else if self.is_overloaded() {
            Err("overloaded: the disks are behind".into())
        } else if !self.liveness.is_alive(self.identity.id) {
            Err("no quorum answers".into())
        } else if lagging > 0 {
            Err(format!("ranges that have yet to catch up: {lagging}"))
        } else if self.standing.cluster().is_none() {
            Err("the cluster has yet to agree on its ID".into())
        } else {
            Ok(())
        }
    }

    /// Has every range that is led here look for a successor.
    pub fn begin_to_leave(&self) {
        self.standing.leave();
        self.scheduler
            .schedule_many(&self.ranges.processors(), MOVE_LEADER);
    }
}

/// Ends the process. After a storage fault, only a restart from the log is safe.
pub(crate) fn fatal(cause: impl Display) -> ! {
    if cfg!(test) {
        panic!("{cause:#}");
    }
    // Not through the log, whose thread would not live to write it.
    eprintln!("turnwheel-node: {cause:#}");
    std::process::exit(1)
}
