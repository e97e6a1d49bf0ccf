//! Workloads in which quick work waits beside runs that are slow or blocked.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::latency::{QUIET_GAP, Stream, Traffic};
use super::saturated::{finish, keeps_token};
use crate::compare::engines::{After, Job, Placement, Pool};
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Producer, Trial, spin_for};

/// Says which worker it is on, and holds that worker until its channel closes.
struct Blocker(mpsc::Sender<usize>, Option<mpsc::Receiver<()>>);

impl<P: Pool> Job<P> for Blocker {
    fn run(&mut self, cx: &mut P::Context<'_>) -> After {
        let _ = self.0.send(P::worker(cx));
        let _ = self.1.as_ref().map(mpsc::Receiver::recv);
        After::Idle
    }
}

/// Always ready. Its runs are empty for 10 ms, then take 300 µs for 90 ms, and so on.
struct Fickle(Count, Instant);

impl<P: Pool> Job<P> for Fickle {
    fn run(&mut self, _cx: &mut P::Context<'_>) -> After {
        self.0.add(1);
        if self.1.elapsed().as_millis() % 100 >= 10 {
            spin_for(Duration::from_micros(300));
        }
        After::again_if(keeps_token())
    }
}

/// The p99 wait in µs on the shards of blocked workers, while the quick runs of the only free
/// worker turn slow.
pub fn blocked<P: Pool>(trial: &Trial, workers: usize) -> Result<f64> {
    let mut pool = P::start_responsive(trial, workers)?;
    let (entered, has_entered) = mpsc::channel();
    let (mut held, mut releases) = (Vec::new(), Vec::new());
    for _ in 1..workers {
        let (release, released) = mpsc::channel();
        let mut released = Some(released);
        let blocker = || Blocker(entered.clone(), released.take());
        let blocker = pool.spawn(1, Placement::Anywhere, blocker)?;
        pool.schedule(blocker[0]);
        held.push(has_entered.recv()?);
        releases.push(release);
    }
    let free = (0..workers).find(|worker| !held.contains(worker));
    let free = Placement::Shard(free.context("no worker is free")?);

    // Many, so that it does not help an engine to move a processor that it has rescued.
    let shards = held.iter().copied().cycle().take(1_000);
    let placements: Vec<Placement> = shards.map(Placement::Shard).collect();
    let stream = Stream::new(trial, &mut pool, &placements, Traffic::empty(QUIET_GAP))?;
    let fickle = pool.spawn(1, free, || Fickle(Count::default(), Instant::now()))?;
    pool.schedule(fickle[0]);
    let observed = stream.observe(&pool, Producer::SLEEPING)?;
    drop(releases);
    finish(pool, 1, 1)?;
    Ok(observed.micros_at(0.99))
}

/// Always ready, with runs of 1 ms that the tally leaves out.
struct Plodder;

impl<P: Pool> Job<P> for Plodder {
    fn run(&mut self, _cx: &mut P::Context<'_>) -> After {
        spin_for(Duration::from_millis(1));
        After::again_if(keeps_token())
    }
}

#[derive(Default)]
struct Urgent(Count);

impl<P: Pool> Job<P> for Urgent {
    fn run(&mut self, _cx: &mut P::Context<'_>) -> After {
        self.0.add(1);
        After::Idle
    }
}

/// The mean time in µs for 1,000 priority processors with empty runs, on one worker beside an
/// ordinary one with 1 ms runs.
pub fn priority_burst<P: Pool>(trial: &Trial) -> Result<f64> {
    const BURST: usize = 1_000;
    let mut pool = P::start_responsive(trial, 1)?;
    let urgent = pool.spawn(BURST, Placement::Priority, Urgent::default)?;
    let plodder = pool.spawn(1, Placement::Anywhere, || Plodder)?;
    let producer = trial.producer(1);
    pool.schedule(plodder[0]);
    let (bursts_per_micro, _) = trial.repeat(1, |round| {
        urgent.iter().for_each(|&id| pool.schedule(id));
        producer.wait_for("runs", round * BURST as u64, tally::total)
    })?;
    finish(pool, BURST, 1)?;
    Ok(bursts_per_micro.recip())
}
