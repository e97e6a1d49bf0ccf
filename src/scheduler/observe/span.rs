//! A `tracing` span round a run. The subscriber is the host's code, called while the worker holds a
//! turn: a panic in it must not end the worker, and a hang must have a name.

use std::cell::LazyCell;

use tracing::{Level, Span};

use super::tap::Names;
use crate::scheduler::ProcessorId;
use crate::scheduler::queue::current;
use crate::scheduler::report::contain;
use crate::scheduler::shared::Shared;

/// A panic counts as a yes, so that it comes again where it can be reported.
#[inline(always)]
pub(super) fn is_wanted() -> bool {
    contain(|| tracing::span_enabled!(target: "turnwheel", Level::TRACE)).unwrap_or(true)
}

/// Dropping it leaves the span.
pub(super) struct RunSpan<'a> {
    shared: &'a Shared,
    worker: usize,
    span: Span,
}

impl<'a> RunSpan<'a> {
    pub(super) fn enter(shared: &'a Shared, worker: usize, id: ProcessorId) -> Option<Self> {
        if !is_wanted() {
            return None;
        }
        let (names, mut span) = (LazyCell::new(|| Names::of(shared, id)), Span::none());
        call_subscriber(shared, worker, || {
            span = tracing::trace_span!(
                target: "turnwheel",
                "run",
                %id,
                processor = names.processor.as_deref(),
                group = names.group.as_deref(),
                worker
            );
            span.with_subscriber(|(id, subscriber)| subscriber.enter(id));
        });
        Some(Self {
            shared,
            worker,
            span,
        })
    }
}

impl Drop for RunSpan<'_> {
    fn drop(&mut self) {
        // The run may have queued its processor again, and no other worker has been told.
        current::with(|queue| queue.into_iter().for_each(|queue| queue.pay_debt()));
        let span = std::mem::replace(&mut self.span, Span::none());
        call_subscriber(self.shared, self.worker, || {
            span.with_subscriber(|(id, subscriber)| subscriber.exit(id));
        });
        // Apart, as a second panic during the first would abort.
        call_subscriber(self.shared, self.worker, || drop(span));
    }
}

fn call_subscriber(shared: &Shared, worker: usize, call: impl FnOnce()) {
    let reporter = &shared.reporter;
    (reporter.callbacks).watch_on(worker, "the tracing subscriber", || reporter.shield(call));
}
