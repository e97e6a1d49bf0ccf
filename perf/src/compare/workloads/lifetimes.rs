//! `churn`: a thread outside the pool starts and ends processors, 1,000 at a time, on one worker.

use anyhow::Result;
use turnwheel::{Context, Events};

use crate::compare::engines::Runtimes;
use crate::compare::tally;
use crate::compare::trial::{Engine, Trial};

const AT_A_TIME: usize = 1_000;

/// The state of a short-lived processor. It is counted when dropped, if its run has happened.
#[derive(Default)]
pub struct Life(u64);

impl Life {
    #[inline]
    pub fn fulfil(&mut self) {
        self.0 += 1;
    }
}

impl Drop for Life {
    #[inline]
    fn drop(&mut self) {
        tally::require(self.0 == 1, "a processor did not get exactly one turn");
        tally::add(1);
    }
}

/// Millions of lifetimes a second.
pub fn churn(trial: &Trial) -> Result<f64> {
    if trial.engine == Engine::Turnwheel {
        let scheduler = trial.turnwheel(1).build()?;
        let handle = scheduler.handle();
        repeat(trial, |mut life| {
            let id = handle.register(move |_: Events, _: &mut Context<'_>| {
                life.fulfil();
                Events::empty()
            })?;
            Ok(handle.stop(id)?)
        })
    } else {
        let runtimes = Runtimes::start(trial, 1)?;
        repeat(trial, |mut life| {
            runtimes.spawner.spawn(0, async move { life.fulfil() });
            Ok(())
        })
    }
}

fn repeat(trial: &Trial, live: impl Fn(Life) -> Result<()>) -> Result<f64> {
    let producer = trial.producer(1);
    let (rate, _) = trial.repeat(AT_A_TIME, |round| {
        (0..AT_A_TIME).try_for_each(|_| live(Life::default()))?;
        producer.wait_for("lifetimes", round * AT_A_TIME as u64, tally::total)
    })?;
    Ok(rate)
}
