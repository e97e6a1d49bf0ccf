//! A stale or foreign ID gets an error and never reaches a stranger.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use turnwheel::mailbox::{self, SendErrorKind};
use turnwheel::{Error, Handle, ProcessorId, ProcessorOptions, Scheduler};

use crate::support::*;

#[test]
fn nothing_meant_for_the_old_owner_of_a_slot_reaches_the_new_one() {
    // With room for one processor, the slot has to be reused.
    let (mut stepper, handle) = stepped(pool(1).max_processors(1).tick_period(MS));
    let (old, _) = probe_with(&handle, ProcessorOptions::new().ticks(true).priority(true));
    let waker = handle.waker(old, A);
    let timer = handle.schedule_after(old, A, 5 * MS).unwrap();
    let (sender, _receiver) = mailbox::Builder::new(1).build(&handle, old, DATA);
    handle.broadcast(B);
    handle.stop(old).unwrap();
    settle(&mut stepper);

    let (new, runs) = probe(&handle);
    assert_ne!(new, old);
    assert_eq!(handle.schedule(old, A), Err(Error::Gone));
    assert_eq!(handle.stop(old), Err(Error::Gone));
    assert_eq!(handle.set_ticks(old, true), Err(Error::Gone));
    assert_eq!(handle.schedule_many(&[old], A), 0);
    assert_eq!(
        handle
            .request(old, |probe: &mut Probe, _| probe.value += 1)
            .err(),
        Some(Error::Gone)
    );
    assert_eq!(sender.try_send(()).unwrap_err().kind(), SendErrorKind::Gone);
    waker.wake();
    stepper.advance(HOUR);
    settle(&mut stepper);
    assert!(!handle.cancel_timer(timer));
    assert_eq!(runs.so_far(), []);
    assert_eq!(handle.check(new), Ok(()));
}

#[test]
fn an_id_is_never_issued_twice() {
    let (mut stepper, handle) = stepped(pool(1).max_processors(1));
    let mut issued = HashSet::new();
    // Enough to wrap a 16-bit generation.
    for _ in 0..70_000 {
        let id = on_event(&handle, ProcessorOptions::new(), |_| ());
        assert!(issued.insert(id), "{id} was issued twice");
        handle.stop(id).unwrap();
        settle(&mut stepper);
    }
}

#[test]
fn an_id_from_another_scheduler_is_refused_even_after_that_one_is_gone() {
    let first_id = |handle: &Handle| probe(handle).0;
    let (stepper, handle) = stepped(pool(1));
    let foreign = first_id(&handle);
    let foreign_timer = handle.schedule_after(foreign, A, MS).unwrap();
    drop((stepper, handle));
    for _ in 0..300 {
        let (mut stepper, handle) = stepped(pool(1));
        let (local, runs) = probe(&handle);
        handle.schedule_after(local, B, MS).unwrap();
        assert_ne!(local, foreign);
        assert_eq!(handle.schedule(foreign, A), Err(Error::ForeignId));
        assert_eq!(handle.schedule_many(&[foreign], A), 0);
        assert!(!handle.cancel_timer(foreign_timer));
        handle.waker(foreign, A).wake();
        stepper.advance(HOUR);
        settle(&mut stepper);
        assert_eq!(runs.so_far(), [B]);
    }
}

#[test]
fn a_run_cannot_schedule_a_foreign_id() {
    let (_other_stepper, other) = stepped(pool(1));
    let (foreign, _) = probe(&other);
    each_pool(move |handle| {
        let (sender, results) = log();
        let id = on_event(handle, ProcessorOptions::new(), move |cx| {
            sender.send(cx.schedule(foreign, A)).unwrap()
        });
        handle.schedule(id, A).unwrap();
        assert_eq!(results.next(), Err(Error::ForeignId));
    });
}

#[test]
fn a_run_can_use_another_schedulers_handle() {
    each_pool(|handle| {
        let (_other_scheduler, other) = start(pool(1));
        let (target, runs) = probe(&other);
        let id = on_event(handle, on_shard(1), move |_| {
            other.schedule(target, B).unwrap()
        });
        handle.schedule(id, A).unwrap();
        assert_eq!(runs.next(), B);
    });
}

#[test]
fn stale_posts_that_race_with_reuse_reach_nobody() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers));
        let (target, ended) = (Mutex::new(None::<ProcessorId>), AtomicBool::new(false));
        let mut strays = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !ended.load(SeqCst) {
                    let Some(id) = *target.lock().unwrap() else {
                        continue;
                    };
                    (0..100).for_each(|_| _ = handle.schedule(id, A));
                    thread::yield_now();
                }
            });
            // Only every other processor's ID is published, so the rest must never see the flag.
            for published in [true, false].into_iter().cycle().take(600) {
                let (id, runs) = probe_with(&handle, on_shard(0));
                if published {
                    *target.lock().unwrap() = Some(id);
                }
                handle.stop(id).unwrap();
                let runs = runs.until_dropped();
                if !published && runs != [STOPPED] {
                    strays.push(runs);
                }
            }
            ended.store(true, SeqCst);
        });
        assert!(strays.is_empty(), "{strays:?}");
    });
}

#[test]
fn a_dropped_reservation_frees_its_id_and_its_events() {
    let (mut stepper, handle) = stepped(Scheduler::builder().workers(1).max_processors(1));
    let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
    let id = reservation.id();
    handle.schedule(id, A).unwrap();
    let mut reply = handle.request(id, |_: &mut Probe, _| ()).unwrap();
    drop(reservation);
    settle(&mut stepper);
    assert_eq!(handle.schedule(id, A), Err(Error::Gone));
    assert_eq!(reply.try_take(), Some(Err(Error::Gone)));
    let (_, runs) = probe(&handle);
    settle(&mut stepper);
    assert_eq!(runs.so_far(), []);
}
