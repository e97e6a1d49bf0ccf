//! A limit in bytes that many mailboxes share.
//!
//! One word holds the bytes in use and a `WAITING` bit, so that charging and releasing take no lock
//! while nobody waits. A sender sets the bit and then tries once more; a release subtracts and looks
//! at the bit in one step. Both write the same word, so one of them sees the other even with relaxed
//! ordering. The word carries no other data. See the `budget_release_wakes_another_mailbox` model.

use std::fmt;

use super::error::ReserveError;
use super::line::{Line, Waiting, Wakeups};
use super::waiter::{Ticket, Waiter};
use crate::sync::{Arc, AtomicUsize, Ordering};

/// Set while a sender may be in line. Changed only under the line's lock, and while it is set,
/// bytes are taken only under that lock.
const WAITING: usize = 1 << (usize::BITS - 1);
const USED: usize = !WAITING;

/// A limit on the bytes queued in all the mailboxes that were built with it. Clones share the limit.
///
/// ```
/// use turnwheel::mailbox::{self, ByteBudget, SendErrorKind};
/// use turnwheel::{Events, ProcessorOptions, Scheduler};
///
/// let stepper = Scheduler::builder().workers(1).build_stepped(0)?;
/// let handle = stepper.handle();
/// let reservation = handle.reserve(ProcessorOptions::new())?;
///
/// let budget = ByteBudget::new(1000);
/// let (sender, mut receiver) = mailbox::Builder::new(64)
///     .budget(&budget)
///     .build_sized(&handle, reservation.id(), Events::QUEUED_DATA, Vec::<u8>::len);
///
/// sender.try_send(vec![0; 600])?;
/// assert_eq!(sender.try_send(vec![0; 600]).unwrap_err().kind(), SendErrorKind::OverBudget);
/// receiver.try_recv();
/// assert_eq!(budget.used(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct ByteBudget(Arc<Pool>);

/// A whole budget, or a reserve. To the whole, all of a reserve's bytes are in use.
struct Pool {
    word: AtomicUsize,
    limit: usize,
    line: Line,
    /// For a reserve, the budget that it was taken from.
    whole: Option<Arc<Pool>>,
    /// For a whole budget, the bytes of its reserves, and how many of those no message holds.
    reserved: AtomicUsize,
    reserved_and_free: AtomicUsize,
}

impl ByteBudget {
    /// Makes a budget of `limit` bytes. A limit above `isize::MAX` counts as `isize::MAX`.
    #[must_use]
    pub fn new(limit: usize) -> Self {
        Self(Pool::new(limit.min(USED), None))
    }

    /// Sets `bytes` of the budget aside, and returns the budget with the right to use them.
    ///
    /// Mailboxes that are built with the result draw on the reserve first, and then on what is common
    /// to all. No other mailbox can fill the reserve, so make it as large as the largest message that
    /// must always get in. It goes back when its clones, its mailboxes and their messages are gone.
    ///
    /// # Errors
    ///
    /// That many bytes are not free now.
    pub fn reserve(&self, bytes: usize) -> Result<Self, ReserveError> {
        let whole = self.whole();
        let mut wakeups = Wakeups::default();
        let available = whole.edit_line(&mut wakeups, |waiting, wakeups| {
            let free = whole.free();
            if bytes <= free {
                whole.reserved.fetch_add(bytes, Ordering::Relaxed);
                whole.reserved_and_free.fetch_add(bytes, Ordering::Relaxed);
                whole.word.fetch_add(bytes, Ordering::Relaxed);
                // A message that waits may now be too large.
                waiting.dismiss_all(wakeups);
            }
            free
        });
        if bytes > available {
            return Err(ReserveError { bytes, available });
        }
        Ok(Self(Pool::new(bytes, Some(Arc::clone(whole)))))
    }

    /// The bytes of the messages that are queued now, those in reserves too. It never exceeds the limit.
    #[must_use]
    pub fn used(&self) -> usize {
        let whole = self.whole();
        (whole.limit - whole.free()).saturating_sub(whole.reserved_and_free.load(Ordering::Relaxed))
    }

    /// The most bytes that may be queued at once, those in reserves too.
    #[must_use]
    pub fn limit(&self) -> usize {
        self.whole().limit
    }

    fn whole(&self) -> &Arc<Pool> {
        self.0.whole.as_ref().unwrap_or(&self.0)
    }

