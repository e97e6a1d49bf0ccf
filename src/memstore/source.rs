//! The store as a feed's [`Source`].

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;

use super::MemStore;
use crate::feed::{EventStream, Row, ScanPage, ScanRequest, Source, StreamRequest};
use crate::kv::{Bytes, HostError, Span, Timestamp};
use crate::rangefeed::{Error, Event, PermitRequest, Subscription};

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

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        let permit = self.hub().catch_up_permit();
        let stream = StoreStream::Queued(self.clone(), request.clone(), permit);
        Ok(Box::pin(stream))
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

/// Registers once it has a catch-up permit, so that the caller never waits for one.
enum StoreStream {
    Queued(MemStore, StreamRequest, PermitRequest),
    Registered(Subscription),
    Refused,
}

impl Stream for StoreStream {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Self::Queued(store, request, permit) = &mut *self {
            let catch_up = (request.start, ready!(Pin::new(permit).poll(cx)));
            match store.register(request.span.clone(), request.diff, Some(catch_up)) {
                Ok(subscription) => *self = Self::Registered(subscription),
                Err(error) => {
                    *self = Self::Refused;
                    return Poll::Ready(Some(Err(error)));
                }
            }
        }
        match &mut *self {
            Self::Registered(subscription) => Pin::new(subscription).poll_next(cx),
            _ => Poll::Ready(None),
        }
    }
}
