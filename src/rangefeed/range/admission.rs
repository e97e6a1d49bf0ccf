//! Gets data into a range's queue: waits for room, evicts consumers that pin it, or fails.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::inbox::{Refusal, Room, Stage};
use super::state::Range;
use crate::rangefeed::error::Error;
use crate::rangefeed::memory::Evictor;
use crate::wait::Signal;

/// A writer waits for a consumer only while the consumer's oldest event is younger than this, or
/// than half of the ingest timeout. So a slow consumer can't set the writer's pace.
const MAX_GRACE: Duration = Duration::from_millis(25);

/// A writer that gets no CPU until its deadline may still evict this many consumers.
const OVERDUE_EVICTIONS: u32 = 32;

/// Finds room for an entry of `bytes`, or fails the processor so that no checkpoint can pass the
/// lost data.
#[inline(always)]
pub(crate) fn admit(range: &Arc<Range>, bytes: usize, may_wait: bool) -> Result<Room<'_>, Error> {
    match range.inbox.reserve(range.pool(), bytes, None) {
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
        true => range.store.settings.ingest_timeout,
        false => Duration::ZERO,
    };
    let grace = MAX_GRACE.min(timeout / 2);
    let (started, released) = (Instant::now(), Arc::new(Signal::default()));
    let writer = Waker::from(Arc::clone(&released));
    // An ingest that does not wait has no deadline for its search.
    let is_overdue = || !timeout.is_zero() && started.elapsed() >= timeout;
    let evictor = Evictor::new(range, range.holders());
    let (mut next_search, mut overdue_evictions) = (Duration::ZERO, 0);
    loop {
        // Read first, so that the last attempt comes after the deadline.
        let waited = started.elapsed();
        let is_late = waited >= timeout;
        let refusal = match range
            .inbox
            .reserve(range.pool(), bytes, (!is_late).then_some(&writer))
        {
            Ok(room) => return Ok(room),
            Err(Refusal::Ended) => return Err(range.inbox.error().unwrap_or(Error::Closed)),
            Err(refusal) => refusal,
        };
        if (is_late || waited >= next_search) && overdue_evictions < OVERDUE_EVICTIONS {
            let grace_left = if is_late { Duration::ZERO } else { grace };
            if let Refusal::Lacks(shortage) = refusal
                && evictor.evict(shortage, grace_left, is_overdue)
            {
                overdue_evictions += u32::from(is_overdue());
                continue;
            }
            next_search = started.elapsed() + grace / 2;
        }
        if is_late {
            // A search takes time, in which consumers may have made the room themselves.
            let last_try = range.inbox.reserve(range.pool(), bytes, None);
            return last_try.map_err(|_| range.end(Error::SlowConsumer, Stage::Failed));
        }
        // Bytes move from the queue to a stalled consumer without any release, so look again.
        released.wait(started.checked_add(timeout.min(next_search)));
    }
}
