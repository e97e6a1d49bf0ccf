//! How long to go on trying a service that is down.

use std::io;
use std::time::{Duration, Instant};

use super::SinkContext;
use crate::wait::deadline;

const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// What is left of the limit once the feed has been asked to stop.
const LIMIT_WHEN_STOPPED: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(super) struct Patience {
    pub limit: Duration,
    pub feed: Option<SinkContext>,
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            limit: Duration::from_secs(300),
            feed: None,
        }
    }
}

impl Patience {
    /// How much longer to try, if nothing has succeeded since `since`.
    pub fn left(&self, since: Instant) -> Duration {
        let limit = match &self.feed {
            Some(feed) if feed.is_stopped() => self.limit.min(LIMIT_WHEN_STOPPED),
            _ => self.limit,
        };
        limit.saturating_sub(since.elapsed())
    }

    /// Waits before the attempt that follows `failures` failed ones, for at least `asked`.
    /// Returns false if there is to be none.
    pub fn back_off(&self, since: Instant, failures: u32, asked: Duration, why: &str) -> bool {
        let full = FIRST_WAIT.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        let jittered = full.min(LONGEST_WAIT).mul_f64(1.0 - fastrand::f64() / 4.0);
        let (wait, began) = (jittered.max(asked), Instant::now());
        if wait < self.left(since) {
            self.note_retry(why);
        }
        // A stop ends a pause, and shortens what is left.
        while let Some(rest) = wait.checked_sub(began.elapsed()) {
            if rest >= self.left(since) {
                return false;
            }
            self.pause(rest);
        }
        true
    }

    /// Sleeps, unless the feed is stopped meanwhile.
    pub fn pause(&self, time: Duration) {
        match &self.feed {
            Some(feed) => _ = feed.control.stopping.wait(deadline(Some(time))),
            None => std::thread::sleep(time),
        }
    }

    pub fn note_retry(&self, cause: &str) {
        self.feed.iter().for_each(|feed| feed.note_retry(cause));
    }
}

pub(super) fn gave_up(service: &str, since: Instant, last: &str) -> io::Error {
    let seconds = since.elapsed().as_secs_f64();
    let message = format!("gave up on {service} after {seconds:.1} s: {last}");
    io::Error::new(io::ErrorKind::TimedOut, message)
}
