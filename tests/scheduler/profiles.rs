//! A profile finds who takes the time.

use std::thread;
use std::time::{Duration, Instant};

use turnwheel::{Context, Error, Events, Handle, ProcessorId, ProcessorOptions, ProfileEntry};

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
