//! Why a message or a reserve was refused.

use std::fmt;

use crate::scheduler::Error;

/// A refused message, with the reason.
#[derive(Clone, PartialEq, Eq)]
pub struct SendError<T> {
    pub(super) kind: SendErrorKind,
    pub(super) message: T,
}

impl<T> SendError<T> {
    /// Why the message was refused.
    pub fn kind(&self) -> SendErrorKind {
        self.kind
    }

    /// Takes the message back.
    pub fn into_message(self) -> T {
        self.message
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendError")
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)
    }
}

impl<T> std::error::Error for SendError<T> {}

/// The reason in a [`SendError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SendErrorKind {
    /// The mailbox holds as many messages as it may.
    Full,
    /// The byte budget has too little left.
    OverBudget,
    /// The message can never fit: it is larger than all that its mailbox may use of the budget, or
    /// the capacity is zero.
    TooLarge,
    /// There was no room before the timeout.
    TimedOut,
    /// The send would have to wait, on a thread where [`Handle::can_block`](crate::Handle::can_block) is false.
    WouldDeadlock,
    /// The processor has stopped, or the receiver has been dropped.
    Gone,
    /// The scheduler is shutting down.
    ShuttingDown,
    /// The mailbox was built with an ID from another scheduler.
    ForeignId,
    /// The mailbox was built with an empty flag, or with `STOPPED`.
    InvalidFlag,
    /// The [`Router`](super::Router) has no mailbox for the key.
    NoRoute,
}

impl SendErrorKind {
    /// The reason for a message whose `schedule` or `check` failed.
    pub(super) fn from_scheduler(error: Error) -> Self {
        match error {
            Error::ShuttingDown => Self::ShuttingDown,
            Error::ForeignId => Self::ForeignId,
            _ => Self::Gone,
        }
    }

    /// Whether waiting can help.
    pub(super) fn is_transient(self) -> bool {
        matches!(self, Self::Full | Self::OverBudget)
    }
}

impl fmt::Display for SendErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "the mailbox is full",
            Self::OverBudget => "the mailbox's byte budget is used up",
            Self::TooLarge => "the message would not fit even in an empty mailbox",
            Self::TimedOut => "timed out waiting for room in the mailbox",
            Self::WouldDeadlock => {
                "the mailbox has no room, and this thread must not wait for a worker"
            }
            Self::Gone => "the mailbox's processor or receiver is gone",
            Self::ShuttingDown => "the scheduler is shutting down",
            Self::ForeignId => "the mailbox's processor ID is from another scheduler",
            Self::InvalidFlag => "the mailbox's flag is empty or includes STOPPED",
            Self::NoRoute => "the router has no mailbox for the key",
        })
    }
}

impl std::error::Error for SendErrorKind {}

/// Why [`ByteBudget::reserve`](super::ByteBudget::reserve) refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReserveError {
    /// The bytes asked for.
    pub bytes: usize,
    /// The bytes that neither a message nor another reserve held.
    pub available: usize,
}

impl fmt::Display for ReserveError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes, available } = self;
        write!(
            f,
            "cannot reserve {bytes} bytes: the budget has {available} free"
        )
    }
}

impl std::error::Error for ReserveError {}
