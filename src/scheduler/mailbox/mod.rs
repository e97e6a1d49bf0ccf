//! Typed, bounded queues that schedule their processor.
//!
//! A mailbox is tied to one processor and one flag. Sending enqueues a message and raises the flag,
//! and the processor's run calls [`Receiver::drain`].
//!
//! ```
//! use std::sync::mpsc;
//! use turnwheel::{Context, Events, ProcessorOptions, Scheduler, mailbox};
//!
//! let scheduler = Scheduler::builder().workers(1).build()?;
//! let handle = scheduler.handle();
//! let (applied, results) = mpsc::channel();
//!
//! let reservation = handle.reserve(ProcessorOptions::new())?;
//! let (sender, mut receiver) =
//!     mailbox::Builder::new(64).build::<u64>(&handle, reservation.id(), Events::QUEUED_DATA);
//! reservation.start(move |_: Events, cx: &mut Context<'_>| {
//!     receiver.drain(cx, |index, _| applied.send(index).unwrap())
//! })?;
//!
//! sender.send(7)?;
//! assert_eq!(results.recv()?, 7);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Guarantees
//!
//! - Messages arrive in the order in which they were accepted.
//! - After a send returns `Ok`, a run that has the flag finds the message, even if the processor is
//!   stopped at the same moment. Any other send hands the message back in its [`SendError`].
//! - An empty mailbox holds no buffer. With one sender it takes under 128 bytes, whatever its
//!   capacity and message type. The [listing](Handle::processors) adds 40 if its processor has a
//!   name or a group.
//! - Waiting senders are woken by room, by bytes that return to their [`ByteBudget`], and by the
//!   drop of the [`Receiver`]. Keep the receiver in the processor, so that stop, shutdown and a
//!   panic all drop it.
//! - Waiting senders are served in turn. Others may overtake one only until they have taken as much
//!   as it needs; from then on, what is freed is kept for it. That ends if it is woken and does not
//!   come back, or if it needs bytes that a stalled mailbox holds: after 5 to 10 ms, and twice as
//!   long after each setback, up to a third of a second.
//!
//! Unlike `schedule`, a send takes a lock. It belongs to that one mailbox, and none of your code
//! runs under it. A send allocates nothing if the mailbox is empty, has no budget, and its messages
//! are 32 bytes or less, aligned to 8 at most. A backlog is kept in chunks of up to 255 messages,
//! which a mailbox that stays busy reuses.

mod budget;
mod chain;
mod error;
mod gauge;
mod inline;
mod line;
mod queue;
mod receiver;
mod router;
mod sender;
mod target;
mod waiter;

pub use budget::ByteBudget;
pub use error::{ReserveError, SendError, SendErrorKind};
pub(crate) use gauge::Gauges;
pub use receiver::Receiver;
pub use router::Router;
pub use sender::Sender;
pub use waiter::WakingSender;

use crate::scheduler::{Events, Handle, ProcessorId};
use crate::sync::Arc;
use queue::{Queue, SharedQueue};
use target::Target;

/// How many messages past its capacity a mailbox accepts from [`Sender::send_control`].
pub const CONTROL_HEADROOM: usize = 65_536;

/// The limits of a mailbox. One builder can make any number of mailboxes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    capacity: usize,
    budget: Option<ByteBudget>,
}

impl Builder {
    /// Starts a mailbox that holds up to `capacity` messages. No memory is set aside for them.
    ///
    /// A capacity of zero admits control messages only. The most is `u32::MAX`, and a larger
    /// number counts as that.
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            budget: None,
        }
    }

    /// Charges each message to `budget` from when it is accepted until it is received.
    pub fn budget(mut self, budget: &ByteBudget) -> Self {
        self.budget = Some(budget.clone());
        self
    }

    /// Makes a mailbox that raises `flag` on processor `id`. A budget is charged `size_of::<T>()`
    /// for each message.
    ///
    /// [`Handle::reserve`] gives the ID before the processor that owns the receiver exists. A bad ID
    /// or flag is reported by each send.
    #[must_use]
    pub fn build<T>(
        &self,
        handle: &Handle,
        id: ProcessorId,
        flag: Events,
    ) -> (Sender<T>, Receiver<T>) {
        self.build_sized(handle, id, flag, |_| size_of::<T>())
    }

    /// Like [`build`](Self::build), for messages that own memory. `size_of` is called once for each
    /// send, and only if there is a budget.
    #[must_use]
    #[inline]
    pub fn build_sized<T>(
        &self,
        handle: &Handle,
        id: ProcessorId,
        flag: Events,
        size_of: fn(&T) -> usize,
    ) -> (Sender<T>, Receiver<T>) {
        let handle = handle.clone();
        let target = Target { handle, id, flag };
        // A send looks at the flag only when it has been refused.
        let queue = if target.has_valid_flag() {
            Queue::new(self.capacity)
        } else {
            Queue::Closed
        };
        let queue = Arc::new(SharedQueue::new(flag, queue));
        Gauges::attach(&target, &queue);
        let sender = Sender {
            queue: Arc::clone(&queue),
            target,
            budget: self.budget.clone(),
            size_of,
        };
        (sender, Receiver { queue })
    }
}
