//! The oracle that every feed test is checked against. Include it with `#[path]`.
//!
//! A test notes each committed write in a [`History`], shows an [`Oracle`] all that one subscriber
//! receives, and then calls [`Oracle::verify`]. The two are compared only then, because on real
//! threads an event can arrive before its writer has learnt the timestamp.
//!
//! For a subscriber with span S and start T0:
//!
//! - (a) When checkpoint T arrives, every committed version in S with T0 < ts <= T has arrived.
//! - (b) No new version arrives at or below an earlier checkpoint.
//! - (c) Checkpoints never fall.
//! - (d) A key's first deliveries are in timestamp order, range deletions aside.
//! - (e) Nothing uncommitted, outside S, or at or below T0 arrives. Values and previous values are
//!   the ones written.
//! - (f) There is one terminal status, and nothing after it.
//! - (g) Once writes stop and intents resolve, the checkpoint reaches the closed timestamp's wall
//!   time.

#![allow(dead_code, reason = "each test binary uses a part of it")]

mod history;

use std::collections::{BTreeMap, BTreeSet};

pub use history::History;
use turnwheel::kv::{Bytes, Span, Timestamp};
use turnwheel::rangefeed::Event;

#[derive(Clone, Debug)]
enum Seen {
    Event(Event),
    /// A version out of an SST, which has no previous value.
    Ingested(Bytes, Timestamp, Option<Bytes>),
    End,
    Resume,
}

/// What one subscriber received, over one stream or several in a row.
#[derive(Clone, Debug)]
pub struct Oracle {
    span: Span,
    start: Timestamp,
    diff: bool,
    reconnects: bool,
    seen: Vec<Seen>,
    frontier: Marks,
}

impl Oracle {
    /// For a subscriber to `span`, from the exclusive `start`, without previous values.
    pub fn new(span: Span, start: Timestamp) -> Self {
        Self {
            frontier: Marks::new(&span),
            span,
            start,
            diff: false,
            reconnects: false,
            seen: Vec::new(),
        }
    }

    /// Sets whether the subscriber asked for previous values.
    pub fn diff(self, diff: bool) -> Self {
        Self { diff, ..self }
    }

    /// For a client that reopens streams unseen: each may begin with a lower checkpoint, so rule (c)
    /// is off.
    pub fn reconnecting(mut self) -> Self {
        self.reconnects = true;
        self
    }

    /// Notes an event. For an SST, pass its contents to [`Oracle::ingested`] as well.
    pub fn observe(&mut self, event: &Event) {
        if let Event::Checkpoint { span, timestamp } = event {
            self.frontier.raise(span, *timestamp);
        }
        self.seen.push(Seen::Event(event.clone()));
    }

    /// Notes a value event that has no previous value.
    pub fn value(&mut self, key: impl Into<Bytes>, timestamp: Timestamp, value: Option<Bytes>) {
        self.observe(&Event::Value {
            key: key.into(),
            timestamp,
            value,
            previous: None,
        });
    }

    /// Notes a checkpoint for the whole span.
    pub fn checkpoint(&mut self, timestamp: Timestamp) {
        let span = self.span.clone();
        self.observe(&Event::Checkpoint { span, timestamp });
    }

    /// Notes one version of an SST. SSTs are not clipped, so one outside the span is skipped.
    pub fn ingested(&mut self, key: Bytes, timestamp: Timestamp, value: Option<Bytes>) {
        if self.span.contains_key(&key) {
            self.seen.push(Seen::Ingested(key, timestamp, value));
        }
    }

    /// Notes the stream's terminal status.
    pub fn end(&mut self) {
        self.seen.push(Seen::End);
    }

    /// Notes that a new stream begins, and returns the timestamp to start it from.
    ///
    /// Its checkpoints may begin below the old stream's. Every other rule holds across streams.
    pub fn resume(&mut self) -> Timestamp {
        self.seen.push(Seen::Resume);
        self.resolved().max(self.start)
    }

