//! The callback wrapper, on its own thread.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;

use turnwheel::feed::{self, Callbacks, Client, Running};
use turnwheel::kv::{HostError, Sst};
use turnwheel::rangefeed::{Error, Event};

use crate::oracle::Oracle;
use crate::pool::on_threads;
use crate::support::{Rig, Script, WATCHDOG, checkpoint, delete_range, span, ts, value};

/// The callbacks' calls, as text.
struct Log(Receiver<String>);

impl Log {
    #[track_caller]
    fn expect(&self, calls: &[&str]) {
        for call in calls {
            assert_eq!(self.0.recv_timeout(WATCHDOG).as_deref(), Ok(*call));
        }
    }

    /// The callbacks have been dropped, without another call.
    #[track_caller]
    fn expect_end(&self) {
        let next = self.0.recv_timeout(WATCHDOG);
        assert_eq!(next, Err(RecvTimeoutError::Disconnected));
    }
}

fn note(log: &Sender<String>, call: impl ToString) {
    log.send(call.to_string()).unwrap();
}

/// Logs all but range deletions and SSTs. `during_change` runs before a change is logged.
fn logged(mut during_change: impl FnMut() + Send + 'static) -> (Callbacks, Log) {
    let (log, calls) = mpsc::channel();
    let [a, b, c, d, e, f, g] = [(); 7].map(|()| log.clone());
    let on_change = move |change: feed::Change| {
        during_change();
        note(&a, format!("change {}", change.timestamp.wall));
    };
    let callbacks = Callbacks::new(on_change, move |error| note(&b, error))
        .on_checkpoint(move |_, at| note(&c, format!("checkpoint {}", at.wall)))
        .on_frontier(move |at| note(&d, format!("frontier {}", at.wall)))
        .on_scanned(move |_, _| note(&e, "scanned"))
        .on_scan_done(move || note(&f, "scan done"))
        .on_retry(move |_, _| note(&g, "retry"));
    (callbacks, Log(calls))
}

fn spawn(script: &Script, callbacks: Callbacks) -> Running {
    script.client("az").spawn(callbacks).unwrap()
}

#[test]
fn every_checkpoint_is_reported_but_the_frontier_only_when_it_rises() {
    let (script, (callbacks, log)) = (Script::new("m"), logged(|| ()));
    let feed = script.client("az").initial_scan(true).spawn(callbacks);
    log.expect(&["scanned", "scan done"]);
    script.send("am", checkpoint("am", 8));
    log.expect(&["checkpoint 8"]);
    script.send("mz", checkpoint("mz", 5));
    script.send("mz", checkpoint("mz", 5));
    script.send("mz", checkpoint("mz", 9));
    log.expect(&["checkpoint 5", "frontier 5", "checkpoint 5"]);
    log.expect(&["checkpoint 9", "frontier 8"]);
    assert_eq!(feed.unwrap().close(), Ok(()));
    log.expect_end();
    assert_eq!(script.open_streams(), 0);
}

#[test]
fn an_unknown_error_restarts_and_a_permanent_one_reaches_callback_and_owner() {
    let (script, (callbacks, log)) = (Script::new(""), logged(|| ()));
    let feed = spawn(&script, callbacks);
    script.send("az", checkpoint("az", 5));
    script.fail("az", Error::Host(HostError::new("bad disk")));
    log.expect(&["checkpoint 5", "frontier 5", "retry"]);
    script.fail("az", Error::HistoryRewritten);
    let error = feed.wait();
    assert_eq!(script.opened(), [(span("az"), 1), (span("az"), 5)]);
    let (span, cause) = (Box::new(span("az")), Error::HistoryRewritten);
    assert_eq!(error, feed::Error::Source { span, cause });
    log.expect(&[&error.to_string()]);
    log.expect_end();
}

#[test]
fn a_panic_ends_the_feed_and_is_reported() {
    let (callbacks, log) = logged(|| panic!("in a callback"));
    let script = Script::new("");
    let feed = spawn(&script, callbacks);
    script.send("az", value("b", 2));
    let message = "in a callback".into();
    let error = feed::Error::Panicked { message };
    log.expect(&[&error.to_string()]);
    assert_eq!(feed.close(), Err(error));
    log.expect_end();
}

#[test]
fn a_range_deletion_without_a_callback_is_not_passed_over() {
    let script = Script::new("");
    let feed = spawn(&script, Callbacks::new(drop, |_| panic!("this too")));
    script.send("az", delete_range("cf", 4));
    let (span, timestamp) = (span("cf"), ts(4));
    let error = feed::Error::UnhandledDeleteRange { span, timestamp };
    assert_eq!(feed.wait(), error);
}

