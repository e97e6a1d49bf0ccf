//! All that the store's lock guards. Each write is applied and fed to its rangefeed in one call, so
//! a snapshot taken under the lock ends exactly where the live ops begin.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::clock::HybridClock;
use super::mvcc::{Mvcc, Provisional};
use super::ranges::Ranges;
use super::snapshot::rest_of;
use super::{Batch, Error, MemStore, Page, Row, Stats, sst};
use crate::kv::{Bytes, Intent, Isolation, Op, Span, Timestamp, TxnId, TxnMeta, Value};
use crate::rangefeed::{self, Filter};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Pending,
    Committed,
    Aborted,
}

/// A transaction that is pending or still has intents.
pub(super) struct Record {
    pub(super) phase: Phase,
    /// It commits here. This is never below the timestamp of one of its intents.
    pub(super) timestamp: Timestamp,
    pub(super) keys: BTreeSet<Bytes>,
    /// The leaseholder has resolved the intents and deleted the record, and this replica lags.
    pub(super) lagging: bool,
    began: Timestamp,
    anchor: Option<Bytes>,
}

pub(super) struct State {
    pub(super) data: Mvcc,
    pub(super) ranges: Ranges,
    pub(super) txns: BTreeMap<TxnId, Record>,
    pub(super) closed: Timestamp,
    pub(super) stats: Stats,
    /// The spans that have been cleared since the GC threshold, and when.
    rewrites: Vec<(Span, Timestamp)>,
    /// New values and intents go above this: it is closed, collected or has been read at.
    floor: Timestamp,
    last_txn: u128,
    clock: Arc<HybridClock>,
}

/// A write's value and previous value, as far as a subscriber needs them.
fn reported(
    filter: &Filter,
    data: &Mvcc,
    stats: &mut Stats,
    (key, value): (&[u8], &Option<Bytes>),
) -> (Value, Value) {
    if !filter.needs_value(key) {
        return (Value::Omitted, Value::Omitted);
    }
    if !filter.needs_previous(key) {
        return (value.clone().into(), Value::Omitted);
    }
    stats.previous_lookups += 1;
    let previous = data.read(key, Timestamp::MAX).map(|(_, bytes)| bytes);
    (value.clone().into(), previous.into())
}

impl State {
    pub(super) fn new(clock: Arc<HybridClock>) -> Self {
        Self {
            data: Mvcc::default(),
            ranges: Ranges::new(MemStore::keyspace()),
            txns: BTreeMap::new(),
            closed: Timestamp::ZERO,
            stats: Stats::default(),
            rewrites: Vec::new(),
            floor: Timestamp::ZERO,
            last_txn: 0,
            clock,
        }
    }

    pub(super) fn close(&mut self, timestamp: Timestamp) {
        if timestamp > self.closed {
            self.closed = timestamp;
            self.floor = self.floor.max(timestamp);
            for range in self.ranges.all() {
                range.feed(|feed| feed.forward_closed(timestamp));
            }
        }
    }

    pub(super) fn collect_garbage(&mut self, threshold: Timestamp) -> Result<(), Error> {
        self.clock.refuse_future(threshold)?;
        self.floor = self.floor.max(threshold);
        self.data.collect_garbage(threshold);
        self.rewrites.retain(|(_, cleared)| *cleared > threshold);
        Ok(())
    }

    /// Clears the way for a write to `key`, and returns the timestamp that it must be above.
    fn make_way(&mut self, key: &Bytes, writer: Option<TxnId>) -> Result<Timestamp, Error> {
        if !MemStore::keyspace().contains_key(key) {
            return Err(Error::OutsideKeyspace { key: key.clone() });
        }
        let holder = self.data.intent(key).map(|found| found.intent.txn.id);
        if let Some(txn) = holder.filter(|holder| Some(*holder) != writer) {
            if self.txns.get(&txn).map(|record| record.phase) == Some(Phase::Pending) {
                let key = key.clone();
                return Err(Error::WriteConflict { key, txn });
            }
            self.resolve(txn, &Span::point(key.clone()));
        }
        Ok(self.data.last_change(key).max(self.floor))
    }

    fn timestamp_for(&mut self, batch: &Batch) -> Result<Timestamp, Error> {
        let mut floor = self.floor;
        for key in batch.writes.keys() {
            floor = floor.max(self.make_way(key, None)?);
        }
        match batch.timestamp {
            None => Ok(self.clock.tick()),
            Some(timestamp) if timestamp <= floor => Err(Error::WriteTooOld { timestamp, floor }),
            Some(timestamp) => self.clock.admit(timestamp).map(|()| timestamp),
        }
    }

