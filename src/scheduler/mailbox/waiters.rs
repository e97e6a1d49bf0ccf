//! The senders that wait for room in a mailbox or for bytes in a budget.
//!
//! Freeing room wakes one sender and takes it off the list. A sender that finds itself off the list
//! owes the others that wake-up: once it has sent, failed or been cancelled, it wakes the next one
//! that fits. So a cancelled send loses no wake-up, and one large release reaches every sender that
//! it has room for.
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

    pub(super) fn wake_all(self) {
        self.0.into_values().for_each(Waker::wake);
    }
}
