//! A run that someone wants to know about: a sample, a profile, a recording or a span.

use crate::scheduler::shared::Shared;
use crate::scheduler::table::{Note, SlotRef};

/// Calls `run` for the slot's occupant, whose turn the worker holds.
#[inline(always)]
pub(crate) fn time_run(shared: &Shared, worker: usize, slot: SlotRef<'_>, run: impl FnOnce()) {
    let (status, id) = (&shared.statuses[worker], shared.ready.table.occupant(slot));
    #[cfg(feature = "metrics")]
    let sample = super::samples::Sample::begin(shared, slot);
    slot.set_note(Note::None);
    #[cfg(feature = "tracing")]
    let _span = super::span::RunSpan::enter(shared, worker, id);
    let runs = status.runs.get();
    let is_tapped = status.tap.begin_run(shared, id);
    run();
    if is_tapped {
        (status.tap).end_run(shared.stopwatch.now(), status.runs.get() > runs);
    }
    #[cfg(feature = "metrics")]
    if let Some(sample) = sample {
        sample.end(shared, worker);
    }
}
