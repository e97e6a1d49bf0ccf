//! Faults that other change feeds have had in production. Those of intent accounting and of the
//! budget are in `resolved` and `budget`.

use std::sync::mpsc;
use std::time::Duration;

use turnwheel::kv::{Op, PushAnswer, Timestamp, TxnStatus};
use turnwheel::memstore::{Batch, Cleanup, MemStore, SubscribeOptions};
use turnwheel::rangefeed::{Error, Hub, Recovery};
use turnwheel::{Context, Events};

use crate::oracle::{History, Oracle};
use crate::support::*;

#[test]
fn a_checkpoint_does_not_overtake_a_commit_that_looks_like_an_abort() {
    on_every_pool(|pool| {
        let interval = Duration::from_millis(1);
        let hub = Hub::builder().push_interval(interval);
        let store = MemStore::builder().manual_clock().hub(hub);
        let store = store.build(&pool.handle()).unwrap();
        let subscription = store.subscribe(whole(), SubscribeOptions::new()).unwrap();
        let mut reader = Reader::new(subscription, Timestamp::ZERO, false);

        let mut txn = store.begin();
        txn.forward(ts(10)).unwrap();
        txn.put("a", "v").unwrap();
        store.close(ts(20)).unwrap();
        reader.read_to(&pool, ts(9));
        assert_eq!(txn.commit_with(Cleanup::Lagging), ts(10));
        reader.take();

        store.advance_clock(Duration::from_secs(60));
        pool.advance(interval);
        reader.read_to(&pool, ts(20));
        assert_eq!(reader.take(), ["a@10=v", "checkpoint 20"]);
        assert!(store.stats().barriers > 0);
        let mut history = History::new();
        history.write("a", ts(10), Some(bytes("v")));
        reader.oracle.verify_converged(&history, ts(20));
    });
}

/// The catch-up scan and the intent scan are each held at every step in turn, while writes flow.
#[test]
fn nothing_is_lost_at_the_hand_over_from_a_scan() {
    const KEYS: [&str; 4] = ["b", "d", "f", "h"];
    for (pause, seed) in (0..40).flat_map(|pause| (0..3).map(move |seed| (pause, seed))) {
        let pool = Pool::stepped(seed);
        let hub = Hub::builder().scan_page_bytes(1);
        let store = MemStore::builder().manual_clock().hub(hub);
        let store = store.build(&pool.handle()).unwrap();
        let mut history = History::new();
        let write_around = |history: &mut History| {
            for key in KEYS {
                let value = bytes(&store.now().to_string());
                history.write(key, store.put(key, value.clone()).unwrap(), Some(value));
            }
        };
        let start = store.now();
        write_around(&mut history);
        write_around(&mut history);
        let [early, late] = ["c", "g"].map(|key| {
            let mut txn = store.begin();
            txn.put(key, "v").unwrap();
            txn
        });
        store.close_now();

        let options = SubscribeOptions::new().start(start).diff(true);
        let mut reader = Reader::new(store.subscribe(whole(), options).unwrap(), start, true);
        for _ in 0..pause {
            pool.step();
            reader.read_one();
        }
        history.write("c", early.commit(), Some(bytes("v")));
        write_around(&mut history);
        store.close_now();
        reader.catch_up(&pool);
        pool.run_until_idle();
        history.write("g", late.commit(), Some(bytes("v")));

        let closed = store.close_now();
        reader.read_to(&pool, closed);
        reader.oracle.verify_converged(&history, closed);
        assert_eq!(reader.changes().len(), 3 * KEYS.len() + 2);
    }
}

/// After a loss, a small value and a closed timestamp must not get through.
fn assert_ends_after_a_prefix(mut rig: Rig, mut reader: Reader, written: u64) -> usize {
    let _ = rig.put_sized("small", written + 1, 1);
    let _ = rig.feed.forward_closed(ts(written + 2));
    assert_eq!(reader.finish(&rig.pool), Error::SlowConsumer);
    reader.oracle.verify(&rig.history);
    let delivered = &reader.events[1..];
    assert!((delivered.len() as u64) < written);
    let timestamps = delivered.iter().map(|event| event.timestamp().wall);
    assert!(timestamps.eq(1..=delivered.len() as u64), "{delivered:?}");
    delivered.len()
}

