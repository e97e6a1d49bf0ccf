//! The memory that many ranges share.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::{Arc, Mutex, Weak};
use std::thread::Thread;

use crossbeam_utils::CachePadded;

use super::eviction::Suspects;
use super::range::Range;
use super::wait::lock;
use crate::ProcessorId;

/// A search takes this many ranges under the lock at a time, and then looks at the clock.
const SEARCH_PAGE: usize = 256;

pub(super) struct Pool {
    pub limit: usize,
    account: CachePadded<Mutex<Account>>,
    ranges: Mutex<BTreeMap<ProcessorId, Weak<Range>>>,
    /// The last range visited by a search that ran out of time.
    search_cut_at: Mutex<Option<ProcessorId>>,
    pub suspects: Suspects,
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
            search_cut_at: Mutex::default(),
            suspects: Suspects::default(),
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

    /// Visits every range, or a page or more if time runs out. The next search goes on from there.
    pub(super) fn search(
        &self,
        searcher: ProcessorId,
        mut visit: impl FnMut(&Arc<Range>),
        is_overdue: impl Fn() -> bool,
    ) {
        let origin = lock(&self.search_cut_at).unwrap_or(searcher);
        let mut visited = 0;
        for (mut from, to) in [(Excluded(origin), Unbounded), (Unbounded, Included(origin))] {
            loop {
                let page: Vec<_> = (lock(&self.ranges).range((from, to)).take(SEARCH_PAGE))
                    .map(|(id, range)| (*id, range.upgrade()))
                    .collect();
                let Some(&(last, _)) = page.last() else { break };
                let ranges = page.iter().filter_map(|(_, range)| range.as_ref());
                ranges.for_each(&mut visit);
                visited += page.len();
                if visited >= SEARCH_PAGE && is_overdue() {
                    *lock(&self.search_cut_at) = Some(last);
                    return;
                }
                from = Excluded(last);
            }
        }
    }
}
