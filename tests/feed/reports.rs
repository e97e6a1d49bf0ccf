//! What a hub reports on its feeds.

use std::time::Duration;

use turnwheel::kv::Timestamp;
use turnwheel::memstore::SubscribeOptions;
use turnwheel::rangefeed::{FeedReport, Hub, Reader};

use crate::pool::Pool;
use crate::support::{Follower, Rig, span};

fn report(rig: &Rig) -> FeedReport {
    rig.pool.run_until_idle();
    let [feed] = <[_; 1]>::try_from(rig.store.hub().report().feeds).unwrap();
    feed
}

fn oldest_needed(rig: &Rig) -> Option<Timestamp> {
    rig.pool.run_until_idle();
    rig.store.hub().report().oldest_needed()
}

#[test]
fn a_feed_shows_its_catch_up_its_lag_its_bytes_and_its_evictions() {
    let mut rig = Rig::with_hub(Pool::stepped(1), Hub::builder().buffer_capacity(4));
    rig.store.split("m").unwrap();
    let start = rig.store.now();
    for key in ["b", "c", "d"] {
        rig.put(key);
    }
    let builder = rig.client().name("audit").span(span("az")).start(start);
    let mut follower = Follower::new(builder, false);
    let feed = report(&rig);
    assert_eq!(feed.name.as_deref(), Some("audit"));
    assert_eq!((feed.frontier, feed.streams), (start, 0));

    follower.read(rig.now(), 1).unwrap();
    rig.pool.run_until_idle();
    follower.read(rig.now(), 1).unwrap();
    let feed = report(&rig);
    let [scan] = &feed.scans[..] else {
        panic!("{feed:?}")
    };
    assert_eq!((feed.streams, &scan.span), (2, &span("am")));
    assert_eq!((scan.events, scan.next_key.clone()), (1, Some("c".into())));

    let closed = rig.converge(&mut follower);
    rig.store.advance_clock(Duration::from_secs(7));
    let feed = report(&rig);
    assert_eq!((feed.frontier, feed.scans.len()), (closed, 0));
    assert_eq!(feed.lag, Some(Duration::from_secs(7)));

    rig.store.put("x", "12345").unwrap();
    assert_eq!(report(&rig).buffered_bytes, 160 + 1 + 5);
    for _ in 0..4 {
        rig.store.put("x", "12345").unwrap();
    }
    assert_eq!(report(&rig).evictions, 1);
    rig.catch_up(&mut follower);
    let feed = report(&rig);
    assert_eq!((feed.evictions, feed.buffered_bytes), (1, 0));
}

#[test]
fn history_can_be_collected_up_to_what_the_slowest_feed_needs() {
    let mut rig = Rig::new(Pool::stepped(1));
    assert_eq!(oldest_needed(&rig), None);
    let [mut quick, mut paused] =
        [(); 2].map(|()| Follower::new(rig.client().span(span("az")), false));
    let paused_at = rig.converge(&mut paused);
    rig.put("a");
    rig.put("a");
    // The paused feed now has no stream, and still counts.
    rig.store.split("m").unwrap();
    let quick_at = rig.converge(&mut quick);
    assert_eq!(oldest_needed(&rig), Some(paused_at));

    rig.store.gc(paused_at).unwrap();
    rig.converge(&mut paused);
    assert_eq!(oldest_needed(&rig), Some(quick_at));
    drop((quick, paused));
    assert_eq!(oldest_needed(&rig), None);
}

#[test]
fn a_reader_of_the_callers_keeps_the_frontier_that_it_was_given() {
    let mut rig = Rig::new(Pool::stepped(1));
    let saved = rig.put("a");
    let reader = Reader::new("export", saved);
    let builder = rig.client().reader(reader.clone()).span(span("az"));
    let mut follower = Follower::new(builder, false);
    let closed = rig.converge(&mut follower);
    assert_eq!((report(&rig).frontier, report(&rig).streams), (saved, 1));
    reader.set_frontier(closed);
    drop(follower);
    assert_eq!(oldest_needed(&rig), Some(closed));
}

#[test]
fn a_bare_subscription_counts_from_the_last_checkpoint_that_it_took() {
    let mut rig = Rig::new(Pool::stepped(1));
    let start = rig.put("a");
    let options = SubscribeOptions::new().start(start);
    let mut subscription = rig.store.subscribe(span("az"), options).unwrap();
    let closed = rig.store.close_now();
    assert_eq!(oldest_needed(&rig), Some(start));
    while subscription.try_recv().unwrap().is_some() {}
    assert_eq!((report(&rig).name, report(&rig).frontier), (None, closed));
}
