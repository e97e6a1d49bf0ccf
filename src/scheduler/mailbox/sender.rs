//! The sending end of a mailbox.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use super::budget::{ByteBudget, Charge};
use super::error::{SendError, SendErrorKind};
use super::queue::{Class, Entry, Queue};
use super::waiting_send::{Enlistment, WaitingSend};
use crate::scheduler::ready::Post;
use crate::scheduler::{Events, Handle, ProcessorId};
use crate::sync::{Arc, Mutex};
use crate::wait::block_on;

/// Puts messages into a mailbox and schedules its processor. Clone it for more senders.
///
/// | Method | When there is no room |
/// |---|---|
/// | [`try_send`](Self::try_send) | Fails at once |
/// | [`send`](Self::send) | Blocks the thread |
/// | [`send_timeout`](Self::send_timeout) | Blocks the thread for a while |
/// | [`send_async`](Self::send_async) | Waits as a future, on any runtime |
/// | [`send_control`](Self::send_control) | Passes the limits |
pub struct Sender<T> {
    pub(super) queue: Arc<Mutex<Queue<T>>>,
    pub(super) handle: Handle,
    pub(super) id: ProcessorId,
    pub(super) flag: Events,
    pub(super) budget: Option<ByteBudget>,
    pub(super) size_of: fn(&T) -> usize,
}

impl<T> Sender<T> {
    /// Sends without waiting.
    ///
    /// # Errors
    ///
    /// [`Full`](SendErrorKind::Full) or [`OverBudget`](SendErrorKind::OverBudget) if there is no room
    /// now, and [`TooLarge`](SendErrorKind::TooLarge) if there never will be.
    /// [`Gone`](SendErrorKind::Gone) or [`ShuttingDown`](SendErrorKind::ShuttingDown) if no run will see
    /// the message. [`ForeignId`](SendErrorKind::ForeignId) or
    /// [`InvalidFlag`](SendErrorKind::InvalidFlag) if the mailbox was built wrongly.
    pub fn try_send(&self, message: T) -> Result<(), SendError<T>> {
        let bytes = self.measure(&message);
        self.counted(self.offer(message, bytes, Class::Ordinary, None))
    }

