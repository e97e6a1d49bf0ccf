//! Putting workers to sleep without losing a wake-up.
//!
//! A worker is *busy*, *searching* or *asleep*. The aim: while work is ready and a worker is
//! asleep, some worker is searching or has been woken. Busy workers do not count, as a run may block.
//!
//! 1. A producer publishes work, and so has a [`WakeDebt`]. Paying it wakes a sleeper unless a
//!    worker is searching.
//! 2. A worker that found nothing announces its sleep, fences, looks again, and only then parks.
//! 3. A searcher that found work stops searching, fences, and acts as a producer for whatever
//!    else is ready, before it runs anything.
//!
//! In the single order of `SeqCst` operations, either the producer's load comes before the change
//! in 2 or 3, and then the worker's look sees the work; or it comes after, and then the producer
//! sees the sleeper, or no longer counts on the searcher. A sleeper takes its announcement back
//! before it searches, so a producer that saw it is seen in turn.
//!
//! A worker's own changes of `counts` are relaxed. Each that a producer must not miss has one of those
//! fences after it and before the look, and a `SeqCst` load that misses it comes before that fence.
//!
//! A worker that requeues a processor publishes with a plain store, and makes its next pop from the
//! same ring serve as the `SeqCst` operation: a look that comes after it in the order reads that
//! ring's head first, and so acquires the store.
//!
//! Only a worker changes its own standing. So a producer that is descheduled halfway through has
//! claimed nothing here, and the next one wakes the same sleeper.

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicBool, AtomicUsize, Ordering, Parker, fence};

const ONE_ASLEEP: usize = 1;
const ONE_SEARCHING: usize = 1 << 16;

struct Bed {
    occupied: AtomicBool,
    parker: Parker,
}

pub(crate) struct Sleep {
    counts: CachePadded<AtomicUsize>,
    beds: Box<[CachePadded<Bed>]>,
}

/// The duty to see that someone finds work that a `SeqCst` write has just published.
#[must_use = "no worker may know of the work"]
pub(crate) struct WakeDebt {
    /// The worker to wake if it is asleep. Otherwise any will do.
    pub(super) preferred: usize,
}

impl Sleep {
    pub(crate) fn new(workers: usize) -> Self {
        let bed = |_| {
            CachePadded::new(Bed {
                occupied: AtomicBool::new(false),
                parker: Parker::default(),
            })
        };
        Self {
            counts: CachePadded::new(AtomicUsize::new(0)),
            beds: (0..workers).map(bed).collect(),
        }
    }

    /// Whether some worker sleeps and none searches. Call it after a `SeqCst` write or fence.
    #[inline]
    pub(crate) fn needs_waking(&self) -> bool {
        (ONE_ASLEEP..ONE_SEARCHING).contains(&self.counts.load(Ordering::SeqCst))
    }

    #[inline]
    pub(crate) fn pay(&self, debt: WakeDebt) {
        if self.needs_waking() {
            self.unpark_from(debt.preferred);
        }
    }

    #[cold]
    #[inline(never)]
    fn unpark_from(&self, preferred: usize) {
        let (before, from) = self.beds.split_at(preferred);
        if let Some(bed) = from
            .iter()
            .chain(before)
            .find(|bed| bed.occupied.load(Ordering::SeqCst))
        {
            bed.parker.unpark();
        }
    }

    pub(crate) fn wake_all(&self) {
        // If a sleeper's fence came first, this sees its bed and its thread. If not, it does not park.
        fence(Ordering::SeqCst);
        for bed in self
            .beds
            .iter()
            .filter(|bed| bed.occupied.load(Ordering::Relaxed))
        {
            bed.parker.unpark();
        }
    }

    /// Roughly how many workers are not asleep.
    #[inline]
    pub(crate) fn awake(&self) -> usize {
        self.beds.len() - self.counts.load(Ordering::Relaxed) % ONE_SEARCHING
    }

    /// Relaxed: a worker that wakes goes on to ring the caller's alarm, which carries the count.
    pub(crate) fn all_asleep(&self) -> bool {
        self.counts.load(Ordering::Relaxed) == self.beds.len() * ONE_ASLEEP
    }

    /// Counts the caller as searching, if that can spare a sleeper a wake-up. With no sleepers it
    /// would only take the cache line from the producers.
    pub(crate) fn start_search(&self) -> bool {
        let useful = !self
            .counts
            .load(Ordering::Relaxed)
            .is_multiple_of(ONE_SEARCHING);
        if useful {
            self.counts.fetch_add(ONE_SEARCHING, Ordering::Relaxed);
        }
        useful
    }

    /// The caller now owes a wake-up for any work that it leaves behind, in any shard.
    pub(crate) fn end_search(&self) {
        self.counts.fetch_sub(ONE_SEARCHING, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Sleeps unless `has_work`, and says whether it did. The caller must not be counted as
    /// searching before, and is afterwards.
    pub(crate) fn sleep(&self, worker: usize, has_work: impl FnOnce() -> bool) -> bool {
        let bed = &self.beds[worker];
        bed.parker.adopt();
        self.counts.fetch_add(ONE_ASLEEP, Ordering::Relaxed);
        // Release pairs with `unpark_from`: it carries the parker's thread.
        bed.occupied.store(true, Ordering::Release);
        // Without the fence, or the second look, the `sleep_and_wake` model deadlocks.
        fence(Ordering::SeqCst);
        let idle = !has_work();
        if idle {
            bed.parker.park();
        }
        bed.occupied.store(false, Ordering::Relaxed);
        self.counts
            .fetch_add(ONE_SEARCHING - ONE_ASLEEP, Ordering::Relaxed);
        idle
    }
}