#[test]
fn a_stream_ends_after_an_overflow_by_count() {
    on_every_pool(|pool| {
        let mut rig = Rig::new(pool, Hub::builder().buffer_capacity(4));
        let (mut slow, mut sibling) = (rig.subscribe(whole()), rig.subscribe(whole()));
        for wall in 1..=6 {
            rig.put("k", wall);
            rig.sync();
            sibling.read_all();
        }
        rig.converge(&mut sibling, 6);
        // Room in the buffer must not bring the stream back.
        assert!(slow.read_one() && slow.read_one());
        assert_eq!(assert_ends_after_a_prefix(rig, slow, 6), 4);
    });
}

#[test]
fn a_stream_ends_after_an_overflow_by_bytes() {
    on_every_pool(|pool| {
        let mut rig = Rig::new(pool, Hub::builder().range_bytes(8192));
        let mut slow = rig.subscribe(whole());
        for wall in 1..=6 {
            rig.put_sized("k", wall, 2048).unwrap();
            rig.sync();
            if wall == 1 {
                slow.read_all();
            }
        }
        assert!(assert_ends_after_a_prefix(rig, slow, 6) >= 1);
    });
}

#[test]
fn a_stream_ends_after_an_ingest_timeout() {
    on_threads(|pool| {
        let hub = Hub::builder()
            .queue_capacity(2)
            .ingest_timeout(Duration::from_millis(5));
        let mut rig = Rig::new(pool, hub);
        let reader = rig.subscribe(whole());
        let releases = block_every_worker(&rig.pool);
        rig.put("k", 1);
        rig.put("k", 2);
        assert_eq!(rig.put_sized("k", 3, 1), Err(Error::SlowConsumer));
        assert_eq!(rig.feed.error(), Some(Error::SlowConsumer));
        assert_eq!(rig.feed.forward_closed(ts(3)), Err(Error::SlowConsumer));
        drop(releases);
        assert_ends_after_a_prefix(rig, reader, 3);
    });
}

/// The workers go on when the result is dropped.
fn block_every_worker(pool: &Pool) -> Vec<mpsc::Sender<()>> {
    let handle = pool.handle();
    let block_one = |_| {
        let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel());
        let blocker = move |_: Events, _: &mut Context<'_>| {
            let _ = enter.send(());
            let _ = released.recv();
            Events::empty()
        };
        handle
            .schedule(handle.register(blocker).unwrap(), Events::REQUEST)
            .unwrap();
        entered.recv().unwrap();
        release
    };
    (0..handle.workers()).map(block_one).collect()
}

#[test]
fn a_push_result_does_not_publish_a_checkpoint_past_a_lost_write() {
    for steps in 0..8 {
        let mut rig = Rig::limited(Hub::builder().queue_capacity(1));
        let mut reader = rig.subscribe(whole());
        rig.run([write_intent(1, 10)]);
        rig.close(50);
        rig.set_clock(100);
        let status = TxnStatus::Pending { timestamp: ts(100) };
        rig.pusher.script().answers = vec![PushAnswer {
            txn: txn(1),
            status,
        }];
        rig.tick();
        for _ in 0..steps {
            rig.pool.step();
        }
        assert!((60..70).any(|wall| rig.put_sized("k", wall, 1).is_err()));
        let _ = rig.feed.forward_closed(ts(90));
        assert_eq!(reader.finish(&rig.pool), Error::SlowConsumer);
        reader.oracle.verify(&rig.history);
    }
}

#[test]
fn resuming_from_a_checkpoint_gives_exactly_the_writes_above_it() {
    on_every_pool(|pool| {
        let checkpoint = ts(10);
        for live in [false, true] {
            let mut rig = Rig::new(pool.clone(), Hub::builder());
            let early = live.then(|| rig.resume(10));
            let writes = [
                ("below", checkpoint.prev()),
                ("at", checkpoint),
                ("above", checkpoint.next()),
            ];
            let ops: [Op; 3] = writes.map(|(key, at)| rig.apply(key, at, bytes("v")));
            rig.run(ops);
            let mut reader = early.unwrap_or_else(|| rig.resume(10));
            rig.converge(&mut reader, 11);
            assert_eq!(reader.changes(), ["above@10,1=v"]);
        }
    });
}

