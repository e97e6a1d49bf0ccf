use std::task::{Context, Poll};

use futures_lite::FutureExt;

use super::super::{CatchUpPermit, PermitRequest, Reader};
use super::readers::WakeCount;
use super::*;

/// A task that awaits a permit.
struct Waiter {
    request: PermitRequest,
    wakes: WakeCount,
    wakes_seen: usize,
}

impl Waiter {
    fn new(request: PermitRequest) -> Self {
        let mut waiter = Self {
            request,
            wakes: WakeCount::new(),
            wakes_seen: 0,
        };
        assert!(waiter.poll().is_none());
        waiter
    }

    fn poll(&mut self) -> Option<CatchUpPermit> {
        match (self.request).poll(&mut Context::from_waker(&self.wakes.waker)) {
            Poll::Ready(permit) => Some(permit),
            Poll::Pending => None,
        }
    }

    fn poll_if_woken(&mut self) -> Option<CatchUpPermit> {
        let wakes = self.wakes.get();
        (std::mem::replace(&mut self.wakes_seen, wakes) < wakes).then(|| self.poll())?
    }

    /// The permit, and how many tenths of a second it took.
    fn wait(&mut self, rig: &mut Rig) -> (CatchUpPermit, u32) {
        for tenths in 0..20 {
            if let Some(permit) = self.poll_if_woken() {
                return (permit, tenths);
            }
            rig.stepper.advance(Duration::from_millis(100));
            rig.settle();
        }
        panic!("no permit came in two seconds");
    }
}

fn two_pages() -> History {
    History::of(&[("a", 2), ("b", 2)])
}

#[test]
fn waiters_that_are_no_longer_polled_hold_up_nobody() {
    for (polls, longest_wait) in [(1, 0), (2, 2)] {
        let mut rig = Rig::new(Hub::builder().catch_up_scans(1));
        let held = rig.hub.try_catch_up_permit();
        let mut left: Vec<_> = (0..100)
            .map(|_| Waiter::new(rig.hub.catch_up_permit()))
            .collect();
        for waiter in left.iter_mut().filter(|_| polls == 2) {
            assert!(waiter.poll().is_none());
        }
        let mut last = Waiter::new(rig.hub.catch_up_permit());
        drop(held);
        assert!(last.wait(&mut rig).1 <= longest_wait);
        // One that comes back has lost nothing.
        assert!(left[0].poll_if_woken().is_some());
    }
}

#[test]
fn a_waiter_gets_the_permit_that_a_cancelled_waiter_was_woken_for() {
    let rig = Rig::new(Hub::builder().catch_up_scans(1));
    let held = rig.hub.try_catch_up_permit();
    let [mut first, mut second] = [(); 2].map(|()| Waiter::new(rig.hub.catch_up_permit()));
    assert!(first.poll().is_none() && second.poll().is_none());
    drop(held);
    assert!(second.poll_if_woken().is_none());
    drop(first);
    assert!(second.poll_if_woken().is_some());
}

#[test]
fn a_reader_with_no_scan_goes_before_one_with_many() {
    let mut rig = Rig::new(Hub::builder().catch_up_scans(2));
    let [greedy, modest] = ["greedy", "modest"].map(|name| Reader::new(name, at(1)));
    let mut held = Vec::from([(); 2].map(|()| rig.hub.catch_up_permit_for(&greedy).wait()));
    let [mut more, mut one] =
        [&greedy, &modest].map(|reader| Waiter::new(rig.hub.catch_up_permit_for(reader)));
    assert!(more.poll().is_none() && one.poll().is_none());
    held.pop();
    assert!(more.poll_if_woken().is_none());
    assert_eq!(one.wait(&mut rig).1, 0);
    assert!(more.poll_if_woken().is_some());
}

