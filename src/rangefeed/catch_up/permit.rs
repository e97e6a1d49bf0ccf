//! The store-wide limit on catch-up scans.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, mem};

use super::ledger::{Ledger, Ticket, Who};
use crate::rangefeed::background::Ticker;
use crate::rangefeed::contain::wake;
use crate::rangefeed::error::Error;
use crate::rangefeed::reader::Reader;
use crate::sync::Mutex;
use crate::wait::{poll_for, poll_until_ready};

pub(crate) struct Permits {
    ticker: Arc<Ticker>,
    ledger: Mutex<Ledger>,
}

impl Permits {
    pub(crate) fn new(ticker: &Arc<Ticker>, permits: usize) -> Arc<Self> {
        Arc::new(Self {
            ticker: Arc::clone(ticker),
            ledger: Mutex::new(Ledger::new(permits)),
        })
    }

    pub(crate) fn free(&self) -> usize {
        self.ledger.lock().free()
    }

    /// Whether no more scans can be set aside.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.ledger.lock().is_exhausted()
    }

    pub(crate) fn try_take(self: &Arc<Self>) -> Option<CatchUpPermit> {
        match self.request(None).poll_take(Waker::noop()) {
            Poll::Ready(permit) => Some(permit),
            Poll::Pending => None,
        }
    }

    pub(crate) fn request(self: &Arc<Self>, reader: Option<Reader>) -> PermitRequest {
        PermitRequest {
            permits: Arc::clone(self),
            reader,
            ticket: None,
        }
    }

    /// Changes the ledger, and does what follows from that.
    fn edit<T>(self: &Arc<Self>, change: impl FnOnce(&mut Ledger, u64) -> T) -> T {
        let now = self.ticker.now();
        let mut ledger = self.ledger.lock();
        let outcome = change(&mut ledger, now);
        let needs_check = ledger.settle(now) && !mem::replace(&mut ledger.check_is_due, true);
        let (to_wake, _to_drop) = (
            mem::take(&mut ledger.to_wake),
            mem::take(&mut ledger.to_drop),
        );
        drop(ledger);
        if needs_check {
            let permits = Arc::downgrade(self);
            self.ticker
                .check_soon(move || permits.upgrade().iter().for_each(Self::check));
        }
        to_wake.into_iter().map(Some).for_each(wake);
        outcome
    }

    fn check(self: &Arc<Self>) {
        self.edit(|ledger, now| {
            ledger.check_is_due = false;
            ledger.check(now);
        });
    }
}

fn who(reader: &Option<Reader>) -> Who {
    reader.as_ref().map(Reader::id)
}

/// The right to start one catch-up scan. Register with it promptly.
///
/// It returns to the hub when it is dropped or its scan ends. A scan that has had it for a quarter
/// of a second passes it to anyone who waits, and goes on without it. For a [`Reader`]'s permit
/// that time includes the wait to register; any other is kept for as long as it is held back.
#[must_use]
pub struct CatchUpPermit {
    permits: Arc<Permits>,
    ticket: Ticket,
    reader: Option<Reader>,
}

impl CatchUpPermit {
    pub(crate) fn reader(&self) -> Option<&Reader> {
        self.reader.as_ref()
    }

    pub(crate) fn begin_scan(&self) {
        self.permits
            .edit(|ledger, now| ledger.begin_scan(self.ticket, now));
    }
}

impl Drop for CatchUpPermit {
    fn drop(&mut self) {
        self.permits
            .edit(|ledger, _| ledger.release(who(&self.reader), self.ticket));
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
    reader: Option<Reader>,
    /// Present while it waits.
    ticket: Option<Ticket>,
}

impl PermitRequest {
    /// Blocks until a permit is free.
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`] if it would have to wait inside a run or in step mode.
    pub fn wait(mut self) -> Result<CatchUpPermit, Error> {
        Ok(poll_until_ready(self.can_block(), |cx| {
            self.poll_take(cx.waker())
        })?)
    }

    /// Blocks until a permit is free, or returns `None` after `timeout`.
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`] if it would have to wait inside a run or in step mode.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Option<CatchUpPermit>, Error> {
        let outcome = poll_for(self.can_block(), timeout, |cx| self.poll_take(cx.waker()));
        self.withdraw();
        Ok(outcome?)
    }

    fn can_block(&self) -> bool {
        self.permits.ticker.scheduler.can_block()
    }

    fn poll_take(&mut self, waker: &Waker) -> Poll<CatchUpPermit> {
        let (waker, is_first_poll) = (waker.clone(), self.ticket.is_none());
        let granted = self.permits.edit(|ledger, now| {
            let ticket = *self.ticket.get_or_insert_with(|| ledger.new_ticket());
            ledger.poll(who(&self.reader), ticket, waker, is_first_poll, now)
        });
        match self.ticket.take_if(|_| granted) {
            Some(ticket) => Poll::Ready(CatchUpPermit {
                permits: Arc::clone(&self.permits),
                ticket,
                reader: self.reader.clone(),
            }),
            None => Poll::Pending,
        }
    }

    fn withdraw(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.permits
                .edit(|ledger, _| ledger.withdraw(who(&self.reader), ticket));
        }
    }
}

impl Future for PermitRequest {
    type Output = CatchUpPermit;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<CatchUpPermit> {
        self.poll_take(cx.waker())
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
