//! Reads one table: a scan if one is due, then its changes up to the next boundary.
//!
//! Each table has a rangefeed client of its own, so a boundary of one reopens no other.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use super::output::{Output, StoredChange};
use super::progress::{ScanProgress, TableProgress};
use super::timeline::{Boundary, Timeline};
use super::{Error, TableVersion, Target};
use crate::feed::{self, Backoff, Client, Item, Scan, ScanStep, Source};
use crate::kv::{Span, Timestamp};
use crate::rangefeed::{self, Event};

/// How many events one table may handle in one round.
const EVENTS_PER_ROUND: usize = 1024;

pub(super) type RetryHook = Box<dyn FnMut(Span, rangefeed::Error) + Send>;

/// How tables are read.
pub(super) struct Input {
    pub source: Arc<dyn Source>,
    pub backoff: Backoff,
    pub on_retry: RetryHook,
    pub diff: bool,
    pub page_bytes: usize,
}

/// What the tables share during one round of polling.
pub(super) struct Round<'a, 'cx> {
    pub now: Instant,
    pub cx: &'a mut Context<'cx>,
    pub input: &'a mut Input,
    pub timeline: &'a mut Timeline,
    pub output: &'a mut Output,
    /// There is work left that no waker will announce.
    pub again: bool,
    /// A scan's progress has changed.
    pub scanned: bool,
}

enum State {
    /// Waiting for the catalog, or for the other tables to reach this one's boundary.
    Closed,
    Scanning {
        scan: Box<Scan>,
        at: Timestamp,
    },
    /// `held` is an item that waits for the catalog.
    Live {
        client: Box<Client>,
        held: Option<Item>,
    },
}

pub(super) struct Reader {
    /// The table's position in the timeline.
    table: usize,
    target: Target,
    state: State,
    /// All of the table's changes at or below this have been emitted.
    frontier: Timestamp,
    /// The last scan, until the feed's frontier has passed it.
    scan: Option<ScanProgress>,
}

impl Reader {
    pub fn new(table: usize, target: Target, start: Timestamp, scan: Option<ScanProgress>) -> Self {
        Self {
            table,
            target,
            state: State::Closed,
            frontier: start,
            scan,
        }
    }

    pub fn frontier(&self) -> Timestamp {
        self.frontier
    }

    pub fn in_initial_scan(&self) -> bool {
        matches!(self.state, State::Scanning { at, .. } if at == self.frontier)
    }

    pub fn retry_at(&self) -> Option<Instant> {
        match &self.state {
            State::Scanning { scan, .. } => scan.retry_at(),
            // A client is not polled behind a held item, so its deadline would only cause a spin.
            State::Live { client, held: None } => client.retry_at(),
            State::Live { .. } | State::Closed => None,
        }
    }

    /// Starts the initial scan, or takes it up again, if the progress holds one.
    pub fn resume_initial_scan(&mut self, input: &Input, timeline: &Timeline) {
        if self.scan.as_ref().is_some_and(|it| it.at == self.frontier) {
            self.begin_scan(input, timeline, self.frontier);
        }
    }

    /// Leaves the old stream behind. The new one opens just below the boundary, after any scan.
    pub fn cross(&mut self, input: &Input, timeline: &Timeline, boundary: Boundary) {
        self.state = State::Closed;
        if boundary.scan {
            self.begin_scan(input, timeline, boundary.at);
        }
    }

    pub fn forget_scan_through(&mut self, frontier: Timestamp) {
        self.scan.take_if(|scan| scan.at <= frontier);
    }

    pub fn progress(&self, timeline: &Timeline, frontier: Timestamp) -> TableProgress {
        let version = timeline.version(self.table, frontier);
        TableProgress {
            target: self.target.table.clone(),
            shard: self.target.shard,
            id: version.id().0,
            name: version.name().to_owned(),
            scan: self.scan.clone(),
        }
    }

    pub fn poll(&mut self, round: &mut Round<'_, '_>) -> Result<(), Error> {
        match self.state {
            State::Closed => self.open(round),
            State::Scanning { at, .. } => self.scan_page(round, at),
            State::Live { .. } => self.follow(round),
        }
    }

    fn needs_previous(&self, input: &Input) -> bool {
        input.diff || self.target.predicate.is_some()
    }

    fn begin_scan(&mut self, input: &Input, timeline: &Timeline, at: Timestamp) {
        let span = timeline.version(self.table, at).span();
        let mut scan = Scan::new(Arc::clone(&input.source), [span.clone()], at)
            .page_bytes(input.page_bytes)
            .backoff(input.backoff.clone());
        // The progress of a scan at another timestamp says nothing about this one.
        let saved = self.scan.as_ref().filter(|saved| saved.at == at);
        if let Some(Ok(done)) = saved.map(|it| Span::new(span.start().clone(), it.next_key.clone()))
        {
            scan.skip(&done);
        }
        let scan = Box::new(scan);
        self.state = State::Scanning { scan, at };
    }

