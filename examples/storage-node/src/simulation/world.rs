//! The machines, and the time that passes for them. Nodes are counted from 0 here.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use turnwheel::kv::{Timestamp, Version};
use turnwheel::{Report, Stepper};

use super::disk::{DISK_IS_FULL, Disk};
use super::network::Network;
use crate::config::Identity;
use crate::host::{Host, Queues, Surroundings};
use crate::net;
use crate::policy::Policy;
use crate::ranges::RangeId;
use crate::replica::{Input, Outcome};
use crate::storage::{Batch, Store};

/// A message takes one step, and so does an fsync.
const STEP_MS: u64 = 10;
/// What the clocks show at the start.
const EPOCH_MS: u64 = 1_000_000;

#[derive(Default)]
pub(super) struct Machine {
    pub disk: Arc<Disk>,
    pub clock_error_ms: i64,
    pub extra_fsync_ms: u64,
    pub is_paused: bool,
    /// False from when its disk is new until it has been healthy.
    pub has_the_data: bool,
    clock_ms: Arc<AtomicU64>,
    process: Option<Process>,
}

struct Process {
    host: Arc<Host>,
    stepper: Stepper,
    /// With the time at which its fsync ends.
    batch: Option<(Batch, u64)>,
}

pub(super) struct World {
    /// In milliseconds.
    pub now: u64,
    pub random: Rng,
    pub machines: Vec<Machine>,
    pub network: Network,
    /// Why frames were refused.
    pub refusals: Vec<String>,
    /// The keys at which splits were asked for, and the answers.
    pub splits: Vec<(u8, oneshot::Receiver<Outcome>)>,
    /// For the nodes that start from now on.
    pub policy: Policy,
    ranges: u32,
    panic: Arc<Mutex<Option<String>>>,
}

impl World {
    /// Starts every node on an empty disk.
    pub fn new(seed: u64, nodes: usize, ranges: u32) -> Self {
        let mut world = Self {
            now: 0,
            random: Rng::with_seed(seed),
            machines: (0..nodes).map(|_| Machine::default()).collect(),
            network: Network::default(),
            refusals: Vec::new(),
            splits: Vec::new(),
            policy: Policy::default(),
            ranges,
            panic: Arc::default(),
        };
        world.nodes().for_each(|node| world.start(node));
        world
    }

    pub fn nodes(&self) -> Range<usize> {
        0..self.machines.len()
    }

    pub fn any_node(&mut self) -> usize {
        self.random.usize(self.nodes())
    }

