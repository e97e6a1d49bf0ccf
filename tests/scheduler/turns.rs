//! How the queue, a broadcast's sweep, the priority lane and other shards share a worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use turnwheel::{Context, Events, Handle, ProcessorId, ProcessorOptions};

use crate::support::*;

fn priority() -> ProcessorOptions {
    ProcessorOptions::new().priority(true)
}

fn counters(
    handle: &Handle,
    options: &ProcessorOptions,
    count: usize,
    runs: &Counter,
) -> Vec<ProcessorId> {
    (0..count)
        .map(|_| counting(handle, options.clone(), runs))
        .collect()
}

#[test]
fn the_bound_holds_for_random_posts_and_broadcasts() {
    seeds::for_each_seed(100, |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut stepper, handle) = stepped(pool(1));
        let (count, hogs, (sender, ran)) = (random.usize(2..200), random.usize(0..4), log());
        let register = |number: usize| {
            let sender = sender.clone();
            let processor = move |_: Events, _: &mut Context<'_>| {
                let _ = sender.send(number);
                if number < hogs { A } else { DONE }
            };
            handle.register(processor).unwrap()
        };
        let ids: Vec<_> = (0..count).map(register).collect();
        // For each ready processor, the run by which it must have had its turn.
        let mut due = vec![None; count];
        let make_ready = |due: &mut [Option<usize>], numbers: &[usize], runs: usize| {
            let newly: Vec<_> = numbers
                .iter()
                .copied()
                .filter(|&number| due[number].is_none())
                .collect();
            let ready = due.iter().flatten().count() + newly.len();
            newly
                .into_iter()
                .for_each(|number| due[number] = Some(runs + 2 * ready + 64));
        };
        let (mut runs, gap) = (0, random.usize(1..600));
        for _ in 0..2000 {
            if random.usize(0..gap) == 0 {
                handle.broadcast(B);
                make_ready(&mut due, &Vec::from_iter(0..count), runs);
            }
            if random.bool() {
                let number = random.usize(0..count);
                handle.schedule(ids[number], A).unwrap();
                make_ready(&mut due, &[number], runs);
            }
            stepper.step();
            for number in ran.so_far() {
                assert!(
                    runs <= due[number].take().expect("a run without an event"),
                    "seed {seed}"
                );
                runs += 1;
                if number < hogs {
                    make_ready(&mut due, &[number], runs);
                }
            }
        }
    });
}

#[test]
fn priority_slots_and_reservations_do_not_stretch_the_bound() {
    let (mut stepper, handle) = stepped(pool(1));
    let (hot, cold) = (Arc::default(), Counter::default());
    counters(&handle, &priority(), 2000, &Counter::default());
    let _reserved: Vec<_> = (0..2000)
        .map(|_| handle.reserve(on_shard(0)).unwrap())
        .collect();
    counting(&handle, on_shard(0), &cold);
    always_ready(&handle, on_shard(0), &hot);
    for step in (0..).take_while(|_| cold.get() == 0) {
        if step % 100 == 0 {
            handle.broadcast(B);
        }
        stepper.step();
    }
    assert!(hot.load(SeqCst) <= 2 * 2 + 64, "{hot:?}");
}

#[test]
fn one_yielding_processor_does_not_throttle_a_broadcast() {
    let (mut stepper, handle) = stepped(pool(1));
    let (hot, swept) = (Arc::default(), Counter::default());
    always_ready(&handle, on_shard(0), &hot);
    counters(&handle, &on_shard(0), 10_000, &swept);
    handle.broadcast(B);
    while swept.get() < 10_000 {
        stepper.step();
    }
    assert!(hot.load(SeqCst) < 1000, "{hot:?}");
}

#[test]
fn a_sweep_of_vacant_slots_does_not_hold_up_priority_work() {
    let (mut stepper, handle) = stepped(pool(1));
    let runs = Arc::<AtomicUsize>::default();
    let vacant: Vec<_> = (0..100_000)
        .map(|_| handle.reserve(on_shard(0)).unwrap())
        .collect();
    always_ready(&handle, priority(), &runs);
    drop(vacant);
    handle.broadcast(B);
    stepper.run_until_idle(50_000);
    assert!(runs.load(SeqCst) > 10, "{runs:?}");
}

#[test]
fn ordinary_work_keeps_one_run_in_five_during_broadcasts() {
    let (mut stepper, handle) = stepped(pool(1));
    let (urgent, plain) = (Counter::default(), Arc::default());
    counters(&handle, &priority(), 1000, &urgent);
    always_ready(&handle, on_shard(0), &plain);
    for _ in 0..200 {
        handle.broadcast(B);
        stepper.run_until_idle(100);
    }
    assert!(
        urgent.get() <= 4 * plain.load(SeqCst) + 100,
        "{} to {plain:?}",
        urgent.get()
    );
}

