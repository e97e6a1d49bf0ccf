//! What a mailbox's lock guards. With the lock and the reference counts it fills one cache line,
//! which is why everything that only senders need is kept in the `Sender`.

use std::collections::LinkedList;
use std::mem;
use std::task::Waker;

use super::CONTROL_HEADROOM;
use super::budget::Charge;
use super::error::SendErrorKind;
use super::waiters::{Ticket, Waiters};
use crate::scheduler::Events;

/// A queued message, with the bytes that it holds of a budget.
pub(super) struct Entry<T> {
    pub(super) charge: Option<Charge>,
    pub(super) message: T,
}

/// Which limit a message is held to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Ordinary,
    Control,
}

/// What a sender waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interest {
    Room = 0,
    /// The budget's list wakes this sender; it is on the mailbox's only to hear of closing.
    Bytes = 1,
}

/// Stands in `capacity` once the receiver is gone; a field of its own would not fit in the line.
const CLOSED: u32 = u32::MAX;

pub(super) struct Queue<T> {
    /// A list, so that memory follows the messages and an empty mailbox holds none.
    entries: LinkedList<Entry<T>>,
    waiters: Option<Box<Waiters>>,
    capacity: u32,
    flag: Events,
}

impl<T> Queue<T> {
    pub(super) fn new(capacity: usize, flag: Events) -> Self {
        let capacity = capacity.min(CLOSED as usize - 1) as u32;
        Self {
            entries: LinkedList::new(),
            waiters: None,
            capacity,
            flag,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn flag(&self) -> Events {
        self.flag
    }

    /// Whether one more message of this class may be pushed.
    pub(super) fn check_room(&self, class: Class) -> Result<(), SendErrorKind> {
        if self.capacity == CLOSED {
            return Err(SendErrorKind::Gone);
        }
        if self.flag.is_empty() || self.flag.contains(Events::STOPPED) {
            return Err(SendErrorKind::InvalidFlag);
        }
        let limit = match class {
            Class::Ordinary => self.capacity as usize,
            Class::Control => (self.capacity as usize).saturating_add(CONTROL_HEADROOM),
        };
        match limit {
            0 => Err(SendErrorKind::TooLarge),
            _ if self.len() >= limit => Err(SendErrorKind::Full),
            _ => Ok(()),
        }
    }

    pub(super) fn push(&mut self, entry: Entry<T>) {
        self.entries.push_back(entry);
    }

    pub(super) fn pop(&mut self) -> Option<Entry<T>> {
        self.entries.pop_front()
    }

    pub(super) fn wait(&mut self, interest: Interest, ticket: Ticket, waker: Waker) {
        self.waiters
            .get_or_insert_default()
            .insert(interest as usize, ticket, waker);
    }

    /// Takes a sender off the list. `None` means that it has been woken.
    pub(super) fn withdraw(&mut self, interest: Interest, ticket: Ticket) -> Option<Waker> {
        self.take_waker(|waiters| waiters.remove(interest as usize, ticket))
    }

    /// The sender to wake, if there is room and one waits for it.
    pub(super) fn next_to_wake(&mut self) -> Option<Waker> {
        if self.len() >= self.capacity as usize {
            return None;
        }
        self.take_waker(|waiters| waiters.take_next(Interest::Room as usize))
    }

    fn take_waker(&mut self, take: impl FnOnce(&mut Waiters) -> Option<Waker>) -> Option<Waker> {
        let waker = take(self.waiters.as_mut()?);
        self.waiters.take_if(|waiters| waiters.is_empty());
        waker
    }

    /// Refuses all later sends. Returns what the caller must drop and wake after unlocking.
    pub(super) fn close(&mut self) -> (LinkedList<Entry<T>>, Option<Box<Waiters>>) {
        self.capacity = CLOSED;
        (mem::take(&mut self.entries), self.waiters.take())
    }
}
