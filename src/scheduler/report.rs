//! Telling the embedder about panics and stalls, and containing the panics.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::ProcessorId;
use super::observe::{Callback, Callbacks};

/// Something that an operator should hear of. See [`Builder::on_report`](crate::Builder::on_report).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Report {
    /// User code panicked. A panic in a run, a request or a `Drop` has retired the processor.
    #[non_exhaustive]
    Panic {
        /// The processor, or the job's owner. `None` for a [`WorkerState`](crate::WorkerState), a thread's hook
        /// or a `tracing` subscriber.
        id: Option<ProcessorId>,
        /// The processor's name, if it has one.
        name: Option<Arc<str>>,
        /// The panic's message.
        message: String,
    },
    /// A run has passed [`Builder::stall_threshold`](crate::Builder::stall_threshold) and is
    /// still going. Each run is reported once.
    #[non_exhaustive]
    Stall {
        /// The processor.
        id: ProcessorId,
        /// Its name, if it has one.
        name: Option<Arc<str>>,
        /// The worker that it holds.
        worker: usize,
        /// The run has lasted at least this long.
        elapsed: Duration,
        /// How many earlier runs are in the worker's open batch. Their
        /// [`end_batch`](crate::WorkerState::end_batch) waits for this run.
        waiting_batch: u32,
    },
    /// Code outside any run or job has passed
    /// [`Builder::stall_threshold`](crate::Builder::stall_threshold). Each call is reported once.
    CallbackStalled(Callback),
    /// Blocking jobs have held all of the lane's threads, or all that the waiting jobs may use, for
    /// [`Builder::stall_threshold`](crate::Builder::stall_threshold). It comes once until another job starts.
    #[non_exhaustive]
    LaneStalled {
        /// The owner of each running job, oldest first.
        owners: Vec<ProcessorId>,
        /// How many jobs wait behind them.
        waiting: usize,
        /// Each of them has lasted at least this long.
        elapsed: Duration,
    },
    /// The OS refused [`Pinning::Auto`](crate::Pinning::Auto), so this worker runs unpinned.
    #[non_exhaustive]
    PinningRefused {
        /// The worker.
        worker: usize,
        /// The CPU that it asked for.
        cpu: usize,
    },
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = |id: &ProcessorId, name: &Option<Arc<str>>| match name {
            Some(name) => format!("processor {id} ({name})"),
            None => format!("processor {id}"),
        };
        match self {
            Self::Panic {
                id: Some(id),
                name,
                message,
            } => {
                write!(f, "{} panicked: {message}", subject(id, name))
            }
            Self::Panic { message, .. } => {
                write!(
                    f,
                    "a hook, a subscriber or a worker's state panicked: {message}"
                )
            }
            Self::Stall {
                id,
                name,
                worker,
                elapsed,
                waiting_batch,
            } => {
                let culprit = subject(id, name);
                write!(f, "{culprit} has held worker {worker} for {elapsed:?}")?;
                match waiting_batch {
                    0 => Ok(()),
                    runs => write!(f, "; its open batch waits for end_batch (runs: {runs})"),
                }
            }
            Self::CallbackStalled(callback) => callback.fmt(f),
            Self::LaneStalled {
                owners,
                waiting,
                elapsed,
            } => write!(
                f,
                "jobs of {owners:?} have held the blocking lane for {elapsed:?}; {waiting} wait"
            ),
            Self::PinningRefused { worker, cpu } => {
                write!(f, "worker {worker} runs unpinned: the OS refused CPU {cpu}")
            }
        }
    }
}

pub(crate) type Payload = Box<dyn Any + Send>;
pub(crate) type Listener = Arc<dyn Fn(Report) + Send + Sync>;

/// Runs user code. Whatever a panic leaves half done is retired by the caller.
#[inline]
pub(crate) fn contain<R>(user_code: impl FnOnce() -> R) -> Result<R, Payload> {
    catch_unwind(AssertUnwindSafe(user_code))
}

pub(crate) struct Reporter {
    listener: Option<Listener>,
    abort_on_panic: bool,
    pub(crate) callbacks: Arc<Callbacks>,
    pub(crate) panics: AtomicU64,
    pub(crate) stalls: AtomicU64,
}

impl Reporter {
    pub(crate) fn new(
        listener: Option<Listener>,
        abort_on_panic: bool,
        callbacks: Callbacks,
    ) -> Self {
        Self {
            listener,
            abort_on_panic,
            callbacks: Arc::new(callbacks),
            panics: AtomicU64::new(0),
            stalls: AtomicU64::new(0),
        }
    }

    pub(crate) fn send(&self, report: Report) {
        let counter = match report {
            Report::Panic { .. } => Some(&self.panics),
            Report::Stall { .. } | Report::CallbackStalled(_) | Report::LaneStalled { .. } => {
                Some(&self.stalls)
            }
            Report::PinningRefused { .. } => None,
        };
        if let Some(counter) = counter {
            counter.fetch_add(1, Ordering::Relaxed);
        }
        #[cfg(feature = "tracing")]
        self.tell("the tracing subscriber", || {
            tracing::warn!(target: "turnwheel", "{report}");
        });
        if let Some(listener) = &self.listener {
            self.tell("the on_report listener", || listener(report));
        }
    }

    fn tell(&self, whom: &'static str, user_code: impl FnOnce()) {
        self.callbacks.watch(whom, || {
            if let Err(payload) = contain(user_code) {
                self.dispose(payload);
            }
        });
    }

    /// Runs user code that belongs to no processor, and reports a panic.
    pub(crate) fn shield(&self, user_code: impl FnOnce()) {
        if let Err(payload) = contain(user_code) {
            self.panicked(None, None, payload);
        }
    }

    #[cold]
    pub(crate) fn panicked(
        &self,
        id: Option<ProcessorId>,
        name: Option<Arc<str>>,
        payload: Payload,
    ) {
        let literal = payload.downcast_ref::<&str>().copied();
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = literal.or(formatted).unwrap_or("(not a string)").to_owned();
        self.send(Report::Panic { id, name, message });
        self.dispose(payload);
    }

    fn dispose(&self, payload: Payload) {
        if self.abort_on_panic {
            std::process::abort();
        }
        // A payload's `Drop` may panic with another such payload, without end.
        if let Err(next) = contain(|| drop(payload)) {
            std::mem::forget(next);
        }
    }
}
