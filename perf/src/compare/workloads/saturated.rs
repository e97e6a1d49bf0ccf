//! Workloads that keep themselves busy with a fixed number of tokens.
//!
//! At the end each token is handed in, which shows that no wake-up was lost or doubled.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_utils::CachePadded;

use crate::compare::engines::{After, Job, Placement, Pool};
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Producer, Trial, millions_per_second, shuffle, spin_for};

/// Only read while the clock runs, so every core keeps its own copy.
static FINISHING: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));
static HANDED_IN: AtomicU64 = AtomicU64::new(0);

#[inline]
fn keeps_token() -> bool {
    let finishing = FINISHING.load(Relaxed);
    if finishing {
        HANDED_IN.fetch_add(1, Relaxed);
    }
    !finishing
}

/// Collects the tokens, ends the pool and audits its processors.
pub fn finish<P: Pool>(pool: P, processors: usize, tokens: usize) -> Result<()> {
    FINISHING.store(true, Relaxed);
    let handed_in = || HANDED_IN.load(Relaxed);
    Producer::SLEEPING.wait_for("tokens", tokens as u64, handed_in)?;
    drop(pool);
    Producer::SLEEPING.wait_for("tokens", tokens as u64, handed_in)?;
    FINISHING.store(false, Relaxed);
    HANDED_IN.store(0, Relaxed);
    tally::audit(processors, u64::from(tokens == processors)..=u64::MAX)
}

/// Always ready, with runs of `MICROS` microseconds.
#[derive(Default)]
pub struct Restless<const MICROS: u64>(Count);

impl<P: Pool, const MICROS: u64> Job<P> for Restless<MICROS> {
    #[inline]
    fn run(&mut self, _cx: &mut P::Context<'_>) -> After {
        self.0.add(1);
        if MICROS > 0 {
            spin_for(Duration::from_micros(MICROS));
        }
        if keeps_token() {
            After::RunAgain
        } else {
            After::Idle
        }
    }
}

struct Runner<Id> {
    count: Count,
    next: Id,
}

impl<P: Pool> Job<P> for Runner<P::Id> {
    #[inline]
    fn run(&mut self, cx: &mut P::Context<'_>) -> After {
        self.count.add(1);
        if keeps_token() {
            P::wake(cx, self.next);
        }
        After::Idle
    }
}

/// Mruns/s of 100,000 processors in 1,000 shuffled rings, where a run wakes the next.
pub fn relay<P: Pool>(trial: &Trial, workers: usize) -> Result<f64> {
    const PROCESSORS: usize = 100_000;
    const RING: usize = PROCESSORS / 1_000;
    let mut order: Vec<usize> = (0..PROCESSORS).collect();
    shuffle(&mut order);
    let mut next = vec![0; PROCESSORS];
    for ring in order.chunks(RING) {
        for (place, &member) in ring.iter().enumerate() {
            next[member] = ring[(place + 1) % RING];
        }
    }
    let mut pool = P::start(trial, workers)?;
    let ids = pool.spawn_linked(PROCESSORS, |index, ids| Runner {
        count: Count::default(),
        next: ids[next[index]],
    })?;
    let starters: Vec<P::Id> = order.chunks(RING).map(|ring| ids[ring[0]]).collect();
    throughput(trial, pool, PROCESSORS, &starters)
}

/// Mruns/s of 10,000 processors that always return their flags.
pub fn yielding<P: Pool>(trial: &Trial, workers: usize) -> Result<f64> {
    let mut pool = P::start(trial, workers)?;
    let ids = pool.spawn(10_000, Placement::Anywhere, Restless::<0>::default)?;
    throughput(trial, pool, ids.len(), &ids)
}

/// Mruns/s of 64 always-ready processors with 5 µs runs, all on one shard.
pub fn skewed<P: Pool>(trial: &Trial, workers: usize) -> Result<f64> {
    let mut pool = P::start(trial, workers)?;
    let ids = pool.spawn(64, Placement::FirstShard, Restless::<5>::default)?;
    throughput(trial, pool, ids.len(), &ids)
}

fn throughput<P: Pool>(
    trial: &Trial,
    pool: P,
    processors: usize,
    starters: &[P::Id],
) -> Result<f64> {
    starters.iter().for_each(|&id| pool.schedule(id));
    thread::sleep(trial.warm_up());
    let (start, before) = (Instant::now(), tally::total());
    thread::sleep(trial.duration);
    // On a starved machine, a very short trial could otherwise see no run at all.
    Producer::SLEEPING.wait_for("run", 1, || (tally::total() > before).into())?;
    let rate = millions_per_second(tally::total() - before, start.elapsed());
    finish(pool, processors, starters.len())?;
    Ok(rate)
}
