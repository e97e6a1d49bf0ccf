//! A model of the pool in virtual time, for more workers than this machine has cores.
//!
//! Each worker has a core to itself and takes whichever range has been ready for longest, as
//! stealing nearly achieves, in the group that has had the least time. A range runs on one worker
//! at a time, within the default budget.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use anyhow::Result;

use super::fair_queue::FairQueue;
use crate::load::{Limits, Setup, Times};
use crate::replay::pace::Arrival;

/// What the scheduler itself is taken to spend on a request.
pub const OVERHEAD: Duration = Duration::from_nanos(300);
/// It begins when a run first asks for its budget, which is after its first request.
const TIME_SLICE: Duration = Duration::from_millis(1);
const RUN_BUDGET: usize = 256;

#[derive(Default)]
struct Range {
    group: usize,
    /// When each request was due, and its cost.
    mailbox: VecDeque<(Duration, Duration)>,
    /// Room that a run still holds for the requests that it took.
    held: usize,
    is_scheduled: bool,
}

struct Pool {
    workers: usize,
    limits: Limits,
    /// Requests in all mailboxes.
    backlog: u64,
    now: Duration,
    ranges: Vec<Range>,
    ready: FairQueue,
    /// When each run ends, and its range.
    running: BinaryHeap<Reverse<(Duration, u32)>>,
    waits: Times,
}

/// How long the requests, which come in order of time, wait until they are run.
pub fn waits(
    arrivals: impl Iterator<Item = Result<Arrival>>,
    setup: &Setup,
    workers: usize,
) -> Result<Times> {
    let mut pool = Pool {
        workers,
        limits: setup.limits(),
        backlog: 0,
        now: Duration::ZERO,
        ranges: (0..setup.ranges)
            .map(|range| Range {
                group: setup.group_of(range).unwrap_or(0),
                ..Range::default()
            })
            .collect(),
        ready: FairQueue::new(setup.tenants.0.len().max(1)),
        running: BinaryHeap::new(),
        waits: Times::default(),
    };
    for arrival in arrivals {
        pool.admit(arrival?);
    }
    while pool.end_a_run_by(Duration::MAX) {}
    Ok(pool.waits)
}

impl Pool {
    fn admit(
        &mut self,
        Arrival {
            due,
            cost,
            range: id,
            ..
        }: Arrival,
    ) {
        while self.end_a_run_by(due) {}
        self.now = self.now.max(due);
        // A full mailbox or backlog holds up the generator, and with it all later requests.
        while self.is_full(id) && self.end_a_run_by(Duration::MAX) {}
        let range = &mut self.ranges[id as usize];
        range.mailbox.push_back((due, cost));
        self.backlog += 1;
        if !std::mem::replace(&mut range.is_scheduled, true) {
            self.ready.push(range.group, id);
            self.start_a_run();
        }
    }

    fn is_full(&self, id: u32) -> bool {
        let range = &self.ranges[id as usize];
        range.mailbox.len() + range.held >= self.limits.mailbox
            || self.limits.backlog.is_some_and(|most| self.backlog >= most)
    }

    /// Moves on to the end of the next run. False if none ends by then.
    fn end_a_run_by(&mut self, limit: Duration) -> bool {
        let Some(&Reverse((end, id))) = self.running.peek().filter(|run| run.0.0 <= limit) else {
            return false;
        };
        self.running.pop();
        self.now = end;
        let range = &mut self.ranges[id as usize];
        range.held = 0;
        range.is_scheduled = !range.mailbox.is_empty();
        if range.is_scheduled {
            self.ready.push(range.group, id);
        } else {
            // Or each range would keep the memory of its worst burst.
            range.mailbox.shrink_to(4);
        }
        self.start_a_run();
        true
    }

