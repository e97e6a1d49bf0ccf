//! Reads one table: a scan if one is due, then its changes up to the next boundary.
//!
//! Each table has a rangefeed client of its own, so a boundary of one reopens no other.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use super::ahead::Ahead;
use super::changes::{Changes, Next};
use super::control::Control;
use super::key_range::KeyRange;
use super::output::{Output, StoredChange};
use super::progress::{Joining, ScanProgress, TableProgress};
use super::timeline::{Boundary, Step, Timeline};
use super::{Error, RowDecoder, TableVersion, Target};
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
    /// How many of a table's ranges may catch up at once.
    pub catch_up_streams: usize,
    pub control: Arc<Control>,
    /// The feed as the host sees it. Its frontier is the saved one, whose history a restart needs.
    pub identity: rangefeed::Reader,
}

impl Input {
    fn retried(&mut self, span: Span, cause: rangefeed::Error) {
        self.control.record(|metrics| metrics.source_retries += 1);
        (self.on_retry)(span, cause);
    }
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
    /// A checkpoint has come behind rows that are not saved.
    pub checkpointed: bool,
    /// Such a checkpoint is to be saved before any more rows are emitted.
    pub ends_at_checkpoint: bool,
}

impl Round<'_, '_> {
    pub fn is_over(&self) -> bool {
        self.checkpointed && self.ends_at_checkpoint
    }
}

enum State {
    /// Waiting for the catalog, or for the other tables to reach this one's boundary.
    Closed,
    Scanning {
        scan: Box<Scan>,
        at: Timestamp,
    },
    Live(Box<Changes>),
    Dropped,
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
    ahead: Ahead,
    /// Until the feed's frontier has reached it.
    joining: Option<Joining>,
    /// When an added table is to be scanned, until that is done.
    scan_due: Option<Timestamp>,
}

/// Where a table's reading begins, beyond the feed's frontier.
#[derive(Default)]
pub(super) struct Position {
    pub scan: Option<ScanProgress>,
    pub ahead: Ahead,
    pub joining: Option<Joining>,
}

impl Reader {
    pub fn new(table: usize, target: Target, start: Timestamp, position: Position) -> Self {
        Self {
            table,
            target,
            state: State::Closed,
            frontier: start,
            scan: position.scan,
            ahead: position.ahead,
            joining: position.joining,
            scan_due: position.joining.filter(|it| it.scan).map(|it| it.at),
        }
    }

