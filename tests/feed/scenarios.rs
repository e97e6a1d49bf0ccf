//! Ways in which feeds are known to fail, against a real store, in step mode and on threads.

use std::collections::BTreeSet;
use std::time::Duration;

use turnwheel::feed::{self, Builder};
use turnwheel::kv::{Bytes, Timestamp};
use turnwheel::memstore::Batch;
use turnwheel::rangefeed::{Error, HubBuilder};

use crate::pool::{Pool, on_every_pool};
use crate::support::{Follower, Rig, span};

fn whole(rig: &Rig) -> Builder {
    rig.client().span(span("az"))
}

fn key(number: usize) -> Bytes {
    format!("{}{number:04}", char::from(b'a' + (number % 25) as u8)).into()
}

#[test]
fn resume_off_by_one() {
    on_every_pool(|pool| {
        let mut rig = Rig::new(pool);
        let mut follower = Follower::new(whole(&rig), true);
        let at = Timestamp::from_wall(100);
        for (key, timestamp) in [("below", at.prev()), ("at", at), ("above", at.next())] {
            let batch = Batch::new().put(key, "v").at(timestamp);
            rig.store.write(batch).unwrap();
            rig.history.write(key, timestamp, Some("v".into()));
        }
        rig.store.close(at).unwrap();
        rig.until(|now| {
            follower.read(now, 64).unwrap();
            follower.has_reached(at) && follower.changes.len() == 3
        });
        let only_above = [(Bytes::from("above"), at.next())];

        follower.changes.clear();
        rig.store.split("b").unwrap();
        rig.converge(&mut follower);
        assert_eq!(follower.changes, only_above, "the client's own resume");

        let mut successor = Follower::new(whole(&rig).start(at), true);
        rig.converge(&mut successor);
        assert_eq!(successor.changes, only_above, "a new client's resume");
    });
}

/// A consumer four times as fast as the writer chases a history 100 times its buffer. Returns the
/// start of each attempt.
fn chase(pool: Pool, has_sibling: bool) -> Vec<Timestamp> {
    const BUFFER: usize = 8;
    const HISTORY: usize = 100 * BUFFER;
    let mut rig = Rig::with_hub(pool, HubBuilder::default().buffer_capacity(BUFFER));
    let mut follower = Follower::new(whole(&rig), false);
    (0..HISTORY).for_each(|number| _ = rig.put(key(number)));
    let mut sibling = has_sibling.then(|| Follower::new(whole(&rig), false));

    let mut starts = vec![follower.client.start()];
    let has_caught_up = (HISTORY..3 * HISTORY).any(|number| {
        rig.put(key(number));
        let closed = match &mut sibling {
            Some(sibling) => rig.catch_up(sibling),
            None => rig.store.close_now(),
        };
        let goal = follower.changes.len() + 4;
        rig.until(|now| {
            follower.read(now, 1).unwrap();
            if follower.retries.len() == starts.len() {
                starts.push(follower.client.frontier().timestamp());
            }
            follower.changes.len() == goal || follower.has_reached(closed)
        });
        follower.has_reached(closed)
    });
    assert!(has_caught_up, "the attempts began at {starts:?}");
    assert!(follower.retries.contains(&Error::SlowConsumer));
    rig.converge(&mut follower);
    starts
}

#[test]
fn retry_livelock() {
    on_every_pool(|pool| {
        let starts = chase(pool, true);
        assert!(starts.is_sorted_by(|a, b| a < b), "{starts:?}");
    });
}

/// Alone on its range, each attempt may meet a new processor, whose first checkpoint is zero. It
/// advances if the intent scan ends before the buffer fills, which only step mode can promise.
#[test]
fn retry_livelock_with_a_new_processor_each_time() {
    for seed in 0..3 {
        let starts = chase(Pool::stepped(seed), false);
        assert!(starts.is_sorted_by(|a, b| a < b), "{starts:?}");
    }
}

#[test]
fn splits_and_merges_lose_nothing() {
    on_every_pool(|pool| {
        let mut rig = Rig::new(pool);
        let mut follower = Follower::new(whole(&rig), true);
        let round = |is_split| ["m", "f", "t", "c"].map(|boundary| (boundary, is_split));
        for (boundary, is_split) in [round(true), round(false)].concat() {
            rig.converge(&mut follower);
            // Its intents straddle the boundary, and commit below the closed timestamp.
            let mut txn = rig.store.begin();
            txn.put("b", boundary).unwrap();
            txn.put("y", boundary).unwrap();
            (0..25).for_each(|number| _ = rig.put(key(number)));
            rig.store.close_now();
            match is_split {
                true => rig.store.split(boundary).unwrap(),
                false => rig.store.merge(boundary).unwrap(),
            }
            (0..25).for_each(|number| _ = rig.put(key(number)));
            follower.read(rig.now(), 30).unwrap();
            let committed = txn.commit();
            rig.history.write("b", committed, Some(boundary.into()));
            rig.history.write("y", committed, Some(boundary.into()));
        }
        rig.converge(&mut follower);
        assert!(follower.retries.contains(&Error::Split));
        assert!(follower.retries.contains(&Error::Merge));
    });
}

