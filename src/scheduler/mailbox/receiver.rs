//! The processor's end of a mailbox.

#![allow(unsafe_code)]

use std::fmt;

use super::chain::{Entry, Reader};
use super::error::SendErrorKind;
use super::line::Wakeups;
use super::queue::{Class, Queue, SharedQueue};
use super::sender::Sender;
use crate::scheduler::{Context, Events};
use crate::sync::Arc;

/// Takes messages out of a mailbox. Keep it in the processor's state.
///
/// Dropping it closes the mailbox: queued messages are dropped, their bytes return to the budget, and
/// every send fails, including those that are waiting.
pub struct Receiver<T> {
    pub(super) queue: Arc<SharedQueue<T>>,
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
    #[inline]
    pub fn drain(
        &mut self,
        cx: &mut Context<'_>,
        mut each: impl FnMut(T, &mut Context<'_>),
    ) -> Events {
        // Whoever sends after this lock raises the flag again.
        let mut queue = self.queue.lock();
        if let Some(message) = queue.take_lone() {
            drop(queue);
            cx.charge(1);
            each(message, cx);
            return Events::empty();
        }
        let mut wakeups = Wakeups::default();
        let (last, reader) = match &mut *queue {
            Queue::Many { backlog, .. } if backlog.chain.len() > 1 => {
                // SAFETY: only the receiver pops, lends or closes, and it stays borrowed until the loan
                // has ended. A chain that had two messages is not empty, so `settle` leaves it alone.
                (None, unsafe { backlog.chain.lend() })
            }
            queue => (queue.pop(), None),
        };
        let mut loan = Loan {
            queue: &self.queue,
            reader,
        };
        queue.settle(&mut wakeups);
        drop(queue);
        let mut next = last
            .or_else(|| loan.reader.as_mut()?.next())
            .map(|first| receive(first, wakeups));
        // The clock is read before the first message and after every second one, which is enough to
        // end within two messages of the slice. Two messages need no reading.
        if loan.reader.as_ref().is_some_and(|reader| reader.left() > 1) {
            cx.has_budget();
        }
        let mut reads_clock = false;
        while let Some(message) = next {
            cx.charge(1);
            each(message, cx);
            let Some(reader) = loan.reader.as_mut().filter(|reader| reader.left() > 0) else {
                break;
            };
            // After a stop there may be no later run, so the budget no longer applies.
            let has_budget = cx.remaining() > 0 && (!reads_clock || cx.has_budget());
            if !has_budget && cx.handle().check(cx.id()).is_ok() {
                return self.queue.label;
            }
            reads_clock = !reads_clock;
            next = reader
                .next()
                .map(|entry| receive(entry, Wakeups::default()));
        }
        Events::empty()
    }

    /// Takes the oldest message, if there is one. Nothing raises the flag for those that remain.
    pub fn try_recv(&mut self) -> Option<T> {
        let mut wakeups = Wakeups::default();
        let mut queue = self.queue.lock();
        let entry = queue.pop()?;
        queue.settle(&mut wakeups);
        drop(queue);
        Some(receive(entry, wakeups))
    }

    /// Closes this mailbox, and moves all its messages to the front of its successor's.
    ///
    /// They go ahead of whatever has been sent to the successor, so point the senders there first, as
    /// with [`Router::insert`](super::Router::insert). No sender's messages are then lost or
    /// reordered. They keep their bytes, and may take the successor past its capacity.
    ///
    /// # Errors
    ///
    /// The successor can't be sent to, for a reason that is not room. Nothing has changed then.
    pub fn hand_over(&mut self, successor: &mut (Sender<T>, Self)) -> Result<(), SendErrorKind> {
        Self::announce(successor)?;
        let mut wakeups = Wakeups::default();
        let entries = self.queue.lock().close(&mut wakeups).take_all();
        successor.1.prepend(entries);
        Ok(())
    }

    /// Like [`hand_over`](Self::hand_over), for a split: this mailbox stays open, and keeps the messages
    /// for which `moves` is false. Both parts keep their order. A send that is under way may
    /// arrive here afterwards, unseen by `moves`.
    ///
    /// # Errors
    ///
    /// As `hand_over`.
    pub fn split_off(
        &mut self,
        successor: &mut (Sender<T>, Self),
        mut moves: impl FnMut(&T) -> bool,
    ) -> Result<(), SendErrorKind> {
        /// Puts back what stays, even if `moves` panics.
        struct Kept<'a, T>(&'a mut Receiver<T>, Vec<Entry<T>>);
        impl<T> Drop for Kept<'_, T> {
            fn drop(&mut self) {
                self.0.prepend(std::mem::take(&mut self.1));
            }
        }
        Self::announce(successor)?;
        let entries = self.queue.lock().take_all();
        let mut kept = Kept(self, entries);
        let verdicts: Vec<bool> = kept.1.iter().map(|entry| moves(&entry.message)).collect();
        let mut verdicts = verdicts.into_iter();
        let moved = kept.1.extract_if(.., |_| verdicts.next() == Some(true));
        successor.1.prepend(moved.collect());
        Ok(())
    }

    /// Raises a successor's flag. That can come before the messages, as it can't drain while borrowed.
    fn announce((sender, receiver): &(Sender<T>, Self)) -> Result<(), SendErrorKind> {
        sender.target.check()?;
        receiver.queue.lock().room(Class::Control)?;
        sender.target.raise(None, false).map(|enqueue| enqueue())
    }

    fn prepend(&mut self, entries: Vec<Entry<T>>) {
        let mut wakeups = Wakeups::default();
        let mut queue = self.queue.lock();
        if !entries.is_empty() {
            queue.prepend(entries);
        }
        queue.settle(&mut wakeups);
    }
}

/// Frees a message's bytes and room. Call it with no lock held.
#[inline(always)]
fn receive<T>(entry: Entry<T>, wakeups: Wakeups) -> T {
    // The bytes go back first, as the sender that is woken may need them.
    drop(entry.charge);
    drop(wakeups);
    entry.message
}

/// The messages that a drain reads with no lock, so as not to fight senders for it over each.
/// Those that it does not reach stay where they are, even after a panic.
struct Loan<'a, T> {
    queue: &'a SharedQueue<T>,
    reader: Option<Reader<T>>,
}

impl<T> Drop for Loan<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let Some(reader) = self.reader.take() else {
            return;
        };
        let mut wakeups = Wakeups::default();
        let mut queue = self.queue.lock();
        if let Queue::Many { backlog, .. } = &mut *queue {
            // SAFETY: `drain` had the reader from this chain, and it is dropped here.
            unsafe { backlog.chain.take_back(&reader) };
        }
        queue.settle(&mut wakeups);
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let mut wakeups = Wakeups::default();
        let messages = self.queue.lock().close(&mut wakeups);
        // Wake first: a message's `Drop` may panic.
        drop(wakeups);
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
