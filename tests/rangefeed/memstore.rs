//! The in-memory store's own behaviour.

use std::time::Duration;

use turnwheel::kv::{Bytes, Span, Sst, Timestamp};
use turnwheel::memstore::{Batch, Cleanup, Error, MemStore, SubscribeOptions, decode_sst};
use turnwheel::rangefeed::{self, Event, Hub};

use crate::support::*;

fn store() -> (Pool, MemStore) {
    let pool = Pool::stepped(1);
    let store = MemStore::builder().manual_clock().build(&pool.handle());
    (pool, store.unwrap())
}

fn subscribe(store: &MemStore, span: Span, start: Timestamp, diff: bool) -> Reader {
    let options = SubscribeOptions::new().start(start).diff(diff);
    Reader::new(store.subscribe(span, options).unwrap(), start, diff)
}

fn live(pool: &Pool, store: &MemStore, span: Span) -> Reader {
    let mut reader = subscribe(store, span, Timestamp::ZERO, false);
    reader.catch_up(pool);
    reader
}

fn some(value: &str) -> Option<Bytes> {
    Some(bytes(value))
}

#[test]
fn a_read_sees_the_version_of_its_timestamp() {
    let (_pool, store) = store();
    let written = [
        store.put("a", "1"),
        store.delete("a"),
        store.put("a", "2"),
        store.delete_range(&whole()),
        store.put("a", "3"),
    ];
    let read = written.map(|at| store.get_at("a", at.unwrap()).unwrap());
    assert_eq!(read, [some("1"), None, some("2"), None, some("3")]);
    assert_eq!(store.get("a"), some("3"));
    assert!(matches!(
        store.get_at("a", ts(99)),
        Err(Error::FutureTimestamp { .. })
    ));
}

#[test]
fn a_paged_scan_crosses_ranges_and_is_repeatable() {
    let (_pool, store) = store();
    store.split("c").unwrap();
    let batch = Batch::new()
        .put("a", "1")
        .put("b", "1")
        .put("d", "1")
        .delete("e");
    store.write(batch).unwrap();
    let (mut met, mut unmet, mut done) = (store.begin(), store.begin(), store.begin());
    met.put("b", "2").unwrap();
    done.put("c", "1").unwrap();
    let at = done.commit_with(Cleanup::Deferred);
    let pages = || {
        let (mut rest, mut pages) = (Some(whole()), Vec::new());
        while let Some(span) = rest {
            let page = store.scan(&span, at, 4).unwrap();
            assert!(page.rows.iter().all(|row| row.value == "1"));
            pages.push(Vec::from_iter(page.rows.iter().map(|row| row.key[0])));
            rest = page.rest.filter(|_| !page.rows.is_empty());
        }
        pages.retain(|page| !page.is_empty());
        pages
    };
    assert_eq!(pages(), [b"ab", b"cd"]);
    unmet.put("a", "2").unwrap();
    assert!(met.commit() > at && unmet.commit() > at);
    assert_eq!(pages(), [b"ab", b"cd"]);
    assert_eq!(store.scan(&whole(), at, 0).unwrap().rows.len(), 1);
}

#[test]
fn a_refused_write_changes_nothing() {
    let (_pool, store) = store();
    let mut txn = store.begin();
    txn.put("m", "v").unwrap();
    let written = store.put("b", "v").unwrap();
    let also = |key: &'static [u8]| Batch::new().put("a", "v").put(key, "v");
    let conflict = Err(Error::WriteConflict {
        key: bytes("m"),
        txn: txn.id(),
    });
    assert_eq!(store.write(also(b"m")), conflict);
    assert_eq!(store.ingest_sst(also(b"m")), conflict);
    assert_eq!(store.delete_range(&whole()), conflict);
    assert_eq!(store.begin().delete("m"), conflict.map(drop));
    assert!(matches!(
        store.write(also(b"\xff\xff")),
        Err(Error::OutsideKeyspace { .. })
    ));
    assert!(matches!(
        store.write(also(b"b").at(written)),
        Err(Error::WriteTooOld { .. })
    ));
    assert!(matches!(
        store.write(also(b"c").at(store.close_now())),
        Err(Error::WriteTooOld { .. })
    ));
    assert_eq!((store.get("a"), store.get("b")), (None, some("v")));
}

#[test]
fn the_clock_cannot_be_run_out() {
    let (_pool, store) = store();
    for timestamp in [Timestamp::MAX, Timestamp::new(5, u32::MAX)] {
        let refusal = Err(Error::TimestampTooLarge { timestamp });
        assert_eq!(store.close(timestamp), refusal);
        assert_eq!(store.begin().forward(timestamp), refusal);
        assert_eq!(store.write(Batch::new().at(timestamp)).map(drop), refusal);
    }
    let end = store.advance_clock(Duration::MAX);
    let (first, second) = (store.put("a", "1").unwrap(), store.close_now());
    assert!(end < first && first < second && second <= store.advance_clock(Duration::MAX));
}

