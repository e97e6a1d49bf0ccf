//! Closes a timestamp on idle ranges without waking them.
//!
//! A node with feeds asks every node to promise a time T: to store it as the floor of its clock,
//! and then to report each range's term and, where it leads, the end of its log. T is closed for a
//! range once this node has applied that leader's log, and a quorum has reported no higher term:
//!
//! - What that leader appends later is stamped above T.
//! - A later leader needs a vote from that quorum, and each message carries the sender's floor.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use turnwheel::kv::{Clock, Timestamp};
use turnwheel::mailbox::Receiver;
use turnwheel::{Context, Events, Processor};

use crate::host::Host;
use crate::net::Body;
use crate::ranges::RangeId;
use crate::storage::{Applied, DiskWrite};

const JOB_DONE: Events = Events::USER_0;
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
    ranges: Range<RangeId>,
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
        let ranges = self.ranges.start..self.ranges.end.min(host.ranges.count);
        // A replica that has only just rejoined may not have taken up its first term yet.
        let first_term = host.standing.membership().map_or(0, |it| it.first_term);
        let position = |range| {
            let mut position = *host.position(range);
            position.term = position.term.max(first_term);
            position
        };
        let (asker, positions) = (self.from, ranges.map(position).collect());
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
    positions: Vec<Position>,
}

impl Promise {
    fn position(&self, range: RangeId) -> Option<Position> {
        let offset = range.checked_sub(self.request.ranges.start)?;
        self.positions.get(offset as usize).copied()
    }
}

/// The highest time that `promises` close for a replica that has got as far as `applied`.
fn closed_by(
    promises: &[Arc<Promise>],
    quorum: usize,
    range: RangeId,
    applied: Applied,
) -> Option<Timestamp> {
    let reports = || {
        let all = promises.iter();
        let all = all.filter_map(|it| Some((it.request.wall, it.position(range)?)));
        all.filter(|(_, position)| position.term <= applied.term)
    };
    let (leaders_wall, _) = reports().find(|(_, position)| {
        position.term == applied.term && position.leads_up_to.is_some_and(|it| it <= applied.index)
    })?;
    let has_quorum = |&wall: &u64| reports().filter(|it| it.0 >= wall).count() >= quorum;
    let quorums_wall = reports().map(|it| it.0).filter(has_quorum).max()?;
    Some(Timestamp::from_wall(leaders_wall.min(quorums_wall)))
}

/// The processor that asks for promises while there are feeds, and passes on what they close.
pub(crate) struct Closer {
    host: Arc<Host>,
    mailbox: Receiver<(u64, Promise)>,
    /// The latest from each node.
    promises: Vec<Option<Arc<Promise>>>,
    ticks_since_asking: u32,
    has_news: bool,
    job_runs: bool,
}

impl Closer {
    pub fn new(host: Arc<Host>, mailbox: Receiver<(u64, Promise)>) -> Self {
        Self {
            promises: vec![None; host.identity.nodes as usize],
            host,
            mailbox,
            ticks_since_asking: MAX_INTERVAL_TICKS,
            has_news: false,
            job_runs: false,
        }
    }

    fn tick(&mut self, ticks: u32) {
        let host = &self.host;
        let Some(ranges) = host.feeds.watched_ranges() else {
            // The next feed need not wait for its first checkpoint.
            self.ticks_since_asking = MAX_INTERVAL_TICKS;
            return;
        };
        // By now this node may have applied what the leaders were still committing.
        self.has_news |= self.ticks_since_asking < MIN_INTERVAL_TICKS;
        self.ticks_since_asking += ticks;
        let interval = ranges.len() as u32 / RANGES_PER_TICK;
        if self.ticks_since_asking < interval.clamp(MIN_INTERVAL_TICKS, MAX_INTERVAL_TICKS) {
            return;
        }
        self.ticks_since_asking = 0;
        let request = CloseRequest {
            from: host.identity.id,
            incarnation: host.incarnation,
            // A write that a faster clock stamped should not wait for this one.
            wall: host.clock.now().wall.max(host.feeds.newest_wall() + 1),
            ranges,
        };
        // A node that promises and then loses its directory learns the floor again from this one.
        host.clock.raise_floor(request.wall);
        for node in host.identity.others() {
            host.send(node, Body::Close(request.clone()));
        }
        request.promise(host);
    }

    /// In the blocking lane, because the disk thread reads the store under the feeds' locks.
    fn start_job(&mut self, cx: &Context<'_>) {
        let host = Arc::clone(&self.host);
        let promises: Vec<_> = self.promises.iter().flatten().cloned().collect();
        let job = cx.handle().spawn_blocking(cx.id(), JOB_DONE, move |_| {
            let quorum = host.identity.quorum();
            for range in host.feeds.watched_ranges().unwrap_or_default() {
                let published = host.feeds.published(range);
                if let Some(closed) = closed_by(&promises, quorum, range, published) {
                    host.feeds.close(range, closed);
                }
            }
        });
        (self.job_runs, self.has_news) = (job.is_ok(), false);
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
        if events.contains(Events::TICK) {
            self.tick(cx.ticks());
        }
        self.job_runs &= !events.contains(JOB_DONE);
        if self.has_news && !self.job_runs {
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
                ranges: 0..1,
            };
            let positions = vec![Position { term, leads_up_to }];
            Arc::new(Promise { request, positions })
        };
        let applied = Applied {
            index: 10,
            term: 2,
            ..Applied::default()
        };
        let promises: Vec<_> = reports.iter().map(promise).collect();
        closed_by(&promises, 2, 0, applied).map(|it| it.wall)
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
