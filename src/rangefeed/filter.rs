use crate::kv::Span;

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

/// Sorted spans that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct SpanSet(Vec<Span>);

impl SpanSet {
    fn first_ending_above(&self, key: &[u8]) -> Option<&Span> {
        self.0.get(self.0.partition_point(|span| span.end() <= key))
    }

    fn contains_key(&self, key: &[u8]) -> bool {
        self.first_ending_above(key)
            .is_some_and(|span| span.start() <= key)
    }

    fn overlaps(&self, other: &Span) -> bool {
        self.first_ending_above(other.start())
            .is_some_and(|span| span.start() < other.end())
    }

    fn insert(&mut self, new: &Span) {
        let first = self.0.partition_point(|span| span.end() < new.start());
        let last = self.0.partition_point(|span| span.start() <= new.end());
        let touched = self.0[first..last].iter();
        let merged = touched.fold(new.clone(), |merged, span| merged.hull(span));
        if self.0.is_empty() {
            // Most ranges need one span, and an idle range must stay small.
            self.0.reserve_exact(1);
        }
        self.0.splice(first..last, [merged]);
    }
}
