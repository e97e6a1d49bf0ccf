//! Every call is safe wherever the scheduler runs user code, with full queues.

use std::sync::Arc;
use std::sync::Mutex;
use std::task::{self, Wake, Waker};

use turnwheel::mailbox::{self, SendErrorKind};
use turnwheel::{Builder, Error, Handle, ProcessorId, ProcessorOptions, WorkerState};

use crate::support::*;

/// Small limits, so that the calls below find their queues full.
fn cramped(workers: usize) -> Builder {
    pool(workers)
        .max_timers(2)
        .max_jobs(2)
        .blocking_threads(1)
        .max_processors(workers + 30)
        .stall_threshold(5 * MS)
}

/// Makes every public call. Any of them may fail, but all must return.
fn call_everything(handle: &Handle, own: ProcessorId) {
    // A reservation answers nothing, so whatever waits on it here would wait for ever.
    let reservations: Vec<_> = (0..handle.workers() + 40)
        .map_while(|_| handle.reserve(ProcessorOptions::new()).ok())
        .collect();
    assert!(reservations.len() <= handle.workers() + 30);
    let silent = reservations.first().map(|reservation| reservation.id());
    for id in silent.into_iter().chain([own]) {
        let _ = (
            handle.check(id),
            handle.schedule(id, B),
            handle.schedule_many(&[id], B),
            handle.now(),
            handle.workers(),
        );
        let _ = (handle.set_ticks(id, true), handle.set_ticks(id, false));
        let timers = [(); 3].map(|()| handle.schedule_after(id, B, HOUR));
        assert!(timers.iter().any(Result::is_err));
        timers
            .into_iter()
            .flatten()
            .for_each(|timer| _ = handle.cancel_timer(timer));
        (0..4).for_each(|_| drop(handle.spawn_blocking(id, DONE, |_| ())));
        drop(handle.request(id, |_: &mut Probe, _| ()));
        handle.waker(id, B).wake();
    }
    if let Some(id) = silent.filter(|_| !handle.can_block()) {
        let request = || handle.request(id, |_: &mut Probe, _| ());
        let waits = [
            request().and_then(|reply| reply.wait()),
            request().and_then(|mut reply| reply.wait_timeout(HOUR)),
        ];
        assert!(
            waits
                .iter()
                .all(|wait| matches!(wait, Err(Error::WouldDeadlock | Error::ShuttingDown))),
            "{waits:?}"
        );

        let (sender, _receiver) = mailbox::Builder::new(1).build(handle, id, DATA);
        if sender.send(()).is_ok() {
            for refused in [sender.send(()), sender.send_timeout((), HOUR)] {
                assert_eq!(refused.unwrap_err().kind(), SendErrorKind::WouldDeadlock);
            }
            sender.send_control(()).unwrap();
        }
    }
    drop(reservations);
    handle.broadcast(B);
    #[cfg(feature = "metrics")]
    drop(handle.metrics());
    let _ = handle
        .register(Probe::new().0)
        .and_then(|id| handle.stop(id));
    let _ = (format!("{handle:?}"), handle.stop(own));
}

/// A value whose drop makes every call, and a log that says whether the thread could block there.
fn caller(handle: &Handle, own: ProcessorId) -> (OnDrop, Log<bool>) {
    let (handle, (sender, returned)) = (handle.clone(), log());
    let action = move || {
        call_everything(&handle, own);
        sender.send(handle.can_block()).unwrap();
    };
    (OnDrop::new(action), returned)
}

#[test]
fn from_a_run_a_last_run_and_a_drop_before_and_during_shutdown() {
    for (in_drop, trigger) in [
        (false, Some(A)),
        (false, Some(STOPPED)),
        (true, Some(STOPPED)),
        (false, None),
        (true, None),
    ] {
        each_size(move |workers| {
            let (scheduler, handle) = start(cramped(workers));
            assert!(handle.can_block());
            let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
            let (calls, returned) = caller(&handle, reservation.id());
            let mut calls = Some(calls);
            let id = reservation.start(move |_, _: &mut turnwheel::Context<'_>| {
                drop(calls.take_if(|_| !in_drop));
                DONE
            });
            match trigger {
                Some(events) => handle.schedule(id.unwrap(), events).unwrap(),
                None => scheduler.shutdown(),
            }
            assert!(!returned.next());
        });
    }
}

#[test]
fn from_a_request_a_job_and_the_drops_of_their_results() {
    for place in ["request", "request's result", "job", "job's result"] {
        each_size(move |workers| {
            let (_scheduler, handle) = start(cramped(workers));
            let (id, _) = probe(&handle);
            let ((calls, returned), gate) = (caller(&handle, id), Gate::default());
            let key = gate.key();
            let body = move || {
                gate.pass();
                place.ends_with("result").then_some(calls)
            };
            if place.starts_with("job") {
                drop(handle.spawn_blocking(id, DONE, move |_| body()).unwrap());
            } else {
                drop(handle.request(id, move |_: &mut Probe, _| body()).unwrap());
            }
            drop(key);
            assert_eq!(returned.next(), place.starts_with("job"), "{place}");
        });
    }
}

