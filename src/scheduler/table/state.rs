//! The state word of a processor. Nothing else touches its bits.
//!
//! | Bits | Field | Meaning |
//! |---|---|---|
//! | 0-31 | flags | Events merged in since the last `take`. `STOPPED` stays once set |
//! | 32-37 | ticks | Periods since the last `take`, saturating |
//! | 38 | `REQUESTS` | Closures are waiting to run on the state |
//! | 39 | `RECHECK` | A broadcast passed by; look at the epoch again |
//! | 40 | `SCHEDULED` | Someone holds the processor's turn |
//! | 41 | `PRIORITY` | The occupant's lane |
//! | 42 | `POISONED` | The occupant panicked during a visit, and must not run again |
//! | 43 | `ATTACHED` | The occupant may have timers, ticks or an attachment to clear away |
//! | 44-63 | generation | Tells the slot's occupants apart |
//!
//! | State | Word | Left by |
//! |---|---|---|
//! | idle | neither `SCHEDULED` nor anything pending | `post`, whose caller gains the turn |
//! | reserved, queued or running | `SCHEDULED` | `finish`, if nothing is pending |
//! | stopping, or vacant | `STOPPED`; every post is refused | `occupy`, with a new generation |

use crate::scheduler::Events;
use crate::sync::{AtomicU64, Ordering, sized};

const FLAGS: u64 = u32::MAX as u64;
const STOPPED: u64 = Events::STOPPED.bits() as u64;
const TICKS_SHIFT: u32 = 32;
const MAX_TICKS: u64 = 63;
const TICKS: u64 = MAX_TICKS << TICKS_SHIFT;
const REQUESTS: u64 = 1 << 38;
const RECHECK: u64 = 1 << 39;
const SCHEDULED: u64 = 1 << 40;
const PRIORITY: u64 = 1 << 41;
const POISONED: u64 = 1 << 42;
const ATTACHED: u64 = 1 << 43;
const GENERATION_SHIFT: u32 = 44;
const LAST_GENERATION: u32 = sized((1 << (64 - GENERATION_SHIFT)) - 1, 2);
const PENDING: u64 = FLAGS | TICKS | REQUESTS | RECHECK;

/// What a post brings.
#[derive(Clone, Copy)]
pub(crate) struct Post(u64);

impl Post {
    pub(crate) const REQUESTS: Self = Self(REQUESTS | ATTACHED);
    pub(crate) const RECHECK: Self = Self(RECHECK);
    pub(crate) const POISON: Self = Self(POISONED | STOPPED);

    #[inline]
    pub(crate) fn events(events: Events) -> Self {
        Self(u64::from(events.bits()))
    }

    pub(crate) fn ticks(periods: u64) -> Self {
        Self(Self::events(Events::TICK).0 | periods.min(MAX_TICKS) << TICKS_SHIFT)
    }

    #[inline]
    fn merged_into(self, word: u64) -> u64 {
        if self.0 & TICKS == 0 {
            return word | self.0;
        }
        let ticks = ((word & TICKS) + (self.0 & TICKS)).min(TICKS);
        (word | self.0) & !TICKS | ticks
    }
}

#[must_use]
pub(crate) enum Posted {
    /// The processor was idle. The caller holds its turn, and must carry these flags to the run:
    /// they are not in the word, so that the run need not write to it to take them.
    Enqueue {
        carry: Events,
        priority: bool,
    },
    /// The holder of the turn will find the post.
    Merged,
    Refused,
}

#[must_use]
pub(crate) enum Finished {
    Idle,
    /// Something was posted meanwhile, and the caller still holds the turn.
    Requeue,
}

/// The word as it was at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Snapshot(u64);

impl Snapshot {
    #[inline]
    pub(crate) fn is_idle_and_ordinary(self) -> bool {
        self.0 & (SCHEDULED | STOPPED | PRIORITY) == 0
    }

    #[inline]
    pub(crate) fn is_attached(self) -> bool {
        self.0 & ATTACHED != 0
    }

    pub(crate) fn is_scheduled(self) -> bool {
        self.0 & SCHEDULED != 0
    }

    pub(crate) fn is_poisoned(self) -> bool {
        self.0 & POISONED != 0
    }

    #[inline]
    pub(crate) fn events(self) -> Events {
        Events::from_bits_retain((self.0 & FLAGS) as u32)
    }

    #[inline]
    pub(crate) fn ticks(self) -> u32 {
        ((self.0 & TICKS) >> TICKS_SHIFT) as u32
    }

    /// The last run looks for requests unasked: once stopped, a reminder cannot be posted.
    #[inline]
    pub(crate) fn may_have_requests(self) -> bool {
        self.0 & REQUESTS != 0 || self.is_stopped() && self.is_attached()
    }

    /// Neither requests, nor a stop, nor priority: the common case.
    #[inline]
    pub(crate) fn is_plain(self) -> bool {
        self.0 & (REQUESTS | STOPPED | PRIORITY) == 0
    }

    #[inline]
    pub(crate) fn is_stopped(self) -> bool {
        self.0 & STOPPED != 0
    }

    #[inline]
    pub(crate) fn is_priority(self) -> bool {
        self.0 & PRIORITY != 0
    }

    #[inline]
    pub(crate) fn generation(self) -> u32 {
        (self.0 >> GENERATION_SHIFT) as u32
    }

    /// Whether the slot may have another occupant: a generation must never come round again.
    pub(crate) fn is_reusable(self) -> bool {
        self.generation() < LAST_GENERATION
    }

    #[inline]
    pub(crate) fn accepts(self, generation: u32) -> bool {
        self.generation() == generation && !self.is_stopped()
    }
}

