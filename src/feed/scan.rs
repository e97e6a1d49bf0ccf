use std::fmt;
use std::time::Instant;

use super::backoff::Pacer;
use super::{Backoff, Error, Frontier, Row, ScanRequest, Source};
use crate::kv::{HostError, Span, Timestamp};
use crate::rangefeed::{self, Recovery, Violation};

pub(crate) const DEFAULT_PAGE_BYTES: usize = 512 << 10;

/// Reads the rows that are live in some spans at one timestamp, a page at a time, with retries.
///
/// It keeps no rows, reads no clock and never sleeps.
///
/// ```
/// # #[cfg(feature = "memstore")] {
/// use std::time::Instant;
/// use turnwheel::feed::{Scan, ScanStep};
/// use turnwheel::kv::Span;
/// use turnwheel::memstore::MemStore;
///
/// let scheduler = turnwheel::Scheduler::builder().workers(1).build()?;
/// let store = MemStore::new(&scheduler.handle())?;
/// let first = store.put("apple", "green")?;
/// store.put("apple", "red")?;
///
/// let mut scan = Scan::new(store, [Span::new("a", "z")?], first);
/// let ScanStep::Page { rows, .. } = scan.step(Instant::now())? else { unreachable!() };
/// assert_eq!(rows[0].value, "green");
/// assert_eq!(scan.step(Instant::now())?, ScanStep::Done);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scan {
    source: Box<dyn Source>,
    timestamp: Timestamp,
    /// Used as a set of spans.
    unread: Frontier,
    page_bytes: usize,
    pacer: Pacer,
    /// Routine and unexpected failures since the last page.
    retries: u32,
    restarts: u32,
    retry_at: Option<Instant>,
}

/// The outcome of [`Scan::step`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScanStep {
    /// A part was read. If you save progress, save `span` **after** the rows.
    Page {
        /// The keys read.
        span: Span,
        /// All their live rows, in key order.
        rows: Vec<Row>,
    },
    /// A read failed, and will be tried again at [`Scan::retry_at`].
    Retry {
        /// What was being read.
        span: Span,
        /// The host's error.
        cause: rangefeed::Error,
    },
    /// It is not yet [`Scan::retry_at`].
    Waiting,
    /// Everything has been read.
    Done,
}

impl Scan {
    /// A scan of `spans`, which may overlap, at `timestamp`.
    pub fn new(
        source: impl Source,
        spans: impl IntoIterator<Item = Span>,
        timestamp: Timestamp,
    ) -> Self {
        Self {
            source: Box::new(source),
            timestamp,
            unread: spans.into_iter().map(|span| (span, timestamp)).collect(),
            page_bytes: DEFAULT_PAGE_BYTES,
            pacer: Pacer::new(Backoff::default()),
            retries: 0,
            restarts: 0,
            retry_at: None,
        }
    }

    /// About how many bytes to read in one step. The default is 512 KiB. A page has room for at
    /// least one row.
    #[must_use]
    pub fn page_bytes(mut self, bytes: usize) -> Self {
        self.page_bytes = bytes.max(1);
        self
    }

    /// The waits between failed reads, and their limits.
    #[must_use]
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.pacer = Pacer::new(backoff);
        self
    }

    /// Leaves out `span`, for example because an earlier run at the same timestamp read it.
    pub fn skip(&mut self, span: &Span) {
        self.unread.remove(span);
    }

    /// When the next read is due, if the last one failed.
    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at.filter(|_| !self.unread.is_empty())
    }

    /// Reads at most one page.
    ///
    /// # Errors
    ///
    /// [`Error::Source`] if the host fails in a way that is not routine, or returns a page that
    /// does not match the request. [`Error::GaveUp`] and [`Error::ScanUnsupported`]. Nothing is
    /// skipped: later steps try that page again.
    pub fn step(&mut self, now: Instant) -> Result<ScanStep, Error> {
        let Some(span) = self.unread.lagging_span() else {
            return Ok(ScanStep::Done);
        };
        if self.retry_at.is_some_and(|due| now < due) {
            return Ok(ScanStep::Waiting);
        }
        let cause = match self.read(&span) {
            Ok((span, rows)) => {
                self.unread.remove(&span);
                (self.retries, self.restarts, self.retry_at) = (0, 0, None);
                return Ok(ScanStep::Page { span, rows });
            }
            Err(cause) => cause,
        };
        if let rangefeed::Error::Host(host) = &cause
            && host.get_ref().downcast_ref() == Some(&Error::ScanUnsupported)
        {
            return Err(Error::ScanUnsupported);
        }
        let earlier_waits = self.retries.saturating_add(self.restarts);
        self.retry_at = Some(self.pacer.deadline(now, earlier_waits));
        let recovery = cause.recovery();
        if !matches!(recovery, Recovery::Reopen | Recovery::Never) {
            self.source.refresh(&span);
        }
        if recovery == Recovery::Restart {
            self.pacer.count(&mut self.restarts, &span, &cause)?;
            return Err(Error::reading(span, cause));
        }
        self.pacer.count(&mut self.retries, &span, &cause)?;
        Ok(ScanStep::Retry { span, cause })
    }

    fn read(&self, span: &Span) -> Result<(Span, Vec<Row>), rangefeed::Error> {
        let malformed = |message: String| rangefeed::Error::Host(HostError::new(message));
        let request = ScanRequest::new(span.clone(), self.timestamp, self.page_bytes);
        let mut page = self.source.scan(&request)?;
        page.rows.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let end = page.resume.as_ref().unwrap_or(span.end()).min(span.end());
        let read = Span::new(span.start().clone(), end.clone())
            .map_err(|_| malformed(format!("a scan page resumes at {end:?}, so never ends")))?;
        if let Some(row) = page.rows.iter().find(|row| row.timestamp > self.timestamp) {
            let (key, timestamp, scan) = (row.key.clone(), row.timestamp, self.timestamp);
            return Err(Violation::RowAfterScan {
                key,
                timestamp,
                scan,
            }
            .into());
        }
        match page.rows.iter().find(|row| !read.contains_key(&row.key)) {
            Some(Row { key, .. }) => Err(malformed(format!("the page {read} holds {key:?}"))),
            None => Ok((read, page.rows)),
        }
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan")
            .field("timestamp", &self.timestamp)
            .field("next", &self.unread.lagging_span())
            .finish_non_exhaustive()
    }
}
