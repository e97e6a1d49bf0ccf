//! How far each part of the key space has been resolved.

mod runs;
#[cfg(test)]
mod tests;

use std::fmt;

use crate::kv::{Bytes, Span, Timestamp};
use runs::Runs;

/// A map from disjoint spans to timestamps, whose value is the lowest of them.
///
/// Entries split at the edges of an update, and touching entries with equal timestamps merge. An
/// update takes O(log n) for each entry that it overlaps.
///
/// ```
/// use turnwheel::feed::Frontier;
/// use turnwheel::kv::{Span, Timestamp};
///
/// let at = Timestamp::from_wall;
/// let mut frontier = Frontier::new();
/// frontier.add(&Span::new("a", "z")?, at(1));
///
/// assert!(!frontier.forward(&Span::new("a", "m")?, at(7)));
/// assert_eq!(frontier.lagging_span(), Some(Span::new("m", "z")?));
/// assert!(frontier.forward(&Span::new("m", "z")?, at(5)));
/// assert_eq!(frontier.timestamp(), at(5));
/// # Ok::<(), turnwheel::kv::InvalidSpan>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Frontier {
    runs: Runs<Bytes>,
}

impl Frontier {
    /// A frontier that tracks nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Tracks `span`. Its new parts start at `timestamp`, which may lower the minimum, and the
    /// parts already tracked rise to at least `timestamp`.
    pub fn add(&mut self, span: &Span, timestamp: Timestamp) {
        self.runs.add(span.start(), span.end(), timestamp);
    }

    /// Stops tracking the keys in `span`, which may raise the minimum.
    pub fn remove(&mut self, span: &Span) {
        self.runs.remove(span.start(), span.end());
    }

    /// Raises the tracked parts of `span` to at least `timestamp`, and tells whether the minimum
    /// rose. Untracked parts are ignored.
    pub fn forward(&mut self, span: &Span, timestamp: Timestamp) -> bool {
        let before = self.timestamp();
        self.runs.forward(span.start(), span.end(), timestamp);
        self.timestamp() > before
    }

    /// The lowest timestamp, or zero if nothing is tracked.
    pub fn timestamp(&self) -> Timestamp {
        self.runs.lowest().map_or(Timestamp::ZERO, |(.., at)| at)
    }

    /// The timestamp of `key`, if it is tracked.
    pub fn timestamp_at(&self, key: &[u8]) -> Option<Timestamp> {
        self.runs.timestamp_at(key)
    }

    /// The first of the entries that hold the minimum back.
    pub fn lagging_span(&self) -> Option<Span> {
        self.runs.lowest().and_then(entry).map(|(span, _)| span)
    }

    /// All entries, in key order.
    pub fn entries(&self) -> impl Iterator<Item = (Span, Timestamp)> {
        self.runs.iter().filter_map(entry)
    }

    /// The entries that overlap `span`, clipped to it, in key order.
    pub fn entries_in(&self, span: &Span) -> impl Iterator<Item = (Span, Timestamp)> + use<'_> {
        let clipped = self.runs.within(span.start(), span.end());
        clipped.filter_map(|(start, end, at)| Some((Span::new(start, end).ok()?, at)))
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.runs.len()
    }

    /// Whether nothing is tracked.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

// A run is never empty, so this is always `Some`.
fn entry((start, end, timestamp): (&Bytes, &Bytes, Timestamp)) -> Option<(Span, Timestamp)> {
    Some((Span::new(start.clone(), end.clone()).ok()?, timestamp))
}

impl Extend<(Span, Timestamp)> for Frontier {
    fn extend<I: IntoIterator<Item = (Span, Timestamp)>>(&mut self, entries: I) {
        for (span, timestamp) in entries {
            self.add(&span, timestamp);
        }
    }
}

impl FromIterator<(Span, Timestamp)> for Frontier {
    fn from_iter<I: IntoIterator<Item = (Span, Timestamp)>>(entries: I) -> Self {
        let mut frontier = Self::new();
        frontier.extend(entries);
        frontier
    }
}

impl fmt::Debug for Frontier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.entries()).finish()
    }
}
