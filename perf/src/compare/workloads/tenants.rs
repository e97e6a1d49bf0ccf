//! Workloads in which some processors would take the pool from the others.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::latency::{Stream, Traffic};
use super::saturated::{Restless, finish, keeps_token, start_backlog};
use crate::compare::engines::{After, Job, Placement, Pool, Tenant};
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Trial, spin_for};

const QUIET_TENANTS: usize = 19;
/// 20,000 a second in all.
const REQUESTS: Traffic = Traffic {
    gap: Duration::from_micros(50),
    cost: Duration::from_micros(10),
};

/// Requests that go in turn to 19 tenants, each with ten processors.
fn quiet_tenants<P: Pool>(trial: &Trial, pool: &mut P) -> Result<Stream<P>> {
    let placement = |processor| Placement::Tenant(Tenant::new(processor % QUIET_TENANTS));
    let placements: Vec<Placement> = (0..10 * QUIET_TENANTS).map(placement).collect();
    Stream::new(trial, pool, &placements, REQUESTS)
}

/// The quiet tenants' waits in µs on one worker, beside a tenant that has 2,500 always-ready
/// processors with 200 µs runs: p50, p99, p99 before the flood, and what the flood added to p99.
pub fn flood<P: Pool>(trial: &Trial) -> Result<Vec<f64>> {
    const FLOODERS: usize = 2_500;
    let mut pool = P::start_responsive(trial, 1)?;
    let tenant = Placement::Tenant(Tenant::new(QUIET_TENANTS));
    let flooders = pool.spawn(FLOODERS, tenant, Restless::<200>::default)?;
    let before = quiet_tenants(trial, &mut pool)?;
    let during = quiet_tenants(trial, &mut pool)?;
    let producer = trial.producer(1);
    let calm_p99 = before.observe(&pool, producer)?.micros_at(0.99);
    start_backlog(&pool, &flooders)?;
    let flooded = during.observe(&pool, producer)?;
    finish(pool, FLOODERS, FLOODERS)?;
    let (p50, p99) = (flooded.micros_at(0.5), flooded.micros_at(0.99));
    Ok(vec![p50, p99, calm_p99, (p99 - calm_p99).max(0.0)])
}

/// Works in pieces of 5 µs for as long as its budget lasts, and counts the nanoseconds.
#[derive(Default)]
struct Compactor(Count);

impl<P: Pool> Job<P> for Compactor {
    fn run(&mut self, cx: &mut P::Context<'_>) -> After {
        loop {
            let start = Instant::now();
            spin_for(Duration::from_micros(5));
            self.0.add(start.elapsed().as_nanos() as u64);
            if !P::has_budget(cx) {
                return After::again_if(keeps_token());
            }
        }
    }
}

/// The quiet tenants' median wait in µs on one worker, beside 16 background processors, and the
/// percentage of the time left by the requests in which the background did its work.
pub fn background<P: Pool>(trial: &Trial) -> Result<Vec<f64>> {
    const COMPACTORS: usize = 16;
    let mut pool = P::start_responsive(trial, 1)?;
    let tenant = Tenant {
        is_background: true,
        ..Tenant::new(QUIET_TENANTS)
    };
    let compactors = pool.spawn(COMPACTORS, Placement::Tenant(tenant), Compactor::default)?;
    let requests = quiet_tenants(trial, &mut pool)?;
    let producer = trial.producer(1);
    compactors.iter().for_each(|&id| pool.schedule(id));
    let (start, before, requested) = (Instant::now(), tally::total(), requests.work());
    let observed = requests.observe(&pool, producer)?;
    let worked = Duration::from_nanos(tally::total() - before);
    let left = start.elapsed() - requested;
    finish(pool, COMPACTORS, COMPACTORS)?;
    let percent = 100.0 * worked.div_duration_f64(left);
    Ok(vec![observed.micros_at(0.5), percent])
}
