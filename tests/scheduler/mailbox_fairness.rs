//! Sharing room and bytes with parties that are greedy, slow or stalled.

use std::time::Duration;

use turnwheel::mailbox::SendErrorKind::*;
use turnwheel::mailbox::{Builder, ByteBudget, Receiver, WakingSender};
use turnwheel::{Context, Events, ProcessorOptions, Stepper};

use crate::mailbox::{refusal, undrained};
use crate::support::*;

const KIB: usize = 1024;

fn pass(stepper: &mut Stepper, time: Duration) {
    for _ in 0..time.as_millis() {
        stepper.advance(MS);
        settle(stepper);
    }
}

/// One place, and one message's worth of bytes.
fn tight_limits() -> [Builder; 2] {
    [
        Builder::new(1),
        Builder::new(8).budget(&ByteBudget::new(10)),
    ]
}

#[test]
fn a_large_message_gets_into_a_budget_that_small_ones_keep_full_however_slowly_they_leave() {
    for (gap, most_releases) in [(0, 128), (1, 128), (100, 140)] {
        let (mut stepper, handle) = stepped(pool(1));
        let limits = Builder::new(usize::MAX).budget(&ByteBudget::new(1024 * KIB));
        let [(flood, mut flooded), (other, _other)] = [(); 2].map(|()| undrained(&handle, &limits));
        let refill = || while flood.try_send(KIB).is_ok() {};
        refill();
        let mut large = Polled::pending(other.send_async(64 * KIB));
        let gets_in = (0..most_releases).any(|_| {
            pass(&mut stepper, gap * MS);
            refill();
            flooded.try_recv().unwrap();
            refill();
            large.is_woken() && large.poll().is_ready()
        });
        assert!(gets_in, "with {gap} ms between releases");
    }
}

#[test]
fn waiters_get_in_by_order_of_arrival_under_a_flood_of_try_send() {
    let (_stepper, handle) = stepped(pool(1));
    for limits in [
        Builder::new(1),
        Builder::new(99).budget(&ByteBudget::new(30)),
    ] {
        let (sender, mut receiver) = undrained(&handle, &limits);
        let refill = || while sender.try_send(1).is_ok() {};
        refill();
        let mut waiting =
            Vec::from([20, 10, 30, 25].map(|it| Polled::pending(sender.send_async(it))));
        let mut order = Vec::new();
        for _ in 0..200 {
            order.extend(receiver.try_recv().filter(|&size| size > 1));
            refill();
            waiting.retain_mut(|send| !send.is_woken() || send.poll().is_pending());
        }
        assert_eq!(order, [20, 10, 30, 25]);
    }
}

#[test]
fn a_send_that_lacks_room_and_bytes_by_turns_gets_in() {
    let (_stepper, handle) = stepped(pool(1));
    let limits = Builder::new(1).budget(&ByteBudget::new(10));
    let [(sender, mut receiver), (hog, mut hogged)] = [(); 2].map(|()| undrained(&handle, &limits));
    sender.try_send(0).unwrap();
    hog.try_send(10).unwrap();
    let mut waiting = Polled::pending(sender.send_async(10));
    let gets_in = (0..10).any(|round| {
        // Each is taken again as soon as the waiter has turned to the other.
        let (freed, rival, size) = match round % 2 {
            0 => (&mut receiver, &sender, 0),
            _ => (&mut hogged, &hog, 10),
        };
        freed.try_recv();
        let is_in = waiting.is_woken() && waiting.poll().is_ready();
        let _ = rival.try_send(size);
        is_in
    });
    assert!(gets_in);
}

#[test]
fn woken_sends_that_are_never_polled_delay_the_next_by_ten_milliseconds_in_all() {
    for stalled in [1, 1000] {
        for limits in tight_limits() {
            let (mut stepper, handle) = stepped(pool(1));
            let (sender, mut receiver) = undrained(&handle, &limits);
            sender.try_send(10).unwrap();
            let wait = || Polled::pending(sender.send_async(10));
            let mut stalled: Vec<_> = (0..stalled).map(|_| wait()).collect();
            let last = wait();
            receiver.try_recv();
            pass(&mut stepper, 10 * MS);
            last.finish().unwrap();

            // The first has lost nothing but time.
            assert!(stalled[0].poll().is_pending());
            receiver.try_recv();
            stalled.swap_remove(0).finish().unwrap();
        }
    }
}

