//! The client's rules, one at a time, against a scripted source.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use turnwheel::feed::{self, Builder, Client, Item};
use turnwheel::kv::{Bytes, HostError, Span, Sst, Timestamp};
use turnwheel::rangefeed::{Error, Event};

use crate::support::{Script, Wakes, checkpoint, delete_range, drain, span, ts, value};

/// A client whose first streams are open.
fn opened(script: &Script, builder: Builder) -> (Client, Instant) {
    let (mut client, now) = (builder.build().unwrap(), Instant::now());
    assert_eq!(drain(&mut client, now), []);
    script.opened();
    (client, now)
}

fn retry(edges: &str, cause: Error) -> Item {
    let span = span(edges);
    Item::Retry { span, cause }
}

#[test]
fn spans_are_joined_and_then_cut_at_range_boundaries() {
    // Unsorted, repeated, and partly outside the spans.
    let script = Script::new("tcazcf");
    let builder = script.client("bd").spans([span("cg"), span("rt")]);
    drain(&mut builder.build().unwrap(), Instant::now());
    let pieces = ["bc", "cf", "fg", "rt"].map(|edges| (span(edges), 1));
    assert_eq!(script.opened(), pieces);
    assert_eq!(script.open_streams(), 0, "dropping the client cancels");
}

#[test]
fn each_way_to_end_has_its_action() {
    let reopen = [
        Some(Error::SlowConsumer),
        Some(Error::ReplicaRemoved),
        Some(Error::SnapshotApplied),
        Some(Error::OpLogMissing),
        Some(Error::Closed),
        Some(Error::Unavailable),
        None,
    ];
    let reroute = [Error::RangeNotFound, Error::SendFailed].map(Some);
    let mismatch = Error::KeyMismatch { range: span("am") };
    let recut = [Error::Split, Error::Merge, mismatch, Error::NoLeaseholder].map(Some);
    let table = [
        (&reopen[..], 0, &["az"][..]),
        (&reroute, 1, &["az"]),
        (&recut, 1, &["am", "mz"]),
    ];
    for (endings, refreshes, pieces) in table {
        for ending in endings {
            let script = Script::new("");
            let (mut client, now) = opened(&script, script.client("az"));
            script.send("az", checkpoint("az", 5));
            script.send("az", value("b", 9));
            script.push(&span("az"), ending.clone().map(Err));
            script.send("az", checkpoint("az", 20));
            script.route("m");

            let expected = [
                Item::Event(checkpoint("az", 5)),
                Item::Frontier(ts(5)),
                Item::Event(value("b", 9)),
                retry("az", ending.clone().unwrap_or(Error::Closed)),
            ];
            assert_eq!(drain(&mut client, now), expected, "a stray is dropped");
            let reopened: Vec<_> = pieces.iter().map(|edges| (span(edges), 5)).collect();
            assert_eq!(script.opened(), reopened, "{ending:?}");
            assert_eq!(script.state().refreshed.len(), refreshes, "{ending:?}");
        }
    }
}

#[test]
fn any_other_error_fails_the_whole_feed_for_good() {
    let script = Script::new("m");
    let (mut client, now) = opened(&script, script.client("az"));
    let cause = Error::Host(HostError::new("bad disk"));
    script.fail("mz", cause.clone());
    let span = Box::new(span("mz"));
    let error = feed::Error::Source { span, cause };
    for _ in 0..2 {
        assert_eq!(client.try_recv(now), Err(error.clone()));
    }
    assert!(!error.is_permanent() && error.to_string().contains("bad disk"));
    assert_eq!(script.open_streams(), 0);
    assert_eq!(client.add_span(Span::point("z"), ts(1)), Err(error));
}

#[test]
fn a_restart_reopens_everything_from_the_frontier_after_growing_waits() {
    let script = Script::new("m");
    let builder = script.client("az").restart_on_failure(true);
    let (mut client, mut now) = opened(&script, builder);
    script.send("am", checkpoint("am", 7));
    let mut last_wait = Duration::ZERO;
    for _ in 0..3 {
        script.fail("mz", Error::Panicked);
        let items = drain(&mut client, now);
        assert_eq!(items.last(), Some(&retry("mz", Error::Panicked)));
        assert_eq!(script.open_streams(), 0);
        let wait = client.retry_at().unwrap() - now;
        assert!(wait > last_wait);
        (last_wait, now) = (wait, now + wait);
        drain(&mut client, now);
        assert_eq!(script.opened(), [(span("mz"), 1), (span("am"), 7)]);
    }
    script.fail("mz", Error::HistoryRewritten);
    assert!(client.try_recv(now).unwrap_err().is_permanent());
}

