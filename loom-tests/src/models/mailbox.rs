//! Mailboxes. A sender that is never woken shows as a deadlock.

use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use crate::harness::*;
use crate::scheduler::lock::SpinLock;
use crate::scheduler::mailbox::{Builder, ByteBudget, Receiver, Router, SendErrorKind, Sender};
use crate::scheduler::{Context, Events, Handle, ProcessorOptions, Reservation};
use crate::wait::{Signal, block_on};

type Mailbox = (Sender<usize>, Receiver<usize>);

const FLAG: Events = Events::QUEUED_DATA;

/// A processor that drains its mailbox into a log, but only in runs that have the flag.
fn consumer(handle: &Handle, capacity: usize) -> (Sender<usize>, Log<usize>) {
    let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
    let (sender, mut receiver) = Builder::new(capacity).build(handle, reservation.id(), FLAG);
    let log = Log::new();
    let seen = log.clone();
    let processor = move |events: Events, cx: &mut Context<'_>| {
        if events.contains(FLAG) {
            receiver.drain(cx, |message, _| seen.push(message))
        } else {
            Events::empty()
        }
    };
    reservation.start(processor).unwrap();
    (sender, log)
}

/// Mailboxes for the model to empty by hand. Each message is its own size. They belong to a
/// reservation, so that no queue or worker adds to the interleavings.
fn unattended<const N: usize>(limits: &Builder) -> (Reservation, [Mailbox; N]) {
    let (handle, [_worker]) = scheduler();
    let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
    let mailboxes =
        [(); N].map(|()| limits.build_sized(&handle, reservation.id(), FLAG, |size: &usize| *size));
    (reservation, mailboxes)
}

/// Sends as `send` does, which the models' virtual clock rules out. Returns whether it had to wait.
fn send(sender: &Sender<usize>, message: usize) -> (Result<(), SendErrorKind>, bool) {
    let (mut send, mut has_waited) = (pin!(sender.send_async(message)), false);
    let watched = std::future::poll_fn(|cx| {
        let poll = send.as_mut().poll(cx);
        has_waited |= poll.is_pending();
        poll
    });
    let result = block_on(pin!(watched), None).unwrap();
    (result.map_err(|error| error.kind()), has_waited)
}

#[test]
fn send_races_with_stop() {
    // An idle processor's run waits for the sender to queue it; one that is ready already does not.
    [Events::empty(), Events::REQUEST]
        .into_iter()
        .for_each(race_with_stop);
}

fn race_with_stop(pending: Events) {
    explore(4, &[false, true], move || {
        let (handle, [mut worker]) = scheduler();
        let (sender, seen) = consumer(&handle, 1);
        handle.schedule(sender.id(), pending).unwrap();
        let (other, id) = (handle.clone(), sender.id());
        let stopper = spawn(move || {
            other.stop(id).unwrap();
            drain(&other, &mut worker);
            worker
        });
        let result = sender.try_send(7);
        drain(&handle, &mut stopper.join().unwrap());
        match &result {
            Ok(()) => assert_eq!(seen.entries(), [7]),
            Err(error) => assert_eq!(
                (error.kind(), seen.entries()),
                (SendErrorKind::Gone, vec![])
            ),
        }
        result.is_ok()
    });
}

#[test]
fn send_races_with_shutdown() {
    explore(3, &[false, true], || {
        let (handle, [mut worker]) = scheduler();
        let (sender, seen) = consumer(&handle, 1);
        let other = handle.clone();
        let closer = spawn(move || {
            shut_down(&other);
            drain(&other, &mut worker);
            worker
        });
        let result = sender.try_send(7).map_err(|error| error.kind());
        finish(&handle, closer.join().unwrap());
        assert_eq!(seen.entries(), Vec::from_iter(result.map(|()| 7)));
        assert!(matches!(result, Ok(()) | Err(SendErrorKind::ShuttingDown)));
        result.is_ok()
    });
}

/// The second message arrives before, during or after the drain that takes the first.
#[test]
fn send_races_with_drain() {
    explore(4, &[1, 2], || {
        let (handle, [worker]) = scheduler();
        let (sender, seen) = consumer(&handle, 2);
        sender.try_send(1).unwrap();
        let worker = start_draining(&handle, worker);
        sender.try_send(2).unwrap();
        let mut worker = worker.join().unwrap();
        let seen_in_the_race = seen.entries().len();
        drain(&handle, &mut worker);
        assert_eq!(seen.entries(), [1, 2]);
        finish(&handle, worker);
        seen_in_the_race
    });
}

/// The sender finds the mailbox full before the drain, or full of messages that the drain has borrowed.
#[test]
fn a_drain_of_several_messages_wakes_a_waiting_sender() {
    explore(3, &[false, true], || {
        let (handle, [worker]) = scheduler();
        let (sender, seen) = consumer(&handle, 1);
        (1..=2).for_each(|message| sender.send_control(message).unwrap());
        let worker = start_draining(&handle, worker);
        let (result, has_waited) = send(&sender, 3);
        finish(&handle, worker.join().unwrap());
        assert_eq!((result, seen.entries()), (Ok(()), vec![1, 2, 3]));
        has_waited
    });
}

