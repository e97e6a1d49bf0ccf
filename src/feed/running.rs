//! Drives something pollable by the real clock, on the caller's thread or on one of its own.

use std::any::Any;
use std::fmt;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Error;
use crate::wait::Signal;
use crate::{is_worker_thread, unpinned};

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

/// Waits on `signal` for the next item. `None` if the timeout passes, or `is_closed` comes true.
fn next_item<P: Pollable>(
    pollable: &mut P,
    signal: &Arc<Signal>,
    timeout: Option<Duration>,
    is_closed: impl Fn() -> bool,
) -> Result<Option<P::Item>, P::Error> {
    let outcome = signal.drive(timeout, |cx| {
        if is_closed() {
            return ControlFlow::Break(Ok(None));
        }
        match pollable.poll(Instant::now(), cx.waker()) {
            Poll::Ready(outcome) => ControlFlow::Break(outcome.map(Some)),
            Poll::Pending => ControlFlow::Continue(pollable.deadline()),
        }
    });
    outcome.unwrap_or(Ok(None))
}

pub(crate) fn recv_timeout<P: Pollable>(
    pollable: &mut P,
    timeout: Duration,
) -> Result<Option<P::Item>, P::Error> {
    // A busy feed needs no signal.
    match pollable.try_poll(Instant::now())? {
        Some(item) => Ok(Some(item)),
        None => next_item(pollable, &Arc::default(), Some(timeout), || false),
    }
}

/// Like [`recv_timeout`], but inside a run it refuses to wait.
pub(crate) fn recv_outside_run<P: Pollable<Error: From<Error>>>(
    pollable: &mut P,
    timeout: Duration,
) -> Result<Option<P::Item>, P::Error> {
    if timeout.is_zero() || !is_worker_thread() {
        return recv_timeout(pollable, timeout);
    }
    let item = pollable.try_poll(Instant::now())?;
    Ok(Some(item.ok_or(Error::WouldDeadlock)?))
}

/// A feed or a watcher on a thread of its own. Dropping this closes it, and inside a run does not
/// wait for a callback that is running.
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
    let (signal, closed) = (Arc::<Signal>::default(), Arc::new(OnceLock::new()));
    let (waker, latch) = (Waker::from(Arc::clone(&signal)), Arc::clone(&closed));
    // Owns the feed, so that its streams are closed before the error callback runs.
    let drive = move || {
        while let Some(item) = next_item(&mut pollable, &signal, None, || latch.get().is_some())? {
            on_item(item)?;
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
    let thread = unpinned(|| thread::Builder::new().name(name.to_owned()).spawn(run));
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
    /// The error that had already ended the feed. Inside a run, [`Error::WouldDeadlock`] if the
    /// thread has not finished: the feed ends, but one callback may still run.
    pub fn close(self) -> Result<(), E> {
        self.signal();
        if self.is_own_thread() {
            return Ok(());
        }
        self.join()
    }

    /// Waits until the feed fails, and returns the error.
    ///
    /// Where it can't wait, in a callback or inside a run, it closes the feed and returns
    /// [`Error::WouldDeadlock`].
    pub fn wait(self) -> E {
        let failure = self.join().err();
        failure.unwrap_or_else(|| Error::WouldDeadlock.into())
    }

    fn join(mut self) -> Result<(), E> {
        if !self.can_join() {
            return Err(Error::WouldDeadlock.into());
        }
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

    /// A callback may itself be waiting for a worker.
    fn can_join(&self) -> bool {
        self.is_finished() || !(self.is_own_thread() || is_worker_thread())
    }

    fn is_own_thread(&self) -> bool {
        let id = self.thread.as_ref().map(|thread| thread.thread().id());
        id == Some(thread::current().id())
    }
}

impl<E> Drop for Running<E> {
    fn drop(&mut self) {
        self.signal();
        if self.can_join()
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
