//! Opens a stream for each piece, reads them in turn, and reopens those that end.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use super::Item;
use super::pieces::{Piece, Pieces, State};
use super::ready::ReadySet;
use crate::feed::backoff::Pacer;
use crate::feed::{Error, Frontier, Source, StreamRequest};
use crate::kv::{Bytes, Span, Timestamp};
use crate::rangefeed::{self, Event, Reader, Recovery};

/// How many events one stream may yield before the next has its turn.
const EVENTS_PER_TURN: u32 = 64;
/// How many rounds one poll may go without an item, should a stream keep waking itself.
const ROUNDS_PER_POLL: u32 = 16;

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub(super) diff: bool,
    pub(super) deliver_ssts: bool,
    pub(super) catch_up_streams: usize,
}

/// Value events that are taken in bulk, and how many more may be.
pub(crate) struct Values {
    pub events: Vec<Event>,
    pub room: usize,
    pub room_in_bytes: usize,
}

impl Values {
    pub fn none() -> Self {
        Self {
            events: Vec::new(),
            room: 0,
            room_in_bytes: 0,
        }
    }

    /// Takes room for `event`, if it is a value in `span` and there is enough.
    fn reserve(&mut self, event: &Event, span: &Span) -> bool {
        let Event::Value {
            key,
            value,
            previous,
            ..
        } = event
        else {
            return false;
        };
        if self.room == 0 {
            return false;
        }
        let bytes = key.len() + value.iter().chain(previous).map(Bytes::len).sum::<usize>();
        let fits = bytes <= self.room_in_bytes && span.contains_key(key);
        if fits {
            self.room -= 1;
            self.room_in_bytes -= bytes;
        }
        fits
    }
}

pub(super) struct Streams {
    source: Arc<dyn Source>,
    pub(super) reader: Reader,
    options: Options,
    pacer: Pacer,
    pieces: Pieces,
    ready: ReadySet,
    events_this_turn: u32,
    /// Restarts since the frontier last rose.
    restarts: u32,
}

impl Streams {
    pub(super) fn new(
        source: Arc<dyn Source>,
        reader: Reader,
        options: Options,
        pacer: Pacer,
    ) -> Self {
        Self {
            source,
            reader,
            options,
            pacer,
            pieces: Pieces::default(),
            ready: ReadySet::default(),
            events_this_turn: 0,
            restarts: 0,
        }
    }

    pub(super) fn source(&self) -> &dyn Source {
        &*self.source
    }

    /// `span` must not overlap any piece.
    pub(super) fn add(&mut self, span: Span, start: Timestamp) {
        self.pieces.insert(uncut(span, start), State::Waiting);
    }

    pub(super) fn remove(&mut self, span: &Span) {
        self.pieces.remove(span);
    }

    pub(super) fn close(&mut self) {
        self.pieces = Pieces::default();
    }

    /// Closes every stream because reading `span` failed, and opens `frontier`'s entries after a
    /// wait. Fails if that has happened too often.
    pub(super) fn restart(
        &mut self,
        frontier: &Frontier,
        now: Instant,
        span: &Span,
        cause: &rangefeed::Error,
    ) -> Result<(), Error> {
        self.close();
        self.source.refresh(span);
        let due = self.pacer.deadline(now, self.restarts);
        self.pacer.count(&mut self.restarts, span, cause)?;
        for (span, start) in frontier.entries() {
            self.pieces.insert(uncut(span, start), State::Delayed(due));
        }
        Ok(())
    }

    pub(super) fn forget_restarts(&mut self) {
        self.restarts = 0;
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.pieces.retry_at()
    }

