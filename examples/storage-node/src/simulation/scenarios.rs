//! One fault at a time. All times are simulated.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use turnwheel::rangefeed::Event;

use super::clients::{Call, Clients, Expect, Request};
use super::seeds::for_each_seed;
use super::subscribers::Feed;
use super::world::World;

/// One in each range. Once the cluster has settled, node 0 leads the first, and so on.
pub(super) const KEYS: [u8; 3] = [0x10, 0x70, 0xd0];

pub(super) struct Scenario {
    pub world: World,
    pub clients: Clients,
}

/// Runs `test` on a few settled clusters of three nodes.
pub(super) fn scenario(test: impl Fn(&mut Scenario)) {
    for_each_seed(2, |seed| {
        let mut scenario = Scenario {
            world: World::new(seed, 3, 3),
            clients: Clients::default(),
        };
        scenario.settle();
        test(&mut scenario);
    });
}

impl Scenario {
    pub fn wait(&mut self, ms: u64) {
        let end = self.world.now + ms;
        self.run_until(|it| it.world.now >= end);
    }

    #[track_caller]
    pub fn run_until(&mut self, mut is_reached: impl FnMut(&Self) -> bool) {
        let deadline = self.world.now + 30_000;
        while !is_reached(self) {
            assert!(self.world.now < deadline, "{}", self.world);
            self.world.step();
            self.clients.poll(&self.world);
            assert_eq!(self.world.panic(), None);
        }
    }

    #[track_caller]
    pub fn settle(&mut self) {
        self.run_until(|it| it.world.is_at_rest());
    }

    pub fn awake_ranges(&self) -> usize {
        let hosts = self.world.hosts();
        hosts.map(|it| it.counters.awake_ranges.load(Relaxed)).sum()
    }

    pub fn health(&self, node: usize) -> Result<(), String> {
        self.world.host(node).unwrap().health()
    }

    pub fn begin_write(&mut self, node: usize, key: u8) {
        let value = Bytes::from(format!("{:>100}", self.clients.calls.len()));
        let request = Request::Write(Some(value), Expect::Anything);
        self.clients.begin(&self.world, node, key, request);
    }

    /// Waits for the calls in progress, and says whether the last got an answer.
    pub fn is_answered(&mut self) -> bool {
        self.run_until(|it| it.clients.are_done());
        self.clients.calls.last().unwrap().answer.is_some()
    }

    #[track_caller]
    pub fn write_to_each_range(&mut self, node: usize) {
        for key in KEYS {
            self.begin_write(node, key);
            assert!(self.is_answered());
        }
    }

    #[track_caller]
    pub fn assert_all_hold_the_writes(&mut self) {
        self.settle();
        for node in self.world.nodes() {
            self.clients.check_stored(&self.world.versions(node));
        }
    }
}

#[test]
fn a_wiped_node_does_not_vote_a_write_away() {
    scenario(|it| {
        it.world.crash(2);
        it.begin_write(0, KEYS[0]);
        assert!(it.is_answered());
        it.world.crash(0);
        it.world.wipe(1);
        it.world.start(1);
        it.world.start(2);
        it.wait(10_000);
        it.clients.begin(&it.world, 2, KEYS[0], Request::Read);
        assert!(!it.is_answered());
        assert!(it.health(1).unwrap_err().contains("directory is empty"));
        assert_eq!(it.health(2).unwrap_err(), "no quorum answers");

        it.world.start(0);
        it.assert_all_hold_the_writes();
    });
}

#[test]
fn a_rejoining_node_votes_only_once_it_has_caught_up() {
    scenario(|it| {
        it.world.network.cut.insert((0, 2));
        it.begin_write(0, KEYS[0]);
        assert!(it.is_answered());
        it.world.wipe(1);
        it.world.start(1);
        it.run_until(|it| it.world.host(1).unwrap().standing.membership().is_ok());
        it.world.crash(0);
        it.wait(10_000);
        it.clients.begin(&it.world, 2, KEYS[0], Request::Read);
        assert!(!it.is_answered());

        it.world.network.cut.clear();
        it.world.start(0);
        it.assert_all_hold_the_writes();
        it.world.crash(0);
        it.wait(5000);
        it.write_to_each_range(1);
    });
}

#[test]
fn logs_are_cut_while_a_node_is_down_and_it_returns_to_its_share_of_leaders() {
    scenario(|it| {
        it.world.crash(2);
        it.wait(6000);
        (0..30).for_each(|_| it.write_to_each_range(0));
        for host in it.world.hosts() {
            assert!(host.counters.log_entries.load(Relaxed) < 16);
        }
        it.world.start(2);
        assert!(it.health(2).unwrap_err().contains("catch up"));
        it.run_until(|it| it.health(2).is_ok());
        it.wait(20);
        it.clients.check_stored(&it.world.versions(2));
        let counters = &it.world.host(2).unwrap().counters;
        assert!(counters.snapshots.load(Relaxed) >= 4);
        it.settle();
    });
}

