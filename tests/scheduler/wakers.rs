//! A `Waker` for an ID and flags lets async code wake a processor.

use std::pin::Pin;
use std::task::{self, Poll};
use std::thread;

use turnwheel::{Context, Events, mailbox};

use crate::support::*;

#[test]
fn a_waker_and_its_clones_raise_their_flags_from_any_thread() {
    each_pool(|handle| {
        let (id, runs) = probe(handle);
        let waker = handle.waker(id, A | B);
        waker.wake_by_ref();
        assert_eq!(runs.next(), A | B);
        let clone = waker.clone();
        assert!(clone.will_wake(&waker));
        drop(waker);
        thread::spawn(move || clone.wake());
        assert_eq!(runs.next(), A | B);
    });
}

#[test]
fn a_waker_keeps_nothing_alive_and_outlasts_the_scheduler() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let (id, runs) = probe(&handle);
        let waker = handle.waker(id, A);
        drop((scheduler, handle));
        waker.wake();
        assert_eq!(runs.until_dropped(), [STOPPED]);
    });
}

#[test]
fn a_processor_can_drive_a_future_that_waits_for_other_processors() {
    each_pool(|handle| {
        let (reporter, sent) = log();
        let sink = consumer(handle, &mailbox::Builder::new(1), move |value: u64| {
            reporter.send(value).unwrap()
        });
        let (source, requester) = (probe(handle).0, handle.clone());
        let mut pump: Pin<Box<dyn Future<Output = ()> + Send>> = Box::pin(async move {
            for _ in 0..200 {
                let next = |probe: &mut Probe, _: &mut Context<'_>| {
                    probe.value += 2;
                    probe.value
                };
                let value = requester.request(source, next).unwrap().await.unwrap();
                sink.send_async(value - 1).await.unwrap();
                sink.send_async(value).await.unwrap();
            }
        });
        let driver = move |events: Events, cx: &mut Context<'_>| {
            let waker = cx.handle().waker(cx.id(), A);
            let finished = events.contains(STOPPED)
                || pump.as_mut().poll(&mut task::Context::from_waker(&waker)) == Poll::Ready(());
            if finished { STOPPED } else { DONE }
        };
        handle
            .schedule(handle.register(driver).unwrap(), A)
            .unwrap();
        (1..=400).for_each(|value| assert_eq!(sent.next(), value));
    });
}
