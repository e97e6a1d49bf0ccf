//! 100,000 processors that tick every 500 ms, on two workers.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use turnwheel::{Context, Events, ProcessorOptions};

use crate::compare::engines::{MutexPool, Placement, Pool};
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Engine, Producer, Trial};
use crate::system;

const PROCESSORS: usize = 100_000;
const WORKERS: usize = 2;
const PERIOD: Duration = Duration::from_millis(500);

/// The process's CPU use, as a percentage of one core.
pub fn cpu(trial: &Trial) -> Result<f64> {
    let created = Instant::now();
    match trial.engine {
        Engine::Turnwheel => {
            let scheduler = trial.turnwheel(WORKERS).tick_period(PERIOD).build()?;
            let handle = scheduler.handle();
            for _ in 0..PROCESSORS {
                let mut count = Count::default();
                let on_tick = move |events: Events, cx: &mut Context<'_>| {
                    if events.contains(Events::TICK) {
                        count.add(cx.ticks().into());
                    }
                    Events::empty()
                };
                handle.register_with(ProcessorOptions::new().ticks(true), on_tick)?;
            }
            watch(trial, created, scheduler, |_| Ok(()))
        }
        Engine::Tokio => {
            let runtime = trial.tokio(WORKERS).enable_time().build()?;
            for _ in 0..PROCESSORS {
                let mut count = Count::default();
                runtime.spawn(async move {
                    let first = tokio::time::Instant::now() + PERIOD;
                    let mut interval = tokio::time::interval_at(first, PERIOD);
                    loop {
                        interval.tick().await;
                        count.add(1);
                    }
                });
            }
            watch(trial, created, runtime, |_| Ok(()))
        }
        // This design has no timers: a thread broadcasts once a period.
        Engine::Mutex => {
            let mut pool = MutexPool::start(trial, WORKERS)?;
            pool.spawn(PROCESSORS, Placement::Anywhere, Count::default)?;
            watch(trial, created, pool, |pool| {
                let expected = tally::total() + PROCESSORS as u64;
                pool.broadcast();
                thread::sleep(PERIOD / 2);
                Producer::SLEEPING.wait_for("ticks", expected, tally::total)
            })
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
    let (start, cpu_before) = (Instant::now(), system::process_cpu()?);
    pass(periods)?;
    let percent = system::cpu_percent(system::process_cpu()? - cpu_before, start.elapsed());

    let due = u64::from(periods + 1) * PROCESSORS as u64;
    Producer::SLEEPING.wait_for("ticks", due, || tally::total().min(due))?;
    drop(pool);
    let most = created.elapsed().div_duration_f64(PERIOD).ceil() as u64;
    tally::audit(PROCESSORS, u64::from(periods)..=most)?;
    Ok(percent)
}
