//! Mailboxes: order, limits, budgets and draining. Waiting senders are in `mailbox_waiting`.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use turnwheel::mailbox::SendErrorKind::{self, *};
use turnwheel::mailbox::{Builder, ByteBudget, CONTROL_HEADROOM, Receiver, SendError, Sender};
use turnwheel::{Context, Events, Handle, ProcessorOptions};

use crate::support::*;

/// A mailbox that the test drains itself. Each message is its own size in bytes.
pub fn undrained(handle: &Handle, limits: &Builder) -> (Sender<usize>, Receiver<usize>) {
    limits.build_sized(handle, probe(handle).0, DATA, |bytes| *bytes)
}

#[track_caller]
pub fn refusal<T: Debug>(result: Result<(), SendError<T>>) -> (SendErrorKind, T) {
    let error = result.unwrap_err();
    (error.kind(), error.into_message())
}

#[test]
fn each_senders_messages_arrive_once_and_in_order() {
    each_pool(|handle| {
        let (received, mut next) = (Counter::default(), [0; 3]);
        let counted = received.clone();
        let sender = consumer(
            handle,
            &Builder::new(64),
            move |(from, number): (usize, u32)| {
                assert_eq!(number, next[from]);
                next[from] += 1;
                counted.add(1);
            },
        );
        thread::scope(|scope| {
            scope.spawn(|| (0..3000).for_each(|number| sender.send((0, number)).unwrap()));
            scope.spawn(|| {
                (0..3000).for_each(|number| sender.send_timeout((1, number), HOUR).unwrap())
            });
            scope.spawn(|| {
                (0..3000).for_each(|number| {
                    futures_lite::future::block_on(sender.send_async((2, number))).unwrap()
                })
            });
        });
        received.wait_for(9000);
    });
}

#[test]
fn a_send_raises_the_mailboxs_flag_and_a_refusal_raises_none() {
    let (mut stepper, handle) = stepped(pool(1));
    let (id, runs) = probe(&handle);
    let (sender, mut receiver) = Builder::new(2).build(&handle, id, B);
    assert_eq!((sender.id(), sender.is_empty()), (id, true));
    for number in [1, 2] {
        sender.clone().try_send(number).unwrap();
        settle(&mut stepper);
        assert_eq!(runs.so_far(), [B]);
    }
    assert_eq!(refusal(sender.try_send(3)), (Full, 3));
    settle(&mut stepper);
    assert_eq!((runs.so_far(), sender.len()), (vec![], 2));
    assert_eq!(receiver.try_recv(), Some(1));
    sender.try_send(4).unwrap();
    assert_eq!(
        [(); 3].map(|()| receiver.try_recv()),
        [Some(2), Some(4), None]
    );
}

#[test]
fn mailboxes_share_a_budget() {
    let (_stepper, handle) = stepped(pool(1));
    let budget = ByteBudget::new(100);
    let limits = Builder::new(2).budget(&budget);
    let [(first, mut first_receiver), (second, second_receiver)] =
        [(); 2].map(|()| undrained(&handle, &limits));
    first.try_send(60).unwrap();
    assert_eq!(refusal(second.try_send(41)), (OverBudget, 41));
    second.try_send(40).unwrap();
    second.try_send(0).unwrap();
    assert_eq!((budget.used(), budget.limit()), (100, 100));

    assert_eq!(first_receiver.try_recv(), Some(60));
    assert_eq!(refusal(second.try_send(1)), (Full, 1));
    assert_eq!(budget.used(), 40);
    drop(second_receiver);
    assert_eq!(refusal(second.try_send(1)), (Gone, 1));
    assert_eq!(budget.used(), 0);
}

#[test]
fn without_a_size_function_the_type_is_charged() {
    let (_stepper, handle) = stepped(pool(1));
    let budget = ByteBudget::new(100);
    let (sender, _receiver) =
        Builder::new(8)
            .budget(&budget)
            .build(&handle, probe(&handle).0, DATA);
    sender.try_send([0_u8; 24]).unwrap();
    assert_eq!(budget.used(), 24);
}

