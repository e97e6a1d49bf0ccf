//! Scenarios with splits, scans, tenants and deleted history. All times are simulated.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use turnwheel::kv::Timestamp;

use super::clients::{Clients, Expect, Request};
use super::faults::Faults;
use super::linearizability;
use super::scanners::scan;
use super::scenarios::{KEYS, Scenario, scenario};
use super::seeds::for_each_seed;
use super::subscribers::Feed;
use super::world::World;
use crate::policy::{Policy, Tenant};
use crate::ranges::all_keys;
use crate::reading::Reading;
use crate::replica::Input;
use crate::storage::Split;

impl Scenario {
    fn split(&mut self, node: usize, key: &[u8]) {
        let (host, (client, mut answer)) = (self.world.host(node).unwrap(), oneshot::channel());
        let split = Input::Write(host.split_at(key.to_vec().into()), client);
        assert!(host.ranges.containing(key).mailbox.try_send(split).is_ok());
        self.run_until(|_| answer.try_recv().is_ok());
    }

    fn write(&mut self, node: usize, key: u8) -> Timestamp {
        self.begin_write(node, key);
        assert!(self.is_answered());
        self.clients.calls.last().unwrap().written_at().unwrap()
    }

    fn restart_with(&mut self, policy: Policy) {
        self.world.policy = policy;
        for node in self.world.nodes() {
            self.world.crash(node);
            self.world.start(node);
        }
        self.run_until(|it| it.world.is_settled());
    }

    fn keep_history_for_a_second(&mut self) {
        self.restart_with(Policy {
            keep_history: Some(Duration::from_secs(1)),
            ..Policy::default()
        });
    }

    fn sizes(&self, node: usize) -> Vec<u64> {
        let ranges = self
            .world
            .host(node)
            .unwrap()
            .ranges
            .overlapping(&all_keys());
        ranges.iter().map(|it| it.feed().progress().bytes).collect()
    }
}

#[test]
fn writes_that_race_a_split_are_applied_once_and_wait_for_no_timeout() {
    scenario(|it| {
        let began = it.world.now;
        it.world.ask_for_split(0, KEYS[0]);
        while it.world.now < began + 150 {
            it.world
                .nodes()
                .for_each(|node| it.begin_write(node, KEYS[0]));
            it.wait(10);
        }
        it.run_until(|it| it.clients.are_done());
        let slowest = it
            .clients
            .calls
            .iter()
            .map(|it| it.answer.as_ref().unwrap().0 - it.began);
        assert!(slowest.max() < Some(300));
        assert!(
            it.world
                .hosts()
                .all(|it| it.ranges.count() == 4 && it.health().is_ok())
        );
        it.assert_all_hold_the_writes();
    });
}

#[test]
fn a_node_that_was_down_or_wiped_learns_of_splits_from_snapshots() {
    scenario(|it| {
        it.world.crash(2);
        it.wait(6000);
        // The first range splits again and again, and so does its last offspring.
        for key in [0x30, 0x20, 0x10, 0x40, 0x48] {
            it.write(0, key + 1);
            it.split(1, &[key]);
            it.write(0, key + 1);
            it.write(0, 1);
        }
        for _ in 0..2 {
            it.world.start(2);
            it.run_until(|it| it.health(2).is_ok());
            it.wait(20);
            assert_eq!(it.world.starts(2), it.world.starts(0));
            it.clients.check_stored(&it.world.versions(2));
            it.assert_all_hold_the_writes();
            it.world.wipe(2);
        }
    });
}

#[test]
fn a_node_that_was_once_replaced_votes_in_a_new_range() {
    scenario(|it| {
        it.world.wipe(1);
        it.world.start(1);
        it.settle();
        it.world.crash(2);
        it.wait(6000);
        it.split(0, &[KEYS[0]]);
        it.write(1, KEYS[0]);
    });
}