#[test]
fn an_sst_goes_to_its_callback_or_forces_a_restart() {
    let sst = Sst {
        span: span("az"),
        timestamp: ts(3),
        data: "file".into(),
    };
    let (script, (callbacks, log)) = (Script::new(""), logged(|| ()));
    let feed = script.client("az").deliver_ssts(true).spawn(callbacks);
    script.send("az", Event::Sst(sst.clone()));
    log.expect(&["retry"]);
    drop(feed);

    let (files, received) = mpsc::channel();
    let callbacks = Callbacks::new(drop, drop).on_sst(move |_, sst| files.send(sst).unwrap());
    let _feed = spawn(&script, callbacks);
    script.send("az", Event::Sst(sst.clone()));
    assert_eq!(received.recv_timeout(WATCHDOG), Ok(sst));
}

#[test]
fn close_waits_for_the_running_callback() {
    let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel());
    let (callbacks, log) = logged(move || {
        enter.send(()).unwrap();
        released.recv_timeout(WATCHDOG).unwrap()
    });
    let script = Script::new("");
    let feed = spawn(&script, callbacks);
    script.send("az", value("b", 2));
    entered.recv_timeout(WATCHDOG).unwrap();
    assert!(!feed.is_finished());
    let releaser = thread::spawn(move || release.send(()).unwrap());
    assert_eq!(feed.close(), Ok(()));
    assert_eq!(log.0.try_recv().as_deref(), Ok("change 2"));
    assert_eq!(log.0.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    releaser.join().unwrap();
}

#[test]
fn a_callback_that_ends_its_own_feed_is_the_last() {
    let ways: [fn(Running); 3] = [
        drop,
        |feed| assert_eq!(feed.close(), Ok(())),
        |feed| assert_eq!(feed.wait(), feed::Error::WouldDeadlock),
    ];
    for end in ways {
        let (hand_over, handed) = mpsc::channel();
        let (callbacks, log) = logged(move || end(handed.recv_timeout(WATCHDOG).unwrap()));
        let script = Script::new("");
        let feed = spawn(&script, callbacks);
        script.send("az", value("b", 2));
        script.send("az", value("b", 3));
        hand_over.send(feed).unwrap();
        log.expect(&["change 2"]);
        log.expect_end();
    }
}

#[test]
fn a_feed_of_nothing_is_refused() {
    let builder = Client::builder(Script::new("")).start(ts(1));
    let error = builder.spawn(Callbacks::new(drop, drop)).unwrap_err();
    assert_eq!(error, feed::Error::InvalidConfig { option: "spans" });
}

#[test]
fn the_oracle_holds_while_another_thread_writes_splits_and_merges() {
    on_threads(|pool| {
        let mut rig = Rig::new(pool);
        let mut oracle = Oracle::new(span("az"), rig.store.now());
        let (events, received) = mpsc::channel();
        let [changes, deletions] = [(); 2].map(|()| events.clone());
        let on_change = move |change: feed::Change| {
            let event = Event::Value {
                key: change.key,
                timestamp: change.timestamp,
                value: change.value,
                previous: change.previous,
            };
            changes.send(event).unwrap();
        };
        let callbacks = Callbacks::new(on_change, drop)
            .on_delete_range(move |span, timestamp| {
                deletions
                    .send(Event::DeleteRange { span, timestamp })
                    .unwrap();
            })
            .on_checkpoint(move |span, timestamp| {
                events.send(Event::Checkpoint { span, timestamp }).unwrap();
            });
        let feed = rig.client().span(span("az")).spawn(callbacks).unwrap();

        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..1500 {
            let key = rng.char('a'..='y').to_string();
            match rng.u8(..50) {
                0 => rig.store.split(key).unwrap(),
                1 => _ = rig.store.merge(key),
                2 => {
                    let at = rig.store.delete_range(&span("fp")).unwrap();
                    rig.history.delete_range(span("fp"), at);
                }
                3..8 => _ = rig.store.close_now(),
                8..12 => thread::yield_now(),
                _ => _ = rig.put(key),
            }
        }
        let closed = rig.store.close_now();
        while oracle.resolved() < closed {
            oracle.observe(&received.recv().unwrap());
        }
        assert_eq!(feed.close(), Ok(()));
        oracle.verify_converged(&rig.history, closed);
    });
}
