//! Each batch must hold exactly the keys that changed since the one before.

use std::collections::BTreeMap;
use std::time::Duration;

use turnwheel::kv::{Bytes, Timestamp};
use turnwheel::watcher::{BoxError, Update, Watcher};

use super::{ACTIONS, SEEDS, World, for_each_seed};
use crate::support::span;

#[derive(Debug, PartialEq)]
struct Latest(Bytes, Timestamp);

impl Update for Latest {
    type Target = Bytes;

    fn target(&self) -> Bytes {
        self.0.clone()
    }

    fn merge(&mut self, newer: Self) -> Result<(), BoxError> {
        *self = newer;
        Ok(())
    }
}

fn watch(world: &mut World, start: Timestamp) -> Watcher<Latest> {
    let mut builder = Watcher::builder(start).empty_batch_interval(Duration::from_millis(100));
    // Together they cover every key, and two overlap.
    for edges in ["ah", "fp", "pz"] {
        let feed = world.client().span(span(edges));
        builder = builder.feed(feed, |c| Ok([Latest(c.key.clone(), c.timestamp)]));
    }
    builder.build().unwrap()
}

fn simulate(seed: u64) {
    let mut world = World::new(seed, false);
    let start = world.rig.store.now();
    let (mut watcher, mut batches) = (watch(&mut world, start), Vec::new());
    for _ in 0..ACTIONS {
        world.act();
        match world.rng.u8(..100) {
            0 => watcher = watch(&mut world, watcher.frontier()),
            1..50 => batches.extend(watcher.try_recv(world.rig.now()).unwrap()),
            _ => {}
        }
    }
    let closed = world.calm_down();
    world.rig.until(|now| {
        batches.extend(watcher.try_recv(now).unwrap());
        watcher.frontier() >= closed
    });
    drop(watcher);

    world.log.sort_by_key(|&(_, at)| at);
    let (mut owed, mut frontier) = (world.log.iter().cloned().peekable(), start);
    for batch in batches {
        assert!(batch.frontier >= frontier);
        frontier = batch.frontier;
        let due = std::iter::from_fn(|| owed.next_if(|(_, at)| *at <= frontier));
        let latest = due.fold(BTreeMap::new(), |mut latest, (key, at)| {
            latest.insert(key.clone(), Latest(key, at));
            latest
        });
        assert_eq!(batch.updates, Vec::from_iter(latest.into_values()));
    }
    assert_eq!(owed.next(), None);
    world.verify_released();
}

#[test]
fn batches_match_the_history() {
    for_each_seed(SEEDS, simulate);
}
