//! What a mailbox's lock guards. With the lock and the reference counts it fills one cache line,
//! which is why everything that only senders need is kept in the `Sender`.

#![allow(unsafe_code)]

use std::mem;

use super::CONTROL_HEADROOM;
use super::chain::{Chain, Entry};
use super::error::SendErrorKind;
use super::inline::Inline;
use super::line::{Line, Wakeups};
use crate::scheduler::Events;
use crate::scheduler::lock::Lock;

/// The label is the mailbox's flag.
pub(super) type SharedQueue<T> = Lock<Queue<T>, Events>;

/// Which limit a message is held to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Ordinary,
    Control,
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
    /// Anything more. It turns `Empty` as soon as it holds neither messages nor waiters.
    Many {
        capacity: u32,
        backlog: Backlog<T>,
    },
    Closed,
}

pub(super) struct Backlog<T> {
    pub(super) chain: Chain<T>,
    /// The senders that wait. It is told of every change in the room that is free.
    pub(super) line: Option<Line>,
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
            Self::Many { backlog, .. } => backlog.chain.len() as usize,
        }
    }

    /// Whether an ordinary message has room, and nobody waits for it.
    #[inline(always)]
    pub(super) fn is_clear(&self) -> bool {
        match self {
            Self::Empty { capacity } => *capacity > 0,
            Self::One { capacity, .. } => *capacity > 1,
            Self::Many { capacity, backlog } => {
                backlog.chain.len() < *capacity && backlog.line.is_none()
            }
            Self::Closed => false,
        }
    }

    /// How many more messages of this class there is room for.
    pub(super) fn room(&self, class: Class) -> Result<usize, SendErrorKind> {
        let (Self::Empty { capacity } | Self::One { capacity, .. } | Self::Many { capacity, .. }) =
            *self
        else {
            return Err(SendErrorKind::Gone);
        };
        let limit = match class {
            Class::Ordinary if capacity == 0 => return Err(SendErrorKind::TooLarge),
            Class::Ordinary => capacity,
            Class::Control => capacity.saturating_add(CONTROL_HEADROOM as u32),
        };
        Ok((limit as usize).saturating_sub(self.len()))
    }

    /// Adds a message to an open mailbox.
    pub(super) fn push(&mut self, entry: Entry<T>, has_budget: bool) {
        match has_budget {
            true => self.backlog(true).chain.push(entry, true),
            false => self.push_uncharged(entry.message),
        }
    }

    /// As `push`, for a mailbox that has no budget.
    #[inline(always)]
    pub(super) fn push_uncharged(&mut self, message: T) {
        let (backlog, message) = match self {
            Self::Many { backlog, .. } => (backlog, message),
            &mut Self::Empty { capacity } => match Inline::new(message) {
                // An empty queue has nothing to drop.
                Ok(message) => {
                    return mem::forget(mem::replace(self, Self::One { capacity, message }));
                }
                Err(message) => (self.backlog(false), message),
            },
            _ => (self.backlog(false), message),
        };
        backlog.chain.push(Entry::uncharged(message), false);
    }

    /// Puts messages in front of those that an open mailbox holds, whatever its capacity.
    pub(super) fn prepend(&mut self, entries: Vec<Entry<T>>) {
        let later = self.take_all();
        let chain = &mut self.backlog(true).chain;
        (entries.into_iter().chain(later)).for_each(|entry| chain.push(entry, true));
    }

    /// Takes the message if it is the only thing here.
    #[inline(always)]
    pub(super) fn take_lone(&mut self) -> Option<T> {
        let &mut Self::One {
            capacity,
            ref message,
        } = self
        else {
            return None;
        };
        // SAFETY: the original is forgotten at once. Moving the whole queue out instead would read
        // across fields that were written apart, which stalls the CPU.
        let message = unsafe { std::ptr::read(message) };
        mem::forget(mem::replace(self, Self::Empty { capacity }));
        Some(message.into_inner())
    }

    /// Takes the oldest message. `settle` follows.
    pub(super) fn pop(&mut self) -> Option<Entry<T>> {
        match self {
            Self::Many { backlog, .. } => backlog.chain.pop(),
            _ => self.take_lone().map(Entry::uncharged),
        }
    }

    pub(super) fn take_all(&mut self) -> Vec<Entry<T>> {
        std::iter::from_fn(|| self.pop()).collect()
    }

    pub(super) fn line(&self) -> Option<&Line> {
        match self {
            Self::Many { backlog, .. } => backlog.line.as_ref(),
            _ => None,
        }
    }

    /// Tells those who wait how much room there is, and frees whatever is no longer needed.
    #[inline]
    pub(super) fn settle(&mut self, wakeups: &mut Wakeups) {
        let &mut Self::Many {
            capacity,
            ref mut backlog,
        } = self
        else {
            return;
        };
        let len = backlog.chain.len();
        let room = capacity.saturating_sub(len) as usize;
        backlog.line.take_if(|line| !line.offer(room, wakeups));
        if len == 0 && backlog.line.is_none() {
            *self = Self::Empty { capacity };
        }
    }

    /// Refuses all later sends. Returns what it held, to be dropped after unlocking.
    pub(super) fn close(&mut self, wakeups: &mut Wakeups) -> Self {
        if let Some(line) = self.line() {
            line.lock().dismiss_all(wakeups);
        }
        mem::replace(self, Self::Closed)
    }

    /// The backlog of an open mailbox, made if need be.
    pub(super) fn backlog(&mut self, has_budget: bool) -> &mut Backlog<T> {
        let lone = self.take_lone();
        if let Self::Empty { capacity } = *self {
            let (chain, line) = (Chain::new(), None);
            let backlog = Backlog { chain, line };
            mem::forget(mem::replace(self, Self::Many { capacity, backlog }));
        }
        let Self::Many { backlog, .. } = self else {
            unreachable!("`room` refuses for a closed mailbox")
        };
        if let Some(message) = lone {
            backlog.chain.push(Entry::uncharged(message), has_budget);
        }
        backlog
    }
}