#[test]
fn a_transaction_yields_its_last_writes_together_even_below_the_closed_timestamp() {
    let (pool, store) = store();
    let mut reader = live(&pool, &store, whole());
    let mut txn = store.begin();
    for (key, value) in [("a", "1"), ("a", "2"), ("b", "1"), ("c", "1")] {
        txn.put(key, value).unwrap();
    }
    txn.undo_write("b");
    txn.delete("c").unwrap();
    assert_eq!(
        (txn.get("a"), txn.get("b"), store.get("a")),
        (some("2"), None, None)
    );
    store.close(ts(10)).unwrap();
    assert_eq!(txn.commit(), ts(2));
    reader.read_to(&pool, ts(10));
    assert_eq!(reader.changes(), ["a@2=2", "c@2 deleted"]);
}

#[test]
fn intents_left_behind_are_resolved_by_a_writer_or_on_request() {
    let (pool, store) = store();
    let mut reader = live(&pool, &store, whole());
    let (mut committed, mut aborted, mut dropped) = (store.begin(), store.begin(), store.begin());
    committed.put("a", "1").unwrap();
    committed.put("b", "1").unwrap();
    aborted.put("c", "1").unwrap();
    dropped.put("d", "1").unwrap();
    committed.commit_with(Cleanup::Lagging);
    aborted.abort_with(Cleanup::Deferred);
    drop(dropped);
    assert_eq!(
        (store.get("b"), store.get("c"), store.stats().intents),
        (some("1"), None, 3)
    );
    store.put("a", "2").unwrap();
    store.resolve_intents();
    reader.read_to(&pool, store.close_now());
    assert_eq!(reader.changes(), ["a@2=1", "a@5=2", "b@2=1"]);
    assert_eq!(store.stats().intents, 0);
}

#[test]
fn a_new_processor_counts_more_intents_than_fit_in_a_page() {
    let (pool, store) = store();
    let mut txn = store.begin();
    for index in 0..600 {
        txn.put(format!("k{index}"), "v").unwrap();
    }
    let closed = store.close_now();
    let mut reader = live(&pool, &store, whole());
    for index in 1..600 {
        txn.undo_write(format!("k{index}"));
    }
    pool.run_until_idle();
    reader.read_all();
    assert_eq!(reader.oracle.resolved(), ts(1));
    txn.commit();
    reader.read_to(&pool, closed);
    assert_eq!(reader.changes(), ["k0@2=v"]);
}

#[test]
fn an_sst_is_cut_by_range_when_live_and_is_plain_values_in_a_catch_up() {
    let (pool, store) = store();
    store.split("m").unwrap();
    let mut reader = live(&pool, &store, span("a", "m"));
    let batch = Batch::new().put("a", "1").delete("b").put("x", "2");
    store.ingest_sst(batch).unwrap();
    pool.until(|| reader.read_one());
    let Some(Event::Sst(sst)) = reader.events.pop() else {
        panic!("no SST arrived")
    };
    assert_eq!(
        decode_sst(&sst),
        Ok(vec![(bytes("a"), some("1")), (bytes("b"), None)])
    );
    let mut late = subscribe(&store, span("a", "m"), ts(1), false);
    assert_eq!(
        late.catch_up(&pool),
        ["a@2=1", "b@2 deleted", "checkpoint 0"]
    );

    let cut_short = [0, 5, 12, sst.data.len() - 1].map(|length| sst.data.slice(..length));
    let other_version = Bytes::from([&[2], &sst.data[1..]].concat());
    for data in cut_short.into_iter().chain([other_version]) {
        assert_eq!(
            decode_sst(&Sst {
                data,
                ..sst.clone()
            }),
            Err(Error::MalformedSst)
        );
    }
}

#[test]
fn splits_and_merges_end_the_streams_of_their_ranges_only() {
    let (pool, store) = store();
    store.split("t").unwrap();
    let mut beyond = live(&pool, &store, span("t", "z"));
    let mut cut = live(&pool, &store, span("a", "c"));
    store.split("t").unwrap();
    store.split("m").unwrap();
    assert_eq!(cut.finish(&pool), rangefeed::Error::Split);
    assert_eq!(
        store.ranges(&span("a", "t")),
        [span("", "m"), span("m", "t")]
    );
    let across = store.subscribe(span("a", "t"), SubscribeOptions::new());
    assert!(matches!(across, Err(rangefeed::Error::KeyMismatch { .. })));

    let sides = [span("a", "m"), span("m", "t")].map(|side| live(&pool, &store, side));
    store.merge("m").unwrap();
    for mut side in sides {
        assert_eq!(side.finish(&pool), rangefeed::Error::Merge);
    }
    for key in [&b"m"[..], b"", b"\xff\xff"] {
        assert!(matches!(store.merge(key), Err(Error::NotABoundary { .. })));
    }
    assert_eq!(store.ranges(&MemStore::keyspace()).len(), 2);
    beyond.read_to(&pool, store.close_now());
}

