//! A profile finds who takes the time, and a recording shows each run.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use turnwheel::{
    Context, Error, Events, GroupOptions, Handle, ProcessorId, ProcessorOptions, ProfileEntry,
    Recording,
};

use crate::support::*;

fn named(name: &str) -> ProcessorOptions {
    ProcessorOptions::new().name(name)
}

/// Starts a processor that is always ready, and computes for `cost` in each run.
fn spinning(handle: &Handle, name: &str, cost: Duration) -> ProcessorId {
    let processor = move |_: Events, _: &mut Context<'_>| {
        busy_for(cost);
        A
    };
    let id = handle.register_with(named(name), processor).unwrap();
    handle.schedule(id, A).unwrap();
    id
}

fn hottest(handle: &Handle, window: Duration) -> Vec<ProfileEntry> {
    handle.profile(window).unwrap().hottest(10)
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

/// The machine may hold up any run, which then really is the hottest. So these tests wait for one
/// window with the right answer.
#[test]
fn few_long_runs_and_very_many_short_ones_are_both_found() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(1));
        let short = spinning(&handle, "short", MS / 200);
        let long = on_event(&handle, named("long").ticks(true), |_| busy_for(10 * MS));
        (0..100).for_each(|_| _ = on_event(&handle, named("quiet").ticks(true), |_| ()));
        eventually(|| {
            let entries = hottest(&handle, 250 * MS);
            assert!(entries.is_sorted_by(|a, b| a.time >= b.time));
            let [first, second, ..] = &entries[..] else {
                return false;
            };
            (first.id, second.id, entries.len()) == (short, long, 10)
                && second.name.as_deref() == Some("long")
                && first.runs > 100 * second.runs
                && second.time >= 10 * MS
        });
    });
}

#[test]
fn a_run_that_spans_the_window_counts_with_its_part_inside() {
    each_pool(|handle| {
        let blocked = block_all(handle);
        thread::sleep(30 * MS);
        let started = Instant::now();
        let entries = handle.profile(20 * MS).unwrap().hottest(usize::MAX);
        assert_eq!(entries.len(), blocked.ids.len());
        for entry in entries {
            assert!(blocked.ids.contains(&entry.id) && entry.runs == 1);
            assert!(entry.time >= 19 * MS && entry.time <= started.elapsed() + MS);
        }
    });
}

#[test]
fn runs_that_end_or_begin_inside_the_window_count() {
    watchdog(|| {
        eventually(|| {
            let (_scheduler, handle) = start(pool(1));
            let (early, gate) = (block_all(&handle), Gate::default());
            let _key = gate.key();
            let late = on_event(&handle, named("late"), move |_| gate.pass());
            handle.schedule(late, A).unwrap();
            let ids = [late, early.ids[0]];
            let releaser = thread::spawn(move || {
                thread::sleep(30 * MS);
                drop(early);
            });
            let entries = hottest(&handle, 120 * MS);
            releaser.join().unwrap();
            entries.iter().map(|entry| entry.id).eq(ids) && entries[1].time >= 10 * MS
        });
    });
}

#[test]
fn an_idle_pool_and_an_empty_window_give_an_empty_profile() {
    each_pool(|handle| {
        probe(handle);
        assert_eq!(hottest(handle, 5 * MS), []);
        assert_eq!(hottest(handle, Duration::ZERO), []);
    });
}

#[test]
fn a_profile_is_refused_on_a_worker_and_in_step_mode() {
    let (_stepper, handle) = stepped(pool(1));
    assert_eq!(handle.profile(HOUR).err(), Some(Error::WouldDeadlock));
    each_pool(|handle| {
        let inside = |_: &mut Probe, cx: &mut Context<'_>| cx.handle().profile(HOUR).err();
        let reply = handle.request(probe(handle).0, inside).unwrap();
        assert_eq!(reply.wait(), Ok(Some(Error::WouldDeadlock)));
    });
}

#[test]
fn concurrent_callers_each_get_their_own_window() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(2));
        let blocked = block_workers(&handle, 1);
        thread::scope(|scope| {
            for window in [5, 10, 20, 40].map(|millis| millis * MS) {
                let (handle, id) = (&handle, blocked.ids[0]);
                scope.spawn(move || {
                    let entries = hottest(handle, window);
                    assert!(entries[0].id == id && entries[0].time >= window - MS);
                });
            }
        });
    });
}

#[test]
fn a_shutdown_ends_the_wait() {
    watchdog(|| {
        let (scheduler, handle) = start(pool(1));
        let inner = handle.clone();
        let caller = thread::spawn(move || inner.profile(Duration::MAX).err());
        thread::sleep(10 * MS);
        scheduler.shutdown();
        assert_eq!(caller.join().unwrap(), Some(Error::ShuttingDown));
        assert_eq!(handle.record(0).err(), Some(Error::ShuttingDown));
    });
}

#[test]
fn there_is_a_limit_to_how_many_listen_at_once() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(2));
        let mut recordings: Vec<_> = (0..64).map(|_| handle.record(0).unwrap()).collect();
        assert_eq!(handle.profile(HOUR).err(), Some(Error::TooManyProfiles));
        recordings.pop();
        assert_eq!(hottest(&handle, MS), []);
    });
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
