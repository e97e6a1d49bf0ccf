//! Senders that wait: what wakes them, and that no wake-up is lost when one gives up.

use std::sync::{Arc, Mutex};
use std::task::{self, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use turnwheel::mailbox::SendErrorKind::*;
use turnwheel::mailbox::{Builder, ByteBudget, Sender};

use crate::mailbox::{refusal, undrained};
use crate::support::*;

#[test]
fn each_freed_place_wakes_one_sender_in_order_of_arrival() {
    let (_stepper, handle) = stepped(pool(1));
    let (sender, mut receiver) = undrained(&handle, &Builder::new(1));
    sender.try_send(0).unwrap();
    let mut waiting: Vec<_> = (1..=3)
        .map(|number| Polled::pending(sender.send_async(number)))
        .collect();
    // Polling again, with another waker, keeps the first one's place.
    assert!(waiting[0].poll().is_pending());
    for number in 0..3 {
        assert_eq!(receiver.try_recv(), Some(number));
        waiting.remove(0).finish().unwrap();
        assert!(!waiting.iter().any(Polled::is_woken));
    }
}

#[test]
fn a_cancelled_send_passes_its_wake_up_on() {
    let (_stepper, handle) = stepped(pool(1));
    for limits in [
        Builder::new(1),
        Builder::new(8).budget(&ByteBudget::new(10)),
    ] {
        let (sender, mut receiver) = undrained(&handle, &limits);
        sender.try_send(10).unwrap();
        let [unwoken, woken, last] = [(); 3].map(|()| Polled::pending(sender.send_async(10)));
        drop(unwoken);
        receiver.try_recv();
        assert!(woken.is_woken() && !last.is_woken());
        drop(woken);
        last.finish().unwrap();
        assert_eq!(sender.len(), 1);
    }
}

#[test]
fn a_sender_whose_room_was_taken_waits_again() {
    let (_stepper, handle) = stepped(pool(1));
    for limits in [
        Builder::new(1),
        Builder::new(8).budget(&ByteBudget::new(10)),
    ] {
        let (sender, mut receiver) = undrained(&handle, &limits);
        sender.try_send(10).unwrap();
        let mut waiting = Polled::pending(sender.send_async(10));
        receiver.try_recv();
        sender.try_send(10).unwrap();
        assert!(waiting.poll().is_pending());
        assert!(!waiting.is_woken(), "it would spin");
        receiver.try_recv();
        waiting.finish().unwrap();
    }
}

#[test]
fn one_release_reaches_every_mailbox_that_it_has_room_for() {
    let (_stepper, handle) = stepped(pool(1));
    let limits = Builder::new(8).budget(&ByteBudget::new(100));
    let [(hog, hog_receiver), (a, _a), (b, _b), (c, _c)] =
        [(); 4].map(|()| undrained(&handle, &limits));
    hog.try_send(100).unwrap();
    let [first, second, too_much] = [(&a, 30), (&b, 40), (&c, 50)]
        .map(|(sender, size)| Polled::pending(sender.send_async(size)));
    drop(hog_receiver);
    first.finish().unwrap();
    second.finish().unwrap();
    assert!(!too_much.is_woken());
}

#[test]
fn a_large_message_that_waits_holds_up_no_small_one() {
    let (_stepper, handle) = stepped(pool(1));
    let (sender, mut receiver) = undrained(&handle, &Builder::new(8).budget(&ByteBudget::new(100)));
    sender.try_send(10).unwrap();
    sender.try_send(90).unwrap();
    let [large, small] = [100, 10].map(|size| Polled::pending(sender.send_async(size)));
    receiver.try_recv();
    small.finish().unwrap();
    while receiver.try_recv().is_some() {}
    large.finish().unwrap();
}

#[test]
fn a_sender_woken_for_bytes_that_finds_no_room_passes_the_bytes_on() {
    let (_stepper, handle) = stepped(pool(1));
    let limits = Builder::new(1).budget(&ByteBudget::new(10));
    let [
        (hog, hog_receiver),
        (filled, mut filled_receiver),
        (other, mut other_receiver),
    ] = [(); 3].map(|()| undrained(&handle, &limits));
    hog.try_send(10).unwrap();
    let [mut first, second] =
        [&filled, &other].map(|sender| Polled::pending(sender.send_async(10)));
    filled.try_send(0).unwrap();
    drop(hog_receiver);
    assert!(first.is_woken() && first.poll().is_pending());
    second.finish().unwrap();

    // And back: woken for room, it now lacks bytes, and the room goes to a smaller message.
    let small = Polled::pending(filled.send_async(0));
    filled_receiver.try_recv();
    assert!(first.is_woken() && first.poll().is_pending());
    small.finish().unwrap();
    filled_receiver.try_recv();
    other_receiver.try_recv();
    first.finish().unwrap();
}

#[test]
fn room_used_by_control_messages_wakes_nobody() {
    let (_stepper, handle) = stepped(pool(1));
    let (sender, mut receiver) = undrained(&handle, &Builder::new(1));
    sender.try_send(1).unwrap();
    sender.send_control(2).unwrap();
    let waiting = Polled::pending(sender.send_async(3));
    receiver.try_recv();
    assert!(!waiting.is_woken());
    receiver.try_recv();
    waiting.finish().unwrap();
}

#[test]
fn stop_and_shutdown_wake_those_who_wait_for_room_or_for_bytes() {
    for kind in [Gone, ShuttingDown] {
        let (mut stepper, handle) = stepped(pool(1));
        let budget = ByteBudget::new(8);
        let (hog, _hog_receiver) = undrained(&handle, &Builder::new(1).budget(&budget));
        hog.try_send(8).unwrap();
        let full = consumer(&handle, &Builder::new(1), drop::<u64>);
        let starved = consumer(&handle, &Builder::new(1).budget(&budget), drop::<u64>);
        full.try_send(0).unwrap();
        let waiting =
            [&full, &full, &starved, &starved].map(|sender| Polled::pending(sender.send_async(1)));
        if kind == Gone {
            handle.schedule_many(&[full.id(), starved.id()], STOPPED);
            settle(&mut stepper);
        } else {
            stepper.shutdown();
        }
        waiting
            .into_iter()
            .for_each(|send| assert_eq!(refusal(send.finish()), (kind, 1)));
    }
}

#[test]
fn a_send_that_times_out_hands_its_message_back_and_leaves_no_trace() {
    each_pool(|handle| {
        for limits in [
            Builder::new(1),
            Builder::new(8).budget(&ByteBudget::new(10)),
        ] {
            let (sender, mut receiver) = undrained(handle, &limits);
            sender.send_timeout(10, Duration::ZERO).unwrap();
            assert_eq!(
                refusal(sender.send_timeout(9, Duration::ZERO)),
                (TimedOut, 9)
            );
            let start = Instant::now();
            assert_eq!(refusal(sender.send_timeout(9, 5 * MS)), (TimedOut, 9));
            assert!(start.elapsed() >= 5 * MS, "it gave up early");
            thread::scope(|scope| {
                scope.spawn(|| sender.send_timeout(9, Duration::MAX).unwrap());
                assert_eq!(receiver.try_recv(), Some(10));
            });
            assert_eq!([receiver.try_recv(), receiver.try_recv()], [Some(9), None]);
        }
    });
}

#[test]
fn in_step_mode_a_send_that_would_block_says_so() {
    let (_stepper, handle) = stepped(pool(1));
    let (sender, _receiver) = undrained(&handle, &Builder::new(1));
    sender.send(1).unwrap();
    assert_eq!(refusal(sender.send(2)), (WouldDeadlock, 2));
    assert_eq!(refusal(sender.send_timeout(2, HOUR)), (WouldDeadlock, 2));
}

#[test]
fn a_waker_may_use_the_mailbox_and_the_budget_that_woke_it() {
    struct Resend(Mutex<Sender<usize>>, Counter);
    impl Wake for Resend {
        fn wake(self: Arc<Self>) {
            let sender = self.0.lock().unwrap().clone();
            // Waiting takes the budget's lock as well as the mailbox's.
            let _ = futures_lite::future::block_on(futures_lite::future::poll_once(
                sender.send_async(10),
            ));
            self.1.add(1);
        }
    }
    watchdog(|| {
        let (_stepper, handle) = stepped(pool(1));
        for limits in [
            Builder::new(1),
            Builder::new(8).budget(&ByteBudget::new(10)),
        ] {
            let (sender, mut receiver) = undrained(&handle, &limits);
            sender.try_send(10).unwrap();
            let woken = Counter::default();
            let waker = Waker::from(Arc::new(Resend(Mutex::new(sender.clone()), woken.clone())));
            let mut send = Box::pin(sender.send_async(10));
            let mut wait = || {
                assert!(
                    send.as_mut()
                        .poll(&mut task::Context::from_waker(&waker))
                        .is_pending()
                )
            };
            wait();
            receiver.try_recv();
            wait();
            drop(receiver);
            assert!(woken.get() >= 2);
        }
    });
}

#[test]
fn many_blocked_senders_share_a_tight_budget() {
    each_pool(|handle| {
        let (budget, received) = (ByteBudget::new(24), Counter::default());
        let open = |_| {
            let (watched, received) = (budget.clone(), received.clone());
            consumer(handle, &Builder::new(2).budget(&budget), move |_: u64| {
                assert!(watched.used() <= 24);
                received.add(1);
            })
        };
        let senders: Vec<_> = (0..4).map(open).collect();
        thread::scope(|scope| {
            for step in 1..=6 {
                let senders = &senders;
                scope.spawn(move || {
                    (0..400).for_each(|number| senders[number * step % 4].send(0).unwrap())
                });
            }
        });
        received.wait_for(2400);
        assert_eq!(budget.used(), 0);
    });
}

#[test]
fn freed_room_or_budget_wakes_every_sender_that_fits() {
    let budget = ByteBudget::new(8);
    for builder in [
        turnwheel::mailbox::Builder::new(8),
        turnwheel::mailbox::Builder::new(100).budget(&budget),
    ] {
        let (mut stepper, handle) = stepped(pool(1));
        let reservation = handle.reserve(on_shard(0)).unwrap();
        let (sender, mut receiver) = builder.build::<u8>(&handle, reservation.id(), DATA);
        let drain = move |_: turnwheel::Events, cx: &mut turnwheel::Context<'_>| {
            receiver.drain(cx, |_, _| {})
        };
        reservation.start(drain).unwrap();
        (0..8).for_each(|_| sender.try_send(0).unwrap());
        let waiting = [(); 4].map(|()| Polled::pending(sender.send_async(1)));
        settle(&mut stepper);
        assert!(waiting.iter().all(Polled::is_woken));
    }
}
