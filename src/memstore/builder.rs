use std::sync::Arc;
use std::time::Duration;

use super::MemStore;
use super::clock::HybridClock;
use super::store::WeakStore;
use crate::rangefeed::{Error, HubBuilder};
use crate::{Context, Events, Handle, Processor};

/// Configures a [`MemStore`].
///
/// ```
/// use turnwheel::Scheduler;
/// use turnwheel::kv::Timestamp;
/// use turnwheel::memstore::MemStore;
/// use turnwheel::rangefeed::Hub;
///
/// let stepper = Scheduler::builder().build_stepped(7)?;
/// let store = MemStore::builder()
///     .manual_clock()
///     .hub(Hub::builder().buffer_capacity(16))
///     .build(&stepper.handle())?;
/// assert_eq!(store.put("a", "1")?, Timestamp::from_wall(2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    hub: HubBuilder,
    manual_clock: bool,
    close_interval: Option<Duration>,
}

impl Builder {
    /// Sets the rangefeeds' limits and intervals.
    pub fn hub(self, hub: HubBuilder) -> Self {
        Self { hub, ..self }
    }

    /// Ignores the system's clock. Time starts at one nanosecond, and moves only as the store uses
    /// timestamps and by [`MemStore::advance_clock`].
    pub fn manual_clock(mut self) -> Self {
        self.manual_clock = true;
        self
    }

    /// Calls [`MemStore::close_now`] at this interval of the scheduler's clock, so that checkpoints
    /// move by themselves. By default nothing is closed unless you ask.
    pub fn close_interval(mut self, interval: Duration) -> Self {
        self.close_interval = Some(interval);
        self
    }

    /// Builds an empty store with one range, whose rangefeeds run on `scheduler`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidConfig`] if a limit or an interval is zero, or the scheduler's refusal.
    pub fn build(self, scheduler: &Handle) -> Result<MemStore, Error> {
        if self.close_interval == Some(Duration::ZERO) {
            let option = "close_interval";
            return Err(Error::InvalidConfig { option });
        }
        let clock = Arc::new(HybridClock::new(!self.manual_clock));
        let hub_clock = Arc::clone(&clock);
        let hub = self.hub.build(scheduler, move || hub_clock.now())?;
        let store = MemStore::from_parts(hub, clock);
        if let Some(interval) = self.close_interval {
            let store = store.downgrade();
            let id = scheduler.register(Closer { store, interval })?;
            if let Err(error) = scheduler.schedule_after(id, CLOSE, interval) {
                let _ = scheduler.stop(id);
                return Err(error.into());
            }
        }
        Ok(store)
    }
}

const CLOSE: Events = Events::USER_0;
const CLOSED: Events = Events::USER_1;

/// Closes timestamps until the store is dropped. A worker must not wait for the store's lock, so
/// the blocking lane does it.
struct Closer {
    store: WeakStore,
    interval: Duration,
}

impl Processor for Closer {
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        if events.contains(Events::STOPPED) || self.store.is_dropped() {
            return Events::STOPPED;
        }
        if events.contains(CLOSE) {
            let store = self.store.clone();
            let job = cx.handle().spawn_blocking(cx.id(), CLOSED, move |_| {
                store.upgrade().map(|store| store.close_now())
            });
            if job.is_ok() {
                return Events::empty();
            }
        }
        match cx.handle().schedule_after(cx.id(), CLOSE, self.interval) {
            Ok(_) => Events::empty(),
            // With no timer to be had, closing early is better than never closing again.
            Err(_) => CLOSE,
        }
    }
}
