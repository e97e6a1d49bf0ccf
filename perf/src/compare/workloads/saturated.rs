//! Workloads that keep themselves busy with a fixed number of tokens.
//!
//! At the end each token is handed in, which shows that no wake-up was lost or doubled.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_utils::CachePadded;

use crate::compare::engines::{After, Job, Placement, Pool, Tenant};
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Producer, Trial, millions_per_second, shuffle, spin_for};

/// Only read while the clock runs, so every core keeps its own copy.
static FINISHING: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));
static HANDED_IN: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn keeps_token() -> bool {
    let finishing = FINISHING.load(Relaxed);
    if finishing {
        HANDED_IN.fetch_add(1, Relaxed);
    }
    !finishing
}

/// Collects the tokens, ends the pool and audits its processors.
pub fn finish<P>(pool: P, processors: usize, tokens: usize) -> Result<()> {
    FINISHING.store(true, Relaxed);
    let handed_in = || HANDED_IN.load(Relaxed);
    Producer::SLEEPING.wait_for("tokens", tokens as u64, handed_in)?;
    drop(pool);
    Producer::SLEEPING.wait_for("tokens", tokens as u64, handed_in)?;
    FINISHING.store(false, Relaxed);
    HANDED_IN.store(0, Relaxed);
    tally::audit(processors, u64::from(tokens == processors)..=u64::MAX)
}

/// Sets always-ready processors going, and waits for as many runs. Until then they stand in the
/// queue for outside wake-ups, ahead of the events that a workload means to time.
pub fn start_backlog<P: Pool>(pool: &P, ids: &[P::Id]) -> Result<()> {
    ids.iter().for_each(|&id| pool.schedule(id));
    Producer::SLEEPING.wait_for_at_least("runs", ids.len() as u64, tally::total)
}

/// Always ready, with runs of `MICROS` microseconds.
#[derive(Default)]
pub struct Restless<const MICROS: u64>(Count);

impl<P: Pool, const MICROS: u64> Job<P> for Restless<MICROS> {
    #[inline]
    fn run(&mut self, _cx: &mut P::Context<'_>) -> After {
        self.0.add(1);
        let goes_on = keeps_token();
        if MICROS > 0 && goes_on {
            spin_for(Duration::from_micros(MICROS));
        }
        After::again_if(goes_on)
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

/// Processors, numbered from zero and dealt at random into rings of one size.
pub struct Rings {
    size: usize,
    /// The members of each ring in turn.
    order: Vec<usize>,
    /// Where each processor stands in `order`.
    places: Vec<usize>,
}

impl Rings {
    pub fn new(count: usize, size: usize) -> Self {
        let mut order: Vec<usize> = (0..count * size).collect();
        shuffle(&mut order);
        let mut places = vec![0; order.len()];
        for (place, &member) in order.iter().enumerate() {
            places[member] = place;
        }
        Self {
            size,
            order,
            places,
        }
    }

    pub fn ring(&self, member: usize) -> usize {
        self.places[member] / self.size
    }

    pub fn next(&self, member: usize) -> usize {
        self.order[self.ring(member) * self.size + (self.places[member] + 1) % self.size]
    }

    /// One member of each ring.
    pub fn starters(&self) -> impl Iterator<Item = usize> {
        self.order.iter().copied().step_by(self.size)
    }
}

pub const RINGS: usize = 1_000;
pub const RING_SIZE: usize = 100;

fn pass_tokens<P: Pool, J: Job<P>>(
    trial: &Trial,
    workers: usize,
    mut job: impl FnMut(&Rings, usize, &[P::Id]) -> J,
) -> Result<f64> {
    let rings = Rings::new(RINGS, RING_SIZE);
    let mut pool = P::start(trial, workers)?;
    let ids = pool.spawn_linked(
        RINGS * RING_SIZE,
        |member| rings.ring(member),
        |member, ids| job(&rings, member, ids),
    )?;
    (rings.starters()).for_each(|member| pool.schedule(ids[member]));
    throughput(trial, pool, ids.len(), RINGS)
}

/// Mruns/s of 100,000 processors in 1,000 shuffled rings, where a run wakes the next.
pub fn relay<P: Pool>(trial: &Trial, workers: usize) -> Result<f64> {
    pass_tokens::<P, _>(trial, workers, |rings, member, ids| Runner {
        count: Count::default(),
        next: ids[rings.next(member)],
    })
}

/// Wakes a random member of its ring, after doing its `work`.
struct Wanderer<Id: 'static, W> {
    count: Count,
    random: fastrand::Rng,
    ring: &'static [Id; RING_SIZE],
    work: W,
}

impl<P: Pool, W: FnMut() + Send + 'static> Job<P> for Wanderer<P::Id, W> {
    #[inline]
    fn run(&mut self, cx: &mut P::Context<'_>) -> After {
        self.count.add(1);
        (self.work)();
        if keeps_token() {
            P::wake(cx, self.ring[self.random.usize(..RING_SIZE)]);
        }
        After::Idle
    }
}

