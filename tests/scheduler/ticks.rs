//! Periodic ticks: counted, spread over the period, and free while paused.

use std::time::Duration;

use turnwheel::{Context, Events, Handle, ProcessorId, ProcessorOptions};

use crate::support::*;

const PERIOD: Duration = Duration::from_millis(100);

fn ticking() -> ProcessorOptions {
    ProcessorOptions::new().ticks(true)
}

/// Logs the tick count of each run.
fn ticker(handle: &Handle, options: ProcessorOptions) -> (ProcessorId, Log<u32>) {
    let (sender, counts) = log();
    let processor = move |events: Events, cx: &mut Context<'_>| {
        let _ = sender.send(cx.ticks());
        assert_eq!(events.contains(Events::TICK), cx.ticks() > 0);
        DONE
    };
    (handle.register_with(options, processor).unwrap(), counts)
}

#[test]
fn a_late_run_sees_every_period_up_to_the_cap() {
    for workers in pool_sizes() {
        let (mut stepper, handle) = stepped(pool(workers).tick_period(PERIOD));
        let tickers: Vec<_> = (0..200).map(|_| ticker(&handle, ticking())).collect();
        for (periods, expected) in [
            (1, 1),
            (3, 3),
            (1, 1),
            (63, 63),
            (64, 63),
            (1_000_000, 63),
            (2, 2),
        ] {
            stepper.advance(PERIOD * periods);
            settle(&mut stepper);
            tickers.iter().for_each(|(_, counts)| {
                assert_eq!(counts.so_far(), [expected], "{periods} periods late")
            });
        }
    }
}

#[test]
fn ticks_add_up_while_the_processor_waits_in_the_queue() {
    let (mut stepper, handle) = stepped(pool(1).tick_period(PERIOD));
    let (id, counts) = ticker(&handle, ticking());
    (0..30).for_each(|_| stepper.advance(PERIOD / 10));
    settle(&mut stepper);
    handle.schedule(id, A).unwrap();
    settle(&mut stepper);
    assert_eq!(counts.so_far(), [3, 0]);
}

#[test]
fn uneven_steps_of_the_clock_lose_no_tick_and_cause_no_drift() {
    let (mut stepper, handle) = stepped(pool(2).tick_period(PERIOD));
    let tickers: Vec<_> = (0..20).map(|_| ticker(&handle, ticking())).collect();
    for _ in 0..1000 {
        stepper.advance(PERIOD * 37 / 100);
        settle(&mut stepper);
    }
    tickers
        .iter()
        .for_each(|(_, counts)| assert_eq!(counts.so_far(), [1; 370]));
}

#[test]
fn ticks_are_spread_over_the_period() {
    let (mut stepper, handle) = stepped(pool(2).tick_period(PERIOD));
    let runs = Counter::default();
    (0..10_000).for_each(|_| _ = counting(&handle, ticking(), &runs));
    for tenth in 0..10 {
        let before = runs.get();
        stepper.advance(PERIOD / 10);
        settle(&mut stepper);
        assert!(
            runs.get() - before <= 2000,
            "{} of 10,000 ticked in tenth {tenth}",
            runs.get() - before
        );
    }
    assert_eq!(runs.get(), 10_000);
}

#[test]
fn a_paused_processor_is_not_run_and_owes_nothing_when_it_resumes() {
    let (mut stepper, handle) = stepped(pool(1).tick_period(PERIOD));
    let (id, counts) = ticker(&handle, ProcessorOptions::new());
    for _ in 0..3 {
        stepper.advance(PERIOD * 10);
        assert!(!stepper.step());
        // Neither call counts twice.
        (0..2).for_each(|_| handle.set_ticks(id, true).unwrap());
        stepper.advance(PERIOD);
        settle(&mut stepper);
        assert_eq!(counts.so_far(), [1]);
        (0..2).for_each(|_| handle.set_ticks(id, false).unwrap());
    }
}

#[test]
fn pausing_and_resuming_often_neither_adds_ticks_nor_puts_them_off() {
    let (mut stepper, handle) = stepped(pool(1).tick_period(PERIOD));
    let (id, counts) = ticker(&handle, ticking());
    for _ in 0..100 {
        handle.set_ticks(id, false).unwrap();
        handle.set_ticks(id, true).unwrap();
        stepper.advance(PERIOD / 10);
        settle(&mut stepper);
    }
    assert_eq!(counts.so_far(), [1; 10]);
}

#[test]
fn ticks_never_run_ahead_of_the_clock_and_go_on_beside_blocked_workers() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).tick_period(2 * MS));
        let _blocked = block_workers(&handle, workers - 1);
        let tickers: Vec<_> = (0..workers)
            .map(|shard| ticker(&handle, ticking().shard(shard)))
            .collect();
        for (_, counts) in tickers {
            let total: u32 = (0..10).map(|_| counts.next()).sum();
            assert!(
                2 * MS * (total - 1) <= handle.now(),
                "{total} ticks in {:?}",
                handle.now()
            );
        }
    });
}

#[test]
fn periods_that_pass_while_every_worker_is_blocked_are_counted() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).tick_period(5 * MS));
        let blocked = block_all(&handle);
        let (_, counts) = ticker(&handle, ticking());
        let since = handle.now();
        eventually(|| handle.now() >= since + 50 * MS);
        drop(blocked);
        // A count that was lost would leave the total behind the clock for good.
        let mut total = 0;
        loop {
            let count = counts.next();
            total += count;
            if count == 63 || since + 5 * MS * (total + 3) >= handle.now() {
                break;
            }
        }
        assert!(total >= 7);
    });
}

#[test]
fn a_processor_can_pause_itself_and_be_resumed_when_the_pool_is_at_rest() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).tick_period(MS));
        let runs = Counter::default();
        let counted = runs.clone();
        let id = on_event(&handle, ProcessorOptions::new(), move |cx| {
            cx.handle().set_ticks(cx.id(), false).unwrap();
            counted.add(1);
        });
        for _ in 0..10 {
            let before = runs.get();
            handle.set_ticks(id, true).unwrap();
            runs.wait_for(before + 1);
        }
    });
}
