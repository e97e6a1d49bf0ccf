//! The memory budget.

use std::time::Duration;

use turnwheel::kv::{NoTransactions, Sst, Timestamp, Value};
use turnwheel::rangefeed::{Error, Hub};

use crate::support::*;

const KIB: usize = 1024;

#[test]
fn an_entry_is_charged_once_and_returned_when_the_last_holder_lets_go() {
    let [alone, shared] = [1, 20].map(|subscribers| {
        let mut rig = Rig::stepped();
        let mut readers: Vec<Reader> = (0..subscribers).map(|_| rig.subscribe(whole())).collect();
        rig.put_sized("k", 1, KIB).unwrap();
        rig.sync();
        let charge = rig.hub.memory_used();
        for reader in &mut readers {
            assert_eq!(rig.feed.memory_used(), charge);
            reader.read_all();
        }
        assert_eq!(rig.hub.memory_used(), 0);
        charge
    });
    assert_eq!(alone, shared);
}

#[test]
fn the_charge_counts_keys_values_previous_values_and_overhead() {
    let mut rig = Rig::stepped();
    let _reader = rig.subscribe_with(whole(), true);
    let sized = |size| Value::Present(vec![0; size].into());
    rig.run([write_value(
        &"k".repeat(KIB),
        ts(1),
        sized(2 * KIB),
        sized(4 * KIB),
    )]);
    let charge = rig.hub.memory_used();
    assert!((7 * KIB + 1..8 * KIB).contains(&charge), "{charge}");

    let data = vec![0; 8 * KIB].into();
    rig.feed
        .ingest_sst(Sst {
            span: whole(),
            timestamp: ts(2),
            data,
        })
        .unwrap();
    assert!(rig.hub.memory_used() > charge + 8 * KIB);
}

#[test]
fn queued_entries_are_bounded_by_the_processors_limit_and_by_the_pool() {
    let hub = Hub::builder().pool_bytes(25 * KIB).range_bytes(16 * KIB);
    let mut first = Rig::limited(hub.clone());
    first.put_sized("k", 1, 10 * KIB).unwrap();
    assert_eq!(first.put_sized("k", 2, 10 * KIB), Err(Error::SlowConsumer));

    let mut first = Rig::limited(hub);
    let (mut second, mut third) = (first.sibling(), first.sibling());
    first.put_sized("k", 1, 10 * KIB).unwrap();
    second.put_sized("k", 1, 10 * KIB).unwrap();
    assert_eq!(third.put_sized("k", 1, 10 * KIB), Err(Error::SlowConsumer));
    assert_eq!((first.feed.error(), second.feed.error()), (None, None));
}

#[test]
fn priority_ranges_draw_on_a_pool_of_their_own() {
    let mut rig = Rig::limited(Hub::builder().pool_bytes(16 * KIB).range_bytes(16 * KIB));
    let range = rig.hub.range(whole(), Timestamp::ZERO).priority(true);
    let mut urgent = range.start(NoTransactions, NoTransactions).unwrap();
    rig.put_sized("k", 1, 10 * KIB).unwrap();
    urgent
        .ingest([rig.apply("u", ts(2), vec![0; 10 * KIB].into())])
        .unwrap();
    assert!(rig.hub.memory_used() > 20 * KIB);
}

#[test]
fn a_waiting_writer_wakes_when_its_processor_or_the_pool_has_room() {
    on_threads(|pool| {
        // One entry fits at a time, and nobody subscribes, so only the workers free memory.
        let hub = Hub::builder().pool_bytes(16 * KIB).range_bytes(16 * KIB);
        let mut first = Rig::new(pool, hub.ingest_timeout(Duration::MAX));
        let mut second = first.sibling();
        for wall in 1..100 {
            first.put_sized("a", wall, 10 * KIB).unwrap();
            first.put_sized("b", wall, 10 * KIB).unwrap();
            second.put_sized("a", wall, 10 * KIB).unwrap();
            assert!(first.hub.memory_used() <= 16 * KIB);
        }
        first.pool.until(|| first.hub.memory_used() == 0);
    });
}

/// The row "One consumer takes the budget", for the processor's limit and for the shared pool.
#[test]
fn a_consumer_that_never_reads_is_cut_off_alone_and_its_bytes_return() {
    on_every_pool(|pool| {
        for same_range in [true, false] {
            let hub = Hub::builder()
                .range_bytes(32 * KIB)
                .ingest_timeout(Duration::from_secs(60));
            let hub = hub.pool_bytes(if same_range { 1024 * KIB } else { 32 * KIB });
            let mut rig = Rig::new(pool.clone(), hub);
            let mut other = rig.sibling();
            let mut reader = rig.subscribe(whole());
            let pinned = if same_range { &mut rig } else { &mut other };
            let mut stalled = pinned.subscribe(whole());
            pinned.put_sized("s", 1, 24 * KIB).unwrap();
            pinned.sync();
            for wall in 2..20 {
                reader.read_all();
                rig.put_sized("k", wall, 10 * KIB).unwrap();
                rig.sync();
            }
            rig.converge(&mut reader, 20);
            rig.pool.until(|| rig.hub.memory_used() == 0);
            assert_eq!(stalled.finish(&rig.pool), Error::SlowConsumer);
            assert_eq!(other.feed.error(), None);
            stalled.oracle.verify(if same_range {
                &rig.history
            } else {
                &other.history
            });
        }
    });
}

/// The row "Budget leak". The subscriber stays alive and does not read.
#[test]
fn every_way_out_returns_the_bytes() {
    const LIMIT: usize = 16 * KIB;
    type Exit = fn(Rig, &mut Option<Reader>) -> Option<Rig>;
    const EXITS: [Exit; 7] = [
        |rig, reader| {
            *reader = None;
            Some(rig)
        },
        |mut rig, _| {
            rig.feed
                .disconnect(whole(), Error::HistoryRewritten)
                .unwrap();
            Some(rig)
        },
        |rig, _| {
            rig.feed.stop(Error::Split);
            None
        },
        |_, _| None,
        |mut rig, _| {
            let _ = rig.put_sized("outside", 0, 1);
            Some(rig)
        },
        |mut rig, _| {
            let refused = rig.put_sized("k", 9, LIMIT + 1);
            assert!(matches!(refused, Err(Error::EntryTooLarge { .. })));
            assert_eq!(rig.feed.error(), refused.err());
            Some(rig)
        },
        |rig, _| {
            rig.pool.handle().stop(rig.feed.id()).unwrap();
            Some(rig)
        },
    ];
    on_every_pool(|pool| {
        for exit in EXITS {
            let mut rig = Rig::new(pool.clone(), Hub::builder().range_bytes(LIMIT));
            let (hub, mut reader) = (rig.hub.clone(), Some(rig.subscribe(whole())));
            rig.put_sized("buffered", 1, KIB).unwrap();
            rig.sync();
            rig.put_sized("queued", 2, KIB).unwrap();
            assert!(hub.memory_used() > 2 * KIB);
            let _host = exit(rig, &mut reader);
            pool.until(|| {
                assert!(hub.memory_used() <= LIMIT);
                hub.memory_used() == 0
            });
            if let Some(mut reader) = reader {
                reader.finish(&pool);
            }
            assert_eq!(hub.memory_used(), 0, "bytes were returned twice");
        }
    });
}
