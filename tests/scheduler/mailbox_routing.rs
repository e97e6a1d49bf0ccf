//! Routes by key, and messages that move to a successor.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use turnwheel::mailbox::SendErrorKind::*;
use turnwheel::mailbox::{Builder, ByteBudget, Receiver, Router};
use turnwheel::{Context, Events, Handle, ProcessorOptions};

use crate::mailbox::{refusal, undrained};
use crate::support::*;

fn contents<T>(receiver: &mut Receiver<T>) -> Vec<T> {
    std::iter::from_fn(|| receiver.try_recv()).collect()
}

#[test]
fn a_replaced_range_can_not_remove_its_successors_route() {
    let (_stepper, handle) = stepped(pool(1));
    let [(old, _old), (new, mut receiver)] = [(); 2].map(|()| undrained(&handle, &Builder::new(1)));
    let (router, old_id, new_id) = (Router::new(), old.id(), new.id());
    assert_eq!(router.insert("a", old), None);
    assert_eq!(router.insert("a", new), Some(old_id));
    assert!(!router.remove(&"a", old_id));
    assert_eq!(router.get(&"a").map(|sender| sender.id()), Some(new_id));

    router.send(&"a", 1).unwrap();
    assert_eq!(refusal(router.try_send(&"a", 2)), (Full, 2));
    router.send_control(&"a", 3).unwrap();
    assert_eq!(contents(&mut receiver), [1, 3]);
    handle.stop(new_id).unwrap();
    assert_eq!(refusal(router.send_timeout(&"a", 4, HOUR)), (Gone, 4));
    assert!(router.remove(&"a", new_id));
    assert_eq!(refusal(router.try_send(&"a", 5)), (NoRoute, 5));
}

#[test]
fn a_hand_over_goes_in_front_keeps_its_bytes_and_sends_waiters_to_the_successor() {
    let (mut stepper, handle) = stepped(pool(1));
    let budget = ByteBudget::new(100);
    let (old, mut retiring) = undrained(&handle, &Builder::new(3).budget(&budget));
    let (id, runs) = probe(&handle);
    let mut successor = Builder::new(1).build(&handle, id, B);
    let router = Router::new();
    router.insert(7, old.clone());
    (1..=3).for_each(|number| router.try_send(&7, number).unwrap());
    let mut waiting = Polled::pending(router.send_async(&7, 5));

    router.insert(7, successor.0.clone());
    router.try_send(&7, 4).unwrap();
    settle(&mut stepper);
    runs.so_far();
    retiring.hand_over(&mut successor).unwrap();
    settle(&mut stepper);
    assert_eq!((runs.so_far(), budget.used()), (vec![B], 6));
    assert_eq!(refusal(old.try_send(9)), (Gone, 9));

    assert!(waiting.is_woken() && waiting.poll().is_pending());
    assert_eq!(contents(&mut successor.1), [1, 2, 3, 4]);
    waiting.finish().unwrap();
    assert_eq!((contents(&mut successor.1), budget.used()), (vec![5], 0));
}

#[test]
fn a_split_moves_the_chosen_messages_and_frees_their_room() {
    let (_stepper, handle) = stepped(pool(1));
    let [(sender, mut left), mut right] = [(); 2].map(|()| undrained(&handle, &Builder::new(600)));
    (0..600).for_each(|number| sender.try_send(number).unwrap());
    let waiting = Polled::pending(sender.send_async(600));
    left.split_off(&mut right, |number| number % 2 == 1)
        .unwrap();
    waiting.finish().unwrap();
    assert!(contents(&mut left).into_iter().eq((0..=600).step_by(2)));
    assert!(contents(&mut right.1).into_iter().eq((1..600).step_by(2)));
}

#[test]
fn a_move_that_fails_loses_nothing() {
    let (_stepper, handle) = stepped(pool(1));
    let [(sender, mut receiver), mut successor] =
        [(); 2].map(|()| undrained(&handle, &Builder::new(4)));
    (1..=3).for_each(|number| sender.try_send(number).unwrap());
    let split = || {
        receiver.split_off(&mut successor, |&number| {
            number < 3 || panic!("in a filter")
        })
    };
    assert!(catch_unwind(AssertUnwindSafe(split)).is_err());

    handle.stop(successor.0.id()).unwrap();
    assert_eq!(receiver.hand_over(&mut successor), Err(Gone));
    assert_eq!(receiver.split_off(&mut successor, |_| true), Err(Gone));
    sender.try_send(4).unwrap();
    assert_eq!(contents(&mut receiver), [1, 2, 3, 4]);
}

type Numbered = (usize, u32);

/// Starts a range that takes one message, and then hands the rest to a new range.
fn start_range(
    handle: &Handle,
    router: Router<(), Numbered>,
    seen: std::sync::mpsc::Sender<Numbered>,
    predecessor: Option<&mut Receiver<Numbered>>,
) {
    // The last of them may meet the shutdown.
    let Ok(reservation) = handle.reserve(ProcessorOptions::new()) else {
        return;
    };
    let mut mailbox = Builder::new(8).build(handle, reservation.id(), DATA);
    router.insert((), mailbox.0.clone());
    if let Some(predecessor) = predecessor {
        let _ = predecessor.hand_over(&mut mailbox);
    }
    let range = move |events: Events, cx: &mut Context<'_>| {
        let Some(message) = mailbox.1.try_recv().filter(|_| !events.contains(STOPPED)) else {
            return DONE;
        };
        seen.send(message).unwrap();
        start_range(
            cx.handle(),
            router.clone(),
            seen.clone(),
            Some(&mut mailbox.1),
        );
        STOPPED
    };
    let _ = reservation.start(range);
}

#[test]
fn no_message_is_lost_or_reordered_while_a_range_is_replaced_again_and_again() {
    each_pool(|handle| {
        let (router, (reporter, seen)) = (Router::new(), log());
        start_range(handle, router.clone(), reporter, None);
        thread::scope(|scope| {
            for from in 0..3 {
                let router = &router;
                scope.spawn(move || (0..300).for_each(|it| router.send(&(), (from, it)).unwrap()));
            }
        });
        let mut next = [0; 3];
        for (from, number) in (0..900).map(|_| seen.next()) {
            assert_eq!(number, next[from]);
            next[from] += 1;
        }
    });
}
