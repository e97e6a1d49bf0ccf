//! What a mailbox's lock guards. With the lock and the reference counts it fills one cache line,
//! which is why everything that only senders need is kept in the `Sender`.

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

use super::CONTROL_HEADROOM;
use super::budget::Charge;
use super::error::SendErrorKind;
use super::inline::Inline;
use super::waiters::{Ticket, Waiters};
use crate::scheduler::Events;

/// A queued message, with the bytes that it holds of a budget.
pub(super) struct Entry<T> {
    pub(super) charge: Option<Charge>,
    pub(super) message: T,
}

/// A message that has left the queue, and the sender that its room is for.
pub(super) struct Popped<T> {
    pub(super) entry: Entry<T>,
    pub(super) to_wake: Option<Waker>,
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

/// The capacity is in each variant so that it shares a word with the tag.
pub(super) enum Queue<T> {
    Empty {
        capacity: u32,
    },
    /// One small message with no charge, and nobody waiting.
    One {
        capacity: u32,
        message: Inline<T>,
    },
    /// Anything more. It is freed as soon as it holds neither messages nor waiters.
    Many {
        capacity: u32,
        backlog: Box<Backlog<T>>,
    },
    Closed,
}

pub(super) struct Backlog<T> {
    /// Kept apart from the rest, so that a lone message takes one allocation.
    oldest: Option<Entry<T>>,
    rest: VecDeque<Entry<T>>,
    /// Messages that a drain has borrowed. They keep their room, as it may give them back.
    lent: usize,
    flag: Events,
    waiters: Waiters,
}

impl<T> Backlog<T> {
    fn len(&self) -> usize {
        usize::from(self.oldest.is_some()) + self.rest.len() + self.lent
    }

    #[inline(always)]
    fn push(&mut self, entry: Entry<T>) {
        if self.oldest.is_none() && self.rest.is_empty() {
            self.oldest = Some(entry);
        } else {
            self.rest.push_back(entry);
        }
    }

