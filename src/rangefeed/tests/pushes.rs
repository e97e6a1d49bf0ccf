use std::collections::VecDeque;
use std::sync::{Arc, Mutex, RwLock, mpsc};

use super::*;
use crate::kv::{Intent, PushAnswer, Pusher, TxnId, TxnMeta, TxnStatus};

/// Gives prepared answers and logs its calls. It panics when it has none left.
#[derive(Default)]
struct Script {
    answers: Mutex<VecDeque<Vec<PushAnswer>>>,
    calls: Mutex<Vec<String>>,
}

impl Script {
    fn log(&self, call: String) {
        self.calls.lock().unwrap().push(call);
    }

    fn answer(&self, txn: u128, status: TxnStatus) {
        let txn = TxnId::new(txn);
        self.answers
            .lock()
            .unwrap()
            .push_back(vec![PushAnswer { txn, status }]);
    }

    fn calls(&self) -> String {
        std::mem::take(&mut *self.calls.lock().unwrap()).join(", ")
    }
}

impl Pusher for Script {
    fn push(&self, txns: &[Intent], _: Timestamp) -> Result<Vec<PushAnswer>, HostError> {
        self.log(format!("push {}", txns.len()));
        let answers = self.answers.lock().unwrap().pop_front();
        Ok(answers.expect("the pusher panics"))
    }

    fn barrier(&self, _: &Span) -> Result<(), HostError> {
        self.log("barrier".into());
        Ok(())
    }

    fn resolve(&self, finished: &[PushAnswer]) -> Result<(), HostError> {
        if let TxnStatus::Aborted { intents, .. } = &finished[0].status {
            self.log(format!("resolve {intents:?}"));
        }
        Ok(())
    }
}

/// A feed closed at 20, with an old intent at 10 and one that is just too young to push.
fn held_back(rig: &mut Rig) -> (Rangefeed, Subscription, Arc<Script>) {
    let intent = |id, timestamp| Intent {
        txn: TxnMeta::new(TxnId::new(id), "a", timestamp),
        timestamp,
    };
    let intents = vec![
        intent(1, at(10)),
        intent(2, NOW.saturating_sub(Duration::from_secs(10))),
    ];
    let script = Arc::new(Script::default());
    let range = rig.hub.range(whole(), at(20));
    let mut feed = range.start(intents, Arc::clone(&script)).unwrap();
    rig.settle();
    let mut subscription = subscribe(&mut feed, whole());
    rig.settle();
    assert_eq!(read(&mut subscription), "R9");
    (feed, subscription, script)
}

