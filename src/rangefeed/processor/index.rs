//! An interval tree: a treap ordered by start key, where each node knows its subtree's highest end.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use crate::kv::{Bytes, Span};

pub(crate) trait Indexed {
    fn span(&self) -> &Span;
    /// Unique within an index.
    fn serial(&self) -> u64;
}

pub(crate) struct SpanIndex<T> {
    root: Link<T>,
}

type Link<T> = Option<Box<Node<T>>>;

struct Node<T> {
    value: T,
    highest_end: Bytes,
    left: Link<T>,
    right: Link<T>,
}

/// Keys from `start` up to `end` that lie in the same set of spans.
pub(crate) struct Segment<'a> {
    pub start: &'a Bytes,
    pub end: &'a Bytes,
}

impl<T> Default for SpanIndex<T> {
    fn default() -> Self {
        Self { root: None }
    }
}

impl<T: Indexed> SpanIndex<T> {
    pub(crate) fn insert(&mut self, value: T) {
        let (below, _, above) = split(self.root.take(), &value);
        let node = Box::new(Node {
            highest_end: value.span().end().clone(),
            value,
            left: None,
            right: None,
        });
        self.root = join(join(below, Some(node)), above);
    }

    pub(crate) fn remove(&mut self, value: &T) {
        let (below, _removed, above) = split(self.root.take(), value);
        self.root = join(below, above);
    }

    /// Visits the values whose spans contain `key`, and narrows `segment` around the key until the
    /// answer is the same for all of it.
    pub(crate) fn containing<'a>(
        &'a self,
        key: &[u8],
        segment: &mut Segment<'a>,
        visit: &mut impl FnMut(&'a T),
    ) {
        containing(&self.root, key, segment, visit);
    }

    /// Visits the values whose spans overlap `span`.
    pub(crate) fn overlapping<'a>(&'a self, span: &Span, visit: &mut impl FnMut(&'a T)) {
        overlapping(&self.root, span, visit);
    }

    /// One of the values whose spans overlap `span`.
    pub(crate) fn any_overlapping(&self, span: &Span) -> Option<&T> {
        let mut node = self.root.as_ref()?;
        while !node.value.span().overlaps(span) {
            // If a span on the left ends late enough and does not overlap, it starts too late, and
            // so do all on the right.
            let left = node
                .left
                .as_ref()
                .filter(|it| it.highest_end > span.start());
            node = left.or(node.right.as_ref())?;
        }
        Some(&node.value)
    }

    /// Visits up to `limit` of the values above `after`, in order. If it reaches the limit, it
    /// returns the last one.
    pub(crate) fn visit_page(
        &self,
        after: Option<&T>,
        mut limit: usize,
        mut visit: impl FnMut(&T),
    ) -> Option<&T> {
        visit_page(&self.root, after, &mut limit, &mut visit).break_value()
    }
}

impl<T: Indexed> Node<T> {
    /// The heap order: a hash of the serial (SplitMix64), so the shape is balanced and repeatable.
    fn rank(&self) -> u64 {
        let mut hash = self.value.serial().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        hash ^ (hash >> 31)
    }

    /// Restores `highest_end` after a child has changed.
    fn relinked(mut self: Box<Self>) -> Link<T> {
        let children = self.left.iter().chain(&self.right);
        let highest = children.fold(self.value.span().end(), |end, child| {
            end.max(&child.highest_end)
        });
        if *highest != self.highest_end {
            self.highest_end = highest.clone();
        }
        Some(self)
    }
}

/// The nodes below `at`, the one equal to it, and those above.
fn split<T: Indexed>(link: Link<T>, at: &T) -> (Link<T>, Link<T>, Link<T>) {
    let Some(mut node) = link else {
        return (None, None, None);
    };
    match place(&node.value).cmp(&place(at)) {
        Ordering::Equal => {
            let (below, above) = (node.left.take(), node.right.take());
            (below, Some(node), above)
        }
        Ordering::Less => {
            let (below, equal, above) = split(node.right.take(), at);
            node.right = below;
            (node.relinked(), equal, above)
        }
        Ordering::Greater => {
            let (below, equal, above) = split(node.left.take(), at);
            node.left = above;
            (below, equal, node.relinked())
        }
    }
}

fn join<T: Indexed>(below: Link<T>, above: Link<T>) -> Link<T> {
    match (below, above) {
        (Some(mut below), Some(above)) if below.rank() >= above.rank() => {
            below.right = join(below.right.take(), Some(above));
            below.relinked()
        }
        (below @ Some(_), Some(mut above)) => {
            above.left = join(below, above.left.take());
            above.relinked()
        }
        (below, above) => below.or(above),
    }
}

fn containing<'a, T: Indexed>(
    link: &'a Link<T>,
    key: &[u8],
    segment: &mut Segment<'a>,
    visit: &mut impl FnMut(&'a T),
) {
    let Some(node) = link else { return };
    if node.highest_end <= key {
        segment.start = segment.start.max(&node.highest_end);
        return;
    }
    containing(&node.left, key, segment, visit);
    let span = node.value.span();
    if span.start() > key {
        segment.end = segment.end.min(span.start());
        return;
    }
    if span.end() > key {
        segment.start = segment.start.max(span.start());
        segment.end = segment.end.min(span.end());
        visit(&node.value);
    } else {
        segment.start = segment.start.max(span.end());
    }
    containing(&node.right, key, segment, visit);
}

fn overlapping<'a, T: Indexed>(link: &'a Link<T>, span: &Span, visit: &mut impl FnMut(&'a T)) {
    let Some(node) = link.as_ref().filter(|node| node.highest_end > span.start()) else {
        return;
    };
    overlapping(&node.left, span, visit);
    if node.value.span().start() < span.end() {
        if node.value.span().end() > span.start() {
            visit(&node.value);
        }
        overlapping(&node.right, span, visit);
    }
}

fn place<T: Indexed>(value: &T) -> (&Bytes, u64) {
    (value.span().start(), value.serial())
}

fn visit_page<'a, T: Indexed>(
    link: &'a Link<T>,
    after: Option<&T>,
    limit: &mut usize,
    visit: &mut impl FnMut(&T),
) -> ControlFlow<&'a T> {
    let Some(node) = link else {
        return ControlFlow::Continue(());
    };
    if after.is_some_and(|after| place(&node.value) <= place(after)) {
        return visit_page(&node.right, after, limit, visit);
    }
    visit_page(&node.left, after, limit, visit)?;
    visit(&node.value);
    *limit -= 1;
    match limit {
        0 => ControlFlow::Break(&node.value),
        _ => visit_page(&node.right, None, limit, visit),
    }
}
