//! Pushing old transactions.

use std::time::Duration;

use turnwheel::kv::{Intent, Isolation, Op, PushAnswer, Span, TxnMeta, TxnStatus};
use turnwheel::rangefeed::Hub;

use crate::support::*;

/// So long that only the tests tick.
const PUSH_INTERVAL: Duration = Duration::from_secs(3600);

/// Transaction 1 has an intent at 10, and 50 is closed. The clock reads 100.
fn held_back(pool: Pool) -> (Rig, Reader) {
    let mut rig = Rig::new(pool, Hub::builder().push_interval(PUSH_INTERVAL));
    let mut reader = rig.subscribe(whole());
    rig.run([write_intent(1, 10)]);
    rig.close(50);
    assert_eq!(reader.take(), ["checkpoint 9"]);
    rig.set_clock(100);
    (rig, reader)
}

fn answer(id: u128, status: TxnStatus) -> PushAnswer {
    let txn = txn(id);
    PushAnswer { txn, status }
}

fn pending(wall: u64) -> TxnStatus {
    TxnStatus::Pending {
        timestamp: ts(wall),
    }
}

fn committed(wall: u64, intents: &[Span]) -> TxnStatus {
    TxnStatus::Committed {
        timestamp: ts(wall),
        intents: intents.to_vec(),
    }
}

fn aborted(ambiguous: bool, intents: &[Span]) -> TxnStatus {
    let intents = intents.to_vec();
    TxnStatus::Aborted { intents, ambiguous }
}

fn push_of_first() -> Call {
    Call::Push(vec![intent(1, ts(10))], ts(100))
}

/// Ticks once, and returns the calls that the pusher got.
fn push(rig: &Rig, answers: impl Into<Vec<PushAnswer>>) -> Vec<Call> {
    rig.pusher.script().answers = answers.into();
    rig.tick();
    rig.pool.run_until_idle();
    rig.pusher.take_calls()
}

#[test]
fn only_entries_strictly_older_than_the_push_age_are_pushed() {
    let mut rig = Rig::stepped();
    rig.run([
        write_intent(1, 89),
        write_intent(2, 90),
        write_intent(3, 95),
    ]);
    rig.set_clock(89 + Rig::PUSH_AGE);
    assert_eq!(push(&rig, []), []);
    rig.set_clock(90 + Rig::PUSH_AGE);
    let calls = push(&rig, [answer(1, pending(100))]);
    assert_eq!(calls, [Call::Push(vec![intent(1, ts(89))], ts(100))]);
}

#[test]
fn a_push_carries_the_first_intents_metadata_and_the_highest_timestamp() {
    let mut rig = Rig::stepped();
    let txn = TxnMeta::new(txn(1), "first", ts(3)).with_isolation(Isolation::Snapshot);
    let at = |wall| Intent {
        txn: txn.clone(),
        timestamp: ts(wall),
    };
    rig.run([
        Op::WriteIntent(at(5)),
        write_intent(1, 8),
        write_intent(1, 6),
    ]);
    rig.set_clock(100);
    assert_eq!(
        push(&rig, [answer(1, pending(8))]),
        [Call::Push(vec![at(8)], ts(100))]
    );
}

#[test]
fn nothing_is_pushed_before_the_intent_scan_ends() {
    let mut rig = Rig::scanning(Pool::stepped(1), Hub::builder());
    rig.run([write_intent(1, 10)]);
    rig.set_clock(100);
    rig.tick();
    let pages = rig.scan.calls();
    rig.pool.until(|| rig.scan.calls() > pages + 20);
    assert_eq!(rig.pusher.take_calls(), []);
    rig.init();
    assert_eq!(push(&rig, [answer(1, pending(100))]), [push_of_first()]);
}

#[test]
fn the_hubs_timer_ticks_the_processor() {
    let (rig, mut reader) = held_back(Pool::stepped(1));
    rig.pusher.script().answers = vec![answer(1, pending(100))];
    rig.pool.advance(PUSH_INTERVAL - Duration::from_secs(1));
    rig.pool.run_until_idle();
    assert_eq!(reader.take(), NOTHING);
    rig.pool.advance(Duration::from_secs(2));
    rig.pool.run_until_idle();
    assert_eq!(reader.take(), ["checkpoint 50"]);
}

#[test]
fn a_pending_transaction_moves_only_as_far_as_the_answer_says() {
    let (rig, mut reader) = held_back(Pool::stepped(1));
    assert_eq!(push(&rig, [answer(1, pending(10))]), [push_of_first()]);
    assert_eq!(reader.take(), NOTHING);
    assert_eq!(push(&rig, [answer(1, pending(30))]), [push_of_first()]);
    assert_eq!(reader.take(), ["checkpoint 29"]);
}

