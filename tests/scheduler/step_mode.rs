//! Step mode: no threads, a virtual clock, and the same order from the same seed.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use turnwheel::{Context, Error, Events, ProcessorId, ProcessorOptions, Report, mailbox};

use crate::support::*;

/// Who ran, on which worker, with what and when.
type Trace = Vec<(usize, usize, Events, Duration)>;

/// One fixed workload that uses every service.
fn trace(seed: u64) -> Trace {
    let mut stepper = pool(3)
        .tick_period(7 * MS)
        .run_budget(2)
        .build_stepped(seed)
        .unwrap();
    let handle = stepper.handle();
    let (sender, trace) = log();
    let reservations: Vec<_> = (0..12)
        .map(|at| {
            handle
                .reserve(ProcessorOptions::new().ticks(at % 3 == 0).priority(at == 5))
                .unwrap()
        })
        .collect();
    let ids: Vec<ProcessorId> = reservations
        .iter()
        .map(|reservation| reservation.id())
        .collect();
    let mut mailboxes = Vec::new();
    for (at, reservation) in reservations.into_iter().enumerate() {
        let (mailbox, mut receiver) = mailbox::Builder::new(8).build::<()>(&handle, ids[at], DATA);
        let (sender, next) = (sender.clone(), ids[(at * 5 + 1) % 12]);
        let processor = move |events: Events, cx: &mut Context<'_>| {
            sender
                .send((at, cx.worker(), events, cx.handle().now()))
                .unwrap();
            if events.contains(A) {
                let _ = cx.schedule(next, B);
                let _ = cx.handle().schedule_after(next, Events::USER_2, 3 * MS);
                let _ = cx.handle().spawn_blocking(next, Events::USER_3, |_| ());
            }
            receiver.drain(cx, |(), _| ())
        };
        reservation.start(processor).unwrap();
        mailboxes.push(mailbox);
    }
    for round in 0..24 {
        handle.schedule_many(&ids[round % 5..round % 5 + 4], A);
        (0..5).for_each(|_| _ = mailboxes[round % 12].try_send(()));
        match round % 8 {
            3 => handle.broadcast(Events::PUSH_TXN),
            7 => handle.stop(ids[round / 2]).unwrap(),
            _ => {}
        }
        stepper.run_until_idle(15);
        stepper.advance(2 * MS);
    }
    stepper.shutdown();
    trace.so_far()
}

#[test]
fn the_same_seed_gives_the_same_order_and_other_seeds_give_others() {
    let mut orders = HashSet::new();
    let mut count = 0;
    seeds::for_each_seed(20, |seed| {
        let order = trace(seed);
        assert!(order.len() > 100);
        // Neither the thread nor what the process did before may matter.
        assert!(
            order == trace(seed) && order == thread::spawn(move || trace(seed)).join().unwrap(),
            "seed {seed}"
        );
        assert_eq!(
            order.iter().map(|run| run.1).collect::<HashSet<_>>(),
            HashSet::from([0, 1, 2]),
            "seed {seed}"
        );
        orders.insert(order);
        count += 1;
    });
    assert_eq!(orders.len(), count);
}

#[test]
fn nothing_runs_until_a_step_and_then_on_the_callers_thread() {
    let (mut stepper, handle) = stepped(pool(4));
    let (sender, threads) = log();
    let job_sender = sender.clone();
    let id = on_event(&handle, ProcessorOptions::new(), move |_| {
        sender.send(thread::current().id()).unwrap()
    });
    assert!(!stepper.step());
    handle.schedule_after(id, A, MS).unwrap();
    handle
        .spawn_blocking(id, DONE, move |_| {
            job_sender.send(thread::current().id()).unwrap()
        })
        .unwrap();
    stepper.advance(HOUR);
    assert_eq!(threads.so_far(), []);
    settle(&mut stepper);
    assert_eq!(threads.so_far(), [thread::current().id(); 2]);
    assert!(!stepper.step());
}

#[test]
fn a_step_is_at_most_one_run_and_the_limit_on_steps_holds() {
    let (mut stepper, handle) = stepped(pool(2));
    let runs = Arc::default();
    (0..10).for_each(|_| _ = always_ready(&handle, ProcessorOptions::new(), &runs));
    assert!(!stepper.run_until_idle(0));
    assert_eq!(runs.load(SeqCst), 0);
    assert!(!stepper.run_until_idle(100));
    assert!((1..=100).contains(&runs.load(SeqCst)));
}

#[test]
fn the_clock_moves_only_when_told_and_saturates() {
    let (mut stepper, handle) = stepped(pool(1).time_slice(MS / 2));
    let (id, _) = probe_with(&handle, ProcessorOptions::new().ticks(true));
    let mut reply = handle
        .request(id, |_: &mut Probe, cx| {
            busy_for(MS);
            (cx.handle().now(), (0..100).all(|_| cx.has_budget()))
        })
        .unwrap();
    settle(&mut stepper);
    assert_eq!(reply.try_take(), Some(Ok((Duration::ZERO, true))));
    stepper.advance(HOUR);
    assert_eq!(handle.now(), HOUR);
    for _ in 0..2 {
        stepper.advance(Duration::MAX);
        settle(&mut stepper);
        assert!(handle.now() > HOUR);
    }
}

