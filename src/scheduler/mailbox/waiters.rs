//! The senders that wait for room in a mailbox or for bytes in a budget.
//!
//! Freeing room wakes as many senders as it has room for, and takes them off the list. A sender that
//! finds itself off the list and then fails or is cancelled owes the others that wake-up, and
//! passes it on. So a cancelled send loses no wake-up.
//!
//! Waking or dropping a waker runs user code, so each method hands its wakers to the caller, who
//! unlocks first.

use std::collections::BTreeMap;
// Not the shim's: this only makes unique numbers, and loom's atomics can't be static.
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

/// Names one waiting send. It outlasts a wake-up, so a send that must wait again keeps its place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

impl Ticket {
    pub(super) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Waiting senders, ordered by how much they need and then by arrival.
#[derive(Default)]
pub(super) struct Waiters(BTreeMap<(usize, Ticket), Waker>);

impl Waiters {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a sender that is not on the list.
    pub(super) fn insert(&mut self, need: usize, ticket: Ticket, waker: Waker) {
        let replaced = self.0.insert((need, ticket), waker);
        debug_assert!(
            replaced.is_none(),
            "a sender withdraws before it waits again"
        );
    }

    /// Removes a sender. `None` means that it has been woken.
    pub(super) fn remove(&mut self, need: usize, ticket: Ticket) -> Option<Waker> {
        self.0.remove(&(need, ticket))
    }

    /// Removes the first sender, if it needs no more than `available`.
    pub(super) fn take_next(&mut self, available: usize) -> Option<Waker> {
        let first = self.0.first_entry()?;
        (first.key().0 <= available).then(|| first.remove())
    }

    /// The waiters whose needs fit in `available` together.
    pub(super) fn take_fitting(&mut self, mut available: usize) -> Vec<Waker> {
        let next = || {
            let first = self.0.first_entry()?;
            available = available.checked_sub(first.key().0)?;
            Some(first.remove())
        };
        std::iter::from_fn(next).collect()
    }

    pub(super) fn wake_all(self) {
        self.0.into_values().for_each(Waker::wake);
    }
}