    pub(super) fn write(&mut self, batch: Batch) -> Result<Timestamp, Error> {
        let timestamp = self.timestamp_for(&batch)?;
        self.publish(batch.writes, timestamp, None);
        Ok(timestamp)
    }

    /// Stores committed versions, which ascend by key, and feeds each range one batch.
    fn publish(
        &mut self,
        writes: impl IntoIterator<Item = (Bytes, Option<Bytes>)>,
        timestamp: Timestamp,
        writer: Option<TxnId>,
    ) {
        let (data, stats) = (&mut self.data, &mut self.stats);
        self.ranges.distribute(writes, |range, writes| {
            range.feed(|feed| {
                let op = |(key, value): &(Bytes, Option<Bytes>)| {
                    let (value, previous) = reported(feed.filter(), data, stats, (key, value));
                    let key = key.clone();
                    match writer {
                        None => Op::WriteValue {
                            key,
                            timestamp,
                            value,
                            previous,
                        },
                        Some(txn) => Op::CommitIntent {
                            txn,
                            key,
                            timestamp,
                            value,
                            previous,
                        },
                    }
                };
                let ops: Vec<Op> = writes.iter().map(op).collect();
                feed.ingest(ops)
            });
            for (key, value) in writes {
                data.write(key, timestamp, value);
            }
        });
    }

    pub(super) fn ingest_sst(&mut self, batch: Batch) -> Result<Timestamp, Error> {
        let timestamp = self.timestamp_for(&batch)?;
        self.ranges.distribute(batch.writes, |range, writes| {
            range.feed(|feed| {
                sst::encode(&writes, timestamp).map_or(Ok(()), |sst| feed.ingest_sst(sst))
            });
            for (key, value) in writes {
                self.data.write(key, timestamp, value);
            }
        });
        Ok(timestamp)
    }

    pub(super) fn delete_range(&mut self, span: &Span) -> Result<Timestamp, Error> {
        if !MemStore::keyspace().contains(span) {
            let key = span.end().clone();
            return Err(Error::OutsideKeyspace { key });
        }
        for (key, _) in self.data.clone().intents_in(span) {
            self.make_way(key, None)?;
        }
        let timestamp = self.clock.tick();
        self.data.delete_range(span.clone(), timestamp);
        for range in self.ranges.overlapping(span) {
            let clipped = span.intersect(&range.span);
            range.feed(|feed| feed.ingest(clipped.map(|span| Op::DeleteRange { span, timestamp })));
        }
        Ok(timestamp)
    }

    pub(super) fn clear_range(&mut self, span: &Span) {
        self.resolve_where(span, |_| true);
        for range in self.ranges.overlapping(span) {
            range.feed(|feed| feed.disconnect(span.clone(), rangefeed::Error::HistoryRewritten));
        }
        self.data.clear(span);
        self.rewrites.push((span.clone(), self.clock.tick()));
    }

    pub(super) fn is_rewritten_above(&self, span: &Span, start: Timestamp) -> bool {
        let mut rewrites = self.rewrites.iter();
        rewrites.any(|(rewritten, cleared)| *cleared > start && rewritten.overlaps(span))
    }

    pub(super) fn begin(&mut self) -> TxnId {
        self.last_txn += 1;
        let (id, began) = (TxnId::new(self.last_txn), self.clock.tick());
        let record = Record {
            phase: Phase::Pending,
            timestamp: began,
            keys: BTreeSet::new(),
            lagging: false,
            began,
            anchor: None,
        };
        self.txns.insert(id, record);
        id
    }

    /// Makes a pending transaction commit at or above `to`.
    pub(super) fn push(&mut self, txn: TxnId, to: Timestamp) {
        let record = self.txns.get_mut(&txn);
        if let Some(record) = record.filter(|record| record.phase == Phase::Pending) {
            record.timestamp = record.timestamp.max(to);
            self.clock.observe(to);
        }
    }

