//! Change streams over one range's MVCC log, with checkpoints.
//!
//! A store has one [`Hub`]. For each watched range it starts a [`Rangefeed`], feeds it the range's
//! ops and closed timestamps, and registers subscribers. Each gets a [`Subscription`]: catch-up
//! events, one checkpoint, live events and one terminal [`Error`]. A checkpoint promises that every
//! change at or below it has been delivered. `docs/rangefeed.md` lists the guarantees and the
//! host's duties.
//!
//! ```
//! use turnwheel::Scheduler;
//! use turnwheel::kv::{Bytes, NoTransactions, Op, Span, SystemClock, Timestamp, Value};
//! use turnwheel::rangefeed::{Event, Hub, Registration};
//!
//! let scheduler = Scheduler::builder().workers(1).build()?;
//! let hub = Hub::builder().build(&scheduler.handle(), SystemClock)?;
//!
//! let span = Span::new("a", "z")?;
//! let mut feed = hub
//!     .range(span.clone(), Timestamp::ZERO)
//!     .start(NoTransactions, NoTransactions)?;
//! let mut subscription = feed.register(Registration::new(span))?;
//!
//! feed.ingest([Op::WriteValue {
//!     key: Bytes::from("k"),
//!     timestamp: Timestamp::from_wall(5),
//!     value: Value::Present(Bytes::from("v")),
//!     previous: Value::Absent,
//! }])?;
//!
//! assert!(matches!(subscription.recv()?, Event::Checkpoint { .. }));
//! assert!(matches!(subscription.recv()?, Event::Value { key, .. } if key == "k"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Each module imports only from those above it in this table.
//
//   error, event, filter, reader,   plain types
//   report, contain
//   background                      timers, and jobs off the workers
//   memory                          charges, the byte pool, eviction
//   catch_up                        scans and their permits
//   outbox                          what waits for one subscriber
//   store                           what all ranges share
//   range                           one range's FIFO, budget and registrations
//   subscriber, processor           the two that read from a range
//   host                            `Hub` and `Rangefeed`
//
// An op travels: `host` -> the range's inbox -> `processor` -> an outbox for each registration ->
// `subscriber`.
//
// Locks nest in three ways only: a range's inbox, then its pool; an outbox, then a set's ready
// list or a reader; the ticker, then the scheduler's own.
// Wakers, payloads and host objects are woken or dropped after the guards.

mod background;
mod catch_up;
mod contain;
mod error;
mod event;
mod filter;
mod host;
pub(crate) mod memory;
pub(crate) mod outbox;
mod processor;
pub(crate) mod range;
mod reader;
mod report;
mod store;
mod subscriber;
#[cfg(all(test, not(turnwheel_loom)))]
mod tests;

pub use catch_up::{CatchUpPermit, PermitRequest};
pub use error::{Error, Recovery, Violation};
pub use event::Event;
pub use filter::Filter;
pub use host::{Hub, HubBuilder, RangeBuilder, Rangefeed, Registration};
pub use processor::Status;
pub use range::SyncPoint;
pub use reader::Reader;
pub use report::{FeedReport, Report, ScanReport};
pub use subscriber::{Subscription, SubscriptionSet};
