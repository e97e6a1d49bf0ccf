//! The parts of a table that are done beyond the feed's frontier, so that a restart skips them.

use super::progress::SpanProgress;
use crate::feed::Frontier;
use crate::kv::{Span, Timestamp};

/// How many spans of one table are saved. Leaving one out only costs reading it again.
const MAX_SPANS: usize = 1024;

#[derive(Default)]
pub(super) struct Ahead(Frontier);

impl Ahead {
    pub fn load(saved: &[SpanProgress]) -> Self {
        let entry = |it: &SpanProgress| {
            let span = Span::new(it.start.clone(), it.end.clone()).ok()?;
            Some((span, it.through))
        };
        Self(saved.iter().filter_map(entry).collect())
    }

    /// Takes in a client's frontier. Rows above `limit` may have been read, but were not emitted.
    pub fn note(&mut self, read: &Frontier, limit: Timestamp) {
        (self.0).extend(read.entries().map(|(span, at)| (span, at.min(limit))));
    }

    /// Where each part of `spans` goes on: at `frontier`, unless it is further.
    pub fn starts(&self, spans: &[Span], frontier: Timestamp) -> Frontier {
        let all = spans.iter().map(|span| (span.clone(), frontier));
        let further = spans.iter().flat_map(|span| self.0.entries_in(span));
        all.chain(further).collect()
    }

    /// Forgets what the frontier has reached, and lists the rest.
    pub fn save(&mut self, frontier: Timestamp) -> Vec<SpanProgress> {
        let further = self.0.entries().filter(|(_, at)| *at > frontier);
        let mut spans: Vec<SpanProgress> = further
            .map(|(span, through)| SpanProgress {
                start: span.start().clone(),
                end: span.end().clone(),
                through,
            })
            .collect();
        if spans.len() > MAX_SPANS {
            spans.dedup_by(|next, joined| {
                let touches = joined.end == next.start;
                if touches {
                    joined.end = next.end.clone();
                    joined.through = joined.through.min(next.through);
                }
                touches
            });
            spans.truncate(MAX_SPANS);
        }
        *self = Self::load(&spans);
        spans
    }
}
