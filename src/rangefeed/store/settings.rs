use std::time::Duration;

use crate::rangefeed::error::Error;
use crate::{Group, ProcessorOptions};

/// The store-wide settings. `HubBuilder` explains each.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub queue_capacity: usize,
    pub buffer_capacity: usize,
    pub ingest_timeout: Duration,
    pub push_age: Duration,
    pub push_interval: Duration,
    pub pool_bytes: usize,
    pub priority_pool_bytes: usize,
    pub range_bytes: Option<usize>,
    pub catch_up_scans: usize,
    pub catch_up_patience: Duration,
    pub scan_page_bytes: usize,
    pub group: Option<Group>,
}

impl Settings {
    /// For the hub's processors.
    pub(crate) fn options(&self) -> ProcessorOptions {
        let options = ProcessorOptions::new();
        self.group.iter().fold(options, ProcessorOptions::group)
    }
}

impl Default for Settings {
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
            group: None,
        }
    }
}

/// Fails with the first option that is marked as zero.
pub(crate) fn refuse_zero(options: &[(&'static str, bool)]) -> Result<(), Error> {
    match options.iter().find(|(_, is_zero)| *is_zero) {
        Some((option, _)) => Err(Error::InvalidConfig { option }),
        None => Ok(()),
    }
}
