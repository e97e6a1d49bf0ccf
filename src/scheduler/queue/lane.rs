//! One group's part of one shard's queue.

use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::CachePadded;

use super::ring::{Ring, RingKey};
use crate::scheduler::clock::Nanos;

/// A lane's pace is measured over at least this long.
const PACE_WINDOW: Nanos = 500_000;

pub(crate) struct Lane {
    pub(crate) ring: CachePadded<Ring>,
    /// The ring's pops at some time, that time, and the time for each pop before it. They are
    /// hints, which whoever asks for the wait keeps up to date.
    marked_pops: AtomicU64,
    marked_at: AtomicU64,
    pace: AtomicU64,
}

impl Lane {
    pub(super) fn new(key: &RingKey, cells: usize) -> Self {
        Self {
            ring: CachePadded::new(Ring::new(key, cells)),
            marked_pops: AtomicU64::new(0),
            marked_at: AtomicU64::new(0),
            pace: AtomicU64::new(0),
        }
    }

    /// Estimates how long a newcomer would wait here. While the lane stands still, it keeps rising.
    pub(crate) fn wait(&self, now: Nanos) -> Nanos {
        let [marked_pops, marked_at, mut pace] = [&self.marked_pops, &self.marked_at, &self.pace]
            .map(|hint| hint.load(Ordering::Relaxed));
        let (pops, elapsed) = (self.ring.pops(), now.abs_diff(marked_at));
        if elapsed >= PACE_WINDOW {
            match elapsed.checked_div(pops.saturating_sub(marked_pops)) {
                Some(measured) => {
                    pace = measured;
                    self.marked_pops.store(pops, Ordering::Relaxed);
                    self.marked_at.store(now, Ordering::Relaxed);
                    self.pace.store(pace, Ordering::Relaxed);
                }
                None => pace = pace.max(elapsed),
            }
        }
        pace.saturating_mul(self.ring.len() as u64)
    }
}
