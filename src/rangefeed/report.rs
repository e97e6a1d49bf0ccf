use std::time::Duration;

use crate::kv::{Bytes, Span, Timestamp};

/// The state of a store's feeds. See [`Hub::report`](super::Hub::report).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// One for each [`Reader`](super::Reader), and one for each registration that has none.
    pub feeds: Vec<FeedReport>,
}

impl Report {
    /// The lowest frontier: every feed can resume while the GC threshold is at or below this.
    /// `None` if no feed needs any history.
    pub fn oldest_needed(&self) -> Option<Timestamp> {
        let frontiers = self.feeds.iter().map(|feed| feed.frontier);
        frontiers.filter(|it| !it.is_zero()).min()
    }
}

/// One feed in a [`Report`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeedReport {
    /// Its reader's name, if it has a reader.
    pub name: Option<String>,
    /// The timestamp from which it would resume. Zero if it has none.
    pub frontier: Timestamp,
    /// How far the frontier is behind the hub's clock, if there is a frontier.
    pub lag: Option<Duration>,
    /// Its registrations on this store.
    pub streams: usize,
    /// The charge of its unread live events. Events that feeds share count for each of them.
    pub buffered_bytes: usize,
    /// How many of its streams have been cut off for lack of room.
    pub evictions: u64,
    /// The catch-up scans that it has begun and not read to their end.
    pub scans: Vec<ScanReport>,
}

/// The progress of one catch-up scan.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanReport {
    /// The keys that it covers, in ascending order.
    pub span: Span,
    /// How many events its reader has taken.
    pub events: u64,
    /// The key that is to be read next. `None` while the store is reading a page.
    pub next_key: Option<Bytes>,
}
