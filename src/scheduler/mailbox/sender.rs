//! The sending end of a mailbox.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Waker;
use std::time::Duration;

use super::budget::{ByteBudget, Charge};
use super::chain::Entry;
use super::error::{SendError, SendErrorKind};
use super::line::Wakeups;
use super::queue::{Class, Queue, SharedQueue};
use super::target::Target;
use super::waiter::{Waiter, WaitingSend, WakingSender};
use crate::scheduler::ProcessorId;
use crate::sync::Arc;
use crate::wait::block_on;

/// Puts messages into a mailbox and schedules its processor. Clone it for more senders.
///
/// | Method | When there is no room |
/// |---|---|
/// | [`try_send`](Self::try_send) | Fails at once |
/// | [`send`](Self::send) | Blocks the thread |
/// | [`send_timeout`](Self::send_timeout) | Blocks the thread for a while |
/// | [`send_async`](Self::send_async) | Waits as a future, on any runtime |
/// | [`with_waker`](Self::with_waker) | Fails at once, and wakes the caller when there is room |
/// | [`send_control`](Self::send_control) | Passes the limits |
pub struct Sender<T> {
    pub(super) queue: Arc<SharedQueue<T>>,
    pub(super) target: Target,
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
    #[inline]
    pub fn try_send(&self, message: T) -> Result<(), SendError<T>> {
        self.send_or(message, |message| self.try_send_slowly(message))
    }

