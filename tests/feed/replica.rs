//! The host's helper, and the mistakes that the library sees at run time.

use turnwheel::feed::{self, Row, Scan, ScanPage, StreamRequest};
use turnwheel::kv::{Bytes, Op, Timestamp, Value};
use turnwheel::rangefeed::{Error, Subscription, Violation};

use crate::oracle::History;
use crate::pool::Pool;
use crate::support::{Follower, Mistake, Node, Rig, Script, span, ts};

fn subscribe(node: &Node, place: usize, edges: &str) -> Result<Subscription, Error> {
    let request = StreamRequest::new(span(edges), ts(1), true);
    let permit = node.hub.try_catch_up_permit().unwrap();
    node.replicas.read().unwrap()[place].register(&request, permit)
}

fn status(pool: &Pool, subscription: &mut Subscription) -> Error {
    pool.until(|| subscription.try_recv().is_err());
    subscription.try_recv().unwrap_err()
}

fn feed(node: &Node, place: usize, key: &'static str, at: u64, was: Value) -> Result<(), Error> {
    let op = Op::WriteValue {
        key: key.into(),
        timestamp: ts(at),
        value: Value::Present("new".into()),
        previous: was,
    };
    node.replicas.read().unwrap()[place].write(|_, _| Ok(vec![op]))
}

#[test]
fn a_replica_and_its_split_run_in_their_group() {
    let pool = Pool::stepped(1);
    let (node, handle) = (Node::new(&pool.handle(), Mistake::None), pool.handle());
    let options = turnwheel::GroupOptions::new().name("tenant");
    node.replicas.read().unwrap()[0].set_group(&handle.create_group(options).unwrap());
    node.split("m".into()).unwrap();
    let _both = [(0, "ab"), (1, "mn")].map(|(place, keys)| subscribe(&node, place, keys).unwrap());
    let processors = handle.processors().into_iter();
    let in_group = processors.filter(|it| it.group.name() == Some("tenant"));
    assert!(in_group.count() >= 2);
}

#[test]
fn a_client_loses_nothing_across_splits_and_merges() {
    let (pool, mut history) = (Pool::stepped(1), History::new());
    let node = Node::new(&pool.handle(), Mistake::None);
    let mut follower = Follower::new(Rig::client_of(node.clone()).span(span("az")), true);
    let epoch = std::time::Instant::now();
    for round in 0..8_u8 {
        for key in ["b", "y", "b"].map(Bytes::from) {
            let value = Some(Bytes::from(vec![round]));
            let at = node.write(key.clone(), value.clone()).unwrap();
            history.write(key, at, value);
        }
        if round % 2 == 0 {
            node.split("m".into()).unwrap();
        } else {
            let mut replicas = node.replicas.write().unwrap();
            let right = replicas.pop().unwrap();
            replicas[0].merge(&right, |_, _| ()).unwrap();
        }
        let closed = node.close();
        pool.until(|| {
            pool.advance(std::time::Duration::from_millis(1));
            follower.read(epoch + pool.handle().now(), 64).unwrap();
            follower.has_reached(closed)
        });
        follower.verify_converged(&history, closed);
    }
    assert!(follower.retries.contains(&Error::Split) && follower.retries.contains(&Error::Merge));
}

#[test]
fn a_hand_over_keeps_every_promise_and_refuses_wrong_bounds() {
    let pool = Pool::stepped(1);
    let node = Node::new(&pool.handle(), Mistake::None);
    node.replicas.read().unwrap()[0].close(ts(10));
    node.split("h".into()).unwrap();
    node.split("p".into()).unwrap();
    let [left, middle, right] = <[_; 3]>::try_from(node.replicas.read().unwrap().clone()).unwrap();
    let too_old = |timestamp, closed| Err(Violation::NotAboveClosed { timestamp, closed }.into());
    assert_eq!(
        feed(&node, 2, "x", 10, Value::Absent),
        too_old(ts(10), ts(10))
    );

    let is_mismatch = |error| matches!(error, Some(Error::KeyMismatch { .. }));
    assert!(is_mismatch(left.split("h".into(), |it| it.clone()).err()));
    assert!(is_mismatch(left.merge(&right, |_, _| ()).err()));
    assert!(is_mismatch(left.merge(&left, |_, _| ()).err()));
    assert!(is_mismatch(subscribe(&node, 0, "az").err()));

    middle.close(ts(20));
    left.merge(&middle, |_, _| ()).unwrap();
    assert_eq!(
        feed(&node, 0, "a", 15, Value::Absent),
        too_old(ts(15), ts(20))
    );
    assert_eq!(feed(&node, 1, "k", 30, Value::Absent), Err(Error::Merge));
    assert_eq!(subscribe(&node, 1, "hp").err(), Some(Error::Merge));
}

