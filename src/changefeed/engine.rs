//! A started feed: polls the tables, saves progress and passes boundaries.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use super::Error;
use super::control::Control;
use super::output::Output;
use super::pacing::{Cadence, ResolvedPacing};
use super::progress::{Progress, TableProgress};
use super::reader::{Input, Reader, Round};
use super::timeline::{Step, Timeline};
use crate::kv::Timestamp;

/// What has happened since progress was last saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unsaved {
    Nothing,
    /// The frontier has risen over no row.
    Time,
    /// A save would spare a restart some rows.
    Rows,
}

pub(super) struct Engine {
    pub input: Input,
    pub output: Output,
    pub timeline: Timeline,
    pub readers: Vec<Reader>,
    /// The reader that begins the next round.
    pub first_reader: usize,
    /// Targets whose tables were dropped before this run.
    pub dropped: Vec<TableProgress>,
    pub control: Arc<Control>,
    pub cadence: Cadence,
    pub pacing: ResolvedPacing,
    /// The lowest of the tables' frontiers.
    pub frontier: Timestamp,
    /// The frontier as last saved.
    pub saved: Timestamp,
    pub unsaved: Unsaved,
    /// The last schema change that the feed stopped for.
    pub reported: Timestamp,
    /// How many runs have begun since the feed last came forward, including this one.
    pub attempts: u32,
    /// Nothing is resolved until every table's initial scan has ended.
    pub in_initial_scan: bool,
}

impl Engine {
    /// One bounded round.
    pub fn poll(&mut self, now: Instant, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.cadence.begin_round(now);
        let mut again = self.read(now, cx)?;
        self.advance();

        let scanning = self.readers.iter().any(Reader::in_initial_scan);
        let scan_ended = !scanning && std::mem::take(&mut self.in_initial_scan);
        let at_boundary = !scanning && self.timeline.is_at_boundary(self.frontier);
        let is_due = |at: Option<Instant>| at.is_none_or(|at| at <= now);
        if scan_ended || at_boundary || self.next_save().is_some_and(is_due) {
            self.commit(scan_ended)?;
            if self.output.has_store() {
                self.cadence.saved(now);
            }
        } else if !again && self.output.unflushed && is_due(self.cadence.next_flush()) {
            self.output.flush()?;
        }
        if at_boundary {
            if let Some(ending) = self.timeline.ending_after(self.frontier) {
                return Poll::Ready(self.end(ending.into_result()));
            }
            self.cross_boundaries()?;
            again = true;
        }
        if std::mem::take(&mut self.output.has_waited) {
            self.cadence.flushed(now);
            again = true;
        }
        if again {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    pub fn retry_at(&self) -> Option<Instant> {
        let flush = self.cadence.next_flush().filter(|_| self.output.unflushed);
        let reads = self.readers.iter().filter_map(Reader::retry_at);
        reads.chain(flush).chain(self.next_save().flatten()).min()
    }

    pub fn stop(&mut self) -> Result<(), Error> {
        self.commit(false)
    }

    pub fn save(&mut self) -> Result<(), Error> {
        let (timeline, frontier) = (&self.timeline, self.frontier);
        let tables = (self.readers.iter_mut()).map(|reader| reader.progress(timeline, frontier));
        self.output.flush_and_save(|| Progress {
            frontier,
            reported: self.reported,
            attempts: self.attempts,
            tables: tables.chain(self.dropped.iter().cloned()).collect(),
        })?;
        (self.saved, self.unsaved) = (frontier, Unsaved::Nothing);
        self.input.identity.set_frontier(frontier);
        if !self.in_initial_scan {
            (self.control).record(|metrics| metrics.resolved = Some(frontier));
        }
        Ok(())
    }

    /// An earlier run got nowhere, so this one saves each range that it finishes at once.
    fn is_retrying(&self) -> bool {
        self.attempts > 1
    }

    /// Gives each table a turn. Returns whether there is work left that no waker will announce.
    fn read(&mut self, now: Instant, cx: &mut Context<'_>) -> Result<bool, Error> {
        self.timeline.begin_round();
        let (known, emitted) = (self.timeline.known(), self.output.emitted);
        let mut round = Round {
            now,
            cx,
            ends_at_checkpoint: self.is_retrying(),
            input: &mut self.input,
            timeline: &mut self.timeline,
            output: &mut self.output,
            again: false,
            scanned: false,
            checkpointed: false,
        };
        let (first, count) = (self.first_reader, self.readers.len());
        for table in (first..count).chain(0..first) {
            self.readers[table].poll(&mut round)?;
            round.output.deliver()?;
            if round.is_over() {
                self.first_reader = (table + 1) % count;
                break;
            }
        }
        if round.scanned {
            self.attempts = 0;
        }
        if round.scanned || round.checkpointed {
            self.unsaved = Unsaved::Rows;
        }
        if round.again || round.output.emitted > emitted {
            self.cadence.was_busy(now);
        }
        // What one table has learnt may release another that was polled before it.
        Ok(round.again || round.timeline.known() > known)
    }

    /// Raises the frontier, if it can. A table in a scan holds it where it is.
    fn advance(&mut self) {
        let lowest = self.readers.iter().map(Reader::frontier).min();
        let Some(frontier) = lowest.filter(|lowest| *lowest > self.frontier) else {
            return;
        };
        (self.frontier, self.attempts) = (frontier, 0);
        let covers_rows = self.saved < self.output.newest && self.output.newest <= frontier;
        let news = if covers_rows {
            Unsaved::Rows
        } else {
            Unsaved::Time
        };
        self.unsaved = self.unsaved.max(news);
        self.timeline.prune(frontier);
        for reader in &mut self.readers {
            reader.forget_through(frontier);
        }
    }

    /// When to save, if there is anything to. The inner `None` means at once.
    fn next_save(&self) -> Option<Option<Instant>> {
        match self.unsaved {
            Unsaved::Nothing => None,
            Unsaved::Time => Some(self.cadence.next_idle_save()),
            Unsaved::Rows if self.is_retrying() => Some(None),
            Unsaved::Rows => Some(self.cadence.next_flush()),
        }
    }

    fn commit(&mut self, urgent: bool) -> Result<(), Error> {
        self.save()?;
        self.announce(urgent)
    }

    /// Sends a resolved message if one is due. It must follow a save, with no row between them.
    fn announce(&mut self, urgent: bool) -> Result<(), Error> {
        if self.in_initial_scan || !self.pacing.admit(self.saved, urgent) {
            return Ok(());
        }
        let topics = self
            .readers
            .iter()
            .filter_map(|it| it.topic(&self.timeline));
        let topics: Vec<String> = topics.map(str::to_owned).collect();
        self.output.announce(self.saved, &topics)
    }

    fn cross_boundaries(&mut self) -> Result<(), Error> {
        for table in 0..self.readers.len() {
            if let Some(boundary) = self.timeline.pass_boundary(table, self.frontier) {
                self.announce(boundary.step != Step::Reopen)?;
                let (input, host) = (&self.input, &*self.output.decoder);
                self.readers[table].cross(input, host, &self.timeline, boundary)?;
            }
        }
        Ok(())
    }

    fn end(&mut self, result: Result<(), Error>) -> Result<(), Error> {
        self.announce(true)?;
        // Last of all, so that a feed which fails before this point stops here again.
        if let Err(Error::SchemaChange { at, .. }) = result {
            self.reported = at;
            self.save()?;
        }
        result
    }
}