    /// Sends, blocking until there is room.
    ///
    /// # Errors
    ///
    /// Those of [`try_send`](Self::try_send), except that with no room it waits. Inside a run or in step
    /// mode it can't, and returns [`WouldDeadlock`](SendErrorKind::WouldDeadlock).
    #[inline]
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.send_or(message, |message| self.send_blocking(message, None))
    }

    /// Sends, blocking for up to `timeout` until there is room.
    ///
    /// # Errors
    ///
    /// Those of [`send`](Self::send), and [`TimedOut`](SendErrorKind::TimedOut).
    pub fn send_timeout(&self, message: T, timeout: Duration) -> Result<(), SendError<T>> {
        self.send_or(message, |message| {
            self.send_blocking(message, Some(timeout))
        })
    }

    /// Sends, waiting as a future until there is room.
    ///
    /// Dropping the future before it completes drops the message unsent, and passes any room that it
    /// was woken for to the next sender. So does leaving it unpolled for some milliseconds.
    ///
    /// # Errors
    ///
    /// Those of [`try_send`](Self::try_send), except that with no room it waits.
    pub async fn send_async(&self, message: T) -> Result<(), SendError<T>> {
        let bytes = self.measure(&message);
        let result = match self.try_once(message, bytes) {
            Err(refused) if refused.kind.is_transient() => {
                let mut send = WaitingSend::new(self, refused.message, bytes);
                poll_fn(|cx| send.poll(cx.waker())).await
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

    /// Turns this into a sender for use in a run. Give it
    /// [`Handle::waker`](crate::Handle::waker) for the processor that sends.
    #[must_use]
    pub fn with_waker(self, waker: Waker) -> WakingSender<T> {
        WakingSender::new(self, waker)
    }

    /// The processor that this mailbox schedules.
    #[must_use]
    pub fn id(&self) -> ProcessorId {
        self.target.id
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

    #[inline(always)]
    pub(super) fn measure(&self, message: &T) -> usize {
        self.budget.as_ref().map_or(0, |_| (self.size_of)(message))
    }

    #[inline(always)]
    pub(super) fn counted(&self, result: Result<(), SendError<T>>) -> Result<(), SendError<T>> {
        result.inspect_err(|_| self.target.count_refusal())
    }

    #[inline(never)]
    fn try_send_slowly(&self, message: T) -> Result<(), SendError<T>> {
        let bytes = self.measure(&message);
        self.counted(self.offer(message, bytes, Class::Ordinary, None))
    }

    #[inline(never)]
    fn send_blocking(&self, message: T, timeout: Option<Duration>) -> Result<(), SendError<T>> {
        let bytes = self.measure(&message);
        self.counted(match self.offer(message, bytes, Class::Ordinary, None) {
            Err(refused) if refused.kind.is_transient() => {
                self.block(refused.message, bytes, timeout)
            }
            result => result,
        })
    }

    #[cold]
    fn block(
        &self,
        message: T,
        bytes: usize,
        timeout: Option<Duration>,
    ) -> Result<(), SendError<T>> {
        if !self.target.handle.can_block() {
            let kind = SendErrorKind::WouldDeadlock;
            return Err(SendError { kind, message });
        }
        let mut send = WaitingSend::new(self, message, bytes);
        let result = block_on(pin!(poll_fn(|cx| send.poll(cx.waker()))), timeout);
        result.unwrap_or_else(|| {
            Err(SendError {
                kind: SendErrorKind::TimedOut,
                message: send.take_message(),
            })
        })
    }

    #[inline(always)]
    pub(super) fn try_once(&self, message: T, bytes: usize) -> Result<(), SendError<T>> {
        self.send_or(message, |message| {
            self.offer(message, bytes, Class::Ordinary, None)
        })
    }

    /// The common case of an ordinary message: no budget, and room to spare. Return the result as it
    /// is: copying one that has just been written stalls the CPU for a fifth of a message's time.
    #[inline(always)]
    fn send_or(
        &self,
        message: T,
        otherwise: impl FnOnce(T) -> Result<(), SendError<T>>,
    ) -> Result<(), SendError<T>> {
        if self.budget.is_none() {
            let slot = self.target.locate();
            let mut queue = self.queue.lock();
            if queue.is_clear()
                && let Ok(enqueue) = self.target.raise(slot, queue.len() > 0)
            {
                queue.push_uncharged(message);
                drop(queue);
                enqueue();
                return Ok(());
            }
        }
        otherwise(message)
    }

    /// Makes one attempt. If waiting could help, `waiter` is put in line in the same step.
    #[inline(never)]
    pub(super) fn offer(
        &self,
        message: T,
        bytes: usize,
        class: Class,
        waiter: Option<&Waiter>,
    ) -> Result<(), SendError<T>> {
        // Declared before the guard, so that they are dropped after it.
        let (mut wakeups, mut charge) = (Wakeups::default(), None);
        let mut queue = self.queue.lock();
        let raised = (self.admit(&mut queue, bytes, class, waiter, &mut wakeups))
            // A stopped processor's mailbox is not merely full.
            .map_err(|kind| self.target.check().err().unwrap_or(kind))
            .and_then(|admitted| {
                charge = admitted;
                self.target.raise(self.target.locate(), queue.len() > 0)
            });
        match raised {
            Ok(enqueue) => {
                queue.push(Entry { charge, message }, self.budget.is_some());
                if let Some(line) = queue.line() {
                    line.lock().taken(1);
                    queue.settle(&mut wakeups);
                }
                drop(queue);
                enqueue();
                Ok(())
            }
            Err(kind) => {
                if waiter.is_some() {
                    queue.settle(&mut wakeups);
                }
                Err(SendError { kind, message })
            }
        }
    }

    /// Checks both limits, and charges the budget if the message is within them.
    #[inline(always)]
    fn admit(
        &self,
        queue: &mut Queue<T>,
        bytes: usize,
        class: Class,
        waiter: Option<&Waiter>,
        wakeups: &mut Wakeups,
    ) -> Result<Option<Charge>, SendErrorKind> {
        let room = queue.room(class)?;
        let has_room = match queue.line().filter(|_| class == Class::Ordinary) {
            Some(line) => line.lock().allows(1, room, waiter.map(|it| it.bell.ticket)),
            None => room > 0,
        };
        let budget = self.budget.as_ref().filter(|_| class == Class::Ordinary);
        match budget.filter(|_| has_room) {
            None if has_room => return Ok(None),
            Some(budget) => {
                if let Some(charge) = budget.charge(bytes, waiter, wakeups) {
                    return Ok(Some(charge));
                }
            }
            None => {}
        }
        // Asked after the charge, as a new reserve wakes only those who are in line by then.
        if budget.is_some_and(|budget| !budget.can_hold(bytes)) {
            return Err(SendErrorKind::TooLarge);
        }
        if let Some(waiter) = waiter {
            let backlog = queue.backlog(self.budget.is_some());
            let mut waiting = backlog.line.get_or_insert_default().lock();
            if has_room {
                waiting.watch(&waiter.bell);
            } else {
                waiting.join(&waiter.bell, 1, waiter.setbacks);
            }
        }
        Err(if has_room {
            SendErrorKind::OverBudget
        } else {
            SendErrorKind::Full
        })
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self {
            queue: Arc::clone(&self.queue),
            target: self.target.clone(),
            budget: self.budget.clone(),
            size_of: self.size_of,
        }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("id", &self.id())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
