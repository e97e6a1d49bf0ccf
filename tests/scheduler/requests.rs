//! Requests: a closure runs on a processor's state, and its caller gets a result or an error.

use std::thread;
use std::time::Duration;

use turnwheel::{Context, Error, ProcessorOptions};

use crate::support::*;

fn increment(probe: &mut Probe, _: &mut Context<'_>) -> u64 {
    probe.value += 1;
    probe.value
}

#[test]
fn every_way_of_waiting_gets_the_result_and_run_is_not_called() {
    each_pool(|handle| {
        let (id, runs) = probe(handle);
        let request = || handle.request(id, increment).unwrap();
        assert_eq!(request().wait(), Ok(1));
        assert_eq!(request().wait_timeout(Duration::MAX), Ok(2));
        assert_eq!(futures_lite::future::block_on(request()), Ok(3));
        let mut reply = request();
        eventually(|| {
            reply
                .try_take()
                .inspect(|result| assert_eq!(*result, Ok(4)))
                .is_some()
        });
        assert_eq!(runs.so_far(), []);
    });
}

#[test]
fn requests_run_in_order_and_one_at_a_time() {
    each_pool(|handle| {
        let (id, _) = probe(handle);
        let client = || {
            for _ in 0..20 {
                let replies: Vec<_> = (0..50)
                    .map(|_| handle.request(id, increment).unwrap())
                    .collect();
                assert!(
                    replies
                        .into_iter()
                        .map(|reply| reply.wait().unwrap())
                        .is_sorted()
                );
            }
        };
        thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(client)));
        assert_eq!(handle.request(id, increment).unwrap().wait(), Ok(3001));
    });
}

#[test]
fn a_request_can_schedule_its_own_processor() {
    each_pool(|handle| {
        let (id, runs) = probe(handle);
        assert_eq!(
            handle
                .request(id, |_: &mut Probe, cx| cx.schedule(cx.id(), B))
                .unwrap()
                .wait(),
            Ok(Ok(()))
        );
        assert_eq!(runs.next(), B);
    });
}

#[test]
fn a_request_that_ran_keeps_its_result_through_stop_and_shutdown() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let (id, runs) = probe(&handle);
        let reply = handle
            .request(id, |_: &mut Probe, cx| cx.handle().stop(cx.id()))
            .unwrap();
        assert_eq!(runs.until_dropped(), [STOPPED]);
        scheduler.shutdown();
        assert_eq!(reply.wait(), Ok(Ok(())));
    });
}

#[test]
fn a_request_that_races_with_stop_has_a_result_exactly_if_it_ran() {
    each_pool(|handle| {
        for round in 0..100 {
            let ((id, _), ran) = (probe(handle), Counter::default());
            let results = thread::scope(|scope| {
                scope.spawn(|| {
                    ran.wait_for(round % 10);
                    handle.stop(id).unwrap();
                });
                let request = |_| {
                    let ran = ran.clone();
                    handle.request(id, move |_: &mut Probe, _| ran.add(1))
                };
                let replies: Vec<_> = (0..100).map(request).collect();
                replies
                    .into_iter()
                    .map(|reply| reply.and_then(|reply| reply.wait()))
                    .collect::<Vec<_>>()
            });
            assert!(
                results
                    .iter()
                    .all(|result| matches!(result, Ok(()) | Err(Error::Gone))),
                "{results:?}"
            );
            assert_eq!(results.iter().flatten().count(), ran.get());
        }
    });
}

#[test]
fn a_request_for_the_wrong_type_fails_and_harms_nothing() {
    each_pool(|handle| {
        let id = on_event(handle, ProcessorOptions::new(), |_| ());
        assert_eq!(
            handle.request(id, increment).and_then(|reply| reply.wait()),
            Err(Error::WrongType)
        );
        assert_eq!(handle.check(id), Ok(()));
    });
}