    /// After an error a piece is missing, so the caller must restart or close.
    pub(super) fn poll(
        &mut self,
        frontier: &Frontier,
        now: Instant,
        cx: &Context<'_>,
        values: &mut Values,
    ) -> Poll<Result<Item, Error>> {
        let limit = self.options.catch_up_streams;
        while let Some(mut piece) = self.pieces.take_next_to_open(now, limit) {
            // Checkpoints of a piece's parts raise the frontier too, and nothing may come below it.
            piece.resume = piece.resume.max(frontier.timestamp());
            let begun = if piece.is_cut {
                self.open(&piece)
            } else {
                self.cut(&piece)
            };
            if let Err(cause) = begun {
                return Poll::Ready(self.recover(piece, cause, now));
            }
        }
        for _ in 0..ROUNDS_PER_POLL {
            while let Some(key) = self.ready.current().cloned() {
                if let Some(outcome) = self.read(&key, now, values) {
                    return Poll::Ready(outcome);
                }
            }
            if !self.ready.next_round(cx.waker()) {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn cut(&mut self, piece: &Piece) -> Result<(), rangefeed::Error> {
        let mut edges = self.source.boundaries(&piece.span)?;
        edges.retain(|key| piece.span.contains_key(key));
        edges.extend([piece.span.start().clone(), piece.span.end().clone()]);
        edges.sort_unstable();
        let pairs = edges.windows(2);
        for mut part in pairs.filter_map(|pair| piece.part(&pair[0], &pair[1])) {
            part.is_cut = true;
            self.pieces.insert(part, State::Waiting);
        }
        Ok(())
    }

    fn open(&mut self, piece: &Piece) -> Result<(), rangefeed::Error> {
        let mut request = StreamRequest::new(piece.span.clone(), piece.resume, self.options.diff);
        request.reader = Some(self.reader.clone());
        let stream = self.source.open(&request)?;
        let key = piece.span.start();
        let state = State::Open(stream, self.ready.waker(key.clone()));
        self.pieces.insert(piece.clone(), state);
        self.ready.insert(key.clone());
        Ok(())
    }

    /// Polls the stream whose turn it is, once. `None` if that gave nothing to report.
    fn read(
        &mut self,
        key: &Bytes,
        now: Instant,
        values: &mut Values,
    ) -> Option<Result<Item, Error>> {
        let Some((piece, stream, waker)) = self.pieces.open(key) else {
            self.end_turn();
            return None;
        };
        let polled = loop {
            match stream.as_mut().poll_next(&mut Context::from_waker(waker)) {
                Poll::Ready(Some(Ok(event))) if values.reserve(&event, &piece.span) => {
                    values.events.push(event);
                }
                other => break other,
            }
            self.events_this_turn += 1;
            if self.events_this_turn == EVENTS_PER_TURN {
                self.ready.insert(key.clone());
                self.end_turn();
                return None;
            }
        };
        let cause = match polled {
            Poll::Pending => {
                self.end_turn();
                return None;
            }
            // The piece's checkpoints are still below the SST, so a catch-up scan will cover it.
            Poll::Ready(Some(Ok(Event::Sst(_)))) if !self.options.deliver_ssts => {
                rangefeed::Error::OpLogMissing
            }
            Poll::Ready(Some(Ok(event))) => {
                let item = admit(piece, event);
                if let Some(Item::Event(Event::Checkpoint { .. })) = item {
                    self.pieces.mark_caught_up(key);
                }
                self.events_this_turn += 1;
                if self.events_this_turn == EVENTS_PER_TURN {
                    self.ready.insert(key.clone());
                    self.end_turn();
                }
                return item.map(Ok);
            }
            Poll::Ready(Some(Err(cause))) => cause,
            Poll::Ready(None) => rangefeed::Error::Closed,
        };
        self.end_turn();
        // The stream is dropped here, and with it anything that it might still yield.
        let (piece, _) = self.pieces.take(key)?;
        Some(self.recover(piece, cause, now))
    }

    fn end_turn(&mut self) {
        self.ready.end_turn();
        self.events_this_turn = 0;
    }

    fn recover(
        &mut self,
        mut piece: Piece,
        cause: rangefeed::Error,
        now: Instant,
    ) -> Result<Item, Error> {
        let span = piece.span.clone();
        match cause.recovery() {
            Recovery::Reopen => {}
            Recovery::Reroute => self.source.refresh(&span),
            Recovery::Recut => {
                self.source.refresh(&span);
                piece.is_cut = false;
            }
            Recovery::Restart | Recovery::Never => return Err(Error::reading(span, cause)),
        }
        // Splits and overflows are routine, so only a piece that makes no progress has to wait.
        let state = match piece.failures.checked_sub(1) {
            None => State::Waiting,
            Some(earlier_waits) => State::Delayed(self.pacer.deadline(now, earlier_waits)),
        };
        self.pacer.count(&mut piece.failures, &span, &cause)?;
        self.pieces.insert(piece, state);
        Ok(Item::Retry { span, cause })
    }
}

fn uncut(span: Span, resume: Timestamp) -> Piece {
    Piece {
        span,
        resume,
        is_cut: false,
        failures: 0,
    }
}

/// Narrows an event to its piece, and notes a checkpoint.
fn admit(piece: &mut Piece, event: Event) -> Option<Item> {
    match event {
        Event::Value { ref key, .. } => piece.span.contains_key(key).then_some(Item::Event(event)),
        Event::Sst(sst) => {
            let span = sst.span.intersect(&piece.span)?;
            Some(Item::Sst { span, sst })
        }
        Event::DeleteRange { span, timestamp } => {
            let span = span.intersect(&piece.span)?;
            Some(Item::Event(Event::DeleteRange { span, timestamp }))
        }
        Event::Checkpoint { span, timestamp } => {
            let span = span.intersect(&piece.span)?;
            if span == piece.span && timestamp > piece.resume {
                piece.resume = timestamp;
                piece.failures = 0;
            }
            // A new processor begins at zero, but what its forerunner promised still holds.
            let timestamp = timestamp.max(piece.resume);
            Some(Item::Event(Event::Checkpoint { span, timestamp }))
        }
    }
}
