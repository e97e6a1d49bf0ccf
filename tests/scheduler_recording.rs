//! A recording shows each run. Apart from the other tests, whose type inference `serde_json` would upset.

#[path = "scheduler/support.rs"]
mod support;

use serde_json::Value;
use support::*;
use turnwheel::{GroupOptions, ProcessorOptions, Recording};

fn named(name: &str) -> ProcessorOptions {
    ProcessorOptions::new().name(name)
}

/// The recording's runs, and its size.
fn runs_of(recording: Recording) -> (Vec<Value>, usize) {
    let mut file = Vec::new();
    recording.finish(&mut file).unwrap();
    let trace: Value = serde_json::from_slice(&file).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let runs = events.filter(|event| event["ph"] == "X");
    (runs.cloned().collect(), file.len())
}

#[test]
fn a_recording_has_every_run_however_it_came_about() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let runs = Counter::default();
        let options = |number| named("range").priority(number == 0);
        let ids: Vec<_> = (0..200)
            .map(|number| counting(&handle, options(number), &runs))
            .collect();
        let recording = handle.record(usize::MAX).unwrap();
        handle.schedule_many(&ids, A);
        for wave in 1..=3 {
            runs.wait_for(wave * 200);
            handle.broadcast(A);
        }
        runs.wait_for(800);
        scheduler.shutdown();

        assert!(!recording.is_full());
        let (recorded, _) = runs_of(recording);
        assert_eq!(recorded.len(), 1000, "with the last runs");
        assert!(recorded.iter().all(|run| run["name"] == "range"));
        let of_first = |run: &&Value| run["args"]["id"] == ids[0].to_string();
        assert_eq!(recorded.iter().filter(of_first).count(), 5);
    });
}

#[test]
fn a_recording_shows_lengths_and_a_run_that_is_stuck() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(2));
        let (blocked, done) = (block_workers(&handle, 1), Counter::default());
        let recording = handle.record(1 << 20).unwrap();
        let count = done.clone();
        let slow = on_event(&handle, named("slow"), move |_| {
            busy_for(5 * MS);
            count.add(1);
        });
        handle.schedule(slow, A).unwrap();
        done.wait_for(1);
        let (runs, _) = runs_of(recording);
        let stuck = format!("processor {}", blocked.ids[0]);
        let [slow, stuck] = ["slow", &stuck].map(|name| {
            let run = runs.iter().find(|run| run["name"] == name).unwrap();
            assert!(run["dur"].as_f64().unwrap() >= 4900.0, "{run}");
            &run["tid"]
        });
        assert_ne!(slow, stuck);
    });
}

#[test]
fn a_recording_keeps_to_its_size_and_names_stay_text() {
    const NAME: &str = "a \"b\" \\ \n\t\0 é 🦀";
    for limit in [0, 1024, 50_000] {
        let (mut stepper, handle) = stepped(pool(3));
        let group = handle.create_group(GroupOptions::new().name(NAME)).unwrap();
        always_ready(&handle, named(NAME).group(&group), &Default::default());
        let recording = handle.record(limit).unwrap();
        stepper.run_until_idle(3000);
        assert!(recording.is_full());
        let (runs, size) = runs_of(recording);
        assert!((limit.max(1024) - 400..=limit.max(1024)).contains(&size));
        assert!(!runs.is_empty());
        assert!((runs.iter()).all(|run| run["name"] == NAME && run["cat"] == NAME));
    }
}
