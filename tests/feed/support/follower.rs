use std::collections::BTreeMap;
use std::time::Instant;

use turnwheel::feed::{Builder, Client, Error, Item};
use turnwheel::kv::{Bytes, Span, Timestamp};
use turnwheel::rangefeed::{self, Event};

use crate::oracle::{History, Oracle};

/// A client, with an oracle for each span that it watches or has watched.
pub struct Follower {
    pub client: Client,
    /// The initial scan's rows, and the parts that it reported as done.
    pub rows: BTreeMap<Bytes, Bytes>,
    pub scanned: Vec<(Span, Timestamp)>,
    pub is_scanning: bool,
    pub changes: Vec<(Bytes, Timestamp)>,
    pub retries: Vec<rangefeed::Error>,
    diff: bool,
    /// With each span's start.
    watched: BTreeMap<Span, (Timestamp, Oracle)>,
    removed: Vec<Oracle>,
}

fn watch(span: Span, start: Timestamp, diff: bool) -> (Span, (Timestamp, Oracle)) {
    (span.clone(), (start, Oracle::new(span, start).diff(diff)))
}

impl Follower {
    pub fn new(builder: Builder, diff: bool) -> Self {
        let client = builder.diff(diff).build().unwrap();
        let oracle = |(span, start)| watch(span, start, diff);
        Self {
            watched: client.frontier().entries().map(oracle).collect(),
            client,
            rows: BTreeMap::new(),
            scanned: Vec::new(),
            is_scanning: false,
            changes: Vec::new(),
            retries: Vec::new(),
            diff,
            removed: Vec::new(),
        }
    }

    pub fn with_initial_scan(builder: Builder, diff: bool) -> Self {
        let mut follower = Self::new(builder.initial_scan(true), diff);
        follower.is_scanning = true;
        follower
    }

    /// Drops the client, and builds another from the progress that a consumer would have saved.
    pub fn restart(&mut self, mut builder: Builder) {
        let mut start = self.client.frontier().timestamp();
        if self.is_scanning {
            start = self.client.start();
            for (span, timestamp) in &self.scanned {
                builder = builder.scanned(span.clone(), *timestamp);
            }
        }
        let builder = builder.spans(self.watched.keys().cloned()).start(start);
        let builder = builder.diff(self.diff).initial_scan(self.is_scanning);
        self.client = builder.build().unwrap();
        for (_, oracle) in self.watched.values_mut() {
            oracle.resume();
        }
    }

    pub fn add_span(&mut self, span: Span, start: Timestamp) {
        self.client.add_span(span.clone(), start).unwrap();
        self.watched.extend([watch(span, start, self.diff)]);
    }

    pub fn remove_span(&mut self, span: &Span) {
        self.client.remove_span(span);
        self.removed
            .extend(self.watched.remove(span).map(|(_, oracle)| oracle));
    }

    pub fn is_watching(&self, span: &Span) -> bool {
        self.watched.contains_key(span)
    }

    pub fn has_reached(&self, timestamp: Timestamp) -> bool {
        !self.is_scanning && self.client.frontier().timestamp() >= timestamp
    }

    /// Takes up to `limit` items.
    pub fn read(&mut self, now: Instant, limit: usize) -> Result<(), Error> {
        for _ in 0..limit {
            match self.client.try_recv(now)? {
                Some(item) => self.observe(item),
                None => break,
            }
        }
        Ok(())
    }

    fn observe(&mut self, item: Item) {
        match item {
            Item::Event(Event::Value { key, value, .. }) if self.is_scanning => {
                self.rows
                    .insert(key, value.expect("a scan yields live rows"));
            }
            Item::Event(event) => {
                let first_key = match &event {
                    Event::Value { key, timestamp, .. } => {
                        self.changes.push((key.clone(), *timestamp));
                        key
                    }
                    Event::DeleteRange { span, .. } | Event::Checkpoint { span, .. } => {
                        span.start()
                    }
                    Event::Sst(_) => panic!("an SST is an item of its own"),
                };
                let mut watched = self.watched.iter_mut();
                let found = watched.find(|(span, _)| span.contains_key(first_key));
                let (_, (_, oracle)) = found.expect("the key is not watched");
                oracle.observe(&event);
            }
            Item::Frontier(timestamp) => {
                let earned = self
                    .watched
                    .values()
                    .map(|(start, oracle)| oracle.resolved().max(*start));
                assert!(Some(timestamp) <= earned.min(), "{timestamp} is unearned");
            }
            Item::Scanned { span, timestamp } => self.scanned.push((span, timestamp)),
            Item::ScanDone => self.is_scanning = false,
            Item::Retry { cause, .. } => self.retries.push(cause),
            other => panic!("unknown item {other:?}"),
        }
    }

    fn oracles(&self) -> impl Iterator<Item = &Oracle> {
        self.watched.values().map(|(_, oracle)| oracle)
    }

    #[track_caller]
    pub fn verify(&self, history: &History) {
        for oracle in self.oracles().chain(&self.removed) {
            oracle.verify(history);
        }
    }

    #[track_caller]
    pub fn verify_converged(&self, history: &History, closed: Timestamp) {
        self.verify(history);
        for oracle in self.oracles() {
            oracle.verify_converged(history, closed);
        }
    }
}