    pub(super) fn write_intent(
        &mut self,
        txn: TxnId,
        key: Bytes,
        value: Option<Bytes>,
    ) -> Result<(), Error> {
        let floor = self.make_way(&key, Some(txn))?;
        self.push(txn, floor.next());
        // A `Txn` keeps its record alive.
        let Some(record) = self.txns.get_mut(&txn) else {
            return Ok(());
        };
        let anchor = record.anchor.get_or_insert_with(|| key.clone()).clone();
        let timestamp = record.timestamp;
        let intent = Intent {
            txn: TxnMeta::new(txn, anchor, record.began).with_isolation(Isolation::ReadCommitted),
            timestamp,
        };
        let op = if record.keys.insert(key.clone()) {
            Op::WriteIntent(intent.clone())
        } else {
            Op::UpdateIntent { txn, timestamp }
        };
        self.feed_op(&key, op);
        self.data.put_intent(key, Provisional { intent, value });
        Ok(())
    }

    pub(super) fn undo_write(&mut self, txn: TxnId, key: &[u8]) {
        let record = self.txns.get_mut(&txn);
        if record.is_some_and(|record| record.keys.remove(key)) {
            self.data.take_intent(key);
            self.feed_op(key, Op::AbortIntent { txn });
        }
    }

    fn feed_op(&mut self, key: &[u8], op: Op) {
        if let Some(range) = self.ranges.containing(key) {
            range.feed(|feed| feed.ingest([op]));
        }
    }

    /// Resolves a finished transaction's intents in `span`. Its record goes with the last of them.
    pub(super) fn resolve(&mut self, txn: TxnId, span: &Span) {
        let record = self.txns.get_mut(&txn);
        let Some(record) = record.filter(|record| record.phase != Phase::Pending) else {
            return;
        };
        let keys = record.keys.range::<Bytes, _>(span.start()..span.end());
        let writes: Vec<_> = keys
            .filter_map(|key| Some((key.clone(), self.data.take_intent(key)?.value)))
            .collect();
        for (key, _) in &writes {
            record.keys.remove(key);
        }
        let (phase, timestamp) = (record.phase, record.timestamp);
        if record.keys.is_empty() {
            self.txns.remove(&txn);
        }
        if phase == Phase::Committed {
            self.publish(writes, timestamp, Some(txn));
        } else {
            self.ranges.distribute(writes, |range, writes| {
                range.feed(|feed| feed.ingest(writes.iter().map(|_| Op::AbortIntent { txn })));
            });
        }
    }

    /// Resolves the intents in `span` of the finished transactions that `wanted` picks.
    pub(super) fn resolve_where(&mut self, span: &Span, wanted: impl Fn(&Record) -> bool) {
        let picked = self.txns.iter().filter(|(_, record)| wanted(record));
        for txn in picked.map(|(txn, _)| *txn).collect::<Vec<_>>() {
            self.resolve(txn, span);
        }
    }

    /// The value at `at`, counting an intent whose transaction has committed.
    pub(super) fn visible(&self, key: &[u8], at: Timestamp) -> Option<(Timestamp, Bytes)> {
        if let Some(found) = self.data.intent(key)
            && let Some(record) = self.txns.get(&found.intent.txn.id)
            && record.phase == Phase::Committed
            && record.timestamp <= at
        {
            return Some((record.timestamp, found.value.clone()?));
        }
        self.data.read(key, at)
    }

    pub(super) fn scan(
        &mut self,
        span: &Span,
        at: Timestamp,
        max_bytes: usize,
    ) -> Result<Page, Error> {
        self.clock.refuse_future(at)?;
        let threshold = self.data.gc_threshold();
        if at < threshold {
            let timestamp = at;
            return Err(Error::BelowGcThreshold {
                timestamp,
                threshold,
            });
        }
        // The floor and the pushes below keep every later commit above `at`.
        self.floor = self.floor.max(at);
        let data = self.data.clone();
        let mut committed = data.versions_in(span).map(|(key, _)| key).peekable();
        let mut provisional = data.intents_in(span).map(|(key, _)| key).peekable();
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some(&key) = committed.peek().into_iter().chain(provisional.peek()).min() {
            if bytes >= max_bytes && !rows.is_empty() {
                let rest = rest_of(span, key.clone());
                return Ok(Page { rows, rest });
            }
            committed.next_if_eq(&key);
            provisional.next_if_eq(&key);
            if let Some(found) = data.intent(key) {
                self.push(found.intent.txn.id, at.next());
            }
            if let Some((timestamp, value)) = self.visible(key, at) {
                bytes += key.len() + value.len();
                let key = key.clone();
                rows.push(Row {
                    key,
                    timestamp,
                    value,
                });
            }
        }
        Ok(Page { rows, rest: None })
    }
}