#[test]
fn a_consumer_faster_than_the_writer_gets_through_a_history_far_larger_than_its_buffer() {
    const BUFFER: usize = 8;
    on_every_pool(|pool| {
        let hub = Hub::builder().buffer_capacity(BUFFER).scan_page_bytes(1024);
        let store = MemStore::builder().manual_clock().hub(hub);
        let store = store.build(&pool.handle()).unwrap();
        let (mut history, mut oracle) = (History::new(), Oracle::new(whole(), store.now()));
        let mut write = || {
            let key = bytes(&format!("k{}", store.now().wall % 37));
            let written = store.write(Batch::new().put(key.clone(), "v")).unwrap();
            history.write(key, written, Some(bytes("v")));
            store.close_now()
        };
        let mut closed = (0..100 * BUFFER).map(|_| write()).max().unwrap();
        // A processor that is still scanning for intents has no checkpoint to give, so keep one going.
        let keeper = store
            .subscribe(span("0", "1"), SubscribeOptions::new())
            .unwrap();
        let mut keeper = Reader::new(keeper, Timestamp::ZERO, false);
        keeper.read_to(&pool, closed);
        let mut attempts = 0;
        while oracle.resolved() < closed {
            attempts += 1;
            assert!(attempts <= 8, "the consumer does not converge");
            let start = oracle.resume();
            let options = SubscribeOptions::new().start(start);
            let mut subscription = store.subscribe(whole(), options).unwrap();
            let mut events = 0;
            pool.until(|| match subscription.try_recv() {
                Ok(None) => false,
                Ok(Some(event)) => {
                    oracle.observe(&event);
                    events += 1;
                    if events % 8 == 0 {
                        closed = write();
                    }
                    oracle.resolved() >= closed
                }
                Err(status) => {
                    assert_eq!(status, Error::SlowConsumer);
                    oracle.end();
                    true
                }
            });
            assert!(
                oracle.resolved() > start,
                "attempt {attempts} made no progress"
            );
        }
        assert!(attempts > 1, "the buffer never overflowed");
        oracle.verify_converged(&history, closed);
    });
}

#[test]
fn cancelling_in_any_phase_leaves_a_sibling_unharmed() {
    on_every_pool(|pool| {
        // Before the first run, in the catch-up, at its checkpoint, live, and after an overflow.
        for events_read in 0..12 {
            let hub = Hub::builder().scan_page_bytes(1).buffer_capacity(16);
            let mut rig = Rig::new(pool.clone(), hub);
            for wall in 2..6 {
                rig.put("old", wall);
            }
            let (mut cancelled, mut sibling) = (rig.resume(1), rig.resume(1));
            for wall in 6..12 {
                rig.put("new", wall);
            }
            for _ in 0..events_read {
                pool.until(|| cancelled.read_one());
            }
            if events_read == 11 {
                for wall in 12..40 {
                    rig.put("new", wall);
                    rig.converge(&mut sibling, wall);
                }
            }
            drop(cancelled);
            rig.put("last", 50);
            rig.converge(&mut sibling, 50);
            pool.until(|| rig.feed.registrations() == 1 && rig.hub.catch_up_permits_free() == 16);
        }
    });
}

#[test]
fn a_registration_or_request_that_races_with_stop_gets_an_answer() {
    on_every_pool(|pool| {
        for steps in 0..30 {
            let mut rig = Rig::new(pool.clone(), Hub::builder());
            rig.put("k", 2);
            let snapshot = rig.snapshot();
            let probe = snapshot.probe();
            let stop = |rig: &Rig| pool.handle().stop(rig.feed.id()).unwrap();
            let stops_first = steps % 2 == 0;
            let pause = || (0..steps / 2).for_each(|_| _ = pool.step());
            if stops_first {
                stop(&rig);
                pause();
            }
            let (registered, request) =
                (rig.register(whole(), 1, false, snapshot), rig.feed.status());
            if !stops_first {
                pause();
                stop(&rig);
            }
            if let Ok(mut reader) = registered {
                assert_eq!(reader.finish(&pool).recovery(), Recovery::Reopen);
                reader.oracle.verify(&rig.history);
            }
            if let Ok(mut reply) = request {
                pool.until(|| reply.try_take().is_some());
            }
            pool.until(|| probe.drops() == 1 && rig.hub.catch_up_permits_free() == 16);
        }
    });
}