#[test]
fn pushes_go_on_after_a_panic_and_a_wrong_answer() {
    let mut rig = Rig::new(Hub::builder());
    let (_feed, mut subscription, script) = held_back(&mut rig);
    rig.tick();
    let aborted = TxnStatus::Aborted {
        intents: vec![span("0", "1"), span("x", "~")],
        ambiguous: true,
    };
    script.answer(2, aborted.clone());
    rig.tick();
    assert_eq!(script.calls(), "push 1, push 1");
    assert_eq!(read(&mut subscription), "");

    script.answer(1, aborted);
    rig.tick();
    assert_eq!(script.calls(), r#"push 1, barrier, resolve [["x", "z")]"#);
    assert_eq!(read(&mut subscription), "R20");
}

#[test]
fn pushes_go_on_when_the_scheduler_has_no_timer_left() {
    let mut rig = Rig::on(Scheduler::builder().max_timers(1), Hub::builder());
    let scheduler = rig.stepper.handle();
    let hog = scheduler
        .register(|_, _: &mut crate::Context<'_>| crate::Events::empty())
        .unwrap();
    scheduler
        .schedule_after(hog, crate::Events::TICK, Duration::MAX)
        .unwrap();
    let (_feed, mut subscription, script) = held_back(&mut rig);
    script.answer(1, TxnStatus::Pending { timestamp: at(15) });
    rig.tick();
    assert_eq!(read(&mut subscription), "R14");
}

/// Answers when it has a quorum, which the test withholds by holding the lock.
struct Quorum(Arc<RwLock<()>>, mpsc::Sender<()>);

impl Pusher for Quorum {
    fn push(&self, txns: &[Intent], to: Timestamp) -> Result<Vec<PushAnswer>, HostError> {
        let _ = self.1.send(());
        drop(self.0.read());
        let (txn, status) = (txns[0].txn.id, TxnStatus::Pending { timestamp: to });
        Ok(vec![PushAnswer { txn, status }])
    }

    fn barrier(&self, _: &Span) -> Result<(), HostError> {
        Ok(())
    }

    fn resolve(&self, _: &[PushAnswer]) -> Result<(), HostError> {
        Ok(())
    }
}

fn with_old_intent(hub: &Hub, pusher: Quorum) -> Rangefeed {
    let (txn, timestamp) = (TxnMeta::new(TxnId::new(1), "a", at(10)), at(10));
    let (range, intents) = (hub.range(whole(), at(20)), vec![Intent { txn, timestamp }]);
    range.start(intents, pusher).unwrap()
}

fn eager_pushes(scheduler: Builder) -> (Scheduler, Hub) {
    let scheduler = scheduler.pinning(crate::Pinning::Off).workers(2);
    let scheduler = scheduler.build().unwrap();
    let hub = Hub::builder().push_interval(Duration::from_millis(10));
    let hub = hub.build(&scheduler.handle(), || NOW).unwrap();
    (scheduler, hub)
}

fn assert_a_new_range_scans_and_pushes(hub: &Hub) {
    let mut healthy = with_old_intent(hub, Quorum(Arc::default(), mpsc::channel().0));
    let permit = hub.catch_up_permit().wait().unwrap();
    let history = History::of(&[("a", 2)]);
    let registration = Registration::new(whole()).catch_up(at(1), permit, history);
    let mut subscription = healthy.register(registration).unwrap();
    let mut next = || describe(&subscription.recv_timeout(WATCHDOG).unwrap().unwrap());
    assert_eq!(next(), "a@2");
    while next() != "R20" {}
}

#[test]
fn pushes_that_wait_for_a_quorum_hold_up_no_scan_and_no_other_push() {
    const STUCK: usize = 40;
    for threads in [1, 2, 16] {
        let (_scheduler, hub) = eager_pushes(Scheduler::builder().blocking_threads(threads));
        let ((enter, entered), lost) = (mpsc::channel(), Arc::<RwLock<()>>::default());
        let _outage = lost.write().unwrap();
        let _stuck =
            [(); STUCK].map(|()| with_old_intent(&hub, Quorum(lost.clone(), enter.clone())));
        (0..STUCK).for_each(|_| entered.recv_timeout(WATCHDOG).unwrap());
        assert_a_new_range_scans_and_pushes(&hub);
    }
}

#[test]
fn departure_hooks_that_wait_for_their_ranges_hold_up_no_scan_and_no_push() {
    const STUCK: usize = 20;
    let (_scheduler, hub) = eager_pushes(Scheduler::builder().blocking_threads(2));
    let ((enter, entered), lock) = (mpsc::channel(), Arc::<RwLock<()>>::default());
    let outage = lock.write().unwrap();
    let mut stuck = [(); STUCK].map(|()| {
        let (lock, enter) = (lock.clone(), enter.clone());
        let range = hub.range(whole(), at(20)).on_departure(move || {
            let _ = enter.send(());
            drop(lock.read());
        });
        range.start(NoTransactions, NoTransactions).unwrap()
    });
    let mut depart = || stuck.iter_mut().for_each(|it| drop(subscribe(it, whole())));
    let all_enter = || (0..STUCK).for_each(|_| entered.recv_timeout(WATCHDOG).unwrap());
    depart();
    all_enter();
    depart();
    assert_a_new_range_scans_and_pushes(&hub);
    assert!(entered.try_recv().is_err(), "a range holds two threads");
    drop(outage);
    all_enter();
}

#[test]
fn a_shutdown_names_every_stuck_push_and_its_threads_call_the_hooks() {
    const STUCK: usize = 4;
    let ((start, started), (stop, stopped)) = (mpsc::channel(), mpsc::channel());
    let builder = Scheduler::builder().blocking_threads(2);
    let builder = builder.on_thread_start(move |kind| start.send(kind).unwrap());
    let (scheduler, hub) = eager_pushes(builder.on_thread_stop(move |kind| _ = stop.send(kind)));
    let ((enter, entered), lost) = (mpsc::channel(), Arc::<RwLock<()>>::default());
    let outage = lost.write().unwrap();
    let stuck = [(); STUCK].map(|()| with_old_intent(&hub, Quorum(lost.clone(), enter.clone())));
    (0..STUCK).for_each(|_| entered.recv_timeout(WATCHDOG).unwrap());

    let outcome = scheduler.shutdown_timeout(Duration::from_millis(50));
    let Err(crate::ShutdownError::TimedOut { stragglers, .. }) = outcome else {
        panic!("the shutdown gave {outcome:?}");
    };
    assert!(stuck.iter().all(|feed| stragglers.contains(&feed.id())));
    drop(outage);
    let started = Vec::from_iter(started.try_iter());
    let is_extra = |kind: &&_| matches!(kind, crate::ThreadKind::Blocking(2..));
    assert!(started.iter().filter(is_extra).count() >= STUCK - 1);
    (started.iter()).for_each(|_| _ = stopped.recv_timeout(WATCHDOG).unwrap());
}

#[test]
fn a_shutdown_waits_for_a_push_beside_the_lane() {
    let (scheduler, hub) = eager_pushes(Scheduler::builder().blocking_threads(1));
    let ((enter, entered), lost) = (mpsc::channel(), Arc::<RwLock<()>>::default());
    let outage = lost.write().unwrap();
    let _stuck = with_old_intent(&hub, Quorum(lost.clone(), enter));
    entered.recv_timeout(WATCHDOG).unwrap();
    let shutdown = std::thread::spawn(move || {
        scheduler.shutdown();
        entered.try_recv()
    });
    // Only gives a wrong shutdown the time to return.
    std::thread::sleep(Duration::from_millis(100));
    drop(outage);
    let pusher = shutdown.join().unwrap();
    assert_eq!(pusher, Err(mpsc::TryRecvError::Disconnected));
}
