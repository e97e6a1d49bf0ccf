use super::*;

/// The charge of `write_sized(_, _, KILO)` is 1,000 bytes.
pub(super) const KILO: usize = 1000 - 160 - 1;

#[test]
fn a_shared_event_is_charged_once_until_its_last_reader_takes_it() {
    let mut rig = Rig::new(Hub::builder());
    let mut feed = start(&rig.hub);
    let mut readers: Vec<_> = (0..3)
        .map(|_| subscribe(&mut feed, span("a", "m")))
        .collect();
    feed.ingest([write_sized("b", 5, KILO), write_sized("x", 5, KILO)])
        .unwrap();
    assert_eq!(feed.memory_used(), 2000);
    rig.settle();
    for reader in &mut readers {
        assert_eq!((feed.memory_used(), rig.hub.memory_used()), (1000, 1000));
        assert_eq!(read(reader), "R0 b@5");
    }
    assert_eq!((feed.memory_used(), rig.hub.memory_used()), (0, 0));
}

#[test]
fn overflow_inside_a_shared_batch_leaves_a_prefix() {
    let mut rig = Rig::new(Hub::builder().buffer_capacity(3));
    let mut feed = start(&rig.hub);
    let (mut slow, mut quick) = (subscribe(&mut feed, whole()), subscribe(&mut feed, whole()));
    feed.ingest([write("a", 1), write("b", 2)]).unwrap();
    rig.settle();
    assert_eq!(read(&mut quick), "R0 a@1 b@2");
    feed.ingest([write("c", 3), write("d", 4)]).unwrap();
    feed.forward_closed(at(4)).unwrap();
    rig.settle();
    assert_eq!(read(&mut quick), "c@3 d@4 R4");
    assert_eq!(feed.registrations(), 1);
    let one_by_one = std::iter::from_fn(|| slow.try_recv().ok()?);
    let seen: Vec<_> = one_by_one.map(|event| describe(&event)).collect();
    assert_eq!(seen, ["R0", "a@1", "b@2", "c@3"]);
    assert_eq!(slow.try_recv(), Err(Error::SlowConsumer));
    assert_eq!(rig.hub.memory_used(), 0);
}

#[test]
fn eviction_spares_a_stalled_consumer_that_pins_little() {
    let mut rig = Rig::new(Hub::builder().range_bytes(5000));
    let mut feed = start(&rig.hub);
    let mut modest = subscribe(&mut feed, span("a", "b"));
    let mut greedy = subscribe(&mut feed, span("b", "c"));
    rig.ingest(&mut feed, write("a", 1));
    for wall in 2..10 {
        rig.ingest(&mut feed, write_sized("b", wall, KILO));
    }
    assert_eq!(read(&mut greedy), "R0 SlowConsumer");
    assert_eq!(read(&mut modest), "R0 a@1");
}

#[test]
fn consumers_that_pin_the_pool_are_evicted_from_other_ranges() {
    let mut rig = Rig::new(Hub::builder().pool_bytes(32_000).range_bytes(32_000));
    let mut stalled = Vec::new();
    for _ in 0..32 {
        let mut feed = start(&rig.hub);
        let subscription = subscribe(&mut feed, whole());
        rig.ingest(&mut feed, write_sized("a", 1, KILO));
        stalled.push((feed, subscription));
    }
    let urgent = rig.hub.range(whole(), Timestamp::ZERO).priority(true);
    let mut urgent = urgent.start(NoTransactions, NoTransactions).unwrap();
    rig.ingest(&mut urgent, write_sized("a", 1, KILO));
    let survivors = || {
        stalled
            .iter()
            .map(|(feed, _)| feed.registrations())
            .sum::<usize>()
    };
    assert_eq!(survivors(), 32, "a priority range has its own pool");

    let mut writer = start(&rig.hub);
    rig.ingest(&mut writer, write_sized("a", 1, KILO + 9000));
    assert_eq!(survivors(), 22);
    assert_eq!(rig.hub.memory_used(), 22_000);
}

#[test]
fn a_writer_without_a_timeout_waits_for_the_queue_and_evicts_a_stalled_consumer() {
    let hub = Hub::builder().queue_capacity(2).range_bytes(10_000);
    let (_scheduler, hub) = threaded(hub.ingest_timeout(Duration::MAX));
    let mut feed = start(&hub);
    let mut stalled = subscribe(&mut feed, whole());
    for wall in 1..200 {
        feed.ingest([write_sized("a", wall, KILO)]).unwrap();
    }
    feed.sync().wait().unwrap();
    assert_eq!(read(&mut stalled), "R0 SlowConsumer");
    assert_eq!(hub.memory_used(), 0);
}

#[test]
fn a_lost_write_is_latched_before_ingest_returns() {
    let mut rig = Rig::new(Hub::builder().queue_capacity(1));
    let mut feed = start(&rig.hub);
    let mut subscription = subscribe(&mut feed, whole());
    rig.settle();
    feed.ingest([write("a", 1)]).unwrap();
    assert_eq!(feed.ingest([write("b", 2)]), Err(Error::SlowConsumer));
    assert_eq!(feed.forward_closed(at(9)), Err(Error::SlowConsumer));
    assert_eq!(feed.ingest([]), Err(Error::SlowConsumer));
    rig.settle();
    assert_eq!(read(&mut subscription), "R0 SlowConsumer");
    assert_eq!(rig.hub.memory_used(), 0);
}

#[test]
fn queued_and_buffered_events_are_small_enough_to_move_in_registers() {
    assert!(size_of::<super::super::range::Entry>() <= 128);
    assert!(size_of::<super::super::outbox::Item>() <= 128);
}

#[test]
fn a_previous_value_is_charged_only_while_someone_needs_it() {
    for (diff, buffered) in [(false, 162), (true, 165)] {
        let mut rig = Rig::new(Hub::builder());
        let mut feed = start(&rig.hub);
        let _unread = feed.register(Registration::new(whole()).diff(diff));
        feed.ingest([write("a", 1)]).unwrap();
        assert_eq!(feed.memory_used(), 165);
        rig.settle();
        assert_eq!(rig.hub.memory_used(), buffered);
    }
}

#[test]
fn what_a_backlog_takes_from_the_pool_in_advance_comes_back() {
    for stops in [false, true] {
        let mut rig = Rig::new(Hub::builder());
        let mut feed = start(&rig.hub);
        for wall in 1..=50 {
            feed.ingest([write_sized("a", wall, KILO)]).unwrap();
        }
        assert_eq!(feed.memory_used(), 50_000);
        assert!((50_001..=110_000).contains(&rig.hub.memory_used()));
        if stops {
            rig.hub.scheduler().stop(feed.id()).unwrap();
        }
        rig.settle();
        assert_eq!((feed.memory_used(), rig.hub.memory_used()), (0, 0));
    }
}
