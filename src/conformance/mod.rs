//! A test suite that a host runs against its own store.
//!
//! Some mistakes of a host corrupt a feed with no error. Implement [`Host`] in a test and call
//! [`check`]: it drives the store from real threads, reads it through the feed client, and names
//! the first [`Duty`] that was broken. `docs/host.md` has an example.

#[cfg(feature = "changefeed")]
mod catalog;
mod checks;
mod duty;
mod gate;
mod host;
mod probe;

use std::time::Duration;

pub use duty::{Duty, Failure};
pub use host::Host;

use crate::kv::Bytes;
use probe::{Probe, Verdict};

/// Runs the suite with its default settings.
///
/// # Errors
///
/// The first duty that `host` broke.
pub fn check(host: &impl Host) -> Result<Passed, Failure> {
    Suite::new().check(host)
}

/// The outcome of a suite that found no mistake.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Passed {
    /// The duties that were checked.
    pub checked: Vec<Duty>,
    /// Those that were not, because the host lacks an optional method. Assert on this.
    pub skipped: Vec<Duty>,
}

/// The suite's settings.
#[derive(Clone, Debug)]
#[must_use]
pub struct Suite {
    prefix: Bytes,
    timeout: Duration,
}

impl Default for Suite {
    fn default() -> Self {
        Self {
            prefix: Bytes::from_static(b"conformance/"),
            timeout: Duration::from_secs(60),
        }
    }
}

impl Suite {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every key that the suite writes is this and some ASCII. No such key may exist yet. The
    /// default is `conformance/`.
    pub fn prefix(mut self, prefix: impl Into<Bytes>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// How long to wait for any one event or checkpoint. The default is 60 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Checks each duty in turn. It blocks, so call it from a thread of your own, with the
    /// scheduler on threads.
    ///
    /// # Errors
    ///
    /// The first duty that `host` broke. An error of the host's fails the check that met it.
    pub fn check(&self, host: &impl Host) -> Result<Passed, Failure> {
        type Check = fn(&Probe<'_>) -> Result<Verdict, String>;
        // Each check relies on the duties before it, so the first failure names the cause.
        let checks: &[(Duty, Check)] = &[
            (Duty::LiveEvents, checks::live_events),
            (Duty::CatchUp, checks::catch_up),
            (Duty::PreviousValues, checks::previous_values),
            (Duty::ScanAtTimestamp, checks::scan_at_timestamp),
            (Duty::SnapshotUnderLock, checks::snapshot_under_lock),
            (Duty::HandOver, checks::hand_over),
            (Duty::ClockAfterRestart, checks::clock_after_restart),
            (Duty::DurableBeforeFed, checks::durable_before_fed),
            #[cfg(feature = "changefeed")]
            (Duty::CatalogPromise, catalog::keeps_its_promise),
        ];
        let mut passed = Passed::default();
        for &(duty, check) in checks {
            let probe = Probe::new(host, &self.prefix, self.timeout).within(&format!("{duty:?}"));
            match check(&probe).map_err(|evidence| Failure { duty, evidence })? {
                Verdict::Kept => passed.checked.push(duty),
                Verdict::Skipped => passed.skipped.push(duty),
            }
        }
        Ok(passed)
    }
}
