use std::ops::Bound;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use crate::kv::{Bytes, Intent, RangeDeletion, Span, Timestamp};

/// A committed value, or with `None` a point deletion.
pub(super) type Committed = (Timestamp, Option<Bytes>);

/// An intent with the value that it would commit.
#[derive(Clone)]
pub(super) struct Provisional {
    pub(super) intent: Intent,
    pub(super) value: Option<Bytes>,
}

/// The data of all ranges. Its maps are persistent, so a clone is a snapshot and copies nothing.
#[derive(Clone, Default)]
pub(super) struct Mvcc {
    /// Each key's versions, oldest first. No list is empty.
    versions: RedBlackTreeMapSync<Bytes, Vec<Committed>>,
    intents: RedBlackTreeMapSync<Bytes, Provisional>,
    range_deletions: Arc<Vec<RangeDeletion>>,
    gc_threshold: Timestamp,
}

fn bounds(span: &Span) -> (Bound<Bytes>, Bound<Bytes>) {
    (
        Bound::Included(span.start().clone()),
        Bound::Excluded(span.end().clone()),
    )
}

impl Mvcc {
    pub(super) fn gc_threshold(&self) -> Timestamp {
        self.gc_threshold
    }

    pub(super) fn versions_in(&self, span: &Span) -> impl Iterator<Item = (&Bytes, &[Committed])> {
        let keys = self.versions.range::<Bytes, _>(bounds(span));
        keys.map(|(key, versions)| (key, &versions[..]))
    }

    pub(super) fn intents_in(&self, span: &Span) -> impl Iterator<Item = (&Bytes, &Provisional)> {
        self.intents.range::<Bytes, _>(bounds(span))
    }

    pub(super) fn intent(&self, key: &[u8]) -> Option<&Provisional> {
        self.intents.get(key)
    }

    pub(super) fn intent_count(&self) -> usize {
        self.intents.size()
    }

    pub(super) fn range_deletions(&self) -> &[RangeDeletion] {
        &self.range_deletions
    }

    /// The committed value that a reader at `at` sees, with its own timestamp.
    pub(super) fn read(&self, key: &[u8], at: Timestamp) -> Option<(Timestamp, Bytes)> {
        let versions = self.versions.get(key)?;
        let visible = versions.partition_point(|(written, _)| *written <= at);
        let (written, value) = versions[..visible].last()?;
        let mut deletions = self.deletions_of(key);
        if deletions.any(|deleted| *written < deleted && deleted <= at) {
            return None;
        }
        Some((*written, value.clone()?))
    }

    /// When `key` was last written or deleted; zero if never.
    pub(super) fn last_change(&self, key: &[u8]) -> Timestamp {
        let newest = self.versions.get(key).and_then(|versions| versions.last());
        let written = newest.map_or(Timestamp::ZERO, |(written, _)| *written);
        self.deletions_of(key).fold(written, Ord::max)
    }

    fn deletions_of(&self, key: &[u8]) -> impl Iterator<Item = Timestamp> {
        self.range_deletions
            .iter()
            .filter(move |deletion| deletion.span.contains_key(key))
            .map(|deletion| deletion.timestamp)
    }

    /// Adds a version, which must be above the key's last change.
    pub(super) fn write(&mut self, key: Bytes, timestamp: Timestamp, value: Option<Bytes>) {
        match self.versions.get_mut(&key) {
            Some(versions) => versions.push((timestamp, value)),
            None => self.versions.insert_mut(key, vec![(timestamp, value)]),
        }
    }

    pub(super) fn delete_range(&mut self, span: Span, timestamp: Timestamp) {
        Arc::make_mut(&mut self.range_deletions).push(RangeDeletion { span, timestamp });
    }

    pub(super) fn put_intent(&mut self, key: Bytes, provisional: Provisional) {
        self.intents.insert_mut(key, provisional);
    }

    pub(super) fn take_intent(&mut self, key: &[u8]) -> Option<Provisional> {
        let provisional = self.intents.get(key)?.clone();
        self.intents.remove_mut(key);
        Some(provisional)
    }

    /// Drops all that no reader at or above `threshold` can see.
    pub(super) fn collect_garbage(&mut self, threshold: Timestamp) {
        if threshold <= self.gc_threshold {
            return;
        }
        let before = self.clone();
        for (key, versions) in &before.versions {
            let old = versions.partition_point(|(written, _)| *written <= threshold);
            let garbage = old - usize::from(before.read(key, threshold).is_some());
            if garbage == versions.len() {
                self.versions.remove_mut(key);
            } else if garbage > 0 {
                let kept = versions[garbage..].to_vec();
                self.versions.insert_mut(key.clone(), kept);
            }
        }
        Arc::make_mut(&mut self.range_deletions).retain(|deletion| deletion.timestamp > threshold);
        self.gc_threshold = threshold;
    }

    /// Erases the committed history of `span`.
    pub(super) fn clear(&mut self, span: &Span) {
        let before = self.clone();
        for (key, _) in before.versions_in(span) {
            self.versions.remove_mut(key);
        }
        let outside = before.range_deletions.iter().flat_map(|deletion| {
            let (start, end) = (deletion.span.start(), deletion.span.end());
            let below = Span::new(start.clone(), end.min(span.start()).clone());
            let above = Span::new(start.max(span.end()).clone(), end.clone());
            let parts = below.into_iter().chain(above);
            parts.map(|span| RangeDeletion { span, ..*deletion })
        });
        self.range_deletions = Arc::new(outside.collect());
    }
}
