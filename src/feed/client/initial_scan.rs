//! Turns a scan's pages into a client's items.

use std::collections::VecDeque;
use std::task::Poll;
use std::time::Instant;

use super::Item;
use crate::feed::{Error, Frontier, Row, Scan, ScanStep};
use crate::kv::{Span, Timestamp};
use crate::rangefeed::Event;

pub(super) struct InitialScan {
    scan: Scan,
    timestamp: Timestamp,
    row_timestamps: bool,
    diff: bool,
    /// The rest of the current page.
    rows: VecDeque<Row>,
    /// The keys of the current page, to be reported after its rows.
    page: Frontier,
}

impl InitialScan {
    pub(super) fn new(scan: Scan, timestamp: Timestamp, row_timestamps: bool, diff: bool) -> Self {
        Self {
            scan,
            timestamp,
            row_timestamps,
            diff,
            rows: VecDeque::new(),
            page: Frontier::new(),
        }
    }

    /// Pending only until [`Self::retry_at`].
    pub(super) fn poll(&mut self, now: Instant) -> Poll<Result<Item, Error>> {
        // At most two turns: a page has a span to report even if it has no rows.
        let item = loop {
            if let Some(row) = self.rows.pop_front() {
                break Item::Event(self.event(row));
            }
            if let Some(span) = self.page.lagging_span() {
                self.page.remove(&span);
                let timestamp = self.timestamp;
                break Item::Scanned { span, timestamp };
            }
            match self.scan.step(now)? {
                ScanStep::Page { span, rows } => {
                    self.rows = rows.into();
                    self.page.add(&span, self.timestamp);
                }
                ScanStep::Retry { span, cause } => break Item::Retry { span, cause },
                ScanStep::Waiting => return Poll::Pending,
                ScanStep::Done => break Item::ScanDone,
            }
        };
        Poll::Ready(Ok(item))
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.scan.retry_at()
    }

    pub(super) fn remove(&mut self, span: &Span) {
        self.scan.skip(span);
        self.rows.retain(|row| !span.contains_key(&row.key));
        self.page.remove(span);
    }

    fn event(&self, row: Row) -> Event {
        Event::Value {
            key: row.key,
            timestamp: if self.row_timestamps {
                row.timestamp
            } else {
                self.timestamp
            },
            previous: self.diff.then(|| row.value.clone()),
            value: Some(row.value),
        }
    }
}
