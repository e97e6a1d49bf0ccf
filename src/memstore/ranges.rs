use std::collections::BTreeMap;
use std::ops::Bound;

use super::Error;
use crate::kv::{Bytes, Span};
use crate::rangefeed::{self, Rangefeed};

pub(super) struct Range {
    /// A split or a merge gives its results new IDs, so an ID also stands for the bounds.
    pub(super) id: u64,
    pub(super) span: Span,
    /// Present while somebody subscribes.
    pub(super) feed: Option<Rangefeed>,
}

impl Range {
    /// Calls the range's rangefeed, if it has one. After an error it is fed nothing more: its
    /// subscribers have the reason, and the next one starts a new processor.
    pub(super) fn feed(
        &mut self,
        call: impl FnOnce(&mut Rangefeed) -> Result<(), rangefeed::Error>,
    ) {
        self.feed.take_if(|feed| call(feed).is_err());
    }

    pub(super) fn stop(&mut self, reason: rangefeed::Error) {
        if let Some(feed) = self.feed.take() {
            feed.stop(reason);
        }
    }
}

/// The ranges, which together cover the keyspace.
#[derive(Default)]
pub(super) struct Ranges {
    by_end: BTreeMap<Bytes, Range>,
    next_id: u64,
}

impl Ranges {
    pub(super) fn new(keyspace: Span) -> Self {
        let mut ranges = Self::default();
        ranges.insert(keyspace);
        ranges
    }

    fn insert(&mut self, span: Span) {
        self.next_id += 1;
        let (id, feed) = (self.next_id, None);
        self.by_end
            .insert(span.end().clone(), Range { id, span, feed });
    }

    fn ending_above(&mut self, key: &[u8]) -> impl Iterator<Item = &mut Range> + use<'_> {
        let above = (Bound::Excluded(key), Bound::Unbounded);
        let ranges = self.by_end.range_mut::<[u8], _>(above);
        ranges.map(|(_, range)| range)
    }

    pub(super) fn containing(&mut self, key: &[u8]) -> Option<&mut Range> {
        self.ending_above(key).next()
    }

    pub(super) fn overlapping(&mut self, span: &Span) -> impl Iterator<Item = &mut Range> {
        let ranges = self.ending_above(span.start());
        ranges.take_while(move |range| range.span.overlaps(span))
    }

    pub(super) fn all(&mut self) -> impl Iterator<Item = &mut Range> {
        self.by_end.values_mut()
    }

    /// Sorts `items`, which ascend by key, into their ranges, and visits each range that has any.
    pub(super) fn distribute<T>(
        &mut self,
        items: impl IntoIterator<Item = (Bytes, T)>,
        mut visit: impl FnMut(&mut Range, Vec<(Bytes, T)>),
    ) {
        let mut items = items.into_iter().peekable();
        while let Some(range) = items.peek().and_then(|(key, _)| self.containing(key)) {
            let inside = std::iter::from_fn(|| items.next_if(|(key, _)| key < range.span.end()));
            let inside = inside.collect();
            visit(range, inside);
        }
    }

    pub(super) fn split(&mut self, key: Bytes) -> Result<(), Error> {
        let Some(range) = self.containing(&key) else {
            return Err(Error::OutsideKeyspace { key });
        };
        let left = Span::new(range.span.start().clone(), key.clone());
        if let (Ok(left), Ok(right)) = (left, Span::new(key, range.span.end().clone())) {
            range.stop(rangefeed::Error::Split);
            self.insert(left);
            self.insert(right);
        }
        Ok(())
    }

    pub(super) fn merge(&mut self, key: &[u8]) -> Result<(), Error> {
        let not_a_boundary = || Error::NotABoundary {
            key: Bytes::copy_from_slice(key),
        };
        let right = self.containing(key).ok_or_else(not_a_boundary)?;
        let right_span = right.span.clone();
        let left = self.by_end.remove(key).ok_or_else(not_a_boundary)?;
        let merged = left.span.hull(&right_span);
        let right = self.by_end.remove(right_span.end());
        for mut range in std::iter::once(left).chain(right) {
            range.stop(rangefeed::Error::Merge);
        }
        self.insert(merged);
        Ok(())
    }
}
