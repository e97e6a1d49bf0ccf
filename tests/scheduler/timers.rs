//! One-shot timers.

use std::sync::Arc;
use std::time::Duration;

use turnwheel::{Error, ProcessorOptions};

use crate::support::*;

#[test]
fn a_timer_fires_once_at_its_time_and_not_before() {
    let (mut stepper, handle) = stepped(pool(1));
    let (id, runs) = probe(&handle);
    stepper.advance(HOUR);
    let timer = handle.schedule_after(id, A, 10 * MS).unwrap();
    handle.schedule_after(id, B, 20 * MS).unwrap();
    let nanosecond = Duration::from_nanos(1);
    for (step, expected) in [
        (10 * MS - nanosecond, vec![]),
        (nanosecond, vec![A]),
        (10 * MS, vec![B]),
        (HOUR, vec![]),
    ] {
        stepper.advance(step);
        settle(&mut stepper);
        assert_eq!(runs.so_far(), expected);
    }
    assert!(!handle.cancel_timer(timer));
}

#[test]
fn cancelling_removes_that_timer_alone_and_only_once() {
    let (mut stepper, handle) = stepped(pool(1));
    let (id, runs) = probe(&handle);
    let cancelled = handle.schedule_after(id, A, MS).unwrap();
    assert!(handle.cancel_timer(cancelled));
    handle.schedule_after(id, B, MS).unwrap();
    assert!(!handle.cancel_timer(cancelled));
    stepper.advance(MS);
    settle(&mut stepper);
    assert_eq!(runs.so_far(), [B]);
}

#[test]
fn the_limit_counts_pending_timers_only() {
    let (mut stepper, handle) = stepped(pool(1).max_timers(2));
    let (id, _) = probe(&handle);
    let set = |delay| handle.schedule_after(id, A, delay);
    let (_soon, late) = (set(MS).unwrap(), set(HOUR).unwrap());
    assert_eq!(set(MS).err(), Some(Error::TooManyTimers));
    handle.cancel_timer(late);
    stepper.advance(MS);
    assert_eq!([(); 3].map(|()| set(MS).is_ok()), [true, true, false]);
}

#[test]
fn the_timers_of_stopped_processors_do_not_use_up_the_limit() {
    let (mut stepper, handle) = stepped(pool(1).max_timers(10));
    for _ in 0..100 {
        let (id, _) = probe(&handle);
        handle.schedule_after(id, A, HOUR).unwrap();
        handle.stop(id).unwrap();
        settle(&mut stepper);
    }
}

#[test]
fn a_near_timer_is_not_held_up_by_far_ones_and_none_is_early() {
    each_pool(|handle| {
        let (sender, times) = log();
        let id = on_event(handle, ProcessorOptions::new(), move |cx| {
            sender.send(cx.handle().now()).unwrap()
        });
        handle.schedule_after(id, A, Duration::MAX).unwrap();
        handle.schedule_after(id, A, HOUR).unwrap();
        for delay in (0..30).map(|step| MS * step / 10) {
            let due = handle.now() + delay;
            handle.schedule_after(id, A, delay).unwrap();
            assert!(times.next() >= due);
        }
    });
}

#[test]
fn none_of_a_stream_of_long_timers_is_early() {
    each_pool(|handle| {
        let (sender, lateness) = log();
        for _ in 0..200 {
            let (sender, due) = (sender.clone(), handle.now() + 10 * MS);
            let id = on_event(handle, ProcessorOptions::new(), move |cx| {
                sender.send(cx.handle().now().checked_sub(due)).unwrap()
            });
            let timer = handle.schedule_after(id, A, HOUR).unwrap();
            handle.reset_timer(timer, 10 * MS).unwrap();
        }
        assert!((0..200).all(|_| lateness.next().is_some()));
    });
}

#[test]
fn a_timer_that_races_with_its_cancellation_fires_exactly_if_that_failed() {
    each_pool(|handle| {
        for round in 0..300 {
            let (id, runs) = probe(handle);
            let timer = handle
                .schedule_after(id, A, Duration::from_micros(50))
                .unwrap();
            busy_for(Duration::from_micros(round));
            if !handle.cancel_timer(timer) {
                assert_eq!(runs.next(), A);
            }
            handle.stop(id).unwrap();
            assert_eq!(runs.until_dropped(), [STOPPED]);
        }
    });
}

#[test]
fn a_timer_set_by_a_run_that_then_blocks_still_fires() {
    each_pool(|handle| {
        if handle.workers() == 1 {
            return;
        }
        let (gate, (id, runs)) = (Gate::default(), probe_with(handle, on_shard(0)));
        let _key = gate.key();
        let setter = on_event(handle, on_shard(0), move |cx| {
            cx.handle().schedule_after(id, B, MS).unwrap();
            gate.pass();
        });
        handle.schedule(setter, A).unwrap();
        assert_eq!(runs.next(), B);
    });
}

#[test]
fn thousands_of_timers_fire_on_a_pool_that_is_never_idle() {
    each_pool(|handle| {
        let (hot_runs, runs) = (Arc::default(), Counter::default());
        (0..2 * handle.workers())
            .for_each(|shard| _ = always_ready(handle, on_shard(shard), &hot_runs));
        for number in 0..5000 {
            handle
                .schedule_after(
                    counting(handle, ProcessorOptions::new(), &runs),
                    A,
                    MS * (number % 7),
                )
                .unwrap();
        }
        runs.wait_for(5000);
        assert_eq!(runs.get(), 5000);
    });
}

#[test]
fn a_timer_with_no_delay_fires_in_step_mode_beside_a_busy_processor() {
    let (mut stepper, handle) = stepped(pool(1));
    always_ready(&handle, ProcessorOptions::new(), &Arc::default());
    let (id, runs) = probe(&handle);
    handle.schedule_after(id, A, Duration::ZERO).unwrap();
    assert!(!stepper.run_until_idle(1000));
    assert_eq!(runs.so_far(), [A]);
}
