//! Keys, spans, timestamps and logical ops, and the traits that a host implements.
//!
//! The *host* is the storage node that embeds a [rangefeed](crate::rangefeed). Keys and values are
//! [`Bytes`], so a payload is shared and never copied.

mod host;
mod op;
mod span;
mod timestamp;

pub use bytes::Bytes;
pub use host::{
    Clock, HostError, IntentScan, NoTransactions, PushAnswer, Pusher, RangeDeletion, Snapshot,
    SystemClock, TxnStatus, Version,
};
pub use op::{Intent, Isolation, Op, Sst, TxnId, TxnMeta, Value};
pub use span::{InvalidSpan, Span};
pub use timestamp::{ParseTimestampError, Timestamp};
