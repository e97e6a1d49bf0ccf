//! The resolved timestamp, as a subscriber sees it.

use std::collections::BTreeMap;

use proptest::prelude::*;
use turnwheel::kv::{HostError, Op, Timestamp, TxnId, Value};
use turnwheel::rangefeed::{Error, Event, Hub, Violation};

use crate::support::*;

fn scanning() -> (Rig, Reader) {
    let mut rig = Rig::scanning(Pool::stepped(1), Hub::builder());
    let reader = rig.subscribe(whole());
    (rig, reader)
}

#[test]
fn a_checkpoint_follows_its_op_even_inside_a_batch() {
    let mut rig = Rig::stepped();
    let mut reader = rig.subscribe(whole());
    rig.run([write_intent(1, 10), write_intent(2, 15)]);
    rig.close(20);
    assert_eq!(reader.take(), ["checkpoint 9"]);
    rig.run([commit_intent(1, "a", ts(10)), commit_intent(2, "b", ts(15))]);
    assert_eq!(
        reader.take(),
        ["a@10=v", "checkpoint 14", "b@15=v", "checkpoint 20"]
    );
}

#[test]
fn intents_from_the_scan_and_live_ops_are_counted_together() {
    let (mut rig, mut reader) = scanning();
    rig.run([
        commit_intent(1, "a", ts(7)),
        Op::AbortIntent { txn: txn(2) },
    ]);
    rig.close(20);
    assert_eq!(reader.take(), ["a@7=v"]);
    rig.scan_returns(Ok(Some(vec![intent(1, ts(5)), intent(2, ts(3))])));
    rig.scan_returns(Ok(Some(vec![intent(3, ts(12))])));
    rig.init();
    assert_eq!(reader.take(), ["checkpoint 11"]);
    assert_eq!(rig.status().unwrap().transactions, 1);
}

#[test]
fn an_intent_that_the_scan_missed_fails_the_processor() {
    let (mut rig, mut reader) = scanning();
    rig.run([Op::AbortIntent { txn: txn(4) }]);
    rig.close(20);
    rig.init();
    let status = reader.finish(&rig.pool);
    assert!(
        matches!(status, Error::Violation(Violation::MissedIntent { txn: id, .. }) if id == txn(4))
    );
    assert_eq!(reader.take(), NOTHING);
}

#[test]
fn a_failed_scan_stops_the_processor() {
    let (rig, mut reader) = scanning();
    rig.scan_returns(Err(HostError::new("bad disk")));
    assert_eq!(
        reader.finish(&rig.pool),
        Error::Host(HostError::new("bad disk"))
    );
}

#[derive(Clone, Debug)]
enum Step {
    Init,
    Closed(Timestamp),
    Op(Op),
}

/// The rules, with no care for speed: everything is worked out again after each step.
#[derive(Default)]
struct Model {
    initialised: bool,
    closed: Timestamp,
    resolved: Timestamp,
    txns: BTreeMap<TxnId, (Timestamp, i64)>,
}

impl Model {
    /// `None` if the step must fail the processor.
    fn apply(&mut self, step: &Step) -> Option<Timestamp> {
        let above = |timestamp: &Timestamp| (*timestamp > self.resolved).then_some(*timestamp);
        match step {
            Step::Init => {
                self.txns
                    .values()
                    .all(|(_, count)| *count > 0)
                    .then_some(())?;
                self.initialised = true;
            }
            Step::Closed(timestamp) => self.closed = self.closed.max(*timestamp),
            Step::Op(Op::WriteValue { timestamp, .. } | Op::DeleteRange { timestamp, .. }) => {
                above(timestamp)?;
            }
            Step::Op(Op::WriteIntent(new)) => self.count(new.txn.id, above(&new.timestamp)?, 1),
            Step::Op(Op::UpdateIntent { txn, timestamp }) => self.count(*txn, *timestamp, 0),
            Step::Op(Op::CommitIntent { txn, timestamp, .. }) => {
                self.count(*txn, above(timestamp)?, -1)
            }
            Step::Op(Op::AbortIntent { txn }) => self.count(*txn, Timestamp::ZERO, -1),
            Step::Op(Op::AbortTxn { txn }) => {
                if self.initialised {
                    self.txns.remove(txn);
                }
            }
            Step::Op(other) => panic!("the model does not know {other:?}"),
        }
        if self.initialised {
            let caps = self.txns.values().map(|(timestamp, _)| timestamp.prev());
            self.resolved = ts(caps.fold(self.closed, Ord::min).wall);
        }
        Some(self.resolved)
    }

    fn count(&mut self, txn: TxnId, timestamp: Timestamp, change: i64) {
        let (highest, count) = self.txns.remove(&txn).unwrap_or_default();
        let count = count + change;
        if count > 0 || (count < 0 && !self.initialised) {
            self.txns.insert(txn, (highest.max(timestamp), count));
        }
    }
}

/// Timestamps drift upwards, so that most histories run long before a write falls too low.
fn history() -> impl Strategy<Value = Vec<Step>> {
    let raw = (0..20, 0..4_u128, 0..12_u64, prop_oneof![Just(0), 0..3_u32]);
    (prop::collection::vec(raw, 1..60), 0..12_usize).prop_map(|(raw, init)| {
        let steps = raw
            .into_iter()
            .zip(0..)
            .map(|((kind, id, wall, logical), index)| {
                let (txn, timestamp) = (txn(id), Timestamp::new(index + wall + 1, logical));
                Step::Op(match kind {
                    0..5 => return Step::Closed(Timestamp::new(index + wall / 3, logical)),
                    5..11 => Op::WriteIntent(intent(id, timestamp)),
                    11..13 => Op::UpdateIntent {
                        txn,
                        timestamp: Timestamp::new(wall * 6, logical),
                    },
                    13..16 => commit_intent(id, "k", timestamp),
                    16 => Op::AbortIntent { txn },
                    17 => Op::AbortTxn { txn },
                    18 => Op::DeleteRange {
                        span: whole(),
                        timestamp,
                    },
                    _ => write_value("k", timestamp, Value::Absent, Value::Absent),
                })
            });
        let mut steps: Vec<Step> = steps.collect();
        steps.insert(init.min(steps.len()), Step::Init);
        steps
    })
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn intent_accounting_matches_a_naive_model_after_every_op(steps in history()) {
        let (mut rig, mut reader) = scanning();
        let mut model = Model::default();
        for step in steps {
            let (before, seen) = (model.resolved, reader.events.len());
            let expected = model.apply(&step);
            match step {
                Step::Init => rig.init(),
                Step::Closed(timestamp) => rig.feed.forward_closed(timestamp).unwrap(),
                Step::Op(op) => rig.feed.ingest([op]).unwrap(),
            }
            rig.sync();
            let Some(resolved) = expected else {
                prop_assert!(matches!(reader.finish(&rig.pool), Error::Violation(_)));
                prop_assert_eq!(reader.events.len(), seen, "a bad op emitted something");
                break;
            };
            reader.read_all();
            let new = reader.events[seen..].iter();
            let published = new.filter(|event| matches!(event, Event::Checkpoint { .. }));
            let published: Vec<Timestamp> = published.map(Event::timestamp).collect();
            prop_assert_eq!(&reader.status, &None);
            prop_assert_eq!(published, Vec::from_iter((resolved > before).then_some(resolved)));
        }
    }
}
