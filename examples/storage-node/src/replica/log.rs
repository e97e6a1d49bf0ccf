//! A range's Raft log, as the `raft` crate sees it. No call here touches the disk.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;

use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use crate::storage::{Applied, RangeState, encode, entry_size};

/// Applied entries that a lagging follower needs, and that only the disk has.
pub(super) struct Fetch {
    pub indexes: Range<u64>,
    pub context: GetEntriesContext,
}

pub(crate) struct Log {
    nodes: u64,
    /// What the disk holds, or will once its queue is written.
    pub(super) state: RangeState,
    /// The first index and the term of each run of entries, from `state.truncated_index` on.
    terms: Vec<(u64, u64)>,
    /// The entries above `state.applied.index`.
    unapplied: VecDeque<Entry>,
    unapplied_bytes: usize,
    pub(super) wanted: Cell<Option<Fetch>>,
    pub(super) fetched: RefCell<Vec<Entry>>,
}

impl Log {
    pub fn new(nodes: u64, state: RangeState) -> Self {
        Self {
            nodes,
            terms: vec![(state.truncated_index, state.truncated_term)],
            state,
            unapplied: VecDeque::new(),
            unapplied_bytes: 0,
            wanted: Cell::default(),
            fetched: RefCell::default(),
        }
    }

    pub fn applied(&self) -> Applied {
        self.state.applied
    }

    /// Adds an entry, in place of any at or above its index.
    pub fn append(&mut self, entry: Entry) {
        while self.terms.pop_if(|run| run.0 >= entry.index).is_some() {}
        if self.terms.last().is_none_or(|run| run.1 != entry.term) {
            self.terms.push((entry.index, entry.term));
        }
        // Applied entries come this way only when the log is loaded.
        if entry.index > self.state.applied.index {
            let kept = (entry.index - self.state.applied.index - 1) as usize;
            self.forget_unapplied(kept..self.unapplied.len());
            self.unapplied_bytes += entry_size(&entry);
            self.unapplied.push_back(entry);
        }
    }

    pub(super) fn applied_to(&mut self, index: u64) {
        self.forget_unapplied(0..(index - self.state.applied.index) as usize);
        self.state.applied.index = index;
        self.state.applied.term = self.terms[self.run_of(index)].1;
    }

    /// Replaces the whole log with a snapshot, and returns the indexes to delete from the disk.
    pub(super) fn restore(&mut self, applied: Applied) -> Range<u64> {
        let stored = self.state.truncated_index + 1..self.last() + 1;
        let state = RangeState {
            applied,
            truncated_index: applied.index,
            truncated_term: applied.term,
            ..self.state
        };
        *self = Self::new(self.nodes, state);
        stored
    }

    /// A snapshot as Raft knows it. The versions travel apart: see `snapshot.rs`.
    pub(super) fn snapshot_at(&self, applied: Applied) -> Snapshot {
        let mut snapshot = Snapshot {
            data: encode(&applied).into(),
            ..Snapshot::default()
        };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (applied.index, applied.term);
        metadata.set_conf_state(self.members());
        snapshot
    }

    fn members(&self) -> ConfState {
        ConfState::from((1..=self.nodes, []))
    }

    /// The entries that the disk holds.
    pub(super) fn stored_entries(&self) -> usize {
        (self.last() - self.state.truncated_index) as usize
    }

    /// Drops the entries up to `index`, and returns the indexes to delete from the disk.
    pub(super) fn truncate_to(&mut self, index: u64) -> Range<u64> {
        let first = self.state.truncated_index + 1;
        if index >= first {
            self.terms.drain(..self.run_of(index));
            self.state.truncated_index = index;
            self.state.truncated_term = self.terms[0].1;
        }
        first..index + 1
    }

    pub(super) fn last(&self) -> u64 {
        self.state.applied.index + self.unapplied.len() as u64
    }

    pub(super) fn unapplied_bytes(&self) -> usize {
        self.unapplied_bytes
    }

    pub(super) fn release_memory(&mut self) {
        self.unapplied.shrink_to_fit();
    }

    fn forget_unapplied(&mut self, positions: Range<usize>) {
        for entry in self.unapplied.drain(positions) {
            self.unapplied_bytes -= entry_size(&entry);
        }
    }

    fn run_of(&self, index: u64) -> usize {
        self.terms.partition_point(|run| run.0 <= index) - 1
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let hard_state = HardState {
            term: self.state.term,
            vote: self.state.vote,
            // The leader will say again what else is committed.
            commit: self.state.applied.index,
            ..HardState::default()
        };
        Ok(RaftState::new(hard_state, self.members()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.state.truncated_index {
            return Err(StorageError::Compacted.into());
        }
        let first_unapplied = self.state.applied.index + 1;
        if low >= first_unapplied {
            let positions = (low - first_unapplied) as usize..(high - first_unapplied) as usize;
            let mut room = max_size.into().unwrap_or(u64::MAX);
            let mut entries = Vec::new();
            for entry in self.unapplied.range(positions) {
                entries.push(entry.clone());
                room = room.saturating_sub(entry_size(entry) as u64);
                if room == 0 {
                    break;
                }
            }
            return Ok(entries);
        }
        let fetched = self.fetched.take();
        if fetched.first().is_some_and(|entry| entry.index == low) {
            return Ok(fetched);
        }
        // Raft asks for applied entries only to send them, and that can wait.
        let indexes = low..high.min(first_unapplied);
        self.wanted.set(Some(Fetch { indexes, context }));
        Err(StorageError::LogTemporarilyUnavailable.into())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index < self.state.truncated_index {
            Err(StorageError::Compacted.into())
        } else if index > self.last() {
            Err(StorageError::Unavailable.into())
        } else {
            Ok(self.terms[self.run_of(index)].1)
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.state.truncated_index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _index: u64, _to: u64) -> raft::Result<Snapshot> {
        Ok(self.snapshot_at(self.state.applied))
    }
}

#[cfg(test)]
mod tests {
    use raft::Storage;

    use super::*;

    fn log_with_terms(terms: &[u64]) -> Log {
        let mut log = Log::new(3, RangeState::default());
        for (index, &term) in (1..).zip(terms) {
            log.append(entry(index, term));
        }
        log
    }

    fn entry(index: u64, term: u64) -> Entry {
        Entry {
            index,
            term,
            ..Entry::default()
        }
    }

    #[test]
    fn a_conflicting_entry_replaces_the_tail() {
        let mut log = log_with_terms(&[1, 1, 2, 3]);
        log.append(entry(2, 4));
        assert_eq!((log.term(1), log.term(2)), (Ok(1), Ok(4)));
        assert_eq!(log.last(), 2);
        assert_eq!(log.unapplied_bytes(), 2 * entry_size(&entry(1, 1)));
    }

    #[test]
    fn truncation_keeps_the_term_of_the_last_dropped_entry() {
        let mut log = log_with_terms(&[1, 2, 2, 3]);
        log.applied_to(4);
        assert_eq!(log.truncate_to(3), 1..4);
        assert!(log.truncate_to(2).is_empty());
        assert_eq!((log.term(3), log.term(4)), (Ok(2), Ok(3)));
        assert_eq!(log.term(2), Err(StorageError::Compacted.into()));
    }
}
