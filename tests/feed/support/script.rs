use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::task::{Poll, Waker};

use turnwheel::feed::{Builder, Client, EventStream, ScanPage, ScanRequest, Source, StreamRequest};
use turnwheel::kv::{Bytes, Span, Timestamp};
use turnwheel::rangefeed::{Error, Event};

use super::{WATCHDOG, span, ts};

/// A source that does only what the test tells it to.
#[derive(Clone, Default)]
pub struct Script(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
pub struct State {
    pub now: Timestamp,
    pub boundaries: Vec<Bytes>,
    pub routing_errors: VecDeque<Error>,
    pub open_errors: VecDeque<Error>,
    pub pages: VecDeque<Result<ScanPage, Error>>,
    pub refreshed: Vec<Span>,
    pub polls: usize,
    opened: Vec<(Span, u64)>,
    streams: Vec<Wire>,
}

struct Wire {
    span: Span,
    items: VecDeque<Option<Result<Event, Error>>>,
    waker: Option<Waker>,
    /// Shared with the stream, for as long as that lives.
    alive: Arc<()>,
}

impl Wire {
    fn is_open(&self) -> bool {
        Arc::strong_count(&self.alive) > 1
    }
}

impl Script {
    /// A source whose ranges begin at each of `boundaries`' letters.
    pub fn new(boundaries: &str) -> Self {
        let script = Self::default();
        script.route(boundaries);
        script
    }

    /// A client of `edges` that starts at 1.
    pub fn client(&self, edges: &str) -> Builder {
        Client::builder(self.clone()).span(span(edges)).start(ts(1))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap()
    }

    pub fn route(&self, boundaries: &str) {
        self.state().boundaries = boundaries.bytes().map(|key| vec![key].into()).collect();
    }

    /// The span and start of each attempt to open since the last call.
    pub fn opened(&self) -> Vec<(Span, u64)> {
        std::mem::take(&mut self.state().opened)
    }

    pub fn open_streams(&self) -> usize {
        self.state().streams.iter().filter(|w| w.is_open()).count()
    }

    pub fn send(&self, edges: &str, event: Event) {
        self.push(&span(edges), Some(Ok(event)));
    }

    pub fn fail(&self, edges: &str, error: Error) {
        self.push(&span(edges), Some(Err(error)));
    }

    /// Queues an item on the open stream of exactly `span`, and waits for one if there is none.
    pub fn push(&self, span: &Span, item: Option<Result<Event, Error>>) {
        let takes_it = |wire: &Wire| wire.span == *span && wire.is_open();
        let missing = |state: &mut State| !state.streams.iter().any(takes_it);
        let waited = self.0.1.wait_timeout_while(self.state(), WATCHDOG, missing);
        let (mut state, _) = waited.unwrap();
        let wire = state.streams.iter_mut().find(|wire| takes_it(wire));
        let wire = wire.expect("no stream is open for the span");
        wire.items.push_back(item);
        let waker = wire.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Source for Script {
    fn now(&self) -> Timestamp {
        self.state().now
    }

    fn boundaries(&self, _: &Span) -> Result<Vec<Bytes>, Error> {
        let mut state = self.state();
        let error = state.routing_errors.pop_front();
        error.map_or_else(|| Ok(state.boundaries.clone()), Err)
    }

    fn refresh(&self, span: &Span) {
        self.state().refreshed.push(span.clone());
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        let (mut state, span) = (self.state(), request.span.clone());
        state.opened.push((span.clone(), request.start.wall));
        if let Some(error) = state.open_errors.pop_front() {
            return Err(error);
        }
        let (script, index, alive) = (self.clone(), state.streams.len(), Arc::new(()));
        state.streams.push(Wire {
            span,
            items: VecDeque::new(),
            waker: None,
            alive: alive.clone(),
        });
        self.0.1.notify_all();
        Ok(Box::pin(futures_lite::stream::poll_fn(move |cx| {
            let _held = &alive;
            let mut state = script.state();
            state.polls += 1;
            let wire = &mut state.streams[index];
            let item = wire.items.pop_front();
            wire.waker = item.is_none().then(|| cx.waker().clone());
            item.map_or(Poll::Pending, Poll::Ready)
        })))
    }

    fn scan(&self, _: &ScanRequest) -> Result<ScanPage, Error> {
        let page = self.state().pages.pop_front();
        page.unwrap_or_else(|| Ok(ScanPage::default()))
    }
}