pub(crate) struct State(AtomicU64);

impl State {
    pub(crate) fn vacant() -> Self {
        Self(AtomicU64::new(STOPPED))
    }

    #[inline]
    pub(crate) fn load(&self) -> Snapshot {
        Snapshot(self.0.load(Ordering::Acquire))
    }

    /// Gives a vacant slot its next generation, and the caller its turn.
    pub(crate) fn occupy(&self) -> u32 {
        let generation = self.load().generation() + 1;
        // A plain store is enough: nobody writes to a word that has `STOPPED`. Release lets the
        // refusal of an old ID still carry what came before its stop.
        self.0.store(
            u64::from(generation) << GENERATION_SHIFT | SCHEDULED,
            Ordering::Release,
        );
        generation
    }

    /// The common case of `post`, in a few instructions: gains the turn of an ordinary processor
    /// that is idle. False says nothing; the caller goes on to `post`.
    #[inline(always)]
    pub(crate) fn claim_idle(&self, generation: u32) -> bool {
        let idle = u64::from(generation) << GENERATION_SHIFT;
        let word = self.0.load(Ordering::Relaxed);
        // The orderings are those of `post`.
        word & !ATTACHED == idle
            && self
                .0
                .compare_exchange(word, word | SCHEDULED, Ordering::SeqCst, Ordering::Relaxed)
                .is_ok()
    }

    #[inline]
    pub(crate) fn post(&self, generation: u32, post: Post) -> Posted {
        let mut word = self.0.load(Ordering::Acquire);
        loop {
            // Checked on the value that the CAS compares; see the `stale_id` model.
            if !Snapshot(word).accepts(generation) {
                return Posted::Refused;
            }
            let idle = word & SCHEDULED == 0;
            // A run that starts after this post looks at the epoch anyway.
            let carry = if idle {
                post.0 & (FLAGS | RECHECK) & !STOPPED
            } else {
                0
            };
            let next = post.merged_into(word) & !carry | SCHEDULED;
            // Release pairs with the Acquire in `take`: it carries the caller's writes to the
            // run. Written even when the flag is set already; see the `flag_already_set` model.
            // Acquire pairs with `finish`: it carries the last run's writes to the next.
            // SeqCst orders the gain of a turn against a visit.
            match self
                .0
                .compare_exchange(word, next, Ordering::SeqCst, Ordering::Acquire)
            {
                Ok(_) if idle => {
                    let carry = Events::from_bits_retain(carry as u32);
                    return Posted::Enqueue {
                        carry,
                        priority: word & PRIORITY != 0,
                    };
                }
                Ok(_) => return Posted::Merged,
                Err(actual) => word = actual,
            }
        }
    }

    /// Posts flags to an occupant that may have been stopped, but whose last run has not begun.
    /// True if the caller gains the turn.
    ///
    /// For a visitor, and so relaxed. It acquired the last `finish` when it found the word idle, no
    /// run can have come since, and the next one acquires the end of the visit.
    pub(crate) fn force(&self, post: Post) -> bool {
        self.0.fetch_or(post.0 | SCHEDULED, Ordering::Relaxed) & SCHEDULED == 0
    }

    /// Takes what is pending, before a run. A post that the load misses makes `finish` fail.
    #[inline]
    pub(crate) fn take(&self) -> Snapshot {
        // With nothing pending, no post has merged, and the turn has brought all that there is.
        let word = self.0.load(Ordering::Relaxed);
        if word & PENDING == 0 {
            return Snapshot(word);
        }
        Snapshot(self.0.fetch_and(!PENDING | STOPPED, Ordering::Acquire))
    }

    /// Gives up the turn. Deciding to go idle and going idle are this one CAS.
    #[inline]
    pub(crate) fn finish(&self, taken: Snapshot) -> Finished {
        let mut quiet = taken.0 & !PENDING;
        loop {
            let idle = quiet & !SCHEDULED;
            // Release pairs with the CAS that next gains the turn: it carries the run's writes.
            match self
                .0
                .compare_exchange(quiet, idle, Ordering::Release, Ordering::Relaxed)
            {
                Ok(_) => return Finished::Idle,
                // Only a setting has changed.
                Err(word) if word & PENDING == 0 => quiet = word,
                Err(_) => return Finished::Requeue,
            }
        }
    }

    /// Notes that there will be something to clear away. False if the occupant has stopped.
    pub(crate) fn attach(&self, generation: u32) -> bool {
        self.set(generation, |word| word | ATTACHED)
    }

    /// False if the occupant has stopped.
    pub(crate) fn set_priority(&self, generation: u32, priority: bool) -> bool {
        let lane = if priority { PRIORITY } else { 0 };
        self.set(generation, |word| word & !PRIORITY | lane)
    }

    fn set(&self, generation: u32, change: impl Fn(u64) -> u64) -> bool {
        let change = |word| Snapshot(word).accepts(generation).then(|| change(word));
        // Release pairs with `close`, and with whoever gains the turn: it carries a new attachment,
        // and the room made in the priority lane. Acquire carries the reason for a refusal.
        (self
            .0
            .fetch_update(Ordering::Release, Ordering::Acquire, change))
        .is_ok()
    }

    /// Refuses all further posts, after which the word stays as it is. For the holder of the turn.
    pub(crate) fn close(&self) -> Snapshot {
        let word = self.0.load(Ordering::Acquire);
        if word & STOPPED != 0 {
            return Snapshot(word);
        }
        Snapshot(self.0.fetch_or(STOPPED, Ordering::Acquire) | STOPPED)
    }
}
