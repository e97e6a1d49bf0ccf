//! The table of pieces: the watched spans, cut at range boundaries.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::time::Instant;

use crate::feed::EventStream;
use crate::kv::{Bytes, Span, Timestamp};

/// What a piece keeps from one stream to the next, and passes on to its parts.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) span: Span,
    /// Where the next stream starts. Checkpoints that cover `span` raise it, and values never do.
    pub(super) resume: Timestamp,
    /// Whether `span` is believed to lie in one range.
    pub(super) is_cut: bool,
    /// Streams that have ended since `resume` last rose.
    pub(super) failures: u32,
}

impl Piece {
    /// The part `[start, end)`, unless it is empty.
    pub(super) fn part(&self, start: &Bytes, end: &Bytes) -> Option<Self> {
        let span = Span::new(start.clone(), end.clone()).ok()?;
        Some(Self { span, ..*self })
    }
}

pub(super) enum State {
    /// To be opened when there is room to catch up.
    Waiting,
    /// Backing off until then.
    Delayed(Instant),
    Open(EventStream, Waker),
}

/// Disjoint pieces by first key, with an index for each state.
#[derive(Default)]
pub(super) struct Pieces {
    all: BTreeMap<Bytes, (Piece, State)>,
    waiting: BTreeSet<(Timestamp, Bytes)>,
    delayed: BTreeSet<(Instant, Bytes)>,
    /// Open, and yet to send the checkpoint that ends the catch-up scan.
    catching_up: BTreeSet<Bytes>,
}

impl Pieces {
    pub(super) fn insert(&mut self, piece: Piece, state: State) {
        let key = piece.span.start().clone();
        match state {
            State::Waiting => self.waiting.insert((piece.resume, key.clone())),
            State::Delayed(due) => self.delayed.insert((due, key.clone())),
            State::Open(..) => self.catching_up.insert(key.clone()),
        };
        self.all.insert(key, (piece, state));
    }

    pub(super) fn take(&mut self, key: &Bytes) -> Option<(Piece, State)> {
        let (key, (piece, state)) = self.all.remove_entry(key)?;
        match state {
            State::Waiting => self.waiting.remove(&(piece.resume, key)),
            State::Delayed(due) => self.delayed.remove(&(due, key)),
            State::Open(..) => self.catching_up.remove(&key),
        };
        Some((piece, state))
    }

    /// The piece that begins at `key`, if it is open.
    pub(super) fn open(&mut self, key: &Bytes) -> Option<(&mut Piece, &mut EventStream, &Waker)> {
        match self.all.get_mut(key)? {
            (piece, State::Open(stream, waker)) => Some((piece, stream, waker)),
            _ => None,
        }
    }

    pub(super) fn mark_caught_up(&mut self, key: &Bytes) {
        self.catching_up.remove(key);
    }

    /// Takes the waiting piece with the oldest start, if fewer than `limit` are catching up.
    pub(super) fn take_next_to_open(&mut self, now: Instant, limit: usize) -> Option<Piece> {
        while let Some((_, key)) = self.delayed.first().filter(|(due, _)| *due <= now) {
            let (piece, _) = self.take(&key.clone())?;
            self.insert(piece, State::Waiting);
        }
        if self.catching_up.len() >= limit {
            return None;
        }
        let (_, key) = self.waiting.first()?.clone();
        self.take(&key).map(|(piece, _)| piece)
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.delayed.first().map(|&(due, _)| due)
    }

    /// Forgets the keys in `span`. What is left of an open piece has to be opened again.
    pub(super) fn remove(&mut self, span: &Span) {
        let overlapping: Vec<Bytes> = (self.all.range::<Bytes, _>(..span.end()).rev())
            .take_while(|(_, (piece, _))| piece.span.overlaps(span))
            .map(|(key, _)| key.clone())
            .collect();
        for key in overlapping {
            let Some((piece, state)) = self.take(&key) else {
                continue;
            };
            let below = piece.part(piece.span.start(), span.start());
            let above = piece.part(span.end(), piece.span.end());
            for part in below.into_iter().chain(above) {
                match state {
                    State::Delayed(due) => self.insert(part, State::Delayed(due)),
                    _ => self.insert(part, State::Waiting),
                }
            }
        }
    }
}
