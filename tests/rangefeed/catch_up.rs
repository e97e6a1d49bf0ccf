//! The catch-up scan.

use turnwheel::kv::{HostError, Span, Version};
use turnwheel::rangefeed::{Error, Hub, Violation};

use crate::support::*;

/// What a catch-up emits before its checkpoint. Where the pages break must not matter.
#[track_caller]
fn scan(
    span: Span,
    start: u64,
    diff: bool,
    snapshot: impl Fn() -> ScriptedSnapshot,
) -> Vec<String> {
    let [by_version, whole] = [1, 1 << 20].map(|page_bytes| {
        let mut rig = Rig::limited(Hub::builder().scan_page_bytes(page_bytes));
        let mut reader = rig.register(span.clone(), start, diff, snapshot()).unwrap();
        let mut events = reader.catch_up(&rig.pool);
        assert_eq!(events.pop().unwrap(), "checkpoint 0");
        events
    });
    assert_eq!(by_version, whole);
    whole
}

fn put(key: &str, wall: u64) -> Version {
    version(key, wall, Some(&wall.to_string()))
}

fn long_history() -> ScriptedSnapshot {
    ScriptedSnapshot::new(Vec::from_iter((2..200).map(|wall| put("k", wall))))
}

#[test]
fn it_emits_the_versions_above_the_start_by_key_and_then_oldest_first() {
    let snapshot = || {
        let deleted = version("c", 9, None);
        ScriptedSnapshot::new([
            put("a", 7),
            put("b", 5),
            put("b", 6),
            put("b", 900),
            put("c", 8),
            deleted,
            put("d", 7),
        ])
    };
    let expected = ["b@6=6", "b@900=900", "c@8=8", "c@9 deleted"];
    assert_eq!(scan(span("b", "d"), 5, false, snapshot), expected);
}

#[test]
fn a_previous_value_is_the_next_older_committed_version() {
    let snapshot = || {
        let intent = Version {
            provisional: true,
            ..put("b", 8)
        };
        let deleted = version("a", 7, None);
        ScriptedSnapshot::new([
            put("a", 1),
            put("a", 2),
            put("a", 6),
            deleted,
            put("a", 8),
            put("b", 7),
            intent,
            put("b", 9),
            put("c", 6),
        ])
    };
    let expected = [
        "a@6=6 was 2",
        "a@7 deleted was 6",
        "a@8=8",
        "b@7=7",
        "b@9=9 was 7",
        "c@6=6",
    ];
    assert_eq!(scan(whole(), 5, true, snapshot), expected);
}

#[test]
fn a_range_deletion_between_two_versions_hides_the_previous_value() {
    let snapshot = || {
        let points = [
            put("a", 1),
            put("a", 6),
            put("a", 7),
            put("b", 1),
            put("b", 6),
        ];
        ScriptedSnapshot::new(points).with_deletion(span("a", "b"), ts(3))
    };
    assert_eq!(
        scan(whole(), 5, true, snapshot),
        ["a@6=6", "a@7=7 was 6", "b@6=6 was 1"]
    );
}

#[test]
fn range_deletions_come_before_the_points_that_they_cover() {
    let snapshot = || {
        ScriptedSnapshot::new([put("a", 4), put("a", 6), put("b", 2)])
            .with_deletion(span("a", "f"), ts(5))
            .with_deletion(span("a", "f"), ts(3))
    };
    let expected = ["[a,f)@3", "[a,f)@5", "a@4=4", "a@6=6", "b@2=2"];
    assert_eq!(scan(whole(), 1, false, snapshot), expected);
}

#[test]
fn overlapping_range_deletions_come_as_clipped_fragments() {
    let snapshot = || {
        ScriptedSnapshot::default()
            .with_deletion(span("d", "y"), ts(6))
            .with_deletion(span("a", "f"), ts(7))
            .with_deletion(span("a", "z"), ts(5))
    };
    let expected = ["[b,d)@7", "[d,f)@6", "[d,f)@7", "[f,m)@6"];
    assert_eq!(scan(span("b", "m"), 5, false, snapshot), expected);
}

#[test]
fn a_bad_snapshot_ends_its_own_registration_without_a_checkpoint() {
    let mut rig = Rig::stepped();
    let mut sibling = rig.subscribe(whole());
    let mut failing = long_history();
    failing.failure = Some(HostError::new("bad disk"));
    let unversioned = ScriptedSnapshot::new([put("a", 0)]);
    let unsorted = ScriptedSnapshot::new([put("a", 3), put("a", 2)]);
    let statuses = [failing, unversioned, unsorted].map(|snapshot| {
        let probe = snapshot.probe();
        let mut reader = rig.register(whole(), 1, false, snapshot).unwrap();
        let status = reader.finish(&rig.pool);
        rig.pool.run_until_idle();
        assert_eq!(reader.changes().len(), reader.events.len());
        assert_eq!((probe.drops(), rig.hub.catch_up_permits_free()), (1, 16));
        status
    });
    assert!(
        matches!(
            statuses,
            [
                Error::Host(_),
                Error::Violation(Violation::Unversioned { .. }),
                Error::Violation(Violation::ScanOutOfOrder { .. })
            ]
        ),
        "{statuses:?}"
    );
    rig.converge(&mut sibling, 5);
}

#[test]
fn a_start_that_the_gc_threshold_has_overtaken_is_refused() {
    let mut rig = Rig::stepped();
    let collected = || {
        let mut snapshot = ScriptedSnapshot::default();
        snapshot.gc_threshold = ts(10);
        snapshot
    };
    let refused = rig.register(whole(), 9, false, collected());
    assert!(matches!(refused, Err(Error::BelowGcThreshold { .. })));
    assert_eq!(rig.hub.catch_up_permits_free(), 16);
    let mut reader = rig.register(whole(), 10, false, collected()).unwrap();
    rig.converge(&mut reader, 11);
}

#[test]
fn the_consumer_sets_the_pace_and_the_budget_is_not_charged() {
    let mut rig = Rig::limited(Hub::builder().scan_page_bytes(1).buffer_capacity(2));
    let snapshot = long_history();
    let probe = snapshot.probe();
    let mut reader = rig.register(whole(), 1, false, snapshot).unwrap();
    rig.pool.run_until_idle();
    assert!(
        probe.calls() <= 2,
        "{} pages were read ahead",
        probe.calls()
    );
    assert_eq!(rig.hub.memory_used(), 0);
    assert_eq!(reader.catch_up(&rig.pool).len(), 198 + 1);
}

#[test]
fn concurrent_scans_are_limited_and_a_permit_returns_when_its_scan_ends() {
    let mut rig = Rig::limited(Hub::builder().catch_up_scans(2).scan_page_bytes(1));
    let mut finished = rig.register(whole(), 1, false, long_history()).unwrap();
    let cancelled = rig.register(whole(), 1, false, long_history()).unwrap();
    rig.pool.run_until_idle();
    assert!(rig.hub.try_catch_up_permit().is_none());
    finished.catch_up(&rig.pool);
    rig.pool.until(|| rig.hub.catch_up_permits_free() == 1);
    drop(cancelled);
    rig.pool.until(|| rig.hub.catch_up_permits_free() == 2);
}
