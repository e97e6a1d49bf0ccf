use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use crate::kv::{Bytes, Span};

/// The keys for which subscribers need values, and previous values.
///
/// Elsewhere the host may send [`Value::Omitted`](crate::kv::Value::Omitted) and save the look-up.
/// It must still send every op.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    values: SpanSet,
    previous: SpanSet,
}

impl Filter {
    /// Whether a registration covers `key`.
    pub fn needs_value(&self, key: &[u8]) -> bool {
        self.values.contains_key(key)
    }

    /// Whether a registration with diff covers `key`.
    pub fn needs_previous(&self, key: &[u8]) -> bool {
        self.previous.contains_key(key)
    }

    /// Whether a registration overlaps `span`.
    pub fn needs_value_in(&self, span: &Span) -> bool {
        self.values.overlaps(span)
    }

    /// Whether a registration with diff overlaps `span`.
    pub fn needs_previous_in(&self, span: &Span) -> bool {
        self.previous.overlaps(span)
    }

    pub(crate) fn widen(&mut self, span: &Span, diff: bool) {
        self.values.insert(span);
        if diff {
            self.previous.insert(span);
        }
    }
}

/// Spans that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct SpanSet {
    /// Apart from the others, because most ranges need one span and an idle range must stay small.
    last: Option<Box<Span>>,
    by_end: BTreeMap<Bytes, Span>,
}

impl SpanSet {
    /// The first span whose end lies beyond `bound`.
    fn first_ending(&self, bound: Bound<&[u8]>) -> Option<&Span> {
        let ends = (bound, Bound::Unbounded);
        let earlier = self.by_end.range::<[u8], _>(ends).next();
        let last = self.last.as_deref();
        earlier
            .map(|(_, span)| span)
            .or(last.filter(|it| RangeBounds::<[u8]>::contains(&ends, &it.end()[..])))
    }

    fn contains_key(&self, key: &[u8]) -> bool {
        self.first_ending(Bound::Excluded(key))
            .is_some_and(|span| span.start() <= key)
    }

    fn overlaps(&self, other: &Span) -> bool {
        self.first_ending(Bound::Excluded(other.start()))
            .is_some_and(|span| span.start() < other.end())
    }

    fn insert(&mut self, new: &Span) {
        let mut merged = new.clone();
        while let Some(touched) = self.first_ending(Bound::Included(new.start()))
            && touched.start() <= new.end()
        {
            merged = merged.hull(touched);
            let end = touched.end().clone();
            if self.by_end.remove(&end).is_none() {
                self.last = None;
            }
        }
        let earlier = match &self.last {
            Some(last) if last.end() > merged.end() => Some(merged),
            _ => self.last.replace(Box::new(merged)).map(|span| *span),
        };
        self.by_end
            .extend(earlier.map(|span| (span.end().clone(), span)));
    }
}