#[test]
fn a_turn_that_is_not_taken_passes_on_without_waiting_for_a_busy_pools_queue() {
    for limits in tight_limits() {
        let (mut stepper, handle) = stepped(pool(1));
        for _ in 0..2000 {
            always_ready(&handle, ProcessorOptions::new(), &Default::default());
        }
        let (sender, mut receiver) = undrained(&handle, &limits);
        sender.try_send(10).unwrap();
        let [_stalled, behind] = [(); 2].map(|()| Polled::pending(sender.send_async(10)));
        receiver.try_recv();
        for _ in 0..10 {
            stepper.advance(MS);
            assert!(!stepper.run_until_idle(20));
        }
        assert!(behind.is_woken());
        behind.finish().unwrap();
    }
}

#[test]
fn a_blocked_thread_gets_past_a_woken_send_that_is_never_polled() {
    each_pool(|handle| {
        for limits in tight_limits() {
            let (sender, mut receiver) = undrained(handle, &limits);
            sender.try_send(10).unwrap();
            let _stalled = Polled::pending(sender.send_async(10));
            let behind = Polled::pending(sender.send_async(10));
            receiver.try_recv();
            behind.wakes.wait_for(1);
            drop(behind);
            for _ in 0..3 {
                sender.send(10).unwrap();
                receiver.try_recv();
            }
        }
    });
}

#[test]
fn what_is_kept_for_a_send_that_never_comes_back_returns_to_try_send() {
    for limits in tight_limits() {
        let (mut stepper, handle) = stepped(pool(1));
        let (sender, mut receiver) = undrained(&handle, &limits);
        sender.try_send(10).unwrap();
        let _stalled = Polled::pending(sender.send_async(10));
        receiver.try_recv();
        sender.try_send(10).unwrap();
        receiver.try_recv();
        assert!(sender.try_send(10).is_err(), "it was overtaken twice");
        pass(&mut stepper, 10 * MS);
        sender.try_send(10).unwrap();
    }
}

#[test]
fn a_waiter_for_a_stalled_mailboxs_bytes_holds_the_others_up_once_and_gets_in_when_they_move() {
    let (mut stepper, handle) = stepped(pool(1));
    let limits = Builder::new(100).budget(&ByteBudget::new(100));
    let [
        (stalled, mut stuck),
        (flow, mut flowing),
        (other, mut others),
    ] = [(); 3].map(|()| undrained(&handle, &limits));
    stalled.try_send(50).unwrap();
    let mut large = Polled::pending(other.send_async(60));
    // Each round takes a millisecond, and leaves the budget as full as it can be made.
    let mut round = || {
        pass(&mut stepper, MS);
        flowing.try_recv();
        (0..).take_while(|_| flow.try_send(10).is_ok()).count()
    };
    let refused = (0..1000).filter(|_| round() == 0).count();
    assert!((1..=20).contains(&refused), "{refused} rounds");

    let mut medium = Polled::pending(other.send_async(30));
    assert!((0..20).any(|_| (round(), medium.is_woken() && medium.poll().is_ready()).1));
    others.try_recv();

    round();
    stuck.try_recv();
    assert!((0..20).any(|_| (round(), large.is_woken() && large.poll().is_ready()).1));
}

#[test]
fn a_line_keeps_moving_when_its_scheduler_has_no_timer_to_give() {
    let (mut stepper, handle) = stepped(pool(1).max_timers(1).max_processors(1));
    let (sender, mut receiver) = undrained(&handle, &Builder::new(1));
    handle.schedule_after(sender.id(), A, HOUR).unwrap();
    sender.try_send(1).unwrap();
    let [_stalled, second] = [(); 2].map(|()| Polled::pending(sender.send_async(1)));
    receiver.try_recv();
    pass(&mut stepper, 10 * MS);
    second.finish().unwrap();
}