#[test]
fn a_sleeping_worker_makes_room_for_a_waiting_sender() {
    explore(2, &[false, true], || {
        let (handle, [worker]) = scheduler();
        let (sender, seen) = consumer(&handle, 1);
        let worker = start(&handle, worker);
        sender.try_send(1).unwrap();
        let (result, has_waited) = send(&sender, 2);
        shut_down(&handle);
        worker.join().unwrap();
        assert_eq!((result, seen.entries()), (Ok(()), vec![1, 2]));
        has_waited
    });
}

#[test]
fn budget_release_wakes_another_mailbox() {
    explore(5, &[false, true], || {
        let budget = ByteBudget::new(2);
        let (_owner, [(hog, mut hog_receiver), (sender, _receiver)]) =
            unattended(&Builder::new(1).budget(&budget));
        hog.try_send(2).unwrap();
        let releaser = spawn(move || hog_receiver.try_recv());
        let (result, has_waited) = send(&sender, 1);
        releaser.join().unwrap();
        assert_eq!((result, budget.used()), (Ok(()), 1));
        has_waited
    });
}

#[test]
fn one_release_reaches_two_waiters() {
    explore(2, &[0, 1, 2], || {
        let budget = ByteBudget::new(2);
        let (_owner, [(hog, mut hog_receiver), (first, _first), (second, _second)]) =
            unattended(&Builder::new(1).budget(&budget));
        hog.try_send(2).unwrap();
        let senders = [first, second].map(|sender| spawn(move || send(&sender, 1)));
        hog_receiver.try_recv();
        let sends = senders.map(|sender| sender.join().unwrap());
        assert_eq!(
            (sends.map(|(result, _)| result), budget.used()),
            ([Ok(()); 2], 2)
        );
        sends.iter().filter(|(_, has_waited)| *has_waited).count()
    });
}

#[test]
fn racing_sends_never_overdraw_the_budget() {
    explore(4, &[[false, true], [true, false]], || {
        let budget = ByteBudget::new(3);
        let (_owner, [(first, _first), (second, _second)]) =
            unattended(&Builder::new(1).budget(&budget));
        let racer = spawn(move || first.try_send(2).is_ok());
        let accepted = [second.try_send(2).is_ok(), racer.join().unwrap()];
        assert_eq!(budget.used(), 2);
        accepted
    });
}

/// The first in line gives up while room appears. Outcome: whether it had been woken.
fn cancelled_send_passes_its_wake_up_on(limits: fn() -> Builder) {
    explore(3, &[false, true], move || {
        let (_owner, [(sender, mut receiver)]) = unattended(&limits());
        sender.try_send(1).unwrap();
        let signal = Arc::new(Signal::default());
        let waker = Waker::from(Arc::clone(&signal));
        let mut first = Box::pin(sender.send_async(1));
        assert_eq!(
            first.as_mut().poll(&mut task::Context::from_waker(&waker)),
            Poll::Pending
        );

        let behind = sender.clone();
        let second = spawn(move || send(&behind, 1).0);
        let releaser = spawn(move || (receiver.try_recv(), receiver));
        drop(first);
        assert_eq!(second.join().unwrap(), Ok(()));
        releaser.join().unwrap();
        signal.wait(Some(std::time::Instant::now()))
    });
}

#[test]
fn cancelled_send_passes_room_on() {
    cancelled_send_passes_its_wake_up_on(|| Builder::new(1));
}

#[test]
fn cancelled_send_passes_bytes_on() {
    cancelled_send_passes_its_wake_up_on(|| Builder::new(2).budget(&ByteBudget::new(1)));
}

#[test]
fn closing_wakes_those_who_wait_for_room_or_for_bytes() {
    for lacks_bytes in [false, true] {
        explore(4, &[false, true], move || {
            let (_owner, [(hog, _hog), (sender, receiver)]) =
                unattended(&Builder::new(1).budget(&ByteBudget::new(1)));
            if lacks_bytes { &hog } else { &sender }
                .try_send(1)
                .unwrap();
            let closer = spawn(move || drop(receiver));
            let (result, has_waited) = send(&sender, 1);
            closer.join().unwrap();
            assert_eq!(result, Err(SendErrorKind::Gone));
            has_waited
        });
    }
}

#[test]
fn the_lock_excludes_and_publishes() {
    explore(4, &[12, 21], || {
        let lock = Arc::new(SpinLock::new((), 0));
        let append = |lock: &SpinLock<u32>, digit| {
            let mut number = lock.lock();
            *number = *number * 10 + digit;
        };
        let other = Arc::clone(&lock);
        let racer = spawn(move || append(&other, 1));
        append(&lock, 2);
        racer.join().unwrap();
        *lock.lock()
    });
}

