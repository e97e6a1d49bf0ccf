//! Workloads that time single events, from `schedule` to the run that sees them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_utils::CachePadded;

use super::saturated::{self, Restless};
use crate::compare::engines::{After, Job, Placement, Pool};
use crate::compare::trial::{Producer, Trial, spin_for};
use crate::system;

const BUSY_GAP: Duration = Duration::from_micros(10);
pub const QUIET_GAP: Duration = Duration::from_millis(1);
/// Bounds the memory of a long trial, which ends early.
const MAX_EVENTS: u128 = 10_000_000;

/// The times of one stream of events, in nanoseconds since `epoch`; zero is "not yet".
///
/// Each array has one writer. Events that coalesce into one run each keep their own wait.
struct Log {
    epoch: Instant,
    sent_at: Vec<AtomicU64>,
    seen_at: Vec<AtomicU64>,
    seen: CachePadded<AtomicU64>,
}

impl Log {
    fn now(&self) -> u64 {
        (self.epoch.elapsed().as_nanos() as u64).max(1)
    }
}

/// One event every `gap`, each of which takes `cost` to handle.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub gap: Duration,
    pub cost: Duration,
}

impl Traffic {
    pub const fn empty(gap: Duration) -> Self {
        Self {
            gap,
            cost: Duration::ZERO,
        }
    }
}

/// Handles every `stride`th event of the log.
struct Probe {
    log: Arc<Log>,
    next: usize,
    stride: usize,
    cost: Duration,
}

impl<P: Pool> Job<P> for Probe {
    fn run(&mut self, _cx: &mut P::Context<'_>) -> After {
        let log = &*self.log;
        let began = log.now();
        // An event stamped after this run began belongs to the next run.
        let began_after = |sent: &AtomicU64| (1..=began).contains(&sent.load(Ordering::Relaxed));
        let mut now = began;
        while log.sent_at.get(self.next).is_some_and(began_after) {
            log.seen_at[self.next].store(now, Ordering::Relaxed);
            if !self.cost.is_zero() {
                spin_for(self.cost);
                now = log.now();
            }
            self.next += self.stride;
            log.seen.fetch_add(1, Ordering::Release);
        }
        After::Idle
    }
}

/// Events that go to some processors in turn.
pub struct Stream<P: Pool> {
    ids: Vec<P::Id>,
    log: Arc<Log>,
    traffic: Traffic,
    warm_up_events: usize,
}

pub struct Observed {
    sorted_waits: Vec<u64>,
    pool_cpu_percent: f64,
}

impl Observed {
    pub fn micros_at(&self, quantile: f64) -> f64 {
        let rank = (self.sorted_waits.len() as f64 * quantile).ceil() as usize;
        self.sorted_waits[rank - 1] as f64 / 1e3
    }
}

impl<P: Pool> Stream<P> {
    /// Adds a processor for each of `placements`.
    pub fn new(
        trial: &Trial,
        pool: &mut P,
        placements: &[Placement],
        traffic: Traffic,
    ) -> Result<Self> {
        let Traffic { gap, cost } = traffic;
        let events_in =
            |time: Duration| (time.as_nanos() / gap.as_nanos()).clamp(1, MAX_EVENTS) as usize;
        let warm_up_events = events_in(trial.warm_up());
        let events = warm_up_events + events_in(trial.duration);
        // Written now, so that no page is first touched while an event is being timed.
        let times = || {
            (0..events)
                .map(|_| AtomicU64::new(std::hint::black_box(0)))
                .collect()
        };
        let log = Arc::new(Log {
            epoch: Instant::now(),
            sent_at: times(),
            seen_at: times(),
            seen: CachePadded::default(),
        });
        let mut ids = Vec::with_capacity(placements.len());
        for (next, &placement) in placements.iter().enumerate() {
            ids.extend(pool.spawn(1, placement, || Probe {
                log: Arc::clone(&log),
                next,
                stride: placements.len(),
                cost,
            })?);
        }
        Ok(Self {
            ids,
            log,
            traffic,
            warm_up_events,
        })
    }

    /// The cost of all its events.
    pub fn work(&self) -> Duration {
        self.traffic.cost * self.log.sent_at.len() as u32
    }

    pub fn observe(self, pool: &P, producer: Producer) -> Result<Observed> {
        let log = &*self.log;
        let measured = &log.sent_at[self.warm_up_events..];
        self.send(pool, 0..self.warm_up_events);
        let (start, cpu_before) = (Instant::now(), system::other_threads_cpu()?);
        self.send(pool, self.warm_up_events..log.sent_at.len());
        producer.wait_for("events", log.sent_at.len() as u64, || {
            log.seen.load(Ordering::Acquire)
        })?;
        let cpu = system::other_threads_cpu()?.saturating_sub(cpu_before);
        let pool_cpu_percent = system::cpu_percent(cpu, start.elapsed());

        let mut sorted_waits: Vec<u64> = (measured.iter().zip(&log.seen_at[self.warm_up_events..]))
            .map(|(sent, seen)| seen.load(Ordering::Relaxed) - sent.load(Ordering::Relaxed))
            .collect();
        sorted_waits.sort_unstable();
        Ok(Observed {
            sorted_waits,
            pool_cpu_percent,
        })
    }

    fn send(&self, pool: &P, events: Range<usize>) {
        let mut due = Instant::now();
        for event in events {
            let now = Instant::now();
            // A producer that was held up does not catch up in a burst.
            due = (due + self.traffic.gap).max(now);
            if self.traffic.gap < QUIET_GAP {
                spin_for(due - now);
            } else {
                thread::sleep(due - now);
            }
            self.log.sent_at[event].store(self.log.now(), Ordering::Relaxed);
            pool.schedule(self.ids[event % self.ids.len()]);
        }
    }
}

fn observe_alone<P: Pool>(trial: &Trial, gap: Duration) -> Result<Observed> {
    let mut pool = P::start(trial, 1)?;
    Stream::new(
        trial,
        &mut pool,
        &[Placement::Anywhere],
        Traffic::empty(gap),
    )?
    .observe(&pool, trial.producer(1))
}

/// The p99 wait in µs, with one event every 10 µs.
pub fn busy_p99<P: Pool>(trial: &Trial) -> Result<f64> {
    Ok(observe_alone::<P>(trial, BUSY_GAP)?.micros_at(0.99))
}

/// The median wait in µs and the pool's CPU use, with one event every millisecond.
pub fn quiet<P: Pool>(trial: &Trial) -> Result<Vec<f64>> {
    let observed = observe_alone::<P>(trial, QUIET_GAP)?;
    Ok(vec![observed.micros_at(0.5), observed.pool_cpu_percent])
}

/// The p99 wait in µs of a priority processor, on one worker with 100,000 always-ready others.
pub fn priority_p99<P: Pool>(trial: &Trial) -> Result<f64> {
    const BACKLOG: usize = 100_000;
    let mut pool = P::start_responsive(trial, 1)?;
    let backlog = pool.spawn(BACKLOG, Placement::Anywhere, Restless::<1>::default)?;
    let stream = Stream::new(
        trial,
        &mut pool,
        &[Placement::Priority],
        Traffic::empty(QUIET_GAP),
    )?;
    let producer = trial.producer(1);
    saturated::start_backlog(&pool, &backlog)?;
    let observed = stream.observe(&pool, producer)?;
    saturated::finish(pool, BACKLOG, BACKLOG)?;
    Ok(observed.micros_at(0.99))
}