    fn next_to_wake(&mut self, capacity: u32) -> Option<Waker> {
        if self.waiters.is_empty() || self.len() >= capacity as usize {
            return None;
        }
        self.waiters.take_next(Interest::Room as usize)
    }
}

impl<T> Queue<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self::Empty {
            capacity: u32::try_from(capacity).unwrap_or(u32::MAX),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Empty { .. } | Self::Closed => 0,
            Self::One { .. } => 1,
            Self::Many { backlog, .. } => backlog.len(),
        }
    }

    /// Whether one more message of this class may be pushed.
    #[inline]
    pub(super) fn check_room(&self, class: Class) -> Result<(), SendErrorKind> {
        let (Self::Empty { capacity } | Self::One { capacity, .. } | Self::Many { capacity, .. }) =
            *self
        else {
            return Err(SendErrorKind::Gone);
        };
        let limit = match class {
            Class::Ordinary => capacity as usize,
            Class::Control => (capacity as usize).saturating_add(CONTROL_HEADROOM),
        };
        match limit {
            0 => Err(SendErrorKind::TooLarge),
            _ if self.len() >= limit => Err(SendErrorKind::Full),
            _ => Ok(()),
        }
    }

    /// Adds a message that `check_room` has allowed.
    #[inline(always)]
    pub(super) fn push(&mut self, mut entry: Entry<T>, flag: Events) {
        if let (&Self::Empty { capacity }, None) = (&*self, &entry.charge) {
            match Inline::new(entry.message) {
                Ok(message) => return *self = Self::One { capacity, message },
                Err(message) => entry.message = message,
            }
        }
        self.backlog(flag).push(entry);
    }

    /// Takes the oldest message. If `loan` is given, all the others move into it, until `give_back`.
    #[inline]
    pub(super) fn pop(&mut self, loan: Option<&mut VecDeque<Entry<T>>>) -> Option<Popped<T>> {
        if let Some(entry) = self.take_inline() {
            return Some(Popped {
                entry,
                to_wake: None,
            });
        }
        self.edit_backlog(|backlog, capacity| {
            let entry = backlog.oldest.take().or_else(|| backlog.rest.pop_front())?;
            if let Some(loan) = loan {
                backlog.lent = backlog.rest.len();
                mem::swap(loan, &mut backlog.rest);
            }
            Some(Popped {
                entry,
                to_wake: backlog.next_to_wake(capacity),
            })
        })
    }

    /// Ends a loan, putting what is left of it in front. Returns the flag if anything was left.
    pub(super) fn give_back(&mut self, loan: &mut VecDeque<Entry<T>>) -> (Events, Vec<Waker>) {
        let ended = self.edit_backlog(|backlog, capacity| {
            backlog.lent = 0;
            let mut unfinished = Events::empty();
            if !loan.is_empty() {
                loan.extend(backlog.oldest.take());
                loan.append(&mut backlog.rest);
                mem::swap(loan, &mut backlog.rest);
                unfinished = backlog.flag;
            }
            let free = (capacity as usize).saturating_sub(backlog.len());
            let to_wake = std::iter::from_fn(|| backlog.next_to_wake(capacity));
            Some((unfinished, to_wake.take(free).collect()))
        });
        ended.unwrap_or_default()
    }

    /// Puts a sender on the list of an open mailbox.
    pub(super) fn wait(&mut self, interest: Interest, ticket: Ticket, waker: Waker, flag: Events) {
        self.backlog(flag)
            .waiters
            .insert(interest as usize, ticket, waker);
    }

    /// Takes a sender off the list. `None` means that it has been woken.
    pub(super) fn withdraw(&mut self, interest: Interest, ticket: Ticket) -> Option<Waker> {
        self.edit_backlog(|backlog, _| backlog.waiters.remove(interest as usize, ticket))
    }

    /// The sender to wake, if there is room and one waits for it.
    pub(super) fn next_to_wake(&mut self) -> Option<Waker> {
        self.edit_backlog(Backlog::next_to_wake)
    }

    /// Refuses all later sends. Returns whom to wake and what to drop after unlocking.
    pub(super) fn close(&mut self) -> (Option<Waiters>, Self) {
        let waiters = self.edit_backlog(|backlog, _| Some(mem::take(&mut backlog.waiters)));
        (waiters, mem::replace(self, Self::Closed))
    }

    #[inline]
    fn take_inline(&mut self) -> Option<Entry<T>> {
        let Self::One { capacity, .. } = *self else {
            return None;
        };
        let Self::One { message, .. } = mem::replace(self, Self::Empty { capacity }) else {
            return None;
        };
        Some(Entry {
            charge: None,
            message: message.into_inner(),
        })
    }

    /// The backlog of an open mailbox, made if need be.
    #[inline]
    fn backlog(&mut self, flag: Events) -> &mut Backlog<T> {
        if let Self::Empty { capacity } | Self::One { capacity, .. } = *self {
            let backlog = Box::new(Backlog {
                oldest: self.take_inline(),
                rest: VecDeque::new(),
                lent: 0,
                flag,
                waiters: Waiters::default(),
            });
            *self = Self::Many { capacity, backlog };
        }
        match self {
            Self::Many { backlog, .. } => backlog,
            _ => unreachable!("`check_room` refuses for a closed mailbox"),
        }
    }

    /// Changes the backlog, if there is one, and frees it if that leaves it empty.
    #[inline]
    fn edit_backlog<R>(
        &mut self,
        edit: impl FnOnce(&mut Backlog<T>, u32) -> Option<R>,
    ) -> Option<R> {
        let Self::Many {
            capacity,
            ref mut backlog,
        } = *self
        else {
            return None;
        };
        let result = edit(backlog, capacity);
        if backlog.len() == 0 && backlog.waiters.is_empty() {
            *self = Self::Empty { capacity };
        }
        result
    }
}
