//! Counts runs twice, by thread and by processor, with no shared write in a run.
//!
//! The counts are global, because a process takes one measurement.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Result, anyhow, ensure};
use crossbeam_utils::CachePadded;

const MAX_THREADS: usize = 256;

static BY_THREAD: [CachePadded<AtomicU64>; MAX_THREADS] =
    [const { CachePadded::new(AtomicU64::new(0)) }; MAX_THREADS];
static THREADS: AtomicUsize = AtomicUsize::new(0);
static DROPPED: Mutex<Dropped> = Mutex::new(Dropped::NONE);
static FAULT: OnceLock<&str> = OnceLock::new();

thread_local! {
    static OWN: Cell<Option<&'static AtomicU64>> = const { Cell::new(None) };
}

/// Adds to the calling thread's counter. It has one writer, so a load and a store will do.
#[inline]
pub fn add(count: u64) {
    let counter = OWN.get().unwrap_or_else(claim_counter);
    counter.store(counter.load(Relaxed) + count, Relaxed);
}

#[cold]
fn claim_counter() -> &'static AtomicU64 {
    let counter = &*BY_THREAD[THREADS.fetch_add(1, Relaxed)];
    OWN.set(Some(counter));
    counter
}

/// A check inside a run, which has no one to return an error to. [`faults`] reports the first.
#[inline]
pub fn require(holds: bool, otherwise: &'static str) {
    if !holds {
        let _ = FAULT.set(otherwise);
    }
}

pub fn faults() -> Result<()> {
    FAULT.get().map_or(Ok(()), |fault| Err(anyhow!(*fault)))
}

/// The sum of all threads' counters.
pub fn total() -> u64 {
    BY_THREAD
        .iter()
        .take(THREADS.load(Relaxed))
        .map(|counter| counter.load(Relaxed))
        .sum()
}

/// A processor's eight bytes of state. Dropping it hands its count to [`audit`].
#[derive(Default)]
pub struct Count(u64);

impl Count {
    #[inline]
    pub fn add(&mut self, count: u64) {
        self.0 += count;
        add(count);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0
    }
}

impl Drop for Count {
    fn drop(&mut self) {
        let mut dropped = DROPPED.lock().unwrap_or_else(PoisonError::into_inner);
        dropped.processors += 1;
        dropped.sum += self.0;
        dropped.least = dropped.least.min(self.0);
        dropped.most = dropped.most.max(self.0);
    }
}

struct Dropped {
    processors: usize,
    sum: u64,
    least: u64,
    most: u64,
}

impl Dropped {
    const NONE: Self = Self {
        processors: 0,
        sum: 0,
        least: u64::MAX,
        most: 0,
    };
}

/// After the pool has ended: checks that every processor was dropped with a count in `each`,
/// and that processors and threads agree on the total. Then starts all counts afresh.
pub fn audit(processors: usize, each: RangeInclusive<u64>) -> Result<()> {
    let mut dropped = DROPPED.lock().unwrap_or_else(PoisonError::into_inner);
    let Dropped {
        processors: seen,
        sum,
        least,
        most,
    } = std::mem::replace(&mut *dropped, Dropped::NONE);
    let by_thread: u64 = BY_THREAD
        .iter()
        .map(|counter| counter.swap(0, Relaxed))
        .sum();
    ensure!(
        seen == processors,
        "{seen} of {processors} processors were dropped"
    );
    ensure!(
        sum == by_thread,
        "processors counted {sum}, but threads counted {by_thread}"
    );
    ensure!(
        each.contains(&least) && each.contains(&most),
        "processors counted {least} to {most} each, expected {each:?}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_audit_finds_lost_and_extra_runs() {
        let run = |counts: [u64; 2]| {
            counts
                .into_iter()
                .for_each(|count| Count::default().add(count))
        };
        run([3, 3]);
        assert!(audit(2, 3..=3).is_ok());
        run([2, 4]);
        assert!(audit(2, 3..=3).is_err());
        run([3, 3]);
        assert!(audit(3, 3..=3).is_err());
        run([3, 3]);
        add(1);
        assert!(audit(2, 3..=3).is_err());
    }
}
