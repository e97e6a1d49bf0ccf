//! Who occupies the slots. Each shard has a free list under a lock of its own; all that the shards
//! share is one word of counts, which keeps the limit exact and tells when a shutdown is complete.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use crossbeam_utils::CachePadded;

use super::Table;
use super::slot::{Reserved, Running, Vacancy};
use crate::scheduler::{Error, ProcessorId};
use crate::sync::{AtomicU32, AtomicU64, Mutex, Ordering, fence, sized};

/// A slot that is reserved or has a processor.
const OCCUPIED: u64 = 1;
/// A processor that has started and has not been dropped: what a shutdown waits for.
const LIVE: u64 = 1 << 31;
const CLOSED: u64 = 1 << 62;
/// A run that blocks keeps the departures that its worker holds back, so they must never be a
/// noticeable part of the limit.
const SLOTS_PER_HELD_DEPARTURE: usize = sized(16_384, 4) as usize;

/// A slot whose occupant has gone, and the duty to release it.
#[must_use]
pub(crate) struct Departure {
    index: u32,
    generation: u32,
    vacancy: Option<Vacancy>,
    was_admitted: bool,
}

impl Departure {
    pub(crate) const MOST_AT_ONCE: usize = 64;

    #[inline(always)]
    pub(crate) fn new(running: Running<'_>, was_admitted: bool) -> Self {
        Self {
            index: running.slot().index(),
            generation: running.slot().snapshot().generation(),
            vacancy: running.vacate(),
            was_admitted,
        }
    }
}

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
    /// How many departures a worker releases together. One, once anyone has waited for a departure.
    departures_at_once: AtomicU32,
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
            departures_at_once: AtomicU32::new(
                (limit / shards / SLOTS_PER_HELD_DEPARTURE).clamp(1, Departure::MOST_AT_ONCE)
                    as u32,
            ),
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

    /// Calls `wait` under the lock that `release` takes, unless `id` has departed.
    pub(crate) fn if_occupied<R>(
        &self,
        table: &Table,
        id: ProcessorId,
        wait: impl FnOnce(&mut W) -> R,
    ) -> Result<Option<R>, Error> {
        let slot = table.slot_of(id)?;
        let mut free = self.shards[table.home(id.index)].free.lock();
        // A worker that held a departure back would keep its waiters waiting.
        if self.departures_at_once.load(Ordering::Relaxed) > 1 {
            self.departures_at_once.store(1, Ordering::Relaxed);
        }
        fence(Ordering::SeqCst);
        let is_occupied = table.occupant(slot) == id && !slot.is_vacated();
        Ok(is_occupied.then(|| wait(&mut free.waiters)))
    }

    /// Whether a worker may go on holding this many departures back, the last of them just made.
    #[inline]
    pub(crate) fn may_hold(&self, departures: usize) -> bool {
        let is_below = || departures < self.departures_at_once.load(Ordering::Relaxed) as usize;
        is_below() && {
            // Pairs with `if_occupied`: a waiter finds the slot vacated, or is seen here.
            fence(Ordering::SeqCst);
            is_below()
        }
    }

    /// Frees slots, and calls `take_waiters` for each under its lock. True if that completes a shutdown.
    pub(crate) fn release(
        &self,
        table: &Table,
        departures: impl Iterator<Item = Departure>,
        mut take_waiters: impl FnMut(&mut W, ProcessorId),
    ) -> bool {
        let (mut departures, mut amount) = (departures.peekable(), 0);
        while let Some(home) = departures.peek().map(|first| table.home(first.index)) {
            let shard = &self.shards[home];
            let mut free = shard.free.lock();
            while let Some(departure) = departures.next_if(|next| table.home(next.index) == home) {
                free.vacant.extend(departure.vacancy);
                table.mark(departure.index, false);
                shard.count(-1);
                take_waiters(
                    &mut free.waiters,
                    table.id(departure.index, departure.generation),
                );
                amount += OCCUPIED + LIVE * u64::from(departure.was_admitted);
            }
        }
        self.count_out(amount)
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
