//! What all of a node's processors share. It has no socket, file or thread of its own, so the
//! simulation runs it as it is.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;
use turnwheel::kv::Clock;
use turnwheel::mailbox::{self, ByteBudget, Sender};
use turnwheel::{Events, Handle, ProcessorId, ProcessorOptions, WorkerState};

use crate::clock::NodeClock;
use crate::cluster::{Closer, Liveness, Monitor, Position, Promise, Standing, Status};
use crate::config::Identity;
use crate::feeds::Feeds;
use crate::metrics::Counters;
use crate::net::{Body, Envelope, Peers, RaftMessage, RangeMessage};
use crate::ranges::{RangeId, Ranges};
use crate::replica::{INPUT, Input, MOVE_LEADER, Replica};
use crate::storage::{DiskQueue, Store};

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
}

pub(crate) struct Host {
    pub identity: Identity,
    /// Random. It tells this process's requests from those of other nodes and earlier starts.
    pub incarnation: u64,
    pub ranges: Ranges,
    pub scheduler: Handle,
    /// By range.
    pub processors: Vec<ProcessorId>,
    mailboxes: Vec<Sender<Input>>,
    positions: Vec<Mutex<Position>>,
    /// These two get each message with its sender.
    pub monitor: Sender<(u64, Status)>,
    pub closer: Sender<(u64, Promise)>,
    pub store: Store,
    pub disk: Arc<DiskQueue>,
    pub peers: Arc<Peers>,
    pub clock: NodeClock,
    pub feeds: Feeds,
    pub standing: Standing,
    pub liveness: Liveness,
    /// A turn for each snapshot that is being fetched.
    pub downloads: Arc<Semaphore>,
    pub counters: Counters,
}

impl Host {
    /// Loads the store, and registers one processor for each range, the monitor and the closer.
    pub fn start(surroundings: Surroundings) -> anyhow::Result<Arc<Self>> {
        let Surroundings {
            identity,
            scheduler,
            store,
            ..
        } = surroundings;
        let count = identity.ranges;
        let ranges = Ranges { count };
        let logs = store.load_logs(identity)?;
        let clock = NodeClock::new(surroundings.clock, store.clock_floor()?);
        let standing = Standing::default();
        if let Some(membership) = store.membership()? {
            standing.set_membership(membership);
        }

        // A mailbox needs its processor's ID, and the processor needs the mailbox: reserve IDs first.
        let reserve = |name: String, priority| {
            let options = ProcessorOptions::new().name(name);
            scheduler.reserve(options.ticks(true).priority(priority))
        };
        let budget = ByteBudget::new(MAILBOX_BYTES);
        let (mut processors, mut mailboxes, mut reserved) = (Vec::new(), Vec::new(), Vec::new());
        for range in 0..=ranges.liveness() {
            // The liveness range waits neither for the others' runs nor for their memory.
            let is_liveness = range == ranges.liveness();
            let mut mailbox = mailbox::Builder::new(MAILBOX_MESSAGES);
            if !is_liveness {
                mailbox = mailbox.budget(&budget);
            }
            let reservation = reserve(format!("range {range}"), is_liveness)?;
            let id = reservation.id();
            let (sender, receiver) = mailbox.build_sized(&scheduler, id, INPUT, Input::size);
            processors.push(id);
            mailboxes.push(sender);
            reserved.push((range, reservation, receiver));
        }
        let (monitor, closer) = (
            reserve("monitor".into(), true)?,
            reserve("closer".into(), true)?,
        );
        let mailbox = || mailbox::Builder::new(NODE_MAILBOX_MESSAGES);
        let (to_monitor, for_monitor) = mailbox().build(&scheduler, monitor.id(), INPUT);
        let (to_closer, for_closer) = mailbox().build(&scheduler, closer.id(), INPUT);

        let replicas = processors.iter().zip(&logs).take(count as usize);
        let replicas = replicas.map(|(&id, log)| (id, log.applied()));
        let host = Arc::new(Self {
            feeds: Feeds::new(&scheduler, &store, &clock, ranges, replicas)?,
            identity,
            incarnation: surroundings.incarnation,
            ranges,
            scheduler,
            positions: logs.iter().map(|_| Mutex::default()).collect(),
            processors,
            mailboxes,
            monitor: to_monitor,
            closer: to_closer,
            store,
            disk: surroundings.queues.disk,
            peers: surroundings.queues.peers,
            clock,
            standing,
            liveness: Liveness::new(identity.nodes),
            downloads: Arc::new(Semaphore::new(MAX_DOWNLOADS)),
            counters: Counters::default(),
        });
        for ((range, reservation, mailbox), log) in reserved.into_iter().zip(logs) {
            let id = reservation.start(Replica::new(Arc::clone(&host), range, log, mailbox)?)?;
            host.scheduler.schedule(id, INPUT)?;
        }
        closer.start(Closer::new(Arc::clone(&host), for_closer))?;
        let monitor = monitor.start(Monitor::new(Arc::clone(&host), for_monitor))?;
        host.scheduler.schedule(monitor, Events::REQUEST)?;
        Ok(host)
    }

    pub fn mailbox(&self, range: RangeId) -> &Sender<Input> {
        &self.mailboxes[range as usize]
    }

    pub fn position(&self, range: RangeId) -> MutexGuard<'_, Position> {
        self.positions[range as usize].lock()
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
        self.scheduler.schedule_many(&self.processors, MOVE_LEADER);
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