#[test]
fn a_request_that_ran_before_a_stop_returns_its_result() {
    for seed in 0..10 {
        let mut rig = Rig::new(Pool::stepped(seed), Hub::builder());
        let mut reader = rig.subscribe(whole());
        let mut reply = rig.feed.status().unwrap();
        rig.feed.stop(Error::Split);
        reader.finish(&rig.pool);
        assert_eq!(reply.try_take().unwrap().unwrap().registrations, 1);
    }
}

#[test]
fn stop_cancels_the_scans() {
    on_every_pool(|pool| {
        let mut rig = Rig::scanning(pool, Hub::builder().scan_page_bytes(1));
        for wall in 2..100 {
            rig.put("k", wall);
        }
        let snapshot = rig.snapshot();
        let catch_up = snapshot.probe();
        let mut reader = rig.register(whole(), 1, false, snapshot).unwrap();
        rig.pool.until(|| reader.read_one());
        rig.feed.stop(Error::Split);
        // Neither scan would end by itself: one has no last page, and nobody reads the other.
        rig.pool
            .until(|| rig.scan.drops() == 1 && catch_up.drops() == 1);
        rig.pool.until(|| rig.hub.catch_up_permits_free() == 16);
        assert!(catch_up.calls() < 10);
        assert_eq!(reader.finish(&rig.pool), Error::Split);
        reader.oracle.verify(&rig.history);
    });
}

#[test]
fn stop_cancels_a_push() {
    on_threads(|pool| {
        let mut rig = Rig::new(pool, Hub::builder());
        let mut reader = rig.subscribe(whole());
        rig.run([write_intent(1, 10)]);
        let pusher = rig.pusher.clone();
        let mut script = pusher.script();
        let status = TxnStatus::Aborted {
            intents: vec![whole()],
            ambiguous: true,
        };
        script.answers = vec![PushAnswer {
            txn: txn(1),
            status,
        }];
        rig.set_clock(100);
        rig.tick();
        rig.pool.until(|| pusher.entered() > 0);
        let id = rig.feed.id();
        rig.feed.stop(Error::Split);
        assert_eq!(reader.finish(&rig.pool), Error::Split);
        rig.pool.until(|| rig.pool.handle().check(id).is_err());
        drop((script, rig.pusher));
        rig.pool
            .until(|| std::sync::Arc::strong_count(&pusher) == 1);
        assert!(matches!(pusher.take_calls()[..], [Call::Push(..)]));
    });
}

#[test]
fn a_permanent_error_reaches_the_subscriber_and_the_host() {
    on_every_pool(|pool| {
        let mut rig = Rig::new(pool, Hub::builder().scan_page_bytes(1));
        for wall in 2..10 {
            rig.put("k", wall);
        }
        let (mut live, mut catching_up) = (rig.subscribe(whole()), rig.resume(1));
        rig.feed
            .disconnect(whole(), Error::HistoryRewritten)
            .unwrap();
        for reader in [&mut live, &mut catching_up] {
            assert_eq!(reader.finish(&rig.pool).recovery(), Recovery::Never);
        }
        rig.pool
            .until(|| rig.departures() > 0 && rig.feed.registrations() == 0);

        let departures = rig.departures();
        let _ = rig
            .feed
            .ingest([Op::AbortIntent { txn: txn(1) }, write_intent(2, 0)]);
        rig.pool
            .until(|| rig.departures() > departures && rig.feed.error().is_some());
        assert!(matches!(rig.feed.error(), Some(Error::Violation(_))));
    });
}