#[test]
fn a_wait_is_an_error_unless_the_answer_is_there() {
    let (mut stepper, handle) = stepped(pool(1));
    assert!(!handle.can_block());
    let (id, _) = probe(&handle);
    let [mut early, late] = [(); 2].map(|()| handle.request(id, |_: &mut Probe, _| 7).unwrap());
    assert_eq!(early.wait_timeout(HOUR), Err(Error::WouldDeadlock));
    settle(&mut stepper);
    assert_eq!([early.wait(), late.wait()], [Ok(7); 2]);
}

#[test]
fn dropping_the_stepper_shuts_down_and_drops_queued_jobs() {
    let (stepper, handle) = stepped(pool(2));
    let (id, runs) = probe(&handle);
    handle.schedule(id, A).unwrap();
    let mut job = handle.spawn_blocking(id, B, |_| ()).unwrap();
    drop(stepper);
    assert_eq!(runs.so_far(), [A | STOPPED]);
    assert!(matches!(job.try_take(), Some(Err(_))));
    assert_eq!(handle.schedule(id, A), Err(Error::ShuttingDown));
}

#[test]
fn a_panic_is_contained_as_on_real_threads() {
    let (builder, reports) = with_reports(pool(1));
    let (mut stepper, handle) = stepped(builder);
    let culprit = on_event(&handle, ProcessorOptions::new(), |_| panic!("in a run"));
    let (_, runs) = probe(&handle);
    handle.broadcast(A);
    settle(&mut stepper);
    assert!(matches!(reports.try_recv(), Ok(Report::Panic { id, .. }) if id == Some(culprit)));
    assert_eq!(runs.so_far(), [A]);
}

#[test]
fn stepping_leaves_the_thread_free_to_wait_for_a_real_pool() {
    each_pool(|real| {
        let (mut stepper, handle) = stepped(pool(1));
        let (seen, watched) = (Arc::new(Mutex::new(None)), real.clone());
        let inside = Arc::clone(&seen);
        let (target, runs) = probe(real);
        let id = on_event(&handle, ProcessorOptions::new(), move |_| {
            *inside.lock().unwrap() = Some(watched.schedule(target, B))
        });
        handle.schedule(id, A).unwrap();
        settle(&mut stepper);
        assert_eq!((*seen.lock().unwrap(), runs.next()), (Some(Ok(())), B));
        assert_eq!(
            real.request(target, |_: &mut Probe, _| 7).unwrap().wait(),
            Ok(7)
        );
    });
}

#[test]
fn a_loop_on_the_budget_ends_with_the_slice_and_moves_no_clock() {
    let (mut stepper, handle) = stepped(pool(1).time_slice(MS / 4));
    let (id, _) = probe(&handle);
    let count = |_: &mut Probe, cx: &mut Context<'_>| (0..).take_while(|_| cx.has_budget()).count();
    let mut reply = handle.request(id, count).unwrap();
    settle(&mut stepper);
    assert_eq!(
        (reply.try_take(), handle.now()),
        (Some(Ok(250)), Duration::ZERO)
    );
}

#[test]
fn ids_and_timers_hash_alike_in_each_run_of_a_seed() {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let hash = || {
        let (_stepper, handle) = stepped(pool(1));
        let (id, _) = probe(&handle);
        let timer = handle.schedule_after(id, A, HOUR).unwrap();
        (
            id,
            BuildHasherDefault::<DefaultHasher>::new().hash_one((id, timer)),
        )
    };
    let (first, second) = (hash(), hash());
    assert!(first.0 != second.0 && first.1 == second.1);
}

#[test]
fn with_shuffling_the_seed_explores_orders_on_one_worker_within_the_bound() {
    let order = |seed: u64, count: usize| {
        let mut stepper = pool(1).build_stepped(seed).unwrap();
        stepper.shuffle(true);
        let (handle, (sender, order)) = (stepper.handle(), log());
        for number in 0..count {
            let sender = sender.clone();
            let id = on_event(&handle, ProcessorOptions::new(), move |_| {
                _ = sender.send(number)
            });
            handle.schedule(id, A).unwrap();
        }
        settle(&mut stepper);
        order.so_far()
    };
    let orders: std::collections::BTreeSet<_> = (0..100).map(|seed| order(seed, 3)).collect();
    assert_eq!(orders.len(), 6);
    let long = order(7, 500);
    assert_eq!(long, order(7, 500));
    assert!(long.len() == 500 && (0..500).all(|place| long[place].abs_diff(place) < 16));
}