    /// The highest timestamp that checkpoints have promised for all of the span.
    pub fn resolved(&self) -> Timestamp {
        self.frontier.lowest(&self.span)
    }

    /// Checks rules (a) to (f).
    pub fn check(&self, history: &History) -> Result<(), String> {
        let mut replay = Replay::new(self, history);
        self.seen.iter().enumerate().try_for_each(|(index, seen)| {
            replay.step(seen).map_err(|rule| {
                let (span, start) = (&self.span, self.start);
                format!("{rule}\n  at item {index}, {seen:?}\n  of {span} from {start:?}")
            })
        })
    }

    /// Panics unless rules (a) to (f) hold.
    #[track_caller]
    pub fn verify(&self, history: &History) {
        if let Err(fault) = self.check(history) {
            panic!("{fault}");
        }
    }

    /// Panics unless rules (a) to (g) hold.
    #[track_caller]
    pub fn verify_converged(&self, history: &History, closed: Timestamp) {
        self.verify(history);
        let (resolved, span) = (self.resolved(), &self.span);
        assert!(
            resolved >= Timestamp::from_wall(closed.wall),
            "(g) {span} is resolved to {resolved:?}, but {closed:?} is closed"
        );
    }
}

/// Goes through what a subscriber saw, in order.
struct Replay<'a> {
    oracle: &'a Oracle,
    history: &'a History,
    /// The versions that have not arrived yet, by timestamp.
    owed: BTreeSet<(Timestamp, Bytes)>,
    /// The parts of range deletions that have not arrived yet.
    owed_deletions: Vec<(Span, Timestamp)>,
    newest: BTreeMap<Bytes, Timestamp>,
    promised: Marks,
    promised_by_stream: Marks,
    ended: bool,
}

impl<'a> Replay<'a> {
    fn new(oracle: &'a Oracle, history: &'a History) -> Self {
        Self {
            oracle,
            history,
            owed: history.versions_above(&oracle.span, oracle.start),
            owed_deletions: history.deletions_above(&oracle.span, oracle.start),
            newest: BTreeMap::new(),
            promised: Marks::new(&oracle.span),
            promised_by_stream: Marks::new(&oracle.span),
            ended: false,
        }
    }

    fn step(&mut self, seen: &Seen) -> Result<(), String> {
        match seen {
            Seen::Resume => {
                self.ended = false;
                self.promised_by_stream = Marks::new(&self.oracle.span);
                Ok(())
            }
            _ if self.ended => Err("(f) something follows the terminal status".into()),
            Seen::End => {
                self.ended = true;
                Ok(())
            }
            Seen::Ingested(key, timestamp, value) => self.version(key, *timestamp, value),
            Seen::Event(Event::Value {
                key,
                timestamp,
                value,
                previous,
            }) => {
                self.version(key, *timestamp, value)?;
                self.previous(key, *timestamp, previous)
            }
            Seen::Event(Event::DeleteRange { span, timestamp }) => self.deletion(span, *timestamp),
            Seen::Event(Event::Sst(sst)) => require(
                sst.span.overlaps(&self.oracle.span) && sst.timestamp > self.oracle.start,
                "(e) the SST is outside the span, or not above the start",
            ),
            Seen::Event(Event::Checkpoint { span, timestamp }) => self.checkpoint(span, *timestamp),
        }
    }

    fn version(&mut self, key: &Bytes, at: Timestamp, value: &Option<Bytes>) -> Result<(), String> {
        require(self.oracle.span.contains_key(key), "(e) outside the span")?;
        require(at > self.oracle.start, "(e) not above the start")?;
        match self.history.version(key, at) {
            None => return Err("(e) this version was never committed".into()),
            Some(written) if written != value => {
                return Err(format!("(e) {written:?} was written"));
            }
            Some(_) => {}
        }
        if !self.owed.remove(&(at, key.clone())) {
            return Ok(());
        }
        require(
            at > self.promised.at(key),
            "(b) a new version is at or below an earlier checkpoint",
        )?;
        require(
            self.newest.insert(key.clone(), at) < Some(at),
            "(d) a newer version of the key came first",
        )
    }

