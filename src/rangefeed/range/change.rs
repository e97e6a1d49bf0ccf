//! An [`Op`] in the form in which it is queued.
//!
//! The compiler moves up to 128 bytes in registers. An `Op` is larger, so each move of one is a
//! call of `memcpy` that stalls on the stores before it.

use crate::kv::{Bytes, Intent, Op, RangeDeletion, Timestamp, TxnId, Value};
use crate::rangefeed::memory::{ENTRY_OVERHEAD, span_charge, value_charge};

pub(crate) enum Change {
    Write(Write),
    DeleteRange(RangeDeletion),
    WriteIntent(Intent),
    UpdateIntent(TxnId, Timestamp),
    AbortIntent(TxnId),
    AbortTxn(TxnId),
}

/// A committed version. Its fields are flat, so that no padding is left between them.
pub(crate) struct Write {
    pub key: Bytes,
    pub value: Option<Bytes>,
    pub previous: Option<Bytes>,
    pub value_omitted: bool,
    pub previous_omitted: bool,
    wall: u64,
    logical: u32,
    was_intent: bool,
    txn: TxnId,
}

impl Write {
    #[inline(always)]
    fn new(
        txn: Option<TxnId>,
        key: Bytes,
        timestamp: Timestamp,
        value: Value,
        previous: Value,
    ) -> Self {
        let split = |value| match value {
            Value::Present(bytes) => (Some(bytes), false),
            Value::Absent => (None, false),
            Value::Omitted => (None, true),
        };
        let ((value, value_omitted), (previous, previous_omitted)) =
            (split(value), split(previous));
        Self {
            key,
            value,
            previous,
            value_omitted,
            previous_omitted,
            wall: timestamp.wall,
            logical: timestamp.logical,
            was_intent: txn.is_some(),
            txn: txn.unwrap_or(TxnId::new(0)),
        }
    }

    #[inline]
    pub(crate) fn timestamp(&self) -> Timestamp {
        Timestamp::new(self.wall, self.logical)
    }

    /// The transaction whose intent this was, if any.
    #[inline]
    pub(crate) fn txn(&self) -> Option<TxnId> {
        self.was_intent.then_some(self.txn)
    }
}

impl From<Op> for Change {
    #[inline(always)]
    fn from(op: Op) -> Self {
        match op {
            Op::WriteValue {
                key,
                timestamp,
                value,
                previous,
            } => Self::Write(Write::new(None, key, timestamp, value, previous)),
            Op::CommitIntent {
                txn,
                key,
                timestamp,
                value,
                previous,
            } => Self::Write(Write::new(Some(txn), key, timestamp, value, previous)),
            Op::DeleteRange { span, timestamp } => {
                Self::DeleteRange(RangeDeletion { span, timestamp })
            }
            Op::WriteIntent(intent) => Self::WriteIntent(intent),
            Op::UpdateIntent { txn, timestamp } => Self::UpdateIntent(txn, timestamp),
            Op::AbortIntent { txn } => Self::AbortIntent(txn),
            Op::AbortTxn { txn } => Self::AbortTxn(txn),
        }
    }
}

impl Change {
    /// What it costs in the memory budget.
    #[inline]
    pub(crate) fn charge(&self) -> usize {
        match self {
            Self::Write(write) => value_charge(&write.key, &write.value, &write.previous),
            Self::DeleteRange(deletion) => span_charge(&deletion.span),
            Self::WriteIntent(intent) => ENTRY_OVERHEAD + intent.txn.anchor.len(),
            Self::UpdateIntent(..) | Self::AbortIntent(_) | Self::AbortTxn(_) => ENTRY_OVERHEAD,
        }
    }
}
