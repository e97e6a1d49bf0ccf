//! The store-wide limit on catch-up scans.

use std::collections::BTreeMap;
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

pub(crate) struct Permits {
    scheduler: Handle,
    state: Mutex<State>,
}

struct State {
    free: usize,
    next_ticket: u64,
    waiters: BTreeMap<u64, Waker>,
}

impl State {
    /// The oldest waiter, if there is a permit for it.
    fn next_waiter(&mut self) -> Option<Waker> {
        if self.free == 0 {
            return None;
        }
        self.waiters.pop_first().map(|(_, waker)| waker)
    }
}

impl Permits {
    pub(crate) fn new(scheduler: &Handle, permits: usize) -> Arc<Self> {
        Arc::new(Self {
            scheduler: scheduler.clone(),
            state: Mutex::new(State {
                free: permits,
                next_ticket: 0,
                waiters: BTreeMap::new(),
            }),
        })
    }

    pub(crate) fn free(&self) -> usize {
        self.state.lock().free
    }

    pub(crate) fn try_take(self: &Arc<Self>) -> Option<CatchUpPermit> {
        let mut state = self.state.lock();
        state.free = state.free.checked_sub(1)?;
        Some(CatchUpPermit(Arc::clone(self)))
    }

    pub(crate) fn request(self: &Arc<Self>) -> PermitRequest {
        let mut state = self.state.lock();
        state.next_ticket += 1;
        PermitRequest {
            permits: Arc::clone(self),
            ticket: state.next_ticket,
        }
    }
}

/// The right to run one catch-up scan. It returns to the hub when the scan ends, or when dropped.
#[must_use]
pub struct CatchUpPermit(Arc<Permits>);

impl Drop for CatchUpPermit {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.free += 1;
        let waiter = state.next_waiter();
        drop(state);
        wake(waiter);
    }
}

impl fmt::Debug for CatchUpPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CatchUpPermit").finish_non_exhaustive()
    }
}

/// A wait for a [`CatchUpPermit`]: await it, or call [`wait`](Self::wait).
#[must_use]
pub struct PermitRequest {
    permits: Arc<Permits>,
    ticket: u64,
}

impl PermitRequest {
    /// Blocks until a permit is free.
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`] if it would have to wait inside a run or in step mode.
    pub fn wait(self) -> Result<CatchUpPermit, Error> {
        Ok(poll_until_ready(
            self.permits.scheduler.can_block(),
            |cx| self.poll_take(cx),
        )?)
    }

    /// Blocks until a permit is free, or returns `None` after `timeout`.
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`] if it would have to wait inside a run or in step mode.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Option<CatchUpPermit>, Error> {
        let can_block = self.permits.scheduler.can_block();
        let outcome = poll_for(can_block, timeout, |cx| self.poll_take(cx));
        self.withdraw();
        Ok(outcome?)
    }

    fn poll_take(&self, cx: &Context<'_>) -> Poll<CatchUpPermit> {
        let waker = cx.waker().clone();
        let mut state = self.permits.state.lock();
        let (_stale_waker, poll) = if state.free == 0 {
            (state.waiters.insert(self.ticket, waker), Poll::Pending)
        } else {
            state.free -= 1;
            let permit = CatchUpPermit(Arc::clone(&self.permits));
            (state.waiters.remove(&self.ticket), Poll::Ready(permit))
        };
        drop(state);
        poll
    }

    /// Leaves the queue, and passes on a wake-up that this request may have been given.
    fn withdraw(&self) {
        let mut state = self.permits.state.lock();
        let _stale_waker = state.waiters.remove(&self.ticket);
        let waiter = state.next_waiter();
        drop(state);
        wake(waiter);
    }
}

impl Future for PermitRequest {
    type Output = CatchUpPermit;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<CatchUpPermit> {
        self.poll_take(cx)
    }
}

impl Drop for PermitRequest {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl fmt::Debug for PermitRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PermitRequest").finish_non_exhaustive()
    }
}