#[test]
fn only_a_covering_checkpoint_raises_the_resume_timestamp() {
    let script = Script::new("");
    let (mut client, now) = opened(&script, script.client("cm"));
    for event in [("az", 4), ("cf", 8), ("cm", 0), ("xz", 30)] {
        script.send("cm", checkpoint(event.0, event.1));
    }
    script.fail("cm", Error::SlowConsumer);
    let expected = [
        Item::Event(checkpoint("cm", 4)),
        Item::Frontier(ts(4)),
        Item::Event(checkpoint("cf", 8)),
        Item::Event(checkpoint("cm", 4)),
        retry("cm", Error::SlowConsumer),
    ];
    assert_eq!(drain(&mut client, now), expected);
    assert_eq!(script.opened(), [(span("cm"), 4)]);
}

#[test]
fn a_stream_never_reopens_below_the_frontier() {
    let script = Script::new("");
    let (mut client, now) = opened(&script, script.client("az"));
    script.send("az", checkpoint("am", 5));
    script.send("az", checkpoint("mz", 8));
    script.fail("az", Error::SlowConsumer);
    assert!(drain(&mut client, now).contains(&Item::Frontier(ts(5))));
    assert_eq!(script.opened(), [(span("az"), 5)]);
}

#[test]
fn events_are_narrowed_to_the_piece() {
    let script = Script::new("");
    let (mut client, now) = opened(&script, script.client("cm"));
    for event in [value("m", 2), delete_range("ac", 3), delete_range("ae", 4)] {
        script.send("cm", event);
    }
    assert_eq!(
        drain(&mut client, now),
        [Item::Event(delete_range("ce", 4))]
    );
}

#[test]
fn pieces_stay_apart_after_a_merge() {
    let script = Script::new("m");
    let (mut client, now) = opened(&script, script.client("az"));
    script.route("");
    script.fail("am", Error::Merge);
    script.fail("mz", Error::Merge);
    drain(&mut client, now);
    assert_eq!(script.opened(), [(span("am"), 1), (span("mz"), 1)]);
}

#[test]
fn a_piece_that_gets_nowhere_backs_off_and_holds_up_no_other() {
    let script = Script::new("m");
    let (mut client, mut now) = opened(&script, script.client("az"));
    script.state().routing_errors = [Error::Unavailable].into();
    script.state().open_errors = [Error::Unavailable, Error::Overloaded].into();
    script.fail("am", Error::NoLeaseholder);
    assert_eq!(drain(&mut client, now).len(), 2, "one retry is immediate");

    for millis in [50, 100, 200] {
        let (due, full) = (client.retry_at().unwrap(), Duration::from_millis(millis));
        assert!((full * 3 / 4..=full).contains(&(due - now)));
        script.send("mz", value("x", millis));
        let early = drain(&mut client, due - Duration::from_nanos(1));
        assert_eq!(early, [Item::Event(value("x", millis))]);
        assert_eq!(script.opened(), []);
        now = due;
        drain(&mut client, now);
        assert_eq!(script.opened(), [(span("am"), 1)]);
    }

    script.send("am", checkpoint("am", 2));
    script.fail("am", Error::SlowConsumer);
    drain(&mut client, now);
    assert_eq!(
        script.opened(),
        [(span("am"), 2)],
        "progress ends the waits"
    );
}

#[test]
fn the_oldest_start_opens_first_and_catch_ups_are_limited() {
    let script = Script::new("");
    let builder = Client::builder(script.clone()).start(ts(1));
    let (mut client, now) = opened(&script, builder.catch_up_streams(2));
    for (edges, start) in [("ab", 9), ("cd", 3), ("ef", 7), ("gh", 5)] {
        client.add_span(span(edges), ts(start)).unwrap();
    }
    drain(&mut client, now);
    assert_eq!(script.opened(), [(span("cd"), 3), (span("gh"), 5)]);
    script.send("gh", checkpoint("gh", 0));
    drain(&mut client, now);
    assert_eq!(script.opened(), [(span("ef"), 7)]);
    client.remove_span(&span("cd"));
    drain(&mut client, now);
    assert_eq!(script.opened(), [(span("ab"), 9)]);
}

