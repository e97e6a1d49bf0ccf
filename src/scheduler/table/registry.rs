//! Who occupies the slots. Each shard has a free list under a lock of its own; all that the shards
//! share is one word of counts, which keeps the limit exact and tells when a shutdown is complete.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use crossbeam_utils::CachePadded;

use super::Table;
use super::slot::{Reserved, Running, Vacancy};
use crate::scheduler::{Error, ProcessorId};
use crate::sync::{AtomicU64, Mutex, Ordering};

/// A slot that is reserved or has a processor.
const OCCUPIED: u64 = 1;
/// A processor that has started and has not been dropped: what a shutdown waits for.
const LIVE: u64 = 1 << 31;
const CLOSED: u64 = 1 << 62;

#[derive(Default)]
struct FreeList<W> {
    vacant: Vec<Vacancy>,
    /// The indices of the newest block that have never been used.
    fresh: Range<u32>,
    /// How many of the shard's slots have been used.
    slots: usize,
    waiters: W,
}

#[derive(Default)]
struct Shard<W> {
    free: Mutex<FreeList<W>>,
    /// A hint, written under the lock.
    occupied: AtomicUsize,
}

/// `W` holds those who wait for one shard's slots to be freed.
pub(crate) struct Registry<W> {
    counts: CachePadded<Counts>,
    shards: Box<[CachePadded<Shard<W>>]>,
    limit: u64,
}

struct Counts {
    /// `OCCUPIED`, `LIVE` and `CLOSED`.
    census: AtomicU64,
    /// A hint: racing registrations may take the same shard.
    next_shard: AtomicUsize,
}

impl<W: Default> Registry<W> {
    pub(crate) fn new(limit: usize, shards: usize) -> Self {
        Self {
            counts: CachePadded::new(Counts {
                census: AtomicU64::new(0),
                next_shard: AtomicUsize::new(0),
            }),
            shards: (0..shards).map(|_| CachePadded::default()).collect(),
            limit: limit as u64,
        }
    }

    /// The preferred shard, or else the next in turn.
    pub(crate) fn choose_shard(&self, preferred: Option<usize>) -> usize {
        let Some(preferred) = preferred else {
            let next = &self.counts.next_shard;
            let shard = next.load(Ordering::Relaxed);
            let is_last = shard + 1 == self.shards.len();
            next.store(if is_last { 0 } else { shard + 1 }, Ordering::Relaxed);
            return shard;
        };
        preferred % self.shards.len()
    }

    /// Adds to the counts, unless the registry is closed or `occupied` would pass the limit.
    fn count_in(&self, amount: u64) -> Result<(), Error> {
        let add = |census: u64| {
            let census = census + amount;
            (census < CLOSED && census % LIVE <= self.limit).then_some(census)
        };
        // Acquire pairs with `count_out`: the slot that was counted out is on its free list.
        let census = &self.counts.census;
        match census.fetch_update(Ordering::Acquire, Ordering::Relaxed, add) {
            Ok(_) => Ok(()),
            Err(CLOSED..) => Err(Error::ShuttingDown),
            Err(_) => Err(Error::TooManyProcessors),
        }
    }

    /// True if that completes a shutdown. AcqRel chains every processor's drop to the last.
    fn count_out(&self, amount: u64) -> bool {
        let census = self.counts.census.fetch_sub(amount, Ordering::AcqRel) - amount;
        amount >= LIVE && census / LIVE == CLOSED / LIVE
    }

    /// Takes a slot, if possible in `shard`. `make_room` is told of each shard's new number of
    /// slots, under that shard's lock and before the newest can be queued.
    pub(crate) fn reserve(
        &self,
        table: &Table,
        shard: usize,
        epoch: u64,
        make_room: impl Fn(usize, usize),
    ) -> Result<(Reserved, ProcessorId), Error> {
        self.count_in(OCCUPIED)?;
        let mut refusal = Error::TooManyProcessors;
        for shard in (shard..self.shards.len()).chain(0..shard) {
            let mut free = self.shards[shard].free.lock();
            // Under the lock, which `close` takes before the slots are stopped.
            if table.is_closed() {
                refusal = Error::ShuttingDown;
                break;
            }
            let vacancy = free.vacant.pop().or_else(|| {
                let vacancy = free.take_fresh(table, shard)?;
                make_room(shard, free.slots);
                Some(vacancy)
            });
            if let Some(vacancy @ Vacancy(index)) = vacancy {
                let (reserved, generation) = vacancy.occupy(table.existing(index), epoch);
                table.mark(index, true);
                self.shards[shard].count(1);
                return Ok((reserved, table.id(index, generation)));
            }
        }
        self.count_out(OCCUPIED);
        Err(refusal)
    }

    /// Counts in a processor that is about to start, so that a shutdown waits for it.
    pub(crate) fn admit(&self) -> Result<(), Error> {
        self.count_in(LIVE)
    }

    /// Calls `wait` under the lock that `release` takes, unless `id` has been released.
    pub(crate) fn if_occupied<R>(
        &self,
        table: &Table,
        id: ProcessorId,
        wait: impl FnOnce(&mut W) -> R,
    ) -> Result<Option<R>, Error> {
        let slot = table.slot_of(id)?;
        let mut free = self.shards[table.home(id.index)].free.lock();
        let first = table.stretch(id.index, 1).slots().next();
        let is_marked = first.is_some_and(|first| first.index() == id.index);
        Ok((is_marked && table.occupant(slot) == id).then(|| wait(&mut free.waiters)))
    }

    /// Frees a slot, and calls `take_waiters` under its lock. True if that completes a shutdown.
    pub(crate) fn release(
        &self,
        table: &Table,
        running: Running<'_>,
        was_admitted: bool,
        take_waiters: impl FnOnce(&mut W),
    ) -> bool {
        let index = running.slot().index();
        let vacancy = running.vacate();
        let shard = &self.shards[table.home(index)];
        let mut free = shard.free.lock();
        free.vacant.extend(vacancy);
        table.mark(index, false);
        shard.count(-1);
        take_waiters(&mut free.waiters);
        drop(free);
        self.count_out(OCCUPIED + if was_admitted { LIVE } else { 0 })
    }

    /// Refuses new processors. The caller must then stop every occupied slot, and counts as a
    /// processor until `end_closing`, so that the shutdown cannot complete before that.
    pub(crate) fn close(&self, table: &Table) {
        table.is_closed.store(true, Ordering::Relaxed);
        self.counts
            .census
            .fetch_add(CLOSED + LIVE, Ordering::Relaxed);
        self.shards.iter().for_each(|shard| drop(shard.free.lock()));
    }

    /// True if no processor is left.
    pub(crate) fn end_closing(&self) -> bool {
        self.count_out(LIVE)
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn live(&self) -> usize {
        (self.counts.census.load(Ordering::Relaxed) % CLOSED / LIVE) as usize
    }

    /// Roughly how many processors have this home.
    pub(crate) fn occupied(&self, shard: usize) -> usize {
        self.shards[shard].occupied.load(Ordering::Relaxed)
    }
}

impl<W> Shard<W> {
    fn count(&self, change: isize) {
        let occupied = self.occupied.load(Ordering::Relaxed);
        (self.occupied).store(occupied.wrapping_add_signed(change), Ordering::Relaxed);
    }
}

impl<W> FreeList<W> {
    fn take_fresh(&mut self, table: &Table, shard: usize) -> Option<Vacancy> {
        if self.fresh.is_empty() {
            self.fresh = table.extend(shard, self.fresh.end.checked_sub(1))?;
        }
        self.slots += 1;
        self.fresh.next().map(Vacancy)
    }
}