#[test]
fn ranges_split_by_size_but_not_within_a_key() {
    scenario(|it| {
        it.restart_with(Policy {
            split_bytes: Some(500),
            ..Policy::default()
        });
        (1..=30).for_each(|key| _ = it.write(0, key));
        (0..10).for_each(|_| _ = it.write(0, KEYS[2]));
        it.wait(8000);
        for node in it.world.nodes() {
            let mut sizes = it.sizes(node);
            assert_eq!(sizes.split_off(sizes.len() - 2), [0, 1010]);
            assert!(
                sizes.iter().all(|size| (101..=500).contains(size)),
                "{sizes:?}"
            );
            assert_eq!(sizes.iter().sum::<u64>(), 30 * 101);
        }
        it.assert_all_hold_the_writes();
    });
}

#[test]
fn a_ranges_size_falls_only_with_a_new_epoch() {
    scenario(|it| {
        let written = it.write(0, KEYS[0]);
        it.wait(100);
        let range = it.world.host(0).unwrap().range(0);
        let size = || {
            let progress = range.feed().progress();
            (progress.bytes, progress.epoch)
        };
        let split = Split {
            key: vec![KEYS[0] + 1].into(),
            range: 1 << 63,
            term: 1,
            timestamp: written.next(),
        };
        // A sweep may end between these two steps of the disk thread.
        range.feed().split(&split).unwrap();
        assert_eq!(size(), (101, 0));
        range.feed().end_split(&split);
        assert_eq!(size(), (50, 1));
    });
}

#[test]
fn a_tenant_gets_its_own_ranges_and_their_splits_stay_in_its_group() {
    scenario(|it| {
        let (prefix, shares) = ("t".into(), 300);
        it.restart_with(Policy {
            tenants: vec![Tenant { prefix, shares }],
            ..Policy::default()
        });
        it.run_until(|it| it.world.hosts().all(|host| host.ranges.count() == 5));
        it.split(0, b"tm");
        it.run_until(|it| it.world.hosts().all(|host| host.ranges.count() == 6));
        for host in it.world.hosts() {
            let processors = host.scheduler.processors();
            let is_tenants = |id| {
                let info = processors.iter().find(|it| it.id == id).unwrap();
                info.group.name() == Some("tenant t")
            };
            let ranges = host.ranges.all().into_iter();
            let starts = ranges
                .filter(|it| is_tenants(it.processor))
                .map(|it| it.start.clone());
            assert_eq!(Vec::from_iter(starts), ["t", "tm"].map(Bytes::from));
        }
    });
}

#[test]
fn the_keys_above_a_tenants_end_take_no_rangefeed_into_its_group() {
    scenario(|it| {
        // A range begins at the prefix already, so the next split is of one of the tenant's.
        it.split(0, b"t");
        it.wait(1000);
        let (prefix, shares) = ("t".into(), 300);
        it.restart_with(Policy {
            tenants: vec![Tenant { prefix, shares }],
            ..Policy::default()
        });
        it.run_until(|it| it.world.hosts().all(|host| host.ranges.count() == 5));
        let mut feed = Feed::open(&it.world, 0, None).unwrap();
        let written = it.write(0, b'v');
        it.run_until(|it| {
            feed.read(&it.world);
            feed.checkpoint() >= written
        });
        let processors = it.world.host(0).unwrap().scheduler.processors();
        let groups = processors.iter().map(|it| it.group.name());
        // Its range, and that range's rangefeed.
        assert_eq!(groups.filter(|&name| name == Some("tenant t")).count(), 2);
    });
}

#[test]
fn a_scan_sees_a_write_of_a_fast_clock_and_wakes_no_range() {
    scenario(|it| {
        it.world.machines[1].clock_error_ms = 3_600_000;
        it.wait(20);
        let written = it.write(1, KEYS[1]);
        it.settle();
        let host = it.world.host(0).unwrap().clone();
        let (mut reading, mut at) = (Reading::begin(&host, all_keys(), None), None);
        it.run_until(|it| {
            assert_eq!(it.awake_ranges(), 3);
            at = reading.poll(&host);
            at.is_some()
        });
        assert_eq!(scan(&host, at.unwrap())[0].timestamp, written);
        assert!(Some(it.write(0, KEYS[0])) > at);
    });
}

