//! The processor's end of a mailbox.

use std::fmt;

use super::queue::{Entry, Queue};
use crate::scheduler::sync::{Arc, Mutex};
use crate::scheduler::{Context, Events};

/// Takes messages out of a mailbox. Keep it in the processor's state.
///
/// Dropping it closes the mailbox: queued messages are dropped, their bytes return to the budget, and
/// every send fails, including those that are waiting.
pub struct Receiver<T> {
    pub(super) queue: Arc<Mutex<Queue<T>>>,
}

impl<T> Receiver<T> {
    /// Passes messages to `each` until the mailbox is empty or the run's budget is spent, charging one
    /// unit for each. Returns the mailbox's flag if messages remain: return that from the run.
    ///
    /// The first message is taken whatever the budget, so that a flooded mailbox can't starve one that
    /// is drained after it. Once the processor has been stopped, it takes every message.
    #[must_use = "return the flag from the run, or the remaining messages wait for the next send"]
    pub fn drain(
        &mut self,
        cx: &mut Context<'_>,
        mut each: impl FnMut(T, &mut Context<'_>),
    ) -> Events {
        // One message for each lock: the rest stay in the queue, so they count against its limits and
        // survive a panic in `each`.
        while let Some((message, unfinished)) = self.take() {
            cx.charge(1);
            each(message, cx);
            // Whoever sends after `take` raises the flag again.
            if unfinished.is_empty() {
                break;
            }
            // After a stop there may be no later run, and no more can be sent, so take the rest now.
            if !cx.has_budget() && cx.handle().check(cx.id()).is_ok() {
                return unfinished;
            }
        }
        Events::empty()
    }

    /// Takes the oldest message, if there is one. Nothing raises the flag for those that remain.
    pub fn try_recv(&mut self) -> Option<T> {
        self.take().map(|(message, _)| message)
    }

    /// The oldest message, and the flag if others are behind it.
    fn take(&mut self) -> Option<(T, Events)> {
        let mut queue = self.queue.lock();
        let Entry { charge, message } = queue.pop()?;
        let unfinished = if queue.len() == 0 {
            Events::empty()
        } else {
            queue.flag()
        };
        let next = queue.next_to_wake();
        drop(queue);
        // The bytes go back first, as the sender that is woken may need them.
        drop(charge);
        if let Some(waker) = next {
            waker.wake();
        }
        Some((message, unfinished))
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let (entries, waiters) = self.queue.lock().close();
        // Wake first: a message's `Drop` may panic.
        if let Some(waiters) = waiters {
            waiters.wake_all();
        }
        drop(entries);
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
