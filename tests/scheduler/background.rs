//! Background groups give way, and still never starve.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use turnwheel::{Context, Events, Group, GroupOptions, Handle, ProcessorOptions};

use crate::support::*;
use crate::tenants::*;

fn background(handle: &Handle, shares: u32) -> Group {
    let options = GroupOptions::new().background(true).shares(shares);
    handle.create_group(options).unwrap()
}

/// Starts a processor that works for as long as it has budget, and logs the pieces of each run.
fn compactor(handle: &Handle, options: ProcessorOptions) -> Log<usize> {
    let (sender, pieces) = log();
    let processor = move |_: Events, cx: &mut Context<'_>| {
        _ = sender.send((0..).take_while(|_| cx.has_budget()).count());
        A
    };
    let id = handle.register_with(options, processor).unwrap();
    handle.schedule(id, A).unwrap();
    pieces
}

#[test]
fn alone_it_has_whole_slices() {
    let (mut stepper, handle) = stepped(pool(1));
    let pieces = compactor(&handle, member(&background(&handle, 1)));
    assert!(!stepper.run_until_idle(3));
    assert_eq!(pieces.so_far(), [1000; 3]);
}

#[test]
fn its_budget_ends_as_soon_as_other_work_waits_by_any_route() {
    for priority in [false, true] {
        for (name, route) in ROUTES {
            let (mut stepper, handle) = stepped(pool(1));
            let (id, runs) = probe_with(&handle, ProcessorOptions::new().priority(priority));
            let (sender, answers) = log();
            let asker = on_event(&handle, member(&background(&handle, 100)), move |cx| {
                let before = cx.has_budget();
                route(cx.handle(), id);
                sender.send((before, cx.has_budget())).unwrap();
            });
            handle.schedule(asker, A).unwrap();
            while runs.so_far().is_empty() {
                assert!(stepper.step());
            }
            assert_eq!(answers.next(), (true, false), "{name}");
        }
    }
}

#[test]
fn it_does_not_give_way_to_other_background_work_and_others_keep_their_budget() {
    let (mut stepper, handle) = stepped(pool(1));
    let (waiting, _) = probe_with(&handle, member(&background(&handle, 100)));
    let (sender, answers) = log();
    let group = background(&handle, 100);
    for options in [
        member(&group),
        member(&group).priority(true),
        ProcessorOptions::new(),
    ] {
        let sender = sender.clone();
        let asker = on_event(&handle, options, move |cx| {
            cx.handle().schedule(waiting, A).unwrap();
            sender.send(cx.has_budget()).unwrap();
        });
        handle.schedule(asker, A).unwrap();
        settle(&mut stepper);
    }
    assert_eq!(answers.so_far(), [true; 3]);
}

#[test]
fn under_a_full_load_it_gets_a_hundredth_in_turns_with_budget() {
    for (workers, priority) in [(1, false), (3, false), (1, true)] {
        let (mut stepper, handle) = stepped(pool(workers));
        let groups = [background(&handle, 10_000), with_shares(&handle, 1)];
        (0..30).for_each(|_| _ = hog(&handle, member(&groups[1]).priority(priority), 5));
        let logs: Vec<_> = (0..6)
            .map(|_| compactor(&handle, member(&groups[0])))
            .collect();
        let part = parts(&mut stepper, &groups, 100 * MS)[0];
        assert!((0.007..0.013).contains(&part), "{part} on {workers}");
        for pieces in logs.iter().map(Log::so_far) {
            assert!(!pieces.is_empty() && pieces.iter().all(|pieces| (5..20).contains(pieces)));
        }
    }
}

#[test]
fn it_saves_up_no_turns_while_it_has_no_work() {
    let (mut stepper, handle) = stepped(pool(1));
    let groups = [background(&handle, 100), with_shares(&handle, 100)];
    handle
        .stop(probe_with(&handle, member(&groups[0])).0)
        .unwrap();
    settle(&mut stepper);
    let heartbeats = hog(&handle, ProcessorOptions::new().priority(true), 1000);
    assert!(!stepper.run_until_idle(500));
    handle.stop(heartbeats).unwrap();
    settle(&mut stepper);

    let _pieces = compactor(&handle, member(&groups[0]));
    hog(&handle, member(&groups[1]), 5);
    assert_parts(&mut stepper, &groups, &[0.01, 0.99]);
}

#[test]
fn a_worker_takes_foreground_work_from_another_shard_before_its_own_background_work() {
    let (mut stepper, handle) = stepped(pool(2));
    let groups = [background(&handle, 100), with_shares(&handle, 100)];
    (0..10).for_each(|_| _ = hog(&handle, member(&groups[0]).shard(0), 5));
    (0..10).for_each(|_| _ = hog(&handle, member(&groups[1]).shard(1), 5));
    assert_parts(&mut stepper, &groups, &[0.01, 0.99]);
}

#[test]
fn background_groups_share_the_spare_time_by_their_shares() {
    let (mut stepper, handle) = stepped(pool(2));
    let groups = [background(&handle, 100), background(&handle, 300)];
    for group in &groups {
        (0..8).for_each(|_| _ = hog(&handle, member(group), 20));
    }
    assert_parts(&mut stepper, &groups, &[0.25, 0.75]);
}

#[test]
fn on_real_threads_an_endless_slice_ends_when_work_comes() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(1).time_slice(HOUR));
        let (started, pieces) = (Counter::default(), Arc::<AtomicUsize>::default());
        let (inside, counted) = (started.clone(), Arc::clone(&pieces));
        let id = on_event(&handle, member(&background(&handle, 100)), move |cx| {
            inside.add(1);
            while cx.has_budget() {
                counted.fetch_add(1, SeqCst);
            }
        });
        let (other, runs) = probe(&handle);
        handle.schedule(id, A).unwrap();
        eventually(|| pieces.load(SeqCst) > 1000);
        handle.schedule(other, B).unwrap();
        assert_eq!((runs.next(), started.get()), (B, 1));
    });
}
