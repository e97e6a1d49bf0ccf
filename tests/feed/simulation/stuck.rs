use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use futures_lite::{Stream, stream};
use turnwheel::feed::{EventStream, Source, StreamRequest};
use turnwheel::kv::{Bytes, Span, Timestamp};
use turnwheel::rangefeed::Error;

/// A source on which some keys can lose their quorum. Their streams then go silent, and keep
/// whatever they hold: a place in line, a permit, a scan or a buffer.
#[derive(Clone)]
pub struct Stuck {
    source: Arc<dyn Source>,
    outage: Arc<Mutex<(Option<Span>, Vec<Waker>)>>,
}

impl Stuck {
    pub fn new(source: Arc<dyn Source>) -> Self {
        let outage = Arc::default();
        Self { source, outage }
    }

    /// Ends any outage, and begins one in `span`.
    pub fn set(&self, span: Option<Span>) {
        let (_, silent) = std::mem::replace(&mut *self.outage.lock().unwrap(), (span, Vec::new()));
        silent.into_iter().for_each(Waker::wake);
    }
}

impl Source for Stuck {
    fn now(&self) -> Timestamp {
        self.source.now()
    }

    fn boundaries(&self, span: &Span) -> Result<Vec<Bytes>, Error> {
        self.source.boundaries(span)
    }

    fn refresh(&self, span: &Span) {
        self.source.refresh(span);
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        let mut inner = self.source.open(request)?;
        let (outage, span, mut is_new) = (self.outage.clone(), request.span.clone(), true);
        Ok(Box::pin(stream::poll_fn(move |cx| {
            let mut outage = outage.lock().unwrap();
            if outage.0.as_ref().is_some_and(|it| it.overlaps(&span)) {
                outage.1.push(cx.waker().clone());
                if !is_new {
                    return Poll::Pending;
                }
            }
            is_new = false;
            drop(outage);
            Pin::new(&mut inner).poll_next(cx)
        })))
    }
}
