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

// An op travels: `source` (the host's end) -> `admission` -> `range` (the FIFO) -> `processor` ->
// `fanout` -> `outbox` (one for each registration) -> `subscription` or `set`.
//
// Locks nest in three ways only: a range's inbox, then its pool; an outbox, then a set's ready
// list; the ticker, then the scheduler's own.
// Wakers, payloads and host objects are woken or dropped after the guards.

mod admission;
mod catch_up;
mod change;
mod config;
mod entry;
mod error;
mod event;
mod eviction;
mod fanout;
mod filter;
mod hub;
mod index;
mod item;
mod jobs;
mod member;
mod outbox;
mod pacing;
mod permit;
mod pool;
mod processor;
mod range;
mod resolved;
mod roster;
mod set;
mod source;
mod subscription;
mod sync_point;
#[cfg(test)]
mod tests;
mod ticker;
mod wait;

pub use config::HubBuilder;
pub use error::{Error, Recovery, Violation};
pub use event::Event;
pub use filter::Filter;
pub use hub::{Hub, RangeBuilder};
pub use permit::{CatchUpPermit, PermitRequest};
pub use processor::Status;
pub use set::SubscriptionSet;
pub use source::{Rangefeed, Registration};
pub use subscription::Subscription;
pub use sync_point::SyncPoint;
