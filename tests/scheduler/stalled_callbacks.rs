//! Code that hangs outside a run is reported, and a shutdown's timeout names it.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{self, Wake, Waker};

use turnwheel::{
    Builder, Handle, ProcessorOptions, Reply, Report, Scheduler, ShutdownError, ThreadKind,
    WorkerState,
};

use crate::support::*;

struct Stuck(&'static str, Gate);

impl Stuck {
    fn reach(&self, place: &str) {
        if self.0.contains(place) {
            self.1.pass();
        }
    }
}

impl WorkerState for Stuck {
    fn end_batch(&mut self, _: &Handle) {
        self.reach("end_batch");
    }

    fn before_sleep(&mut self, _: &Handle) {
        self.reach("before_sleep");
    }
}

impl Drop for Stuck {
    fn drop(&mut self) {
        self.reach("WorkerState's Drop");
    }
}

impl Wake for Stuck {
    fn wake(self: Arc<Self>) {
        self.reach("waker");
    }
}

fn watched() -> Builder {
    pool(1).thread_name("t").stall_threshold(5 * MS)
}

/// Shuts down with no time to spare once `gate` holds a thread, and then waits for the report.
/// With `is_at_shutdown`, it is the shutdown that leads to the gate.
fn assert_named(
    (scheduler, reports): (Scheduler, mpsc::Receiver<Report>),
    gate: &Gate,
    (what, thread): (&str, &str),
    is_at_shutdown: bool,
) -> bool {
    let _key = gate.key();
    gate.arrived.wait_for(usize::from(!is_at_shutdown));
    let error = scheduler.shutdown_timeout(50 * MS).unwrap_err();
    let is_it = |it: &turnwheel::Callback| it.what.contains(what) && it.thread == thread;
    let report = (reports.iter())
        .find(|report| matches!(report, Report::CallbackStalled(it) if is_it(it)))
        .unwrap();
    assert!(report.to_string().contains(what), "{report}");
    let ShutdownError::TimedOut { callbacks, .. } = &error else {
        panic!("{error}")
    };
    let is_named = callbacks.iter().any(is_it) && error.to_string().contains(what);
    // A loaded machine may not get that far in time, and the caller then tries again.
    assert!(is_named || is_at_shutdown, "{error}");
    is_named
}

/// `provoke` returns whatever must outlive the shutdown.
fn check<T>(
    culprit: (&'static str, &'static str),
    is_at_shutdown: bool,
    set_up: impl Fn(Builder, Gate) -> Builder + Send + 'static,
    provoke: impl Fn(&Handle, Gate) -> T + Send + 'static,
) {
    watchdog(move || {
        eventually(|| {
            let gate = Gate::default();
            let (builder, reports) = with_reports(set_up(watched(), gate.clone()));
            let (scheduler, handle) = start(builder);
            let _kept = provoke(&handle, gate.clone());
            assert_named((scheduler, reports), &gate, culprit, is_at_shutdown)
        });
    });
}

fn run_once(handle: &Handle, _: Gate) {
    handle.schedule(probe(handle).0, A).unwrap();
}

fn wait_with_stuck_waker<T>(mut reply: Reply<T>, gate: Gate) -> Reply<T> {
    let waker = Waker::from(Arc::new(Stuck("waker", gate)));
    let poll = Pin::new(&mut reply).poll(&mut task::Context::from_waker(&waker));
    assert!(poll.is_pending());
    reply
}

#[test]
fn a_worker_states_hooks_and_drop() {
    for what in ["end_batch", "before_sleep", "WorkerState's Drop"] {
        let set_up = move |builder: Builder, gate: Gate| {
            builder.worker_state(move |_| Stuck(what, gate.clone()))
        };
        check((what, "t-0"), what.ends_with("Drop"), set_up, run_once);
    }
}

#[test]
fn a_worker_states_drop_when_the_shutdown_finds_the_pool_at_rest() {
    // Only if the timer thread ends before the worker has woken is the watch thread left asleep.
    for _ in 0..30 {
        watchdog(|| {
            let gate = Gate::default();
            let (_key, inside) = (gate.key(), gate.clone());
            let state = move |_| Stuck("WorkerState's Drop", inside.clone());
            let (builder, reports) = with_reports(watched().worker_state(state));
            let (scheduler, _) = start(builder);
            std::thread::sleep(5 * MS);
            scheduler.shutdown_timeout(MS).unwrap_err();
            assert!((reports.iter()).any(|it| it.to_string().contains("WorkerState's Drop")));
        });
    }
}

#[test]
fn thread_hooks_on_every_kind_of_thread() {
    let job = |handle: &Handle, _| handle.spawn_blocking(probe(handle).0, A, |_| ()).unwrap();
    for (kind, thread) in [
        (ThreadKind::Worker(0), "t-0"),
        (ThreadKind::Timer, "t-timer"),
        (ThreadKind::Blocking(0), "t-job0"),
    ] {
        let hook = move |gate: Gate| move |called| _ = (called == kind).then(|| gate.pass());
        let on_start = move |builder: Builder, gate| builder.on_thread_start(hook(gate));
        check(("on_thread_start", thread), false, on_start, job);
        let on_stop = move |builder: Builder, gate| builder.on_thread_stop(hook(gate));
        let whole_job = move |handle: &Handle, gate| job(handle, gate).wait();
        check(("on_thread_stop", thread), true, on_stop, whole_job);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_thread_locals_drop() {
    thread_local!(static LOCAL: Cell<Option<OnDrop>> = const { Cell::new(None) });
    let provoke = |handle: &Handle, gate: Gate| {
        let leave = |_: &mut Probe, _: &mut turnwheel::Context<'_>| {
            LOCAL.set(Some(OnDrop::new(move || gate.pass())));
        };
        handle.request(probe(handle).0, leave).unwrap().wait()
    };
    check(("thread-local", "t-0"), true, |it, _| it, provoke);
}

#[test]
fn a_waker_on_a_thread_of_the_blocking_lane() {
    let provoke = |handle: &Handle, gate| {
        let job_gate = Gate::default();
        let _key = job_gate.key();
        let reply = handle.spawn_blocking(probe(handle).0, A, move |_| job_gate.pass());
        wait_with_stuck_waker(reply.unwrap(), gate)
    };
    check(("waker", "t-job0"), false, |it, _| it, provoke);
}

#[test]
fn a_waker_on_the_timer_thread() {
    let provoke = |handle: &Handle, gate| {
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let reply = handle.request(reservation.id(), |_: &mut Probe, _| ());
        (wait_with_stuck_waker(reply.unwrap(), gate), reservation)
    };
    check(("waker", "t-timer"), true, |it, _| it, provoke);
}

#[test]
fn a_listener_that_hangs_on_a_panic() {
    watchdog(|| {
        let ((sender, reports), gate) = (mpsc::channel(), Gate::default());
        let inside = gate.clone();
        let (scheduler, handle) = start(watched().on_report(move |report| match report {
            Report::Panic { .. } => inside.pass(),
            report => drop(sender.send(report)),
        }));
        let faulty = on_event(&handle, ProcessorOptions::new(), |_| panic!("in a run"));
        handle.schedule(faulty, A).unwrap();
        assert_named((scheduler, reports), &gate, ("on_report", "t-0"), false);
    });
}

#[test]
fn a_listener_that_hangs_on_a_stall_stops_no_timer_and_is_named() {
    watchdog(|| {
        let gate = Gate::default();
        let (_key, inside) = (gate.key(), gate.clone());
        let (scheduler, handle) = start(watched().on_report(move |_| inside.pass()));
        let blocked = block_all(&handle);
        gate.arrived.wait_for(1);
        drop(blocked);
        let (id, runs) = probe(&handle);
        handle.schedule_after(id, A, MS).unwrap();
        assert_eq!(runs.next(), A);
        let error = scheduler.shutdown_timeout(MS).unwrap_err().to_string();
        assert!(
            error.contains("listener has held thread t-watch"),
            "{error}"
        );
    });
}

#[test]
fn a_timeout_names_a_hook_without_a_stall_threshold_too() {
    watchdog(|| {
        let gate = Gate::default();
        let (_key, inside) = (gate.key(), gate.clone());
        let state = move |_| Stuck("end_batch", inside.clone());
        let (scheduler, handle) = start(pool(1).worker_state(state));
        run_once(&handle, gate.clone());
        gate.arrived.wait_for(1);
        let error = scheduler.shutdown_timeout(MS).unwrap_err().to_string();
        assert!(error.contains("end_batch"), "{error}");
    });
}

#[test]
fn a_stall_names_the_batch_that_waits_behind_it() {
    watchdog(|| {
        let builder = watched().batch_limits(1000, HOUR);
        let (builder, reports) = with_reports(builder.worker_state(|_| Stuck("", Gate::default())));
        let (_scheduler, handle) = start(builder);
        let (first, gate) = (block_all(&handle), Gate::default());
        let _key = gate.key();
        (0..2).for_each(|_| run_once(&handle, gate.clone()));
        let culprit = on_event(&handle, ProcessorOptions::new(), move |_| gate.pass());
        handle.schedule(culprit, A).unwrap();
        drop(first);
        let is_it = |report: &Report| matches!(report, Report::Stall { id, .. } if *id == culprit);
        let report = reports.iter().find(is_it).unwrap();
        let Report::Stall { waiting_batch, .. } = report else {
            unreachable!()
        };
        assert_eq!(waiting_batch, 3);
        assert!(report.to_string().contains("end_batch"), "{report}");
    });
}
