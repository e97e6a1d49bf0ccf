//! Scans, alone and as a client's initial scan.

use std::time::Instant;

use turnwheel::feed::{self, Item, Row, Scan, ScanPage, ScanStep};
use turnwheel::kv::{Bytes, Span};
use turnwheel::rangefeed::{Error, Event};

use crate::pool::Pool;
use crate::support::{Rig, Script, drain, span, ts};

fn rows(keys: &[&'static str]) -> Vec<Row> {
    let row = |key: &&'static str| Row::new(*key, "v", ts(3));
    keys.iter().map(row).collect()
}

fn page(keys: &[&'static str], resume: Option<&'static str>) -> Result<ScanPage, Error> {
    Ok(ScanPage::new(rows(keys), resume.map(Bytes::from)))
}

fn read(edges: &str, keys: &[&'static str]) -> Result<ScanStep, feed::Error> {
    let (span, rows) = (span(edges), rows(keys));
    Ok(ScanStep::Page { span, rows })
}

#[test]
fn a_failed_page_is_read_again_after_a_wait() {
    let script = Script::new("");
    let pages = [
        page(&["c", "b"], Some("f")),
        Err(Error::Split),
        page(&["g"], None),
    ];
    script.state().pages = pages.into();
    let mut scan = Scan::new(script.clone(), [span("am"), span("cz")], ts(9));
    let now = Instant::now();

    assert_eq!(scan.step(now), read("af", &["b", "c"]));
    assert!(matches!(scan.step(now), Ok(ScanStep::Retry { .. })));
    assert_eq!(script.state().refreshed, [span("fz")]);
    assert_eq!(scan.step(now), Ok(ScanStep::Waiting));
    let due = scan.retry_at().unwrap();
    assert_eq!(scan.step(due), read("fz", &["g"]));
    assert_eq!(scan.step(due), Ok(ScanStep::Done));
}

#[test]
fn a_malformed_page_is_an_error_and_skips_nothing() {
    for malformed in [
        page(&[], Some("c")),
        page(&["b"], None),
        page(&["g"], Some("g")),
    ] {
        let script = Script::new("");
        script.state().pages = [malformed, page(&["d"], Some("z"))].into();
        let mut scan = Scan::new(script, [span("cm")], ts(9));
        let error = scan.step(Instant::now()).unwrap_err();
        assert!(error.to_string().contains("page"), "{error}");
        assert_eq!(scan.step(scan.retry_at().unwrap()), read("cm", &["d"]));
    }
}

#[test]
fn initial_rows_are_stamped_and_diffed_as_asked_and_come_before_any_stream() {
    for (own_timestamps, diff) in [(false, false), (true, false), (false, true)] {
        let script = Script::new("");
        script.state().pages = [page(&["b"], None)].into();
        let builder = script.client("az").start(ts(9)).initial_scan(true);
        let builder = builder.row_timestamps(own_timestamps).diff(diff);
        let (mut client, now) = (builder.build().unwrap(), Instant::now());
        let row = Event::Value {
            key: "b".into(),
            timestamp: ts(if own_timestamps { 3 } else { 9 }),
            value: Some("v".into()),
            previous: diff.then(|| "v".into()),
        };
        let (span, timestamp) = (span("az"), ts(9));
        let scanned = Item::Scanned { span, timestamp };
        for item in [Item::Event(row), scanned, Item::ScanDone] {
            assert_eq!(client.try_recv(now), Ok(Some(item)));
            assert_eq!(script.opened(), []);
        }
        drain(&mut client, now);
        assert_eq!(script.open_streams(), 1);
    }
}

#[test]
fn a_span_removed_in_mid_page_is_neither_delivered_nor_reported_as_scanned() {
    let script = Script::new("");
    script.state().pages = [page(&["b", "g"], Some("m"))].into();
    let builder = script.client("az").start(ts(5)).initial_scan(true);
    let mut client = builder.build().unwrap();
    let now = Instant::now();
    client.try_recv(now).unwrap();
    client.remove_span(&span("fz"));
    let (span, timestamp) = (span("af"), ts(5));
    let rest = [Item::Scanned { span, timestamp }, Item::ScanDone];
    assert_eq!(drain(&mut client, now), rest);
}

#[test]
fn the_store_is_read_at_the_timestamp_in_pages_of_the_size_asked_for() {
    let mut rig = Rig::new(Pool::stepped(0));
    let keys: Vec<Bytes> = (100..200).map(|n| format!("k{n}").into()).collect();
    keys.iter().for_each(|key| _ = rig.put(key.clone()));
    rig.store.split("k150").unwrap();
    let at = rig.store.now();
    rig.store.delete_range(&span("az")).unwrap();

    let mut scan = Scan::new(rig.store.clone(), [span("az")], at).page_bytes(100);
    let mut seen = Vec::new();
    while let ScanStep::Page { rows, .. } = scan.step(rig.now()).unwrap() {
        assert!(rows.len() <= 8);
        seen.extend(rows.into_iter().map(|row| row.key));
    }
    assert_eq!(seen, keys);
}

#[test]
fn a_span_beyond_the_keyspace_is_named_and_not_retried() {
    let rig = Rig::new(Pool::stepped(0));
    let beyond = Span::new("a", &b"\xff\xff\xff"[..]).unwrap();
    let mut client = rig.client().span(beyond).build().unwrap();
    let error = client.try_recv(rig.now()).unwrap_err();
    assert!(
        error.to_string().contains("outside the keyspace"),
        "{error}"
    );
}