/// With two messages in, the flag waits in the state word, and a third send only reads it. The run
/// takes the flag before, during or after that send.
#[test]
fn a_send_that_finds_its_flag_waiting_is_not_lost() {
    explore(4, &[2, 3], || {
        let (handle, [worker]) = scheduler();
        let (sender, seen) = consumer(&handle, 3);
        (1..=2).for_each(|message| sender.try_send(message).unwrap());
        let worker = start_draining(&handle, worker);
        sender.try_send(3).unwrap();
        let mut worker = worker.join().unwrap();
        let seen_in_the_race = seen.entries().len();
        drain(&handle, &mut worker);
        assert_eq!(seen.entries(), [1, 2, 3]);
        finish(&handle, worker);
        seen_in_the_race
    });
}

#[test]
fn a_send_that_finds_its_flag_waiting_races_with_stop() {
    explore(4, &[false, true], || {
        let (handle, [mut worker]) = scheduler();
        let (sender, seen) = consumer(&handle, 3);
        (1..=2).for_each(|message| sender.try_send(message).unwrap());
        let (other, id) = (handle.clone(), sender.id());
        let stopper = spawn(move || {
            other.stop(id).unwrap();
            drain(&other, &mut worker);
            worker
        });
        let is_accepted = sender.try_send(3).is_ok();
        drain(&handle, &mut stopper.join().unwrap());
        assert_eq!(seen.entries(), [1, 2, 3][..2 + usize::from(is_accepted)]);
        is_accepted
    });
}

/// The waiter has been overtaken by as much as it needs. Whenever the last byte returns, a `try_send`
/// takes neither that one nor the one that is kept already.
#[test]
fn bytes_are_kept_for_a_waiter_that_is_due() {
    explore(3, &[()], || {
        let budget = ByteBudget::new(2);
        let (_owner, [(flood, mut flooded), (large, _large)]) =
            unattended(&Builder::new(4).budget(&budget));
        (0..2).for_each(|_| flood.try_send(1).unwrap());
        let mut waiting = large.with_waker(Waker::noop().clone());
        assert!(waiting.try_send(2).is_err());
        for _ in 0..2 {
            flooded.try_recv();
            flood.try_send(1).unwrap();
        }
        flooded.try_recv();
        let releaser = spawn(move || (flooded.try_recv(), flooded));
        assert!(flood.try_send(1).is_err());
        let _flooded = releaser.join().unwrap();
        waiting.try_send(2).unwrap();
    });
}

/// The first waiter is woken and never polled. Its promise lapses, here because the scheduler ends,
/// while the second joins the line.
#[test]
fn a_promise_that_lapses_reaches_a_sender_that_is_joining() {
    explore(3, &[false, true], || {
        let budget = ByteBudget::new(1);
        let limits = Builder::new(4).budget(&budget);
        let (_owner, [(sender, mut receiver)]) = unattended(&limits);
        let (timekeeper, [worker]) = scheduler();
        let idle = timekeeper.reserve(ProcessorOptions::new()).unwrap();
        let (stalled, _stalled) = limits.build_sized(&timekeeper, idle.id(), FLAG, |size| *size);
        let mut stalled = stalled.with_waker(Waker::noop().clone());
        sender.try_send(1).unwrap();
        assert!(stalled.try_send(1).is_err());
        receiver.try_recv();
        sender.try_send(1).unwrap();
        receiver.try_recv();
        assert!(sender.try_send(1).is_err(), "the promise is due");

        let second = spawn(move || send(&sender, 1));
        finish(&timekeeper, worker);
        let (result, has_waited) = second.join().unwrap();
        assert_eq!(result, Ok(()));
        has_waited
    });
}

#[test]
fn a_reserve_races_with_a_send_for_the_same_bytes() {
    explore(4, &[false, true], || {
        let budget = ByteBudget::new(3);
        let (_owner, [(sender, _receiver)]) = unattended(&Builder::new(1).budget(&budget));
        let racer = spawn(move || sender.try_send(2).is_ok());
        let reserve = budget.reserve(2);
        let is_sent = racer.join().unwrap();
        assert_eq!(
            (reserve.is_ok(), budget.used()),
            (!is_sent, 2 * usize::from(is_sent))
        );
        is_sent
    });
}

#[test]
fn a_new_reserve_refuses_a_waiter_that_can_no_longer_fit() {
    explore(4, &[false, true], || {
        let budget = ByteBudget::new(3);
        let (_owner, [(sender, _receiver)]) = unattended(&Builder::new(2).budget(&budget));
        sender.try_send(1).unwrap();
        let racer = spawn(move || send(&sender, 3));
        let _reserve = budget.reserve(1).unwrap();
        let (result, has_waited) = racer.join().unwrap();
        assert_eq!(result, Err(SendErrorKind::TooLarge));
        has_waited
    });
}

#[test]
fn sends_race_with_a_hand_over() {
    explore(3, &[()], || {
        let (_owner, [(old, mut retiring), mut successor]) = unattended(&Builder::new(2));
        let router = Router::new();
        router.insert((), old);
        let routes = router.clone();
        let racer = spawn(move || (1..=2).for_each(|it| routes.try_send(&(), it).unwrap()));
        router.insert((), successor.0.clone());
        retiring.hand_over(&mut successor).unwrap();
        racer.join().unwrap();
        assert!(std::iter::from_fn(|| successor.1.try_recv()).eq(1..=2));
    });
}