#[test]
fn one_thread_reads_more_ranges_than_the_store_has_permits() {
    on_every_pool(|pool| {
        let hub = HubBuilder::default().catch_up_scans(1).scan_page_bytes(1);
        let mut rig = Rig::with_hub(pool, hub.catch_up_patience(Duration::MAX));
        let mut follower = Follower::new(whole(&rig), false);
        (0..40).for_each(|number| rig.store.split(key(number)).unwrap());
        (0..120).for_each(|number| _ = rig.put(key(number)));
        rig.converge(&mut follower);
        assert_eq!((follower.changes.len(), follower.retries), (120, vec![]));
    });
}

#[test]
fn an_sst_arrives_as_values() {
    on_every_pool(|pool| {
        let mut rig = Rig::new(pool);
        let mut follower = Follower::new(rig.client().span(span("am")), true);
        rig.put("b");
        rig.converge(&mut follower);
        let file = Batch::new().put("b", "new").put("x", "outside");
        let ingested = rig.store.ingest_sst(file).unwrap();
        rig.history.write("b", ingested, Some("new".into()));
        rig.converge(&mut follower);
        assert_eq!(follower.changes.last(), Some(&("b".into(), ingested)));
    });
}

#[test]
fn restart_in_mid_scan() {
    const ROWS: usize = 12;
    on_every_pool(|pool| {
        let mut rig = Rig::new(pool);
        (0..ROWS).for_each(|number| _ = rig.put(key(number)));
        let paged = |rig: &Rig| rig.client().scan_page_bytes(50);
        let mut progress = Vec::new();
        for items_before_restart in 0..2 * ROWS {
            let mut follower = Follower::with_initial_scan(paged(&rig).span(span("az")), false);
            let start = follower.client.start();
            follower.read(rig.now(), items_before_restart).unwrap();
            rig.put(key(items_before_restart % ROWS));
            rig.store.split(key(items_before_restart)).unwrap();

            // Rows that no `Scanned` item covers count as lost in the crash.
            let saved = follower.scanned.clone();
            let is_saved = |key: &Bytes| saved.iter().any(|(span, _)| span.contains_key(key));
            let mut rows = std::mem::take(&mut follower.rows);
            rows.retain(|key, _| is_saved(key));
            follower.restart(paged(&rig));
            rig.converge(&mut follower);
            assert!(!follower.rows.keys().any(is_saved), "saved work was redone");
            rows.append(&mut follower.rows);
            let at_start = |key: Bytes| (key.clone(), rig.history.read(&key, start).unwrap());
            assert_eq!(rows, (0..ROWS).map(key).map(at_start).collect());
            progress = follower.scanned;
        }

        let later_scan = progress
            .into_iter()
            .fold(whole(&rig), |builder, (span, at)| builder.scanned(span, at));
        let mut follower = Follower::with_initial_scan(later_scan, false);
        rig.converge(&mut follower);
        assert_eq!(
            follower.rows.len(),
            ROWS,
            "another scan's progress was used"
        );
    });
}

#[test]
fn a_commit_during_the_initial_scan_is_in_the_scan_or_the_stream() {
    on_every_pool(|pool| {
        for items_before_commit in 0..6 {
            let mut rig = Rig::new(pool.clone());
            rig.put("b");
            let mut txn = rig.store.begin();
            txn.put("c", "late").unwrap();
            rig.put("d");
            let mut follower = Follower::with_initial_scan(whole(&rig).scan_page_bytes(1), false);
            follower.read(rig.now(), items_before_commit).unwrap();
            rig.history.write("c", txn.commit(), Some("late".into()));
            rig.converge(&mut follower);
            let changed = follower.changes.into_iter().map(|(key, _)| key);
            let keys: BTreeSet<Bytes> = follower.rows.into_keys().chain(changed).collect();
            assert_eq!(Vec::from_iter(keys), ["b", "c", "d"]);
        }
    });
}

#[test]
fn silent_death() {
    fn failure(rig: &Rig, follower: &mut Follower) -> Error {
        let mut outcome = Ok(());
        rig.until(|now| {
            outcome = follower.read(now, 64);
            outcome.is_err()
        });
        assert_eq!(follower.read(rig.now(), 1), outcome, "the error repeats");
        match outcome {
            Err(feed::Error::Source { cause, .. }) => cause,
            other => panic!("{other:?}"),
        }
    }

    on_every_pool(|pool| {
        let mut rig = Rig::new(pool);
        rig.store.split("m").unwrap();
        let restarting = whole(&rig).restart_on_failure(true);
        let mut live = Follower::new(restarting.clone(), false);
        let mut overtaken = Follower::new(restarting.clone(), false);
        let mut scanning = Follower::with_initial_scan(restarting, false);
        let start = live.client.start();
        rig.put("b");
        let threshold = rig.converge(&mut live);

        rig.store.gc(threshold).unwrap();
        let too_old = Error::BelowGcThreshold { start, threshold };
        assert_eq!(failure(&rig, &mut overtaken), too_old);
        assert_eq!(failure(&rig, &mut scanning), too_old);

        rig.store.clear_range(&span("xy"));
        assert_eq!(failure(&rig, &mut live), Error::HistoryRewritten);
        live.verify(&rig.history);
        rig.until(|_| rig.store.stats().processors == 0);
    });
}
