//! The result of a request or a blocking job.

use std::fmt;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::scheduler::Error;
use crate::scheduler::role::Role;
use crate::sync::{Arc, Mutex};
use crate::wait::block_on;

enum Exchange<R> {
    Waiting(Option<Waker>),
    Ready(Result<R, Error>),
    Taken,
}

/// The result of [`Handle::request`](crate::Handle::request) or
/// [`Handle::spawn_blocking`](crate::Handle::spawn_blocking): wait for it, poll it, or await it on
/// any runtime.
///
/// Work that ran gives its result, even if a stop follows. Work that never will gives an error:
/// [`Error::Gone`], [`Error::ShuttingDown`], [`Error::WrongType`] or [`Error::ThreadSpawn`]. Work
/// that panicked gives [`Error::Panicked`].
pub struct Reply<R> {
    exchange: Arc<Mutex<Exchange<R>>>,
    is_stepped: bool,
}

/// The sending side. Everything but a panic ends in `send`.
pub(crate) struct Promise<R>(Option<Arc<Mutex<Exchange<R>>>>);

pub(crate) fn promise<R>(is_stepped: bool) -> (Promise<R>, Reply<R>) {
    let exchange = Arc::new(Mutex::new(Exchange::Waiting(None)));
    (
        Promise(Some(Arc::clone(&exchange))),
        Reply {
            exchange,
            is_stepped,
        },
    )
}

impl<R> Promise<R> {
    pub(crate) fn send(&mut self, result: Result<R, Error>) {
        let Some(exchange) = self.0.take() else {
            return;
        };
        let before = mem::replace(&mut *exchange.lock(), Exchange::Ready(result));
        if let Exchange::Waiting(Some(waker)) = before {
            waker.wake();
        }
    }
}

impl<R> Drop for Promise<R> {
    fn drop(&mut self) {
        // A second panic, from the waker, would abort the process.
        if let Err(payload) = crate::scheduler::report::contain(|| self.send(Err(Error::Panicked)))
        {
            mem::forget(payload);
        }
    }
}

impl<R> Reply<R> {
    /// The result, if it has come. It is given once; after that comes [`Error::AlreadyTaken`].
    pub fn try_take(&mut self) -> Option<Result<R, Error>> {
        self.take_or_register(None)
    }

    /// Blocks until the result comes.
    ///
    /// # Errors
    ///
    /// Those of the work itself, or [`Error::WouldDeadlock`] if the result has not come and this
    /// is a worker or step mode.
    pub fn wait(mut self) -> Result<R, Error> {
        self.wait_timeout(Duration::MAX)
    }

    /// Blocks until the result comes or `timeout` passes.
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait), or [`Error::TimedOut`], after which the result may still come.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<R, Error> {
        if let Some(result) = self.try_take() {
            return result;
        }
        if self.is_stepped || Role::is_worker() {
            return Err(Error::WouldDeadlock);
        }
        block_on(Pin::new(self), Some(timeout)).unwrap_or(Err(Error::TimedOut))
    }

    /// Wakers are user code, so they are cloned before the lock and dropped after it.
    fn take_or_register(&mut self, mut waker: Option<Waker>) -> Option<Result<R, Error>> {
        let mut exchange = self.exchange.lock();
        if let Exchange::Waiting(registered) = &mut *exchange {
            if waker.is_some() {
                mem::swap(registered, &mut waker);
            }
            drop(exchange);
            return None;
        }
        match mem::replace(&mut *exchange, Exchange::Taken) {
            Exchange::Ready(result) => Some(result),
            _ => Some(Err(Error::AlreadyTaken)),
        }
    }
}

impl<R> Future for Reply<R> {
    type Output = Result<R, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut()
            .take_or_register(Some(cx.waker().clone()))
            .map_or(Poll::Pending, Poll::Ready)
    }
}

impl<R> fmt::Debug for Reply<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