    /// Sends, blocking until there is room.
    ///
    /// # Errors
    ///
    /// Those of [`try_send`](Self::try_send), except that with no room it waits. Inside a run or in step
    /// mode it can't, and returns [`WouldDeadlock`](SendErrorKind::WouldDeadlock).
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.counted(self.send_blocking(message, None))
    }

    /// Sends, blocking for up to `timeout` until there is room.
    ///
    /// # Errors
    ///
    /// Those of [`send`](Self::send), and [`TimedOut`](SendErrorKind::TimedOut).
    pub fn send_timeout(&self, message: T, timeout: Duration) -> Result<(), SendError<T>> {
        self.counted(self.send_blocking(message, Some(timeout)))
    }

    /// Sends, waiting as a future until there is room.
    ///
    /// Dropping the future before it completes drops the message unsent, and passes any room that it
    /// was woken for to the next sender.
    ///
    /// # Errors
    ///
    /// Those of [`try_send`](Self::try_send), except that with no room it waits.
    pub async fn send_async(&self, message: T) -> Result<(), SendError<T>> {
        let bytes = self.measure(&message);
        let result = match self.offer(message, bytes, Class::Ordinary, None) {
            Err(refused) if refused.kind.is_transient() => {
                let mut send = WaitingSend::new(self, refused.message, bytes);
                poll_fn(|cx| send.poll(cx)).await
            }
            result => result,
        };
        self.counted(result)
    }

    /// Sends a message that must get through a full mailbox, such as a shutdown notice or an
    /// acknowledgement. It is not charged to the budget, and keeps its place in the order.
    ///
    /// # Errors
    ///
    /// [`Full`](SendErrorKind::Full) only when the mailbox is
    /// [`CONTROL_HEADROOM`](super::CONTROL_HEADROOM) messages past its capacity. The errors of
    /// [`try_send`](Self::try_send) that are not about room apply too.
    pub fn send_control(&self, message: T) -> Result<(), SendError<T>> {
        self.counted(self.offer(message, 0, Class::Control, None))
    }

    /// The processor that this mailbox schedules.
    #[must_use]
    pub fn id(&self) -> ProcessorId {
        self.id
    }

    /// How many messages take up room now.
    #[must_use]
    pub fn len(&self) -> usize {
        self.queue.lock().len()
    }

    /// Whether no message takes up room now.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn measure(&self, message: &T) -> usize {
        self.budget.as_ref().map_or(0, |_| (self.size_of)(message))
    }

    fn counted(&self, result: Result<(), SendError<T>>) -> Result<(), SendError<T>> {
        result.inspect_err(|_| self.handle.count_mailbox_refusal())
    }

    fn send_blocking(&self, message: T, timeout: Option<Duration>) -> Result<(), SendError<T>> {
        let bytes = self.measure(&message);
        let message = match self.offer(message, bytes, Class::Ordinary, None) {
            Err(refused) if refused.kind.is_transient() => refused.message,
            result => return result,
        };
        if !self.handle.can_block() {
            return Err(SendError {
                kind: SendErrorKind::WouldDeadlock,
                message,
            });
        }
        let mut send = WaitingSend::new(self, message, bytes);
        let result = block_on(pin!(poll_fn(|cx| send.poll(cx))), timeout);
        result.unwrap_or_else(|| {
            Err(SendError {
                kind: SendErrorKind::TimedOut,
                message: send.take_message(),
            })
        })
    }

    /// Makes one attempt. If waiting could help, `enlistment` is put on the lists in the same step.
    #[inline(always)]
    pub(super) fn offer(
        &self,
        message: T,
        bytes: usize,
        class: Class,
        enlistment: Option<&mut Enlistment>,
    ) -> Result<(), SendError<T>> {
        let ready = &self.handle.shared().ready;
        // Declared before the guard, so that a refused message's charge is dropped after it.
        let charge;
        let mut queue = self.queue.lock();
        charge = match self.admit(&mut queue, bytes, class, enlistment) {
            Ok(charge) => charge,
            Err(kind) => {
                // A stopped processor's mailbox is not merely full.
                let kind = ready
                    .check(self.id)
                    .map_or_else(SendErrorKind::from_scheduler, |()| kind);
                return Err(SendError { kind, message });
            }
        };
        // The post comes first and under the lock. If it succeeds, the run that it promises can't
        // look at the queue before the push; if it fails, the message never went in. See the
        // `send_races_with_stop` model.
        let claimed = match ready.claim(self.id, Post::events(self.flag)) {
            Ok(claimed) => claimed,
            Err(error) => {
                let kind = SendErrorKind::from_scheduler(error);
                return Err(SendError { kind, message });
            }
        };
        queue.push(Entry { charge, message }, self.flag);
        // Unlocked first, or the worker that this wakes would run into the lock.
        drop(queue);
        if let Some((turn, priority)) = claimed {
            ready.enqueue_and_wake(turn, priority);
        }
        Ok(())
    }

    /// Checks both limits, and charges the budget if the message is within them.
    #[inline(always)]
    fn admit(
        &self,
        queue: &mut Queue<T>,
        bytes: usize,
        class: Class,
        enlistment: Option<&mut Enlistment>,
    ) -> Result<Option<Charge>, SendErrorKind> {
        if self.flag.is_empty() || self.flag.contains(Events::STOPPED) {
            return Err(SendErrorKind::InvalidFlag);
        }
        let budget = self.budget.as_ref().filter(|_| class == Class::Ordinary);
        let too_large = budget.is_some_and(|budget| bytes > budget.limit());
        match queue.check_room(class) {
            Ok(()) | Err(SendErrorKind::Full) if too_large => return Err(SendErrorKind::TooLarge),
            Ok(()) => {}
            Err(kind) => {
                if let (SendErrorKind::Full, Some(enlistment)) = (kind, enlistment) {
                    enlistment.wait_for_room(queue);
                }
                return Err(kind);
            }
        }
        let Some(budget) = budget else {
            return Ok(None);
        };
        let charge = match enlistment {
            None => budget.try_charge(bytes),
            Some(enlistment) => enlistment.charge_or_wait(queue, budget, bytes),
        };
        charge.map(Some).ok_or(SendErrorKind::OverBudget)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self {
            queue: Arc::clone(&self.queue),
            handle: self.handle.clone(),
            id: self.id,
            flag: self.flag,
            budget: self.budget.clone(),
            size_of: self.size_of,
        }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("id", &self.id)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
