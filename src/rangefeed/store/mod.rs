//! What all ranges of a store share.

mod readers;
mod settings;

use std::sync::Arc;

pub(crate) use settings::{Settings, refuse_zero};

use crate::Handle;
use crate::kv::Clock;
use crate::rangefeed::background::{HostCalls, Ticker};
use crate::rangefeed::catch_up::Permits;
use crate::rangefeed::error::Error;
use crate::rangefeed::memory::{Holder, Holders, Pool};
use readers::Readers;

/// `R` is the type of a range, which is defined a layer above.
pub(crate) struct Store<R> {
    pub settings: Settings,
    pub scheduler: Handle,
    pub clock: Box<dyn Clock>,
    pub ticker: Arc<Ticker>,
    pub host_calls: Arc<HostCalls>,
    pub readers: Readers,
    pub permits: Arc<Permits>,
    /// For ordinary ranges, and for priority ranges.
    pub pools: [Pool; 2],
    pub holders: [Holders<R>; 2],
}

impl<R: Holder> Store<R> {
    pub(crate) fn new(
        settings: Settings,
        scheduler: &Handle,
        clock: Box<dyn Clock>,
    ) -> Result<Self, Error> {
        let ticker = Ticker::start(scheduler, settings.options(), settings.push_interval)?;
        Ok(Self {
            scheduler: scheduler.clone(),
            clock,
            host_calls: HostCalls::new(&ticker),
            readers: Readers::default(),
            permits: Permits::new(&ticker, settings.catch_up_scans),
            ticker,
            pools: [settings.pool_bytes, settings.priority_pool_bytes].map(Pool::new),
            holders: [Holders::new(), Holders::new()],
            settings,
        })
    }

    /// Nanoseconds on the scheduler's clock.
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        self.ticker.now()
    }
}

impl<R> Drop for Store<R> {
    fn drop(&mut self) {
        self.ticker.stop();
    }
}