    fn previous(&self, key: &[u8], at: Timestamp, previous: &Option<Bytes>) -> Result<(), String> {
        let expected = self.history.read(key, at.prev());
        let expected = expected.filter(|_| self.oracle.diff);
        if *previous == expected {
            return Ok(());
        }
        Err(format!("(e) the previous value should be {expected:?}"))
    }

    fn deletion(&mut self, span: &Span, at: Timestamp) -> Result<(), String> {
        require(self.oracle.span.contains(span), "(e) outside the span")?;
        require(at > self.oracle.start, "(e) not above the start")?;
        require(
            self.history.deleted(span, at),
            "(e) this range deletion was never committed",
        )?;
        // Rule (b) needs no check here: a checkpoint that passed an owed part has failed rule (a).
        self.owed_deletions = std::mem::take(&mut self.owed_deletions)
            .into_iter()
            .flat_map(|(owed, timestamp)| {
                let rest = if timestamp == at {
                    history::subtract(&owed, span)
                } else {
                    vec![owed]
                };
                rest.into_iter().map(move |part| (part, timestamp))
            })
            .collect();
        Ok(())
    }

    fn checkpoint(&mut self, span: &Span, at: Timestamp) -> Result<(), String> {
        require(self.oracle.span.contains(span), "(e) outside the span")?;
        require(
            self.oracle.reconnects || at >= self.promised_by_stream.highest(span),
            "(c) the checkpoint fell",
        )?;
        let mut due = self.owed.iter().take_while(|(owed, _)| *owed <= at);
        if let Some((timestamp, key)) = due.find(|(_, key)| span.contains_key(key)) {
            return Err(format!("(a) {key:?} at {timestamp:?} has not arrived"));
        }
        let mut due = self.owed_deletions.iter().filter(|(_, owed)| *owed <= at);
        if let Some((part, timestamp)) = due.find(|(part, _)| part.overlaps(span)) {
            return Err(format!(
                "(a) the deletion of {part} at {timestamp:?} has not arrived"
            ));
        }
        self.promised.raise(span, at);
        self.promised_by_stream.raise(span, at);
        Ok(())
    }
}

fn require(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.into()) }
}

/// A timestamp for every key: each entry holds from its key up to the next entry's.
///
/// The library's frontier is under test, so the oracle does not use it.
#[derive(Clone, Debug)]
struct Marks(BTreeMap<Bytes, Timestamp>);

impl Marks {
    fn new(span: &Span) -> Self {
        Self(BTreeMap::from([(span.start().clone(), Timestamp::ZERO)]))
    }

    fn at(&self, key: &Bytes) -> Timestamp {
        let entry = self.0.range::<Bytes, _>(..=key).next_back();
        entry.map_or(Timestamp::ZERO, |(_, mark)| *mark)
    }

    fn raise(&mut self, span: &Span, to: Timestamp) {
        for edge in [span.start(), span.end()] {
            self.0.insert(edge.clone(), self.at(edge));
        }
        for (_, mark) in self.0.range_mut::<Bytes, _>(span.start()..span.end()) {
            *mark = to.max(*mark);
        }
    }

    fn within(&self, span: &Span) -> impl Iterator<Item = Timestamp> {
        let inside = self.0.range::<Bytes, _>(span.start()..span.end());
        inside.map(|(_, mark)| *mark)
    }

    fn lowest(&self, span: &Span) -> Timestamp {
        self.within(span).fold(self.at(span.start()), Ord::min)
    }

    fn highest(&self, span: &Span) -> Timestamp {
        self.within(span).fold(self.at(span.start()), Ord::max)
    }
}
