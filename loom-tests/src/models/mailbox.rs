//! Mailboxes. A sender that is never woken shows as a deadlock.

use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use crate::harness::*;
use crate::scheduler::mailbox::{Builder, ByteBudget, Receiver, SendErrorKind, Sender};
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
    explore(3, &[false, true], || {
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
    explore(3, &[0, 1, 2], || {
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
