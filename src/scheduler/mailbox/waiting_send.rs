//! A send that waits. The blocking and async forms both poll one of these.

use std::task::{Context, Poll, Waker};

use super::budget::{ByteBudget, Charge};
use super::error::SendError;
use super::queue::{Class, Interest, Queue};
use super::sender::Sender;
use super::waiters::Ticket;
use crate::scheduler::Events;

/// What one attempt needs in order to join the lists, and which it joined. The wakers are cloned
/// beforehand, because cloning one runs user code.
pub(super) struct Enlistment {
    flag: Events,
    ticket: Ticket,
    for_queue: Option<Waker>,
    for_budget: Option<Waker>,
    joined: Option<Interest>,
}

impl Enlistment {
    pub(super) fn wait_for_room<T>(&mut self, queue: &mut Queue<T>) {
        self.join(queue, Interest::Room);
    }

    pub(super) fn charge_or_wait<T>(
        &mut self,
        queue: &mut Queue<T>,
        budget: &ByteBudget,
        bytes: usize,
    ) -> Option<Charge> {
        let charge = budget.charge_or_wait(bytes, self.ticket, &mut self.for_budget);
        if charge.is_none() {
            self.join(queue, Interest::Bytes);
        }
        charge
    }

    fn join<T>(&mut self, queue: &mut Queue<T>, interest: Interest) {
        if let Some(waker) = self.for_queue.take() {
            queue.wait(interest, self.ticket, waker, self.flag);
            self.joined = Some(interest);
        }
    }
}

pub(super) struct WaitingSend<'a, T> {
    sender: &'a Sender<T>,
    /// Taken when the send ends.
    message: Option<T>,
    bytes: usize,
    ticket: Ticket,
    joined: Option<Interest>,
}

impl<'a, T> WaitingSend<'a, T> {
    pub(super) fn new(sender: &'a Sender<T>, message: T, bytes: usize) -> Self {
        Self {
            sender,
            message: Some(message),
            bytes,
            ticket: Ticket::next(),
            joined: None,
        }
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), SendError<T>>> {
        let mut enlistment = Enlistment {
            flag: self.sender.flag,
            ticket: self.ticket,
            for_queue: Some(cx.waker().clone()),
            for_budget: self.sender.budget.as_ref().map(|_| cx.waker().clone()),
            joined: None,
        };
        let woken_from = self.withdraw();
        let result = self.sender.offer(
            self.take_message(),
            self.bytes,
            Class::Ordinary,
            Some(&mut enlistment),
        );
        self.joined = enlistment.joined;
        self.pass_on(woken_from.filter(|_| result.is_err()));
        match result {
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

    /// Leaves the lists. Returns the one that woke this send, if any did.
    fn withdraw(&mut self) -> Option<Interest> {
        let interest = self.joined.take()?;
        let from_queue = self.sender.queue.lock().withdraw(interest, self.ticket);
        let woken = match (interest, &self.sender.budget) {
            (Interest::Bytes, Some(budget)) => budget.withdraw(self.bytes, self.ticket).is_none(),
            _ => from_queue.is_none(),
        };
        woken.then_some(interest)
    }

    /// Offers what this send was woken for, and has not used, to the next one.
    fn pass_on(&self, woken_from: Option<Interest>) {
        match (woken_from, &self.sender.budget) {
            (None, _) => {}
            (Some(Interest::Bytes), Some(budget)) => budget.wake_fitting(),
            (Some(_), _) => {
                let next = self.sender.queue.lock().next_to_wake();
                if let Some(waker) = next {
                    waker.wake();
                }
            }
        }
    }
}

impl<T> Drop for WaitingSend<'_, T> {
    fn drop(&mut self) {
        let woken_from = self.withdraw();
        self.pass_on(woken_from);
    }
}
