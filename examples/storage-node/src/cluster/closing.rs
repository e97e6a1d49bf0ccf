//! Closes a timestamp on idle ranges without waking them.
//!
//! A node with feeds or scans asks every node to promise a time T: to store it as the floor of its clock,
//! and then to report each range's term and, where it leads, the end of its log. T is closed for a
//! range once this node has applied that leader's log, and a quorum has reported no higher term:
//!
//! - What that leader appends later is stamped above T.
//! - A later leader needs a vote from that quorum, and each message carries the sender's floor.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use turnwheel::kv::{Span, Timestamp};
use turnwheel::mailbox::Receiver;
use turnwheel::{Context, Events, Processor, Reply};

use crate::feeds::RangeFeed;
use crate::host::Host;
use crate::net::Body;
use crate::ranges::RangeId;
use crate::storage::{Applied, DiskWrite};

const JOB_DONE: Events = Events::USER_0;
/// A read waits: ask again as soon as the last promises have closed everything.
pub(crate) const HURRY: Events = Events::USER_1;
/// Each closed range costs its feeds a checkpoint, so a wide span is closed less often.
const RANGES_PER_TICK: u32 = 250;
const MIN_INTERVAL_TICKS: u32 = 2;
const MAX_INTERVAL_TICKS: u32 = 40;

/// Where a replica stands. It stamps commands under this lock, and notes a term here before it
/// votes in it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    pub term: u64,
    /// The last index of the log, if the replica leads.
    pub leads_up_to: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CloseRequest {
    from: u64,
    incarnation: u64,
    wall: u64,
    keys: Range<Bytes>,
}

impl CloseRequest {
    /// Raises the clock's floor, and has the disk thread answer once that is durable.
    pub fn promise(self, host: &Host) {
        if host.standing.membership().is_ok() && !host.disk.is_full() {
            host.clock.raise_floor(self.wall);
            host.disk.push(DiskWrite {
                promise: Some(self),
                must_sync: true,
                ..DiskWrite::default()
            });
            host.disk.flush();
        }
    }

