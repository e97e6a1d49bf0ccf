//! A broadcast's run without a turn, against another worker that gains the turn.

use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::harness::*;
use crate::scheduler::{Context, Events, ProcessorOptions};

const A: Events = Events::USER_0;
const B: Events = Events::USER_1;
const LEFT: Events = Events::USER_2;

/// The owner visits the middle one of three processors, whose first run returns `unfinished`,
/// while another worker posts to it, steals it and tries to run it. Gives the flags of each run.
fn visit_against(post: Events, unfinished: Events) -> Vec<u32> {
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
    explore(3, &outcomes(&[&[A, B], &[A | B]]), || {
        visit_against(B, Events::empty())
    });
}

#[test]
fn a_stop_carries_what_a_visit_left() {
    let stopped = Events::STOPPED;
    let expected = outcomes(&[&[A, LEFT, stopped], &[A, LEFT | stopped], &[A | stopped]]);
    explore(2, &expected, move || visit_against(stopped, LEFT));
}
