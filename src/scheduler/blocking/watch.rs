//! Noticing that jobs hold the whole lane.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Jobs;
use crate::scheduler::Report;
use crate::scheduler::clock::Nanos;
use crate::scheduler::shared::Shared;

/// For an edit that may leave the lane held, which the watch thread must then come to see.
pub(super) fn edit_and_watch<R>(shared: &Shared, edit: impl FnOnce(&mut Jobs) -> R) -> R {
    let (result, held_since) = shared.blocking.edit(|jobs| (edit(jobs), jobs.held_since()));
    if let (Some(since), Some(threshold)) = (held_since, shared.config.stall_threshold) {
        (shared.reporter.callbacks.alarm).ring_by(since.saturating_add(threshold));
    }
    result
}

/// Reports the jobs that hold the whole lane, once until another job starts.
#[derive(Default)]
pub(crate) struct LaneWatch {
    /// When the newest job of the last report started.
    reported: Option<Nanos>,
}

impl LaneWatch {
    /// Returns when to poll again, unless the alarm rings first.
    pub(crate) fn poll(&mut self, shared: &Shared) -> Option<Nanos> {
        let (lane, threshold) = (&shared.blocking, shared.config.stall_threshold?);
        if lane.running.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let jobs = lane.jobs.lock();
        let since = (jobs.held_since()).filter(|&since| Some(since) > self.reported)?;
        let elapsed = shared.ready.clock.now().saturating_sub(since);
        if elapsed < threshold {
            return Some(since.saturating_add(threshold));
        }
        let (owners, waiting) = (jobs.running_owners(), jobs.waiting());
        drop(jobs);
        self.reported = Some(since);
        shared.reporter.send(Report::LaneStalled {
            owners,
            waiting,
            elapsed: Duration::from_nanos(elapsed),
        });
        None
    }
}