#[test]
fn gc_keeps_what_a_reader_at_the_threshold_sees() {
    let (pool, store) = store();
    store.put("a", "1").unwrap();
    store.put("a", "2").unwrap();
    store.put("b", "1").unwrap();
    let mut before_gc = subscribe(&store, span("a", "b"), ts(1), false);
    let threshold = store.delete_range(&span("b", "c")).unwrap();
    store
        .write(Batch::new().put("a", "3").put("b", "3"))
        .unwrap();
    store.gc(threshold).unwrap();
    store.gc(ts(1)).unwrap();

    assert_eq!(store.get_at("a", threshold), Ok(some("2")));
    assert_eq!(store.get_at("b", threshold), Ok(None));
    assert!(matches!(
        store.get_at("a", ts(4)),
        Err(Error::BelowGcThreshold { .. })
    ));
    assert!(matches!(
        store.gc(ts(99)),
        Err(Error::FutureTimestamp { .. })
    ));
    let too_old = store.subscribe(whole(), SubscribeOptions::new().start(ts(4)));
    assert!(matches!(
        too_old,
        Err(rangefeed::Error::BelowGcThreshold { .. })
    ));
    let mut reader = subscribe(&store, whole(), threshold, true);
    assert_eq!(
        reader.catch_up(&pool),
        ["a@6=3 was 2", "b@6=3", "checkpoint 0"]
    );
    before_gc.read_to(&pool, store.close_now());
    assert_eq!(before_gc.changes(), ["a@2=1", "a@3=2", "a@6=3"]);
}

#[test]
fn clearing_a_span_erases_its_history_and_ends_its_streams_for_good() {
    let (pool, store) = store();
    store.delete_range(&span("a", "f")).unwrap();
    store
        .write(Batch::new().put("b", "1").put("d", "1"))
        .unwrap();
    let (mut hit, mut beside) = (
        live(&pool, &store, span("a", "c")),
        live(&pool, &store, span("c", "z")),
    );
    store.clear_range(&span("b", "c"));
    assert_eq!(hit.finish(&pool), rangefeed::Error::HistoryRewritten);
    assert_eq!(store.get_at("b", ts(3)), Ok(None));
    let resumed = store.subscribe(whole(), SubscribeOptions::new().start(ts(3)));
    assert_eq!(resumed.err(), Some(rangefeed::Error::HistoryRewritten));
    assert_eq!(
        subscribe(&store, whole(), store.now(), false).catch_up(&pool),
        ["checkpoint 0"]
    );
    let history = subscribe(&store, span("c", "z"), ts(1), false).catch_up(&pool);
    assert_eq!(history, ["[c,f)@2", "d@3=1", "checkpoint 0"]);
    beside.read_to(&pool, store.close_now());
}

#[test]
fn work_for_subscribers_lasts_only_while_they_are_there() {
    let (pool, store) = store();
    let plain = live(&pool, &store, whole());
    let diff = subscribe(&store, span("a", "c"), Timestamp::ZERO, true);
    let write_both = || {
        store
            .write(Batch::new().put("b", "v").put("x", "v"))
            .unwrap()
    };
    write_both();
    drop(diff);
    pool.run_until_idle();
    write_both();
    assert_eq!(
        (store.stats().previous_lookups, store.stats().processors),
        (1, 1)
    );
    drop(plain);
    pool.run_until_idle();
    assert_eq!(store.stats().processors, 0);

    let mut last = live(&pool, &store, whole());
    drop(store);
    assert_eq!(last.finish(&pool), rangefeed::Error::Closed);
}

#[test]
fn a_subscriber_is_told_when_no_catch_up_permit_is_free() {
    let pool = Pool::stepped(1);
    let store = MemStore::builder().hub(Hub::builder().catch_up_scans(1));
    let store = store.build(&pool.handle()).unwrap();
    let mut first = subscribe(&store, whole(), ts(1), false);
    let second = || store.subscribe(whole(), SubscribeOptions::new().start(ts(1)));
    assert_eq!(second().err(), Some(rangefeed::Error::Overloaded));
    first.catch_up(&pool);
    assert!(second().is_ok());
}

#[test]
fn a_close_interval_moves_checkpoints_by_itself() {
    on_every_pool(|pool| {
        let interval = Duration::from_millis(2);
        let store = MemStore::builder().close_interval(interval);
        let store = store.build(&pool.handle()).unwrap();
        let mut reader = live(&pool, &store, whole());
        for _ in 0..3 {
            let written = store.put("a", "v").unwrap();
            pool.until(|| {
                pool.advance(interval);
                reader.read_all();
                reader.oracle.resolved() >= written
            });
        }
        assert_eq!(reader.changes().len(), 3);
        let never = MemStore::builder()
            .close_interval(Duration::ZERO)
            .build(&pool.handle());
        assert!(matches!(never, Err(rangefeed::Error::InvalidConfig { .. })));
    });
}