#[test]
fn a_committed_transaction_stays_until_its_clipped_intents_resolve() {
    let (mut rig, mut reader) = held_back(Pool::stepped(1));
    let everywhere = [span("0", "1"), span("A", "c"), span("x", "~")];
    let clipped = answer(1, committed(20, &[span("a", "c"), span("x", "z")]));
    let calls = push(&rig, [answer(1, committed(20, &everywhere))]);
    assert_eq!(calls, [push_of_first(), Call::Resolve(vec![clipped])]);
    assert_eq!(reader.take(), ["checkpoint 19"]);
    rig.run([commit_intent(1, "b", ts(20))]);
    assert_eq!(reader.take(), ["b@20=v", "checkpoint 50"]);
}

#[test]
fn a_certain_abort_needs_no_barrier() {
    let (rig, mut reader) = held_back(Pool::stepped(1));
    let abort = answer(1, aborted(false, &[span("b", "c")]));
    assert_eq!(
        push(&rig, [abort.clone()]),
        [push_of_first(), Call::Resolve(vec![abort])]
    );
    assert_eq!(reader.take(), ["checkpoint 50"]);
}

#[test]
fn answers_come_in_any_order_and_one_barrier_precedes_the_resolution() {
    let (mut rig, mut reader) = held_back(Pool::stepped(1));
    rig.run([write_intent(2, 60), write_intent(3, 61)]);
    let commit = answer(2, committed(70, &[span("b", "c")]));
    let answers = [
        answer(3, aborted(true, &[])),
        commit.clone(),
        answer(1, aborted(true, &[])),
    ];
    let calls = push(&rig, answers);
    assert_eq!(
        calls[1..],
        [Call::Barrier(whole()), Call::Resolve(vec![commit])]
    );
    rig.close(80);
    assert_eq!(reader.take().last().unwrap(), "checkpoint 69");
}

#[test]
fn a_failed_push_or_barrier_changes_nothing_and_is_retried() {
    let push_fails: fn(&Call) -> bool = |call| matches!(call, Call::Push(..));
    let barrier_fails: fn(&Call) -> bool = |call| matches!(call, Call::Barrier(_));
    for (failing, calls) in [(push_fails, 1), (barrier_fails, 2)] {
        let (rig, mut reader) = held_back(Pool::stepped(1));
        let answers = [answer(1, aborted(true, &[span("b", "c")]))];
        rig.pusher.script().failing = Some(failing);
        assert_eq!(push(&rig, answers.clone()).len(), calls);
        assert_eq!(reader.take(), NOTHING);
        rig.pusher.script().failing = None;
        assert_eq!(push(&rig, answers).len(), 3);
        assert_eq!(reader.take(), ["checkpoint 50"]);
    }
}

#[test]
fn a_failed_resolution_keeps_the_answers_and_is_retried() {
    let (rig, mut reader) = held_back(Pool::stepped(1));
    rig.pusher.script().failing = Some(|call| matches!(call, Call::Resolve(_)));
    let answers = [answer(1, committed(20, &[span("b", "c")]))];
    assert_eq!(push(&rig, answers.clone()).len(), 2);
    assert_eq!(reader.take(), ["checkpoint 19"]);
    assert_eq!(push(&rig, answers).len(), 2);
}

#[test]
fn answers_that_do_not_match_the_question_are_dropped() {
    let abort = |id| answer(id, aborted(false, &[]));
    for answers in [
        vec![abort(1)],
        vec![abort(1), abort(1)],
        vec![abort(1), abort(3)],
    ] {
        let (mut rig, mut reader) = held_back(Pool::stepped(1));
        rig.run([write_intent(2, 60), write_intent(3, 95)]);
        assert_eq!(push(&rig, answers).len(), 1);
        assert_eq!(reader.take(), NOTHING);
        assert_eq!(rig.status().unwrap().transactions, 3);
        push(&rig, [abort(2), abort(1)]);
        assert_eq!(reader.take(), ["checkpoint 50"]);
    }
}

#[test]
fn a_transaction_that_writes_after_its_abort_is_pushed_out_again() {
    let (mut rig, mut reader) = held_back(Pool::stepped(1));
    push(&rig, [answer(1, aborted(false, &[]))]);
    rig.run([write_intent(1, 60)]);
    rig.close(70);
    assert_eq!(reader.take().last().unwrap(), "checkpoint 59");
    push(&rig, [answer(1, aborted(false, &[]))]);
    assert_eq!(reader.take(), ["checkpoint 70"]);
}

#[test]
fn a_stuck_push_holds_up_no_worker_and_is_not_doubled() {
    on_threads(|pool| {
        let (mut rig, mut reader) = held_back(pool);
        let pusher = rig.pusher.clone();
        let mut script = pusher.script();
        script.answers = vec![answer(1, pending(100))];
        rig.tick();
        rig.pool.until(|| pusher.entered() > 0);
        for wall in 60..70 {
            rig.tick();
            rig.put("k", wall);
            rig.sync();
            assert_eq!(reader.take(), [format!("k@{wall}=v")]);
        }
        assert_eq!(pusher.entered(), 1);
        drop(script);
        rig.converge(&mut reader, 80);
    });
}