    pub fn answer(self, host: &Host) {
        // A replica that has only just rejoined may not have taken up its first term yet.
        let first_term = host.standing.membership().map_or(0, |it| it.first_term);
        let (asker, mut positions) = (self.from, Vec::new());
        if let Ok(span) = Span::new(self.keys.start.clone(), self.keys.end.clone()) {
            host.ranges.visit(&span, |range| {
                let mut position = *range.position.lock();
                position.term = position.term.max(first_term);
                positions.push((range.id, position));
            });
        }
        positions.sort_unstable_by_key(|&(range, _)| range);
        let promise = Promise {
            request: self,
            positions,
        };
        if asker == host.identity.id {
            // If the mailbox is full, the next request makes up for it.
            let _ = host.closer.try_send((asker, promise));
        } else {
            host.send(asker, Body::Promised(promise));
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Promise {
    request: CloseRequest,
    /// Sorted.
    positions: Vec<(RangeId, Position)>,
}

impl Promise {
    fn position(&self, range: RangeId) -> Option<Position> {
        let found = self.positions.binary_search_by_key(&range, |it| it.0);
        Some(self.positions[found.ok()?].1)
    }
}

/// A time that is closed for a replica once it has applied a leader's log up to `index`.
#[derive(Clone, Copy)]
pub(crate) struct Closing {
    timestamp: Timestamp,
    term: u64,
    index: u64,
}

/// The highest time that `promises` close under the leader of the last entry that was `applied`.
fn closed_by(
    promises: &[Arc<Promise>],
    quorum: usize,
    range: RangeId,
    applied: Applied,
) -> Option<Closing> {
    let reports = || {
        let all = promises.iter();
        let all = all.filter_map(|it| Some((it.request.wall, it.position(range)?)));
        all.filter(|(_, position)| position.term <= applied.term)
    };
    let (leaders_wall, index) = reports().find_map(|(wall, position)| {
        Some((wall, position.leads_up_to?)).filter(|_| position.term == applied.term)
    })?;
    let has_quorum = |&wall: &u64| reports().filter(|it| it.0 >= wall).count() >= quorum;
    let quorums_wall = reports().map(|it| it.0).filter(has_quorum).max()?;
    Some(Closing {
        timestamp: Timestamp::from_wall(leaders_wall.min(quorums_wall)),
        term: applied.term,
        index,
    })
}

/// A replica that is always a little behind never reaches the newest promise's index. So it
/// awaits the first that it has not reached.
fn close(feed: &RangeFeed, range: RangeId, promises: &[Arc<Promise>], quorum: usize) {
    let mut progress = feed.progress();
    let applied = progress.applied;
    let awaited = progress.awaited.filter(|it| it.term == applied.term);
    let known = [awaited, closed_by(promises, quorum, range, applied)];
    let known = || known.into_iter().flatten();
    progress.awaited = known().find(|it| it.index > applied.index);
    drop(progress);
    let reached = known().filter(|it| it.index <= applied.index);
    if let Some(closed) = reached.map(|it| it.timestamp).max() {
        feed.close(closed);
    }
}

/// The processor that asks for promises while a span is watched, and passes on what they close.
pub(crate) struct Closer {
    host: Arc<Host>,
    mailbox: Receiver<(u64, Promise)>,
    /// The latest from each node.
    promises: Vec<Option<Arc<Promise>>>,
    ticks_since_asking: u32,
    interval_ticks: u32,
    /// The span and the wall time of the last request.
    asked: Option<(Span, u64)>,
    is_satisfied: bool,
    /// A read has waited since the span was last closed.
    is_awaited: bool,
    has_news: bool,
    /// It tells the time that is closed in the whole span.
    job: Option<Reply<Timestamp>>,
}

impl Closer {
    pub fn new(host: Arc<Host>, mailbox: Receiver<(u64, Promise)>) -> Self {
        Self {
            promises: vec![None; host.identity.nodes as usize],
            host,
            mailbox,
            ticks_since_asking: MAX_INTERVAL_TICKS,
            interval_ticks: MIN_INTERVAL_TICKS,
            asked: None,
            is_satisfied: true,
            is_awaited: false,
            has_news: false,
            job: None,
        }
    }

    fn ask_if_due(&mut self, is_hurried: bool) {
        let host = &self.host;
        let Some(span) = host.feeds.watched_span() else {
            // The next feed need not wait for its first checkpoint.
            (self.ticks_since_asking, self.is_satisfied) = (MAX_INTERVAL_TICKS, true);
            return;
        };
        // By now this node may have applied what the leaders were still committing.
        self.has_news |= is_hurried || self.ticks_since_asking <= MIN_INTERVAL_TICKS;
        let is_new = self.asked.as_ref().is_none_or(|it| !it.0.contains(&span));
        let interval = match (is_hurried, is_new) {
            (true, _) if self.is_satisfied => 0,
            (true, _) | (_, true) => MIN_INTERVAL_TICKS,
            _ => self.interval_ticks,
        };
        if self.ticks_since_asking < interval {
            return;
        }
        let mut ranges = 0;
        host.ranges.visit(&span, |_| ranges += 1);
        self.interval_ticks =
            (ranges / RANGES_PER_TICK).clamp(MIN_INTERVAL_TICKS, MAX_INTERVAL_TICKS);
        let request = CloseRequest {
            from: host.identity.id,
            incarnation: host.incarnation,
            wall: host.present(),
            keys: span.start().clone()..span.end().clone(),
        };
        (self.ticks_since_asking, self.is_satisfied) = (0, false);
        self.asked = Some((span, request.wall));
        // A node that promises and then loses its directory learns the floor again from this one.
        host.clock.raise_floor(request.wall);
        for node in host.identity.others() {
            host.send(node, Body::Close(request.clone()));
        }
        request.promise(host);
    }

    /// A job visits every range of the span. Unless a read waits, it is put off until the next tick
    /// or the last promise, so that one job does for all.
    fn is_worth_a_job(&self, events: Events) -> bool {
        let asked = self.asked.as_ref().map_or(0, |it| it.1);
        let is_current = |it: &Arc<Promise>| it.request.wall >= asked;
        let has_all = (self.promises.iter()).all(|it| it.as_ref().is_some_and(is_current));
        !self.is_satisfied && (self.is_awaited || has_all || events.contains(Events::TICK))
    }

    /// In the blocking lane, because the disk thread reads the store under the feeds' locks.
    fn start_job(&mut self, cx: &Context<'_>) {
        let Some((span, _)) = self.asked.clone() else {
            return;
        };
        let host = Arc::clone(&self.host);
        let promises: Vec<_> = self.promises.iter().flatten().cloned().collect();
        let job = cx.handle().spawn_blocking(cx.id(), JOB_DONE, move |_| {
            let ranges = host.ranges.overlapping(&span).into_iter();
            ranges.fold(Timestamp::MAX, |lowest, range| {
                close(range.feed(), range.id, &promises, host.identity.quorum());
                lowest.min(range.feed().progress().promised)
            })
        });
        (self.job, self.has_news) = (job.ok(), false);
    }
}

impl Processor for Closer {
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        let unfinished = self.mailbox.drain(cx, |(from, promise), _| {
            let latest = &mut self.promises[from as usize - 1];
            let is_newer = |old: &Arc<Promise>| promise.request.wall > old.request.wall;
            if promise.request.incarnation == self.host.incarnation
                && latest.as_ref().is_none_or(is_newer)
            {
                *latest = Some(Arc::new(promise));
                self.has_news = true;
            }
        });
        if let Some(closed) = self.job.as_mut().and_then(Reply::try_take) {
            let asked = self.asked.as_ref().map_or(0, |it| it.1);
            self.is_satisfied = closed.is_ok_and(|closed| closed.wall >= asked);
            self.is_awaited &= !self.is_satisfied;
            self.job = None;
        }
        self.is_awaited |= events.contains(HURRY);
        if events.contains(Events::TICK) {
            self.ticks_since_asking = self.ticks_since_asking.saturating_add(cx.ticks());
        }
        if events.intersects(Events::TICK | HURRY) {
            self.ask_if_due(events.contains(HURRY));
        }
        if self.has_news && self.job.is_none() && self.is_worth_a_job(events) {
            self.start_job(cx);
        }
        unfinished
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What three nodes' reports of a time, a term and a leader's last index close, for a replica
    /// that has applied index 10 of term 2.
    fn closed(reports: &[(u64, u64, Option<u64>)]) -> Option<u64> {
        let promise = |&(wall, term, leads_up_to)| {
            let request = CloseRequest {
                from: 1,
                incarnation: 0,
                wall,
                keys: Bytes::new()..Bytes::new(),
            };
            let positions = vec![(0, Position { term, leads_up_to })];
            Arc::new(Promise { request, positions })
        };
        let applied = Applied {
            index: 10,
            term: 2,
            ..Applied::default()
        };
        let promises: Vec<_> = reports.iter().map(promise).collect();
        let reached = closed_by(&promises, 2, 0, applied).filter(|it| it.index <= applied.index);
        reached.map(|it| it.timestamp.wall)
    }

    #[test]
    fn a_time_is_closed_by_the_leader_and_a_quorum_that_knows_no_later_term() {
        let leader = (50, 2, Some(10));
        assert_eq!(closed(&[leader, (60, 2, None)]), Some(50));
        assert_eq!(closed(&[leader, (40, 1, None), (30, 2, None)]), Some(40));
        assert_eq!(closed(&[leader]), None);
        assert_eq!(closed(&[leader, (50, 3, None)]), None);
        assert_eq!(closed(&[(50, 2, None), (50, 2, None)]), None);
        assert_eq!(closed(&[(50, 2, Some(11)), (50, 2, None)]), None);
        assert_eq!(closed(&[(50, 1, Some(5)), (50, 1, None)]), None);
    }
}
