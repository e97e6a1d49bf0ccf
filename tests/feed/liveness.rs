//! A steady reader catches up, and no reader holds up another. Time is the stepper's.

use std::time::Duration;

use turnwheel::feed::Builder;
use turnwheel::kv::{Bytes, Span, Timestamp};
use turnwheel::memstore::Batch;
use turnwheel::rangefeed::{Error, Hub, HubBuilder};

use crate::pool::Pool;
use crate::support::{Follower, Rig, span};

const TICK: Duration = Duration::from_millis(100);

/// Ranges of `rows` rows each, between `a` and `b`. Also returns the time before them.
fn backlog(hub: HubBuilder, ranges: usize, rows: usize) -> (Rig, Timestamp) {
    let mut rig = Rig::with_hub(Pool::stepped(1), hub);
    let start = rig.store.now();
    for range in 0..ranges {
        rig.store.split(format!("a{range:04}")).unwrap();
        let keys = (0..rows).map(|row| Bytes::from(format!("a{range:04}/{row:04}")));
        let rows: Vec<_> = keys.map(|key| (key, Some(Bytes::from("v")))).collect();
        let at = rig.store.write(Batch::from_iter(rows.clone())).unwrap();
        for (key, value) in rows {
            rig.history.write(key, at, value);
        }
    }
    rig.store.split("b").unwrap();
    (rig, start)
}

/// Lets each follower take up to its number of items, one at a time, and moves the clock.
fn tick(rig: &Rig, followers: &mut [(&mut Follower, usize)]) {
    for (follower, items) in followers {
        for _ in 0..*items {
            rig.pool.run_until_idle();
            follower.read(rig.now(), 1).unwrap();
        }
    }
    rig.pool.advance(TICK);
}

fn of_backlog(rig: &Rig, start: Timestamp) -> Builder {
    let span = Span::new("a0000", "b").unwrap();
    rig.client().span(span).start(start)
}

#[test]
fn a_slow_reader_takes_rows_over_rate_and_reads_nothing_twice() {
    // At ten rows a second, each scan waits for its reader much longer than the patience.
    let (rig, start) = backlog(Hub::builder().scan_page_bytes(16 << 10), 32, 200);
    let mut slow = Follower::new(of_backlog(&rig, start), false);
    let closed = rig.store.close_now();
    for _ in 0..32 * 200 * 11 / 10 {
        tick(&rig, &mut [(&mut slow, 1)]);
    }
    slow.verify_converged(&rig.history, closed);
    assert_eq!((slow.changes.len(), slow.retries), (32 * 200, Vec::new()));
}

#[test]
fn a_reader_that_is_cut_off_in_every_catch_up_converges_if_it_beats_the_writer() {
    let by_bytes = Hub::builder().range_bytes(20 * 200);
    for hub in [by_bytes, Hub::builder().buffer_capacity(20)] {
        let (mut rig, start) = backlog(hub.scan_page_bytes(2000), 1, 1000);
        let mut reader = Follower::new(of_backlog(&rig, start), false);
        let mut closed = start;
        // The backlog shrinks by one row in each tick.
        for number in 0..1300 {
            rig.put(format!("a0000/{number:04}"));
            if number % 10 == 0 {
                closed = rig.store.close_now();
            }
            tick(&rig, &mut [(&mut reader, 2)]);
        }
        assert!(reader.retries.contains(&Error::SlowConsumer));
        assert!(reader.has_reached(closed), "{:?}", reader.client);
        assert!(reader.changes.len() < 2400, "{}", reader.changes.len());
        rig.converge(&mut reader);
    }
}

/// How long a feed that has nothing to catch up on takes to get over a split of its range.
fn delay_after_split(rig: &Rig, others: &mut [Follower], their_rate: usize) -> Duration {
    let mut healthy = Follower::new(rig.client().span(span("mz")), false);
    let mut worst = Duration::ZERO;
    for key in ["p", "s", "v"] {
        rig.store.split(key).unwrap();
        let (closed, since) = (rig.store.close_now(), rig.now());
        while !healthy.has_reached(closed) && rig.now() < since + 100 * TICK {
            let mut all: Vec<_> = others.iter_mut().map(|it| (it, their_rate)).collect();
            all.push((&mut healthy, 20));
            tick(rig, &mut all);
        }
        worst = worst.max(rig.now() - since);
    }
    worst
}

#[test]
fn slow_paused_and_greedy_newcomers_delay_a_healthy_feed_by_under_two_seconds() {
    for (newcomers, streams, rate) in [(1, 16, 1), (1, 16, 0), (1, 500, 1), (12, 500, 0)] {
        let (rig, start) = backlog(Hub::builder().scan_page_bytes(1), 200, 4);
        let newcomer = |_| Follower::new(of_backlog(&rig, start).catch_up_streams(streams), false);
        let mut others: Vec<_> = (0..newcomers).map(newcomer).collect();
        for other in &mut others {
            tick(&rig, &mut [(other, 1)]);
        }
        assert_eq!(rig.store.hub().catch_up_permits_free(), 0);
        let delay = delay_after_split(&rig, &mut others, rate);
        assert!(
            delay < Duration::from_secs(2),
            "{delay:?} behind {newcomers} with {streams} streams"
        );
        // Being set aside has cost them nothing.
        rig.converge(&mut others[0]);
        assert_eq!(others[0].changes.len(), 200 * 4);
    }
}
