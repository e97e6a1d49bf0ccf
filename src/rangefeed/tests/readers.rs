use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};

use futures_lite::StreamExt;
use futures_lite::future::block_on;

use super::super::{PermitRequest, SubscriptionSet, SyncPoint};
use super::*;

struct Count(AtomicUsize);

impl Wake for Count {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

pub(super) struct WakeCount {
    count: Arc<Count>,
    pub waker: Waker,
}

impl WakeCount {
    pub(super) fn new() -> Self {
        let count = Arc::new(Count(AtomicUsize::new(0)));
        let waker = Arc::clone(&count).into();
        Self { count, waker }
    }

    pub(super) fn get(&self) -> usize {
        self.count.0.load(Ordering::Relaxed)
    }
}

#[test]
fn the_public_types_cross_threads() {
    fn check<T: Send + Sync + Unpin>() {}
    check::<(Hub, Rangefeed, Subscription, SubscriptionSet<u8>)>();
    check::<(PermitRequest, SyncPoint, Error, Event)>();
}

#[test]
fn a_stream_is_woken_once_and_ends_after_its_status() {
    let mut rig = Rig::new(Hub::builder());
    let mut feed = start(&rig.hub);
    let mut subscription = subscribe(&mut feed, whole());
    assert_eq!(subscription.recv(), Err(Error::WouldDeadlock));
    let wakes = WakeCount::new();
    let mut cx = Context::from_waker(&wakes.waker);
    assert!(subscription.poll_next(&mut cx).is_pending());
    feed.ingest([write("a", 1)]).unwrap();
    drop(feed);
    rig.settle();
    assert_eq!(wakes.get(), 1);
    let seen: Vec<_> = block_on(subscription.map(|it| it.map(|it| describe(&it))).collect());
    assert_eq!(
        seen,
        [Ok("R0".into()), Ok("a@1".into()), Err(Error::Closed)]
    );
}

#[test]
fn members_take_turns_and_leave_after_their_status() {
    let mut rig = Rig::new(Hub::builder());
    let (mut feed, mut set) = (start(&rig.hub), SubscriptionSet::new());
    for key in ["replaced", "x", "y"] {
        set.insert(key, subscribe(&mut feed, whole()));
    }
    set.insert("replaced", subscribe(&mut feed, whole()));
    assert_eq!(feed.registrations(), 3);
    assert!(set.remove("replaced") && !set.remove(&"replaced"));
    feed.ingest([write("a", 1)]).unwrap();
    feed.stop(Error::Merge);
    rig.settle();
    let seen = set.map(|(key, next)| match next {
        Ok(event) => format!("{key}:{}", describe(&event)),
        Err(status) => format!("{key}:{status:?}"),
    });
    let seen: Vec<_> = block_on(seen.collect());
    assert_eq!(seen.join(" "), "x:R0 y:R0 x:a@1 y:a@1 x:Merge y:Merge");
}

#[test]
fn a_panicking_callback_cannot_leave_a_gap() {
    let mut rig = Rig::new(Hub::builder());
    let (mut feed, mut set) = (start(&rig.hub), SubscriptionSet::new());
    let mut single = subscribe(&mut feed, whole());
    set.insert((), subscribe(&mut feed, whole()));
    rig.ingest(&mut feed, write("a", 1));
    assert!(catch_unwind(AssertUnwindSafe(|| single.drain(|_| panic!("a callback")))).is_err());
    assert!(catch_unwind(AssertUnwindSafe(|| set.drain(|_, _| panic!("a callback")))).is_err());
    rig.ingest(&mut feed, write("b", 2));
    assert_eq!(single.try_recv(), Err(Error::Panicked));
    assert_eq!(set.try_recv(), Some(((), Err(Error::Panicked))));
    assert_eq!(rig.hub.memory_used(), 0);
}

#[test]
fn a_sleeping_set_misses_nothing_from_many_ranges() {
    const RANGES: usize = 50;
    const WRITES: u64 = 200;
    let (_scheduler, hub) = threaded(Hub::builder());
    let mut feeds: Vec<_> = (0..RANGES).map(|_| start(&hub)).collect();
    let mut set = SubscriptionSet::new();
    for (range, feed) in feeds.iter_mut().enumerate() {
        set.insert((range, 0), subscribe(feed, whole()));
        if range % 2 == 0 {
            set.insert((range, 1), subscribe(feed, whole()));
        }
    }
    let writer = std::thread::spawn(move || {
        for wall in 1..=WRITES {
            for feed in &mut feeds {
                feed.ingest([write("a", wall)]).unwrap();
            }
        }
    });
    let mut next_walls = [[0; 2]; RANGES];
    while !set.is_empty() {
        assert!(set.wait(WATCHDOG).unwrap());
        set.drain(|&(range, copy), next| {
            let wall = &mut next_walls[range][copy];
            match next {
                Ok(event) => assert_eq!(event.timestamp(), at(*wall)),
                Err(status) => assert_eq!((status, *wall), (Error::Closed, WRITES + 1)),
            }
            *wall += 1;
        });
    }
    writer.join().unwrap();
    assert_eq!(hub.memory_used(), 0);
}

struct PanicsOnWake;

impl Wake for PanicsOnWake {
    fn wake(self: Arc<Self>) {
        panic!("a waker");
    }
}

#[test]
fn a_panicking_waker_harms_no_sibling() {
    let mut rig = Rig::new(Hub::builder());
    let mut feed = start(&rig.hub);
    let (mut broken, mut sibling) = (subscribe(&mut feed, whole()), subscribe(&mut feed, whole()));
    let waker = Arc::new(PanicsOnWake).into();
    assert!(
        broken
            .poll_ready(&mut Context::from_waker(&waker))
            .is_pending()
    );
    rig.ingest(&mut feed, write("a", 1));
    assert_eq!(read(&mut sibling), "R0 a@1");
}