#[test]
fn a_reply_that_timed_out_can_be_waited_for_again() {
    each_pool(|handle| {
        let (id, _) = probe(handle);
        let blocked = block_all(handle);
        let mut reply = handle.request(id, increment).unwrap();
        assert_eq!(reply.try_take(), None);
        assert_eq!(reply.wait_timeout(Duration::ZERO), Err(Error::TimedOut));
        assert_eq!(reply.wait_timeout(MS), Err(Error::TimedOut));
        drop(blocked);
        assert_eq!(reply.wait(), Ok(1));
    });
}

#[test]
fn a_reply_wakes_the_waker_of_its_latest_poll() {
    let (mut stepper, handle) = stepped(pool(1));
    let mut reply = Polled::pending(handle.request(probe(&handle).0, increment).unwrap());
    assert!(reply.poll().is_pending());
    settle(&mut stepper);
    assert_eq!(reply.finish(), Ok(1));
}

#[test]
fn a_reply_that_was_taken_gives_an_error_and_not_a_hang() {
    each_pool(|handle| {
        let mut reply = handle.request(probe(handle).0, increment).unwrap();
        assert_eq!(reply.wait_timeout(HOUR), Ok(1));
        assert_eq!(reply.wait(), Err(Error::AlreadyTaken));
    });
}

#[test]
fn a_request_whose_reply_is_dropped_still_runs_and_its_result_is_dropped() {
    let (mut stepper, handle) = stepped(pool(1));
    let results = Counter::default();
    let made = results.clone();
    drop(
        handle
            .request(probe(&handle).0, move |_: &mut Probe, _| made.token())
            .unwrap(),
    );
    settle(&mut stepper);
    assert_eq!(results.get(), 1);
}

#[test]
fn requests_to_a_reservation_wait_for_its_start() {
    each_pool(|handle| {
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let reply = handle.request(reservation.id(), increment).unwrap();
        reservation.start(Probe::new().0).unwrap();
        assert_eq!(reply.wait(), Ok(1));
    });
}

#[test]
fn shutdown_answers_requests_to_a_reservation_that_never_starts() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let mut reply = handle.request(reservation.id(), increment).unwrap();
        scheduler.shutdown();
        assert_eq!(reply.try_take(), Some(Err(Error::ShuttingDown)));
    });
}

#[test]
fn the_queue_of_requests_has_a_limit_and_is_served_a_budget_at_a_time() {
    let (mut stepper, handle) = stepped(pool(1).run_budget(10));
    let (id, _) = probe(&handle);
    let mut replies: Vec<_> = (0..1_000_000)
        .map_while(|_| handle.request(id, increment).ok())
        .collect();
    assert_eq!(
        handle.request(id, increment).err(),
        Some(Error::TooManyRequests)
    );

    let (neighbour, runs) = probe(&handle);
    handle.schedule(neighbour, A).unwrap();
    while runs.so_far().is_empty() {
        assert!(stepper.step());
    }
    assert_eq!(
        replies[20].try_take(),
        None,
        "the neighbour waited for more than a budget of requests"
    );
    settle(&mut stepper);
    assert_eq!(
        replies.pop().unwrap().try_take(),
        Some(Ok(replies.len() as u64 + 1))
    );
    assert!(handle.request(id, increment).is_ok());
}

#[test]
fn a_requesters_panicking_waker_does_not_retire_the_processor() {
    struct Broken;
    impl std::task::Wake for Broken {
        fn wake(self: std::sync::Arc<Self>) {
            panic!("the runtime is gone");
        }
    }
    let (mut stepper, handle) = stepped(pool(1));
    let (id, _runs) = probe(&handle);
    let mut reply = handle.request(id, |_: &mut Probe, _| 1).unwrap();
    let waker = std::sync::Arc::new(Broken).into();
    let polled = std::pin::Pin::new(&mut reply).poll(&mut std::task::Context::from_waker(&waker));
    assert!(polled.is_pending());
    settle(&mut stepper);
    assert_eq!((reply.try_take(), handle.check(id)), (Some(Ok(1)), Ok(())));
}