    fn pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        [&self.0].into_iter().chain(&self.0.whole)
    }

    /// Whether a message of this size would fit with nothing else queued.
    pub(super) fn can_hold(&self, bytes: usize) -> bool {
        self.pools().any(|pool| pool.can_hold(bytes))
    }

    /// Charges `bytes`, or else puts the waiter in line.
    pub(super) fn charge(
        &self,
        bytes: usize,
        waiter: Option<&Waiter>,
        wakeups: &mut Wakeups,
    ) -> Option<Charge> {
        self.pools().find_map(|pool| {
            let era = pool.take(bytes, waiter, wakeups)?;
            if let Some(whole) = &pool.whole {
                whole.reserved_and_free.fetch_sub(bytes, Ordering::Relaxed);
            }
            let pool = Arc::clone(pool);
            Some(Charge { pool, bytes, era })
        })
    }

    pub(super) fn leave(&self, ticket: Ticket) {
        let mut wakeups = Wakeups::default();
        for pool in self.pools() {
            pool.edit_line(&mut wakeups, |waiting, _| waiting.leave(ticket));
        }
    }
}

impl Pool {
    fn new(limit: usize, whole: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            word: AtomicUsize::new(0),
            limit,
            line: Line::default(),
            whole,
            reserved: AtomicUsize::new(0),
            reserved_and_free: AtomicUsize::new(0),
        })
    }

    fn free(&self) -> usize {
        self.limit - (self.word.load(Ordering::Relaxed) & USED)
    }

    fn can_hold(&self, bytes: usize) -> bool {
        bytes <= self.limit - self.reserved.load(Ordering::Relaxed)
    }

    /// Returns the era of the line in which the bytes were taken.
    fn take(&self, bytes: usize, waiter: Option<&Waiter>, wakeups: &mut Wakeups) -> Option<u32> {
        let add =
            |word: usize| (word & WAITING == 0 && bytes <= self.limit - word).then(|| word + bytes);
        match (self.word).fetch_update(Ordering::Relaxed, Ordering::Relaxed, add) {
            // Older than anyone who may come to wait.
            Ok(_) => return Some(0),
            Err(word) if waiter.is_none() && bytes > self.limit - (word & USED) => return None,
            Err(_) if bytes > self.limit => return None,
            Err(_) => {}
        }
        self.edit_line(wakeups, |waiting, _| {
            if waiting.allows(bytes, self.free(), waiter.map(|it| it.bell.ticket)) {
                self.word.fetch_add(bytes, Ordering::Relaxed);
                return Some(waiting.taken(bytes));
            }
            if let Some(waiter) = waiter.filter(|_| self.can_hold(bytes)) {
                waiting.join(&waiter.bell, bytes, waiter.setbacks);
            }
            None
        })
    }

    fn give_back(&self, bytes: usize, era: u32) {
        if self.word.fetch_sub(bytes, Ordering::Relaxed) & WAITING != 0 && bytes > 0 {
            self.edit_line(&mut Wakeups::default(), |waiting, _| waiting.returned(era));
        }
    }

    /// While `edit` runs, the bytes in use can only fall.
    #[cold]
    fn edit_line<R>(
        &self,
        wakeups: &mut Wakeups,
        edit: impl FnOnce(&mut Waiting, &mut Wakeups) -> R,
    ) -> R {
        let mut waiting = self.line.lock();
        self.word.fetch_or(WAITING, Ordering::Relaxed);
        let result = edit(&mut waiting, wakeups);
        self.line.serve(&mut waiting, self.free(), wakeups);
        if waiting.is_empty() {
            self.word.fetch_and(USED, Ordering::Relaxed);
        }
        result
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Some(whole) = &self.whole {
            whole.reserved.fetch_sub(self.limit, Ordering::Relaxed);
            (whole.reserved_and_free).fetch_sub(self.limit, Ordering::Relaxed);
            whole.give_back(self.limit, 0);
        }
    }
}

impl fmt::Debug for ByteBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByteBudget")
            .field("used", &self.used())
            .field("limit", &self.limit())
            .finish()
    }
}

/// Bytes in use. Dropping it returns them and may wake a sender, so drop it with no lock held.
pub(super) struct Charge {
    pool: Arc<Pool>,
    bytes: usize,
    era: u32,
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(whole) = &self.pool.whole {
            (whole.reserved_and_free).fetch_add(self.bytes, Ordering::Relaxed);
        }
        self.pool.give_back(self.bytes, self.era);
    }
}