#[test]
fn a_node_of_another_cluster_is_refused() {
    scenario(|it| {
        let mut other = World::new(it.world.random.u64(..), 3, 3);
        while !other.is_settled() {
            other.step();
        }
        other.crash(2);
        it.world.crash(2);
        it.world.machines[2].disk = std::mem::take(&mut other.machines[2].disk);
        it.world.start(2);
        it.wait(6000);
        it.write_to_each_range(0);
        assert!(it.world.versions(2).is_empty() && it.health(2).is_err());
        assert!(it.world.refusals[0].contains("belongs to cluster"));
    });
}

#[test]
fn a_forwarded_write_that_is_lost_or_repeated_is_applied_once() {
    scenario(|it| {
        let term = |it: &Scenario| it.world.host(0).unwrap().position(0).term;
        let term_before = term(it);
        // First the write is lost, and then the news that it has arrived.
        for link in [(1, 0), (0, 1)] {
            it.world.network.cut.insert(link);
            it.begin_write(1, KEYS[0]);
            it.wait(300);
            it.world.network.cut.clear();
            it.world.network.weather.repeated = 100;
            assert!(it.is_answered());
        }
        assert_eq!(term(it), term_before);
        it.assert_all_hold_the_writes();
    });
}

#[test]
fn a_burst_that_overfills_the_queue_to_the_leader_is_applied_whole_and_once() {
    scenario(|it| {
        for number in 0..55 {
            let request = Request::Write(Some(vec![number; 1 << 20].into()), Expect::Anything);
            it.clients.begin(&it.world, 2, KEYS[0], request);
        }
        it.run_until(|it| it.clients.are_done());
        assert_eq!(
            it.clients.calls.iter().filter_map(Call::written_at).count(),
            55
        );
        it.settle();
        assert_eq!(
            it.world
                .host(0)
                .unwrap()
                .counters
                .writes_applied
                .load(Relaxed),
            55
        );
    });
}

#[test]
fn a_node_that_leaves_hands_its_ranges_over() {
    scenario(|it| {
        let began = it.world.now;
        it.world.host(0).unwrap().begin_to_leave();
        it.begin_write(1, KEYS[0]);
        it.run_until(|it| it.world.host(0).unwrap().counters.led_ranges.load(Relaxed) == 0);
        it.world.crash(0);
        assert!(it.is_answered());
        assert!(it.world.now - began < 300);
    });
}

#[test]
fn a_feed_on_a_fast_clock_gets_the_next_write_of_a_slow_one() {
    scenario(|it| {
        it.write_to_each_range(0);
        it.world.machines[1].clock_error_ms = 3_600_000;
        it.wait(100);
        let mut feed = Feed::open(&it.world, 1, None).unwrap();
        it.write_to_each_range(0);
        let written = it.clients.calls[5].written_at().unwrap();
        let mut changes = 0;
        it.run_until(|it| {
            changes += feed.read(&it.world).len();
            feed.checkpoint() >= written
        });
        assert_eq!(changes, 3);
    });
}

#[test]
fn a_new_feed_omits_a_write_that_was_answered_before_it_reached_the_store() {
    scenario(|it| {
        // The first write commits while its leader's disk is busy with the second.
        for (machine, fsync_ms) in it.world.machines.iter_mut().zip([400, 600, 600]) {
            machine.extra_fsync_ms = fsync_ms;
        }
        let is_stored = |it: &Scenario, at| it.world.versions(0).iter().any(|v| v.timestamp == at);
        let mut newest = None;
        while newest.is_none_or(|at| is_stored(it, at)) {
            assert!(it.clients.calls.len() < 200, "no write was answered early");
            it.begin_write(0, KEYS[0]);
            it.wait(50);
            newest = it.clients.calls.iter().filter_map(Call::written_at).max();
        }
        let mut feed = Feed::open(&it.world, 0, None).unwrap();
        let mut changes = Vec::new();
        it.run_until(|it| {
            changes.extend(feed.read(&it.world));
            !changes.is_empty()
        });
        assert!(matches!(changes[0], Event::Value { timestamp, .. } if Some(timestamp) > newest));
    });
}

#[test]
fn an_idle_feed_advances_and_wakes_no_range() {
    scenario(|it| {
        let mut feed = Feed::open(&it.world, 0, None).unwrap();
        let mut checkpoints = Vec::new();
        it.run_until(|it| {
            assert!(feed.read(&it.world).is_empty());
            assert_eq!(it.awake_ranges(), 3);
            checkpoints.push(feed.checkpoint());
            checkpoints.dedup();
            checkpoints.len() > 10
        });
    });
}
