//! A source whose streams are opened at once, and polled only later.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures_core::Stream;

use crate::feed::{EventStream, Source, StreamRequest};
use crate::kv::{Bytes, Span, Timestamp};
use crate::rangefeed::{Error, Event};

/// No stream is polled until this is set.
pub(super) type Gate = Arc<OnceLock<()>>;

pub(super) struct Gated<T>(pub T, pub Gate);

impl Source for Gated<Arc<dyn Source>> {
    fn now(&self) -> Timestamp {
        self.0.now()
    }

    fn boundaries(&self, span: &Span) -> Result<Vec<Bytes>, Error> {
        self.0.boundaries(span)
    }

    fn refresh(&self, span: &Span) {
        self.0.refresh(span);
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        Ok(Box::pin(Gated(self.0.open(request)?, self.1.clone())))
    }
}

impl Stream for Gated<EventStream> {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.1.get().is_none() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.0.as_mut().poll_next(cx)
    }
}
