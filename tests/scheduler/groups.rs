//! Groups: their handles, limits and shares. Step mode makes time exact: a run costs 1 µs, and so
//! does each call of `has_budget`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use turnwheel::{Context, Error, Events, Group, GroupOptions, Handle, ProcessorOptions};

use crate::support::*;
use crate::tenants::*;

#[test]
fn shares_must_be_in_range() {
    let (_stepper, handle) = stepped(pool(1));
    let group = handle.create_group(GroupOptions::new().name("a")).unwrap();
    for shares in [0, 10_001, u32::MAX] {
        let made = handle.create_group(GroupOptions::new().shares(shares));
        assert_eq!(made.err(), Some(Error::InvalidShares));
        assert_eq!(group.set_shares(shares), Err(Error::InvalidShares));
    }
    assert_eq!((group.name(), group.shares()), (Some("a"), 100));
    for shares in [1, 10_000] {
        group.clone().set_shares(shares).unwrap();
        assert_eq!(group.shares(), shares);
    }
}

#[test]
fn a_group_of_another_scheduler_is_refused() {
    let (mut stepper, handle) = stepped(pool(1).max_processors(1));
    let (_other, other) = stepped(pool(1));
    for foreign in [with_shares(&other, 100), other.default_group()] {
        let refused = handle.register_with(member(&foreign), Probe::new().0);
        assert_eq!(refused, Err(Error::ForeignGroup));
        let (id, _) = probe(&handle);
        assert_eq!(handle.set_group(id, &foreign), Err(Error::ForeignGroup));
        handle.stop(id).unwrap();
        assert_eq!(
            handle.set_group(id, &handle.default_group()),
            Err(Error::Gone)
        );
        settle(&mut stepper);
    }
    drop(stepper);
    let late = handle.create_group(GroupOptions::new());
    assert_eq!(late.err(), Some(Error::ShuttingDown));
}

#[test]
fn a_group_ends_with_its_last_handle_and_member() {
    let (mut stepper, handle) = stepped(pool(2));
    let make = |number: usize| handle.create_group(GroupOptions::new().background(number % 2 == 1));
    let mut groups: Vec<_> = (0..4096).map(|number| make(number).unwrap()).collect();
    for round in 0..10_000 {
        let (id, runs) = probe_with(&handle, member(&groups.swap_remove(round % 4096)));
        assert_eq!(make(0).err(), Some(Error::TooManyGroups));
        handle.stop(id).unwrap();
        settle(&mut stepper);
        assert_eq!(runs.so_far(), [STOPPED]);
        groups.push(make(round / 5000).unwrap());
        assert_eq!(groups[4095].cpu_time(), Duration::ZERO);
    }
}

#[test]
fn a_slots_next_occupant_inherits_no_group() {
    let (mut stepper, handle) = stepped(pool(1));
    let group = with_shares(&handle, 100);
    handle.stop(probe_with(&handle, member(&group)).0).unwrap();
    settle(&mut stepper);
    handle.schedule(probe(&handle).0, A).unwrap();
    settle(&mut stepper);
    let times = [group.cpu_time(), handle.default_group().cpu_time()];
    assert_eq!(times, [Duration::from_micros(1); 2]);
    assert_eq!(handle.now(), Duration::ZERO);
}

#[test]
fn time_follows_shares_and_not_numbers_or_run_lengths() {
    for workers in [1, 2, 5] {
        let (mut stepper, handle) = stepped(pool(workers));
        let groups = [100, 200, 500].map(|shares| with_shares(&handle, shares));
        for (group, (count, cost)) in groups.iter().zip([(2000, 50), (10, 1), (40, 7)]) {
            (0..count).for_each(|_| _ = hog(&handle, member(group), cost));
        }
        assert_parts(&mut stepper, &groups, &[0.125, 0.25, 0.625]);
    }
}

#[test]
fn shares_hold_for_a_group_that_lives_on_one_shard() {
    let (mut stepper, handle) = stepped(pool(4));
    let groups = [100, 700].map(|shares| with_shares(&handle, shares));
    (0..100).for_each(|_| _ = hog(&handle, member(&groups[0]), 3));
    (0..100).for_each(|_| _ = hog(&handle, member(&groups[1]).shard(0), 3));
    assert_parts(&mut stepper, &groups, &[0.125, 0.875]);
}