#[test]
fn a_busy_worker_helps_with_an_overloaded_sweep() {
    let (mut stepper, handle) = stepped(pool(2));
    let (swept, helped) = (Counter::default(), Counter::default());
    for _ in 0..10_000 {
        let (swept, helped) = (swept.clone(), helped.clone());
        on_event(&handle, on_shard(0), move |cx| {
            swept.add(1);
            helped.add(cx.worker());
        });
    }
    always_ready(&handle, on_shard(1), &Arc::default());
    handle.broadcast(B);
    while swept.get() < 10_000 {
        stepper.step();
        stepper.advance(Duration::from_micros(10));
    }
    assert!(helped.get() > 1000, "{}", helped.get());
}

/// Counted in runs of the free worker, which sleeps in each so that none is ever quick.
#[test]
fn quick_runs_between_slow_ones_do_not_hide_a_blocked_neighbour() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(2));
        let (gate, (sender, workers)) = (Gate::default(), log());
        let (_key, inside) = (gate.key(), gate.clone());
        let blocker = on_event(&handle, on_shard(0), move |cx| {
            sender.send(cx.worker()).unwrap();
            inside.pass();
        });
        handle.schedule(blocker, A).unwrap();
        let blocked = workers.next();

        let (slow, quick) = (Arc::<AtomicUsize>::default(), Counter::default());
        let runs = Arc::clone(&slow);
        let hog = on_event(&handle, on_shard(1 - blocked), move |cx| {
            std::thread::sleep(MS);
            runs.fetch_add(1, SeqCst);
            let _ = cx.schedule(cx.id(), A);
        });
        let burst = counters(&handle, &on_shard(1 - blocked), 300, &quick);
        handle.schedule(hog, A).unwrap();
        for round in 1..=10 {
            let before = slow.load(SeqCst);
            eventually(|| slow.load(SeqCst) > before + 10);
            handle.schedule_many(&burst, B);
            quick.wait_for(round * burst.len());
            let wait = worst_wait(&handle, on_shard(blocked), &slow, 1);
            assert!(wait < 10, "waited for {wait} slow runs");
        }
    });
}

#[test]
fn a_worker_with_a_long_queue_takes_a_blocked_neighbours_broadcast() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(2));
        let _blocked = block_workers(&handle, 1);
        let swept = Counter::default();
        for shard in 0..2 {
            counters(&handle, &on_shard(shard), 2000, &swept);
            (0..10_000).for_each(|_| _ = always_ready(&handle, on_shard(shard), &Arc::default()));
        }
        handle.broadcast(B);
        swept.wait_for(4000);
    });
}

/// The middle of a sweep runs processors without taking their turn, which must not show.
#[test]
fn a_broadcast_run_that_yields_stops_or_panics_ends_like_any_other() {
    let (builder, reports) = with_reports(pool(1));
    let (mut stepper, handle) = stepped(builder);
    let (sender, runs) = log();
    let register = |number: usize| {
        let sender = sender.clone();
        let processor = move |events: Events, cx: &mut Context<'_>| {
            let _ = sender.send((number, events));
            match number % 4 {
                _ if events != A => DONE,
                0 => B,
                1 => STOPPED,
                2 => cx.handle().stop(cx.id()).map_or(DONE, |()| B),
                _ => panic!("planted"),
            }
        };
        handle.register(processor).unwrap()
    };
    let ids: Vec<_> = (0..40).map(register).collect();
    handle.broadcast(A);
    settle(&mut stepper);

    let runs = runs.so_far();
    let expected: [&[Events]; 4] = [&[A, B], &[A, STOPPED], &[A, B | STOPPED], &[A]];
    for (number, id) in ids.into_iter().enumerate() {
        let own: Vec<_> = runs
            .iter()
            .filter(|run| run.0 == number)
            .map(|run| run.1)
            .collect();
        assert_eq!(own, expected[number % 4], "processor {number}");
        assert_eq!(handle.check(id).is_ok(), number % 4 == 0);
    }
    assert_eq!(reports.try_iter().count(), 10);
    #[cfg(feature = "metrics")]
    assert_eq!(handle.metrics().workers[0].runs, runs.len() as u64);
}

#[test]
fn a_post_to_a_processor_blocked_in_a_broadcast_run_waits_for_it() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(2));
        let (gate, others, (sender, runs)) = (Gate::default(), Counter::default(), log());
        let (key, inside) = (gate.key(), gate.clone());
        counters(&handle, &on_shard(0), 5, &others);
        let blocker = move |events: Events, _: &mut Context<'_>| {
            let _ = sender.send(events);
            inside.pass();
            DONE
        };
        let id = handle.register_with(on_shard(0), blocker).unwrap();
        let behind = counters(&handle, &on_shard(0), 5, &others);
        handle.broadcast(A);
        assert_eq!(runs.next(), A);
        others.wait_for(10);

        // The free worker comes to the blocked processor's turn before that of the other.
        handle.schedule_many(&[id, behind[0]], B);
        others.wait_for(11);
        assert_eq!(runs.so_far(), []);
        drop(key);
        assert_eq!(runs.next(), B);
    });
}
