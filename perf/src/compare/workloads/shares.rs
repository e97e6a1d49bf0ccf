//! Whether three always-ready groups get two workers' time in proportion to their shares.
//!
//! The runs keep the time themselves, so the figure owes nothing to an engine's own accounts.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::saturated::{finish, keeps_token};
use crate::compare::engines::{After, Job, Placement, Pool, Tenant};
use crate::compare::tally::Count;
use crate::compare::trial::{Producer, Trial};

const SHARES: [u32; 3] = [100, 200, 500];

struct Mix {
    /// For each group: its processors, and the nanoseconds of a run.
    groups: [(usize, u64); 3],
    /// The group that starts on one shard, in the variant that has one.
    confined: usize,
}

#[rustfmt::skip]
const MIXES: [Mix; 3] = [
    Mix { groups: [(4_000, 500_000), (100, 10_000), (4, 100)], confined: 2 },
    Mix { groups: [(4, 500_000), (100, 10_000), (4_000, 100)], confined: 2 },
    Mix { groups: [(4_000, 100), (4, 100), (4, 500_000)], confined: 0 },
];

#[derive(Default)]
struct Ledger {
    is_open: AtomicBool,
    has_entries: AtomicBool,
    nanos: [AtomicU64; 3],
}

thread_local! {
    static LAST_RUN_ENDED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Books the time since its thread's last run ended, so the engine's cost of a run counts too.
struct Member {
    runs: Count,
    length: Duration,
    booked: Duration,
    group: usize,
    ledger: Arc<Ledger>,
}

impl<P: Pool> Job<P> for Member {
    fn run(&mut self, _cx: &mut P::Context<'_>) -> After {
        self.runs.add(1);
        if !keeps_token() {
            return After::Idle;
        }
        let start = Instant::now();
        let mut now = start;
        while now - start < self.length {
            now = Instant::now();
        }
        let since = LAST_RUN_ENDED.replace(Some(now)).unwrap_or(start);
        if self.ledger.is_open.load(Relaxed) {
            self.booked += now - since;
            if !self.ledger.has_entries.load(Relaxed) {
                self.ledger.has_entries.store(true, Relaxed);
            }
        }
        After::RunAgain
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.ledger.nanos[self.group].fetch_add(self.booked.as_nanos() as u64, Relaxed);
    }
}

/// The worst error in a group's part of the time over all mixes, in percentage points: with all
/// groups spread over the shards, and with one of them on a single shard.
pub fn shares<P: Pool>(trial: &Trial) -> Result<Vec<f64>> {
    let (mut spread, mut one_shard) = (0.0_f64, 0.0_f64);
    for mix in &MIXES {
        spread = spread.max(worst_error(times::<P>(trial, mix, None)?));
        one_shard = one_shard.max(worst_error(times::<P>(trial, mix, Some(mix.confined))?));
    }
    Ok(vec![spread, one_shard])
}

fn times<P: Pool>(trial: &Trial, mix: &Mix, confined: Option<usize>) -> Result<[u64; 3]> {
    let (mut pool, mut ids) = (P::start(trial, 2)?, Vec::new());
    let ledger = Arc::new(Ledger::default());
    for (group, &(processors, nanos)) in mix.groups.iter().enumerate() {
        let tenant = Tenant {
            shares: SHARES[group],
            shard: (confined == Some(group)).then_some(0),
            ..Tenant::new(group)
        };
        let member = || Member {
            runs: Count::default(),
            length: Duration::from_nanos(nanos),
            booked: Duration::ZERO,
            group,
            ledger: Arc::clone(&ledger),
        };
        ids.extend(pool.spawn(processors, Placement::Tenant(tenant), member)?);
    }
    ids.iter().for_each(|&id| pool.schedule(id));
    thread::sleep(trial.warm_up());
    ledger.is_open.store(true, Relaxed);
    thread::sleep(trial.duration);
    // On a starved machine, a very short trial could otherwise see no run at all.
    Producer::SLEEPING.wait_for("run", 1, || ledger.has_entries.load(Relaxed).into())?;
    finish(pool, ids.len(), ids.len())?;
    Ok(ledger.nanos.each_ref().map(|nanos| nanos.load(Relaxed)))
}

fn worst_error(times: [u64; 3]) -> f64 {
    let (all_time, all_shares) = (times.iter().sum::<u64>(), SHARES.iter().sum::<u32>());
    let error = |(time, shares): (u64, u32)| {
        (time as f64 / all_time as f64 - f64::from(shares) / f64::from(all_shares)).abs()
    };
    100.0 * times.into_iter().zip(SHARES).map(error).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_is_that_of_the_group_furthest_from_its_part() {
        assert_eq!(worst_error([10, 20, 50]), 0.0);
        assert_eq!(worst_error([1, 1, 2]), 12.5);
        assert_eq!(worst_error([1, 0, 0]), 87.5);
    }
}
