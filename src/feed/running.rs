//! Drives something pollable by the real clock, on the caller's thread or on one of its own.

use std::any::Any;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_utils::sync::{Parker, Unparker};

use super::Error;

/// A client or a watcher.
pub(crate) trait Pollable {
    type Item;
    type Error;

    fn poll(&mut self, now: Instant, waker: &Waker) -> Poll<Result<Self::Item, Self::Error>>;

    /// When to poll again without being woken.
    fn deadline(&self) -> Option<Instant>;

    fn try_poll(&mut self, now: Instant) -> Result<Option<Self::Item>, Self::Error> {
        match self.poll(now, Waker::noop()) {
            Poll::Ready(outcome) => outcome.map(Some),
            Poll::Pending => Ok(None),
        }
    }
}

/// Has a token of its own: user code that parks the thread cannot swallow a wake-up.
struct Sleeper {
    parker: Parker,
    waker: Waker,
}

struct Unpark(Unparker);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Sleeper {
    fn new() -> Self {
        let parker = Parker::new();
        let waker = Arc::new(Unpark(parker.unparker().clone())).into();
        Self { parker, waker }
    }

    fn sleep(&self, until: Option<Instant>) {
        match until {
            Some(deadline) => self.parker.park_deadline(deadline),
            None => self.parker.park(),
        }
    }
}

pub(crate) fn recv_timeout<P: Pollable>(
    pollable: &mut P,
    timeout: Duration,
) -> Result<Option<P::Item>, P::Error> {
    let begun = Instant::now();
    // A busy feed needs no sleeper.
    if let Some(item) = pollable.try_poll(begun)? {
        return Ok(Some(item));
    }
    let (sleeper, give_up) = (Sleeper::new(), begun.checked_add(timeout));
    loop {
        let now = Instant::now();
        if let Poll::Ready(outcome) = pollable.poll(now, &sleeper.waker) {
            return outcome.map(Some);
        }
        if give_up.is_some_and(|deadline| deadline <= now) {
            return Ok(None);
        }
        sleeper.sleep(pollable.deadline().into_iter().chain(give_up).min());
    }
}

/// A feed or a watcher on a thread of its own. Dropping this closes it.
///
/// An error that ends the thread goes to the error callback, and is also returned by
/// [`close`](Self::close) and [`wait`](Self::wait).
#[must_use = "dropping this closes the feed"]
pub struct Running<E = Error> {
    thread: Option<JoinHandle<Result<(), E>>>,
    closed: Arc<OnceLock<()>>,
    waker: Waker,
}

/// Passes each item to `on_item` on a new thread, until that fails or the result is closed.
pub(crate) fn spawn<P>(
    name: &str,
    mut pollable: P,
    mut on_item: impl FnMut(P::Item) -> Result<(), P::Error> + Send + 'static,
    on_error: impl FnOnce(P::Error) + Send + 'static,
) -> Result<Running<P::Error>, Error>
where
    P: Pollable + Send + 'static,
    P::Error: From<Error> + Clone + Send + 'static,
{
    let sleeper = Sleeper::new();
    let (waker, closed) = (sleeper.waker.clone(), Arc::new(OnceLock::new()));
    let latch = Arc::clone(&closed);
    // Owns the feed, so that its streams are closed before the error callback runs.
    let drive = move || {
        while latch.get().is_none() {
            match pollable.poll(Instant::now(), &sleeper.waker)? {
                Poll::Ready(item) => on_item(item)?,
                Poll::Pending => sleeper.sleep(pollable.deadline()),
            }
        }
        Ok(())
    };
    let run = move || {
        panic::catch_unwind(AssertUnwindSafe(drive))
            .unwrap_or_else(|payload| Err(panicked(&*payload).into()))
            .inspect_err(|error: &P::Error| {
                // The owner is better served by the first error than by this callback's panic.
                let _ = panic::catch_unwind(AssertUnwindSafe(|| on_error(error.clone())));
            })
    };
    let thread = thread::Builder::new().name(name.to_owned()).spawn(run);
    Ok(Running {
        thread: Some(thread.map_err(|error| Error::ThreadSpawn { kind: error.kind() })?),
        closed,
        waker,
    })
}

fn panicked(payload: &(dyn Any + Send)) -> Error {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let text = formatted.or(payload.downcast_ref::<&str>().copied());
    let message = text.unwrap_or("no message").to_owned();
    Error::Panicked { message }
}

impl<E: From<Error>> Running<E> {
    /// Ends the feed. This waits for a callback that is running, and none runs afterwards. Called
    /// from a callback, it returns at once, and that callback is the last.
    ///
    /// # Errors
    ///
    /// The error that had already ended the feed.
    pub fn close(self) -> Result<(), E> {
        self.signal();
        if self.is_own_thread() {
            return Ok(());
        }
        self.join()
    }

    /// Waits until the feed fails, and returns the error.
    ///
    /// Called from a callback, it closes the feed and returns [`Error::WouldDeadlock`].
    pub fn wait(self) -> E {
        let failure = (!self.is_own_thread()).then(|| self.join().err()).flatten();
        failure.unwrap_or_else(|| Error::WouldDeadlock.into())
    }

    fn join(mut self) -> Result<(), E> {
        let joined = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        joined.unwrap_or_else(|payload| Err(panicked(&*payload).into()))
    }
}

impl<E> Running<E> {
    /// Whether the feed has ended, which it does by itself only on an error.
    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn signal(&self) {
        self.closed.get_or_init(|| ());
        self.waker.wake_by_ref();
    }

    fn is_own_thread(&self) -> bool {
        let id = self.thread.as_ref().map(|thread| thread.thread().id());
        id == Some(thread::current().id())
    }
}

impl<E> Drop for Running<E> {
    fn drop(&mut self) {
        self.signal();
        if !self.is_own_thread()
            && let Some(thread) = self.thread.take()
        {
            // The error callback has had any error.
            let _ = thread.join();
        }
    }
}

impl<E> fmt::Debug for Running<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running")
            .field("finished", &self.is_finished())
            .finish_non_exhaustive()
    }
}
