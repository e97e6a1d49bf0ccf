use std::time::{Duration, Instant};

use super::Error;
use crate::kv::Span;
use crate::rangefeed::{self, Recovery};

/// Longer than any real wait, and short enough to add to an [`Instant`] on every platform.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// How long to wait between failed attempts, and when to give up.
///
/// By default the waits begin at 50 ms and double to 2 s. Jitter shortens each by up to a quarter,
/// so that feeds do not retry in step.
///
/// ```
/// use std::time::Duration;
/// use turnwheel::feed::Backoff;
///
/// let impatient = Backoff::new(Duration::from_millis(10), Duration::from_millis(100))?
///     .max_retries(Some(20))
///     .max_restarts(Some(3));
/// # Ok::<(), turnwheel::feed::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Backoff {
    initial: Duration,
    max: Duration,
    max_retries: Option<u32>,
    max_restarts: Option<u32>,
    seed: Option<u64>,
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            initial: Duration::from_millis(50),
            max: Duration::from_secs(2),
            max_retries: None,
            max_restarts: Some(64),
            seed: None,
        }
    }
}

impl Backoff {
    /// Waits that begin at `initial` and double up to `max`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidConfig`] if `initial` is zero or above `max`.
    pub fn new(initial: Duration, max: Duration) -> Result<Self, Error> {
        if initial.is_zero() || initial > max {
            return Err(Error::InvalidConfig { option: "backoff" });
        }
        Ok(Self {
            initial,
            max,
            ..Self::default()
        })
    }

    /// How often one stream or page is tried again after routine failures, such as a split or an
    /// unavailable node, while it makes no progress. One more gives [`Error::GaveUp`]. The default
    /// is `None`, which outlasts any outage.
    #[must_use]
    pub fn max_retries(mut self, limit: Option<u32>) -> Self {
        self.max_retries = limit;
        self
    }

    /// How often a feed starts over after unexpected failures ([`Recovery::Restart`]) while
    /// neither its frontier nor its scan advances. One more gives [`Error::GaveUp`]. The default is
    /// 64, so that a fault which never passes is reported. `None` sets no limit.
    #[must_use]
    pub fn max_restarts(mut self, limit: Option<u32>) -> Self {
        self.max_restarts = limit;
        self
    }

    /// Makes the jitter repeatable, for simulations.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }
}

/// A [`Backoff`] in use.
#[derive(Debug)]
pub(super) struct Pacer {
    backoff: Backoff,
    jitter: fastrand::Rng,
}

impl Pacer {
    pub(super) fn new(backoff: Backoff) -> Self {
        let seeded = backoff.seed.map(fastrand::Rng::with_seed);
        Self {
            jitter: seeded.unwrap_or_default(),
            backoff,
        }
    }

    /// Adds a failure to `failures`, the count of its kind since the last progress.
    ///
    /// Fails if the failure is permanent, or one too many.
    pub(super) fn count(
        &self,
        failures: &mut u32,
        span: &Span,
        cause: &rangefeed::Error,
    ) -> Result<(), Error> {
        let limit = match cause.recovery() {
            Recovery::Reopen | Recovery::Reroute | Recovery::Recut => self.backoff.max_retries,
            Recovery::Restart => self.backoff.max_restarts,
            Recovery::Never => return Err(Error::reading(span.clone(), cause.clone())),
        };
        *failures = failures.saturating_add(1);
        if limit.is_some_and(|limit| *failures > limit) {
            return Err(Error::GaveUp {
                span: Box::new(span.clone()),
                failures: *failures,
                cause: cause.clone(),
            });
        }
        Ok(())
    }

    /// When a wait that begins `now` ends, if `earlier_waits` came before it. Always after `now`.
    pub(super) fn deadline(&mut self, now: Instant, earlier_waits: u32) -> Instant {
        let factor = 2u32.saturating_pow(earlier_waits);
        let full = self.backoff.initial.saturating_mul(factor);
        let full = full.min(self.backoff.max).min(LONGEST_WAIT);
        now + (full - (full / 4).mul_f64(self.jitter.f64()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_waits_double_up_to_the_cap_with_jitter() {
        let (now, mut pacer) = (Instant::now(), Pacer::new(Backoff::default().seed(1)));
        for (earlier, millis) in [(0, 50), (1, 100), (5, 1600), (6, 2000), (u32::MAX, 2000)] {
            let full = Duration::from_millis(millis);
            let waits = [(); 2].map(|()| pacer.deadline(now, earlier) - now);
            assert!(
                waits
                    .iter()
                    .all(|wait| (full * 3 / 4..=full).contains(wait))
            );
            assert_ne!(waits[0], waits[1]);
        }
    }

    #[test]
    fn extreme_waits_are_refused_or_end_in_the_future() {
        assert!(Backoff::new(Duration::ZERO, Duration::MAX).is_err());
        assert!(Backoff::new(Duration::MAX, Duration::from_secs(1)).is_err());
        let now = Instant::now();
        for wait in [Duration::from_nanos(1), Duration::MAX] {
            assert!(Pacer::new(Backoff::new(wait, wait).unwrap()).deadline(now, 40) > now);
        }
    }
}
