//! Requests and their replies.

use std::pin::pin;

use crate::harness::*;
use crate::scheduler::request::reply::Errand;
use crate::scheduler::{Context, Error, Events, Processor, ProcessorOptions};
use crate::wait::block_on;

struct Counter(loom::cell::Cell<u32>);

impl Processor for Counter {
    fn run(&mut self, _: Events, _: &mut Context<'_>) -> Events {
        Events::empty()
    }
}

fn counter() -> Counter {
    Counter(loom::cell::Cell::new(0))
}

fn increment(counter: &mut Counter, _: &mut Context<'_>) -> u32 {
    counter.0.set(counter.0.get() + 1);
    counter.0.get()
}

#[test]
fn a_reply_wakes_its_waiter() {
    explore(5, &[7], || {
        let (errand, reply) = Errand::new(7, false);
        let sender = spawn(move || errand.answer(errand.perform(Ok)));
        let result = reply.wait().unwrap();
        sender.join().unwrap();
        result
    });
}

#[test]
fn a_refusal_wakes_its_waiter() {
    explore(5, &[()], || {
        let (errand, reply) = Errand::<u32, _>::new((), false);
        let sender = spawn(move || errand.decline(Error::Gone));
        assert_eq!(reply.wait(), Err(Error::Gone));
        sender.join().unwrap();
    });
}

/// The second request arrives before, during or after the turn that serves the first.
#[test]
fn requests_run_in_order_with_no_further_traffic() {
    explore(2, &[(1, 2)], || {
        let (handle, [worker]) = scheduler();
        let id = handle.register(counter()).unwrap();
        let worker = start(&handle, worker);
        let replies = [(); 2].map(|()| handle.request(id, increment).unwrap());
        let [first, second] = replies.map(|reply| block_on(pin!(reply), None).unwrap().unwrap());
        shut_down(&handle);
        worker.join().unwrap();
        (first, second)
    });
}

#[test]
fn a_request_accepted_before_a_stop_returns_its_result() {
    explore(4, &[false, true], || {
        let (handle, [mut worker]) = scheduler();
        let id = handle.register(counter()).unwrap();
        let other = handle.clone();
        let stopper = spawn(move || {
            other.stop(id).unwrap();
            drain(&other, &mut worker);
            worker
        });
        let request = handle.request(id, increment);
        drain(&handle, &mut stopper.join().unwrap());
        let was_accepted = request.is_ok();
        match request {
            Ok(mut reply) => assert_eq!(reply.try_take(), Some(Ok(1))),
            Err(error) => assert_eq!(error, Error::Gone),
        }
        was_accepted
    });
}

#[test]
fn a_request_that_can_never_run_gets_an_error() {
    explore(4, &[false, true], || {
        let (handle, [_worker]) = scheduler();
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let id = reservation.id();
        let dropper = spawn(move || drop(reservation));
        let request = handle.request(id, increment);
        let was_accepted = request.is_ok();
        assert_eq!(
            request.and_then(|reply| block_on(pin!(reply), None).unwrap()),
            Err(Error::Gone)
        );
        dropper.join().unwrap();
        was_accepted
    });
}

/// The outcome is whether the reply had to wait.
#[test]
fn a_join_races_with_the_retirement() {
    explore(3, &[false, true], || {
        let (handle, [worker]) = scheduler();
        let (processor, runs) = recorder();
        let id = handle.register(processor).unwrap();
        handle.stop(id).unwrap();
        let worker = start_draining(&handle, worker);
        let mut reply = handle.join(id).unwrap();
        let has_to_wait = reply.try_take().is_none();
        if has_to_wait {
            block_on(pin!(reply), None).unwrap().unwrap();
        }
        assert_eq!(runs.entries(), [Events::STOPPED]);
        finish(&handle, worker.join().unwrap());
        has_to_wait
    });
}

/// The worker would free the slot later, with others. But its next run blocks until the join is over.
#[test]
fn a_join_does_not_wait_for_a_departure_that_is_held_back() {
    explore(2, &[false, true], || {
        let (handle, [worker]) = scheduler_with(|builder| builder.max_processors(8));
        let (gate, opened) = Errand::new((), false);
        let mut opened = Some(opened);
        let blocker = move |_: Events, _: &mut Context<'_>| {
            _ = opened.take().map(|opened| block_on(pin!(opened), None));
            Events::empty()
        };
        let ids = [handle.register(counter()), handle.register(blocker)].map(Result::unwrap);
        handle.schedule_many(&ids, Events::STOPPED);
        let worker = start(&handle, worker);
        let mut reply = handle.join(ids[0]).unwrap();
        let has_to_wait = reply.try_take().is_none();
        if has_to_wait {
            block_on(pin!(reply), None).unwrap().unwrap();
        }
        loom::skip_branch();
        gate.answer(Ok(()));
        shut_down(&handle);
        worker.join().unwrap();
        has_to_wait
    });
}
