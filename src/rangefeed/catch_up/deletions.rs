//! Sweeps over range deletions in key order. Each deletion costs O(log n), however they nest.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound::{Excluded, Unbounded};

use crate::kv::{Bytes, RangeDeletion, Span, Timestamp};

/// The deletions that cover a key, which only moves up.
pub(super) struct Coverage {
    /// By descending start.
    ahead: Vec<RangeDeletion>,
    /// The ends of those that cover the key, and how many of them have each timestamp.
    ends: BinaryHeap<Reverse<(Bytes, Timestamp)>>,
    timestamps: BTreeMap<Timestamp, usize>,
}

impl Coverage {
    pub(super) fn new(mut deletions: Vec<RangeDeletion>) -> Self {
        deletions.sort_unstable_by(|a, b| b.span.cmp(&a.span));
        Self {
            ahead: deletions,
            ends: BinaryHeap::new(),
            timestamps: BTreeMap::new(),
        }
    }

    /// Whether `key` was deleted after `older` and before `newer`.
    pub(super) fn lies_between(&mut self, key: &Bytes, older: Timestamp, newer: Timestamp) -> bool {
        self.move_to(key);
        let next = self.timestamps.range((Excluded(older), Unbounded)).next();
        next.is_some_and(|(at, _)| *at < newer)
    }

    fn move_to(&mut self, key: &Bytes) {
        while let Some(RangeDeletion { span, timestamp }) =
            self.ahead.pop_if(|it| it.span.start() <= key)
        {
            self.ends.push(Reverse((span.end().clone(), timestamp)));
            *self.timestamps.entry(timestamp).or_default() += 1;
        }
        while let Some(Reverse((_, timestamp))) = self.ends.peek().filter(|it| it.0.0 <= key) {
            if let Entry::Occupied(mut count) = self.timestamps.entry(*timestamp) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
            self.ends.pop();
        }
    }

    /// The next key at which a deletion begins or ends.
    fn next_edge(&self) -> Option<Bytes> {
        let start = self.ahead.last().map(|it| it.span.start());
        let end = self.ends.peek().map(|Reverse((end, _))| end);
        start.into_iter().chain(end).min().cloned()
    }
}

/// A span whose keys were all deleted at the same timestamps, oldest first.
pub(super) struct Fragment {
    pub span: Span,
    pub timestamps: Vec<Timestamp>,
}

/// Cuts overlapping deletions at each other's bounds, in key order. It is lazy, because n
/// deletions can make n² events.
pub(super) struct Fragments(Coverage);

impl Fragments {
    pub(super) fn new(deletions: Vec<RangeDeletion>) -> Self {
        Self(Coverage::new(deletions))
    }
}

impl Iterator for Fragments {
    type Item = Fragment;

    fn next(&mut self) -> Option<Fragment> {
        loop {
            let start = self.0.next_edge()?;
            self.0.move_to(&start);
            if !self.0.timestamps.is_empty() {
                let span = Span::new(start, self.0.next_edge()?).ok()?;
                let timestamps = self.0.timestamps.keys().copied().collect();
                return Some(Fragment { span, timestamps });
            }
        }
    }
}