    /// `None` while the node is down.
    pub fn host(&self, node: usize) -> Option<&Arc<Host>> {
        self.machines[node].process.as_ref().map(|it| &it.host)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Arc<Host>> {
        self.nodes().filter_map(|node| self.host(node))
    }

    /// The first panic of any processor, or error that no fault explains.
    pub fn panic(&self) -> Option<String> {
        self.panic.lock().clone()
    }

    /// Does nothing to a node that is up.
    pub fn start(&mut self, node: usize) {
        if self.host(node).is_some() {
            return;
        }
        let identity = Identity {
            id: node as u64 + 1,
            nodes: self.machines.len() as u64,
            ranges: self.ranges,
        };
        let (queues, panic) = (Queues::new(identity.nodes), Arc::clone(&self.panic));
        let on_report = move |report: Report| _ = panic.lock().get_or_insert(report.to_string());
        let builder = queues.scheduler().workers(2).on_report(on_report);
        let stepper = builder.build_stepped(self.random.u64(..)).unwrap();
        let machine = &mut self.machines[node];
        let clock_ms = Arc::clone(&machine.clock_ms);
        let host = Host::start(Surroundings {
            identity,
            incarnation: self.random.u64(..),
            scheduler: stepper.handle(),
            queues,
            store: Store::new(Arc::clone(&machine.disk) as _),
            clock: Arc::new(move || Timestamp::from_wall(clock_ms.load(Relaxed) * 1_000_000)),
            policy: self.policy.clone(),
        });
        machine.process = Some(Process {
            host: host.unwrap(),
            stepper,
            batch: None,
        });
    }

    pub fn crash(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        (machine.process, machine.is_paused) = (None, false);
        machine.disk.lose_power(&mut self.random);
    }

    pub fn wipe(&mut self, node: usize) {
        self.crash(node);
        let machine = &mut self.machines[node];
        (machine.disk, machine.has_the_data) = (Arc::default(), false);
    }

    pub fn set_isolated(&mut self, node: usize, is_isolated: bool) {
        for link in self.nodes().flat_map(|it| [(it, node), (node, it)]) {
            match is_isolated {
                true => self.network.cut.insert(link),
                false => self.network.cut.remove(&link),
            };
        }
    }

    pub fn step(&mut self) {
        self.now += STEP_MS;
        while let Some((to, frame)) = self.network.arrival(self.now) {
            let host = self.host(to).filter(|_| !self.machines[to].is_paused);
            if let Some(Err(refusal)) = host.map(|host| net::deliver(host, &frame)) {
                self.refusals.push(refusal.to_string());
            }
        }
        for node in self.nodes() {
            // As in the program, a failed write ends the process.
            if let Err(error) = self.machines[node].step(self.now) {
                if error.to_string() != DISK_IS_FULL {
                    self.panic.lock().get_or_insert(error.to_string());
                }
                self.crash(node);
            }
            for to in self.nodes() {
                if let Some(host) = self.host(node) {
                    let frames = Bytes::from(host.peers.take_frames(to as u64 + 1));
                    self.network
                        .send(self.now, (node, to), frames, &mut self.random);
                }
            }
        }
    }

    /// True if every node is healthy, and leads its share of the ranges and no other.
    pub fn is_settled(&self) -> bool {
        let leads_its_share = |host: &Host| {
            let ranges = host.ranges.all();
            ranges
                .iter()
                .all(|it| it.is_led_here() == host.identity.should_lead(it.id))
                && self
                    .hosts()
                    .all(|it| it.ranges.count() == host.ranges.count())
        };
        let mut hosts = self.nodes().map(|node| self.host(node));
        hosts.all(|host| host.is_some_and(|it| it.health().is_ok() && leads_its_share(it)))
    }

    /// True if it is settled and no write is under way, not even one whose client has given up.
    pub fn is_at_rest(&self) -> bool {
        // The liveness range never sleeps.
        let is_asleep = |host: &Host| host.counters.awake_ranges.load(Relaxed) == 1;
        self.is_settled()
            && self.now > self.network.late_until + STEP_MS
            && self.hosts().all(|it| is_asleep(it))
    }

    /// Does nothing if the node is down, and waits for no answer.
    pub fn ask_for_split(&mut self, node: usize, key: u8) {
        if let Some(host) = self.host(node) {
            let (client, answer) = oneshot::channel();
            let split = Input::Write(host.split_at(vec![key].into()), client);
            let _ = host.ranges.containing(&[key]).mailbox.try_send(split);
            self.splits.push((key, answer));
        }
    }

    /// The first key and the ID of each range of a node that is up.
    pub fn starts(&self, node: usize) -> Vec<(Bytes, RangeId)> {
        let ranges = self.host(node).unwrap().ranges.all();
        ranges.iter().map(|it| (it.start.clone(), it.id)).collect()
    }

    pub fn versions(&self, node: usize) -> Vec<Version> {
        let store = Store::new(Arc::clone(&self.machines[node].disk) as _);
        let versions = store.users.versions((b"", Timestamp::ZERO), &[0xff; 8]);
        versions.map(Result::unwrap).collect()
    }
}

impl Machine {
    fn step(&mut self, now: u64) -> anyhow::Result<()> {
        let clock_ms = (EPOCH_MS + now).saturating_add_signed(self.clock_error_ms);
        self.clock_ms.store(clock_ms, Relaxed);
        let Some(process) = self.process.as_mut().filter(|_| !self.is_paused) else {
            return Ok(());
        };
        let host = &process.host;
        if let Some((batch, _)) = process.batch.take_if(|(_, end)| *end <= now) {
            batch.finish(host)?;
        }
        process.stepper.advance(Duration::from_millis(STEP_MS));
        assert!(process.stepper.run_until_idle(100_000), "a processor spins");
        if process.batch.is_none() && host.disk.bytes() > 0 {
            process.batch = Some((Batch::commit(host)?, now + self.extra_fsync_ms));
        }
        self.has_the_data = self.has_the_data || host.health().is_ok();
        Ok(())
    }
}

impl fmt::Display for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for host in self.hosts() {
            write!(f, "\nnode {} is {:?}:", host.identity.id, host.health())?;
            for range in host.ranges.all() {
                let position = *range.position.lock();
                write!(f, " term {} {:?},", position.term, position.leads_up_to)?;
            }
        }
        Ok(())
    }
}