    fn start_a_run(&mut self) {
        if self.running.len() == self.workers {
            return;
        }
        self.ready.serve(|id| {
            let range = &mut self.ranges[id as usize];
            let (mut spent, mut slice_ends) = (Duration::ZERO, None);
            while slice_ends.is_none_or(|end| spent < end)
                && range.held < RUN_BUDGET
                && let Some((due, cost)) = range.mailbox.pop_front()
            {
                self.waits.record(self.now + spent - due);
                spent += cost + OVERHEAD;
                slice_ends.get_or_insert(spent + TIME_SLICE);
                range.held += 1;
                self.backlog -= 1;
            }
            self.running.push(Reverse((self.now + spent, id)));
            spent
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The longest wait in whole milliseconds, for requests of one millisecond each.
    fn longest_wait(requests: impl Iterator<Item = (u64, u32)>, workers: usize) -> u64 {
        let arrivals = requests.map(|(due, range)| {
            Ok(Arrival {
                due: Duration::from_millis(due),
                cost: Duration::from_millis(1) - OVERHEAD,
                size: 0,
                range,
            })
        });
        waits(arrivals, &Setup::basic(100, 0), workers)
            .unwrap()
            .0
            .max()
            / 1_000_000
    }

    #[test]
    fn workers_divide_a_burst_unless_it_is_for_one_range() {
        let spread = |workers| longest_wait((0..100).map(|range| (7, range)), workers);
        assert_eq!([1, 2, 10, 100].map(spread), [99, 49, 9, 0]);
        assert_eq!(longest_wait((0..100).map(|_| (7, 0)), 10), 99);
    }

    #[test]
    fn a_backlog_grows_only_under_more_load_than_the_pool_can_take() {
        let two_a_millisecond = || (0..200).map(|request| (request / 2, request as u32 % 100));
        assert_eq!(longest_wait(two_a_millisecond(), 2), 0);
        assert_eq!(longest_wait(two_a_millisecond(), 1), 100);
    }

    #[test]
    fn random_arrivals_wait_as_queueing_theory_says() {
        // At load r, the mean wait for one server with a fixed cost is r / 2(1 - r) of that cost.
        let (mut random, mut due) = (fastrand::Rng::with_seed(2), 0.0);
        let arrivals = (0..100_000).map(|request| {
            due -= (1.0 - random.f64()).ln() * 100e-6 / 0.75;
            Ok(Arrival {
                due: Duration::from_secs_f64(due),
                cost: Duration::from_micros(100) - OVERHEAD,
                size: 0,
                range: request % 1000,
            })
        });
        let mean = waits(arrivals, &Setup::basic(1000, 0), 1).unwrap().0.mean();
        assert!((140e3..160e3).contains(&mean), "{mean}");
    }

    #[test]
    fn a_tenant_does_not_wait_for_anothers_backlog() {
        let short_waits = |use_groups: bool| {
            let arrivals = (0..50)
                .map(|range| (0, range))
                .chain([(10, 50)])
                .map(|(due, range)| {
                    Ok(Arrival {
                        due: Duration::from_millis(due),
                        cost: Duration::from_millis(1) - OVERHEAD,
                        size: 0,
                        range,
                    })
                });
            waits(
                arrivals,
                &Setup {
                    use_groups,
                    ..Setup::basic(100, 2)
                },
                1,
            )
            .unwrap()
            .0
            .count_between(0, 1_500_000)
        };
        assert_eq!([false, true].map(short_waits), [2, 3]);
    }

    #[test]
    fn a_full_mailbox_holds_up_the_requests_behind_it_unless_there_are_tenants() {
        let backlog = Limits::PLAIN.mailbox as u64 + 50;
        for (tenants, unhindered) in [(0, 1), (2, 2)] {
            let arrivals = (0..=backlog).map(|request| {
                Ok(Arrival {
                    due: Duration::ZERO,
                    cost: Duration::from_millis(1) - OVERHEAD,
                    size: 0,
                    range: u32::from(request == backlog),
                })
            });
            let waits = waits(arrivals, &Setup::basic(2, tenants), 2).unwrap().0;
            assert_eq!((waits.len(), waits.count_at(0)), (backlog + 1, unhindered));
        }
    }
}
