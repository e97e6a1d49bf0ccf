//! 100,000 always-ready processors on two workers, each of whose runs puts off a 10 s timer.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Builder;
use tokio::sync::Barrier;
use tokio::time::{Instant, sleep};
use turnwheel::{Context, Events, Timer};

use super::saturated::{keeps_token, throughput};
use crate::compare::engines::Runtimes;
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Engine, Producer, Trial};

const PROCESSORS: usize = 100_000;
const WORKERS: usize = 2;
const TIMEOUT: Duration = Duration::from_secs(10);
const NOT_PENDING: &str = "a timer that was put off is no longer pending";

#[derive(Clone, Copy, PartialEq)]
pub enum PutOff {
    CancelAndSet,
    Reset,
}

/// Mruns/s.
pub fn put_off(trial: &Trial, how: PutOff) -> Result<f64> {
    match trial.engine {
        Engine::Turnwheel => on_turnwheel(trial, how),
        _ => on_tokio(trial, how),
    }
}

fn on_turnwheel(trial: &Trial, how: PutOff) -> Result<f64> {
    const WORK: Events = Events::QUEUED_DATA;
    const EXPIRED: Events = Events::USER_0;
    let scheduler = trial.turnwheel(WORKERS).build()?;
    let handle = scheduler.handle();
    let mut ids = Vec::with_capacity(PROCESSORS);
    for _ in 0..PROCESSORS {
        let (mut count, mut timer) = (Count::default(), None::<Timer>);
        ids.push(
            handle.register(move |events: Events, cx: &mut Context<'_>| {
                if !events.contains(WORK) {
                    return Events::empty();
                }
                count.add(1);
                let handle = cx.handle();
                if let (PutOff::Reset, Some(timer)) = (how, timer) {
                    tally::require(handle.reset_timer(timer, TIMEOUT).is_ok(), NOT_PENDING);
                } else {
                    let was_pending = timer.is_none_or(|old| handle.cancel_timer(old));
                    timer = handle.schedule_after(cx.id(), EXPIRED, TIMEOUT).ok();
                    tally::require(was_pending && timer.is_some(), NOT_PENDING);
                }
                if keeps_token() { WORK } else { Events::empty() }
            })?,
        );
    }
    handle.schedule_many(&ids, WORK);
    steady_throughput(trial, scheduler)
}

fn on_tokio(trial: &Trial, how: PutOff) -> Result<f64> {
    let runtimes = Runtimes::start_with(trial, WORKERS, Builder::enable_time)?;
    let gate = Arc::new(Barrier::new(PROCESSORS));
    for home in 0..PROCESSORS {
        let (mut count, gate) = (Count::default(), Arc::clone(&gate));
        runtimes.spawner.spawn(home, async move {
            // All exist before any is busy: a busy worker is slow to take tasks from outside.
            gate.wait().await;
            let mut timer = pin!(sleep(TIMEOUT));
            poll_fn(|cx| {
                count.add(1);
                tally::require(!timer.is_elapsed(), NOT_PENDING);
                if how == PutOff::Reset && count.get() > 1 {
                    timer.as_mut().reset(Instant::now() + TIMEOUT);
                } else {
                    timer.set(sleep(TIMEOUT));
                    // The first poll is what sets it.
                    let _ = timer.as_mut().poll(cx);
                }
                if !keeps_token() {
                    return Poll::Ready(());
                }
                cx.waker().wake_by_ref();
                Poll::Pending
            })
            .await;
        });
    }
    steady_throughput(trial, runtimes)
}

/// Leaves out the start, in which the first timers are set.
fn steady_throughput<P>(trial: &Trial, pool: P) -> Result<f64> {
    Producer::SLEEPING.wait_for_at_least("runs", 2 * PROCESSORS as u64, tally::total)?;
    throughput(trial, pool, PROCESSORS, PROCESSORS)
}
