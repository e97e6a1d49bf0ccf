use std::time::Duration;

use super::{Error, Hub};
use crate::Handle;
use crate::kv::Clock;

/// The store-wide settings of a [`Hub`].
#[derive(Clone, Debug)]
#[must_use]
pub struct HubBuilder {
    pub(super) queue_capacity: usize,
    pub(super) buffer_capacity: usize,
    pub(super) ingest_timeout: Duration,
    pub(super) push_age: Duration,
    pub(super) push_interval: Duration,
    pub(super) pool_bytes: usize,
    pub(super) priority_pool_bytes: usize,
    pub(super) range_bytes: Option<usize>,
    pub(super) catch_up_scans: usize,
    pub(super) catch_up_patience: Duration,
    pub(super) scan_page_bytes: usize,
}

impl Default for HubBuilder {
    fn default() -> Self {
        Self {
            queue_capacity: 4096,
            buffer_capacity: 4096,
            ingest_timeout: Duration::from_millis(50),
            push_age: Duration::from_secs(10),
            push_interval: Duration::from_secs(1),
            pool_bytes: 1 << 30,
            priority_pool_bytes: 256 << 20,
            range_bytes: None,
            catch_up_scans: 16,
            catch_up_patience: Duration::from_secs(30),
            scan_page_bytes: 512 << 10,
        }
    }
}

impl HubBuilder {
    /// How many batches and SSTs may wait for a range's processor. The default is 4,096.
    pub fn queue_capacity(mut self, entries: usize) -> Self {
        self.queue_capacity = entries;
        self
    }

    /// How many live events may wait for one subscriber. The default is 4,096.
    pub fn buffer_capacity(mut self, events: usize) -> Self {
        self.buffer_capacity = events;
        self
    }

    /// How long an ingest waits for room before it fails the processor. The default is 50 ms;
    /// [`Duration::MAX`] waits without limit, and zero makes every ingest a `try_ingest`.
    pub fn ingest_timeout(mut self, timeout: Duration) -> Self {
        self.ingest_timeout = timeout;
        self
    }

    /// Transactions older than this are pushed. The default is 10 s.
    pub fn push_age(mut self, age: Duration) -> Self {
        self.push_age = age;
        self
    }

    /// The period of the push tick, on the scheduler's clock. The default is 1 s.
    pub fn push_interval(mut self, interval: Duration) -> Self {
        self.push_interval = interval;
        self
    }

    /// The memory that ordinary ranges share. The default is 1 GiB.
    pub fn pool_bytes(mut self, bytes: usize) -> Self {
        self.pool_bytes = bytes;
        self
    }

    /// The memory that priority ranges share. The default is 256 MiB.
    pub fn priority_pool_bytes(mut self, bytes: usize) -> Self {
        self.priority_pool_bytes = bytes;
        self
    }

    /// The memory that one range may hold. The default is 5% of [`pool_bytes`](Self::pool_bytes).
    pub fn range_bytes(mut self, bytes: usize) -> Self {
        self.range_bytes = Some(bytes);
        self
    }

    /// How many catch-up scans may be open at once. The default is 16.
    pub fn catch_up_scans(mut self, scans: usize) -> Self {
        self.catch_up_scans = scans;
        self
    }

    /// While no catch-up permit is free, a subscriber that has not finished a page of its scan in
    /// this time is cut off. The default is 30 s.
    pub fn catch_up_patience(mut self, patience: Duration) -> Self {
        self.catch_up_patience = patience;
        self
    }

    /// How much a catch-up scan reads ahead of its subscriber. The default is 512 KiB.
    pub fn scan_page_bytes(mut self, bytes: usize) -> Self {
        self.scan_page_bytes = bytes;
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
            ("queue_capacity", self.queue_capacity == 0),
            ("buffer_capacity", self.buffer_capacity == 0),
            ("push_interval", self.push_interval.is_zero()),
            ("pool_bytes", self.pool_bytes == 0),
            ("priority_pool_bytes", self.priority_pool_bytes == 0),
            ("range_bytes", self.range_bytes == Some(0)),
            ("catch_up_scans", self.catch_up_scans == 0),
            ("scan_page_bytes", self.scan_page_bytes == 0),
        ])?;
        Hub::new(self, scheduler, Box::new(clock))
    }
}

/// Fails with the first option that is marked as zero.
pub(super) fn refuse_zero(options: &[(&'static str, bool)]) -> Result<(), Error> {
    match options.iter().find(|(_, is_zero)| *is_zero) {
        Some((option, _)) => Err(Error::InvalidConfig { option }),
        None => Ok(()),
    }
}
