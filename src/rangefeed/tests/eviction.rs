use super::budget::KILO;
use super::*;

/// A range whose `readers` have not read an event that costs `160 + 1 + len` bytes.
fn pinning(rig: &mut Rig, readers: usize, len: usize) -> (Rangefeed, Vec<Subscription>) {
    let mut feed = start(&rig.hub);
    let subscriptions = (0..readers).map(|_| subscribe(&mut feed, whole()));
    let subscriptions = subscriptions.collect();
    rig.ingest(&mut feed, write_sized("a", 1, len));
    (feed, subscriptions)
}

#[test]
fn modest_consumers_are_not_remembered_as_the_next_to_evict() {
    let mut rig = Rig::new(Hub::builder().pool_bytes(20_000).range_bytes(20_000));
    let modest: Vec<_> = (0..16).map(|_| pinning(&mut rig, 1, 1)).collect();
    for _ in 0..2 {
        let (greedy, _unread) = pinning(&mut rig, 1, 15_000);
        rig.ingest(&mut start(&rig.hub), write_sized("a", 1, 5000));
        assert_eq!(greedy.registrations(), 0);
    }
    assert!(modest.iter().all(|(feed, _)| feed.registrations() == 1));
}

#[test]
fn nobody_is_evicted_for_shared_bytes_that_would_not_make_room() {
    let mut rig = Rig::new(Hub::builder().pool_bytes(10_000).range_bytes(20_000));
    let (bystander, _unread) = pinning(&mut rig, 20, KILO);
    let mut writer = start(&rig.hub);
    writer.ingest([write_sized("a", 1, 8000)]).unwrap();
    let refusal = writer.ingest([write_sized("a", 2, 8000)]);
    assert_eq!(refusal, Err(Error::SlowConsumer));
    assert_eq!(bystander.registrations(), 20);
}

#[test]
fn try_ingest_evicts_all_that_share_the_bytes() {
    let mut rig = Rig::new(Hub::builder().range_bytes(1500));
    let (mut feed, _unread) = pinning(&mut rig, 2000, KILO);
    assert_eq!(feed.try_ingest([write_sized("a", 2, KILO)]), Ok(()));
    assert_eq!(feed.registrations(), 0);
}

/// Every ingest that finds no room is late at once.
fn impatient() -> HubBuilder {
    Hub::builder().ingest_timeout(Duration::from_nanos(1))
}

#[test]
fn a_late_ingest_does_not_go_on_evicting() {
    let (_scheduler, hub) = threaded(impatient().range_bytes(1500));
    let mut feed = start(&hub);
    let _unread: Vec<_> = (0..1000).map(|_| subscribe(&mut feed, whole())).collect();
    feed.ingest([write_sized("a", 1, KILO)]).unwrap();
    feed.sync().wait().unwrap();
    let refusal = feed.ingest([write_sized("a", 2, KILO)]);
    assert_eq!(refusal, Err(Error::SlowConsumer));
}

#[test]
fn a_search_of_the_pool_ends_at_the_deadline_and_the_next_goes_on_from_there() {
    let (_scheduler, hub) = threaded(impatient().pool_bytes(1500).range_bytes(1500));
    let mut feeds: Vec<_> = (0..2000).map(|_| start(&hub)).collect();
    feeds.sort_by_key(Rangefeed::id);
    let (writers, others) = feeds.split_at_mut(20);
    let stalled = &mut others[1000];
    let _unread = subscribe(stalled, whole());
    stalled.ingest([write_sized("a", 1, KILO)]).unwrap();
    stalled.sync().wait().unwrap();

    let finds_room = |feed: &mut Rangefeed| feed.ingest([write_sized("a", 1, KILO)]).is_ok();
    let failures = writers.iter_mut().position(finds_room);
    assert!(matches!(failures, Some(1..)), "{failures:?}");
    assert_eq!(stalled.registrations(), 0);
}