#[test]
fn a_write_that_is_not_above_the_closed_timestamp_ends_the_streams() {
    let pool = Pool::stepped(1);
    let node = Node::new(&pool.handle(), Mistake::None);
    let mut subscription = subscribe(&node, 0, "az").unwrap();
    node.replicas.read().unwrap()[0].close(ts(10));
    let (timestamp, closed) = (ts(9), ts(10));
    let violation = Error::from(Violation::NotAboveClosed { timestamp, closed });
    assert_eq!(
        feed(&node, 0, "a", 9, Value::Absent),
        Err(violation.clone())
    );
    assert_eq!(status(&pool, &mut subscription), violation);
}

#[test]
fn a_previous_value_that_contradicts_the_write_before_ends_the_streams() {
    let pool = Pool::stepped(1);
    let node = Node::new(&pool.handle(), Mistake::None);
    let mut subscription = subscribe(&node, 0, "az").unwrap();
    feed(&node, 0, "a", 5, Value::Absent).unwrap();
    feed(&node, 0, "a", 6, Value::Present("new".into())).unwrap();
    let (key, timestamp) = (Bytes::from("a"), ts(7));
    let violation = Error::from(Violation::WrongPrevious { key, timestamp });
    assert_eq!(
        feed(&node, 0, "a", 7, Value::Absent),
        Err(violation.clone())
    );
    assert_eq!(status(&pool, &mut subscription), violation);
}

#[test]
fn a_scan_that_returns_a_later_row_fails() {
    let script = Script::new("");
    let page = ScanPage::new(vec![Row::new("k", "v", ts(6))], None);
    script.state().pages.push_back(Ok(page));
    let outcome = Scan::new(script, [span("az")], ts(5)).step(std::time::Instant::now());
    let violation = Violation::RowAfterScan {
        key: "k".into(),
        timestamp: ts(6),
        scan: ts(5),
    };
    assert!(matches!(outcome, Err(feed::Error::Source { cause, .. }) if cause == violation.into()));
}

#[test]
fn values_are_needed_only_while_somebody_subscribes() {
    let pool = Pool::stepped(1);
    let node = Node::new(&pool.handle(), Mistake::None);
    let needed = || {
        pool.run_until_idle();
        let mut needed = None;
        let outcome = node.replicas.read().unwrap()[0].write(|_, range| {
            assert_eq!(range.closed, Timestamp::ZERO);
            needed = Some([b"b", b"x"].map(|key| range.filter.needs_value(key)));
            Ok::<_, Error>(Vec::new())
        });
        outcome.ok().and(needed).unwrap()
    };
    let [low, high] = ["am", "mz"].map(|edges| subscribe(&node, 0, edges).unwrap());
    assert_eq!(needed(), [true, true]);
    drop(low);
    assert_eq!(needed(), [false, true]);
    drop(high);
    assert_eq!(needed(), [false, false]);
}

#[test]
fn a_write_with_no_op_while_nobody_watches_contradicts_nothing() {
    let pool = Pool::stepped(1);
    let node = Node::new(&pool.handle(), Mistake::None);
    for (wall, is_watched_again) in [(10, true), (20, false)] {
        let subscription = subscribe(&node, 0, "az").unwrap();
        feed(&node, 0, "a", wall, Value::Omitted).unwrap();
        drop(subscription);
        pool.run_until_idle();
        let _subscription = is_watched_again.then(|| subscribe(&node, 0, "az").unwrap());
        let unseen = Value::Present("unseen".into());
        assert_eq!(feed(&node, 0, "a", wall + 1, unseen), Ok(()));
    }
}