    /// The topic, unless the table has yet to join the feed or has left it.
    pub fn topic<'a>(&self, timeline: &'a Timeline) -> Option<&'a str> {
        let is_member = self.joining.is_none() && !matches!(self.state, State::Dropped);
        is_member.then(|| timeline.version(self.table, self.frontier).topic())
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
            State::Live(changes) => changes.retry_at(),
            State::Closed | State::Dropped => None,
        }
    }

    /// Starts the initial scan, or takes it up again, if the progress holds one.
    pub fn resume_initial_scan(
        &mut self,
        input: &Input,
        host: &dyn RowDecoder,
        timeline: &Timeline,
    ) -> Result<(), Error> {
        if self.scan.as_ref().is_some_and(|it| it.at == self.frontier) {
            self.begin_scan(input, host, timeline, self.frontier)?;
        }
        Ok(())
    }

    /// Leaves the old stream behind. The new one opens just below the boundary, after any scan.
    pub fn cross(
        &mut self,
        input: &Input,
        host: &dyn RowDecoder,
        timeline: &Timeline,
        boundary: Boundary,
    ) -> Result<(), Error> {
        match boundary.step {
            Step::Reopen => self.state = State::Closed,
            Step::Scan => self.begin_scan(input, host, timeline, boundary.at)?,
            Step::Leave => (self.state, self.frontier) = (State::Dropped, Timestamp::MAX),
        }
        Ok(())
    }

    pub fn forget_through(&mut self, frontier: Timestamp) {
        self.scan.take_if(|scan| scan.at <= frontier);
        self.joining.take_if(|joining| joining.at <= frontier);
    }

    pub fn progress(&mut self, timeline: &Timeline, frontier: Timestamp) -> TableProgress {
        self.note_ahead(timeline);
        let version = timeline.version(self.table, frontier);
        let aliases = version.naming().aliases.iter();
        TableProgress {
            target: self.target.table.clone(),
            shard: self.target.shard,
            id: version.id().0,
            name: version.name().to_owned(),
            scan: self.scan.clone(),
            topic: Some(version.topic().to_owned()),
            aliases: aliases.map(|(name, id)| (name.clone(), id.0)).collect(),
            key_range: self.target.key_range.as_ref().map(KeyRange::progress),
            joining: self.joining,
            dropped: version.is_dropped(),
            ahead: self.ahead.save(frontier),
        }
    }

    pub fn poll(&mut self, round: &mut Round<'_, '_>) -> Result<(), Error> {
        match self.state {
            State::Closed => self.open(round),
            State::Scanning { at, .. } => self.scan_page(round, at),
            State::Live(_) => self.follow(round),
            State::Dropped => Ok(()),
        }
    }

    fn note_ahead(&mut self, timeline: &Timeline) {
        if let State::Live(changes) = &self.state
            && let Some(read) = changes.frontier()
        {
            let limit = timeline.ceiling(self.table).min(timeline.known());
            self.ahead.note(read, limit);
        }
    }

    fn spans(&self, table: &TableVersion, host: &dyn RowDecoder) -> Result<Vec<Span>, Error> {
        match &self.target.key_range {
            Some(range) => range.spans(table, host),
            None => Ok(vec![table.span().clone()]),
        }
    }

    fn needs_previous(&self, input: &Input) -> bool {
        input.diff || self.target.predicate.is_some()
    }

    fn begin_scan(
        &mut self,
        input: &Input,
        host: &dyn RowDecoder,
        timeline: &Timeline,
        at: Timestamp,
    ) -> Result<(), Error> {
        let table = timeline.version(self.table, at);
        let span = table.span();
        let mut scan = Scan::new(Arc::clone(&input.source), self.spans(table, host)?, at)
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
        Ok(())
    }

    fn scan_page(&mut self, round: &mut Round<'_, '_>, at: Timestamp) -> Result<(), Error> {
        let State::Scanning { scan, .. } = &mut self.state else {
            return Ok(());
        };
        let table = round.timeline.version(self.table, at);
        match scan.step(round.now) {
            Ok(ScanStep::Waiting) => return Ok(()),
            Ok(ScanStep::Done) => {
                self.scan_due.take_if(|due| *due == at);
                self.state = State::Closed;
            }
            Ok(ScanStep::Retry { span, cause }) => round.input.retried(span, cause),
            Ok(ScanStep::Page { span, rows }) => {
                let backfill = at > self.frontier;
                let old_table =
                    (backfill && self.scan_due != Some(at) && self.needs_previous(round.input))
                        .then(|| round.timeline.version(self.table, at.prev()));
                // A write at the backfill's own timestamp comes as a change, with its own `before`.
                for row in rows.iter().filter(|row| !backfill || row.timestamp < at) {
                    let change = StoredChange {
                        table,
                        key: &row.key,
                        updated: at,
                        value: Some(&row.value),
                        previous: old_table.map(|old_table| (old_table, &row.value[..])),
                        scanned: true,
                    };
                    round.output.emit(&self.target, change)?;
                }
                let next_key = span.end().clone();
                self.scan = Some(ScanProgress { at, next_key });
                // A run with other options may have gone past `at`. What it sent must follow again.
                self.ahead = Ahead::default();
                round.scanned = true;
            }
            Err(error) => match &error {
                feed::Error::Source { span, cause } if !error.is_permanent() => {
                    round.input.retried(Span::clone(span), cause.clone());
                }
                _ => return Err(feed_error(table, error)),
            },
        }
        round.again = true;
        Ok(())
    }

    fn open(&mut self, round: &mut Round<'_, '_>) -> Result<(), Error> {
        if let Some(joining) = self.joining.filter(|it| self.frontier < it.at.prev()) {
            let reached = round
                .timeline
                .clamp(round.cx, self.table, joining.at.prev())?;
            self.frontier = self.frontier.max(reached.unwrap_or_default());
            if self.frontier < joining.at.prev() {
                return Ok(());
            }
        }
        // With a boundary at the very next timestamp, the old span has nothing more to say.
        let first = self.frontier.next();
        if round.timeline.clamp(round.cx, self.table, first)? != Some(first) {
            return Ok(());
        }
        round.again = true;
        let (input, host) = (&*round.input, &*round.output.decoder);
        if self.scan_due == Some(first) {
            return self.begin_scan(input, host, round.timeline, first);
        }
        let table = round.timeline.version(self.table, first);
        let failed = |error| feed_error(table, error);
        let client = Client::builder(Arc::clone(&input.source))
            .reader(input.identity.clone())
            .start(self.frontier)
            .diff(self.needs_previous(input))
            .catch_up_streams(input.catch_up_streams)
            .restart_on_failure(true)
            .backoff(input.backoff.clone());
        let mut client = client.build().map_err(failed)?;
        let starts = self.ahead.starts(&self.spans(table, host)?, self.frontier);
        for (span, start) in starts.entries() {
            client.add_span(span, start).map_err(failed)?;
        }
        self.state = State::Live(Box::new(Changes::new(client)));
        Ok(())
    }

    fn follow(&mut self, round: &mut Round<'_, '_>) -> Result<(), Error> {
        for _ in 0..EVENTS_PER_ROUND {
            if self.frontier >= round.timeline.ceiling(self.table) {
                self.note_ahead(round.timeline);
                self.state = State::Closed;
                return Ok(());
            }
            let State::Live(changes) = &mut self.state else {
                return Ok(());
            };
            let item = match changes.peek(round.now, round.cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(item) => item.map_err(|error| {
                    feed_error(round.timeline.version(self.table, self.frontier), error)
                })?,
            };
            match item {
                Next::Other(Item::Frontier(at)) => {
                    match round.timeline.clamp(round.cx, self.table, *at)? {
                        Some(clamped) => self.frontier = self.frontier.max(clamped),
                        None => return Ok(()),
                    }
                }
                Next::Event(event @ (Event::Value { .. } | Event::DeleteRange { .. })) => {
                    let at = event.timestamp();
                    match round.timeline.clamp(round.cx, self.table, at)? {
                        Some(clamped) if clamped == at => {
                            emit(round, self.table, &self.target, self.frontier, event)?;
                        }
                        // Beyond the boundary: the next stream brings it again, if it matters.
                        Some(_) => {}
                        None => return Ok(()),
                    }
                }
                Next::Event(Event::Checkpoint { .. }) => round.checkpointed |= round.output.unsaved,
                Next::Other(Item::Retry { span, cause }) => {
                    round.input.retried(span.clone(), cause.clone())
                }
                _ => {}
            }
            changes.advance();
            if round.is_over() {
                break;
            }
        }
        round.again = true;
        Ok(())
    }
}

/// Passes on an event of the table at this position, which is complete through `resolved`.
fn emit(
    round: &mut Round<'_, '_>,
    position: usize,
    target: &Target,
    resolved: Timestamp,
    event: &Event,
) -> Result<(), Error> {
    let at = event.timestamp();
    let version = round.timeline.version(position, at);
    let table = || version.name().to_owned();
    match event {
        Event::DeleteRange { span, .. } => Err(Error::DeleteRange {
            table: table(),
            span: span.clone(),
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
            let old_version = || round.timeline.version(position, at.prev());
            let change = StoredChange {
                table: version,
                key,
                updated: at,
                value: value.as_deref(),
                previous: previous.as_deref().map(|bytes| (old_version(), bytes)),
                scanned: false,
            };
            round.output.emit(target, change)
        }
        Event::Sst(_) | Event::Checkpoint { .. } => Ok(()),
    }
}

fn feed_error(table: &TableVersion, cause: feed::Error) -> Error {
    let table = table.name().to_owned();
    Error::Feed { table, cause }
}