#[test]
fn from_the_drop_of_whatever_was_refused_or_cancelled() {
    type Refuse = fn(&Handle, ProcessorId, OnDrop);
    let ways: [Refuse; 5] = [
        |handle, id, calls| {
            handle.stop(id).unwrap();
            assert!(
                handle
                    .request(id, move |_: &mut Probe, _| drop(calls))
                    .is_err()
            );
        },
        |handle, _, calls| {
            let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
            drop(
                handle
                    .request(reservation.id(), move |_: &mut Probe, _| drop(calls))
                    .unwrap(),
            );
        },
        |handle, id, calls| {
            drop(
                handle
                    .spawn_blocking(id, DONE, move |_| drop(calls))
                    .unwrap(),
            );
            handle.stop(id).unwrap();
        },
        |handle, id, calls| {
            while handle.spawn_blocking(id, DONE, |_| ()).is_ok() {}
            assert!(
                handle
                    .spawn_blocking(id, DONE, move |_| drop(calls))
                    .is_err()
            );
        },
        |handle, _, calls| {
            let _all: Vec<_> =
                std::iter::from_fn(|| handle.reserve(ProcessorOptions::new()).ok()).collect();
            let processor = move |_, _: &mut turnwheel::Context<'_>| {
                let _owned = &calls;
                DONE
            };
            assert_eq!(handle.register(processor), Err(Error::TooManyProcessors));
        },
    ];
    for way in ways {
        watchdog(move || {
            let (mut stepper, handle) = stepped(cramped(1));
            let (id, _) = probe(&handle);
            let (calls, returned) = caller(&handle, id);
            way(&handle, id, calls);
            settle(&mut stepper);
            assert_eq!(returned.so_far(), [false]);
        });
    }
}

/// Holds the calls until a callback makes them.
#[derive(Clone, Default)]
struct Armed(Arc<Mutex<Option<OnDrop>>>);

impl Armed {
    fn arm(&self, handle: &Handle, own: ProcessorId) -> Log<bool> {
        let (calls, returned) = caller(handle, own);
        *self.0.lock().unwrap() = Some(calls);
        returned
    }

    fn fire(&self) {
        let calls = self.0.lock().unwrap().take();
        drop(calls);
    }
}

#[test]
fn from_the_hooks() {
    struct Hooks(Armed, Armed);
    impl WorkerState for Hooks {
        fn end_batch(&mut self, _: &Handle) {
            self.0.fire();
        }
        fn before_sleep(&mut self, _: &Handle) {
            self.1.fire();
        }
    }
    for hook in 0..2 {
        each_size(move |workers| {
            let hooks = [Armed::default(), Armed::default()];
            let shared = hooks.clone();
            let (_scheduler, handle) = start(
                cramped(workers).worker_state(move |_| Hooks(shared[0].clone(), shared[1].clone())),
            );
            let (id, _) = probe(&handle);
            let returned = hooks[hook].arm(&handle, id);
            let _ = handle.schedule(id, A);
            assert!(!returned.next());
        });
    }
}

#[test]
fn from_the_report_of_a_panic_or_a_stall() {
    for panics in [true, false] {
        each_size(move |workers| {
            let (armed, gate) = (Armed::default(), Gate::default());
            let shared = armed.clone();
            let (_scheduler, handle) = start(cramped(workers).on_report(move |_| shared.fire()));
            let _key = gate.key();
            let id = on_event(&handle, ProcessorOptions::new(), move |_| {
                if panics {
                    panic!("in a run")
                } else {
                    gate.pass()
                }
            });
            let returned = armed.arm(&handle, id);
            handle.schedule(id, A).unwrap();
            returned.next();
        });
    }
}

#[test]
fn from_the_waker_of_a_reply_which_may_poll_that_reply() {
    struct Eager(Armed, Mutex<Option<turnwheel::Reply<u8>>>, Counter);
    impl Wake for Eager {
        fn wake(self: Arc<Self>) {
            let result = self
                .1
                .lock()
                .unwrap()
                .take()
                .and_then(|mut reply| reply.try_take());
            self.2.add(usize::from(result == Some(Ok(7))));
            self.0.fire();
        }
    }
    each_size(|workers| {
        let (_scheduler, handle) = start(cramped(workers));
        let (id, _) = probe(&handle);
        let blocked = block_all(&handle);
        let mut reply = handle.request(id, |_: &mut Probe, _| 7).unwrap();
        let eager = Arc::new(Eager(
            Armed::default(),
            Mutex::default(),
            Counter::default(),
        ));
        let returned = eager.0.arm(&handle, id);
        let waker = Waker::from(Arc::clone(&eager));
        assert!(
            std::pin::Pin::new(&mut reply)
                .poll(&mut task::Context::from_waker(&waker))
                .is_pending()
        );
        *eager.1.lock().unwrap() = Some(reply);
        drop(blocked);
        assert!(!returned.next());
        assert_eq!(eager.2.get(), 1);
    });
}
