use std::cell::Cell;

use proptest::prelude::*;

use super::super::Filter;
use super::super::processor::index::{Indexed, Segment, SpanIndex};
use super::{any_span, whole};
use crate::kv::Span;

thread_local!(static LOOKS: Cell<usize> = const { Cell::new(0) });

#[derive(Clone)]
struct Listed(u64, Span);

impl Indexed for Listed {
    fn span(&self) -> &Span {
        LOOKS.set(LOOKS.get() + 1);
        &self.1
    }

    fn serial(&self) -> u64 {
        self.0
    }
}

fn serials(listed: &[Listed], matches: impl Fn(&Span) -> bool) -> Vec<u64> {
    let matching = listed.iter().filter(|it| matches(&it.1));
    matching.map(|it| it.0).collect()
}

proptest! {
    #[test]
    fn the_index_agrees_with_a_list(
        changes in prop::collection::vec((any_span(), prop::option::weighted(0.3, 0..99usize)), 0..30),
        query in any_span(),
    ) {
        let (mut index, mut listed) = (SpanIndex::default(), Vec::new());
        for ((span, removal), serial) in changes.into_iter().zip(0..) {
            listed.push(Listed(serial, span.clone()));
            index.insert(Listed(serial, span));
            if let Some(removal) = removal {
                index.remove(&listed.remove(removal % listed.len()));
            }
        }
        let mut found = Vec::new();
        index.overlapping(&query, &mut |it| found.push(it.0));
        found.sort_unstable();
        prop_assert_eq!(found, serials(&listed, |span| span.overlaps(&query)));

        let (range, mut found) = (whole(), Vec::new());
        let mut segment = Segment { start: range.start(), end: range.end() };
        index.containing(query.start(), &mut segment, &mut |it| found.push(it.0));
        found.sort_unstable();
        prop_assert!(segment.start <= query.start() && query.start() < segment.end);
        for key in segment.start[0]..segment.end[0] {
            prop_assert_eq!(&found, &serials(&listed, |span| span.contains_key(&[key])));
        }
    }

    #[test]
    fn the_filter_is_the_union_of_its_spans(
        spans in prop::collection::vec((any_span(), any::<bool>()), 0..6),
        query in any_span(),
    ) {
        let mut filter = Filter::default();
        spans.iter().for_each(|(span, diff)| filter.widen(span, *diff));
        let any = |diff_only: bool, test: &dyn Fn(&Span) -> bool| {
            spans.iter().any(|(span, diff)| (*diff || !diff_only) && test(span))
        };
        let key = query.start();
        prop_assert_eq!(filter.needs_value(key), any(false, &|it| it.contains_key(key)));
        prop_assert_eq!(filter.needs_previous(key), any(true, &|it| it.contains_key(key)));
        prop_assert_eq!(filter.needs_value_in(&query), any(false, &|it| it.overlaps(&query)));
        prop_assert_eq!(filter.needs_previous_in(&query), any(true, &|it| it.overlaps(&query)));
    }
}

#[test]
fn a_look_up_among_spans_added_in_order_is_logarithmic() {
    let key = |number: u64| number.to_be_bytes().to_vec();
    let mut index = SpanIndex::default();
    for number in 0..16_384 {
        index.insert(Listed(number, Span::point(key(number))));
    }
    let range = Span::new(key(0), key(u64::MAX)).unwrap();
    for number in (0..16_384).step_by(7) {
        let (start, end) = (range.start(), range.end());
        let mut found = Vec::new();
        LOOKS.set(0);
        index.containing(&key(number), &mut Segment { start, end }, &mut |it| {
            found.push(it.0)
        });
        assert_eq!(found, [number]);
        assert!(LOOKS.get() <= 4 * 14, "{} nodes", LOOKS.get());
    }
}
