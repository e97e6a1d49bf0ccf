//! What an operator can see.
//!
//! | File | Holds |
//! |---|---|
//! | `status`, `timed` | What a worker shows of itself, and the runs that it times |
//! | `samples`, `latencies`, `metrics`, `prometheus` | From one sample to a page of metrics |
//! | `tap`, `profile`, `recording`, `span` | Every run, for a while |
//! | `listing` | The processors at one moment |
//! | `stalls`, `callbacks` | User code that is stuck, in a run or outside one |

mod callbacks;
#[cfg(feature = "metrics")]
mod latencies;
mod listing;
#[cfg(feature = "metrics")]
mod metrics;
mod profile;
#[cfg(feature = "metrics")]
mod prometheus;
mod recording;
#[cfg(feature = "metrics")]
mod samples;
#[cfg(feature = "tracing")]
mod span;
mod stalls;
mod status;
mod tap;
mod timed;

pub use self::callbacks::Callback;
pub(crate) use self::callbacks::{Callbacks, WatchedThread};
pub(crate) use self::listing::list_processors;
pub use self::listing::{ProcessorInfo, ProcessorState};
pub use self::profile::{Profile, ProfileEntry};
pub use self::recording::Recording;
pub(crate) use self::stalls::watch_for_stalls;
pub(crate) use self::status::Status;
pub(crate) use self::timed::time_run;
#[cfg(feature = "metrics")]
pub use self::{
    latencies::Latencies,
    metrics::{GroupMetrics, Metrics, WorkerMetrics},
};
