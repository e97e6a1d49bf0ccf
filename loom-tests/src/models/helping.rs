//! A worker that never runs out of work of its own, and so never steals, helps another.

use crate::harness::*;
use crate::scheduler::{Context, Events, GroupOptions, Handle, ProcessorId, ProcessorOptions};

const A: Events = Events::USER_0;
const BUSY: Events = Events::USER_1;
/// On the stopwatch: time for a look at the other shards, and for a background turn.
const MICROSECONDS_PER_RUN: u64 = 1_000;
/// The helper must have done all of the other's work within this many steps more.
const STEPS_TO_RESCUE: usize = 16;

/// The owner of two ready processors takes one step, against the helper's first few, and is then
/// stuck for good. Each must run once, whoever gets it.
fn help(steps: usize, group: Option<GroupOptions>, wake: fn(&Handle, [ProcessorId; 2])) {
    explore_including(1, true, move || {
        limit_stale_reads(1);
        let (handle, [mut owner, mut helper]) = scheduler();
        let mut home = ProcessorOptions::new().shard(0);
        if let Some(group) = group.clone() {
            home = home.group(&handle.create_group(group).unwrap());
        }
        let [(first, first_log), (second, second_log)] = [(); 2].map(|()| {
            let (processor, log) = recorder();
            (handle.register_with(home.clone(), processor).unwrap(), log)
        });
        wake(&handle, [first, second]);
        let busy = |_: Events, cx: &mut Context<'_>| {
            let stopwatch = &cx.handle().shared().stopwatch;
            stopwatch.after_work(MICROSECONDS_PER_RUN);
            BUSY
        };
        let busy = handle.register_with(ProcessorOptions::new().shard(1), busy);
        handle.schedule(busy.unwrap(), BUSY).unwrap();

        let other = handle.clone();
        let owner = spawn(move || _ = owner.simulate(&other));
        (0..steps).for_each(|_| assert!(helper.simulate(&handle)));
        owner.join().unwrap();
        loom::skip_branch();
        let runs = || [first_log.entries(), second_log.entries()];
        let is_rescued = (0..STEPS_TO_RESCUE)
            .any(|_| helper.simulate(&handle) && runs().iter().all(|runs| !runs.is_empty()));

        assert!(is_rescued && runs() == [[A], [A]], "{:?}", runs());
        let owner_ran = handle.shared().statuses[0].runs.get() > 0;
        finish(&handle, helper);
        owner_ran
    });
}

fn post(handle: &Handle, ids: [ProcessorId; 2]) {
    assert_eq!(handle.schedule_many(&ids, A), 2);
}

fn broadcast(handle: &Handle, _: [ProcessorId; 2]) {
    handle.broadcast(A);
}

#[test]
fn with_a_queue() {
    help(3, None, post);
}

#[test]
fn with_a_sweep() {
    help(4, None, broadcast);
}

#[test]
fn with_the_lane_of_a_group() {
    help(3, Some(GroupOptions::new()), post);
}

#[test]
fn with_a_sweep_of_background_work() {
    help(4, Some(GroupOptions::new().background(true)), broadcast);
}