#[test]
fn a_few_processors_keep_their_share_beside_long_runs() {
    for goes_home in [false, true] {
        let (mut stepper, handle) = stepped(pool(2));
        let groups = [1, 10_000].map(|shares| with_shares(&handle, shares));
        (0..50).for_each(|_| _ = hog(&handle, member(&groups[0]), 200));
        for _ in 0..4 {
            let options = member(&groups[1]).shard(0);
            match goes_home {
                true => pair(&handle, options, 10),
                false => _ = hog(&handle, options, 10),
            }
        }
        assert_parts(&mut stepper, &groups, &[0.0, 1.0]);
    }
}

#[test]
fn a_run_that_no_one_waited_for_leaves_no_debt() {
    for workers in [1, 3] {
        let (mut stepper, handle) = stepped(pool(workers));
        let groups = [100, 100].map(|shares| with_shares(&handle, shares));
        let long = on_event(&handle, member(&groups[0]), |cx| spend(cx, 30_000));
        handle.schedule(long, A).unwrap();
        settle(&mut stepper);
        for group in groups.iter().rev() {
            (0..6).for_each(|_| _ = hog(&handle, member(group), 10));
            assert!(!stepper.run_until_idle(20));
        }
        assert_parts(&mut stepper, &groups, &[0.5, 0.5]);
    }
}

/// Makes a group, and a member whose only run costs this much.
fn short_lived(handle: &Handle, micros: u32, ended: &Counter) {
    let (options, ended) = (member(&with_shares(handle, 100)), ended.clone());
    let last_run = move |_: Events, cx: &mut Context<'_>| {
        spend(cx, micros);
        ended.add(1);
        DONE
    };
    (handle.stop(handle.register_with(options, last_run).unwrap())).unwrap();
}

#[test]
fn groups_that_come_and_go_inherit_no_debt_and_starve_no_one() {
    let (mut stepper, handle) = stepped(pool(1));
    let (old, ended) = (with_shares(&handle, 100), Counter::default());
    hog(&handle, member(&old), 10);
    for round in 0..1000 {
        short_lived(&handle, if round == 0 { 30_000 } else { 10 }, &ended);
        let has_run = (0..10).any(|_| stepper.step() && ended.get() > round);
        assert!(has_run, "group {round} had to wait");
    }
    assert!(old.cpu_time() >= Duration::from_micros(100));
}

#[test]
fn a_broadcast_does_not_wait_for_the_end_of_a_stretch() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(1));
        let (group, (sender, waits)) = (with_shares(&handle, 100), log());
        let runs = Arc::<AtomicUsize>::default();
        let counted = Arc::clone(&runs);
        on_event(&handle, member(&group), move |_| {
            _ = sender.send(counted.load(SeqCst) % 1000);
        });
        let hot = move |events: Events, cx: &mut Context<'_>| {
            if runs.fetch_add(1, SeqCst) % 1000 == 999 {
                cx.handle().broadcast(B);
            }
            events
        };
        let hot = handle.register_with(member(&group), hot).unwrap();
        handle.schedule(hot, A).unwrap();
        // Sweeps get half of the time, so one that the OS has held back puts off the next.
        let late = (0..100).filter(|_| waits.next() > 2 * 2 + 64).count();
        assert!(late <= 10, "{late} broadcasts waited");
    });
}

#[test]
fn the_default_group_has_shares_like_any_other() {
    let (mut stepper, handle) = stepped(pool(1));
    hog(&handle, ProcessorOptions::new(), 1);
    assert!(!stepper.run_until_idle(50_000));
    let groups = [handle.default_group(), with_shares(&handle, 300)];
    hog(&handle, member(&groups[1]), 1);
    assert_parts(&mut stepper, &groups, &[0.25, 0.75]);
    groups[0].set_shares(2700).unwrap();
    assert_parts(&mut stepper, &groups, &[0.9, 0.1]);
}

#[test]
fn a_group_that_was_given_one_share_recovers_as_soon_as_it_gets_more() {
    let (mut stepper, handle) = stepped(pool(1));
    let groups = [1, 10_000].map(|shares| with_shares(&handle, shares));
    groups
        .iter()
        .for_each(|group| _ = hog(&handle, member(group), 100));
    assert!(!stepper.run_until_idle(100));
    groups[0].set_shares(10_000).unwrap();
    assert_parts(&mut stepper, &groups, &[0.5, 0.5]);
}

