use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::range_builder::RangeBuilder;
use crate::kv::{Clock, Span, Timestamp};
use crate::rangefeed::catch_up::{CatchUpPermit, PermitRequest};
use crate::rangefeed::error::Error;
use crate::rangefeed::memory::{Holders, Pool};
use crate::rangefeed::range::Range;
use crate::rangefeed::reader::Reader;
use crate::rangefeed::report::{FeedReport, Report};
use crate::rangefeed::store::{Settings, Store, refuse_zero};
use crate::{Group, Handle};

/// What a store's rangefeeds share: settings, memory pools, catch-up permits and the push tick.
///
/// Clones refer to the same hub, which lives as long as any of its feeds.
///
/// ```
/// use std::time::Duration;
/// use turnwheel::Scheduler;
/// use turnwheel::kv::{NoTransactions, Span, SystemClock, Timestamp};
/// use turnwheel::rangefeed::Hub;
///
/// let scheduler = Scheduler::builder().workers(1).build()?;
/// let hub = Hub::builder()
///     .pool_bytes(256 << 20)
///     .ingest_timeout(Duration::from_millis(20))
///     .build(&scheduler.handle(), SystemClock)?;
///
/// let closed = Timestamp::from_wall(10);
/// let feed = hub
///     .range(Span::prefix("liveness/")?, closed)
///     .priority(true)
///     .start(NoTransactions, NoTransactions)?;
/// assert_eq!(feed.registrations(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Hub(Arc<Store<Range>>);

impl Hub {
    /// Starts from the default settings.
    pub fn builder() -> HubBuilder {
        HubBuilder::default()
    }

    /// Describes the feed of the range `span`, whose closed timestamp is now `closed`.
    pub fn range(&self, span: Span, closed: Timestamp) -> RangeBuilder<'_> {
        RangeBuilder::new(&self.0, span, closed)
    }

    /// Asks for the right to run one catch-up scan. Get it before the lock that orders writes.
    ///
    /// Scans advance only as their subscribers read, so a thread that reads subscriptions must not
    /// block for a permit.
    pub fn catch_up_permit(&self) -> PermitRequest {
        self.0.permits.request(None)
    }

    /// Asks for a catch-up permit on behalf of `reader`, which it also [tracks](Self::track).
    ///
    /// Readers take turns for permits, and the registration that gets this one counts as theirs.
    /// All requests without a reader take turns as one, first come first served.
    pub fn catch_up_permit_for(&self, reader: &Reader) -> PermitRequest {
        self.track(reader);
        self.0.permits.request(Some(reader.clone()))
    }

    /// Includes `reader` in [reports](Self::report) until its last clone is dropped, also while it
    /// has no stream.
    pub fn track(&self, reader: &Reader) {
        self.0.readers.insert(reader);
    }

    /// Each feed's lag, buffered bytes, evictions and catch-up progress, and the history that they
    /// need. It visits every registration, so call it off the workers and not for each write.
    pub fn report(&self) -> Report {
        let of_reader = |reader: &Reader| FeedReport {
            name: Some(reader.name().to_owned()),
            frontier: reader.frontier(),
            evictions: reader.evictions(),
            ..FeedReport::default()
        };
        let readers = self.0.readers.all();
        let mut named: BTreeMap<_, _> = readers.iter().map(|it| (it.id(), of_reader(it))).collect();
        let mut unnamed = Vec::new();
        let ranges = self.0.holders.iter().flat_map(Holders::all);
        for outbox in ranges.flat_map(|range| range.registrations.outboxes()) {
            match outbox.report() {
                (None, stream) => unnamed.push(stream),
                (Some(reader), stream) => {
                    let feed = named
                        .entry(reader.id())
                        .or_insert_with(|| of_reader(&reader));
                    feed.streams += 1;
                    feed.buffered_bytes += stream.buffered_bytes;
                    feed.scans.extend(stream.scans);
                }
            }
        }
        let mut feeds: Vec<_> = named.into_values().chain(unnamed).collect();
        let now = self.0.clock.now();
        for feed in feeds.iter_mut().filter(|feed| !feed.frontier.is_zero()) {
            feed.lag = Some(Duration::from_nanos(
                now.wall.saturating_sub(feed.frontier.wall),
            ));
        }
        Report { feeds }
    }

    /// A catch-up permit, if one can be had without overtaking a waiter.
    pub fn try_catch_up_permit(&self) -> Option<CatchUpPermit> {
        self.0.permits.try_take()
    }

    /// How many catch-up permits nobody holds.
    pub fn catch_up_permits_free(&self) -> usize {
        self.0.permits.free()
    }

    /// The bytes charged to both pools, with what ranges that have a backlog took in advance.
    pub fn memory_used(&self) -> usize {
        self.0.pools.iter().map(Pool::used).sum()
    }

    /// The scheduler that runs the feeds.
    pub fn scheduler(&self) -> &Handle {
        &self.0.scheduler
    }

    /// Runs `call` where departure hooks run, so it may wait for a range's lock.
    #[cfg(feature = "feed")]
    pub(crate) fn call_off_workers(&self, call: impl FnOnce() + Send + 'static) {
        self.0.host_calls.spawn(self.0.ticker.id(), Box::new(call));
    }
}

impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub")
            .field("settings", &self.0.settings)
            .finish_non_exhaustive()
    }
}

/// The store-wide settings of a [`Hub`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct HubBuilder(Settings);

impl HubBuilder {
    /// How many batches and SSTs may wait for a range's processor. The default is 4,096.
    pub fn queue_capacity(mut self, entries: usize) -> Self {
        self.0.queue_capacity = entries;
        self
    }

    /// How many live events may wait for one subscriber. The default is 4,096.
    pub fn buffer_capacity(mut self, events: usize) -> Self {
        self.0.buffer_capacity = events;
        self
    }

    /// How long an ingest waits for room before it fails the processor. The default is 50 ms;
    /// [`Duration::MAX`] waits without limit, and zero makes every ingest a `try_ingest`.
    pub fn ingest_timeout(mut self, timeout: Duration) -> Self {
        self.0.ingest_timeout = timeout;
        self
    }

    /// Transactions older than this are pushed. The default is 10 s.
    pub fn push_age(mut self, age: Duration) -> Self {
        self.0.push_age = age;
        self
    }

    /// The period of the push tick, on the scheduler's clock. The default is 1 s.
    pub fn push_interval(mut self, interval: Duration) -> Self {
        self.0.push_interval = interval;
        self
    }

    /// The memory that ordinary ranges share. The default is 1 GiB.
    pub fn pool_bytes(mut self, bytes: usize) -> Self {
        self.0.pool_bytes = bytes;
        self
    }

    /// The memory that priority ranges share. The default is 256 MiB.
    pub fn priority_pool_bytes(mut self, bytes: usize) -> Self {
        self.0.priority_pool_bytes = bytes;
        self
    }

    /// The memory that one range may hold. The default is 5% of [`pool_bytes`](Self::pool_bytes).
    pub fn range_bytes(mut self, bytes: usize) -> Self {
        self.0.range_bytes = Some(bytes);
        self
    }

    /// How many catch-up permits there are, and how many scans one [`Reader`] may have open. The
    /// default is 16.
    pub fn catch_up_scans(mut self, scans: usize) -> Self {
        self.0.catch_up_scans = scans;
        self
    }

    /// While 1,024 scans are open that have passed their permits on, a subscriber that has taken
    /// nothing from its scan in this time is cut off. The default is 30 s.
    pub fn catch_up_patience(mut self, patience: Duration) -> Self {
        self.0.catch_up_patience = patience;
        self
    }

    /// How much a catch-up scan reads ahead of its subscriber. The default is 512 KiB.
    pub fn scan_page_bytes(mut self, bytes: usize) -> Self {
        self.0.scan_page_bytes = bytes;
        self
    }

    /// Puts every range's feed in `group`, unless [it names another](RangeBuilder::group).
    pub fn group(mut self, group: &Group) -> Self {
        self.0.group = Some(group.clone());
        self
    }

    /// Builds the hub. It registers one processor, for the push tick.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidConfig`] names a limit or interval that is zero. [`Error::Unavailable`] and
    /// [`Error::Overloaded`] mean that the scheduler takes no more processors.
    pub fn build(self, scheduler: &Handle, clock: impl Clock) -> Result<Hub, Error> {
        refuse_zero(&[
            ("queue_capacity", self.0.queue_capacity == 0),
            ("buffer_capacity", self.0.buffer_capacity == 0),
            ("push_interval", self.0.push_interval.is_zero()),
            ("pool_bytes", self.0.pool_bytes == 0),
            ("priority_pool_bytes", self.0.priority_pool_bytes == 0),
            ("range_bytes", self.0.range_bytes == Some(0)),
            ("catch_up_scans", self.0.catch_up_scans == 0),
            ("scan_page_bytes", self.0.scan_page_bytes == 0),
        ])?;
        let store = Store::new(self.0, scheduler, Box::new(clock))?;
        Ok(Hub(Arc::new(store)))
    }
}
