//! Futures that run as processors.

use turnwheel::mailbox::Builder;
use turnwheel::{Error, GroupOptions, ProcessorOptions, Report};

use crate::support::*;

#[test]
fn a_future_awaits_requests_and_room_and_then_stops() {
    each_pool(|handle| {
        let (reporter, seen) = log();
        let sender = consumer(handle, &Builder::new(1), move |it| {
            reporter.send(it).unwrap()
        });
        let (inner, counter, dropped) = (handle.clone(), probe(handle).0, Counter::default());
        let token = dropped.token();
        let future = async move {
            let _token = token;
            for _ in 0..100 {
                let count = |probe: &mut Probe, _: &mut turnwheel::Context<'_>| {
                    probe.value += 1;
                    probe.value
                };
                let value = inner.request(counter, count).unwrap().await.unwrap();
                sender.send_async(value).await.unwrap();
            }
        };
        let id = handle.spawn(ProcessorOptions::new(), future).unwrap();
        (1..=100).for_each(|value| assert_eq!(seen.next(), value));
        dropped.wait_for(1);
        eventually(|| handle.check(id) == Err(Error::Gone));
    });
}

#[test]
fn futures_share_the_pool_by_their_groups_shares() {
    let (mut stepper, handle) = stepped(pool(1));
    let [large, small] = [(300, 1), (100, 10)].map(|(shares, futures)| {
        let group = handle.create_group(GroupOptions::new().shares(shares));
        let (options, polls) = (
            ProcessorOptions::new().group(&group.unwrap()),
            Counter::default(),
        );
        for polls in std::iter::repeat_n(polls.clone(), futures) {
            let future = async move {
                loop {
                    polls.add(1);
                    futures_lite::future::yield_now().await;
                }
            };
            handle.spawn(options.clone(), future).unwrap();
        }
        polls
    });
    assert!(!stepper.run_until_idle(4000));
    let ratio = large.get() as f64 / small.get() as f64;
    assert!((2.8..3.2).contains(&ratio), "{ratio}");
}

#[test]
fn stop_drops_a_future_that_waits() {
    let (mut stepper, handle) = stepped(pool(1));
    let dropped = Counter::default();
    let token = dropped.token();
    let future = async move {
        let _token = token;
        std::future::pending().await
    };
    let id = handle.spawn(ProcessorOptions::new(), future).unwrap();
    settle(&mut stepper);
    assert_eq!(dropped.get(), 0);
    handle.stop(id).unwrap();
    settle(&mut stepper);
    assert_eq!(dropped.get(), 1);
}

#[test]
fn a_future_that_wakes_itself_as_it_ends_is_not_polled_again_and_one_that_panics_is_reported() {
    let (builder, reports) = with_reports(pool(1));
    let (mut stepper, handle) = stepped(builder);
    let ends = async {
        let waker = std::future::poll_fn(|cx| std::task::Poll::Ready(cx.waker().clone())).await;
        waker.wake();
    };
    handle.spawn(ProcessorOptions::new(), ends).unwrap();
    let panics = handle.spawn(ProcessorOptions::new(), async { panic!("in a poll") });
    settle(&mut stepper);
    let reports: Vec<_> = reports.try_iter().collect();
    assert!(matches!(reports[..], [Report::Panic { id, .. }] if id == panics.ok()));
}
