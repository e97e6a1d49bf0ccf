//! What ticks cost, on two workers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::runtime::Builder;
use turnwheel::{Context, Events, Processor, ProcessorOptions};

use crate::compare::engines::{After, Job, MutexPool, Placement, Pool, Runtimes, TokioPool};
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Engine, Producer, Trial};
use crate::system;

const PROCESSORS: usize = 100_000;
const WORKERS: usize = 2;
const PERIOD: Duration = Duration::from_millis(500);

/// The processors that have had a tick.
static TICKING: AtomicU64 = AtomicU64::new(0);

/// Counts its ticks, including those that came together.
#[derive(Default)]
struct Ticked(Count);

impl Ticked {
    #[inline]
    fn add(&mut self, ticks: u32) {
        if self.0.get() == 0 && ticks > 0 {
            TICKING.fetch_add(1, Relaxed);
        }
        self.0.add(ticks.into());
    }
}

impl Job<MutexPool> for Ticked {
    fn run(&mut self, _cx: &mut <MutexPool as Pool>::Context<'_>) -> After {
        self.add(1);
        After::Idle
    }
}

impl Processor for Ticked {
    fn run(&mut self, _: Events, cx: &mut Context<'_>) -> Events {
        self.add(cx.ticks());
        Events::empty()
    }
}

impl Job<TokioPool> for Ticked {
    fn run(&mut self, wake_ups: &mut u32) -> After {
        self.add(*wake_ups);
        After::Idle
    }
}

/// The resident bytes that each of 1,000,000 processors gains when its ticks are turned on.
pub fn memory(trial: &Trial) -> Result<f64> {
    const MANY: usize = 1_000_000;
    let scheduler = trial.turnwheel(WORKERS).tick_period(PERIOD).build()?;
    let handle = scheduler.handle();
    let ids = (0..MANY).map(|_| handle.register(Ticked::default()));
    let ids = ids.collect::<Result<Vec<_>, _>>()?;
    let before = system::resident_bytes()?;
    ids.iter().try_for_each(|&id| handle.set_ticks(id, true))?;
    let due = tally::total() + 2 * MANY as u64;
    Producer::SLEEPING.wait_for_at_least("ticks", due, tally::total)?;
    let grown = system::resident_bytes()?.saturating_sub(before);
    drop(scheduler);
    tally::audit(MANY, 0..=u64::MAX)?;
    Ok(grown as f64 / MANY as f64)
}

/// The process's CPU use while 100,000 processors tick, as a percentage of one core.
pub fn cpu(trial: &Trial) -> Result<f64> {
    let created = Instant::now();
    match trial.engine {
        Engine::Turnwheel => {
            let scheduler = trial.turnwheel(WORKERS).tick_period(PERIOD).build()?;
            let handle = scheduler.handle();
            for _ in 0..PROCESSORS {
                handle.register_with(ProcessorOptions::new().ticks(true), Ticked::default())?;
            }
            watch(trial, created, scheduler, |_| Ok(()))
        }
        Engine::TokioPhases | Engine::TokioLocalPhases => {
            let mut pool = TokioPool::start_with(trial, WORKERS, Builder::enable_time)?;
            pool.spawn(PROCESSORS, Placement::Anywhere, Ticked::default)?;
            let is_local = trial.engine.has_runtime_per_core();
            pool.tick_in_phases(PERIOD, if is_local { WORKERS } else { 1 });
            watch(trial, created, pool, |_| Ok(()))
        }
        // This design has no timers: a thread broadcasts once a period.
        Engine::Mutex => {
            let mut pool = MutexPool::start(trial, WORKERS)?;
            pool.spawn(PROCESSORS, Placement::Anywhere, Ticked::default)?;
            watch(trial, created, pool, |pool| {
                let expected = tally::total() + PROCESSORS as u64;
                pool.broadcast();
                thread::sleep(PERIOD / 2);
                Producer::SLEEPING.wait_for("ticks", expected, tally::total)
            })
        }
        _ => {
            let runtime = Runtimes::start_with(trial, WORKERS, Builder::enable_time)?;
            for home in 0..PROCESSORS {
                let mut ticked = Ticked::default();
                runtime.spawner.spawn(home, async move {
                    let first = tokio::time::Instant::now() + PERIOD;
                    let mut interval = tokio::time::interval_at(first, PERIOD);
                    loop {
                        interval.tick().await;
                        ticked.add(1);
                    }
                });
            }
            watch(trial, created, runtime, |_| Ok(()))
        }
    }
}

/// Measures over whole periods, so that it does not matter where in one the ticks fall.
fn watch<P>(
    trial: &Trial,
    created: Instant,
    pool: P,
    each_period: impl Fn(&P) -> Result<()>,
) -> Result<f64> {
    let pass = |periods: u32| -> Result<()> {
        let start = Instant::now();
        for period in 1..=periods {
            each_period(&pool)?;
            thread::sleep((PERIOD * period).saturating_sub(start.elapsed()));
        }
        Ok(())
    };
    let periods = trial.duration.div_duration_f64(PERIOD).ceil() as u32;
    // Half a period more keeps ticks that began together away from the edges of the window.
    pass(1)?;
    thread::sleep(PERIOD / 2);
    Producer::SLEEPING.wait_for("first ticks", PROCESSORS as u64, || TICKING.load(Relaxed))?;
    let (start, cpu_before) = (Instant::now(), system::process_cpu()?);
    pass(periods)?;
    let percent = system::cpu_percent(system::process_cpu()? - cpu_before, start.elapsed());

    let due = u64::from(periods + 1) * PROCESSORS as u64;
    Producer::SLEEPING.wait_for_at_least("ticks", due, tally::total)?;
    drop(pool);
    let most = created.elapsed().div_duration_f64(PERIOD).ceil() as u64;
    tally::audit(PROCESSORS, u64::from(periods)..=most)?;
    Ok(percent)
}