#[test]
fn removing_part_of_a_piece_reopens_the_rest() {
    let script = Script::new("m");
    let (mut client, now) = opened(&script, script.client("az"));
    script.send("mz", checkpoint("mz", 6));
    drain(&mut client, now);
    script.send("am", value("b", 2));
    script.send("mz", value("n", 7));

    let overlap = feed::Error::AlreadyWatched { span: span("yz") };
    assert_eq!(client.add_span(span("y~"), ts(3)), Err(overlap));
    client.remove_span(&span("am"));
    client.remove_span(&span("np"));
    assert_eq!(drain(&mut client, now), [Item::Frontier(ts(6))]);
    assert_eq!(script.opened(), [(span("mn"), 6), (span("pz"), 6)]);
    assert_eq!(script.open_streams(), 2);

    client.add_span(span("np"), ts(2)).unwrap();
    assert_eq!(drain(&mut client, now), []);
    assert_eq!(client.frontier().timestamp(), ts(2));
}

#[test]
fn a_zero_start_becomes_the_current_time() {
    let script = Script::new("");
    let builder = script.client("am").start(Timestamp::ZERO);
    assert_eq!(builder.clone().build().unwrap_err(), feed::Error::ZeroClock);
    script.state().now = ts(40);
    let (mut client, now) = opened(&script, builder);
    script.state().now = ts(50);
    client.add_span(span("xz"), Timestamp::ZERO).unwrap();
    script.send("am", checkpoint("am", 0));
    script.fail("am", Error::SlowConsumer);
    drain(&mut client, now);
    assert_eq!(script.opened(), [(span("xz"), 50), (span("am"), 40)]);
}

#[test]
fn an_sst_is_delivered_or_reopens_its_piece() {
    let sst = Sst {
        span: span("az"),
        timestamp: ts(3),
        data: Bytes::from_static(b"file"),
    };
    for deliver in [true, false] {
        let script = Script::new("");
        let (mut client, now) = opened(&script, script.client("cm").deliver_ssts(deliver));
        script.send("cm", Event::Sst(sst.clone()));
        script.send("cm", checkpoint("cm", 5));
        let items = drain(&mut client, now);
        if deliver {
            let (span, sst) = (span("cm"), sst.clone());
            assert_eq!(items[0], Item::Sst { span, sst });
        } else {
            assert_eq!(items, [retry("cm", Error::OpLogMissing)]);
            assert_eq!(script.opened(), [(span("cm"), 1)]);
        }
    }
}

#[test]
fn a_flooded_stream_does_not_starve_a_quiet_one() {
    let script = Script::new("m");
    let (mut client, now) = opened(&script, script.client("az"));
    (2..2000).for_each(|wall| script.send("am", value("b", wall)));
    client.try_recv(now).unwrap();
    script.send("mz", value("x", 2));
    let quiet = Item::Event(value("x", 2));
    let items = drain(&mut client, now);
    assert!(items.iter().position(|item| *item == quiet).unwrap() <= 128);
}

#[test]
fn one_event_among_thousands_of_ranges_wakes_once_and_polls_one_stream() {
    let script = Script::new("");
    script.state().boundaries = (0..5000).map(|n| format!("b{n}").into()).collect();
    let (mut client, now) = opened(&script, script.client("az").catch_up_streams(usize::MAX));
    assert_eq!(script.open_streams(), 5001);

    let wakes = Arc::new(Wakes::default());
    let waker = Waker::from(wakes.clone());
    let polled = client.poll_recv(now, &mut Context::from_waker(&waker));
    assert_eq!(polled, Poll::Pending);
    script.state().polls = 0;
    script.push(&Span::new("a", "b0").unwrap(), Some(Ok(value("a", 2))));
    assert_eq!(wakes.count(), 1);
    assert_eq!(drain(&mut client, now), [Item::Event(value("a", 2))]);
    assert_eq!(script.state().polls, 2);
}

#[test]
fn zero_limits_are_refused_by_name() {
    let builder = Script::new("").client("az");
    for (builder, option) in [
        (builder.clone().catch_up_streams(0), "catch_up_streams"),
        (builder.scan_page_bytes(0), "scan_page_bytes"),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error, feed::Error::InvalidConfig { option });
    }
}

#[test]
fn a_blocking_read_times_out_and_outlasts_a_back_off() {
    let script = Script::new("");
    let (mut client, _) = opened(&script, script.client("az"));
    assert_eq!(client.recv_timeout(Duration::from_millis(1)), Ok(None));
    script.state().open_errors = [Error::Unavailable, Error::Overloaded].into();
    script.fail("az", Error::Closed);
    for cause in [Error::Closed, Error::Unavailable, Error::Overloaded] {
        let item = client.recv_timeout(Duration::MAX);
        assert_eq!(item, Ok(Some(retry("az", cause))));
    }
}
