//! Slow, paused and greedy readers and stuck ranges, beside a healthy feed that must not notice.
//! Then the faults end, the readers stay slow, and all must converge in a bounded number of ticks.

use std::time::{Duration, Instant};

use turnwheel::kv::{Span, Timestamp};
use turnwheel::rangefeed::Error;

use super::stuck::Stuck;
use super::{World, for_each_seed};
use crate::support::{Follower, Rig, span};

const SEEDS: u64 = 12;
const TICKS: usize = 900;
const TICK: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// Takes one item in every `period` ticks.
struct Troublemaker {
    follower: Follower,
    period: usize,
    paused_until: usize,
}

impl Troublemaker {
    fn new(world: &mut World, source: &Stuck) -> Self {
        let is_greedy = world.rng.bool();
        let builder = Rig::client_of(source.clone()).restart_on_failure(true);
        let builder = builder.catch_up_streams(if is_greedy { 1000 } else { 2 });
        let builder = builder.span(span("az")).start(world.past_timestamp());
        Self {
            follower: Follower::new(builder, world.rng.bool()),
            period: world.rng.choice([1, 3, 40]).unwrap(),
            paused_until: 0,
        }
    }

    fn act(&mut self, tick: usize, now: Instant) {
        if tick >= self.paused_until && tick.is_multiple_of(self.period) {
            self.follower.read(now, 1).unwrap();
        }
    }
}

/// A quick reader of a range of its own, which needs a catch-up permit again and again.
struct Witness {
    follower: Follower,
    awaited: Timestamp,
    since: Instant,
}

impl Witness {
    fn span() -> Span {
        Span::new("z", "zz").unwrap()
    }

    fn new(rig: &Rig) -> Self {
        rig.store.split("z").unwrap();
        Self {
            follower: Follower::new(rig.client().span(Self::span()), false),
            awaited: Timestamp::ZERO,
            since: rig.now(),
        }
    }

    fn act(&mut self, rig: &mut Rig) {
        self.follower.read(rig.now(), 64).unwrap();
        let delay = rig.now() - self.since;
        assert!(delay <= LONGEST_DELAY, "{:?}", rig.store.hub().report());
        if self.follower.has_reached(self.awaited) && delay >= 10 * TICK {
            rig.store.stop_rangefeeds(&Self::span(), Error::Split);
            rig.put("z1");
            (self.awaited, self.since) = (rig.store.close_now(), rig.now());
        }
    }
}

fn pass_tick(world: &World) {
    world.rig.pool.advance(TICK);
    world.rig.pool.run_until_idle();
}

fn simulate(seed: u64) {
    let mut world = World::new(seed, false);
    let (source, mut witness) = (Stuck::new(world.source()), Witness::new(&world.rig));
    let mut readers = Vec::new();
    for tick in 0..TICKS {
        if tick % 200 == 150 {
            readers.push(Troublemaker::new(&mut world, &source));
        }
        match (world.rng.u8(..), world.rng.choice(0..readers.len())) {
            (0..2, _) => source.set(Some(world.span())),
            (2..4, Some(index)) => readers[index].paused_until = tick + world.rng.usize(..TICKS),
            _ => world.act(),
        }
        (readers.iter_mut()).for_each(|reader| reader.act(tick, world.rig.now()));
        witness.act(&mut world.rig);
        pass_tick(&world);
    }

    source.set(None);
    let closed = world.calm_down();
    // The history once, what was buffered or under way, and each range's checkpoints and retries.
    let items = world.log.len() * 3 / 2 + 200;
    (readers.iter_mut()).for_each(|reader| reader.paused_until = 0);
    let mut tick = 0;
    while !readers.is_empty() {
        readers.retain_mut(|reader| {
            reader.act(tick, world.rig.now());
            let (follower, limit) = (&reader.follower, items * reader.period + 500);
            assert!(tick <= limit, "{:?} after {tick} ticks", follower.client);
            if follower.has_reached(closed) {
                follower.verify_converged(&world.rig.history, closed);
            }
            !follower.has_reached(closed)
        });
        pass_tick(&world);
        tick += 1;
    }
    world.rig.converge(&mut witness.follower);
    drop(witness);
    world.verify_released();
}

#[test]
fn no_reader_holds_up_another_and_all_converge_when_the_faults_end() {
    for_each_seed(SEEDS, simulate);
}
