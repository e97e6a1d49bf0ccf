//! The names, stacks and hooks of a pool's threads.

use std::cell::Cell;
use std::collections::HashSet;
use std::hint::black_box;

use turnwheel::{BuildError, Context, Handle, Report, ThreadKind};

use crate::support::*;

/// What `call` gives in a run, and in a job.
fn on_worker_and_lane<R: Send + 'static>(handle: &Handle, call: fn() -> R) -> [R; 2] {
    let (id, _runs) = probe(handle);
    let in_run = handle.request(id, move |_: &mut Probe, _: &mut Context<'_>| call());
    let in_job = handle.spawn_blocking(id, DONE, move |_| call());
    [in_run, in_job].map(|reply| reply.unwrap().wait().unwrap())
}

#[test]
fn each_thread_calls_both_hooks_once_around_its_work() {
    thread_local!(static KIND: Cell<Option<ThreadKind>> = const { Cell::new(None) });
    each_size(|workers| {
        let (sender, stopped) = log();
        let builder = (pool(workers).blocking_threads(1))
            .on_thread_start(|kind| KIND.set(Some(kind)))
            .on_thread_stop(move |kind| sender.send((kind, KIND.take())).unwrap());
        let (scheduler, handle) = start(builder);
        assert!(matches!(
            on_worker_and_lane(&handle, || KIND.get()),
            [Some(ThreadKind::Worker(_)), Some(ThreadKind::Blocking(0))]
        ));
        assert_eq!(stopped.so_far(), []);
        scheduler.shutdown();
        let others = [ThreadKind::Timer, ThreadKind::Blocking(0)];
        let kinds = (0..workers).map(ThreadKind::Worker).chain(others);
        let stopped = stopped.so_far();
        assert_eq!(stopped.len(), workers + 2);
        assert_eq!(
            HashSet::<_>::from_iter(stopped),
            kinds.map(|it| (it, Some(it))).collect()
        );
    });
}

#[test]
fn a_panic_in_a_hook_is_reported_and_the_thread_goes_on() {
    watchdog(|| {
        let (builder, reports) = with_reports(pool(1).blocking_threads(1));
        let builder = builder.on_thread_start(|_| panic!("in a hook"));
        let (scheduler, handle) = start(builder.on_thread_stop(|_| panic!("in a hook")));
        assert_eq!(on_worker_and_lane(&handle, || 7), [7, 7]);
        scheduler.shutdown();
        let is_of_hook = |report: &Report| matches!(report, Report::Panic { id: None, .. });
        assert_eq!(reports.try_iter().filter(is_of_hook).count(), 6);
    });
}

#[test]
fn a_hook_that_hangs_does_not_defeat_the_shutdown_deadline() {
    watchdog(|| {
        let gate = Gate::default();
        let _key = gate.key();
        let (scheduler, _) = start(pool(1).on_thread_stop(move |_| gate.pass()));
        scheduler.shutdown_timeout(20 * MS).unwrap_err();
    });
}

#[test]
fn runs_and_jobs_get_the_stack_that_was_asked_for() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(1).stack_size(64 << 20));
        let deep = || black_box(&[black_box(1_u8); 8 << 20]).len();
        assert_eq!(on_worker_and_lane(&handle, deep), [8 << 20; 2]);
        let (_scheduler, handle) = start(pool(1).stack_size(64 << 10));
        assert_eq!(on_worker_and_lane(&handle, || 7), [7, 7]);
        assert!(matches!(
            pool(1).stack_size(4096).build(),
            Err(BuildError::InvalidSetting {
                name: "stack_size",
                ..
            })
        ));
        assert!(matches!(
            pool(1).stack_size(usize::MAX).build(),
            Err(BuildError::ThreadSpawn(_))
        ));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn names_stay_distinct_within_the_fifteen_bytes_that_linux_keeps() {
    let cases = [
        ("raft", ["raft-11", "raft-timer", "raft-job0"]),
        (
            "rangefeed-sched",
            ["rangefeed-sc-11", "rangefeed-timer", "rangefeed--job0"],
        ),
        ("планировщик", ["планир-11", "план-timer", "плани-job0"]),
    ];
    for (prefix, expected) in cases {
        watchdog(move || {
            let (sender, names) = log();
            let builder = pool(12).thread_name(prefix).on_thread_start(move |_| {
                let name = std::fs::read_to_string("/proc/thread-self/comm").unwrap();
                sender.send(name.trim_end().to_owned()).unwrap();
            });
            let (scheduler, handle) = start(builder.blocking_threads(1));
            let [_, full] =
                on_worker_and_lane(&handle, || std::thread::current().name().map(String::from));
            assert_eq!(full, Some(format!("{prefix}-job0")));
            scheduler.shutdown();
            let names = HashSet::<_>::from_iter(names.so_far());
            assert_eq!(names.len(), 14);
            assert!(
                expected.iter().all(|&name| names.contains(name)),
                "{names:?}"
            );
        });
    }
}
