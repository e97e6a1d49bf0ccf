//! The scheduler. It knows nothing of keys or timestamps.
//!
//! The core, in which each folder uses only those above it:
//!
//! | Folder | Job |
//! |---|---|
//! | `table` | What a processor is: the state word, slots, the registry |
//! | `broadcast` | Epochs, sweeps and visits |
//! | `group` | Shares and virtual time |
//! | `queue` | Who is ready, and who is told |
//! | `time` | Timers and ticks, a wheel for each shard |
//!
//! `Shared` holds those, and `Handle` is the way in. Through them work:
//!
//! | Folder | Job |
//! |---|---|
//! | `request`, `blocking`, `mailbox` | Closures on a processor's state, blocking jobs, and messages |
//! | `observe` | Metrics, profiles, recordings, the listing and stalls |
//! | `affinity` | Keeping a thread on its CPU, or moving it off a crowded one |
//! | `worker` | Choosing the next processor and running it |
//! | `pool` | Driving the workers, on threads or step by step |

mod affinity;
mod attachments;
mod bits;
mod blocking;
pub(crate) mod broadcast;
pub(crate) mod clock;
mod config;
mod context;
mod count;
mod error;
mod events;
mod future;
mod group;
mod handle;
mod id;
mod join;
pub(crate) mod lock;
pub mod mailbox;
pub(crate) mod observe;
pub(crate) mod pool;
mod processor;
pub(crate) mod queue;
pub(crate) mod raw;
mod report;
pub(crate) mod request;
mod reservation;
mod role;
mod shared;
mod stopwatch;
pub(crate) mod table;
mod time;
pub(crate) mod worker;

pub use affinity::unpinned;
pub use blocking::Cancellation;
pub use context::Context;
pub use error::{BuildError, Error, ShutdownError};
pub use events::Events;
pub use group::{Group, GroupOptions};
pub use handle::Handle;
pub use id::ProcessorId;
pub use observe::{Callback, ProcessorInfo, ProcessorState, Profile, ProfileEntry, Recording};
#[cfg(feature = "metrics")]
pub use observe::{GroupMetrics, Latencies, Metrics, WorkerMetrics};
pub use pool::{Builder, Pinning, Scheduler, Stepper, ThreadKind};
pub use processor::{Processor, ProcessorOptions};
pub use report::Report;
pub use request::Reply;
pub use reservation::Reservation;
#[cfg_attr(not(feature = "rangefeed"), allow(unused_imports))]
pub(crate) use role::is_worker_thread;
pub use time::Timer;
pub use worker::WorkerState;
