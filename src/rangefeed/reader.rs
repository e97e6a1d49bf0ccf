use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use crate::Group;
use crate::kv::Timestamp;
use crate::sync::Mutex;

/// Stands for one feed, over all its streams and between them. Clones are the same reader.
///
/// A hub shares its catch-up permits fairly between readers, and [reports](super::Hub::report) on
/// each for as long as a clone exists. A feed client has one of its own.
#[derive(Clone)]
pub struct Reader(Arc<Shared>);

struct Shared {
    id: u64,
    name: String,
    progress: Mutex<Progress>,
    group: Mutex<Option<Group>>,
}

#[derive(Default)]
struct Progress {
    frontier: Timestamp,
    evictions: u64,
}

pub(crate) struct WeakReader(Weak<Shared>);

impl WeakReader {
    pub(crate) fn upgrade(&self) -> Option<Reader> {
        self.0.upgrade().map(Reader)
    }
}

impl Reader {
    /// A reader that needs the history above `frontier`. The name is only for reports.
    pub fn new(name: impl Into<String>, frontier: Timestamp) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Shared {
            // A plain counter: it publishes no data.
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name: name.into(),
            group: Mutex::default(),
            progress: Mutex::new(Progress {
                frontier,
                evictions: 0,
            }),
        }))
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The timestamp from which the feed would resume. Zero means that it needs no history.
    pub fn frontier(&self) -> Timestamp {
        self.0.progress.lock().frontier
    }

    /// Moves the [frontier](Self::frontier), in either direction.
    pub fn set_frontier(&self, frontier: Timestamp) {
        self.0.progress.lock().frontier = frontier;
    }

    /// Has its later catch-up scans count as `group`'s in the blocking lane, and not as their
    /// ranges'. A hub on another scheduler than the group's refuses them.
    pub fn set_group(&self, group: &Group) {
        let _former = self.0.group.lock().replace(group.clone());
    }

    pub(crate) fn group(&self) -> Option<Group> {
        self.0.group.lock().clone()
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn evictions(&self) -> u64 {
        self.0.progress.lock().evictions
    }

    pub(crate) fn count_eviction(&self) {
        self.0.progress.lock().evictions += 1;
    }

    pub(crate) fn downgrade(&self) -> WeakReader {
        WeakReader(Arc::downgrade(&self.0))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("name", &self.name())
            .field("frontier", &self.frontier())
            .finish()
    }
}
