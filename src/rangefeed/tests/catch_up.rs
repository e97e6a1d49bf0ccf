use std::collections::BTreeSet;

use proptest::prelude::*;

use super::super::Violation;
use super::super::catch_up::Scan;
use super::*;

fn scan(
    history: &History,
    span: &Span,
    start: u64,
    diff: bool,
    page: usize,
) -> Result<Vec<Event>, Error> {
    let mut scan = Scan::new(Box::new(history.clone()), span.clone(), at(start), diff);
    let mut events = Vec::new();
    loop {
        let page = scan.next_page(page)?;
        events.extend(page.events);
        if page.is_last {
            return Ok(events);
        }
    }
}

/// What a reader of `key` sees at `timestamp`.
fn read_at(history: &History, key: &[u8], timestamp: Timestamp) -> Option<Bytes> {
    let mut committed = history.versions.iter().filter(|it| !it.provisional);
    let newest = committed.rfind(|it| it.key == key && it.timestamp <= timestamp)?;
    let is_deleted = history.deletions.iter().any(|it| {
        it.span.contains_key(key) && newest.timestamp < it.timestamp && it.timestamp <= timestamp
    });
    newest.value.clone().filter(|_| !is_deleted)
}

fn any_history() -> impl Strategy<Value = History> {
    let versions = prop::collection::btree_map((b'a'..b'j', 1..12u64), 0..6u8, 0..40);
    let deletions = prop::collection::vec((any_span(), 1..12u64), 0..5);
    (versions, deletions).prop_map(|(versions, deletions)| History {
        versions: (versions.into_iter())
            .map(|((key, wall), kind)| Version {
                key: vec![key].into(),
                timestamp: at(wall),
                value: (kind != 0).then(|| vec![key, wall as u8].into()),
                provisional: kind == 1,
            })
            .collect(),
        deletions: (deletions.into_iter())
            .map(|(span, wall)| RangeDeletion {
                span,
                timestamp: at(wall),
            })
            .collect(),
        gc_threshold: Timestamp::ZERO,
    })
}

proptest! {
    #[test]
    fn a_scan_agrees_with_point_reads_at_any_page_size(
        history in any_history(), span in any_span(), start in 1..8u64, diff: bool, page in 1..900usize,
    ) {
        let events = scan(&history, &span, start, diff, page).unwrap();
        prop_assert_eq!(&events, &scan(&history, &span, start, diff, usize::MAX).unwrap());

        let expected: Vec<_> = (history.versions.iter())
            .filter(|it| !it.provisional && it.timestamp > at(start) && span.contains_key(&it.key))
            .map(|it| Event::Value {
                key: it.key.clone(),
                timestamp: it.timestamp,
                value: it.value.clone(),
                previous: read_at(&history, &it.key, it.timestamp.prev()).filter(|_| diff),
            })
            .collect();
        let values = events.iter().filter(|it| matches!(it, Event::Value { .. }));
        prop_assert_eq!(values.cloned().collect::<Vec<_>>(), expected);

        let (mut places, mut deleted) = (Vec::new(), Vec::new());
        for event in &events {
            match event {
                Event::Value { key, timestamp, .. } => places.push((key[0], 1, *timestamp)),
                Event::DeleteRange { span, timestamp } => {
                    places.push((span.start()[0], 0, *timestamp));
                    deleted.extend((span.start()[0]..span.end()[0]).map(|key| (key, *timestamp)));
                }
                other => prop_assert!(false, "{other:?}"),
            }
        }
        prop_assert!(places.is_sorted());
        let expected: BTreeSet<_> = (history.deletions.iter())
            .flat_map(|it| (it.span.start()[0]..it.span.end()[0]).map(|key| (key, it.timestamp)))
            .filter(|(key, timestamp)| span.contains_key(&[*key]) && *timestamp > at(start))
            .collect();
        deleted.sort();
        prop_assert_eq!(deleted, Vec::from_iter(expected));
    }
}

#[test]
fn overlapping_deletions_come_as_fragments_before_their_points() {
    let mut history = History::of(&[("a", 4), ("a", 6), ("b", 2), ("e", 9)]);
    history.deletions = [("a", "f", 5), ("a", "f", 3), ("d", "h", 7)]
        .map(|(start, end, wall)| RangeDeletion {
            span: span(start, end),
            timestamp: at(wall),
        })
        .into();
    let events = scan(&history, &whole(), 1, false, 1).unwrap();
    assert_eq!(
        events.iter().map(describe).collect::<Vec<_>>().join(" "),
        "a-d@3 a-d@5 a@4 a@6 b@2 d-f@3 d-f@5 d-f@7 e@9 f-h@7"
    );
}

#[test]
fn a_malformed_snapshot_is_named() {
    let outcome = |versions| scan(&History::of(versions), &whole(), 1, false, 1).unwrap_err();
    let (key, timestamp) = (Bytes::from("a"), at(2));
    let out_of_order = Violation::ScanOutOfOrder {
        key: key.clone(),
        timestamp,
    };
    assert_eq!(outcome(&[("a", 3), ("a", 2)]), out_of_order.clone().into());
    assert_eq!(outcome(&[("b", 1), ("a", 2)]), out_of_order.into());
    assert_eq!(outcome(&[("a", 0)]), Violation::Unversioned { key }.into());
}

#[test]
fn a_start_below_the_gc_threshold_is_refused_and_frees_its_permit() {
    let rig = Rig::new(Hub::builder());
    let mut feed = start(&rig.hub);
    let history = |wall| History {
        gc_threshold: at(wall),
        ..History::default()
    };
    let (start, threshold) = (at(1), at(2));
    let refusal = rig.catch_up(&mut feed, history(2)).unwrap_err();
    assert_eq!(refusal, Error::BelowGcThreshold { start, threshold });
    assert_eq!(rig.hub.catch_up_permits_free(), 16);
    assert!(rig.catch_up(&mut feed, history(1)).is_ok());
}

#[test]
fn deeply_nested_deletions_cost_a_page_at_a_time() {
    // All their fragments would be 400 million events.
    const DEPTH: u32 = 20_000;
    let nested = |depth: u32| {
        let [start, end] = [depth, 2 * DEPTH - depth].map(|it| it.to_be_bytes().to_vec());
        RangeDeletion {
            span: Span::new(start, end).unwrap(),
            timestamp: at(u64::from(depth) + 2),
        }
    };
    let history = History {
        deletions: (0..DEPTH).map(nested).collect(),
        ..History::default()
    };
    let mut scan = Scan::new(Box::new(history), nested(0).span, at(1), true);
    let page = scan.next_page(16_000).unwrap();
    assert!(!page.is_last && (100..200).contains(&page.events.len()));
}

#[test]
fn a_full_blocking_pool_only_delays_scans() {
    let mut rig = Rig::on(Scheduler::builder().max_jobs(1), Hub::builder());
    let mut feed = start(&rig.hub);
    let mut subscription = rig.catch_up(&mut feed, History::of(&[("a", 2)])).unwrap();
    rig.settle();
    assert_eq!(read(&mut subscription), "");
    rig.tick();
    assert_eq!(read(&mut subscription), "a@2 R0");
}
