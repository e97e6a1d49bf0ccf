//! The scheduler. It knows nothing of keys or timestamps.
//!
//! | Folder | Job |
//! |---|---|
//! | `ready` | Which processors are ready: state words, queues, broadcasts, sleep |
//! | `mailbox` | Bounded queues tied to a flag |
//! | `services` | Requests, timers, ticks and blocking jobs, behind mutexes |
//! | `worker` | Choosing the next processor and running it |
//! | `pool` | Driving the workers, on threads or step by step |

pub(crate) mod clock;
mod config;
mod context;
mod error;
mod events;
mod future;
mod handle;
mod id;
pub mod mailbox;
#[cfg(feature = "metrics")]
mod metrics;
mod pool;
mod processor;
pub(crate) mod ready;
mod report;
mod reservation;
mod role;
pub(crate) mod services;
mod shared;
pub(crate) mod worker;

pub use context::Context;
pub use error::{BuildError, Error, ShutdownError};
pub use events::Events;
pub use handle::Handle;
pub use id::ProcessorId;
#[cfg(feature = "metrics")]
pub use metrics::{Latencies, Metrics, WorkerMetrics};
pub use pool::{Builder, Pinning, Scheduler, Stepper};
pub use processor::{Processor, ProcessorOptions};
pub use report::Report;
pub use reservation::Reservation;
pub use role::is_worker_thread;
pub use services::{Cancellation, Reply, Timer};
pub use worker::WorkerState;
