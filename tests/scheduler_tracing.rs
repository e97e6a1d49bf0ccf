//! With the `tracing` feature, each run is a span and each report a warning.

#[path = "scheduler/support.rs"]
mod support;

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use support::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use turnwheel::{GroupOptions, ProcessorOptions};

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
