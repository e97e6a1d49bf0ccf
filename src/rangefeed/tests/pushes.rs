use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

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