#[test]
fn a_message_that_can_never_fit_is_refused_at_once_by_every_form() {
    each_pool(|handle| {
        let (budgeted, _receiver) =
            undrained(handle, &Builder::new(1).budget(&ByteBudget::new(100)));
        budgeted.try_send(100).unwrap();
        let (no_room, _receiver) = undrained(handle, &Builder::new(0));
        for (sender, size) in [(&budgeted, 101), (&budgeted, usize::MAX), (&no_room, 1)] {
            assert_eq!(refusal(sender.try_send(size)), (TooLarge, size));
            assert_eq!(refusal(sender.send(size)), (TooLarge, size));
            assert_eq!(refusal(sender.send_timeout(size, HOUR)), (TooLarge, size));
            assert_eq!(
                refusal(futures_lite::future::block_on(sender.send_async(size))),
                (TooLarge, size)
            );
            sender.send_control(size).unwrap();
        }
    });
}

#[test]
fn the_largest_limits_do_not_overflow() {
    let (_stepper, handle) = stepped(pool(1));
    let budget = ByteBudget::new(usize::MAX);
    let (sender, receiver) = undrained(&handle, &Builder::new(usize::MAX).budget(&budget));
    sender.try_send(budget.limit()).unwrap();
    assert_eq!(refusal(sender.try_send(budget.limit())).0, OverBudget);
    sender.send_control(1).unwrap();
    drop(receiver);
    assert_eq!(budget.used(), 0);
}

#[test]
fn control_messages_pass_both_limits_in_order_up_to_a_limit_of_their_own() {
    let (_stepper, handle) = stepped(pool(1));
    let budget = ByteBudget::new(1);
    let (sender, mut receiver) = undrained(&handle, &Builder::new(1).budget(&budget));
    sender.try_send(1).unwrap();
    (2..CONTROL_HEADROOM + 2).for_each(|number| sender.send_control(number).unwrap());
    assert_eq!(refusal(sender.send_control(0)), (Full, 0));
    assert_eq!(budget.used(), 1);
    assert!(std::iter::from_fn(|| receiver.try_recv()).eq(1..CONTROL_HEADROOM + 2));
}

#[test]
fn a_drain_stops_at_the_runs_budget_and_keeps_the_flag_but_the_last_run_takes_all() {
    let (mut stepper, handle) = stepped(pool(1).run_budget(10).time_slice(HOUR));
    let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
    let (sender, mut receiver) = Builder::new(100).build(&handle, reservation.id(), B);
    let (reporter, runs) = log();
    let processor = move |events: Events, cx: &mut Context<'_>| {
        let mut count = 0;
        let unfinished = receiver.drain(cx, |(), _| count += 1);
        reporter.send((events, count, unfinished)).unwrap();
        unfinished
    };
    let id = reservation.start(processor).unwrap();
    let send = |count| (0..count).for_each(|_| sender.try_send(()).unwrap());

    send(25);
    settle(&mut stepper);
    assert_eq!(runs.so_far(), [(B, 10, B), (B, 10, B), (B, 5, DONE)]);
    send(10);
    settle(&mut stepper);
    assert_eq!(runs.so_far(), [(B, 10, DONE)]);
    send(100);
    handle.stop(id).unwrap();
    assert_eq!(refusal(sender.try_send(())).0, Gone, "not merely full");
    settle(&mut stepper);
    assert_eq!(runs.so_far(), [(B | STOPPED, 100, DONE)]);
}

#[test]
fn a_mailbox_that_refills_itself_starves_neither_a_second_one_nor_stop() {
    each_pool(|handle| {
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let [(flood, mut flooded), (quiet, mut second)] =
            [A, B].map(|flag| Builder::new(8).build(handle, reservation.id(), flag));
        let (refill, (reporter, seen)) = (flood.clone(), log());
        let processor = move |_: Events, cx: &mut Context<'_>| {
            flooded.drain(cx, |number, _| _ = refill.try_send(number))
                | second.drain(cx, |number, _| reporter.send(number).unwrap())
        };
        (0..4).for_each(|number| flood.send(number).unwrap());
        let id = reservation.start(processor).unwrap();
        (0..20).for_each(|number| quiet.send(number).unwrap());
        (0..20).for_each(|number| assert_eq!(seen.next(), number));
        handle.stop(id).unwrap();
        assert_eq!(seen.until_dropped(), [0; 0]);
    });
}

#[test]
fn a_message_that_races_with_stop_is_seen_or_handed_back() {
    each_pool(|handle| {
        let budget = ByteBudget::new(1 << 20);
        for round in 0..100 {
            let seen = Counter::default();
            let counted = seen.clone();
            let (alive, dropped) = log::<()>();
            let sender = consumer(handle, &Builder::new(16).budget(&budget), move |_: u64| {
                let _owned = &alive;
                counted.add(1);
            });
            let flood = || {
                (0..)
                    .take_while(|&number| sender.send(number).is_ok())
                    .count()
            };
            let accepted: usize = thread::scope(|scope| {
                let floods = [scope.spawn(flood), scope.spawn(flood)];
                seen.wait_for(round);
                handle.stop(sender.id()).unwrap();
                floods.map(|flood| flood.join().unwrap()).iter().sum()
            });
            dropped.until_dropped();
            assert_eq!((seen.get(), budget.used()), (accepted, 0));
        }
    });
}

