use turnwheel::kv::{Span, Timestamp};
use turnwheel::memstore::{MemStore, SubscribeOptions};
use turnwheel::rangefeed::{Error, Recovery};

use crate::oracle::{History, Oracle};
use crate::support::Reader;

/// The part of a client's span that one stream covers.
struct Piece {
    span: Span,
    resume: Timestamp,
    stream: Option<Reader>,
}

/// Follows a span through splits, merges and overflows. It stands in for the feed client, so that
/// this layer is tested without the one above.
pub struct Client {
    diff: bool,
    pieces: Vec<Piece>,
    /// Sees every stream. It proves that nothing is lost between them.
    overall: Oracle,
    /// One for each stream that is over.
    past: Vec<Oracle>,
    pub statuses: Vec<Error>,
    pub events: usize,
}

impl Client {
    pub fn new(span: Span, start: Timestamp, diff: bool) -> Self {
        Self {
            diff,
            overall: Oracle::new(span.clone(), start).diff(diff).reconnecting(),
            pieces: vec![Piece {
                span,
                resume: start,
                stream: None,
            }],
            past: Vec::new(),
            statuses: Vec::new(),
            events: 0,
        }
    }

    pub fn resolved(&self) -> Timestamp {
        self.overall.resolved()
    }

    /// History at or below this is no longer needed.
    pub fn resume(&self) -> Timestamp {
        self.pieces.iter().map(|piece| piece.resume).min().unwrap()
    }

    /// Opens the streams that it lacks, and reads at most `limit` events from each.
    pub fn poll(&mut self, store: &MemStore, limit: usize) {
        for mut piece in std::mem::take(&mut self.pieces) {
            if piece.stream.is_some() {
                self.read(&mut piece, limit);
                self.pieces.push(piece);
                continue;
            }
            for range in store.ranges(&piece.span) {
                self.open(store, range.intersect(&piece.span).unwrap(), piece.resume);
            }
        }
    }

    fn open(&mut self, store: &MemStore, span: Span, resume: Timestamp) {
        let options = SubscribeOptions::new().start(resume).diff(self.diff);
        let stream = match store.subscribe(span.clone(), options) {
            Ok(subscription) => Some(Reader::new(subscription, resume, self.diff)),
            Err(refusal) => {
                self.note(refusal);
                None
            }
        };
        self.pieces.push(Piece {
            span,
            resume,
            stream,
        });
    }

    fn read(&mut self, piece: &mut Piece, limit: usize) {
        let Some(stream) = &mut piece.stream else {
            return;
        };
        while stream.events.len() < limit && stream.read_one() {}
        for event in stream.events.drain(..) {
            Reader::show(&mut self.overall, &piece.span, &event);
            self.events += 1;
        }
        piece.resume = piece.resume.max(stream.oracle.resolved());
        if let Some(status) = stream.status.clone() {
            assert!(
                !stream.read_one(),
                "(f) an event follows the terminal status"
            );
            self.note(status);
            self.past
                .extend(piece.stream.take().map(|stream| stream.oracle));
        }
    }

    fn note(&mut self, status: Error) {
        let retryable = matches!(status.recovery(), Recovery::Reopen | Recovery::Recut);
        assert!(retryable, "a stream ended with {status:?}");
        if !self.statuses.contains(&status) {
            self.statuses.push(status);
        }
    }

    /// Drops its streams, wherever they are.
    pub fn cancel(&mut self) {
        let streams = self
            .pieces
            .iter_mut()
            .filter_map(|piece| piece.stream.take());
        self.past.extend(streams.map(|stream| stream.oracle));
    }

    pub fn verify_converged(&mut self, history: &History, closed: Timestamp) {
        self.cancel();
        for stream in &self.past {
            stream.verify(history);
        }
        self.overall.verify_converged(history, closed);
    }
}
