//! A whole cluster in step mode, on a simulated network, disk and clock, from a seed.
//!
//! Everything runs as shipped but for HTTP, TCP and fjall.

mod clients;
mod conformance;
mod disk;
mod faults;
mod linearizability;
mod network;
#[path = "../../../../tests/oracle/mod.rs"]
mod oracle;
mod scanners;
mod scenarios;
#[path = "../../../../tests/common/seeds.rs"]
mod seeds;
mod splits_and_history;
mod subscribers;
mod takeovers;
mod turns;
mod world;

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use self::clients::Clients;
use self::faults::Faults;
use self::scanners::Scanners;
use self::subscribers::Subscribers;
use self::world::World;

const RANGES: u32 = 3;
/// The average time between two requests for a split, in steps.
const SPLIT_STEPS: u32 = 400;
const FAULTY_MS: u64 = 30_000;
/// After the last fault, each stage of recovery must take no longer.
const RECOVERY_MS: u64 = 20_000;

/// A mistake that a test puts back in, to show that the simulation finds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bug {
    ReusedReadContext,
    EmptyNodeVotes,
}

thread_local! {
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

pub(crate) fn is_planted(bug: Bug) -> bool {
    PLANTED.get() == Some(bug)
}

struct Simulation {
    world: World,
    clients: Clients,
    subscribers: Subscribers,
    scanners: Scanners,
    faults: Faults,
}

impl Simulation {
    /// Runs clients, subscribers and faults, until the time is up or a node has panicked.
    fn with_faults(seed: u64) -> Self {
        let nodes = if seed % 4 == 3 { 5 } else { 3 };
        let mut this = Self {
            world: World::new(seed, nodes, RANGES),
            clients: Clients::default(),
            subscribers: Subscribers::new(),
            scanners: Scanners::default(),
            faults: Faults::default(),
        };
        while this.world.now < FAULTY_MS && this.world.panic().is_none() {
            this.faults.step(&mut this.world);
            this.clients.maybe_begin(&mut this.world);
            if PLANTED.get().is_none() && this.world.random.u32(..SPLIT_STEPS) == 0 {
                // The clients' keys are among these.
                let (node, key) = (this.world.any_node(), this.world.random.u8(1..16) << 4);
                this.world.ask_for_split(node, key);
            }
            this.step();
        }
        this
    }

    fn step(&mut self) {
        self.world.step();
        self.clients.poll(&self.world);
        // The search for a planted bug looks only at the clients, and is quicker with them alone.
        if PLANTED.get().is_none() {
            self.subscribers.poll(&mut self.world);
            self.scanners.poll(&mut self.world);
        }
    }

    #[track_caller]
    fn run_until(&mut self, goal: &str, is_reached: impl Fn(&Self) -> bool) {
        let deadline = self.world.now + RECOVERY_MS;
        while !is_reached(self) {
            assert_eq!(self.world.panic(), None);
            assert!(self.world.now < deadline, "never {goal}: {}", self.world);
            self.step();
        }
    }

    fn recover_and_check(&mut self) {
        self.faults.end(&mut self.world);
        self.run_until("done", |it| it.clients.are_done());
        self.run_until("at rest", |it| it.world.is_at_rest());
        self.clients.read_everything(&self.world);
        self.run_until("read", |it| it.clients.are_done());

        let stored = self.world.versions(0);
        let newest = stored.iter().map(|it| it.timestamp).max().unwrap();
        self.run_until("fed", |it| it.subscribers.have_reached(newest));
        for node in self.world.nodes() {
            assert_eq!(self.world.versions(node), stored, "node {node} differs");
            assert_eq!(self.world.starts(node), self.world.starts(0));
        }
        for (key, mut answer) in std::mem::take(&mut self.world.splits) {
            let is_split = self.world.hosts().all(|it| it.ranges.begins_at(&[key]));
            assert!(
                is_split || answer.try_recv().is_err(),
                "lost the split at {key}"
            );
        }
        self.scanners.check(&stored, &self.clients);
        assert_eq!(self.check_linearizable(), Ok(()));
        self.clients.check_stored(&stored);
        self.subscribers.check(&stored, &self.clients);
    }

    fn check_linearizable(&self) -> Result<(), String> {
        let stored = self.world.nodes().flat_map(|it| self.world.versions(it));
        linearizability::check(&self.clients.calls, &Vec::from_iter(stored))
    }
}

#[test]
fn every_seed_is_linearizable_feeds_everything_and_recovers() {
    let (mut answered, mut wipes, mut snapshots) = (0, 0, 0);
    let (mut splits, mut scans) = (0, 0);
    let seeds = seeds::for_each_seed(8, |seed| {
        let mut simulation = Simulation::with_faults(seed);
        simulation.recover_and_check();
        let calls = simulation.clients.calls.iter();
        answered += calls.filter(|call| call.answer.is_some()).count();
        wipes += simulation.faults.wipes;
        splits += simulation.world.starts(0).len() - RANGES as usize - 1;
        scans += simulation.scanners.done.len();
        let hosts = simulation.world.hosts();
        snapshots += hosts.fold(0, |sum, it| sum + it.counters.snapshots.load(Relaxed));
    });
    println!("{seeds} seeds: {answered} answers, {wipes} wipes, {snapshots} snapshots");
    println!("{splits} splits, {scans} scans");
    assert!(seeds < 8 || (splits > 10 && scans > 50));
    assert!(seeds < 8 || (answered > 1000 && wipes > 0 && snapshots > 0));
}

#[test]
fn a_seed_repeats_itself() {
    let [first, second] = [1, 1].map(|seed| Simulation::with_faults(seed).clients.calls);
    assert!(first.len() > 100 && first == second);
}

/// The checker must reject the history of some seed. A panic does not count.
fn assert_found(bug: Bug) {
    PLANTED.set(Some(bug));
    let is_rejected = |&seed: &u64| Simulation::with_faults(seed).check_linearizable().is_err();
    let seed = (0..100).find(is_rejected);
    PLANTED.set(None);
    println!("found with seed {}", seed.expect("no seed finds it"));
}

#[test]
fn a_reused_read_context_is_found() {
    assert_found(Bug::ReusedReadContext);
}

#[test]
fn a_wiped_node_that_votes_at_once_is_found() {
    assert_found(Bug::EmptyNodeVotes);
}