#[test]
fn a_wrongly_built_mailbox_says_what_is_wrong() {
    let [(_stepper, handle), (other_stepper, other)] = [(); 2].map(|()| stepped(pool(1)));
    let (id, _) = probe(&handle);
    for (handle, flag, kind) in [
        (&other, A, ForeignId),
        (&handle, Events::empty(), InvalidFlag),
        (&handle, A | STOPPED, InvalidFlag),
    ] {
        let (sender, _receiver) = Builder::new(1).build(handle, id, flag);
        assert_eq!(refusal(sender.send(1)), (kind, 1));
        assert_eq!(refusal(sender.send_control(1)), (kind, 1));
    }
    assert_eq!(handle.check(id), Ok(()));

    let (sender, _receiver) = undrained(&other, &Builder::new(1));
    other_stepper.shutdown();
    let error = sender.try_send(1).unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string().as_str()),
        (ShuttingDown, "the scheduler is shutting down")
    );
}

#[test]
fn dropping_the_receiver_drops_queued_messages_which_may_use_the_mailbox() {
    watchdog(|| {
        let (_stepper, handle) = stepped(pool(1));
        let (sender, receiver) = Builder::new(4).build::<OnDrop>(&handle, probe(&handle).0, DATA);
        let (reporter, results) = log();
        let again = sender.clone();
        sender
            .try_send(OnDrop::new(move || {
                reporter
                    .send(again.try_send(OnDrop::new(|| ())).unwrap_err().kind())
                    .unwrap()
            }))
            .unwrap();
        drop(receiver);
        assert_eq!(results.so_far(), [Gone]);
    });
}

#[test]
fn queued_messages_outlive_their_senders() {
    let (mut stepper, handle) = stepped(pool(1));
    let (reporter, seen) = log();
    let message = Arc::new(7);
    consumer(&handle, &Builder::new(1), move |message: Arc<u8>| {
        reporter.send(*message).unwrap()
    })
    .try_send(Arc::clone(&message))
    .unwrap();
    settle(&mut stepper);
    assert_eq!((seen.so_far(), Arc::strong_count(&message)), (vec![7], 1));
}