#[test]
fn a_reserve_is_its_mailboxes_alone_and_returns_when_they_are_gone() {
    let (_stepper, handle) = stepped(pool(1));
    let budget = ByteBudget::new(100);
    let reserve = budget.reserve(30).unwrap();
    let (common, mut commoner) = undrained(&handle, &Builder::new(8).budget(&budget));
    let (favoured, mut receiver) = undrained(&handle, &Builder::new(8).budget(&reserve));
    assert_eq!((budget.used(), reserve.limit()), (0, 100));
    assert_eq!(refusal(common.try_send(71)), (TooLarge, 71));

    common.try_send(70).unwrap();
    assert_eq!(refusal(common.try_send(1)), (OverBudget, 1));
    favoured.try_send(30).unwrap();
    assert_eq!((budget.used(), reserve.used()), (100, 100));
    let error = reserve.reserve(1).unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot reserve 1 bytes: the budget has 0 free"
    );

    // A waiter takes whichever comes free first.
    for freed in [&mut commoner, &mut receiver] {
        let waiting = Polled::pending(favoured.send_async(30));
        freed.try_recv();
        waiting.finish().unwrap();
        while common.try_send(40).is_ok() {}
    }
    drop((reserve, favoured, receiver));
    while commoner.try_recv().is_some() {}
    assert_eq!(budget.used(), 0);
    common.try_send(100).unwrap();
}

/// A stage that passes each message on, and holds one back while the next stage has no room.
fn stage(mut input: Receiver<u64>, mut output: WakingSender<u64>) -> impl turnwheel::Processor {
    let mut held = None;
    move |_: Events, _: &mut Context<'_>| {
        while let Some(message) = held.take().or_else(|| input.try_recv()) {
            if let Err(refused) = output.try_send(message) {
                held = Some(refused.into_message());
                break;
            }
        }
        DONE
    }
}

#[test]
fn two_stages_that_share_a_budget_finish_when_the_second_has_a_reserve() {
    each_pool(|handle| {
        let budget = ByteBudget::new(80);
        let (reporter, seen) = log();
        let watched = budget.clone();
        let limits = Builder::new(4).budget(&budget.reserve(8).unwrap());
        let second = consumer(handle, &limits, move |number: u64| {
            assert!(watched.used() <= 80);
            reporter.send(number).unwrap();
        });
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let id = reservation.id();
        let (first, input) = Builder::new(100).budget(&budget).build(handle, id, DATA);
        let output = second.with_waker(handle.waker(id, A));
        reservation.start(stage(input, output)).unwrap();
        (0..2000).for_each(|number| first.send(number).unwrap());
        (0..2000).for_each(|number| assert_eq!(seen.next(), number));
    });
}

#[test]
fn a_run_that_was_refused_is_scheduled_by_room_or_by_closing_and_not_before() {
    let (mut stepper, handle) = stepped(pool(1));
    let (id, runs) = probe(&handle);
    let (sender, mut receiver) = undrained(&handle, &Builder::new(1));
    let mut output = sender.with_waker(handle.waker(id, A));
    let mut woken = || (settle(&mut stepper), runs.so_far()).1;
    output.try_send(1).unwrap();
    assert_eq!(refusal(output.try_send(2)), (Full, 2));
    assert_eq!(woken(), []);
    receiver.try_recv();
    assert_eq!(woken(), [A]);
    output.try_send(2).unwrap();

    assert!(output.try_send(3).is_err());
    output.cancel();
    receiver.try_recv();
    assert_eq!(woken(), []);

    output.try_send(3).unwrap();
    assert!(output.try_send(4).is_err());
    drop(receiver);
    assert_eq!(woken(), [A]);
    assert_eq!(refusal(output.try_send(4)), (Gone, 4));
}

#[test]
fn a_waker_that_panics_does_not_strand_the_senders_behind_it() {
    struct Panics;
    impl std::task::Wake for Panics {
        fn wake(self: std::sync::Arc<Self>) {
            panic!("in a waker");
        }
    }
    for limits in tight_limits() {
        let (_stepper, handle) = stepped(pool(1));
        let (sender, receiver) = undrained(&handle, &limits);
        sender.try_send(10).unwrap();
        let faulty = || {
            sender
                .clone()
                .with_waker(std::sync::Arc::new(Panics).into())
        };
        let mut faulty = [faulty(), faulty()];
        (faulty.iter_mut()).for_each(|it| assert!(it.try_send(10).is_err()));
        let behind = Polled::pending(sender.send_async(10));
        let closing = std::panic::AssertUnwindSafe(|| drop(receiver));
        assert!(std::panic::catch_unwind(closing).is_err());
        assert_eq!(refusal(behind.finish()), (Gone, 10));
    }
}