#[test]
fn a_stalled_scan_passes_its_permit_on_and_can_still_be_read() {
    let mut rig = Rig::new(Hub::builder().catch_up_scans(1).scan_page_bytes(1));
    let mut feed = start(&rig.hub);
    let mut stalled = rig.catch_up(&mut feed, two_pages()).unwrap();
    let (_permit, tenths) = Waiter::new(rig.hub.catch_up_permit()).wait(&mut rig);
    assert_eq!(tenths, 3);
    (0..100).for_each(|_| rig.tick());
    let pages = [(); 3].map(|()| (rig.settle(), read(&mut stalled)).1);
    assert_eq!(pages, ["a@2", "b@2", "R0"]);
    assert_eq!(rig.hub.catch_up_permits_free(), 0);
}

#[test]
fn at_the_limit_of_open_scans_only_those_that_nobody_reads_are_cut_off() {
    let hub = Hub::builder().catch_up_scans(1).scan_page_bytes(1);
    let mut rig = Rig::new(hub.catch_up_patience(Duration::from_secs(1000)));
    let mut feed = start(&rig.hub);
    let long = History::of(&Vec::from_iter((2..2000).map(|wall| ("a", wall))));
    let mut steady = rig.catch_up(&mut feed, long).unwrap();
    let mut paused = Vec::new();
    for _ in 0..1024 {
        rig.stepper.advance(Duration::from_millis(250));
        paused.push(rig.catch_up(&mut feed, two_pages()).unwrap());
    }
    rig.tick();
    assert!(rig.hub.try_catch_up_permit().is_none());
    for _ in 0..4 {
        assert!(steady.try_recv().unwrap().is_some());
        rig.stepper.advance(Duration::from_secs(500));
        rig.settle();
    }
    assert_eq!(read(&mut paused[0]), "SlowConsumer");
    assert!(rig.hub.try_catch_up_permit().is_some());
}

#[test]
fn readers_take_turns_however_early_one_of_them_asked() {
    let rig = Rig::new(Hub::builder().catch_up_scans(1));
    let [greedy, modest] = ["greedy", "modest"].map(|name| Reader::new(name, at(1)));
    let mut held = rig.hub.try_catch_up_permit();
    let mut waiters = [&greedy, &greedy, &greedy, &modest].map(|reader| {
        let mut waiter = Waiter::new(rig.hub.catch_up_permit_for(reader));
        assert!(waiter.poll().is_none());
        waiter
    });
    for next in [0, 3, 1, 2] {
        drop(held);
        held = waiters[next].poll_if_woken();
        assert!(held.is_some(), "waiter {next} was overtaken");
    }
}

#[test]
fn a_readers_permit_passes_on_while_its_registration_is_held_up() {
    let mut rig = Rig::new(Hub::builder().catch_up_scans(1));
    let mut feed = start(&rig.hub);
    let stuck = Reader::new("stuck", at(1));
    let held = rig.hub.catch_up_permit_for(&stuck).wait().unwrap();
    let (passed_on, tenths) = Waiter::new(rig.hub.catch_up_permit()).wait(&mut rig);
    assert_eq!(tenths, 3);

    let late = Registration::new(feed.span().clone()).catch_up(at(1), held, two_pages());
    let mut late = feed.register(late).unwrap();
    rig.settle();
    assert_eq!(read(&mut late), "a@2 b@2 R0");
    assert_eq!(rig.hub.catch_up_permits_free(), 0);
    drop(passed_on);
    assert_eq!(rig.hub.catch_up_permits_free(), 1);
}

#[test]
fn a_newcomer_does_not_wait_for_the_whole_line() {
    let rig = Rig::new(Hub::builder().catch_up_scans(1));
    let [greedy, modest] = ["greedy", "modest"].map(|name| Reader::new(name, at(1)));
    let held = rig.hub.try_catch_up_permit();
    let mut line = [(); 10].map(|()| Waiter::new(rig.hub.catch_up_permit_for(&greedy)));
    assert!(line.iter_mut().all(|waiter| waiter.poll().is_none()));
    let mut newcomer = Waiter::new(rig.hub.catch_up_permit_for(&modest));
    drop(held);
    let held = line[0].poll_if_woken().unwrap();
    assert!(newcomer.poll_if_woken().is_none());
    drop(held);
    assert!(newcomer.poll_if_woken().is_some());
}
