//! What a feed's catch-up scan reads.

use std::ops::ControlFlow;

use turnwheel::feed::Storage;
use turnwheel::kv::{HostError, RangeDeletion, Snapshot, Span, Timestamp, Version};
use turnwheel::rangefeed::Error;

use crate::storage::{Applied, Store};

/// A range's versions, as far as they were published. Versions never change and a range's
/// timestamps only rise, so a copy of this is all the snapshot that a catch-up scan needs, for as
/// long as the horizon stays behind it.
#[derive(Clone)]
pub(super) struct History {
    pub store: Store,
    pub applied: Applied,
}

impl Storage for History {
    fn snapshot(&self, _: &Span, start: Timestamp) -> Result<impl Snapshot, Error> {
        let history = self.clone();
        Ok(CatchUp { history, start })
    }
}

struct CatchUp {
    history: History,
    start: Timestamp,
}

impl Snapshot for CatchUp {
    fn gc_threshold(&self) -> Timestamp {
        self.history.store.horizon.complete()
    }

    fn range_deletions(&mut self, _: &Span) -> Result<Vec<RangeDeletion>, HostError> {
        Ok(Vec::new())
    }

    fn versions(
        &mut self,
        span: &Span,
        after: Option<(&[u8], Timestamp)>,
        visit: &mut dyn FnMut(Version) -> ControlFlow<()>,
    ) -> Result<(), HostError> {
        let start = match after {
            Some((key, timestamp)) => (key, timestamp.next()),
            None => (&span.start()[..], Timestamp::ZERO),
        };
        let History { store, applied } = &self.history;
        // This has its own view of the store, from which nothing is deleted any more.
        let versions = store.users.versions(start, span.end());
        let (start, threshold) = (self.start, self.gc_threshold());
        if start < threshold {
            return Err(HostError::new(Error::BelowGcThreshold { start, threshold }));
        }
        for version in versions {
            let version = version.map_err(HostError::new)?;
            if version.timestamp <= applied.closed && visit(version).is_break() {
                break;
            }
        }
        Ok(())
    }
}
