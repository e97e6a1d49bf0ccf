use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::Handle;
use crate::rangefeed::contain::wake;
use crate::rangefeed::error::Error;
use crate::sync::Mutex;
use crate::wait::{poll_for, poll_until_ready};

#[derive(Default)]
struct State {
    outcome: Option<Result<(), Error>>,
    waker: Option<Waker>,
}

/// Completes when a processor has handled everything that was queued before it.
///
/// Await it, or call [`wait`](Self::wait). See [`Rangefeed::sync`](crate::rangefeed::Rangefeed::sync).
#[must_use]
pub struct SyncPoint {
    scheduler: Handle,
    state: Arc<Mutex<State>>,
}

/// The queue's half of a [`SyncPoint`]. It completes the point even if it is just dropped.
pub(crate) struct SyncMarker(Arc<Mutex<State>>);

impl SyncPoint {
    pub(crate) fn new(scheduler: &Handle) -> (Self, SyncMarker) {
        let state = Arc::default();
        let marker = SyncMarker(Arc::clone(&state));
        let scheduler = scheduler.clone();
        (Self { scheduler, state }, marker)
    }

    /// Blocks until the processor gets here.
    ///
    /// # Errors
    ///
    /// The reason why the processor ended first, or [`Error::WouldDeadlock`] if the call would have
    /// to wait inside a run or in step mode.
    pub fn wait(mut self) -> Result<(), Error> {
        poll_until_ready(self.scheduler.can_block(), |cx| {
            Pin::new(&mut self).poll(cx)
        })?
    }

    /// Blocks until the processor gets here. Returns `false` after `timeout`.
    ///
    /// # Errors
    ///
    /// As for [`wait`](Self::wait).
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<bool, Error> {
        let can_block = self.scheduler.can_block();
        let outcome = poll_for(can_block, timeout, |cx| Pin::new(&mut *self).poll(cx))?;
        Ok(outcome.transpose()?.is_some())
    }

    /// The outcome, if there is one yet.
    pub fn try_wait(&self) -> Option<Result<(), Error>> {
        self.state.lock().outcome.clone()
    }
}

impl Future for SyncPoint {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let waker = cx.waker().clone();
        let mut state = self.state.lock();
        let _stale_waker = state.waker.replace(waker);
        let outcome = state.outcome.clone();
        drop(state);
        outcome.map_or(Poll::Pending, Poll::Ready)
    }
}

impl fmt::Debug for SyncPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SyncPoint").field(&self.try_wait()).finish()
    }
}

impl SyncMarker {
    /// The first outcome stands.
    pub(crate) fn complete(&self, outcome: Result<(), Error>) {
        let mut state = self.0.lock();
        if state.outcome.is_none() {
            state.outcome = Some(outcome);
        }
        let waker = state.waker.take();
        drop(state);
        wake(waker);
    }
}

impl Drop for SyncMarker {
    fn drop(&mut self) {
        self.complete(Err(Error::Closed));
    }
}
