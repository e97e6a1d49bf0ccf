//! The changefeed's owner-facing side: polling, blocking and stopping.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use super::engine::Engine;
use super::launch::Launch;
use super::{Builder, Catalog, Error, Monitor, RowDecoder, StopHandle};
use crate::feed::Source;
use crate::feed::running::{Pollable, recv_timeout};
use crate::kv::Timestamp;

/// Streams the changes to some tables into a [`Sink`](super::Sink), at least once each.
///
/// It has no thread and does nothing by itself: [`run`](Self::run) it or [`poll`](Self::poll) it.
/// Dropping it at any point is as safe as a crash. See the [module's example](super).
#[must_use = "a changefeed does nothing unless it is run or polled"]
pub struct Changefeed {
    phase: Phase,
    monitor: Monitor,
}

enum Phase {
    Starting(Box<Launch>),
    Running(Box<Engine>),
    Finished,
    Failed,
}

impl Changefeed {
    /// Starts building a feed on the host's rangefeeds, catalog and row format.
    pub fn builder(
        source: impl Source,
        catalog: impl Catalog,
        decoder: impl RowDecoder,
    ) -> Builder {
        Builder::new(source, catalog, decoder)
    }

    pub(super) fn new(launch: Launch, monitor: Monitor) -> Self {
        Self {
            phase: Phase::Starting(Box::new(launch)),
            monitor,
        }
    }

    /// Runs the feed on this thread until it finishes, is stopped or fails.
    ///
    /// It waits for the scheduler's workers, so in step mode [`poll`](Self::poll) instead.
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`] inside a run, and otherwise as for [`poll`](Self::poll).
    pub fn run(&mut self) -> Result<(), Error> {
        if crate::is_worker_thread() {
            return Err(Error::WouldDeadlock);
        }
        recv_timeout(self, Duration::MAX).map(drop)
    }

    /// Does a bounded amount of work. It blocks while the host's code, the sink, the schema
    /// registry or the progress store does, which includes their retries during an outage.
    ///
    /// After [`Poll::Pending`], poll again when woken, and at [`retry_at`](Self::retry_at) at the
    /// latest. `now` only paces retries, flushes and saves, and may be virtual. `Ok` means that the
    /// feed reached its end time, finished the only scan that was asked for, or was
    /// [stopped](StopHandle).
    ///
    /// # Errors
    ///
    /// Any [`Error`] ends the feed, and later polls return [`Error::AlreadyFailed`]. Failures of
    /// the source that are not permanent are retried instead, within the limits of the
    /// [`backoff`](Builder::backoff).
    pub fn poll(&mut self, now: Instant, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        // A panic in the host's code leaves the feed failed, as a row may be half handled.
        let mut phase = std::mem::replace(&mut self.phase, Phase::Failed);
        let outcome = self.poll_phase(&mut phase, now, cx);
        self.phase = match outcome {
            Poll::Pending => phase,
            Poll::Ready(Ok(())) => Phase::Finished,
            Poll::Ready(Err(_)) => Phase::Failed,
        };
        outcome
    }

    /// When the feed wants to be polled again even if nothing wakes it.
    pub fn retry_at(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Running(engine) => engine.retry_at(),
            _ => None,
        }
    }

    /// Every change at or below this has been flushed and its progress saved. A new feed can take
    /// it as its cursor. It is `None` until the feed has started and any initial scan has ended.
    pub fn resolved(&self) -> Option<Timestamp> {
        self.monitor.control.resolved()
    }

    /// A way to end the feed from elsewhere.
    pub fn stop_handle(&self) -> StopHandle {
        StopHandle(Arc::clone(&self.monitor.control))
    }

    /// A way to read the feed's metrics, from here or elsewhere.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    fn poll_phase(
        &mut self,
        phase: &mut Phase,
        now: Instant,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let stopped = self.monitor.control.is_stopped_or_wake(cx.waker());
        match phase {
            Phase::Failed => Poll::Ready(Err(Error::AlreadyFailed)),
            Phase::Finished => Poll::Ready(Ok(())),
            Phase::Starting(_) if stopped => Poll::Ready(Ok(())),
            Phase::Running(engine) if stopped => Poll::Ready(engine.stop()),
            Phase::Running(engine) => engine.poll(now, cx),
            Phase::Starting(launch) => {
                ready!(launch.poll_tables(cx))?;
                if let Phase::Starting(launch) = std::mem::replace(phase, Phase::Failed) {
                    *phase = Phase::Running(Box::new(launch.start()?));
                }
                self.poll_phase(phase, now, cx)
            }
        }
    }
}

impl Pollable for Changefeed {
    type Item = ();
    type Error = Error;

    fn poll(&mut self, now: Instant, waker: &Waker) -> Poll<Result<(), Error>> {
        self.poll(now, &mut Context::from_waker(waker))
    }

    fn deadline(&self) -> Option<Instant> {
        self.retry_at()
    }
}

impl fmt::Debug for Changefeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changefeed")
            .field("resolved", &self.resolved())
            .finish_non_exhaustive()
    }
}
