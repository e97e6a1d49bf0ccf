//! Reads of the past, and how much of it is left.

use bytes::Bytes;
use parking_lot::Mutex;
use turnwheel::kv::{Span, Timestamp, Version};

use super::Store;

/// The limits of one page of a scan. The rows count whether or not they are returned.
const PAGE_ROWS: usize = 4096;
const PAGE_BYTES: usize = 64 << 10;
/// Beyond this many versions of one key, a scan seeks past the rest.
const VERSIONS_BEFORE_SEEKING: usize = 32;

/// Where the history of all the node's ranges ends. Both timestamps only rise.
///
/// A version may be missing only if a later one of its key, at or below `complete`, is there.
#[derive(Default)]
pub(crate) struct Horizon(Mutex<Limits>);

#[derive(Default)]
struct Limits {
    offered: Timestamp,
    complete: Timestamp,
}

impl Horizon {
    /// No new read or feed may begin below this.
    pub fn offered(&self) -> Timestamp {
        self.0.lock().offered
    }

    /// What was read at or above this, before the call, lacked nothing. It is at most `offered`.
    pub fn complete(&self) -> Timestamp {
        self.0.lock().complete
    }

    pub fn stop_offering_below(&self, timestamp: Timestamp) {
        let mut limits = self.0.lock();
        limits.offered = limits.offered.max(timestamp);
    }

    /// To be called before versions go missing.
    pub fn give_up_below(&self, timestamp: Timestamp) {
        let mut limits = self.0.lock();
        limits.offered = limits.offered.max(timestamp);
        limits.complete = limits.complete.max(timestamp);
    }
}

impl Store {
    /// The first keys of `span` that had a value at `at`, and the key to go on from if there may
    /// be more.
    pub fn scan_page(
        &self,
        span: &Span,
        at: Timestamp,
    ) -> anyhow::Result<(Vec<Version>, Option<Bytes>)> {
        let from = |key: &[u8], timestamp| self.versions((key, timestamp), span.end()).peekable();
        let mut versions = from(span.start(), Timestamp::ZERO);
        let (mut rows, mut seen, mut bytes) = (Vec::new(), 0, 0);
        while let Some(first) = versions.next().transpose()? {
            let key = first.key.clone();
            if seen >= PAGE_ROWS || bytes >= PAGE_BYTES {
                return Ok((rows, Some(key)));
            }
            let mut visible = Some(first).filter(|it| it.timestamp <= at);
            for count in 1.. {
                seen += 1;
                match versions.next_if(|it| it.as_ref().is_ok_and(|it| it.key == key)) {
                    None => break,
                    Some(_) if count == VERSIONS_BEFORE_SEEKING => {
                        visible = self.version_before(&key, at.next())?;
                        versions = from(&key, Timestamp::MAX);
                        break;
                    }
                    Some(next) => visible = Some(next?).filter(|it| it.timestamp <= at).or(visible),
                }
            }
            if let Some(row) = visible.filter(|it| it.value.is_some()) {
                bytes += size_of::<Version>() + stored_bytes(&row) as usize;
                rows.push(row);
            }
        }
        Ok((rows, None))
    }
}

/// What a version adds to its range's size.
pub(crate) fn stored_bytes(version: &Version) -> u64 {
    (version.key.len() + version.value.as_ref().map_or(0, Bytes::len)) as u64
}
