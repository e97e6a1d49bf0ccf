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
//!   capacity and message type.
//! - Waiting senders are woken by room, by bytes that return to their [`ByteBudget`], and by the
//!   drop of the [`Receiver`]. Keep the receiver in the processor, so that stop, shutdown and a
//!   panic all drop it.
//! - A waiting sender holds no claim on the room that wakes it: a new send may take it first. Of
//!   those that wait for bytes, the smallest message is woken first.
//!
//! Unlike `schedule`, a send takes a lock. It belongs to that one mailbox, and none of your code
//! runs under it. A send allocates nothing if the mailbox is empty, has no budget, and its messages
//! are 32 bytes or less, aligned to 8 at most.

mod budget;
mod error;
mod inline;
mod queue;
mod receiver;
mod sender;
mod waiters;
mod waiting_send;

pub use budget::ByteBudget;
pub use error::{SendError, SendErrorKind};
pub use receiver::Receiver;
pub use sender::Sender;

use crate::scheduler::{Events, Handle, ProcessorId};
use crate::sync::{Arc, Mutex};
use queue::Queue;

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
    pub fn build_sized<T>(
        &self,
        handle: &Handle,
        id: ProcessorId,
        flag: Events,
        size_of: fn(&T) -> usize,
    ) -> (Sender<T>, Receiver<T>) {
        let queue = Arc::new(Mutex::new(Queue::new(self.capacity)));
        let sender = Sender {
            queue: Arc::clone(&queue),
            handle: handle.clone(),
            id,
            flag,
            budget: self.budget.clone(),
            size_of,
        };
        (sender, Receiver { queue })
    }
}