/// Mruns/s of [`relay`] on two workers, when each hop goes to a random member of the ring.
pub fn relay_random<P: Pool>(trial: &Trial) -> Result<f64> {
    wander::<P>(trial, || ())
}

/// The same with 1 KiB of state, of which a run touches four cache lines, and 200 ns of work.
pub fn relay_with_state<P: Pool>(trial: &Trial) -> Result<f64> {
    const WORDS: usize = 1024 / size_of::<u64>();
    let (steps, mut state) = (steps_lasting(Duration::from_nanos(200)), [1_u64; WORDS]);
    wander::<P>(trial, move || {
        let touched = [1, 3, 5, 7].map(|eighths| eighths * WORDS / 8);
        let result = compute(
            touched.iter().fold(0, |sum, &word| sum ^ state[word]),
            steps,
        );
        touched.iter().for_each(|&word| state[word] = result);
    })
}

fn wander<P: Pool>(trial: &Trial, work: impl FnMut() + Copy + Send + 'static) -> Result<f64> {
    let mut tables: Option<&'static [[P::Id; RING_SIZE]]> = None;
    pass_tokens::<P, _>(trial, 2, |rings, member, ids| {
        let tables = tables.get_or_insert_with(|| {
            let by_ring: Vec<P::Id> = rings.order.iter().map(|&member| ids[member]).collect();
            by_ring.leak().as_chunks().0
        });
        Wanderer {
            count: Count::default(),
            random: fastrand::Rng::with_seed(member as u64),
            ring: &tables[rings.ring(member)],
            work,
        }
    })
}

/// Arithmetic in which each step waits for the last, as work that is too short for the clock.
#[inline(never)]
fn compute(seed: u64, steps: u32) -> u64 {
    (0..steps).fold(seed, |value, _| {
        (value ^ (value >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

fn steps_lasting(time: Duration) -> u32 {
    const STEPS: u32 = 10_000;
    let time_steps = |_| {
        let start = Instant::now();
        black_box(compute(black_box(1), black_box(STEPS)));
        start.elapsed()
    };
    let quickest = (0..200).map(time_steps).fold(Duration::MAX, Duration::min);
    (f64::from(STEPS) * time.div_duration_f64(quickest)).round() as u32
}

/// Mruns/s of processors that always return their flags.
pub fn yielding<P: Pool>(trial: &Trial, workers: usize, processors: usize) -> Result<f64> {
    let mut pool = P::start(trial, workers)?;
    let ids = pool.spawn(processors, Placement::Anywhere, Restless::<0>::default)?;
    ids.iter().for_each(|&id| pool.schedule(id));
    throughput(trial, pool, ids.len(), ids.len())
}

/// [`yielding`] on two workers with 10,000 processors in 1,000 groups, over that in one.
pub fn yielding_in_groups<P: Pool>(trial: &Trial) -> Result<f64> {
    const PROCESSORS: usize = 10_000;
    const GROUPS: usize = 1_000;
    let in_one = yielding::<P>(trial, 2, PROCESSORS)?;
    let (mut pool, mut ids) = (P::start(trial, 2)?, Vec::new());
    for tenant in (0..GROUPS).map(Tenant::new).map(Placement::Tenant) {
        ids.extend(pool.spawn(PROCESSORS / GROUPS, tenant, Restless::<0>::default)?);
    }
    ids.iter().for_each(|&id| pool.schedule(id));
    Ok(throughput(trial, pool, PROCESSORS, PROCESSORS)? / in_one)
}

/// Mruns/s of 64 always-ready processors with 5 µs runs, all on one shard.
pub fn skewed<P: Pool>(trial: &Trial, workers: usize) -> Result<f64> {
    let mut pool = P::start(trial, workers)?;
    let ids = pool.spawn(64, Placement::Shard(0), Restless::<5>::default)?;
    ids.iter().for_each(|&id| pool.schedule(id));
    throughput(trial, pool, ids.len(), ids.len())
}

/// Millions of runs a second, in a pool whose `tokens` have been set going.
pub fn throughput<P>(trial: &Trial, pool: P, processors: usize, tokens: usize) -> Result<f64> {
    thread::sleep(trial.warm_up());
    let (start, before) = (Instant::now(), tally::total());
    thread::sleep(trial.duration);
    // On a starved machine, a very short trial could otherwise see no run at all.
    Producer::SLEEPING.wait_for("run", 1, || (tally::total() > before).into())?;
    let rate = millions_per_second(tally::total() - before, start.elapsed());
    finish(pool, processors, tokens)?;
    Ok(rate)
}
