//! The memory that many ranges share.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex, Weak};
use std::thread::Thread;

use crossbeam_utils::CachePadded;

use super::admission::Suspect;
use super::range::Range;
use super::wait::lock;
use crate::ProcessorId;

pub(super) struct Pool {
    pub limit: usize,
    account: CachePadded<Mutex<Account>>,
    ranges: Mutex<BTreeMap<ProcessorId, Weak<Range>>>,
    /// The runners-up of the last search for a consumer to evict, worst last. They spare a store
    /// with many stalled consumers one search for each.
    pub suspects: Mutex<Vec<Suspect>>,
}

#[derive(Default)]
struct Account {
    used: usize,
    waiters: Vec<Thread>,
}

impl Pool {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            account: CachePadded::default(),
            ranges: Mutex::default(),
            suspects: Mutex::default(),
        }
    }

    pub(super) fn used(&self) -> usize {
        lock(&self.account).used
    }

    /// Takes `bytes`, and `advance` more while the pool is nearly empty, and returns the sum.
    /// Otherwise returns how many are missing, and has the next release unpark `waiter`.
    #[inline]
    pub(super) fn take(
        &self,
        bytes: usize,
        advance: usize,
        waiter: Option<&Thread>,
    ) -> Result<usize, usize> {
        let mut account = lock(&self.account);
        let free = self.limit - account.used;
        if bytes <= free {
            let spare = (self.limit / 8).saturating_sub(account.used + bytes);
            let taken = bytes + advance.min(spare);
            account.used += taken;
            return Ok(taken);
        }
        if let Some(waiter) = waiter
            && account.waiters.iter().all(|it| it.id() != waiter.id())
        {
            account.waiters.push(waiter.clone());
        }
        Err(bytes - free)
    }

    pub(super) fn release(&self, bytes: usize) {
        if bytes == 0 {
            return;
        }
        let mut account = lock(&self.account);
        account.used -= bytes;
        let waiters = mem::take(&mut account.waiters);
        drop(account);
        waiters.iter().for_each(Thread::unpark);
    }

    pub(super) fn add_range(&self, range: &Arc<Range>) {
        lock(&self.ranges).insert(range.id, Arc::downgrade(range));
    }

    pub(super) fn remove_range(&self, id: ProcessorId) {
        lock(&self.ranges).remove(&id);
    }

    pub(super) fn ranges(&self) -> Vec<Arc<Range>> {
        let ranges = lock(&self.ranges);
        ranges.values().filter_map(Weak::upgrade).collect()
    }
}
