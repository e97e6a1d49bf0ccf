//! A sender's place in the lines. Every form of send that waits keeps one between its attempts.

use std::fmt;
// Not the shim's: this only makes unique numbers, and loom's atomics can't be static.
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use super::error::{SendError, SendErrorKind};
use super::line::Wakeups;
use super::queue::Class;
use super::sender::Sender;
use crate::scheduler::Handle;
use crate::sync::{Arc, Mutex};

/// A send that lacks room and bytes by turns keeps its place in both lines after this many setbacks.
const SETBACKS_TO_KEEP_BOTH: u8 = 3;

/// Orders the waiting sends. It outlasts a wake-up, so a send that must wait again keeps its place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

/// How the lines reach a waiter. Cloning or dropping a waker runs the user's code, so they share this.
pub(super) struct Bell {
    pub(super) ticket: Ticket,
    /// Keeps time for the line.
    pub(super) handle: Handle,
    waker: Mutex<Option<Waker>>,
}

impl Bell {
    pub(super) fn ring(&self) {
        let waker = self.waker.lock().take();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

pub(super) struct Waiter {
    pub(super) bell: Arc<Bell>,
    /// How often it has been woken for nothing.
    pub(super) setbacks: u8,
    has_waited: bool,
}

impl Waiter {
    fn new(handle: &Handle) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let bell = Bell {
            ticket: Ticket(NEXT.fetch_add(1, Ordering::Relaxed)),
            handle: handle.clone(),
            waker: Mutex::new(None),
        };
        Self {
            bell: Arc::new(bell),
            setbacks: 0,
            has_waited: false,
        }
    }

    /// Sends, or else joins the line for what is lacking. `leave` follows the last attempt.
    fn attempt<T>(
        &mut self,
        sender: &Sender<T>,
        (message, bytes): (T, usize),
        waker: &Waker,
    ) -> Result<(), SendError<T>> {
        let waker = waker.clone();
        let unused = self.bell.waker.lock().replace(waker);
        let was_woken = std::mem::replace(&mut self.has_waited, true) && unused.is_none();
        self.setbacks = self.setbacks.saturating_add(was_woken.into());
        let result = sender.offer(message, bytes, Class::Ordinary, Some(self));
        match &result {
            Err(refused) if self.setbacks < SETBACKS_TO_KEEP_BOTH => match refused.kind {
                SendErrorKind::Full => self.leave_budget(sender),
                SendErrorKind::OverBudget => self.leave_mailbox(sender, false),
                _ => {}
            },
            _ => {}
        }
        result
    }

    /// Whatever it was promised goes to the next in line.
    fn leave<T>(&self, sender: &Sender<T>) {
        self.leave_mailbox(sender, true);
        self.leave_budget(sender);
    }

    fn leave_mailbox<T>(&self, sender: &Sender<T>, for_good: bool) {
        let mut wakeups = Wakeups::default();
        let mut queue = sender.queue.lock();
        if let Some(line) = queue.line() {
            let mut waiting = line.lock();
            waiting.leave(self.bell.ticket);
            if for_good {
                waiting.unwatch(self.bell.ticket);
            }
            drop(waiting);
            queue.settle(&mut wakeups);
        }
    }

    fn leave_budget<T>(&self, sender: &Sender<T>) {
        if let Some(budget) = &sender.budget {
            budget.leave(self.bell.ticket);
        }
    }
}

/// A send that has been refused once. The blocking and async forms both poll one of these.
pub(super) struct WaitingSend<'a, T> {
    sender: &'a Sender<T>,
    /// Taken when the send ends.
    message: Option<T>,
    bytes: usize,
    waiter: Waiter,
}

impl<'a, T> WaitingSend<'a, T> {
    pub(super) fn new(sender: &'a Sender<T>, message: T, bytes: usize) -> Self {
        Self {
            sender,
            message: Some(message),
            bytes,
            waiter: Waiter::new(&sender.target.handle),
        }
    }

    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<Result<(), SendError<T>>> {
        let sized = (self.take_message(), self.bytes);
        match self.waiter.attempt(self.sender, sized, waker) {
            Err(refused) if refused.kind.is_transient() => {
                self.message = Some(refused.message);
                Poll::Pending
            }
            result => Poll::Ready(result),
        }
    }

    pub(super) fn take_message(&mut self) -> T {
        self.message
            .take()
            .expect("a send that has ended is not used again")
    }
}

impl<T> Drop for WaitingSend<'_, T> {
    fn drop(&mut self) {
        self.waiter.leave(self.sender);
    }
}

/// A sender for use in a run, which can't wait: with no room it hands the message back, and wakes the
/// run's processor when there is some. Made by [`Sender::with_waker`].
///
/// Between a refusal and the next attempt it keeps a place in line, as a send that waits does.
pub struct WakingSender<T> {
    sender: Sender<T>,
    waker: Waker,
    waiter: Option<Waiter>,
}

impl<T> WakingSender<T> {
    pub(super) fn new(sender: Sender<T>, waker: Waker) -> Self {
        Self {
            sender,
            waker,
            waiter: None,
        }
    }

    /// Sends without waiting.
    ///
    /// # Errors
    ///
    /// Those of [`Sender::try_send`]. After [`Full`](SendErrorKind::Full) or
    /// [`OverBudget`](SendErrorKind::OverBudget), the waker is woken when it is time to try again.
    pub fn try_send(&mut self, mut message: T) -> Result<(), SendError<T>> {
        let sender = &self.sender;
        let bytes = sender.measure(&message);
        if self.waiter.is_none() {
            match sender.try_once(message, bytes) {
                Err(refused) if refused.kind.is_transient() => message = refused.message,
                result => return sender.counted(result),
            }
        }
        let waiter = (self.waiter).get_or_insert_with(|| Waiter::new(&sender.target.handle));
        let result = waiter.attempt(sender, (message, bytes), &self.waker);
        if !matches!(&result, Err(refused) if refused.kind.is_transient()) {
            self.cancel();
        }
        self.sender.counted(result)
    }

    /// Gives up the place in line, for a message that will not be sent after all.
    pub fn cancel(&mut self) {
        if let Some(waiter) = self.waiter.take() {
            waiter.leave(&self.sender);
        }
    }
}

impl<T> Drop for WakingSender<T> {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl<T> fmt::Debug for WakingSender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WakingSender")
            .field("sender", &self.sender)
            .field("is_waiting", &self.waiter.is_some())
            .finish()
    }
}
