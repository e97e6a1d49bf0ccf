//! One pass over a range's versions. It deletes the old ones, and measures what is left.
//!
//! A key's last version stays even if it is a deletion: a node that was down has to learn of it.

use bytes::Bytes;
use turnwheel::kv::{Span, Timestamp};

use crate::feeds::Progress;
use crate::host::Host;
use crate::ranges::LocalRange;
use crate::storage::{DiskWrite, stored_bytes};

/// What reading a version, and seeking one, cost besides their bytes.
const ROW_COST: u64 = 256;
const SEEK_COST: u64 = 2048;

pub(super) struct Sweep {
    /// As at the start. Later versions are left alone, and were counted as they came.
    progress: Progress,
    span: Span,
    /// The key, the timestamp and the size of the version that was read last.
    last: Option<(Bytes, Timestamp, u64)>,
    found: Findings,
}

#[derive(Default)]
pub(super) struct Findings {
    pub epoch: u32,
    /// The versions that were replaced at or below this are gone.
    pub deleted_up_to: Timestamp,
    pub bytes: u64,
    pub has_two_keys: bool,
    /// The key that best halves the range.
    pub middle: Option<Bytes>,
}

impl Sweep {
    pub fn new(host: &Host, range: &LocalRange) -> Self {
        // Before the span, so that it never speaks for keys that had gone to another range.
        let progress = *range.feed().progress();
        let horizon = host
            .policy
            .keep_history
            .map(|_| host.store.horizon.complete());
        Self {
            progress,
            span: host.ranges.span(range),
            last: None,
            found: Findings {
                epoch: progress.epoch,
                // The entries that are yet to be applied test their conditions against the rest.
                deleted_up_to: horizon.unwrap_or_default().min(progress.applied.closed),
                ..Findings::default()
            },
        }
    }

    /// Reads on until `budget` is spent, and says whether the range's end was reached.
    pub fn advance(&mut self, host: &Host, budget: &mut u64) -> anyhow::Result<bool> {
        let start = match &self.last {
            Some((key, timestamp, _)) => (&key[..], timestamp.next()),
            None => (&self.span.start()[..], Timestamp::ZERO),
        };
        let (found, mut write, mut is_done) = (&mut self.found, DiskWrite::default(), true);
        *budget = budget.saturating_sub(SEEK_COST);
        for version in host.store.users.versions(start, self.span.end()) {
            let version = version?;
            let (bytes, timestamp) = (stored_bytes(&version), version.timestamp);
            match self.last.take() {
                Some((key, ..)) if key != version.key => {
                    found.has_two_keys = true;
                    if found.middle.is_none() || found.bytes <= self.progress.bytes / 2 {
                        found.middle = Some(version.key.clone());
                    }
                }
                Some((key, replaced, bytes)) if timestamp <= found.deleted_up_to => {
                    found.bytes -= bytes;
                    write.garbage.push((key, replaced));
                }
                _ => {}
            }
            if timestamp <= self.progress.applied.closed {
                found.bytes += bytes;
            }
            self.last = Some((version.key, timestamp, bytes));
            *budget = budget.saturating_sub(ROW_COST + bytes);
            if *budget == 0 {
                is_done = false;
                break;
            }
        }
        host.disk.push(write);
        host.disk.flush();
        Ok(is_done)
    }

    /// Corrects the range's size. `None` if a split or a snapshot came in between.
    pub fn finish(mut self, range: &LocalRange) -> Option<Findings> {
        let mut progress = range.feed().progress();
        if progress.epoch != self.progress.epoch {
            return None;
        }
        progress.bytes = self.found.bytes + (progress.bytes - self.progress.bytes);
        // The middle was judged by the old size. If that was far off, the next sweep does better.
        if self.found.bytes.abs_diff(self.progress.bytes) > self.found.bytes / 4 {
            self.found.middle = None;
        }
        Some(self.found)
    }
}
