//! The resolved timestamp: the closed timestamp, held back by the oldest unresolved intent.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use crate::kv::{Intent, Timestamp, TxnId, TxnMeta};
use crate::rangefeed::error::Violation;
use crate::rangefeed::outbox::Resolved;
use crate::rangefeed::range::Change;

#[derive(Default)]
pub(crate) struct Tracker {
    initialised: bool,
    closed: Timestamp,
    resolved: Timestamp,
    txns: BTreeMap<TxnId, Txn>,
    by_age: BTreeSet<(Timestamp, TxnId)>,
}

struct Txn {
    /// The highest seen: all of a transaction's intents commit at or above it.
    timestamp: Timestamp,
    /// Never zero. Negative while an intent's removal is ahead of the initial scan.
    intents: i64,
    /// Present exactly when `intents` is positive.
    meta: Option<TxnMeta>,
}

/// The new resolved timestamp, if a step raised it.
pub(crate) type Advance = Result<Option<Timestamp>, Violation>;

impl Tracker {
    pub(crate) fn new(closed: Timestamp) -> Self {
        Self {
            closed,
            ..Self::default()
        }
    }

    pub(crate) fn is_initialised(&self) -> bool {
        self.initialised
    }

    pub(crate) fn closed(&self) -> Timestamp {
        self.closed
    }

    pub(crate) fn resolved(&self) -> Timestamp {
        self.resolved
    }

    /// What the streams are told.
    pub(crate) fn published(&self) -> Resolved {
        let reach = match self.initialised {
            true => Timestamp::from_wall(self.closed.wall),
            false => Timestamp::MAX,
        };
        Resolved {
            timestamp: self.resolved,
            reach,
        }
    }

    pub(crate) fn transactions(&self) -> usize {
        self.txns.len()
    }

    /// The initial scan has reported every intent.
    pub(crate) fn initialise(&mut self) -> Advance {
        if let Some((&txn, _)) = self.txns.iter().find(|(_, txn)| txn.intents < 0) {
            return Err(Violation::MissedIntent { txn });
        }
        self.initialised = true;
        self.recompute()
    }

    pub(crate) fn forward_closed(&mut self, closed: Timestamp) -> Advance {
        self.closed = self.closed.max(closed);
        self.recompute()
    }

    #[inline]
    pub(crate) fn check_write(&self, timestamp: Timestamp) -> Result<(), Violation> {
        let resolved = self.resolved;
        if timestamp > resolved {
            Ok(())
        } else {
            Err(Violation::NotAboveResolved {
                timestamp,
                resolved,
            })
        }
    }

    #[inline]
    pub(crate) fn apply_write(&mut self, timestamp: Timestamp, txn: Option<TxnId>) -> Advance {
        self.check_write(timestamp)?;
        let Some(txn) = txn else { return Ok(None) };
        self.count(txn, -1, timestamp, None);
        self.recompute()
    }

    pub(crate) fn apply(&mut self, change: &Change) -> Advance {
        match *change {
            Change::Write(ref write) => return self.apply_write(write.timestamp(), write.txn()),
            Change::DeleteRange(ref deletion) => self.check_write(deletion.timestamp)?,
            Change::WriteIntent(Intent { ref txn, timestamp }) => {
                self.check_write(timestamp)?;
                self.count(txn.id, 1, timestamp, Some(txn));
            }
            Change::UpdateIntent(txn, timestamp) => self.count(txn, 0, timestamp, None),
            Change::AbortIntent(txn) => self.count(txn, -1, Timestamp::ZERO, None),
            // Before init the scan may still report its intents, and the counts must stay exact.
            Change::AbortTxn(txn) => {
                if self.initialised
                    && let Some(removed) = self.txns.remove(&txn)
                {
                    self.by_age.remove(&(removed.timestamp, txn));
                }
            }
        }
        self.recompute()
    }

    /// The transactions strictly below `limit`, oldest first.
    pub(crate) fn older_than(&self, limit: Timestamp) -> Vec<Intent> {
        let old = self.by_age.iter().take_while(|(at, _)| *at < limit);
        old.filter_map(|&(timestamp, id)| {
            let txn = self.txns.get(&id)?.meta.clone()?;
            Some(Intent { txn, timestamp })
        })
        .collect()
    }

    /// An emptied B-tree keeps its root node.
    pub(crate) fn shrink(&mut self) {
        if self.txns.is_empty() {
            self.txns = BTreeMap::new();
            self.by_age = BTreeSet::new();
        }
    }

    /// Adds `change` to a transaction's intents and raises its timestamp.
    fn count(&mut self, id: TxnId, change: i64, timestamp: Timestamp, meta: Option<&TxnMeta>) {
        match self.txns.entry(id) {
            Entry::Occupied(mut entry) => {
                let txn = entry.get_mut();
                txn.intents += change;
                if txn.intents == 0 {
                    self.by_age.remove(&(entry.remove().timestamp, id));
                } else if timestamp > txn.timestamp {
                    self.by_age.remove(&(txn.timestamp, id));
                    self.by_age.insert((timestamp, id));
                    txn.timestamp = timestamp;
                }
            }
            Entry::Vacant(entry) if change > 0 || (change < 0 && !self.initialised) => {
                self.by_age.insert((timestamp, id));
                entry.insert(Txn {
                    timestamp,
                    intents: change,
                    meta: meta.cloned(),
                });
            }
            Entry::Vacant(_) => {}
        }
    }

    /// The result depends on the closed timestamp and the oldest transaction alone. If either were
    /// behind the published timestamp, the result would be lower, so one check covers all three.
    fn recompute(&mut self) -> Advance {
        if !self.initialised {
            return Ok(None);
        }
        let oldest = self.by_age.first();
        let limit = oldest.map_or(self.closed, |(at, _)| at.prev().min(self.closed));
        // Without the logical part, no writer is pushed to a maximal logical value.
        let (from, to) = (self.resolved, Timestamp::from_wall(limit.wall));
        if to < from {
            return Err(Violation::ResolvedRegressed { from, to });
        }
        self.resolved = to;
        Ok((to > from).then_some(to))
    }
}
