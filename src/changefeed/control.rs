//! What other threads can do with a feed: stop it, and read its metrics.

use std::fmt;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::feed::Source;
use crate::kv::Timestamp;
use crate::sync::{Arc, Mutex};
use crate::wait::Signal;

/// Shared by a feed, its handles and its sink.
#[derive(Debug, Default)]
pub(super) struct Control {
    state: Mutex<State>,
    /// Ends a sink's or a registry's wait for its next attempt.
    pub stopping: Signal,
}

#[derive(Debug, Default)]
struct State {
    stopped: bool,
    waker: Option<Waker>,
    metrics: Metrics,
    in_sink_since: Option<Instant>,
    setback: Option<String>,
}

impl Control {
    pub fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    pub fn is_stopped_or_wake(&self, waker: &Waker) -> bool {
        // A waker is cloned and dropped outside the lock, as both run its owner's code.
        let mut waker = Some(waker.clone());
        let mut state = self.state.lock();
        std::mem::swap(&mut state.waker, &mut waker);
        state.stopped
    }

    pub fn resolved(&self) -> Option<Timestamp> {
        self.state.lock().metrics.resolved
    }

    pub fn record(&self, change: impl FnOnce(&mut Metrics)) {
        change(&mut self.state.lock().metrics);
    }

    pub fn note_retry(&self, cause: &str) {
        let mut state = self.state.lock();
        state.metrics.sink_retries += 1;
        state.setback = Some(cause.to_owned());
    }

    /// Times calls of the sink. The time shows while they last, so a sink that hangs is seen.
    pub fn in_sink<T>(&self, calls: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        self.state.lock().in_sink_since = Some(began);
        let outcome = calls();
        let mut state = self.state.lock();
        state.in_sink_since = None;
        state.metrics.sink_time += began.elapsed();
        outcome
    }
}

/// Ends a [`Changefeed`](super::Changefeed) from any thread.
#[derive(Clone, Debug)]
pub struct StopHandle(pub(super) Arc<Control>);

impl StopHandle {
    /// Makes the feed flush its sink, save its progress and return `Ok`. It does not wait for that.
    ///
    /// A built-in sink or registry that is down gets a few seconds more, and then fails the feed.
    pub fn stop(&self) {
        let mut state = self.0.state.lock();
        state.stopped = true;
        let waker = state.waker.take();
        drop(state);
        self.0.stopping.raise();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

/// Reads a [`Changefeed`](super::Changefeed)'s metrics from any thread, also after it has ended.
#[derive(Clone)]
pub struct Monitor {
    pub(super) control: Arc<Control>,
    pub(super) source: Arc<dyn Source>,
    pub(super) start: Timestamp,
}

impl Monitor {
    /// The figures since the feed was built.
    pub fn metrics(&self) -> Metrics {
        let now = self.source.now();
        let state = self.control.state.lock();
        let mut metrics = state.metrics;
        let reached = metrics.resolved.unwrap_or(self.start);
        metrics.lag = Duration::from_nanos(now.wall.saturating_sub(reached.wall));
        metrics.sink_time += state
            .in_sink_since
            .map_or(Duration::ZERO, |it| it.elapsed());
        metrics
    }

    /// Why the sink or the schema registry last had to try again, if either ever has.
    pub fn last_setback(&self) -> Option<String> {
        self.control.state.lock().setback.clone()
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.metrics()).finish()
    }
}

/// What a feed has done. It comes from [`Monitor::metrics`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// As [`Changefeed::resolved`](super::Changefeed::resolved).
    pub resolved: Option<Timestamp>,
    /// How far `resolved`, or before that the feed's start, is behind the source's clock.
    pub lag: Duration,
    /// Rows that the sink has taken, repeats included.
    pub rows: u64,
    /// The bytes of their keys and values.
    pub bytes: u64,
    /// Failures of the source that were retried.
    pub source_retries: u64,
    /// Failures that the sink has [retried](super::SinkContext::note_retry), or the schema registry.
    pub sink_retries: u64,
    /// Time spent in the sink's methods, including a call that has not returned yet.
    pub sink_time: Duration,
    /// Flushes of the sink.
    pub flushes: u64,
    /// Saves of progress.
    pub saves: u64,
}
