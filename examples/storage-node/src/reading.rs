//! Finds out when a span can be read from this node's store at one timestamp.
//!
//! That needs the timestamp to be closed in each of the span's ranges, which the promises of
//! `cluster/closing.rs` bring about without waking any. A promise that was asked for after a read
//! began shows more: that the node has applied every write that was acknowledged by then.

use std::sync::Arc;

use turnwheel::kv::{Clock, Span, Timestamp};
use turnwheel::rangefeed::Reader;

use crate::cluster::HURRY;
use crate::host::Host;

/// Keeps the history that it needs for as long as it lives.
pub(crate) struct Reading {
    span: Span,
    at: Timestamp,
    /// While this is set, `at` is only the time at which the read began.
    seeks_present: bool,
    watch: Option<Arc<Span>>,
    _reader: Reader,
}

impl Reading {
    /// Without `at`, the timestamp will be one that sees every write acknowledged so far.
    pub fn begin(host: &Host, span: Span, at: Option<Timestamp>) -> Self {
        let seeks_present = at.is_none();
        let at = at.unwrap_or_else(|| {
            // Above the floor, and so above every promise that has been asked for.
            let now = host.clock.now().wall;
            host.clock.raise_floor(now);
            Timestamp::from_wall(now)
        });
        Self {
            _reader: host.feeds.hold_history(at),
            span,
            at,
            seeks_present,
            watch: None,
        }
    }

    /// The timestamp, once the store holds all that will ever be at or below it.
    pub fn poll(&mut self, host: &Host) -> Option<Timestamp> {
        let (mut promised, mut closed) = (Timestamp::MAX, Timestamp::MAX);
        let mut newest = Timestamp::ZERO;
        host.ranges.visit(&self.span, |range| {
            let progress = *range.feed().progress();
            promised = promised.min(progress.promised);
            closed = closed.min(progress.promised.max(progress.applied.closed));
            newest = newest.max(progress.applied.closed);
        });
        if self.seeks_present && promised >= self.at {
            (self.at, self.seeks_present) = (self.at.max(newest), false);
        }
        if !self.seeks_present && closed >= self.at {
            self.watch = None;
            return Some(self.at);
        }
        let watch = || host.feeds.watch(self.span.clone());
        self.watch.get_or_insert_with(watch);
        if self.at.wall <= host.present() {
            // This fails only during shutdown.
            let _ = host.scheduler.schedule(host.closer_id, HURRY);
        }
        None
    }
}
