use super::MemStore;
use super::mvcc::Mvcc;
use super::pusher::RangePusher;
use super::ranges::Range;
use super::snapshot::{CatchUpSnapshot, IntentSnapshot};
use super::state::State;
use crate::kv::{Span, Timestamp};
use crate::rangefeed::{CatchUpPermit, Error, Rangefeed, Registration, Subscription};

/// What [`MemStore::subscribe`] delivers. By default: live events, without previous values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct SubscribeOptions {
    start: Timestamp,
    diff: bool,
}

impl SubscribeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Begins with the changes above `start`. To resume, pass the last checkpoint. Zero means live
    /// events only.
    pub fn start(self, start: Timestamp) -> Self {
        Self { start, ..self }
    }

    /// Sets whether each value comes with the one that it replaced.
    pub fn diff(self, diff: bool) -> Self {
        Self { diff, ..self }
    }
}

impl MemStore {
    /// Subscribes to the changes in `span`, which must lie in one of the [ranges](Self::ranges).
    ///
    /// A range's processor starts with its first subscriber and stops after its last.
    ///
    /// # Errors
    ///
    /// - [`Error::KeyMismatch`] if the span leaves its range, and [`Error::RangeNotFound`] if it
    ///   is outside the keyspace.
    /// - [`Error::BelowGcThreshold`] if history above the start has been collected, and
    ///   [`Error::HistoryRewritten`] if part of the span has been cleared since the start.
    /// - [`Error::Overloaded`] if the limit on catch-up scans is reached. This call does not wait,
    ///   as it may be the caller who has to read those scans.
    /// - Any error of starting a processor, such as a scheduler that is shutting down.
    pub fn subscribe(&self, span: Span, options: SubscribeOptions) -> Result<Subscription, Error> {
        let catch_up = if options.start.is_zero() {
            None
        } else {
            let permit = self.hub().try_catch_up_permit();
            Some((options.start, permit.ok_or(Error::Overloaded)?))
        };
        self.register(span, options.diff, catch_up)
    }

    /// Subscribes with a permit that the caller took before the store's lock.
    pub(crate) fn register(
        &self,
        span: Span,
        diff: bool,
        catch_up: Option<(Timestamp, CatchUpPermit)>,
    ) -> Result<Subscription, Error> {
        let mut state = self.lock();
        // A subscriber that was between two streams at the time must not miss the news.
        if let Some((start, _)) = &catch_up
            && !start.is_zero()
            && state.is_rewritten_above(&span, *start)
        {
            return Err(Error::HistoryRewritten);
        }
        let State {
            ranges,
            data,
            closed,
            ..
        } = &mut *state;
        let range = ranges
            .containing(span.start())
            .ok_or(Error::RangeNotFound)?;
        let mut registration = Registration::new(span).diff(diff);
        if let Some((start, permit)) = catch_up {
            let data = data.clone();
            registration = registration.catch_up(start, permit, CatchUpSnapshot { data, start });
        }
        let mut feed = match range.feed.take().filter(|feed| feed.error().is_none()) {
            Some(feed) => feed,
            None => self.start_rangefeed(range, data, *closed)?,
        };
        let subscription = feed.register(registration);
        range.feed = Some(feed).filter(is_wanted);
        subscription
    }

    fn start_rangefeed(
        &self,
        range: &Range,
        data: &Mvcc,
        closed: Timestamp,
    ) -> Result<Rangefeed, Error> {
        let intents = IntentSnapshot::new(data.clone(), range.span.clone());
        let pusher = RangePusher {
            store: self.downgrade(),
            range_id: range.id,
        };
        let (store, key) = (self.downgrade(), range.span.start().clone());
        self.hub()
            .range(range.span.clone(), closed)
            .on_departure(move || {
                if let Some(store) = store.upgrade() {
                    store.tidy_rangefeed(&key);
                }
            })
            .start(intents, pusher)
    }

    /// Narrows the filter of the range that holds `key`, or stops its processor if that is unused.
    fn tidy_rangefeed(&self, key: &[u8]) {
        if let Some(range) = self.lock().ranges.containing(key) {
            range.feed = range.feed.take().filter(is_wanted);
            if let Some(feed) = &mut range.feed {
                feed.narrow_filter();
            }
        }
    }
}

fn is_wanted(feed: &Rangefeed) -> bool {
    feed.error().is_none() && feed.registrations() > 0
}
