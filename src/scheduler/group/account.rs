//! One group's shares, and the time that it has had.

use std::cmp;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crossbeam_utils::CachePadded;

use crate::scheduler::clock::Nanos;
use crate::scheduler::count::Count;

pub(super) const DEFAULT_SHARES: u32 = 100;
pub(super) const MAX_SHARES: u32 = 10_000;
/// The virtual time of one nanosecond at one share.
const SCALE: u64 = 128;
/// A longer run is charged as this, so that a run that hung does not silence its group for hours.
const LONGEST_CHARGE: Nanos = 10_000_000_000;
/// A new group inherits this much of what its number's last holder was ahead. With none, a stream of
/// new groups would hold the level still, and so starve the old ones.
const MOST_INHERITED: Nanos = 50_000;
/// No group is this far ahead by what it ran: the pool's time has wrapped round while it was idle.
const WRAPPED: i64 = 1 << 48;

/// Run time over shares. It wraps, so only values that lie close together can be compared.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct VirtualTime(u64);

impl VirtualTime {
    fn lead_over(self, other: Self) -> i64 {
        self.0.wrapping_sub(other.0) as i64
    }

    fn plus(self, amount: i64) -> Self {
        Self(self.0.wrapping_add_signed(amount))
    }

    fn raised_to(self, floor: Self) -> Self {
        let is_ahead = (0..WRAPPED).contains(&self.lead_over(floor));
        if is_ahead { self } else { floor }
    }
}

impl Ord for VirtualTime {
    fn cmp(&self, other: &Self) -> cmp::Ordering {
        self.lead_over(*other).cmp(&0)
    }
}

impl PartialOrd for VirtualTime {
    fn partial_cmp(&self, other: &Self) -> Option<cmp::Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Default)]
pub(super) struct AtomicVirtualTime(CachePadded<AtomicU64>);

impl AtomicVirtualTime {
    pub(super) fn get(&self) -> VirtualTime {
        VirtualTime(self.0.load(Ordering::Relaxed))
    }

    /// Returns the new value. The line is written only to change it.
    pub(super) fn update(&self, change: impl Fn(VirtualTime) -> VirtualTime) -> VirtualTime {
        let changed = |old| Some(change(VirtualTime(old)).0).filter(|&new| new != old);
        let (Ok(old) | Err(old)) =
            self.0
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, changed);
        change(VirtualTime(old))
    }
}

/// What a group has had.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) time: Nanos,
    pub(crate) runs: u64,
}

#[derive(Default)]
struct WorkerUsage {
    time: Count,
    runs: Count,
}

pub(crate) struct Account {
    shares: AtomicU32,
    virtual_time: AtomicVirtualTime,
    usage: Box<[CachePadded<WorkerUsage>]>,
    #[cfg(feature = "metrics")]
    pub(crate) waits: super::Waits,
}

impl Account {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            shares: AtomicU32::new(DEFAULT_SHARES),
            virtual_time: AtomicVirtualTime::default(),
            usage: (0..workers).map(|_| CachePadded::default()).collect(),
            #[cfg(feature = "metrics")]
            waits: super::Waits::default(),
        }
    }

    pub(super) fn shares(&self) -> u32 {
        self.shares.load(Ordering::Relaxed)
    }

    /// What the group is ahead of `floor` stays the same in real time.
    pub(super) fn set_shares(&self, shares: u32, floor: VirtualTime) {
        let old = self.shares.swap(shares, Ordering::Relaxed);
        self.virtual_time.update(|time| {
            let lead = time.raised_to(floor).lead_over(floor);
            floor.plus(lead * i64::from(old) / i64::from(shares))
        });
    }

    /// For a new group.
    pub(super) fn forget_debt(&self, floor: VirtualTime) {
        let most = floor.plus(self.weighted(MOST_INHERITED));
        self.virtual_time.update(|time| time.min(most));
    }

    pub(super) fn virtual_time(&self) -> VirtualTime {
        self.virtual_time.get()
    }

    fn weighted(&self, time: Nanos) -> i64 {
        (time.min(LONGEST_CHARGE) * SCALE).div_ceil(u64::from(self.shares())) as i64
    }

    /// The virtual time from which this group would need `time` to reach `level`.
    pub(super) fn short_of(&self, level: VirtualTime, time: Nanos) -> VirtualTime {
        level.plus(-self.weighted(time))
    }

    /// Raises the virtual time to `floor`, then advances it by `time`, and returns it.
    pub(super) fn advance(&self, floor: VirtualTime, time: Nanos) -> VirtualTime {
        let cost = self.weighted(time);
        self.virtual_time
            .update(|old| old.raised_to(floor).plus(cost))
    }

    /// For that worker alone to call.
    pub(crate) fn count(&self, worker: usize, usage: Usage) {
        self.usage[worker].time.add(usage.time);
        self.usage[worker].runs.add(usage.runs);
    }

    /// What all workers have counted, less `earlier`.
    pub(super) fn usage_since(&self, earlier: Usage) -> Usage {
        let total = |count: fn(&WorkerUsage) -> &Count| -> u64 {
            self.usage.iter().map(|usage| count(usage).get()).sum()
        };
        Usage {
            time: total(|usage| &usage.time).saturating_sub(earlier.time),
            runs: total(|usage| &usage.runs).saturating_sub(earlier.runs),
        }
    }
}
