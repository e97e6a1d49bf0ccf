//! What the tests share: schedulers of every kind, a scripted host and a checking subscriber.

mod host;
mod pool;
mod reader;
mod rig;

pub use host::{Call, Probe, ScriptedSnapshot};
pub use pool::{Pool, on_every_pool, on_threads};
pub use reader::Reader;
pub use rig::Rig;
use turnwheel::kv::{Bytes, Intent, Op, Span, Timestamp, TxnId, TxnMeta, Value, Version};

pub fn ts(wall: u64) -> Timestamp {
    Timestamp::from_wall(wall)
}

pub fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

pub fn span(start: &str, end: &str) -> Span {
    Span::new(bytes(start), bytes(end)).unwrap()
}

/// The span of a [`Rig`]'s range.
pub fn whole() -> Span {
    span("a", "z")
}

pub fn txn(id: u128) -> TxnId {
    TxnId::new(id)
}

pub fn intent(id: u128, timestamp: Timestamp) -> Intent {
    let txn = TxnMeta::new(txn(id), "anchor", timestamp);
    Intent { txn, timestamp }
}

pub fn write_intent(id: u128, wall: u64) -> Op {
    Op::WriteIntent(intent(id, ts(wall)))
}

pub fn write_value(key: &str, timestamp: Timestamp, value: Value, previous: Value) -> Op {
    let key = bytes(key);
    Op::WriteValue {
        key,
        timestamp,
        value,
        previous,
    }
}

pub fn commit_intent(id: u128, key: &str, timestamp: Timestamp) -> Op {
    Op::CommitIntent {
        txn: txn(id),
        key: bytes(key),
        timestamp,
        value: bytes("v").into(),
        previous: Value::Absent,
    }
}

pub fn version(key: &str, wall: u64, value: Option<&str>) -> Version {
    Version {
        key: bytes(key),
        timestamp: ts(wall),
        value: value.map(bytes),
        provisional: false,
    }
}

pub const NOTHING: [&str; 0] = [];
