//! A started feed: polls the tables, saves progress and passes boundaries.

use std::task::{Context, Poll};
use std::time::Instant;

use super::Error;
use super::output::Output;
use super::progress::Progress;
use super::reader::{Input, Reader, Round};
use super::timeline::Timeline;
use crate::kv::Timestamp;

pub(super) struct Engine {
    pub input: Input,
    pub output: Output,
    pub timeline: Timeline,
    pub readers: Vec<Reader>,
    /// The lowest of the tables' frontiers, as last saved.
    pub frontier: Timestamp,
    /// The last schema change that the feed stopped for.
    pub reported: Timestamp,
    /// Nothing is resolved until every table's initial scan has ended.
    pub in_initial_scan: bool,
}

impl Engine {
    /// One bounded round. `resolved` is raised as soon as it is safe, even if the round then fails.
    pub fn poll(
        &mut self,
        now: Instant,
        cx: &mut Context<'_>,
        resolved: &mut Option<Timestamp>,
    ) -> Poll<Result<(), Error>> {
        self.timeline.begin_round();
        let known = self.timeline.known();
        let mut round = Round {
            now,
            cx,
            input: &mut self.input,
            timeline: &mut self.timeline,
            output: &mut self.output,
            again: false,
            scanned: false,
        };
        for reader in &mut self.readers {
            reader.poll(&mut round)?;
        }
        let Round { again, scanned, .. } = round;
        // What one table has learnt may release another that was polled before it.
        let mut again = again || self.timeline.known() > known;

        if self.advance() || scanned {
            self.save()?;
        }
        if !self.readers.iter().any(Reader::in_initial_scan) {
            *resolved = Some(self.frontier);
            let scan_ended = std::mem::take(&mut self.in_initial_scan);
            self.output.announce(self.frontier, scan_ended)?;
            if let Some(ending) = self.timeline.ending_after(self.frontier) {
                return Poll::Ready(self.end(ending.into_result()));
            }
            again |= self.cross_boundaries()?;
        }
        if again {
            cx.waker().wake_by_ref();
        } else {
            self.output.flush()?;
        }
        Poll::Pending
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.readers.iter().filter_map(Reader::retry_at).min()
    }

    pub fn save(&mut self) -> Result<(), Error> {
        let (timeline, frontier) = (&self.timeline, self.frontier);
        let tables = (self.readers.iter()).map(|reader| reader.progress(timeline, frontier));
        self.output.flush_and_save(|| Progress {
            frontier,
            reported: self.reported,
            tables: tables.collect(),
        })
    }

    /// Returns whether the frontier rose. A table in a scan holds it where it is.
    fn advance(&mut self) -> bool {
        let lowest = self.readers.iter().map(Reader::frontier).min();
        let Some(frontier) = lowest.filter(|lowest| *lowest > self.frontier) else {
            return false;
        };
        self.frontier = frontier;
        self.timeline.prune(frontier);
        for reader in &mut self.readers {
            reader.forget_scan_through(frontier);
        }
        true
    }

    /// Returns whether any table had a boundary just above the frontier.
    fn cross_boundaries(&mut self) -> Result<bool, Error> {
        let mut crossed = false;
        for (table, reader) in self.readers.iter_mut().enumerate() {
            if let Some(boundary) = self.timeline.pass_boundary(table, self.frontier) {
                self.output.announce(self.frontier, boundary.scan)?;
                reader.cross(&self.input, &self.timeline, boundary);
                crossed = true;
            }
        }
        Ok(crossed)
    }

    fn end(&mut self, result: Result<(), Error>) -> Result<(), Error> {
        self.output.announce(self.frontier, true)?;
        // Last of all, so that a feed which fails before this point stops here again.
        if let Err(Error::SchemaChange { at, .. }) = result {
            self.reported = at;
            self.save()?;
        }
        result
    }
}
