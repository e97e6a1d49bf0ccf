//! What a feed needs from its host.

use std::pin::Pin;
use std::sync::Arc;

use futures_core::Stream;

use super::opening::Opening;
use crate::kv::{Bytes, HostError, Span, Timestamp};
use crate::rangefeed::{CatchUpPermit, Error, Event, Hub, PermitRequest, Reader, Subscription};

/// One registration's events. A boxed [`Subscription`](crate::rangefeed::Subscription) is one.
///
/// It yields catch-up events, one checkpoint, live events, and then an error or nothing more.
/// Dropping it must cancel the registration.
pub type EventStream = Pin<Box<dyn Stream<Item = Result<Event, Error>> + Send>>;

/// The host's side of a feed: it routes, opens streams and scans.
///
/// The methods run on the thread that polls the feed, but `now` and `attach` also on the one that
/// builds it, and `now` on any that reads a changefeed's metrics. An error's
/// [`recovery`](Error::recovery) decides what the feed does next.
pub trait Source: Send + Sync + 'static {
    /// The current time, which stands in for a zero start. It must not be zero.
    fn now(&self) -> Timestamp;

    /// The keys in `span` at which ranges begin, in any order. Keys outside `span` are ignored.
    ///
    /// The answer may be stale: [`open`](Self::open) then fails with [`Error::KeyMismatch`].
    ///
    /// # Errors
    ///
    /// If routing is unavailable.
    fn boundaries(&self, span: &Span) -> Result<Vec<Bytes>, Error>;

    /// Forgets any routing cached for `span`, because it has proved wrong.
    fn refresh(&self, span: &Span) {
        let _ = span;
    }

    /// Hears of a new feed, before its first scan or stream. Pass the reader to
    /// [`Hub::track`](crate::rangefeed::Hub::track), so that reports show the history that it needs.
    fn attach(&self, reader: &Reader) {
        let _ = reader;
    }

    /// Opens a stream over part of one range, with a catch-up scan from the request's start.
    ///
    /// Do not wait here for a catch-up permit: the caller may be the one who has to read another
    /// stream to free it. Return [a stream that waits](StreamRequest::open_on), or
    /// [`Error::Overloaded`].
    ///
    /// # Errors
    ///
    /// [`Error::KeyMismatch`] unless one range holds the span, and [`Error::BelowGcThreshold`] if
    /// the history is gone. Any error may instead be the stream's first item.
    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error>;

    /// Reads the first page of the rows that are live in a span at a timestamp. The span may cross
    /// ranges, and the page may stop at a range's end.
    ///
    /// The read must be repeatable: once it returns, nothing more may commit in the page at or
    /// below the timestamp. Such a write would be in neither the scan nor the stream after it.
    ///
    /// Only initial scans and backfills call this. If it is left out, they fail at once with
    /// [`ScanUnsupported`](super::Error::ScanUnsupported).
    ///
    /// # Errors
    ///
    /// [`Error::BelowGcThreshold`] if the history is gone. [`Error::Overloaded`] asks for a later
    /// attempt, for example while an intent is in the way.
    fn scan(&self, request: &ScanRequest) -> Result<ScanPage, Error> {
        let _ = request;
        Err(Error::Host(HostError::new(super::Error::ScanUnsupported)))
    }
}

impl<S: Source + ?Sized> Source for Arc<S> {
    fn now(&self) -> Timestamp {
        (**self).now()
    }

    fn boundaries(&self, span: &Span) -> Result<Vec<Bytes>, Error> {
        (**self).boundaries(span)
    }

    fn refresh(&self, span: &Span) {
        (**self).refresh(span);
    }

    fn attach(&self, reader: &Reader) {
        (**self).attach(reader);
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        (**self).open(request)
    }

    fn scan(&self, request: &ScanRequest) -> Result<ScanPage, Error> {
        (**self).scan(request)
    }
}

/// The argument of [`Source::open`]. Two are equal if they ask for the same events.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StreamRequest {
    /// The keys to watch.
    pub span: Span,
    /// Changes above this timestamp are wanted. A feed never passes zero.
    pub start: Timestamp,
    /// Whether previous values are wanted.
    pub diff: bool,
    /// The feed that asks.
    pub reader: Option<Reader>,
}

impl StreamRequest {
    /// A request from its parts.
    pub fn new(span: Span, start: Timestamp, diff: bool) -> Self {
        Self {
            span,
            start,
            diff,
            reader: None,
        }
    }

    /// Asks `hub` for a catch-up permit, on behalf of the request's reader if it has one.
    pub fn permit(&self, hub: &Hub) -> PermitRequest {
        match &self.reader {
            Some(reader) => hub.catch_up_permit_for(reader),
            None => hub.catch_up_permit(),
        }
    }

    /// A stream that waits for a [permit](Self::permit), calls `register` on the polling thread,
    /// and then yields the subscription's events.
    pub fn open_on(
        &self,
        hub: &Hub,
        register: impl FnOnce(CatchUpPermit) -> Result<Subscription, Error> + Send + 'static,
    ) -> EventStream {
        Box::pin(Opening::new(self.permit(hub), Box::new(register)))
    }
}

impl PartialEq for StreamRequest {
    fn eq(&self, other: &Self) -> bool {
        (&self.span, self.start, self.diff) == (&other.span, other.start, other.diff)
    }
}

impl Eq for StreamRequest {}

/// The argument of [`Source::scan`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanRequest {
    /// The keys to read.
    pub span: Span,
    /// The time to read at. Versions at exactly this time are visible.
    pub timestamp: Timestamp,
    /// About how many bytes of keys and values to return. One row may exceed it.
    pub max_bytes: usize,
}

impl ScanRequest {
    /// A request from its parts.
    pub fn new(span: Span, timestamp: Timestamp, max_bytes: usize) -> Self {
        Self {
            span,
            timestamp,
            max_bytes,
        }
    }
}

/// The answer of [`Source::scan`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanPage {
    /// Every live row from the span's start up to `resume`, in any order.
    pub rows: Vec<Row>,
    /// The first key not read, which is above the span's start. `None` if all were read.
    pub resume: Option<Bytes>,
}

impl ScanPage {
    /// A page from its parts.
    pub fn new(rows: Vec<Row>, resume: Option<Bytes>) -> Self {
        Self { rows, resume }
    }
}

/// A live row.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The key.
    pub key: Bytes,
    /// The value.
    pub value: Bytes,
    /// When this version was written.
    pub timestamp: Timestamp,
}

impl Row {
    /// A row from its parts.
    pub fn new(key: impl Into<Bytes>, value: impl Into<Bytes>, timestamp: Timestamp) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
            timestamp,
        }
    }
}
