use std::fmt;
use std::sync::Arc;

use super::config::refuse_zero;
use super::permit::Permits;
use super::pool::Pool;
use super::processor::RangeProcessor;
use super::range::{Limits, Range};
use super::roster::DepartureHook;
use super::ticker::Ticker;
use super::{CatchUpPermit, Error, HubBuilder, PermitRequest, Rangefeed, jobs};
use crate::kv::{Clock, IntentScan, Pusher, Span, Timestamp};
use crate::{Handle, ProcessorOptions};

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
pub struct Hub(Arc<Store>);

pub(super) struct Store {
    pub config: HubBuilder,
    pub scheduler: Handle,
    pub clock: Box<dyn Clock>,
    pub ticker: Arc<Ticker>,
    pub permits: Arc<Permits>,
    pub pool: Pool,
    pub priority_pool: Pool,
}

impl Store {
    /// Nanoseconds on the scheduler's clock.
    #[inline]
    pub(super) fn now(&self) -> u64 {
        u64::try_from(self.scheduler.now().as_nanos()).unwrap_or(u64::MAX)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.ticker.stop();
    }
}

impl Hub {
    /// Starts from the default settings.
    pub fn builder() -> HubBuilder {
        HubBuilder::default()
    }

    pub(super) fn new(
        config: HubBuilder,
        scheduler: &Handle,
        clock: Box<dyn Clock>,
    ) -> Result<Self, Error> {
        Ok(Self(Arc::new(Store {
            scheduler: scheduler.clone(),
            clock,
            ticker: Ticker::start(scheduler, config.push_interval)?,
            permits: Permits::new(scheduler, config.catch_up_scans),
            pool: Pool::new(config.pool_bytes),
            priority_pool: Pool::new(config.priority_pool_bytes),
            config,
        })))
    }

    /// Describes the feed of the range `span`, whose closed timestamp is now `closed`.
    pub fn range(&self, span: Span, closed: Timestamp) -> RangeBuilder<'_> {
        let config = &self.0.config;
        RangeBuilder {
            hub: self,
            span,
            closed,
            limits: Limits {
                priority: false,
                buffer_capacity: config.buffer_capacity,
                range_bytes: config.range_bytes.unwrap_or(config.pool_bytes.div_ceil(20)),
            },
            on_departure: None,
        }
    }

    /// Asks for the right to run one catch-up scan. Get it before the lock that orders writes.
    ///
    /// Scans advance only as their subscribers read, so a thread that reads subscriptions must not
    /// block for a permit.
    pub fn catch_up_permit(&self) -> PermitRequest {
        self.0.permits.request()
    }

    /// A catch-up permit, if one is free.
    pub fn try_catch_up_permit(&self) -> Option<CatchUpPermit> {
        self.0.permits.try_take()
    }

    /// How many more catch-up scans could start now.
    pub fn catch_up_permits_free(&self) -> usize {
        self.0.permits.free()
    }

    /// The bytes charged to both pools, with what ranges that have a backlog took in advance.
    pub fn memory_used(&self) -> usize {
        self.0.pool.used() + self.0.priority_pool.used()
    }

    /// The scheduler that runs the feeds.
    pub fn scheduler(&self) -> &Handle {
        &self.0.scheduler
    }
}

impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub")
            .field("config", &self.0.config)
            .finish_non_exhaustive()
    }
}

/// The settings of one range's feed. See [`Hub::range`].
#[must_use]
pub struct RangeBuilder<'hub> {
    hub: &'hub Hub,
    span: Span,
    closed: Timestamp,
    limits: Limits,
    on_departure: Option<DepartureHook>,
}

impl RangeBuilder<'_> {
    /// Runs the processor in the scheduler's priority lane, on the priority memory pool.
    pub fn priority(mut self, priority: bool) -> Self {
        self.limits.priority = priority;
        self
    }

    /// Overrides [`HubBuilder::buffer_capacity`] for this range.
    pub fn buffer_capacity(mut self, events: usize) -> Self {
        self.limits.buffer_capacity = events;
        self
    }

    /// Overrides [`HubBuilder::range_bytes`] for this range.
    pub fn range_bytes(mut self, bytes: usize) -> Self {
        self.limits.range_bytes = bytes;
        self
    }

    /// Calls `hook` in the blocking pool after registrations end, and after the processor ends
    /// (unless the scheduler is shutting down). One call may stand for several departures.
    ///
    /// The hook should take the host's lock and then [narrow the filter](Rangefeed::narrow_filter),
    /// or drop a feed that is unused or has ended. The feed owns the hook, so the hook should hold
    /// the host weakly.
    pub fn on_departure(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.on_departure = Some(Arc::new(hook));
        self
    }

    /// Starts the processor. `intents` must read the state that the first ingested op applies to.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidConfig`] names a limit that is zero. [`Error::Unavailable`] and
    /// [`Error::Overloaded`] mean that the scheduler takes no more processors.
    pub fn start(self, intents: impl IntentScan, pusher: impl Pusher) -> Result<Rangefeed, Error> {
        refuse_zero(&[
            ("buffer_capacity", self.limits.buffer_capacity == 0),
            ("range_bytes", self.limits.range_bytes == 0),
        ])?;
        let store = Arc::clone(&self.hub.0);
        let options = ProcessorOptions::new().priority(self.limits.priority);
        let reservation = store.scheduler.reserve(options)?;
        let id = reservation.id();
        let range = Range::new(store, id, self.span, self.limits, self.on_departure);
        let processor = RangeProcessor::new(Arc::clone(&range), self.closed, Arc::new(pusher));
        reservation.start(processor)?;
        range.spawn(jobs::scan_intents(Arc::clone(&range), Box::new(intents)));
        Ok(Rangefeed::new(range))
    }
}

impl fmt::Debug for RangeBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RangeBuilder")
            .field("span", &self.span)
            .field("closed", &self.closed)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