    fn scan_page(&mut self, round: &mut Round<'_, '_>, at: Timestamp) -> Result<(), Error> {
        let State::Scanning { scan, .. } = &mut self.state else {
            return Ok(());
        };
        let table = round.timeline.version(self.table, at);
        match scan.step(round.now) {
            Ok(ScanStep::Waiting) => return Ok(()),
            Ok(ScanStep::Done) => self.state = State::Closed,
            Ok(ScanStep::Retry { span, cause }) => (round.input.on_retry)(span, cause),
            Ok(ScanStep::Page { span, rows }) => {
                let backfill = at > self.frontier;
                let old_table = (backfill && self.needs_previous(round.input))
                    .then(|| round.timeline.version(self.table, at.prev()));
                // A write at the backfill's own timestamp comes as a change, with its own `before`.
                for row in rows.iter().filter(|row| !backfill || row.timestamp < at) {
                    let change = StoredChange {
                        table,
                        key: &row.key,
                        updated: at,
                        value: Some(&row.value),
                        previous: old_table.map(|old_table| (old_table, &row.value[..])),
                    };
                    round.output.emit(&self.target, change)?;
                }
                let next_key = span.end().clone();
                self.scan = Some(ScanProgress { at, next_key });
                round.scanned = true;
            }
            Err(error) => match &error {
                feed::Error::Source { span, cause } if !error.is_permanent() => {
                    (round.input.on_retry)(Span::clone(span), cause.clone());
                }
                _ => return Err(feed_error(table, error)),
            },
        }
        round.again = true;
        Ok(())
    }

    fn open(&mut self, round: &mut Round<'_, '_>) -> Result<(), Error> {
        // With a boundary at the very next timestamp, the old span has nothing more to say.
        let first = self.frontier.next();
        if round.timeline.clamp(round.cx, self.table, first)? != Some(first) {
            return Ok(());
        }
        let table = round.timeline.version(self.table, first);
        let client = Client::builder(Arc::clone(&round.input.source))
            .span(table.span().clone())
            .start(self.frontier)
            .diff(self.needs_previous(round.input))
            .restart_on_failure(true)
            .backoff(round.input.backoff.clone())
            .build();
        let client = Box::new(client.map_err(|error| feed_error(table, error))?);
        self.state = State::Live { client, held: None };
        round.again = true;
        Ok(())
    }

    fn follow(&mut self, round: &mut Round<'_, '_>) -> Result<(), Error> {
        for _ in 0..EVENTS_PER_ROUND {
            if self.frontier >= round.timeline.ceiling(self.table) {
                self.state = State::Closed;
                return Ok(());
            }
            let State::Live { client, held } = &mut self.state else {
                return Ok(());
            };
            let item = match held.take() {
                Some(item) => item,
                None => match client.poll_recv(round.now, round.cx) {
                    Poll::Pending => return Ok(()),
                    Poll::Ready(item) => item.map_err(|error| {
                        feed_error(round.timeline.version(self.table, self.frontier), error)
                    })?,
                },
            };
            let at = match &item {
                Item::Frontier(at) => *at,
                Item::Event(event @ (Event::Value { .. } | Event::DeleteRange { .. })) => {
                    event.timestamp()
                }
                Item::Retry { span, cause } => {
                    (round.input.on_retry)(span.clone(), cause.clone());
                    continue;
                }
                _ => continue,
            };
            let Some(clamped) = round.timeline.clamp(round.cx, self.table, at)? else {
                *held = Some(item);
                return Ok(());
            };
            match item {
                Item::Frontier(_) => self.frontier = self.frontier.max(clamped),
                Item::Event(event) if clamped == at => self.emit(round, event)?,
                // Beyond the boundary: the next stream brings it again, if it matters.
                _ => {}
            }
        }
        round.again = true;
        Ok(())
    }

    fn emit(&self, round: &mut Round<'_, '_>, event: Event) -> Result<(), Error> {
        let (at, resolved) = (event.timestamp(), self.frontier);
        let version = round.timeline.version(self.table, at);
        let table = || version.name().to_owned();
        match event {
            Event::DeleteRange { span, .. } => Err(Error::DeleteRange {
                table: table(),
                span,
                at,
            }),
            Event::Value { .. } if at <= resolved => Err(Error::LateRow {
                table: table(),
                at,
                resolved,
            }),
            Event::Value {
                key,
                value,
                previous,
                ..
            } => {
                let old_version = round.timeline.version(self.table, at.prev());
                let change = StoredChange {
                    table: version,
                    key: &key,
                    updated: at,
                    value: value.as_deref(),
                    previous: previous.as_deref().map(|bytes| (old_version, bytes)),
                };
                round.output.emit(&self.target, change)
            }
            Event::Sst(_) | Event::Checkpoint { .. } => Ok(()),
        }
    }
}

fn feed_error(table: &TableVersion, cause: feed::Error) -> Error {
    let table = table.name().to_owned();
    Error::Feed { table, cause }
}
