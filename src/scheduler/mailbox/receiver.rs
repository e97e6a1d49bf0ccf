//! The processor's end of a mailbox.

use std::collections::VecDeque;
use std::task::Waker;
use std::{fmt, mem};

use super::queue::{Entry, Popped, Queue};
use crate::scheduler::{Context, Events};
use crate::sync::{Arc, Mutex};

/// Takes messages out of a mailbox. Keep it in the processor's state.
///
/// Dropping it closes the mailbox: queued messages are dropped, their bytes return to the budget, and
/// every send fails, including those that are waiting.
pub struct Receiver<T> {
    pub(super) queue: Arc<Mutex<Queue<T>>>,
}

impl<T> Receiver<T> {
    /// Passes the messages that are queued now to `each`, until the run's budget is spent, charging one
    /// unit for each. Returns the mailbox's flag if it left any: return that from the run.
    ///
    /// The first message is taken whatever the budget, so that a flooded mailbox can't starve one that
    /// is drained after it. Once the processor has been stopped, every message is taken.
    ///
    /// A message's bytes return to the [`ByteBudget`](super::ByteBudget) before `each` sees it. Its room
    /// in the mailbox is free by the time that the drain returns.
    #[must_use = "return the flag from the run, or the remaining messages wait for the next send"]
    pub fn drain(
        &mut self,
        cx: &mut Context<'_>,
        mut each: impl FnMut(T, &mut Context<'_>),
    ) -> Events {
        let mut borrowed = VecDeque::new();
        let Some(first) = self.queue.lock().pop(Some(&mut borrowed)) else {
            return Events::empty();
        };
        // Whoever sends from here on raises the flag again.
        let mut loan = Loan {
            queue: &self.queue,
            is_open: !borrowed.is_empty(),
            entries: borrowed,
        };
        cx.charge(1);
        each(receive(first), cx);
        // After a stop there may be no later run, so the budget no longer applies.
        while !loan.entries.is_empty()
            && (cx.has_budget() || cx.handle().check(cx.id()).is_err())
            && let Some(Entry { charge, message }) = loan.entries.pop_front()
        {
            drop(charge);
            cx.charge(1);
            each(message, cx);
        }
        loan.end()
    }

    /// Takes the oldest message, if there is one. Nothing raises the flag for those that remain.
    pub fn try_recv(&mut self) -> Option<T> {
        let popped = self.queue.lock().pop(None)?;
        Some(receive(popped))
    }
}

/// Frees a message's bytes and room. Call it with no lock held.
#[inline]
fn receive<T>(Popped { entry, to_wake }: Popped<T>) -> T {
    // The bytes go back first, as the sender that is woken may need them.
    drop(entry.charge);
    if let Some(waker) = to_wake {
        waker.wake();
    }
    entry.message
}

/// The messages that a drain has taken in one go, so as not to fight senders for the lock over each.
/// Those that it does not reach go back, even after a panic.
struct Loan<'a, T> {
    queue: &'a Mutex<Queue<T>>,
    entries: VecDeque<Entry<T>>,
    is_open: bool,
}

impl<T> Loan<'_, T> {
    /// Returns the mailbox's flag if any message went back.
    #[inline]
    fn end(&mut self) -> Events {
        if !mem::take(&mut self.is_open) {
            return Events::empty();
        }
        let (unfinished, to_wake) = self.queue.lock().give_back(&mut self.entries);
        to_wake.into_iter().for_each(Waker::wake);
        unfinished
    }
}

impl<T> Drop for Loan<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.end();
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let (waiters, messages) = self.queue.lock().close();
        // Wake first: a message's `Drop` may panic.
        if let Some(waiters) = waiters {
            waiters.wake_all();
        }
        drop(messages);
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.queue.lock().len();
        f.debug_struct("Receiver")
            .field("len", &len)
            .finish_non_exhaustive()
    }
}
