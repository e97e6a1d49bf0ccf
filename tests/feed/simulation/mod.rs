//! Random writes, faults and restarts in step mode. Then the faults end, and all must converge.
//!
//! `TURNWHEEL_SEEDS` sets how many seeds run, and `TURNWHEEL_FIRST_SEED` the first.

mod flaky;
mod liveness;
mod stuck;
#[cfg(feature = "watcher")]
mod watch;
mod world;

use std::collections::BTreeMap;

use turnwheel::feed::Builder;
use turnwheel::kv::{Bytes, Timestamp};

use crate::support::{Follower, for_each_seed, span};
use world::World;

const ACTIONS: usize = 500;
const SEEDS: u64 = 50;

struct Consumer {
    follower: Follower,
    options: Builder,
    /// The time of its initial scan, if it has one.
    scan: Option<Timestamp>,
}

impl Consumer {
    /// These never touch, so each has an oracle of its own.
    const FIXED: [&str; 2] = ["af", "hp"];
    const COMES_AND_GOES: &str = "rz";

    fn new(world: &mut World) -> Self {
        let options = world.client().scan_page_bytes(world.rng.usize(1..60));
        let start = world.past_timestamp();
        let builder = options.clone().spans(Self::FIXED.map(span)).start(start);
        let (diff, scan) = (world.rng.bool(), world.rng.bool().then_some(start));
        let follower = match scan {
            Some(_) => Follower::with_initial_scan(builder, diff),
            None => Follower::new(builder, diff),
        };
        Self {
            follower,
            options,
            scan,
        }
    }

    fn act(&mut self, world: &mut World) {
        let (follower, extra) = (&mut self.follower, span(Self::COMES_AND_GOES));
        match world.rng.u8(..40) {
            0 => {
                // One saved timestamp would rewind the extra span to below its start.
                follower.remove_span(&extra);
                follower.restart(self.options.clone());
            }
            1 if follower.is_watching(&extra) => follower.remove_span(&extra),
            1 | 2 if !follower.is_watching(&extra) => {
                follower.add_span(extra, world.past_timestamp());
            }
            _ => follower
                .read(world.rig.now(), world.rng.usize(..20))
                .unwrap(),
        }
    }

    fn verify_scan(&self, world: &World) {
        let Some(at) = self.scan else { return };
        let is_watched = |key: &Bytes| Self::FIXED.iter().any(|s| span(s).contains_key(key));
        let row = |key: Bytes| Some((key.clone(), world.rig.history.read(&key, at)?));
        let rows: BTreeMap<_, _> = World::keys().filter(is_watched).filter_map(row).collect();
        assert_eq!(self.follower.rows, rows, "the initial scan at {at}");
    }
}

/// Returns what each consumer saw.
fn simulate(seed: u64) -> Vec<Vec<(Bytes, Timestamp)>> {
    let mut world = World::new(seed, true);
    let mut consumers = Vec::new();
    for action in 0..ACTIONS {
        if action % 150 == 30 {
            consumers.push(Consumer::new(&mut world));
        }
        world.act();
        if let Some(index) = world.rng.choice(0..consumers.len()) {
            consumers[index].act(&mut world);
        }
    }

    let closed = world.calm_down();
    world.rig.until(|now| {
        let followers = consumers.iter_mut().map(|consumer| &mut consumer.follower);
        followers.fold(true, |all, follower| {
            follower.read(now, 64).unwrap();
            all && follower.has_reached(closed)
        })
    });
    for consumer in &consumers {
        let history = &world.rig.history;
        consumer.follower.verify_converged(history, closed);
        consumer.verify_scan(&world);
    }
    let seen = consumers.into_iter().map(|c| c.follower.changes).collect();
    world.verify_released();
    seen
}

#[test]
fn clients_lose_nothing_and_converge() {
    for_each_seed(SEEDS, |seed| {
        assert!(simulate(seed).iter().any(|seen| !seen.is_empty()))
    });
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    assert_eq!(simulate(7), simulate(7));
}
