//! What the scheduler's threads do, as the kernel counts it. The counts cover the whole process, so the
//! checks run one after another as a single test.

#![cfg(target_os = "linux")]

#[path = "scheduler/support.rs"]
mod support;

use std::collections::BTreeMap;
use std::{fs, panic, thread};

use support::*;
use turnwheel::{Builder, Pinning, ProcessorOptions, WorkerState};

const NAME: &str = "counted";

fn named(workers: usize) -> Builder {
    pool(workers).thread_name(NAME)
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Activity {
    asleep: bool,
    /// How often the thread has left a CPU. It stands still only while the thread does.
    switches: u64,
}

/// The scheduler's threads, by thread ID.
fn threads() -> BTreeMap<String, Activity> {
    let read = |task: fs::DirEntry| {
        // A thread may end while it is being read.
        let status = fs::read_to_string(task.path().join("status")).ok()?;
        let field = |name: &str| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .map(str::trim)
        };
        let switches = |name| field(name)?.parse::<u64>().ok();
        let activity = Activity {
            asleep: field("State:")?.starts_with('S'),
            switches: switches("voluntary_ctxt_switches:")?
                + switches("nonvoluntary_ctxt_switches:")?,
        };
        field("Name:")?
            .starts_with(NAME)
            .then(|| (task.file_name().to_string_lossy().into_owned(), activity))
    };
    fs::read_dir("/proc/self/task")
        .unwrap()
        .flatten()
        .filter_map(read)
        .collect()
}

fn thread_count() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

/// Waits until every thread is asleep and stays so between two looks.
fn at_rest() -> BTreeMap<String, Activity> {
    loop {
        let before = threads();
        thread::sleep(2 * MS);
        if before.values().all(|thread| thread.asleep) && before == threads() {
            return before;
        }
    }
}

#[test]
fn threads_of_the_process() {
    watchdog(step_mode_starts_no_thread);
    each_size(shutdown_leaves_no_thread);
    watchdog(a_failed_start_leaves_no_thread);
    watchdog_for(
        PATIENCE,
        " (a thread keeps waking)",
        at_rest_no_thread_wakes,
    );
    watchdog(one_event_wakes_one_worker_however_large_the_pool);
}

fn step_mode_starts_no_thread() {
    let before = thread_count();
    let (mut stepper, handle) = stepped(named(4).stall_threshold(MS));
    let (id, _) = probe_with(&handle, ProcessorOptions::new().ticks(true));
    handle.schedule_after(id, A, MS).unwrap();
    handle.spawn_blocking(id, A, |_| ()).unwrap();
    stepper.advance(HOUR);
    settle(&mut stepper);
    assert_eq!(thread_count(), before);
}

fn shutdown_leaves_no_thread(workers: usize) {
    for state in ["idle", "saturated", "inside a run", "past its deadline"] {
        let (scheduler, handle) = start(named(workers).stall_threshold(HOUR));
        let (id, _) = probe_with(&handle, ProcessorOptions::new().ticks(true));
        handle.schedule_after(id, A, HOUR).unwrap();
        handle
            .spawn_blocking(id, A, |_| ())
            .unwrap()
            .wait()
            .unwrap();
        assert!(threads().len() > workers);
        match state {
            "idle" => drop(scheduler),
            "saturated" => {
                (0..500).for_each(|_| {
                    _ = always_ready(&handle, ProcessorOptions::new(), &Default::default())
                });
                scheduler.shutdown();
            }
            "inside a run" => drop(
                handle
                    .request(id, move |_: &mut Probe, _| drop(scheduler))
                    .unwrap(),
            ),
            _ => {
                let _blocked = block_all(&handle);
                scheduler.shutdown_timeout(MS).unwrap_err();
            }
        }
        // The kernel lists a thread for a moment after it has been joined. The handle is still alive.
        eventually(|| threads().is_empty());
    }
}

fn a_failed_start_leaves_no_thread() {
    struct State;
    impl WorkerState for State {}
    let before = thread_count();
    assert!(
        named(3)
            .pinning(Pinning::Cores(vec![0, 5000]))
            .build()
            .is_err()
    );
    let faulty = |worker| {
        if worker == 2 {
            panic!("in the state's factory")
        } else {
            State
        }
    };
    // The panic may reach the builder or be reported; either way the threads must end.
    let _ = panic::catch_unwind(|| drop(named(4).worker_state(faulty).build()));
    eventually(|| thread_count() <= before);
}

fn at_rest_no_thread_wakes() {
    struct Batch;
    impl WorkerState for Batch {}
    let pools = pool_sizes().map(|workers| {
        let (scheduler, handle) = start(
            named(workers)
                .tick_period(MS)
                .stall_threshold(MS)
                .worker_state(|_| Batch),
        );
        // Every service has been used, and nothing is due for an hour.
        let (id, runs) = probe_with(&handle, ProcessorOptions::new().ticks(true));
        runs.next();
        handle.set_ticks(id, false).unwrap();
        handle.schedule_after(id, A, HOUR).unwrap();
        handle.cancel_timer(handle.schedule_after(id, A, 2 * MS).unwrap());
        handle
            .spawn_blocking(id, A, |_| ())
            .unwrap()
            .wait()
            .unwrap();
        handle.broadcast(B);
        drop(block_all(&handle));
        scheduler
    });
    // A watcher's last look may come late on a loaded machine, so this waits for a quiet second.
    // A thread that polls never has one, and the watchdog fails the test.
    let quiet_second = || {
        let before = at_rest();
        thread::sleep(1100 * MS);
        !before.is_empty() && before == threads()
    };
    eventually(quiet_second);
    drop(pools);
}

fn one_event_wakes_one_worker_however_large_the_pool() {
    for workers in [2, 16] {
        let (_scheduler, handle) = start(named(workers));
        let runs = Counter::default();
        let ids: Vec<_> = (0..workers)
            .map(|shard| counting(&handle, on_shard(shard), &runs))
            .collect();
        let mut before = at_rest();
        for event in 0..30 {
            handle.schedule(ids[event % workers], A).unwrap();
            runs.wait_for(event + 1);
            let after = at_rest();
            let woken = after
                .iter()
                .filter(|(id, thread)| before.get(*id) != Some(thread))
                .count();
            assert_eq!(
                woken, 1,
                "threads woken by one event in a pool of {workers}"
            );
            before = after;
        }
    }
}
