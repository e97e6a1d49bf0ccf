//! A limit in bytes that many mailboxes share.
//!
//! One word holds the bytes in use and a `WAITING` bit, so that charging and releasing take no lock
//! while nobody waits. A sender sets the bit and then tries once more; a release subtracts and looks
//! at the bit in one step. Both write the same word, so one of them sees the other even with relaxed
//! ordering. The word carries no other data. See the `budget_release_wakes_another_mailbox` model.

use std::fmt;
use std::task::Waker;

use super::waiters::{Ticket, Waiters};
use crate::sync::{Arc, AtomicUsize, Mutex, Ordering};

/// Set while a sender may be on the list. Changed only under the list's lock.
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
pub struct ByteBudget(Arc<Account>);

struct Account {
    word: AtomicUsize,
    limit: usize,
    waiters: Mutex<Waiters>,
}

impl ByteBudget {
    /// Makes a budget of `limit` bytes. A limit above `isize::MAX` counts as `isize::MAX`.
    #[must_use]
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Account {
            word: AtomicUsize::new(0),
            limit: limit.min(USED),
            waiters: Mutex::new(Waiters::default()),
        }))
    }

    /// The bytes of the messages that are queued now. It never exceeds the limit.
    #[must_use]
    pub fn used(&self) -> usize {
        self.0.word.load(Ordering::Relaxed) & USED
    }

    /// The most bytes that may be queued at once.
    #[must_use]
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    pub(super) fn try_charge(&self, bytes: usize) -> Option<Charge> {
        let add = |word: usize| (bytes <= self.limit() - (word & USED)).then(|| word + bytes);
        self.0
            .word
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add)
            .ok()?;
        Some(Charge {
            budget: self.clone(),
            bytes,
        })
    }

    /// Charges `bytes`, or else moves `waker` to the list.
    pub(super) fn charge_or_wait(
        &self,
        bytes: usize,
        ticket: Ticket,
        waker: &mut Option<Waker>,
    ) -> Option<Charge> {
        let mut waiters = self.0.waiters.lock();
        self.0.word.fetch_or(WAITING, Ordering::Relaxed);
        let charge = self.try_charge(bytes);
        if let Some(waker) = waker.take_if(|_| charge.is_none()) {
            waiters.insert(bytes, ticket, waker);
        }
        charge
    }

    /// Takes a sender off the list. `None` means that it has been woken.
    pub(super) fn withdraw(&self, bytes: usize, ticket: Ticket) -> Option<Waker> {
        self.0.waiters.lock().remove(bytes, ticket)
    }

    /// Wakes the senders that fit now.
    pub(super) fn wake_fitting(&self) {
        let mut waiters = self.0.waiters.lock();
        let fitting = waiters.take_fitting(self.limit() - self.used());
        if waiters.is_empty() {
            self.0.word.fetch_and(USED, Ordering::Relaxed);
        }
        drop(waiters);
        fitting.into_iter().for_each(Waker::wake);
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
    budget: ByteBudget,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.budget.0.word.fetch_sub(self.bytes, Ordering::Relaxed) & WAITING != 0 {
            self.budget.wake_fitting();
        }
    }
}
