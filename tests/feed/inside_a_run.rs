//! A call that would wait for a worker gets an error inside a run.

use std::sync::mpsc;
use std::time::Duration;

use turnwheel::feed::{Callbacks, Error, Item, Running, StreamRequest};
use turnwheel::{Context, Events};

use crate::pool::Pool;
use crate::support::{Mistake, Node, Script, WATCHDOG, span, ts, value};

/// Calls `call` in a run on a pool's only worker.
fn in_run<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    in_run_of(&Pool::threads(1), call)
}

fn in_run_of<T: Send + 'static>(pool: &Pool, call: impl FnOnce() -> T + Send + 'static) -> T {
    let (mut call, (answer, answers)) = (Some(call), mpsc::channel());
    let processor = move |_: Events, _: &mut Context<'_>| {
        if let Some(call) = call.take() {
            answer.send(call()).unwrap();
        }
        Events::STOPPED
    };
    let id = pool.handle().register(processor).unwrap();
    pool.handle().schedule(id, Events::QUEUED_DATA).unwrap();
    pool.step();
    answers.recv_timeout(WATCHDOG).expect("the run hangs")
}

#[test]
fn a_client_refuses_to_wait_and_goes_on() {
    let outcomes = in_run(|| {
        let script = Script::new("");
        let mut client = script.client("az").build().unwrap();
        let refused = client.recv_timeout(Duration::MAX);
        let polled = client.recv_timeout(Duration::ZERO);
        script.send("az", value("k", 2));
        [refused, polled, client.recv_timeout(Duration::MAX)]
    });
    let ready = Ok(Some(Item::Event(value("k", 2))));
    assert_eq!(outcomes, [Err(Error::WouldDeadlock), Ok(None), ready]);
}

#[test]
fn a_stepped_run_may_not_wait_either_but_its_thread_may_afterwards() {
    let wait = || {
        let mut client = Script::new("").client("az").build().unwrap();
        client.recv_timeout(Duration::from_millis(1))
    };
    let refused = in_run_of(&Pool::stepped(1), wait);
    assert_eq!([refused, wait()], [Err(Error::WouldDeadlock), Ok(None)]);
}

#[cfg(feature = "watcher")]
#[test]
fn a_watcher_refuses_to_wait() {
    use turnwheel::watcher::{self, BoxError, Update, Watcher};

    struct Changed;

    impl Update for Changed {
        type Target = ();

        fn target(&self) {}

        fn merge(&mut self, _: Self) -> Result<(), BoxError> {
            Ok(())
        }
    }

    let builder = Watcher::builder(crate::support::ts(1));
    let builder = builder.feed(Script::new("").client("az"), |_| Ok([Changed]));
    let refusal = in_run(|| builder.build().unwrap().recv_timeout(Duration::MAX).err());
    assert_eq!(refusal, Some(watcher::Error::Feed(Error::WouldDeadlock)));
}

#[test]
fn a_run_does_not_wait_for_the_callback_of_a_spawned_feed() {
    type End = fn(Running) -> Option<Error>;
    let endings: [(End, _); 3] = [
        (|feed| feed.close().err(), Some(Error::WouldDeadlock)),
        (|feed| Some(feed.wait()), Some(Error::WouldDeadlock)),
        (|_dropped| None, None),
    ];
    for (end, expected) in endings {
        let script = Script::new("");
        let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let on_change = move |_| {
            enter.send(()).unwrap();
            let _ = released.recv();
        };
        let feed = script.client("az").spawn(Callbacks::new(on_change, drop));
        script.send("az", value("k", 2));
        script.send("az", value("k", 3));
        entered.recv_timeout(WATCHDOG).unwrap();
        assert_eq!(in_run(move || end(feed.unwrap())), expected);
        drop(release);
        assert_eq!(entered.iter().count(), 0, "a callback ran after the end");
    }
}

#[test]
fn an_empty_set_refuses_to_wait() {
    use turnwheel::rangefeed::{Error, SubscriptionSet};

    let outcome = in_run(|| SubscriptionSet::<u8>::new().wait(Duration::from_secs(1)));
    assert_eq!(outcome, Err(Error::WouldDeadlock));
}

#[cfg(target_os = "linux")]
#[test]
fn a_spawned_feed_does_not_inherit_its_workers_pinning() {
    let cpus = || std::thread::available_parallelism().unwrap();
    let scheduler = turnwheel::Scheduler::builder().workers(1).build().unwrap();
    let (script, (tell, told)) = (Script::new(""), mpsc::channel());
    let callbacks = Callbacks::new(move |_| tell.send(cpus()).unwrap(), drop);
    let (mut parts, (keep, kept)) = (Some((script.client("az"), callbacks)), mpsc::channel());
    let processor = move |_: Events, _: &mut Context<'_>| {
        if let Some((client, callbacks)) = parts.take() {
            keep.send(client.spawn(callbacks)).unwrap();
        }
        Events::STOPPED
    };
    let handle = scheduler.handle();
    let id = handle.register(processor).unwrap();
    handle.schedule(id, Events::QUEUED_DATA).unwrap();
    let _feed = kept.recv_timeout(WATCHDOG).unwrap();
    script.send("az", value("k", 2));
    assert_eq!(told.recv_timeout(WATCHDOG), Ok(cpus()));
}

#[test]
fn a_run_does_not_wait_for_a_replica_that_is_being_written() {
    use turnwheel::rangefeed::Error::{Overloaded, WouldDeadlock};

    let pool = Pool::threads(1);
    let node = Node::new(&pool.handle(), Mistake::None);
    node.split("m".into()).unwrap();
    let [left, right] = [0, 1].map(|place| node.replicas.read().unwrap()[place].clone());
    let request = StreamRequest::new(span("mn"), ts(1), false);
    let permit = node.hub.try_catch_up_permit().unwrap();
    let mut subscription = right.register(&request, permit).unwrap();
    let (busy, hub) = (right.clone(), node.hub.clone());
    let calls = move || {
        let mut stream = busy.open(&request);
        busy.set_group(&hub.scheduler().create_group(Default::default()).unwrap());
        busy.close(ts(20));
        busy.close(ts(10));
        let refusals = [
            busy.read(|_| ()).err(),
            busy.write(|_, _| Ok(Vec::new())).err(),
            busy.register(&request, hub.try_catch_up_permit().unwrap())
                .err(),
            busy.split("p".into(), |it| it.clone()).err(),
            left.merge(&busy, |_, _| ()).err(),
        ];
        let opened = futures_lite::future::block_on(futures_lite::StreamExt::next(&mut stream));
        (refusals, opened, busy.span())
    };
    let (refusals, opened, keys) = right.read(|_| in_run_of(&pool, calls)).unwrap();
    assert_eq!(refusals, [const { Some(WouldDeadlock) }; 5]);
    assert_eq!((opened, keys.start()), (Some(Err(Overloaded)), &"m".into()));
    // No further call is needed for the promise to reach the subscriber.
    while subscription
        .recv_timeout(WATCHDOG)
        .unwrap()
        .unwrap()
        .timestamp()
        != ts(20)
    {}
}
