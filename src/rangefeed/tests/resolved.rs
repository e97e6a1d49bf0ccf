use proptest::prelude::*;

use super::super::processor::resolved::Tracker;
use crate::kv::{Intent, Op, Timestamp, TxnId, TxnMeta, Value};

#[derive(Clone, Copy, Debug)]
enum Step {
    Init,
    Closed,
    Value,
    DeleteRange,
    Intent,
    Update,
    Commit,
    AbortIntent,
    AbortTxn,
}

const TXNS: usize = 4;

/// The rules with no index and no cache. A transaction whose count is zero is absent.
#[derive(Clone, Default)]
struct Model {
    initialised: bool,
    closed: Timestamp,
    txns: [(i64, Timestamp); TXNS],
}

impl Model {
    /// Searches for the highest whole timestamp that is closed and below every intent.
    fn resolved(&self) -> Timestamp {
        let is_safe = |candidate: &Timestamp| {
            (self.txns.iter()).all(|(count, at)| *count == 0 || candidate < at)
        };
        let mut candidates = (0..=self.closed.wall).rev().map(Timestamp::from_wall);
        let found = candidates.find(is_safe).filter(|_| self.initialised);
        found.unwrap_or_default()
    }

    /// `None` if the step breaks a rule.
    fn after(&self, step: Step, txn: usize, timestamp: Timestamp) -> Option<Self> {
        let mut next = self.clone();
        let (count, highest) = self.txns[txn];
        let raised = if count == 0 {
            timestamp
        } else {
            highest.max(timestamp)
        };
        let counts = count != 0 || !self.initialised;
        match step {
            Step::Value | Step::DeleteRange | Step::Intent | Step::Commit
                if timestamp <= self.resolved() =>
            {
                return None;
            }
            Step::Init if self.txns.iter().any(|(count, _)| *count < 0) => return None,
            Step::Init => next.initialised = true,
            Step::Closed => next.closed = self.closed.max(timestamp),
            Step::Intent => next.txns[txn] = (count + 1, raised),
            Step::Update => next.txns[txn] = (count, raised),
            Step::Commit if counts => next.txns[txn] = (count - 1, raised),
            Step::AbortIntent if count != 0 => next.txns[txn].0 -= 1,
            Step::AbortIntent if counts => next.txns[txn] = (-1, Timestamp::ZERO),
            Step::AbortTxn if self.initialised => next.txns[txn].0 = 0,
            _ => {}
        }
        Some(next)
    }
}

fn op(step: Step, txn: usize, timestamp: Timestamp) -> Option<Op> {
    let txn = TxnId::new(txn as u128);
    let (key, value, previous) = ("k".into(), Value::Absent, Value::Absent);
    Some(match step {
        Step::Init | Step::Closed => return None,
        Step::Value => Op::WriteValue {
            key,
            timestamp,
            value,
            previous,
        },
        Step::DeleteRange => Op::DeleteRange {
            span: super::whole(),
            timestamp,
        },
        Step::Intent => Op::WriteIntent(Intent {
            txn: TxnMeta::new(txn, key, timestamp),
            timestamp,
        }),
        Step::Update => Op::UpdateIntent { txn, timestamp },
        Step::Commit => Op::CommitIntent {
            txn,
            key,
            timestamp,
            value,
            previous,
        },
        Step::AbortIntent => Op::AbortIntent { txn },
        Step::AbortTxn => Op::AbortTxn { txn },
    })
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => Just(Step::Init),
        5 => Just(Step::Closed),
        1 => Just(Step::Value),
        1 => Just(Step::DeleteRange),
        5 => Just(Step::Intent),
        2 => Just(Step::Update),
        3 => Just(Step::Commit),
        2 => Just(Step::AbortIntent),
        1 => Just(Step::AbortTxn),
    ]
}

proptest! {
    #[test]
    fn the_tracker_agrees_with_the_model_after_every_step(
        steps in prop::collection::vec((any_step(), 0..TXNS, 0..8u64, 0..3u32), 0..150),
    ) {
        let (mut tracker, mut model) = (Tracker::default(), Model::default());
        for (position, (step, txn, jitter, logical)) in steps.into_iter().enumerate() {
            // Time drifts forward, so writes land on both sides of the resolved timestamp.
            let timestamp = Timestamp::new(position as u64 / 3 + jitter, logical);
            let advance = match (step, op(step, txn, timestamp)) {
                (_, Some(op)) => tracker.apply(&op.into()),
                (Step::Init, None) => tracker.initialise(),
                (_, None) => tracker.forward_closed(timestamp),
            };
            // A refused step changes nothing, so the history can go on.
            let Some(next) = model.after(step, txn, timestamp) else {
                prop_assert!(advance.is_err());
                continue;
            };
            let resolved = next.resolved();
            prop_assert!(resolved >= model.resolved());
            prop_assert_eq!(advance, Ok((resolved > model.resolved()).then_some(resolved)));
            prop_assert_eq!(tracker.resolved(), resolved);
            model = next;

            let numbered = model.txns.iter().zip(0..);
            let old = numbered.filter(|((count, at), _)| *count > 0 && *at < timestamp);
            let mut expected: Vec<_> = old.map(|((_, at), id)| (*at, TxnId::new(id))).collect();
            expected.sort();
            let pushed = tracker.older_than(timestamp).into_iter();
            prop_assert_eq!(pushed.map(|it| (it.timestamp, it.txn.id)).collect::<Vec<_>>(), expected);
        }
    }
}
