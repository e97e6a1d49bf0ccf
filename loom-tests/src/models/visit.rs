//! A broadcast's run without a turn, against another worker that gains the turn.

use std::sync::Arc;

use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::harness::*;
use crate::parts::Slots;
use crate::scheduler::broadcast::{Entry, Sweep, Visits};
use crate::scheduler::table::{Claim, Post, Runnable, SlotRef};
use crate::scheduler::{Context, Events, ProcessorOptions};

const A: Events = Events::USER_0;
const B: Events = Events::USER_1;
const LEFT: Events = Events::USER_2;

/// The owner visits the middle one of three processors, whose first run returns `unfinished`,
/// while another worker posts to it, steals it and tries to run it. Gives the flags of each run.
fn visit_against(post: Events, unfinished: Events) -> Vec<u32> {
    limit_stale_reads(1);
    let (handle, [mut owner, mut thief]) = scheduler();
    let home = ProcessorOptions::new().shard(0);
    let (log, state, pause) = (
        Log::new(),
        loom::cell::Cell::new(unfinished),
        AtomicU32::new(0),
    );
    let runs = log.clone();
    let visited = move |events: Events, _: &mut Context<'_>| {
        runs.push(events.bits());
        // A place for loom to switch threads inside the run.
        pause.fetch_add(1, Relaxed);
        state.take()
    };
    handle.register_with(home.clone(), recorder().0).unwrap();
    let id = handle.register_with(home.clone(), visited).unwrap();
    // A reservation, so that the thief finds nothing to run there.
    let last = handle.reserve(home).unwrap();
    handle.broadcast(A);
    // The first slot is claimed the general way, and the thief passes over its own empty shard.
    owner.simulate(&handle);
    thief.simulate(&handle);

    let other = handle.clone();
    let visitor = spawn(move || {
        // To the end of the sweep, so that no later round finds a turn that this one left behind.
        (0..3).for_each(|_| _ = owner.simulate(&other));
        owner
    });
    handle.schedule(id, post).unwrap();
    (0..2).for_each(|_| _ = thief.simulate(&handle));
    let mut owner = visitor.join().unwrap();
    loom::skip_branch();
    drain(&handle, &mut owner);

    let runs = log.entries();
    drop(last);
    finish(&handle, owner);
    runs
}

fn outcomes(runs: &[&[Events]]) -> Vec<Vec<u32>> {
    runs.iter()
        .map(|runs| runs.iter().map(Events::bits).collect())
        .collect()
}

#[test]
fn a_post_neither_overlaps_a_visit_nor_is_lost() {
    explore(2, &outcomes(&[&[A, B], &[A | B]]), || {
        visit_against(B, Events::empty())
    });
}

#[test]
fn a_stop_carries_what_a_visit_left() {
    let stopped = Events::STOPPED;
    let expected = outcomes(&[&[A, LEFT, stopped], &[A, LEFT | stopped], &[A | stopped]]);
    explore(2, &expected, move || visit_against(stopped, LEFT));
}

/// Who has the turn in the end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Ran,
    Kept,
    LeftToTheVisitor,
}

/// The protocol on its own: a round of `length` visits, against a turn for the first of them.
fn round_against(length: usize, gain: fn(SlotRef<'_>) -> Option<Runnable<'_>>) {
    let turns = [Turn::Ran, Turn::Kept, Turn::LeftToTheVisitor];
    explore(3, &turns, move || {
        let (visits, mut key) = Visits::new();
        let shared = Arc::new((Slots::new(1), Sweep::new(0), visits, Witness::new()));
        let (slots, sweep, visits, processor) = &*shared;
        // No round begins at the start of a chain, so this one has the second block.
        let index = [(); 5].map(|()| slots.idle(0))[3].index;
        slots.epochs.publish(A);
        sweep.advance(&slots.epochs, &slots.table, 3);

        let other = Arc::clone(&shared);
        let visitor = spawn(move || {
            let (slots, sweep, visits, processor) = &*other;
            let round = visits.start_round(&mut key, sweep, &slots.table, &slots.epochs, (0, 1));
            let mut round = round.unwrap();
            for _ in 0..length {
                let Some(visit) = round.next(|_| false) else {
                    break;
                };
                if visit.slot().index() == index {
                    processor.touch();
                }
                visit.end();
            }
            round.end().map(|mut left| left.carry(B))
        });
        let mut runnable = gain(slots.table.slot(index).unwrap()).unwrap();
        runnable.carry(B);
        let turn = match Visits::enter(runnable, &slots.table, &slots.epochs, |_| visits) {
            Entry::Granted(mut running) => {
                processor.touch();
                let (taken, _) = running.take();
                running.access.set_seen_epoch(1);
                assert!(running.end().finish(taken).is_none());
                Turn::Ran
            }
            Entry::Deferred(Some(_)) => Turn::Kept,
            Entry::Deferred(None) => Turn::LeftToTheVisitor,
        };
        let left = visitor.join().unwrap();
        assert_eq!(left, (turn == Turn::LeftToTheVisitor).then_some(B));
        turn
    });
}

#[test]
fn a_turn_waits_for_the_end_of_a_round() {
    round_against(1, |slot| slot.claim_idle(1));
}

#[test]
fn a_turn_waits_for_the_round_to_move_on() {
    round_against(2, |slot| match slot.post(1, Post::events(B)) {
        Claim::Won { runnable, .. } => Some(runnable),
        _ => None,
    });
}
