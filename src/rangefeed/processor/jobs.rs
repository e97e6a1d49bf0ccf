//! The initial intent scan and transaction pushes, which run off the workers.

use std::sync::Arc;

use crate::kv::{Intent, IntentScan, PushAnswer, Pusher, Span, Timestamp, TxnStatus};
use crate::rangefeed::background::Job;
use crate::rangefeed::contain::Guard;
use crate::rangefeed::error::Error;
use crate::rangefeed::range::{Change, Entry, Range, Stage};

/// Reads one page of intents, and queues it with what is to follow.
pub(crate) fn scan_intents(range: Arc<Range>, mut scan: Box<dyn IntentScan>) -> Job {
    Box::new(move || {
        let on_panic = Guard::new(|| drop(range.end(Error::Panicked, Stage::Failed)));
        let page = scan.next_page(&range.span);
        // A failed `send` means that the processor has ended, which cancels the scan.
        let _ = match page {
            Ok(Some(intents)) => {
                let ops: Vec<_> = intents.into_iter().map(Change::WriteIntent).collect();
                let next_page = Entry::Spawn(scan_intents(Arc::clone(&range), scan));
                let sent = range.send(Entry::Learned(ops.into_iter()));
                sent.and_then(|()| range.send(next_page))
            }
            Ok(None) => {
                drop(scan);
                range.send(Entry::Initialise)
            }
            Err(error) => Err(range.end(error.into(), Stage::Failed)),
        };
        on_panic.defuse();
    })
}

/// Pushes `txns` to `now`, and tells the processor when it has finished, however it went.
pub(crate) fn push(
    range: Arc<Range>,
    pusher: Arc<dyn Pusher>,
    txns: Vec<Intent>,
    now: Timestamp,
) -> Job {
    Box::new(move || {
        let _finished = Guard::new(|| drop(range.send(Entry::PushFinished)));
        // The host has seen its own errors, and a later tick tries again.
        let _ = try_push(&range, &*pusher, &txns, now);
    })
}

fn try_push(range: &Range, pusher: &dyn Pusher, txns: &[Intent], now: Timestamp) -> Option<()> {
    let mut answers = pusher.push(txns, now).ok()?;
    if range.store.scheduler.check(range.id).is_err() || !answers_each_once(&answers, txns) {
        return None;
    }
    // The transaction may have committed, with resolutions that this replica has yet to apply.
    // After the barrier they are in the queue, ahead of the `AbortTxn`.
    if answers.iter().any(is_ambiguous) {
        pusher.barrier(&range.span).ok()?;
    }
    let ops: Vec<_> = answers.iter().map(change_for).collect();
    range.send(Entry::Learned(ops.into_iter())).ok()?;
    answers.retain_mut(|answer| clip_intents(answer, &range.span));
    if !answers.is_empty() {
        pusher.resolve(&answers).ok()?;
    }
    Some(())
}

fn answers_each_once(answers: &[PushAnswer], txns: &[Intent]) -> bool {
    let mut asked: Vec<_> = txns.iter().map(|intent| intent.txn.id).collect();
    let mut answered: Vec<_> = answers.iter().map(|answer| answer.txn).collect();
    asked.sort_unstable();
    answered.sort_unstable();
    asked == answered
}

fn is_ambiguous(answer: &PushAnswer) -> bool {
    matches!(answer.status, TxnStatus::Aborted { ambiguous, .. } if ambiguous)
}

fn change_for(answer: &PushAnswer) -> Change {
    let txn = answer.txn;
    match answer.status {
        // A committed transaction stays in the table until its values have been emitted.
        TxnStatus::Pending { timestamp } | TxnStatus::Committed { timestamp, .. } => {
            Change::UpdateIntent(txn, timestamp)
        }
        TxnStatus::Aborted { .. } => Change::AbortTxn(txn),
    }
}

/// Clips the intents of a finished transaction, or every range would resolve all of them. Returns
/// whether any are left.
fn clip_intents(answer: &mut PushAnswer, range: &Span) -> bool {
    match &mut answer.status {
        TxnStatus::Pending { .. } => false,
        TxnStatus::Committed { intents, .. } | TxnStatus::Aborted { intents, .. } => {
            *intents = intents
                .iter()
                .filter_map(|it| it.intersect(range))
                .collect();
            !intents.is_empty()
        }
    }
}
