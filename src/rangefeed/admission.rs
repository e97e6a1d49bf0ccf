//! Gets data into a range's queue: waits for room, evicts consumers that pin it, or fails.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::Error;
use super::eviction::Evictor;
use super::range::{Range, Refusal, Room, Stage};

/// A writer waits for a consumer only while the consumer's oldest event is younger than this, or
/// than half of the ingest timeout. So a slow consumer can't set the writer's pace.
const MAX_GRACE: Duration = Duration::from_millis(25);

/// A writer that gets no CPU until its deadline may still evict this many consumers.
const OVERDUE_EVICTIONS: u32 = 32;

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
    let limit = range.limits.range_bytes.min(range.pool().limit);
    if bytes > limit {
        return Err(range.end(Error::EntryTooLarge { bytes, limit }, Stage::Failed));
    }
    let timeout = match may_wait && range.store.scheduler.can_block() {
        true => range.store.config.ingest_timeout,
        false => Duration::ZERO,
    };
    let grace = MAX_GRACE.min(timeout / 2);
    let (started, writer) = (Instant::now(), thread::current());
    // An ingest that does not wait has no deadline for its search.
    let is_overdue = || !timeout.is_zero() && started.elapsed() >= timeout;
    let evictor = Evictor::new(range);
    let (mut next_search, mut overdue_evictions) = (Duration::ZERO, 0);
    loop {
        // Read first, so that the last attempt comes after the deadline.
        let waited = started.elapsed();
        let is_late = waited >= timeout;
        let refusal = match range.reserve(bytes, (!is_late).then_some(&writer)) {
            Ok(room) => return Ok(room),
            Err(Refusal::Ended) => return Err(range.error().unwrap_or(Error::Closed)),
            Err(refusal) => refusal,
        };
        if (is_late || waited >= next_search) && overdue_evictions < OVERDUE_EVICTIONS {
            let grace_left = if is_late { Duration::ZERO } else { grace };
            if evictor.evict(&refusal, grace_left, is_overdue) {
                overdue_evictions += u32::from(is_overdue());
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
