//! Turns a host's snapshot into catch-up events, a page at a time.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::ops::ControlFlow;

use super::deletions::{Coverage, Fragment, Fragments};
use crate::kv::{Bytes, RangeDeletion, Snapshot, Span, Timestamp, Version};
use crate::rangefeed::error::{Error, Violation};
use crate::rangefeed::event::Event;
use crate::rangefeed::memory::ENTRY_OVERHEAD;

pub(crate) struct Scan {
    snapshot: Box<dyn Snapshot>,
    span: Span,
    start: Timestamp,
    diff: bool,
    /// Read by the first page.
    deletions: Option<Deletions>,
    /// Committed versions that have been read and not yet turned into events.
    versions: VecDeque<Version>,
    last_read: Option<(Bytes, Timestamp)>,
    snapshot_exhausted: bool,
    /// The last committed version passed, which is the next one's previous value.
    older: Option<Version>,
}

pub(crate) struct Page {
    pub events: VecDeque<Event>,
    pub is_last: bool,
}

struct Deletions {
    /// Those above the start.
    to_emit: Peekable<Fragments>,
    /// All of them: one at or below the start still hides a previous value.
    covering: Coverage,
}

impl Scan {
    pub(crate) fn new(
        snapshot: Box<dyn Snapshot>,
        span: Span,
        start: Timestamp,
        diff: bool,
    ) -> Self {
        Self {
            snapshot,
            span,
            start,
            diff,
            deletions: None,
            versions: VecDeque::new(),
            last_read: None,
            snapshot_exhausted: false,
            older: None,
        }
    }

    /// Reads about `page_bytes`. The page is empty if all of that was at or below the start.
    pub(crate) fn next_page(&mut self, page_bytes: usize) -> Result<Page, Error> {
        let mut deletions = match self.deletions.take() {
            Some(deletions) => deletions,
            None => self.read_deletions()?,
        };
        if self.versions.is_empty() && !self.snapshot_exhausted {
            self.read_versions(page_bytes)?;
        }
        let mut events = VecDeque::new();
        // `read_versions` bounds the points, so only fragments are counted here.
        let mut fragment_bytes = 0;
        while fragment_bytes < page_bytes {
            let fragment = deletions
                .to_emit
                .next_if(|fragment| match self.versions.front() {
                    Some(version) => *fragment.span.start() <= version.key,
                    None => self.snapshot_exhausted,
                });
            if let Some(Fragment { span, timestamps }) = fragment {
                fragment_bytes += timestamps.len() * ENTRY_OVERHEAD;
                events.extend(timestamps.into_iter().map(|timestamp| Event::DeleteRange {
                    span: span.clone(),
                    timestamp,
                }));
            } else if let Some(version) = self.versions.pop_front() {
                events.extend(self.pass(version, &mut deletions));
            } else {
                break;
            }
        }
        let is_last = self.snapshot_exhausted
            && self.versions.is_empty()
            && deletions.to_emit.peek().is_none();
        self.deletions = Some(deletions);
        Ok(Page { events, is_last })
    }

    fn read_deletions(&mut self) -> Result<Deletions, Error> {
        let stored = self.snapshot.range_deletions(&self.span)?;
        let clipped = stored.iter().filter_map(|deletion| {
            Some(RangeDeletion {
                span: deletion.span.intersect(&self.span)?,
                timestamp: deletion.timestamp,
            })
        });
        let new = clipped.clone().filter(|it| it.timestamp > self.start);
        Ok(Deletions {
            to_emit: Fragments::new(new.collect()).peekable(),
            covering: Coverage::new(clipped.filter(|_| self.diff).collect()),
        })
    }

    fn read_versions(&mut self, page_bytes: usize) -> Result<(), Error> {
        let after = self.last_read.clone();
        let after = after.as_ref().map(|(key, at)| (&key[..], *at));
        let (mut bytes, mut violation) = (0, None);
        self.snapshot.versions(&self.span, after, &mut |version| {
            if let Err(broken) = check(&version, &self.span, self.last_read.as_ref()) {
                violation.get_or_insert(broken);
                return ControlFlow::Break(());
            }
            self.last_read = Some((version.key.clone(), version.timestamp));
            bytes += ENTRY_OVERHEAD + version.key.len();
            bytes += version.value.as_ref().map_or(0, Bytes::len);
            if !version.provisional {
                self.versions.push_back(version);
            }
            if bytes < page_bytes {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        self.snapshot_exhausted = bytes < page_bytes;
        violation.map_or(Ok(()), |violation| Err(violation.into()))
    }

    /// Moves past a committed version, and returns its event if it is above the start.
    fn pass(&mut self, version: Version, deletions: &mut Deletions) -> Option<Event> {
        let older = match self.diff {
            true => self.older.replace(version.clone()),
            false => None,
        };
        (version.timestamp > self.start).then(|| Event::Value {
            previous: older
                .filter(|older| older.key == version.key)
                .filter(|older| {
                    !deletions
                        .covering
                        .lies_between(&older.key, older.timestamp, version.timestamp)
                })
                .and_then(|older| older.value),
            key: version.key,
            timestamp: version.timestamp,
            value: version.value,
        })
    }
}

fn check(
    version: &Version,
    span: &Span,
    last: Option<&(Bytes, Timestamp)>,
) -> Result<(), Violation> {
    let (key, timestamp) = (|| version.key.clone(), version.timestamp);
    if !span.contains_key(&version.key) {
        Err(Violation::KeyOutsideSpan { key: key() })
    } else if timestamp.is_zero() {
        Err(Violation::Unversioned { key: key() })
    } else if last.is_some_and(|(key, at)| (key, *at) >= (&version.key, timestamp)) {
        let key = key();
        Err(Violation::ScanOutOfOrder { key, timestamp })
    } else {
        Ok(())
    }
}
