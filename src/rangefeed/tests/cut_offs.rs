//! A catch-up that has been read to its end earns a checkpoint above its start.

use super::*;
use crate::kv::{Intent, TxnId, TxnMeta};

/// A subscriber from 1 to a new processor, so that its opening checkpoint is zero.
fn newcomer(rig: &Rig, intents: Vec<Intent>) -> (Rangefeed, Subscription) {
    let range = rig.hub.range(whole(), at(10));
    let mut feed = range.start(intents, NoTransactions).unwrap();
    let subscription = rig.catch_up(&mut feed, History::of(&[("a", 2), ("b", 3)]));
    (feed, subscription.unwrap())
}

fn read_on(rig: &mut Rig, subscription: &mut Subscription) -> String {
    let mut seen = Vec::new();
    for _ in 0..10 {
        rig.settle();
        seen.push(read(subscription));
        if seen.concat().ends_with(char::is_alphabetic) {
            break;
        }
    }
    seen.retain(|it| !it.is_empty());
    seen.join(" ")
}

#[test]
fn an_eviction_during_catch_up_keeps_the_ground_below_the_first_lost_write() {
    let mut rig = Rig::new(Hub::builder().range_bytes(2000).scan_page_bytes(1));
    let (mut feed, mut subscription) = newcomer(&rig, Vec::new());
    rig.settle();
    for wall in [20, 30] {
        rig.ingest(&mut feed, write_sized("k", wall, 1000));
        feed.forward_closed(at(wall)).unwrap();
    }
    assert_eq!(
        read_on(&mut rig, &mut subscription),
        "a@2 b@3 R0 R19 SlowConsumer"
    );
}

#[test]
fn a_stream_that_overflows_waits_for_the_transaction_that_held_its_checkpoint_back() {
    let mut rig = Rig::new(Hub::builder().buffer_capacity(1));
    let (txn, timestamp) = (TxnMeta::new(TxnId::new(1), "a", at(1)), at(1));
    let (mut feed, mut subscription) = newcomer(&rig, vec![Intent { txn, timestamp }]);
    rig.ingest(&mut feed, write("k", 20));
    rig.ingest(&mut feed, write("k", 30));
    assert_eq!(read_on(&mut rig, &mut subscription), "a@2 b@3 R0 k@20");
    rig.ingest(&mut feed, Op::AbortIntent { txn: TxnId::new(1) });
    assert_eq!(read_on(&mut rig, &mut subscription), "R10 SlowConsumer");
    assert_eq!(feed.registrations(), 0);
}

#[test]
fn a_catch_up_outlives_a_processor_that_ran_out_of_room() {
    let mut rig = Rig::new(Hub::builder().range_bytes(2000).scan_page_bytes(1));
    let (mut feed, mut subscription) = newcomer(&rig, Vec::new());
    rig.settle();
    assert!(feed.ingest([write_sized("k", 20, 5000)]).is_err());
    drop(feed);
    rig.settle();
    let pages = [(); 3].map(|()| (rig.settle(), read(&mut subscription)).1);
    assert!(
        pages.join(" ").starts_with("a@2 b@3 R0 R10 EntryTooLarge"),
        "{pages:?}"
    );
}

#[test]
fn events_in_hand_come_in_order_by_any_way_of_reading_and_go_with_a_disconnect() {
    let mut rig = Rig::new(Hub::builder());
    let mut feed = start(&rig.hub);
    let [mut mixed, mut dropped] = [(); 2].map(|()| subscribe(&mut feed, whole()));
    feed.ingest((1..=100).map(|wall| write("k", wall))).unwrap();
    rig.settle();
    for subscription in [&mut mixed, &mut dropped] {
        let first = [(); 2].map(|()| describe(&subscription.try_recv().unwrap().unwrap()));
        assert_eq!(first, ["R0", "k@1"]);
    }
    rig.ingest(&mut feed, write("k", 101));
    let rest = Vec::from_iter((2..=101).map(|wall| format!("k@{wall}")));
    assert_eq!(read(&mut mixed), rest.join(" "));

    feed.disconnect(whole(), Error::HistoryRewritten).unwrap();
    rig.settle();
    assert_eq!(dropped.try_recv(), Err(Error::HistoryRewritten));
    assert_eq!(rig.hub.memory_used(), 0);
}

#[test]
fn a_stream_that_has_departed_ends_although_its_start_comes_within_reach() {
    let mut rig = Rig::new(Hub::builder().buffer_capacity(1));
    let (txn, timestamp) = (TxnMeta::new(TxnId::new(1), "a", at(8)), at(8));
    let range = rig.hub.range(whole(), at(5));
    let intents = vec![Intent { txn, timestamp }];
    let mut feed = range.start(intents, NoTransactions).unwrap();
    rig.settle();
    let reader = crate::rangefeed::Reader::new("late", at(10));
    let permit = rig.hub.catch_up_permit_for(&reader).wait().unwrap();
    let registration = Registration::new(whole()).catch_up(at(10), permit, History::default());
    let mut subscription = feed.register(registration).unwrap();
    rig.settle();
    feed.ingest([write("k", 20), write("k", 30)]).unwrap();
    feed.forward_closed(at(6)).unwrap();
    feed.ingest([Op::AbortIntent { txn: TxnId::new(2) }])
        .unwrap();
    feed.forward_closed(at(30)).unwrap();
    assert_eq!(read_on(&mut rig, &mut subscription), "R5 k@20 SlowConsumer");
}
