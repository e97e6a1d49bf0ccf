//! Moving timers, and timers in great numbers.

use std::time::Duration;

use fastrand::Rng;
use turnwheel::{Error, ProcessorId, Timer};

use crate::support::*;

#[test]
fn a_reset_moves_a_timer_either_way_and_keeps_its_name() {
    let (mut stepper, handle) = stepped(pool(1));
    let (id, runs) = probe(&handle);
    let timer = handle.schedule_after(id, A, MS).unwrap();
    let mut after = |time| {
        stepper.advance(time);
        settle(&mut stepper);
        runs.so_far()
    };
    handle.reset_timer(timer, HOUR).unwrap();
    assert_eq!(after(HOUR / 2), []);
    handle.reset_timer(timer, 2 * MS).unwrap();
    assert_eq!(
        (after(MS), after(MS), after(HOUR)),
        (vec![], vec![A], vec![])
    );
    assert_eq!(handle.reset_timer(timer, MS), Err(Error::TimerEnded));
}

#[test]
fn a_reset_names_why_it_cannot() {
    let (mut stepper, handle) = stepped(pool(1));
    let (_other, other) = stepped(pool(1));
    let [id, survivor] = [(); 2].map(|()| probe(&handle).0);
    let [cancelled, orphan, last] =
        [id, id, survivor].map(|id| handle.schedule_after(id, A, HOUR).unwrap());
    assert_eq!(other.reset_timer(orphan, MS), Err(Error::ForeignId));
    assert!(handle.cancel_timer(cancelled));
    assert_eq!(handle.reset_timer(cancelled, MS), Err(Error::TimerEnded));
    handle.stop(id).unwrap();
    assert_eq!(handle.reset_timer(orphan, MS), Err(Error::Gone));
    settle(&mut stepper);
    assert_eq!(handle.reset_timer(orphan, MS), Err(Error::TimerEnded));
    drop(stepper);
    assert_eq!(handle.reset_timer(last, MS), Err(Error::ShuttingDown));
}

#[test]
fn a_timer_brought_forward_wakes_the_timer_thread() {
    each_pool(|handle| {
        let (id, runs) = probe(handle);
        for _ in 0..20 {
            let timer = handle.schedule_after(id, A, HOUR).unwrap();
            busy_for(MS / 10);
            handle.reset_timer(timer, MS / 10).unwrap();
            assert_eq!(runs.next(), A);
        }
    });
}

#[test]
fn the_limit_is_exact_across_shards() {
    let (_stepper, handle) = stepped(pool(4).max_timers(300));
    let ids: Vec<_> = (0..4)
        .map(|shard| probe_with(&handle, on_shard(shard)).0)
        .collect();
    let fill = |id| std::iter::from_fn(|| handle.schedule_after(id, A, HOUR).ok()).collect();
    for &id in &ids[1..] {
        handle.schedule_after(id, A, HOUR).unwrap();
    }
    for id in ids {
        let timers: Vec<Timer> = fill(id);
        assert_eq!(timers.len(), 297);
        assert!(timers.into_iter().all(|timer| handle.cancel_timer(timer)));
    }
}

/// Against a plain list of deadlines, over times from nanoseconds to years.
#[test]
fn each_timer_fires_exactly_when_it_is_due() {
    seeds::for_each_seed(10, |seed| {
        let mut random = Rng::with_seed(seed);
        let (mut stepper, handle) = stepped(pool(2));
        let (sender, fired) = log();
        let mut pending: Vec<(Timer, ProcessorId, Duration)> = Vec::new();
        let widest = random.u32(18..52);
        for _ in 0..3000 {
            let bits = random.u32(..=widest);
            let time = Duration::from_nanos(random.u64(..1 << bits));
            let (due, which) = (handle.now() + time, random.usize(..pending.len().max(1)));
            match (random.u8(..8), pending.get_mut(which)) {
                (0, Some(_)) => assert!(handle.cancel_timer(pending.swap_remove(which).0)),
                (1, Some(_)) => handle.stop(pending.swap_remove(which).1).unwrap(),
                (2 | 3, Some((timer, _, old))) => {
                    handle.reset_timer(*timer, time).unwrap();
                    *old = due;
                }
                (4, _) => {
                    stepper.advance(time / 16);
                    settle(&mut stepper);
                    let due = pending.extract_if(.., |&mut (_, _, due)| due <= handle.now());
                    let (mut due, mut fired) = (Vec::from_iter(due.map(|it| it.1)), fired.so_far());
                    due.sort();
                    fired.sort();
                    assert_eq!(fired, due);
                }
                _ => {
                    let sender = sender.clone();
                    let id = on_event(&handle, Default::default(), move |cx| {
                        _ = sender.send(cx.id())
                    });
                    pending.push((handle.schedule_after(id, A, time).unwrap(), id, due));
                }
            }
        }
    });
}

#[test]
fn timers_that_fall_due_in_one_advance_are_posted_in_order_of_time() {
    let (mut stepper, handle) = stepped(pool(1));
    let (sender, order) = log();
    for number in (0..1000).map(|number| number * 7 % 1000) {
        let sender = sender.clone();
        let id = on_event(&handle, Default::default(), move |_| {
            _ = sender.send(number)
        });
        handle
            .schedule_after(id, A, MS + number * MS / 100)
            .unwrap();
    }
    stepper.advance(HOUR);
    settle(&mut stepper);
    assert_eq!(order.so_far(), Vec::from_iter(0..1000));
}

#[test]
fn the_many_timers_of_a_gone_processor_end_and_spare_its_slots_next_occupant() {
    const MANY: usize = 20_000;
    let (mut stepper, handle) = stepped(pool(1).max_timers(MANY + 1));
    let (id, runs) = probe(&handle);
    (0..MANY).for_each(|_| _ = handle.schedule_after(id, A, HOUR).unwrap());
    handle.stop(id).unwrap();
    while runs.so_far().is_empty() {
        assert!(stepper.step());
    }
    let (heir, runs) = probe(&handle);
    handle.schedule_after(heir, B, MS).unwrap();
    settle(&mut stepper);
    (0..MANY).for_each(|_| _ = handle.schedule_after(heir, A, 2 * HOUR).unwrap());
    stepper.advance(HOUR);
    settle(&mut stepper);
    assert_eq!(runs.so_far(), [B]);
}

#[test]
fn a_mass_of_timers_that_fall_due_together_all_fire_on_real_threads() {
    watchdog(|| {
        const MANY: usize = 50_000;
        let (_scheduler, handle) = start(pool(2).max_timers(MANY + 1));
        let ((id, _runs), (last, runs)) = (probe(&handle), probe(&handle));
        let due = handle.now() + 100 * MS;
        let set = |id| handle.schedule_after(id, A, due.saturating_sub(handle.now()));
        let timers: Vec<_> = (0..MANY).map(|_| set(id).unwrap()).collect();
        set(last).unwrap();
        assert_eq!(runs.next(), A);
        // The whole limit is free again only when none is left.
        (0..=MANY).for_each(|_| eventually(|| handle.schedule_after(id, A, HOUR).is_ok()));
        assert!(!timers.into_iter().any(|timer| handle.cancel_timer(timer)));
    });
}
