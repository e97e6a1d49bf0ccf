//! What an operator can see.

#[cfg(feature = "metrics")]
mod metrics;
mod stalls;
mod status;

#[cfg(feature = "metrics")]
pub use self::metrics::{Latencies, Metrics, WorkerMetrics};
pub(crate) use self::stalls::StallWatch;
pub(crate) use self::status::Status;
