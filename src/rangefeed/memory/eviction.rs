//! Finds the consumers whose unread events pin a budget, and evicts the worst.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::ProcessorId;
use crate::sync::Mutex;

/// A search remembers the consumers whose score is within this factor of the worst.
const COMPARABLE: u128 = 4;

/// A search takes this many ranges under the lock at a time, and then looks at the clock.
const SEARCH_PAGE: usize = 256;

/// A range, as eviction sees it.
pub(crate) trait Holder {
    fn id(&self) -> ProcessorId;

    /// Nanoseconds on the scheduler's clock.
    fn now(&self) -> u64;

    fn memory_used(&self) -> usize;

    fn backlogs(&self) -> Vec<Backlog>;

    /// Evicts the registration, unless it has read since `backlog` was measured.
    fn evict(self: &Arc<Self>, backlog: Backlog) -> bool;
}

/// The unread events of one registration.
#[derive(Clone, Copy)]
pub(crate) struct Backlog {
    pub serial: u64,
    pub bytes: usize,
    /// When the oldest was buffered.
    pub since: u64,
}

impl Backlog {
    fn age(&self, now: u64) -> u64 {
        now.saturating_sub(self.since)
    }

    /// Bytes times age: neither a healthy consumer in a burst nor an idle one with a single unread
    /// event comes before the one that is the cause.
    fn score(&self, now: u64) -> u128 {
        self.bytes as u128 * (u128::from(self.age(now)) + 1)
    }
}

/// Which budget lacks how many bytes.
#[derive(Clone, Copy)]
pub(crate) enum Shortage {
    Range(usize),
    Pool(usize),
}

/// The ranges that draw on one pool.
pub(crate) struct Holders<H> {
    ranges: Mutex<BTreeMap<ProcessorId, Weak<H>>>,
    /// The last range visited by a search that ran out of time.
    search_cut_at: Mutex<Option<ProcessorId>>,
    suspects: Suspects<H>,
}

impl<H: Holder> Holders<H> {
    pub(crate) fn new() -> Self {
        Self {
            ranges: Mutex::default(),
            search_cut_at: Mutex::default(),
            suspects: Suspects(Mutex::default()),
        }
    }

    pub(crate) fn insert(&self, range: &Arc<H>) {
        self.ranges.lock().insert(range.id(), Arc::downgrade(range));
    }

    pub(crate) fn remove(&self, id: ProcessorId) {
        self.ranges.lock().remove(&id);
    }

    pub(crate) fn all(&self) -> Vec<Arc<H>> {
        self.ranges
            .lock()
            .values()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// Visits every range, or a page or more if time runs out. The next search goes on from there.
    pub(crate) fn search(
        &self,
        searcher: ProcessorId,
        mut visit: impl FnMut(&Arc<H>),
        is_overdue: impl Fn() -> bool,
    ) {
        let origin = self.search_cut_at.lock().unwrap_or(searcher);
        let mut visited = 0;
        for (mut from, to) in [(Excluded(origin), Unbounded), (Unbounded, Included(origin))] {
            loop {
                let page: Vec<_> = (self.ranges.lock().range((from, to)).take(SEARCH_PAGE))
                    .map(|(id, range)| (*id, range.upgrade()))
                    .collect();
                let Some(&(last, _)) = page.last() else { break };
                let ranges = page.iter().filter_map(|(_, range)| range.as_ref());
                ranges.for_each(&mut visit);
                visited += page.len();
                if visited >= SEARCH_PAGE && is_overdue() {
                    *self.search_cut_at.lock() = Some(last);
                    return;
                }
                from = Excluded(last);
            }
        }
    }
}

/// Evicts on behalf of one ingest.
pub(crate) struct Evictor<'a, H> {
    range: &'a Arc<H>,
    pool: &'a Holders<H>,
    in_range: Suspects<H>,
}

impl<'a, H: Holder> Evictor<'a, H> {
    pub(crate) fn new(range: &'a Arc<H>, pool: &'a Holders<H>) -> Self {
        let in_range = Suspects(Mutex::default());
        Self {
            range,
            pool,
            in_range,
        }
    }

    /// Evicts the worst consumer behind `shortage`, if its oldest event has waited for `grace`. A
    /// search of the pool makes do with what it has found when `is_overdue`.
    pub(crate) fn evict(
        &self,
        shortage: Shortage,
        grace: Duration,
        is_overdue: impl Fn() -> bool,
    ) -> bool {
        let (suspects, missing) = match shortage {
            Shortage::Range(missing) => (&self.in_range, missing),
            Shortage::Pool(missing) => (&self.pool.suspects, missing),
        };
        if let Some(evicted) = suspects.evict_worst(self.range.now(), grace) {
            return evicted;
        }
        let mut search = Search {
            found: Vec::new(),
            pinned: 0,
        };
        match shortage {
            Shortage::Range(_) => search.visit(self.range),
            Shortage::Pool(_) => {
                self.pool
                    .search(self.range.id(), |it| search.visit(it), is_overdue)
            }
        }
        let now = self.range.now();
        let ranked = search.rank(missing, now);
        *suspects.0.lock() = ranked;
        suspects.evict_worst(now, grace).unwrap_or(false)
    }
}

/// The outcome of the last search, worst last. It spares many stalled consumers one search each.
struct Suspects<H>(Mutex<Vec<(Weak<H>, Backlog)>>);

impl<H: Holder> Suspects<H> {
    /// `Some(false)` if the worst is still within its grace, and `None` if no suspect is left.
    fn evict_worst(&self, now: u64, grace: Duration) -> Option<bool> {
        loop {
            let mut ranked = self.0.lock();
            if Duration::from_nanos(ranked.last()?.1.age(now)) < grace {
                return Some(false);
            }
            let (range, worst) = ranked.pop()?;
            drop(ranked);
            if range.upgrade().is_some_and(|range| range.evict(worst)) {
                return Some(true);
            }
        }
    }
}

struct Search<H> {
    found: Vec<(Weak<H>, Backlog)>,
    /// The most that evicting all of them could free.
    pinned: usize,
}

impl<H: Holder> Search<H> {
    fn visit(&mut self, range: &Arc<H>) {
        let used = range.memory_used();
        if used == 0 {
            return;
        }
        let mut pinned = 0_usize;
        for backlog in range.backlogs() {
            pinned = pinned.saturating_add(backlog.bytes);
            self.found.push((Arc::downgrade(range), backlog));
        }
        // Siblings pin the same bytes.
        self.pinned = self.pinned.saturating_add(pinned.min(used));
    }

    /// The worst consumers, with the very worst last. None if they can't free `missing` bytes.
    fn rank(mut self, missing: usize, now: u64) -> Vec<(Weak<H>, Backlog)> {
        let worst = self.found.iter().map(|(_, it)| it.score(now)).max();
        let Some(worst) = worst.filter(|_| self.pinned >= missing) else {
            return Vec::new();
        };
        self.found
            .retain(|(_, it)| it.score(now) >= worst / COMPARABLE);
        self.found.shrink_to_fit();
        self.found.sort_by_key(|(_, it)| it.score(now));
        self.found
    }
}
