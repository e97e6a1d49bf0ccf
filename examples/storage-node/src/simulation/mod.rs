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
mod scenarios;
#[path = "../../../../tests/common/seeds.rs"]
mod seeds;
mod subscribers;
mod world;

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use self::clients::Clients;
use self::faults::Faults;
use self::subscribers::Subscribers;
use self::world::World;

const RANGES: u32 = 3;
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
            faults: Faults::default(),
        };
        while this.world.now < FAULTY_MS && this.world.panic().is_none() {
            this.faults.step(&mut this.world);
            this.clients.maybe_begin(&mut this.world);
            this.step();
        }
        this
    }

    fn step(&mut self) {
        self.world.step();
        self.clients.poll(&self.world);
        self.subscribers.poll(&mut self.world);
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
        self.run_until("settled", |it| it.world.is_settled());
        self.clients.read_everything(&self.world);
        self.run_until("read", |it| it.clients.are_done());

        let stored = self.world.versions(0);
        let newest = stored.iter().map(|it| it.timestamp).max().unwrap();
        self.run_until("fed", |it| it.subscribers.have_reached(newest));
        for node in self.world.nodes() {
            assert_eq!(self.world.versions(node), stored, "node {node} differs");
        }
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
    let seeds = seeds::for_each_seed(8, |seed| {
        let mut simulation = Simulation::with_faults(seed);
        simulation.recover_and_check();
        let calls = simulation.clients.calls.iter();
        answered += calls.filter(|call| call.answer.is_some()).count();
        wipes += simulation.faults.wipes;
        let hosts = simulation.world.hosts();
        snapshots += hosts.fold(0, |sum, it| sum + it.counters.snapshots.load(Relaxed));
    });
    println!("{seeds} seeds: {answered} answers, {wipes} wipes, {snapshots} snapshots");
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
