//! The system range as a changefeed's `Source`.

use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use turnwheel::feed::{EventStream, Row, ScanPage, ScanRequest, Source, Storage, StreamRequest};
use turnwheel::kv::{Clock, HostError, RangeDeletion, Snapshot, Span, Timestamp, Version};
use turnwheel::rangefeed::Error;

use super::horizon;
use crate::host::Host;
use crate::storage::Versions;

pub(crate) struct TableSource(pub Arc<Host>);

fn unreadable(error: anyhow::Error) -> Error {
    Error::Host(HostError::new(error))
}

/// History is deleted only after the horizon has moved, so this vouches for the reads before it.
fn check_horizon(store: &Versions, start: Timestamp) -> Result<(), Error> {
    match horizon(store, Timestamp::MAX).map_err(unreadable)? {
        (threshold, _) if start < threshold => Err(Error::BelowGcThreshold { start, threshold }),
        _ => Ok(()),
    }
}

impl Source for TableSource {
    fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    fn boundaries(&self, _: &Span) -> Result<Vec<Bytes>, Error> {
        Ok(Vec::new())
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        Ok(self.0.system.replica.open(request))
    }

    fn attach(&self, reader: &turnwheel::rangefeed::Reader) {
        self.0.system.hub.track(reader);
    }

    fn scan(&self, request: &ScanRequest) -> Result<ScanPage, Error> {
        let system = &self.0.system;
        if request.timestamp.wall > system.published().wall {
            return Err(Error::Overloaded);
        }
        let (mut page, mut bytes) = (ScanPage::default(), 0);
        for row in system.store.live(&request.span, request.timestamp) {
            let (key, (value, timestamp)) = row.map_err(unreadable)?;
            if bytes >= request.max_bytes.max(1) {
                page.resume = Some(key);
                break;
            }
            bytes += key.len() + value.len();
            page.rows.push(Row::new(key, value, timestamp));
        }
        check_horizon(&system.store, request.timestamp)?;
        Ok(page)
    }
}

/// The versions up to `closed`. A copy is a snapshot, for a catch-up from `start`.
#[derive(Clone)]
pub(super) struct Published {
    store: Versions,
    pub closed: Timestamp,
    start: Timestamp,
}

impl Published {
    pub fn new(store: Versions, closed: Timestamp) -> Self {
        let start = Timestamp::ZERO;
        Self {
            store,
            closed,
            start,
        }
    }
}

impl Storage for Published {
    fn snapshot(&self, _: &Span, start: Timestamp) -> Result<impl Snapshot, Error> {
        check_horizon(&self.store, start)?;
        Ok(Self {
            start,
            ..self.clone()
        })
    }
}

impl Snapshot for Published {
    fn gc_threshold(&self) -> Timestamp {
        // It is checked with each page instead, as it may move meanwhile.
        Timestamp::ZERO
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
        let first = (&span.start()[..], Timestamp::ZERO);
        let start = after.map_or(first, |(key, timestamp)| (key, timestamp.next()));
        for version in self.store.versions(start, span.end()) {
            let version = version.map_err(HostError::new)?;
            if version.timestamp <= self.closed && visit(version).is_break() {
                break;
            }
        }
        check_horizon(&self.store, self.start).map_err(HostError::new)
    }
}
