//! Gets data into a range's queue: waits for room, evicts consumers that pin it, or fails.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::Error;
use super::member::Member;
use super::outbox::{Ending, Outbox};
use super::range::{Range, Refusal, Room, Stage};
use super::wait::lock;

/// A writer waits for a consumer only while the consumer's oldest event is younger than this, or
/// than half of the ingest timeout. So a slow consumer can't set the writer's pace.
const MAX_GRACE: Duration = Duration::from_millis(25);

/// Finds room for an entry of `bytes`, or fails the processor so that no checkpoint can pass the
/// lost data.
#[inline(always)]
pub(super) fn admit(range: &Arc<Range>, bytes: usize, may_wait: bool) -> Result<Room<'_>, Error> {
    match range.reserve(bytes, None) {
        Ok(room) => Ok(room),
        Err(_) => make_room(range, bytes, may_wait),
    }
}

#[cold]
fn make_room(range: &Arc<Range>, bytes: usize, may_wait: bool) -> Result<Room<'_>, Error> {
    let limit = range.limits.memory_bytes.min(range.pool().limit);
    if bytes > limit {
        return Err(range.end(Error::EntryTooLarge { bytes, limit }, Stage::Failed));
    }
    let timeout = match may_wait && range.store.scheduler.can_block() {
        true => range.store.config.ingest_timeout,
        false => Duration::ZERO,
    };
    let grace = MAX_GRACE.min(timeout / 2);
    let (started, writer) = (Instant::now(), thread::current());
    let mut next_search = Duration::ZERO;
    loop {
        // Read first, so that the last attempt comes after the deadline.
        let waited = started.elapsed();
        let is_late = waited >= timeout;
        let refusal = match range.reserve(bytes, (!is_late).then_some(&writer)) {
            Ok(room) => return Ok(room),
            Err(Refusal::Ended) => return Err(range.error().unwrap_or(Error::Closed)),
            Err(refusal) => refusal,
        };
        if is_late || waited >= next_search {
            if evict(
                range,
                &refusal,
                if is_late { Duration::ZERO } else { grace },
            ) {
                continue;
            }
            next_search = started.elapsed() + grace / 2;
        }
        if is_late {
            // A search takes time, in which consumers may have made the room themselves.
            let last_try = range.reserve(bytes, None);
            return last_try.map_err(|_| range.end(Error::SlowConsumer, Stage::Failed));
        }
        // Bytes move from the queue to a stalled consumer without any release, so look again.
        thread::park_timeout(timeout.min(next_search).saturating_sub(started.elapsed()));
    }
}

/// A registration whose buffer pins bytes.
pub(super) struct Suspect {
    range: Weak<Range>,
    outbox: Weak<Outbox>,
    bytes: usize,
    since: u64,
}

/// Evicts the worst consumer behind `refusal`, if its oldest event has waited for `grace`.
fn evict(range: &Arc<Range>, refusal: &Refusal, grace: Duration) -> bool {
    let now = range.store.now();
    let try_evict = |suspect: Suspect| {
        Duration::from_nanos(now.saturating_sub(suspect.since)) >= grace && suspect.evict()
    };
    match *refusal {
        Refusal::RangeLacks(missing) => {
            let mut ranked = rank(std::slice::from_ref(range), missing, now);
            ranked.pop().is_some_and(try_evict)
        }
        Refusal::PoolLacks(missing) => {
            let pool = range.pool();
            let runner_up = || lock(&pool.suspects).pop();
            if std::iter::from_fn(runner_up).any(try_evict) {
                return true;
            }
            let mut ranked = rank(&pool.ranges(), missing, now);
            let worst = ranked.pop();
            *lock(&pool.suspects) = ranked.split_off(ranked.len() - ranked.len() / 8);
            worst.is_some_and(try_evict)
        }
        Refusal::QueueFull | Refusal::Ended => false,
    }
}

/// The consumers of `ranges`, with the worst last. Empty if they don't pin `missing` bytes in all.
fn rank(ranges: &[Arc<Range>], missing: usize, now: u64) -> Vec<Suspect> {
    let mut suspects = Vec::new();
    for range in ranges {
        suspects.extend(range.outboxes().iter().filter_map(|outbox| {
            let (bytes, since) = outbox.pinned()?;
            Some(Suspect {
                range: Arc::downgrade(range),
                outbox: Arc::downgrade(outbox),
                bytes,
                since,
            })
        }));
    }
    if suspects.iter().map(|it| it.bytes as u128).sum::<u128>() < missing as u128 {
        suspects.clear();
    }
    // Bytes times age: neither a healthy consumer in a burst nor an idle one with a single unread
    // event comes before the one that is the cause.
    suspects.sort_by_key(|it| it.bytes as u128 * (u128::from(now.saturating_sub(it.since)) + 1));
    suspects
}

impl Suspect {
    /// Evicts it, unless it has read since it was ranked.
    fn evict(self) -> bool {
        let (Some(range), Some(outbox)) = (self.range.upgrade(), self.outbox.upgrade()) else {
            return false;
        };
        let pinned = outbox.pinned();
        let is_stalled = pinned.is_some_and(|(bytes, at)| at == self.since && bytes >= self.bytes);
        if is_stalled {
            Member::new(&range, &outbox).end(Error::SlowConsumer, Ending::Evict);
        }
        is_stalled
    }
}