/// Calls `body` inside a run, which a drain needs.
fn in_a_run(run_budget: u32, body: impl FnOnce(&mut Context<'_>) + Send + 'static) {
    let (mut stepper, handle) = stepped(pool(1).run_budget(run_budget));
    let mut reply = handle
        .request(probe(&handle).0, move |_: &mut Probe, cx| body(cx))
        .unwrap();
    settle(&mut stepper);
    assert_eq!(reply.try_take(), Some(Ok(())));
}

#[test]
fn messages_that_a_drain_has_not_reached_keep_their_room_and_their_order() {
    in_a_run(2, |cx| {
        let (sender, mut receiver) = undrained(cx.handle(), &Builder::new(5));
        (1..=4).for_each(|number| sender.try_send(number).unwrap());
        let mut waiting = None;
        let unfinished = receiver.drain(cx, |number, _| {
            if number == 1 {
                assert_eq!(
                    [5, 6, 7].map(|next| sender.try_send(next).is_ok()),
                    [true, true, false]
                );
                waiting = Some(Polled::pending(sender.send_async(7)));
            }
        });
        assert_eq!((unfinished, sender.len()), (DATA, 4));
        waiting.unwrap().finish().unwrap();
        assert!(std::iter::from_fn(|| receiver.try_recv()).eq(3..=7));
    });
}

#[test]
fn a_drain_counts_what_its_handler_charges() {
    in_a_run(100, |cx| {
        let (sender, mut receiver) = undrained(cx.handle(), &Builder::new(10));
        (0..10).for_each(|_| sender.try_send(40).unwrap());
        assert_eq!(receiver.drain(cx, |cost, cx| cx.charge(cost as u32)), DATA);
        assert_eq!(sender.len(), 7);
    });
}

#[test]
fn a_panic_in_a_drain_costs_only_the_message_in_hand() {
    in_a_run(100, |cx| {
        let budget = ByteBudget::new(100);
        let (sender, mut receiver) = undrained(cx.handle(), &Builder::new(4).budget(&budget));
        (1..=4).for_each(|number| sender.try_send(number).unwrap());
        let drain = AssertUnwindSafe(|| receiver.drain(cx, |number, _| assert_ne!(number, 2)));
        assert!(catch_unwind(drain).is_err());
        assert_eq!((sender.len(), budget.used()), (2, 7));
        assert!(std::iter::from_fn(|| receiver.try_recv()).eq([3, 4]));
    });
}

/// A lone small message is stored differently from a large or strictly aligned one.
#[test]
fn messages_of_every_size_and_alignment_arrive_whole_and_are_dropped_once() {
    #[derive(Clone, Debug, PartialEq)]
    #[repr(align(32))]
    struct Aligned(Arc<u8>);

    fn check<T: Clone + Debug + PartialEq>(handle: &Handle, message: T) {
        for (sent, received) in [(1, 0), (1, 1), (2, 1), (3, 3)] {
            let (sender, mut receiver) = Builder::new(3).build(handle, probe(handle).0, DATA);
            (0..sent).for_each(|_| sender.try_send(message.clone()).unwrap());
            (0..received).for_each(|_| assert_eq!(receiver.try_recv().as_ref(), Some(&message)));
            assert_eq!(sender.len(), sent - received);
        }
    }
    let (_stepper, handle) = stepped(pool(1));
    let tracked = Arc::new(7);
    check(&handle, ());
    check(&handle, [1_u8, 2, 3]);
    check(&handle, u128::MAX);
    check(&handle, Arc::clone(&tracked));
    check(&handle, (Arc::clone(&tracked), [9_u8; 24]));
    check(&handle, (Arc::clone(&tracked), [9_u8; 25]));
    check(&handle, Aligned(Arc::clone(&tracked)));
    assert_eq!(Arc::strong_count(&tracked), 1);
}

#[test]
fn a_backlog_of_any_depth_keeps_its_order_and_bytes_while_it_is_drained_and_refilled() {
    seeds::for_each_seed(if cfg!(miri) { 2 } else { 20 }, |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut stepper, handle) = stepped(pool(1).run_budget(random.u32(1..600)));
        let budget = ByteBudget::new(usize::MAX);
        let limits = Builder::new(usize::MAX);
        let charged = seed as usize % 2;
        let limits = [limits.clone(), limits.budget(&budget)][charged].clone();
        let (reporter, seen) = log();
        let sender = consumer(&handle, &limits, move |number: Box<usize>| {
            reporter.send(*number).unwrap()
        });
        let (mut sent, mut received) = (0, 0);
        for _ in 0..if cfg!(miri) { 8 } else { 100 } {
            let most = 1 << random.u32(0..10);
            for _ in 0..random.usize(0..=most) {
                sender.try_send(Box::new(sent)).unwrap();
                sent += 1;
            }
            stepper.run_until_idle(random.usize(0..3));
            for number in seen.so_far() {
                assert_eq!(number, received);
                received += 1;
            }
            assert_eq!(sender.len(), sent - received);
            assert_eq!(budget.used(), charged * size_of::<usize>() * sender.len());
        }
        settle(&mut stepper);
        assert!(seen.so_far().into_iter().eq(received..sent));
    });
}

#[test]
fn a_send_to_a_mailbox_whose_flag_waits_still_learns_of_a_stop() {
    let (mut stepper, handle) = stepped(pool(1));
    let (reporter, seen) = log();
    let sender = consumer(&handle, &Builder::new(8), move |number| {
        reporter.send(number).unwrap()
    });
    (0..4).for_each(|number| sender.try_send(number).unwrap());
    handle.stop(sender.id()).unwrap();
    assert_eq!(refusal(sender.try_send(4)), (Gone, 4));
    settle(&mut stepper);
    assert_eq!(seen.so_far(), [0, 1, 2, 3]);
}

#[test]
fn a_message_whose_drop_panics_does_not_leak_the_others() {
    let (_stepper, handle) = stepped(pool(1));
    let (sender, receiver) = Builder::new(100).build(&handle, probe(&handle).0, DATA);
    let dropped = Counter::default();
    sender
        .try_send(OnDrop::new(|| panic!("in a drop")))
        .unwrap();
    (0..99).for_each(|_| sender.try_send(dropped.token()).unwrap());
    assert!(catch_unwind(|| drop(receiver)).is_err());
    assert_eq!(dropped.get(), 99);
}
