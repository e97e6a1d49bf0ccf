//! The store as a feed's [`Source`].

use super::MemStore;
use crate::feed::{EventStream, Row, ScanPage, ScanRequest, Source, StreamRequest};
use crate::kv::{Bytes, HostError, Span, Timestamp};
use crate::rangefeed::{Error, Reader};

impl Source for MemStore {
    fn now(&self) -> Timestamp {
        MemStore::now(self)
    }

    fn boundaries(&self, span: &Span) -> Result<Vec<Bytes>, Error> {
        // No range will ever hold such a span, so the client must not take it for stale routing.
        if !Self::keyspace().contains(span) {
            let key = span.end().clone();
            return Err(feed_error(super::Error::OutsideKeyspace { key }));
        }
        let ranges = self.ranges(span);
        Ok(ranges.iter().map(|range| range.start().clone()).collect())
    }

    fn attach(&self, reader: &Reader) {
        self.hub().track(reader);
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        let (store, span) = (self.clone(), request.span.clone());
        let (start, diff) = (request.start, request.diff);
        Ok(request.open_on(self.hub(), move |permit| {
            store.register(span, diff, Some((start, permit)))
        }))
    }

    fn scan(&self, request: &ScanRequest) -> Result<ScanPage, Error> {
        let page = MemStore::scan(self, &request.span, request.timestamp, request.max_bytes);
        let page = page.map_err(feed_error)?;
        let rows = page.rows.into_iter();
        let rows = rows.map(|row| Row::new(row.key, row.value, row.timestamp));
        let resume = page.rest.map(|rest| rest.start().clone());
        Ok(ScanPage::new(rows.collect(), resume))
    }
}

fn feed_error(error: super::Error) -> Error {
    match error {
        super::Error::BelowGcThreshold {
            timestamp: start,
            threshold,
        } => Error::BelowGcThreshold { start, threshold },
        other => Error::Host(HostError::new(other)),
    }
}