#[test]
fn a_scan_is_answered_by_a_node_whose_disk_is_always_behind() {
    scenario(|it| {
        it.world.machines[2].extra_fsync_ms = 600;
        let host = it.world.host(2).unwrap().clone();
        let (mut reading, began) = (Reading::begin(&host, all_keys(), None), it.world.now);
        while reading.poll(&host).is_none() {
            assert!(it.world.now < began + 6000);
            it.begin_write(0, KEYS[0]);
            it.wait(50);
        }
    });
}

#[test]
fn old_versions_go_unless_an_open_feed_needs_them() {
    scenario(|it| {
        it.keep_history_for_a_second();
        let first = it.write(0, KEYS[0]);
        let mut unread = Feed::open(&it.world, 1, Some(first)).unwrap();
        let last = (0..5).map(|_| it.write(0, KEYS[0])).last().unwrap();
        it.wait(6000);
        assert_eq!([0, 1].map(|node| it.world.versions(node).len()), [1, 6]);
        assert_eq!(it.sizes(0), [101, 0, 0]);

        let mut changes = 0;
        it.run_until(|it| {
            changes += unread.read(&it.world).len();
            it.world.versions(1).len() == 1
        });
        assert_eq!((changes, it.world.versions(1)[0].timestamp), (5, last));

        it.write_to_each_range(0);
        it.restart_with(Policy::default());
        assert!(it.world.host(0).unwrap().store.horizon.offered() >= last);
    });
}

#[test]
fn a_node_that_returns_after_history_was_deleted_revives_no_key() {
    scenario(|it| {
        it.keep_history_for_a_second();
        it.write_to_each_range(0);
        it.wait(100);
        it.world.crash(2);
        it.wait(6000);
        let missed = it.write(0, KEYS[0]);
        let deletion = Request::Write(None, Expect::Anything);
        it.clients.begin(&it.world, 0, KEYS[0], deletion);
        it.wait(6000);
        it.world.policy = Policy::default();
        it.world.start(2);
        it.settle();
        let host = it.world.host(2).unwrap();
        let keys = scan(host, Timestamp::from_wall(host.present()))
            .into_iter()
            .map(|it| it.key[0]);
        assert_eq!(Vec::from_iter(keys), KEYS[1..]);
        assert!(host.store.horizon.offered() > missed);
    });
}

#[test]
fn faults_and_splits_while_history_is_deleted_leave_the_nodes_alike_and_linearizable() {
    for_each_seed(2, |seed| {
        let (world, clients) = (World::new(seed, 3, 3), Clients::default());
        let (mut it, mut faults) = (Scenario { world, clients }, Faults::default());
        it.restart_with(Policy {
            keep_history: Some(Duration::from_secs(1)),
            split_bytes: Some(600),
            ..Policy::default()
        });
        // The checker needs to know which writes without an answer took effect.
        let mut ever_stored = BTreeMap::new();
        let mut look = |world: &World| {
            let versions = world.nodes().flat_map(|node| world.versions(node));
            ever_stored.extend(versions.map(|it| ((it.key.clone(), it.timestamp), it)));
        };
        while it.world.now < 30_000 {
            faults.step(&mut it.world);
            it.clients.maybe_begin(&mut it.world);
            it.wait(1);
            if it.world.now.is_multiple_of(200) {
                look(&it.world);
            }
        }
        faults.end(&mut it.world);
        it.run_until(|it| {
            look(&it.world);
            it.clients.are_done() && it.world.is_at_rest()
        });
        it.clients.read_everything(&it.world);
        assert!(it.is_answered());
        let ever_stored = Vec::from_iter(ever_stored.into_values());
        assert_eq!(
            linearizability::check(&it.clients.calls, &ever_stored),
            Ok(())
        );

        let keys = BTreeMap::from_iter(ever_stored.iter().map(|it| (&it.key, it.clone())));
        let newest = Vec::from_iter(keys.into_values());
        it.run_until(|it| {
            it.world
                .nodes()
                .all(|node| it.world.versions(node) == newest)
        });
    });
}
