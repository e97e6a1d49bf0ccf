//! How long a cache line takes from one core to the other.
//!
//! A virtual machine's host moves its cores near each other and far apart, for seconds at a time.
//! That changes some figures severalfold, so only samples with a like hop are compared.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::system;

const TRIPS: u64 = 100;
const BATCHES: usize = 20;
const PATIENCE: Duration = Duration::from_millis(10);
const OVER: u64 = u64::MAX;

/// Nanoseconds for one hop. `None` without two cores, or if they are too busy to tell.
pub fn measure(cores: &[usize]) -> Option<f64> {
    let &[here, there] = cores else {
        return None;
    };
    // Odd while it is the other side's turn.
    let ball = CachePadded::new(AtomicU64::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            system::pin(there);
            while let Some(seen) = Some(ball.load(Relaxed)).filter(|&seen| seen != OVER) {
                if seen % 2 == 1 {
                    let _ = ball.compare_exchange(seen, seen + 1, Relaxed, Relaxed);
                }
            }
        });
        let server = scope.spawn(|| {
            system::pin(here);
            let deadline = Instant::now() + PATIENCE;
            let quickest = (0..BATCHES).map_while(|_| rally(&ball, deadline)).min();
            ball.store(OVER, Relaxed);
            quickest
        });
        let quickest = server.join().ok()??;
        Some(quickest.as_nanos() as f64 / (2 * TRIPS) as f64)
    })
}

fn rally(ball: &AtomicU64, deadline: Instant) -> Option<Duration> {
    const LOOKS_PER_CLOCK_READ: usize = 10_000;
    let start = Instant::now();
    for _ in 0..TRIPS {
        let served = ball.fetch_add(1, Relaxed) + 1;
        while (0..LOOKS_PER_CLOCK_READ).all(|_| ball.load(Relaxed) == served) {
            if Instant::now() > deadline {
                return None;
            }
        }
    }
    Some(start.elapsed())
}

/// Whether two hops come from the same placement of the cores.
pub fn alike(one: f64, other: f64) -> bool {
    one.max(other) <= 1.6 * one.min(other)
}

/// The hop during a sample, if it was the same on both sides of it.
pub fn during(before: Option<f64>, after: Option<f64>) -> Option<f64> {
    let (before, after) = before.zip(after)?;
    alike(before, after).then(|| f64::midpoint(before, after))
}
