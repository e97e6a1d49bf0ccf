//! With the `tracing` feature, each run is a span and each report a warning.

#[path = "scheduler/support.rs"]
mod support;

use std::fmt::Debug;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use support::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use turnwheel::{GroupOptions, ProcessorOptions, Report};

/// `tracing` keeps, for the whole process, whether anyone wants a span or an event.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

#[derive(Default)]
struct Lines(Mutex<Vec<String>>);

impl Lines {
    fn add(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push(line.into());
    }
}

impl Subscriber for Lines {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut line = span.metadata().name().to_owned();
        span.record(&mut |field: &Field, value: &dyn Debug| line += &format!(" {field}={value:?}"));
        self.add(line);
        Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        let level = event.metadata().level();
        event.record(&mut |_: &Field, value: &dyn Debug| self.add(format!("{level} {value:?}")));
    }

    fn exit(&self, _: &Id) {
        self.add("exit");
    }

    fn enter(&self, _: &Id) {}
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
}

#[test]
fn a_run_is_a_span_and_a_panic_is_a_warning_inside_it() {
    let _turn = ONE_AT_A_TIME.lock();
    let lines = Arc::new(Lines::default());
    let _default = tracing::subscriber::set_default(Arc::clone(&lines));
    let (mut stepper, handle) = stepped(pool(1));
    let runs = Counter::default();
    (0..500).for_each(|_| _ = counting(&handle, ProcessorOptions::new(), &runs));
    handle.broadcast(A);
    settle(&mut stepper);
    assert_eq!(lines.0.lock().unwrap().drain(..).count(), 2 * 500);

    let tenant = handle.create_group(GroupOptions::new().name("t")).unwrap();
    let options = ProcessorOptions::new().name("r1").group(&tenant);
    let id = on_event(&handle, options, |_| panic!("oh"));
    handle.schedule(id, A).unwrap();
    settle(&mut stepper);
    let seen = lines.0.lock().unwrap().clone();
    let span = format!(r#"run id={id} processor="r1" group="t" worker=0"#);
    let warning = format!("WARN processor {id} (r1) panicked: oh");
    assert_eq!(seen, [&span, &warning, "exit"]);
}

/// Calls its closure with the name of each of its methods that is called.
struct Faulty<F>(F);

impl<F: Fn(&str) + 'static> Subscriber for Faulty<F> {
    fn register_callsite(&self, _: &Metadata<'_>) -> tracing::subscriber::Interest {
        tracing::subscriber::Interest::sometimes()
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        self.0("enabled");
        true
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        self.0("new_span");
        Id::from_u64(1)
    }

    fn enter(&self, _: &Id) {
        self.0("enter");
    }

    fn exit(&self, _: &Id) {
        self.0("exit");
    }

    fn try_close(&self, _: Id) -> bool {
        self.0("try_close");
        true
    }

    fn event(&self, _: &Event<'_>) {}
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
}

/// A pool of one worker, on which `fault` is called from the named methods of a subscriber.
fn with_fault(
    methods: &'static str,
    fault: impl Fn() + Send + Sync + 'static,
) -> turnwheel::Builder {
    let faulty = Faulty(move |method: &str| _ = methods.contains(method).then(&fault));
    let subscriber = tracing::Dispatch::new(faulty);
    pool(1)
        .on_thread_start(move |_| std::mem::forget(tracing::dispatcher::set_default(&subscriber)))
}

#[test]
fn a_subscriber_that_panics_is_reported_and_costs_no_run_and_no_worker() {
    let _turn = ONE_AT_A_TIME.lock();
    for methods in ["enabled", "new_span", "enter", "exit try_close"] {
        watchdog(move || {
            let (builder, reports) = with_reports(with_fault(methods, || panic!("in a span")));
            let (scheduler, handle) = start(builder);
            let (id, runs) = probe(&handle);
            for _ in 0..2 {
                handle.schedule(id, A).unwrap();
                assert_eq!(runs.next(), A);
            }
            scheduler.shutdown();
            assert_eq!(runs.next(), STOPPED);
            assert!(matches!(
                reports.try_recv(),
                Ok(Report::Panic { id: None, .. })
            ));
        });
    }
}

#[test]
fn a_subscriber_that_hangs_on_a_span_is_reported() {
    let _turn = ONE_AT_A_TIME.lock();
    for methods in ["new_span", "exit"] {
        watchdog(move || {
            let gate = Gate::default();
            let inside = gate.clone();
            let builder = with_fault(methods, move || inside.pass()).stall_threshold(5 * MS);
            let (builder, reports) = with_reports(builder);
            let (_scheduler, handle) = start(builder);
            let _key = gate.key();
            handle.schedule(probe(&handle).0, A).unwrap();
            let culprit = "the tracing subscriber has held thread turnwheel-0";
            assert!((reports.iter()).any(|it| it.to_string().contains(culprit)));
        });
    }
}

#[test]
fn a_subscriber_that_hangs_after_a_run_does_not_keep_the_processor_from_the_other_workers() {
    let _turn = ONE_AT_A_TIME.lock();
    watchdog(|| {
        let gate = Gate::default();
        let (inside, first) = (gate.clone(), Mutex::new(Some(())));
        let hang_once = move || {
            let is_first = first.lock().unwrap().take().is_some();
            _ = is_first.then(|| inside.pass());
        };
        let (_scheduler, handle) = start(with_fault("exit", hang_once).workers(2));
        let (_key, runs) = (gate.key(), Arc::default());
        // Only a worker that sleeps has to be told.
        std::thread::sleep(20 * MS);
        always_ready(&handle, ProcessorOptions::new(), &runs);
        eventually(|| runs.load(Ordering::SeqCst) > 1);
    });
}
