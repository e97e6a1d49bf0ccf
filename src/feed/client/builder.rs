use std::fmt;
use std::sync::Arc;

use super::Client;
use super::initial_scan::InitialScan;
use super::streams::{self, Streams};
use crate::Group;
use crate::feed::backoff::Pacer;
use crate::feed::scan::DEFAULT_PAGE_BYTES;
use crate::feed::{Backoff, Error, Frontier, Scan, Source};
use crate::kv::{Span, Timestamp};
use crate::rangefeed::Reader;

/// Sets up a [`Client`]. It comes from [`Client::builder`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    source: Arc<dyn Source>,
    name: String,
    reader: Option<Reader>,
    group: Option<Group>,
    spans: Vec<Span>,
    start: Timestamp,
    streams: streams::Options,
    backoff: Backoff,
    restart_on_failure: bool,
    initial_scan: bool,
    row_timestamps: bool,
    scan_page_bytes: usize,
    scanned: Vec<(Span, Timestamp)>,
}

impl Builder {
    pub(super) fn new(source: Arc<dyn Source>) -> Self {
        Self {
            source,
            name: String::new(),
            reader: None,
            group: None,
            spans: Vec::new(),
            start: Timestamp::ZERO,
            streams: streams::Options {
                diff: false,
                deliver_ssts: false,
                catch_up_streams: 16,
            },
            backoff: Backoff::default(),
            restart_on_failure: false,
            initial_scan: false,
            row_timestamps: false,
            scan_page_bytes: DEFAULT_PAGE_BYTES,
            scanned: Vec::new(),
        }
    }

    /// Names the feed in the host's [reports](crate::rangefeed::Hub::report).
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Reads on behalf of `reader`, instead of a reader of its own with the [name](Self::name).
    ///
    /// The caller then moves its [frontier](Reader::set_frontier). So a consumer that saves its
    /// progress now and then keeps the history that it would need after a crash. Clients of one
    /// reader share its limit on open scans, so one that is left unpolled can hold up the others.
    pub fn reader(mut self, reader: Reader) -> Self {
        self.reader = Some(reader);
        self
    }

    /// Has the feed's catch-up scans [count as `group`'s](Reader::set_group).
    pub fn group(mut self, group: &Group) -> Self {
        self.group = Some(group.clone());
        self
    }

    /// Adds a span to watch. Keys in several spans are watched once.
    pub fn span(self, span: Span) -> Self {
        self.spans([span])
    }

    /// Adds spans to watch.
    pub fn spans(mut self, spans: impl IntoIterator<Item = Span>) -> Self {
        self.spans.extend(spans);
        self
    }

    /// Delivers the changes **above** `start`. To resume, pass the last frontier itself. The
    /// default, zero, means the source's time when the client is built.
    pub fn start(mut self, start: Timestamp) -> Self {
        self.start = start;
        self
    }

    /// Asks for previous values. Off by default.
    pub fn diff(mut self, diff: bool) -> Self {
        self.streams.diff = diff;
        self
    }

    /// Delivers ingested SSTs whole, as [`Item::Sst`](super::Item::Sst). By default an SST reopens
    /// its stream instead, and the catch-up scan delivers its contents as values.
    pub fn deliver_ssts(mut self, deliver: bool) -> Self {
        self.streams.deliver_ssts = deliver;
        self
    }

    /// How many streams may be catching up at once. The default is 16.
    pub fn catch_up_streams(mut self, streams: usize) -> Self {
        self.streams.catch_up_streams = streams;
        self
    }

    /// The waits between failed attempts, and their limits.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.backoff = backoff;
        self
    }

    /// After a failure that is not [permanent](Error::is_permanent), starts everything over from
    /// the frontier instead of returning the error, up to [`Backoff::max_restarts`] times in a
    /// row. Off by default.
    pub fn restart_on_failure(mut self, restart: bool) -> Self {
        self.restart_on_failure = restart;
        self
    }

    /// First delivers, as values, the rows that are live **at** the start. With
    /// [`diff`](Self::diff), each is its own previous value. Off by default.
    pub fn initial_scan(mut self, scan: bool) -> Self {
        self.initial_scan = scan;
        self
    }

    /// Stamps the initial scan's rows with the times of their writes, not with the start.
    pub fn row_timestamps(mut self, own: bool) -> Self {
        self.row_timestamps = own;
        self
    }

    /// About how many bytes the initial scan reads at a time. The default is 512 KiB.
    pub fn scan_page_bytes(mut self, bytes: usize) -> Self {
        self.scan_page_bytes = bytes;
        self
    }

    /// Resumes an interrupted initial scan: pass each [`Item::Scanned`](super::Item::Scanned) that
    /// it reported. One whose timestamp is not the start belongs to another scan, and is ignored.
    pub fn scanned(mut self, span: Span, timestamp: Timestamp) -> Self {
        self.scanned.push((span, timestamp));
        self
    }

    /// Builds the client. It opens nothing until it is polled.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidConfig`] if a limit is zero, and [`Error::ZeroClock`].
    pub fn build(self) -> Result<Client, Error> {
        let limits = [
            ("catch_up_streams", self.streams.catch_up_streams),
            ("scan_page_bytes", self.scan_page_bytes),
        ];
        if let Some(&(option, _)) = limits.iter().find(|(_, limit)| *limit == 0) {
            return Err(Error::InvalidConfig { option });
        }
        let start = super::real_start(&*self.source, self.start)?;
        let frontier: Frontier = self.spans.iter().map(|s| (s.clone(), start)).collect();
        let scan = self.initial_scan.then(|| self.scan_at(start));
        let owns_reader = self.reader.is_none();
        let reader = (self.reader).unwrap_or_else(|| Reader::new(self.name, frontier.timestamp()));
        if let Some(group) = &self.group {
            reader.set_group(group);
        }
        self.source.attach(&reader);
        let mut streams = Streams::new(self.source, reader, self.streams, Pacer::new(self.backoff));
        for (span, start) in frontier.entries() {
            streams.add(span, start);
        }
        Ok(Client {
            streams,
            scan,
            frontier,
            start,
            risen_from: None,
            owns_reader,
            restart_on_failure: self.restart_on_failure,
            failure: None,
        })
    }

    fn scan_at(&self, start: Timestamp) -> InitialScan {
        let mut scan = Scan::new(self.source.clone(), self.spans.iter().cloned(), start)
            .page_bytes(self.scan_page_bytes)
            .backoff(self.backoff.clone());
        for (span, _) in self.scanned.iter().filter(|(_, at)| *at == start) {
            scan.skip(span);
        }
        InitialScan::new(scan, start, self.row_timestamps, self.streams.diff)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("spans", &self.spans)
            .field("start", &self.start)
            .field("initial_scan", &self.initial_scan)
            .finish_non_exhaustive()
    }
}