#[test]
fn an_idle_group_saves_up_no_credit_and_leaves_its_time_to_the_others() {
    let (mut stepper, handle) = stepped(pool(1));
    let groups = [100, 100].map(|shares| with_shares(&handle, shares));
    let [busy, idle] = [(); 2].map(|()| Arc::<AtomicUsize>::default());
    always_ready(&handle, member(&groups[0]), &busy);
    assert_parts(&mut stepper, &groups, &[1.0, 0.0]);
    let before = busy.load(SeqCst);
    always_ready(&handle, member(&groups[1]), &idle);
    assert!(!stepper.run_until_idle(100));
    assert!((48..=52).contains(&(busy.load(SeqCst) - before)));
}

#[test]
fn a_quiet_group_waits_for_one_run_of_a_flood_by_every_route() {
    let (mut stepper, handle) = stepped(pool(1));
    let (flood, quiet) = (with_shares(&handle, 100), with_shares(&handle, 100));
    (0..2500).for_each(|_| _ = hog(&handle, member(&flood), 200));
    let (id, runs) = probe_with(&handle, member(&quiet));
    for (name, route) in ROUTES {
        assert!(!stepper.run_until_idle(10));
        route(&handle, id);
        let before = flood.cpu_time();
        while runs.so_far().is_empty() {
            assert!(stepper.step());
        }
        let wait = flood.cpu_time() - before;
        assert!(wait <= Duration::from_micros(400), "{name}: {wait:?}");
    }
}

#[test]
fn a_move_holds_from_the_next_run_on_also_from_inside_a_run() {
    let (mut stepper, handle) = stepped(pool(1));
    let groups = [100, 100, 100].map(|shares| with_shares(&handle, shares));
    let last = groups[2].clone();
    let mover = move |_: Events, cx: &mut Context<'_>| {
        _ = cx.handle().set_group(cx.id(), &last);
        A
    };
    let id = handle.register_with(member(&groups[0]), mover).unwrap();
    handle.schedule(id, A).unwrap();
    handle.set_group(id, &groups[1]).unwrap();
    assert!(!stepper.run_until_idle(10));
    let micros = groups.each_ref().map(|group| group.cpu_time().as_micros());
    assert_eq!(micros, [0, 1, 9]);
}

#[test]
fn a_waiting_processor_that_is_moved_runs_in_its_new_group() {
    let (mut stepper, handle) = stepped(pool(1));
    let groups = [100, 100].map(|shares| with_shares(&handle, shares));
    let id = hog(&handle, member(&groups[0]), 1);
    assert!(stepper.step());
    handle.set_group(id, &groups[1]).unwrap();
    assert_parts(&mut stepper, &groups, &[0.0, 1.0]);
    assert_eq!(groups[0].cpu_time(), Duration::from_micros(1));
}

#[test]
fn grouped_work_is_taken_from_blocked_workers_by_a_busy_one() {
    each_pool(|handle| {
        let background = handle.create_group(GroupOptions::new().background(true));
        let groups = [
            with_shares(handle, 1),
            background.unwrap(),
            handle.default_group(),
        ];
        let (runs, hot) = (Counter::default(), Arc::default());
        let register = |number: usize| {
            let options = member(&groups[number % 3]).shard(number / 3);
            always_ready(handle, options.clone(), &hot);
            counting(handle, options, &runs)
        };
        let ids: Vec<_> = (0..3 * handle.workers()).map(register).collect();
        let _blocked = block_workers(handle, handle.workers() - 1);
        handle.schedule_many(&ids, A);
        runs.wait_for(ids.len());
        handle.broadcast(B);
        runs.wait_for(2 * ids.len());
    });
}

#[test]
fn a_barrier_opens_across_groups() {
    each_pool(|handle| {
        let arrived = Counter::default();
        let workers = handle.workers();
        let register = |number: usize| {
            let options = GroupOptions::new().background(number % 2 == 1);
            let (group, arrived) = (handle.create_group(options).unwrap(), arrived.clone());
            on_event(handle, member(&group).shard(0), move |_| {
                arrived.add(1);
                arrived.wait_for(workers);
            })
        };
        handle.schedule_many(&Vec::from_iter((0..workers).map(register)), A);
        arrived.wait_for(workers);
    });
}

#[test]
fn cpu_time_counts_real_runs() {
    each_pool(|handle| {
        let (group, idle): (Group, Group) = (with_shares(handle, 100), with_shares(handle, 100));
        let id = on_event(handle, member(&group), |_| busy_for(5 * MS));
        handle.schedule(id, A).unwrap();
        eventually(|| group.cpu_time() >= 4 * MS);
        assert_eq!(idle.cpu_time(), Duration::ZERO);
    });
}
