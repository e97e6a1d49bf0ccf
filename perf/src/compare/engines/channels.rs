//! The two fastest ways to queue messages for a tokio task. Neither has a bound.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};

use tokio::sync::mpsc;

/// A channel that lasts as long as its runtime: no one is told when an end is dropped.
pub trait Channel: 'static {
    type Sender<T: Send + 'static>: Clone + Send + Sync + 'static;
    type Receiver<T: Send + 'static>: Send + 'static;

    fn open<T: Send + 'static>() -> (Self::Sender<T>, Self::Receiver<T>);

    fn send<T: Send + 'static>(sender: &Self::Sender<T>, message: T);

    /// Passes what is queued to `each`, in batches, until the task is sure to be woken for more.
    /// `each` must leave `batch` empty.
    fn receive<T: Send + 'static>(
        receiver: &mut Self::Receiver<T>,
        cx: &mut Context<'_>,
        batch: &mut Vec<T>,
        each: impl FnMut(&mut Vec<T>),
    );
}

/// An unbounded `mpsc`, read with `recv_many`.
pub struct Mpsc;

impl Channel for Mpsc {
    type Sender<T: Send + 'static> = mpsc::UnboundedSender<T>;
    type Receiver<T: Send + 'static> = mpsc::UnboundedReceiver<T>;

    fn open<T: Send + 'static>() -> (Self::Sender<T>, Self::Receiver<T>) {
        mpsc::unbounded_channel()
    }

    #[inline]
    fn send<T: Send + 'static>(sender: &Self::Sender<T>, message: T) {
        // A refusal shows up as a missing message.
        let _ = sender.send(message);
    }

    #[inline]
    fn receive<T: Send + 'static>(
        receiver: &mut Self::Receiver<T>,
        cx: &mut Context<'_>,
        batch: &mut Vec<T>,
        mut each: impl FnMut(&mut Vec<T>),
    ) {
        const BATCH: usize = 1024;
        while let Poll::Ready(1..) = receiver.poll_recv_many(cx, batch, BATCH) {
            each(batch);
        }
    }
}

/// A `Mutex<Vec>` that the reader swaps for an empty one, and a waker that is stored once.
pub struct LockedVec;

pub struct Shared<T> {
    queue: Mutex<Vec<T>>,
    waker: OnceLock<Waker>,
}

impl<T> Shared<T> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, Vec<T>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Channel for LockedVec {
    type Sender<T: Send + 'static> = Arc<Shared<T>>;
    type Receiver<T: Send + 'static> = Arc<Shared<T>>;

    fn open<T: Send + 'static>() -> (Self::Sender<T>, Self::Receiver<T>) {
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            waker: OnceLock::new(),
        });
        (Arc::clone(&shared), shared)
    }

    #[inline]
    fn send<T: Send + 'static>(sender: &Self::Sender<T>, message: T) {
        let mut queue = sender.lock();
        queue.push(message);
        let is_first = queue.len() == 1;
        drop(queue);
        // With no waker yet, the task's first poll has still to take the lock.
        if is_first && let Some(waker) = sender.waker.get() {
            waker.wake_by_ref();
        }
    }

    #[inline]
    fn receive<T: Send + 'static>(
        receiver: &mut Self::Receiver<T>,
        cx: &mut Context<'_>,
        batch: &mut Vec<T>,
        mut each: impl FnMut(&mut Vec<T>),
    ) {
        receiver.waker.get_or_init(|| cx.waker().clone());
        let mut queue = receiver.lock();
        if !queue.is_empty() {
            mem::swap(&mut *queue, batch);
            drop(queue);
            each(batch);
        }
    }
}
