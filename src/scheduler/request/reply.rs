//! The result of a request or a blocking job.

use std::fmt;
use std::future::poll_fn;
use std::mem;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::scheduler::Error;
use crate::scheduler::report::contain;
use crate::scheduler::role::Role;
use crate::sync::{Arc, Mutex};
use crate::wait::block_on;

enum Answer<R> {
    Waiting(Option<Waker>),
    Ready(Result<R, Error>),
    Taken,
}

/// A piece of work and the place for its result, in one allocation.
pub(crate) struct Exchange<R, W: ?Sized> {
    answer: Mutex<Answer<R>>,
    work: W,
}

/// The worker's side of an exchange. It must end in `answer` or `decline`, or in a panic in `perform`.
pub(crate) type Errand<R, F> = Exchange<R, Mutex<Option<F>>>;

trait Opaque: Send + Sync + RefUnwindSafe {}
impl<F: Send> Opaque for Mutex<F> {}

/// Work in a queue whose own threads may come to wait for it.
pub(crate) trait Queued: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// May do the work, or refuse a wait that could not end.
    fn before_wait(&self, timeout: Option<Duration>) -> Result<(), Error>;
}

/// The result of [`Handle::request`](crate::Handle::request), [`Handle::join`](crate::Handle::join) or
/// [`Handle::spawn_blocking`](crate::Handle::spawn_blocking): wait for it, poll it, or await it on
/// any runtime.
///
/// Work that ran gives its result, even if a stop follows. Work that never will gives an error:
/// [`Error::Gone`], [`Error::ShuttingDown`], [`Error::WrongType`] or [`Error::ThreadSpawn`]. Work
/// that panicked gives [`Error::Panicked`].
pub struct Reply<R> {
    exchange: Arc<Exchange<R, dyn Opaque>>,
    queued: Option<Box<dyn Queued>>,
    is_stepped: bool,
}

impl<R, F> Errand<R, F> {
    #[inline]
    pub(crate) fn new(work: F, is_stepped: bool) -> (Arc<Self>, Reply<R>)
    where
        F: Send + 'static,
    {
        let errand = Arc::new(Self {
            answer: Mutex::new(Answer::Waiting(None)),
            work: Mutex::new(Some(work)),
        });
        let exchange: Arc<Exchange<R, dyn Opaque>> = errand.clone();
        let reply = Reply {
            exchange,
            queued: None,
            is_stepped,
        };
        (errand, reply)
    }

    /// Hands the work to `call`. If that panics, the reply hears of it.
    #[inline]
    pub(crate) fn perform(&self, call: impl FnOnce(F) -> Result<R, Error>) -> Result<R, Error> {
        struct OnPanic<'a, R, F>(&'a Errand<R, F>);
        impl<R, F> Drop for OnPanic<'_, R, F> {
            fn drop(&mut self) {
                // A second panic, from the waker, would abort the process.
                if let Err(payload) = contain(|| self.0.answer(Err(Error::Panicked))) {
                    mem::forget(payload);
                }
            }
        }
        let work = self.work.lock().take();
        let on_panic = OnPanic(self);
        let result = work.map_or(Err(Error::AlreadyTaken), call);
        mem::forget(on_panic);
        result
    }

    #[inline]
    pub(crate) fn answer(&self, result: Result<R, Error>) {
        let before = mem::replace(&mut *self.answer.lock(), Answer::Ready(result));
        if let Answer::Waiting(Some(waker)) = before {
            waker.wake();
        }
    }

    pub(crate) fn decline(&self, error: Error) {
        let _work = self.work.lock().take();
        self.answer(Err(error));
    }
}

impl<R> Reply<R> {
    pub(crate) fn for_queued(mut self, work: impl Queued + 'static) -> Self {
        self.queued = Some(Box::new(work));
        self
    }

    /// The result, if it has come. It is given once; after that comes [`Error::AlreadyTaken`].
    pub fn try_take(&mut self) -> Option<Result<R, Error>> {
        self.take_or_register(None)
    }

    /// Blocks until the result comes.
    ///
    /// # Errors
    ///
    /// Those of the work itself, or [`Error::WouldDeadlock`] if the result has not come and this
    /// is a worker or step mode, or a [job that waits for a job](crate::Handle::spawn_blocking) in vain.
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
        self.before_wait(Some(timeout).filter(|&timeout| timeout < Duration::MAX))?;
        let answer = pin!(poll_fn(|cx| self.poll_answer(cx)));
        block_on(answer, Some(timeout)).unwrap_or(Err(Error::TimedOut))
    }

    fn before_wait(&self, timeout: Option<Duration>) -> Result<(), Error> {
        (self.queued.as_ref()).map_or(Ok(()), |work| work.before_wait(timeout))
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<R, Error>> {
        self.take_or_register(Some(cx.waker().clone()))
            .map_or(Poll::Pending, Poll::Ready)
    }

    /// Wakers are user code, so they are cloned before the lock and dropped after it.
    fn take_or_register(&mut self, mut waker: Option<Waker>) -> Option<Result<R, Error>> {
        let mut answer = self.exchange.answer.lock();
        if let Answer::Waiting(registered) = &mut *answer {
            if waker.is_some() {
                mem::swap(registered, &mut waker);
            }
            drop(answer);
            return None;
        }
        match mem::replace(&mut *answer, Answer::Taken) {
            Answer::Ready(result) => Some(result),
            _ => Some(Err(Error::AlreadyTaken)),
        }
    }
}

impl<R> Future for Reply<R> {
    type Output = Result<R, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.before_wait(None)?;
        self.get_mut().poll_answer(cx)
    }
}

impl<R> fmt::Debug for Reply<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
