//! The two scans that a rangefeed runs. Each owns a snapshot, so neither takes the store's lock.

use std::ops::ControlFlow;

use super::mvcc::Mvcc;
use crate::kv::{
    Bytes, HostError, Intent, IntentScan, RangeDeletion, Snapshot, Span, Timestamp, Version,
};

const INTENTS_PER_PAGE: usize = 256;

/// The part of `span` from `key` on.
pub(super) fn rest_of(span: &Span, key: Bytes) -> Option<Span> {
    Span::new(key, span.end().clone()).ok()
}

pub(super) struct CatchUpSnapshot {
    pub(super) data: Mvcc,
    pub(super) start: Timestamp,
}

impl Snapshot for CatchUpSnapshot {
    fn gc_threshold(&self) -> Timestamp {
        self.data.gc_threshold()
    }

    fn range_deletions(&mut self, span: &Span) -> Result<Vec<RangeDeletion>, HostError> {
        let all = self.data.range_deletions().iter();
        let overlapping = all.filter(|deletion| deletion.span.overlaps(span));
        Ok(overlapping.cloned().collect())
    }

    fn versions(
        &mut self,
        span: &Span,
        after: Option<(&[u8], Timestamp)>,
        visit: &mut dyn FnMut(Version) -> ControlFlow<()>,
    ) -> Result<(), HostError> {
        let from = after.map_or_else(
            || span.start().clone(),
            |(key, _)| Bytes::copy_from_slice(key),
        );
        let Some(rest) = rest_of(span, from) else {
            return Ok(());
        };
        for (key, versions) in self.data.versions_in(&rest) {
            let up_to = |limit| versions.partition_point(|(written, _)| *written <= limit);
            let first = match after {
                Some((visited, timestamp)) if visited == key => up_to(timestamp),
                // The newest version at or below the start may be needed as a previous value.
                _ => up_to(self.start).saturating_sub(1),
            };
            for (timestamp, value) in &versions[first..] {
                let version = Version {
                    key: key.clone(),
                    timestamp: *timestamp,
                    value: value.clone(),
                    provisional: false,
                };
                if visit(version).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

pub(super) struct IntentSnapshot {
    data: Mvcc,
    /// What has not been listed yet.
    rest: Option<Span>,
}

impl IntentSnapshot {
    pub(super) fn new(data: Mvcc, range: Span) -> Self {
        let rest = Some(range);
        Self { data, rest }
    }
}

impl IntentScan for IntentSnapshot {
    fn next_page(&mut self, _: &Span) -> Result<Option<Vec<Intent>>, HostError> {
        let Some(rest) = self.rest.take() else {
            return Ok(None);
        };
        let mut intents = self.data.intents_in(&rest);
        let page = intents.by_ref().take(INTENTS_PER_PAGE);
        let page: Vec<Intent> = page.map(|(_, found)| found.intent.clone()).collect();
        self.rest = intents
            .next()
            .and_then(|(key, _)| rest_of(&rest, key.clone()));
        Ok((!page.is_empty()).then_some(page))
    }
}
