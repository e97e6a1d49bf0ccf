//! The frontier's structure. It is generic over the key so that a test can count comparisons.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use crate::kv::Timestamp;

/// Disjoint, non-empty runs of keys, each with a timestamp. Two that touch differ in timestamp.
///
/// Every method that takes `start` and `end` requires `start < end`.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Runs<K> {
    /// Start to (end, timestamp).
    by_key: BTreeMap<K, (K, Timestamp)>,
    /// (Timestamp, start) of the same runs.
    by_time: BTreeSet<(Timestamp, K)>,
}

impl<K: Ord + Clone> Runs<K> {
    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&K, &K, Timestamp)> {
        self.by_key.iter().map(flatten)
    }

    pub(super) fn lowest(&self) -> Option<(&K, &K, Timestamp)> {
        let (_, start) = self.by_time.first()?;
        self.by_key.get_key_value(start).map(flatten)
    }

    pub(super) fn timestamp_at<Q: Ord + ?Sized>(&self, key: &Q) -> Option<Timestamp>
    where
        K: Borrow<Q>,
    {
        let mut up_to_key = self.by_key.range::<Q, _>((Unbounded, Included(key)));
        let (_, (end, timestamp)) = up_to_key.next_back()?;
        (key < end.borrow()).then_some(*timestamp)
    }

    /// The runs that overlap `[start, end)`, clipped to it.
    pub(super) fn within<'a>(
        &'a self,
        start: &K,
        end: &K,
    ) -> impl Iterator<Item = (K, K, Timestamp)> + use<'a, K> {
        let inside = self.by_key.range(start..end).map(flatten);
        let overlapping = self.straddling(start).into_iter().chain(inside);
        let (start, end) = (start.clone(), end.clone());
        overlapping.map(move |(from, to, at)| (from.max(&start).clone(), to.min(&end).clone(), at))
    }

    pub(super) fn forward(&mut self, start: &K, end: &K, timestamp: Timestamp) {
        for (from, to, _) in self.collect(start, end, |old| old < timestamp) {
            self.assign(from, to, timestamp);
        }
    }

    pub(super) fn add(&mut self, start: &K, end: &K, timestamp: Timestamp) {
        let ahead = self.collect(start, end, |old| old > timestamp);
        self.assign(start.clone(), end.clone(), timestamp);
        for (from, to, old) in ahead {
            self.assign(from, to, old);
        }
    }

    pub(super) fn remove(&mut self, start: &K, end: &K) {
        self.split_at(start);
        self.split_at(end);
        while let Some((first, _)) = self.by_key.range(start..end).next() {
            self.take(&first.clone());
        }
    }

    fn collect(
        &self,
        start: &K,
        end: &K,
        wanted: impl Fn(Timestamp) -> bool,
    ) -> Vec<(K, K, Timestamp)> {
        self.within(start, end)
            .filter(|&(.., timestamp)| wanted(timestamp))
            .collect()
    }

    /// Overwrites `[start, end)`, and joins it to neighbours that have the same timestamp.
    fn assign(&mut self, mut start: K, mut end: K, timestamp: Timestamp) {
        self.remove(&start, &end);
        if let Some((from, to, old)) = self.last_before(&start)
            && old == timestamp
            && *to == start
        {
            start = from.clone();
        }
        if let Some((to, old)) = self.by_key.get(&end)
            && *old == timestamp
        {
            let joined = std::mem::replace(&mut end, to.clone());
            self.take(&joined);
        }
        self.put(start, end, timestamp);
    }

    fn split_at(&mut self, key: &K) {
        if let Some((from, to, timestamp)) = self.straddling(key) {
            let (from, to) = (from.clone(), to.clone());
            self.put(from, key.clone(), timestamp);
            self.put(key.clone(), to, timestamp);
        }
    }

    fn last_before(&self, key: &K) -> Option<(&K, &K, Timestamp)> {
        self.by_key.range(..key).next_back().map(flatten)
    }

    /// The run that holds `key` and begins below it.
    fn straddling(&self, key: &K) -> Option<(&K, &K, Timestamp)> {
        self.last_before(key).filter(|&(_, end, _)| key < end)
    }

    /// Inserts a run, or moves the end of the one with this start and timestamp.
    fn put(&mut self, start: K, end: K, timestamp: Timestamp) {
        self.by_time.insert((timestamp, start.clone()));
        self.by_key.insert(start, (end, timestamp));
    }

    fn take(&mut self, start: &K) {
        if let Some((start, (_, timestamp))) = self.by_key.remove_entry(start) {
            self.by_time.remove(&(timestamp, start));
        }
    }
}

fn flatten<'a, K>((start, run): (&'a K, &'a (K, Timestamp))) -> (&'a K, &'a K, Timestamp) {
    (start, &run.0, run.1)
}
