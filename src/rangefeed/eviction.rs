//! Finds the consumers whose unread events pin a budget, and evicts the worst.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::Error;
use super::member::Member;
use super::outbox::{Ending, Outbox};
use super::range::{Range, Refusal};
use super::wait::lock;

/// A search remembers the consumers whose score is within this factor of the worst.
const COMPARABLE: u128 = 4;

/// The outcome of the last search, worst last. It spares many stalled consumers one search each.
#[derive(Default)]
pub(super) struct Suspects(Mutex<Vec<Suspect>>);

/// A registration whose buffer pins bytes.
struct Suspect {
    range: Weak<Range>,
    outbox: Weak<Outbox>,
    bytes: usize,
    since: u64,
}

/// Evicts on behalf of one ingest.
pub(super) struct Evictor<'a> {
    range: &'a Arc<Range>,
    in_range: Suspects,
}

impl<'a> Evictor<'a> {
    pub(super) fn new(range: &'a Arc<Range>) -> Self {
        let in_range = Suspects::default();
        Self { range, in_range }
    }

    /// Evicts the worst consumer behind `refusal`, if its oldest event has waited for `grace`. A
    /// search of the pool makes do with what it has found when `is_overdue`.
    pub(super) fn evict(
        &self,
        refusal: &Refusal,
        grace: Duration,
        is_overdue: impl Fn() -> bool,
    ) -> bool {
        let (store, pool) = (&self.range.store, self.range.pool());
        let (suspects, missing) = match *refusal {
            Refusal::RangeLacks(missing) => (&self.in_range, missing),
            Refusal::PoolLacks(missing) => (&pool.suspects, missing),
            Refusal::QueueFull | Refusal::Ended => return false,
        };
        if let Some(evicted) = suspects.evict_worst(store.now(), grace) {
            return evicted;
        }
        let mut search = Search::default();
        match refusal {
            Refusal::PoolLacks(_) => pool.search(self.range.id, |it| search.visit(it), is_overdue),
            _ => search.visit(self.range),
        }
        let now = store.now();
        let ranked = search.rank(missing, now);
        *lock(&suspects.0) = ranked;
        suspects.evict_worst(now, grace).unwrap_or(false)
    }
}

impl Suspects {
    /// `Some(false)` if the worst is still within its grace, and `None` if no suspect is left.
    fn evict_worst(&self, now: u64, grace: Duration) -> Option<bool> {
        loop {
            let mut ranked = lock(&self.0);
            if Duration::from_nanos(ranked.last()?.age(now)) < grace {
                return Some(false);
            }
            let worst = ranked.pop()?;
            drop(ranked);
            if worst.evict() {
                return Some(true);
            }
        }
    }
}

#[derive(Default)]
struct Search {
    found: Vec<Suspect>,
    /// The most that evicting all of them could free.
    pinned: usize,
}

impl Search {
    fn visit(&mut self, range: &Arc<Range>) {
        let used = range.memory_used();
        if used == 0 {
            return;
        }
        let mut pinned = 0_usize;
        for outbox in range.outboxes() {
            if let Some((bytes, since)) = outbox.pinned() {
                pinned = pinned.saturating_add(bytes);
                self.found.push(Suspect {
                    range: Arc::downgrade(range),
                    outbox: Arc::downgrade(&outbox),
                    bytes,
                    since,
                });
            }
        }
        // Siblings pin the same bytes.
        self.pinned = self.pinned.saturating_add(pinned.min(used));
    }

    /// The worst consumers, with the very worst last. None if they can't free `missing` bytes.
    fn rank(mut self, missing: usize, now: u64) -> Vec<Suspect> {
        let worst = self.found.iter().map(|it| it.score(now)).max();
        let Some(worst) = worst.filter(|_| self.pinned >= missing) else {
            return Vec::new();
        };
        self.found.retain(|it| it.score(now) >= worst / COMPARABLE);
        self.found.shrink_to_fit();
        self.found.sort_by_key(|it| it.score(now));
        self.found
    }
}

impl Suspect {
    fn age(&self, now: u64) -> u64 {
        now.saturating_sub(self.since)
    }

    /// Bytes times age: neither a healthy consumer in a burst nor an idle one with a single unread
    /// event comes before the one that is the cause.
    fn score(&self, now: u64) -> u128 {
        self.bytes as u128 * (u128::from(self.age(now)) + 1)
    }

    /// Evicts it, unless it has read since it was ranked.
    fn evict(self) -> bool {
        let (Some(range), Some(outbox)) = (self.range.upgrade(), self.outbox.upgrade()) else {
            return false;
        };
        let pinned = outbox.pinned();
        let is_stalled = pinned.is_some_and(|(bytes, at)| at == self.since && bytes >= self.bytes);
        if is_stalled {
            Member::new(&range, &outbox).end(Error::SlowConsumer, Ending::Evict);
        }
        is_stalled
    }
}
