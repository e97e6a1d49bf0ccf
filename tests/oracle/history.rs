use std::collections::{BTreeMap, BTreeSet};

use turnwheel::kv::{Bytes, Span, Timestamp};

/// Every committed write, as the writers saw it.
#[derive(Clone, Debug, Default)]
pub struct History {
    versions: BTreeMap<Bytes, BTreeMap<Timestamp, Option<Bytes>>>,
    deletions: Vec<(Span, Timestamp)>,
}

impl History {
    pub fn new() -> Self {
        Self::default()
    }

    /// Notes a committed value, or with `None` a point deletion.
    pub fn write(&mut self, key: impl Into<Bytes>, timestamp: Timestamp, value: Option<Bytes>) {
        let versions = self.versions.entry(key.into()).or_default();
        versions.insert(timestamp, value);
    }

    /// Notes a committed range deletion.
    pub fn delete_range(&mut self, span: Span, timestamp: Timestamp) {
        self.deletions.push((span, timestamp));
    }

    /// What a reader at `at` sees.
    pub fn read(&self, key: &[u8], at: Timestamp) -> Option<Bytes> {
        let (written, value) = self.versions.get(key)?.range(..=at).next_back()?;
        let covered = self
            .deletions
            .iter()
            .any(|(span, deleted)| written < deleted && *deleted <= at && span.contains_key(key));
        value.clone().filter(|_| !covered)
    }

    /// What was written at exactly `at`, if anything was.
    pub fn version(&self, key: &[u8], at: Timestamp) -> Option<&Option<Bytes>> {
        self.versions.get(key)?.get(&at)
    }

    pub(super) fn versions_above(
        &self,
        span: &Span,
        start: Timestamp,
    ) -> BTreeSet<(Timestamp, Bytes)> {
        self.versions
            .range::<Bytes, _>(span.start()..span.end())
            .flat_map(|(key, versions)| versions.keys().map(|at| (*at, key.clone())))
            .filter(|(at, _)| *at > start)
            .collect()
    }

    pub(super) fn deletions_above(&self, span: &Span, start: Timestamp) -> Vec<(Span, Timestamp)> {
        self.deletions
            .iter()
            .filter(|(_, at)| *at > start)
            .filter_map(|(deleted, at)| Some((deleted.intersect(span)?, *at)))
            .collect()
    }

    /// Whether range deletions at exactly `at` cover all of `span`.
    pub(super) fn deleted(&self, span: &Span, at: Timestamp) -> bool {
        let mut uncovered = vec![span.clone()];
        for (deleted, _) in self.deletions.iter().filter(|(_, other)| *other == at) {
            let parts = uncovered.iter().flat_map(|part| subtract(part, deleted));
            uncovered = parts.collect();
        }
        uncovered.is_empty()
    }
}

/// The parts of `span` outside `cut`.
pub(super) fn subtract(span: &Span, cut: &Span) -> Vec<Span> {
    let below = Span::new(span.start().clone(), span.end().min(cut.start()).clone());
    let above = Span::new(span.start().max(cut.end()).clone(), span.end().clone());
    below.into_iter().chain(above).collect()
}
