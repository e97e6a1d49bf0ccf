//! Waiting until a processor has been dropped.

use futures_lite::future::block_on;
use turnwheel::{Context, Error, Events, Handle, ProcessorId, ProcessorOptions};

use crate::support::*;

fn holding(handle: &Handle, held: OnDrop) -> ProcessorId {
    on_event(handle, ProcessorOptions::new(), move |_| _ = &held)
}

#[test]
fn the_reply_comes_after_the_drop_whenever_it_is_asked_for() {
    each_pool(|handle| {
        let gate = Gate::default();
        let (key, in_drop) = (gate.key(), gate.clone());
        let id = holding(handle, OnDrop::new(move || in_drop.pass()));
        let before = handle.join(id).unwrap();
        handle.stop(id).unwrap();
        gate.arrived.wait_for(1);
        let mut replies = [before, handle.join(id).unwrap()];
        for reply in &mut replies {
            assert_eq!(reply.wait_timeout(MS), Err(Error::TimedOut));
        }
        drop(key);
        let [before, during] = replies;
        assert_eq!((before.wait(), block_on(during)), (Ok(()), Ok(())));
        assert_eq!(handle.join(id).unwrap().try_take(), Some(Ok(())));
    });
}

#[test]
fn a_join_that_races_with_the_retirement_is_neither_early_nor_lost() {
    each_pool(|handle| {
        let dropped = Counter::default();
        for round in 1..=2000 {
            let id = holding(handle, dropped.token());
            handle.stop(id).unwrap();
            (0..round % 200).for_each(|_| std::hint::spin_loop());
            assert_eq!(handle.join(id).unwrap().wait(), Ok(()));
            assert_eq!(dropped.get(), round);
        }
    });
}

#[test]
fn a_stale_id_does_not_wait_for_its_slots_next_occupant_and_a_foreign_one_is_refused() {
    let (mut stepper, handle) = stepped(pool(1));
    let [(old, _), (_neighbour, _)] = [(); 2].map(|()| probe(&handle));
    handle.stop(old).unwrap();
    assert_eq!(handle.join(old).unwrap().wait(), Err(Error::WouldDeadlock));
    settle(&mut stepper);
    assert_eq!(handle.join(old).unwrap().wait(), Ok(()));
    let (new, _) = probe(&handle);
    assert_eq!(handle.join(old).unwrap().wait(), Ok(()));
    assert_eq!(handle.join(new).unwrap().try_take(), None);
    assert_eq!(stepped(pool(1)).1.join(new).err(), Some(Error::ForeignId));
}

#[test]
fn a_run_may_not_block_but_a_future_can_await_another_that_panics() {
    each_pool(|handle| {
        let panics = |_: Events, _: &mut Context<'_>| -> Events { panic!("in a run") };
        let id = handle.register(panics).unwrap();
        let (inner, (sender, results)) = (handle.clone(), log());
        let future = async move {
            sender.send(inner.join(id).unwrap().wait()).unwrap();
            sender.send(inner.join(id).unwrap().await).unwrap();
        };
        let waiter = handle.spawn(ProcessorOptions::new(), future).unwrap();
        assert_eq!(results.next(), Err(Error::WouldDeadlock));
        handle.schedule(id, A).unwrap();
        assert_eq!(handle.join(waiter).unwrap().wait(), Ok(()));
        assert_eq!(results.so_far(), [Ok(())]);
    });
}

#[test]
fn it_works_across_a_shutdown_and_for_a_reservation_that_never_starts() {
    each_size(|workers| {
        let ((scheduler, handle), dropped) = (start(pool(workers)), Counter::default());
        let id = holding(&handle, dropped.token());
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let [before, mut reserved] = [id, reservation.id()].map(|id| handle.join(id).unwrap());
        let blocked = block_all(&handle);
        scheduler.shutdown_timeout(MS).unwrap_err();
        let mut during = handle.join(id).unwrap();
        assert_eq!(during.try_take(), None);
        drop(blocked);
        assert_eq!((before.wait(), during.wait()), (Ok(()), Ok(())));
        assert_eq!(
            (dropped.get(), handle.join(id).unwrap().wait()),
            (1, Ok(()))
        );
        assert_eq!(reserved.try_take(), None);
        drop(reservation);
        assert_eq!(reserved.try_take(), Some(Ok(())));
    });
}

#[test]
fn replies_that_are_held_have_a_limit_and_those_that_were_dropped_do_not_count() {
    let (_stepper, handle) = stepped(pool(1).max_requests(2));
    let (id, _) = probe(&handle);
    (0..10).for_each(|_| drop(handle.join(id).unwrap()));
    let replies = [(); 3].map(|()| handle.join(id));
    assert_eq!(
        replies.map(Result::err),
        [None, None, Some(Error::TooManyRequests)]
    );
}
