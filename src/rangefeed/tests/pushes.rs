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

#[test]
fn pushes_that_wait_for_a_quorum_hold_up_no_scan_and_no_other_push() {
    const STUCK: usize = 40;
    let (_scheduler, hub) = threaded(Hub::builder().push_interval(Duration::from_millis(10)));
    let (enter, entered) = mpsc::channel();
    let start = |quorum: &Arc<RwLock<()>>| {
        let (txn, timestamp) = (TxnMeta::new(TxnId::new(1), "a", at(10)), at(10));
        let (range, intents) = (hub.range(whole(), at(20)), vec![Intent { txn, timestamp }]);
        let pusher = Quorum(Arc::clone(quorum), enter.clone());
        range.start(intents, pusher).unwrap()
    };
    let lost = Arc::<RwLock<()>>::default();
    let _outage = lost.write().unwrap();
    let _stuck = [(); STUCK].map(|()| start(&lost));
    (0..STUCK).for_each(|_| entered.recv_timeout(WATCHDOG).unwrap());

    let mut healthy = start(&Arc::default());
    let permit = hub.catch_up_permit().wait().unwrap();
    let history = History::of(&[("a", 2)]);
    let registration = Registration::new(whole()).catch_up(at(1), permit, history);
    let mut subscription = healthy.register(registration).unwrap();
    let mut next = || describe(&subscription.recv_timeout(WATCHDOG).unwrap().unwrap());
    assert_eq!(next(), "a@2");
    while next() != "R20" {}
}
