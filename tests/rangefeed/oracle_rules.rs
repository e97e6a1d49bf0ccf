//! The oracle can fail: each rule catches a stream that breaks it.

use turnwheel::rangefeed::Event;

use crate::oracle::{History, Oracle};
use crate::support::*;

fn history() -> History {
    let mut history = History::new();
    for (key, wall) in [("a", 1), ("a", 3), ("a", 4), ("z", 3)] {
        history.write(key, ts(wall), Some(bytes("v")));
    }
    history.delete_range(span("m", "q"), ts(6));
    history
}

fn value(oracle: &mut Oracle, key: &'static str, wall: u64) {
    oracle.value(key, ts(wall), Some(bytes("v")));
}

fn deletion(oracle: &mut Oracle, start: &str, end: &str) {
    let (span, timestamp) = (span(start, end), ts(6));
    oracle.observe(&Event::DeleteRange { span, timestamp });
}

/// A correct stream up to timestamp 3.
fn begun() -> Oracle {
    let mut oracle = Oracle::new(whole(), ts(2));
    value(&mut oracle, "a", 3);
    oracle.checkpoint(ts(3));
    oracle
}

#[track_caller]
fn assert_breaks(rule: &str, mut oracle: Oracle, fault: impl FnOnce(&mut Oracle)) {
    fault(&mut oracle);
    let found = oracle.check(&history()).unwrap_err();
    assert!(found.starts_with(rule), "{found}");
}

#[test]
fn duplicates_fragments_and_resumed_streams_pass() {
    let mut oracle = begun();
    value(&mut oracle, "a", 4);
    oracle.end();
    assert_eq!(oracle.resume(), ts(3));
    oracle.checkpoint(ts(0));
    value(&mut oracle, "a", 4);
    deletion(&mut oracle, "o", "q");
    deletion(&mut oracle, "m", "o");
    oracle.checkpoint(ts(7));
    oracle.verify_converged(&history(), ts(7).next());
}

#[test]
fn each_fault_breaks_its_rule() {
    assert_breaks("(a)", begun(), |oracle| oracle.checkpoint(ts(4)));
    assert_breaks("(a)", begun(), |oracle| {
        value(oracle, "a", 4);
        deletion(oracle, "m", "o");
        oracle.checkpoint(ts(6));
    });
    assert_breaks("(c)", begun(), |oracle| oracle.checkpoint(ts(2)));
    assert_breaks("(d)", Oracle::new(whole(), ts(2)), |oracle| {
        value(oracle, "a", 4);
        value(oracle, "a", 3);
    });
    for (key, wall) in [("a", 5), ("z", 3), ("a", 1)] {
        assert_breaks("(e)", begun(), |oracle| value(oracle, key, wall));
    }
    assert_breaks("(e)", begun(), |oracle| oracle.value("a", ts(4), None));
    assert_breaks("(e)", begun(), |oracle| deletion(oracle, "m", "r"));
    assert_breaks("(e)", begun().diff(true), |_| {});
    assert_breaks("(f)", begun(), |oracle| {
        oracle.end();
        value(oracle, "a", 4);
    });
}

#[test]
#[should_panic(expected = "(g)")]
fn a_stream_that_stops_short_has_not_converged() {
    begun().verify_converged(&history(), ts(4));
}
