//! Workloads that wake every processor once, wait until all ran, and repeat.

use anyhow::Result;

use crate::compare::engines::{After, Job, Placement, Pool};
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Trial, shuffle};
use crate::system;

impl<P: Pool> Job<P> for Count {
    #[inline]
    fn run(&mut self, _cx: &mut P::Context<'_>) -> After {
        self.add(1);
        After::Idle
    }
}

/// Mruns/s of one worker, when a producer schedules each processor in shuffled order.
pub fn wave<P: Pool>(trial: &Trial, processors: usize) -> Result<f64> {
    let mut pool = P::start(trial, 1)?;
    let mut ids = pool.spawn(processors, Placement::Anywhere, Count::default)?;
    shuffle(&mut ids);
    run_rounds(trial, pool, 1, processors, |pool| {
        ids.iter().for_each(|&id| pool.schedule(id))
    })
}

/// Mruns/s under repeated broadcasts.
pub fn tick<P: Pool>(trial: &Trial, workers: usize, processors: usize) -> Result<f64> {
    let mut pool = P::start(trial, workers)?;
    pool.spawn(processors, Placement::Anywhere, Count::default)?;
    run_rounds(trial, pool, workers, processors, P::broadcast)
}

fn run_rounds<P>(
    trial: &Trial,
    pool: P,
    workers: usize,
    processors: usize,
    wake_all: impl Fn(&P),
) -> Result<f64> {
    let producer = trial.producer(workers);
    let (rate, rounds) = trial.repeat(processors, |round| {
        wake_all(&pool);
        producer.wait_for("runs", round * processors as u64, tally::total)
    })?;
    drop(pool);
    tally::audit(processors, rounds..=rounds)?;
    Ok(rate)
}

/// Resident bytes per processor after some broadcasts, with its state and the ID that its owner keeps.
pub fn memory<P: Pool>(trial: &Trial, processors: usize) -> Result<f64> {
    const WORKERS: usize = 2;
    const TICKS: u64 = 3;
    let before = system::resident_bytes()?;
    let mut pool = P::start(trial, WORKERS)?;
    let ids = pool.spawn(processors, Placement::Anywhere, Count::default)?;
    let producer = trial.producer(WORKERS);
    for tick in 1..=TICKS {
        pool.broadcast();
        producer.wait_for("runs", tick * processors as u64, tally::total)?;
    }
    let grown = system::resident_bytes()?.saturating_sub(before);
    drop((pool, std::hint::black_box(ids)));
    tally::audit(processors, TICKS..=TICKS)?;
    Ok(grown as f64 / processors as f64)
}
