use std::fmt;
use std::sync::Arc;

use super::rangefeed::Rangefeed;
use crate::kv::{IntentScan, Pusher, Span, Timestamp};
use crate::rangefeed::error::Error;
use crate::rangefeed::processor::{RangeProcessor, scan_intents};
use crate::rangefeed::range::{DepartureHook, Limits, Range};
use crate::rangefeed::store::{Store, refuse_zero};
use crate::{Group, ProcessorOptions};

/// The settings of one range's feed. See [`Hub::range`](super::Hub::range).
#[must_use]
pub struct RangeBuilder<'hub> {
    store: &'hub Arc<Store<Range>>,
    span: Span,
    closed: Timestamp,
    limits: Limits,
    options: ProcessorOptions,
    on_departure: Option<DepartureHook>,
}

impl<'hub> RangeBuilder<'hub> {
    pub(super) fn new(store: &'hub Arc<Store<Range>>, span: Span, closed: Timestamp) -> Self {
        let settings = &store.settings;
        Self {
            store,
            span,
            closed,
            limits: Limits {
                priority: false,
                buffer_capacity: settings.buffer_capacity,
                range_bytes: settings
                    .range_bytes
                    .unwrap_or(settings.pool_bytes.div_ceil(20)),
            },
            options: settings.options(),
            on_departure: None,
        }
    }

    /// Runs the processor in the scheduler's priority lane, on the priority memory pool.
    pub fn priority(mut self, priority: bool) -> Self {
        self.limits.priority = priority;
        self
    }

    /// Puts the processor in `group`. Its scans count as that group's in the blocking lane, except
    /// those of a reader that [has a group of its own](crate::rangefeed::Reader::set_group).
    pub fn group(mut self, group: &Group) -> Self {
        self.options = self.options.group(group);
        self
    }

    /// Overrides [`HubBuilder::buffer_capacity`](super::HubBuilder::buffer_capacity) for this range.
    pub fn buffer_capacity(mut self, events: usize) -> Self {
        self.limits.buffer_capacity = events;
        self
    }

    /// Overrides [`HubBuilder::range_bytes`](super::HubBuilder::range_bytes) for this range.
    pub fn range_bytes(mut self, bytes: usize) -> Self {
        self.limits.range_bytes = bytes;
        self
    }

    /// Calls `hook` off the workers after registrations end, and after the processor ends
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
        let store = Arc::clone(self.store);
        let options = self.options.priority(self.limits.priority);
        let reservation = store.scheduler.reserve(options)?;
        let id = reservation.id();
        let range = Range::new(store, id, self.span, self.limits, self.on_departure);
        let processor = RangeProcessor::new(Arc::clone(&range), self.closed, Arc::new(pusher));
        reservation.start(processor)?;
        range.spawn(scan_intents(Arc::clone(&range), Box::new(intents)));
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
