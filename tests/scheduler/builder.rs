//! Settings: defaults, limits and bad values.

use std::thread;
use std::time::Duration;

use turnwheel::mailbox::{ByteBudget, Receiver, SendError, Sender};
use turnwheel::{
    BuildError, Builder, Error, Handle, Pinning, ProcessorId, ProcessorOptions, Reply, Scheduler,
    ShutdownError,
};

use crate::support::*;

#[test]
fn the_types_can_go_where_users_need_them() {
    fn shared<T: Send + Sync + Clone>() {}
    fn moved<T: Send>() {}
    fn error<T: std::error::Error + Send + Sync + 'static>() {}
    type NotSync = std::cell::Cell<u8>;
    let _ = (
        shared::<Handle>,
        shared::<ProcessorId>,
        shared::<Sender<NotSync>>,
        shared::<ByteBudget>,
    );
    let _ = (
        moved::<Scheduler>,
        moved::<Reply<NotSync>>,
        moved::<Receiver<NotSync>>,
    );
    let _ = (
        error::<Error>,
        error::<BuildError>,
        error::<ShutdownError>,
        error::<SendError<u8>>,
    );
    assert_eq!(size_of::<Handle>(), size_of::<usize>());
}

#[test]
fn the_default_is_a_worker_for_each_cpu() {
    watchdog(|| assert_eq!(start(Scheduler::builder()).1.workers(), cpus()));
}

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    type Setting = fn(Builder) -> Builder;
    let settings: [(&str, Setting); 14] = [
        ("workers", |builder| builder.workers(0)),
        ("workers", |builder| builder.workers(usize::MAX)),
        ("max_processors", |builder| builder.max_processors(0)),
        ("max_requests", |builder| builder.max_requests(0)),
        ("max_timers", |builder| builder.max_timers(0)),
        ("max_jobs", |builder| builder.max_jobs(0)),
        ("blocking_threads", |builder| builder.blocking_threads(0)),
        ("run_budget", |builder| builder.run_budget(0)),
        ("time_slice", |builder| builder.time_slice(Duration::ZERO)),
        ("tick_period", |builder| builder.tick_period(Duration::ZERO)),
        ("stall_threshold", |builder| {
            builder.stall_threshold(Duration::ZERO)
        }),
        ("batch_limits", |builder| builder.batch_limits(0, MS)),
        ("batch_limits", |builder| {
            builder.batch_limits(1, Duration::ZERO)
        }),
        ("thread_name", |builder| builder.thread_name("a\0b")),
    ];
    for (name, setting) in settings {
        for error in [
            setting(pool(1)).build().unwrap_err(),
            setting(pool(1)).build_stepped(0).unwrap_err(),
        ] {
            assert!(error.to_string().contains(name), "{name}: {error}");
        }
    }
}

#[test]
fn a_list_of_cpus_that_cannot_be_honoured_is_an_error() {
    assert!(pool(1).pinning(Pinning::Cores(vec![])).build().is_err());
    for cpu in [1023, 1024, usize::MAX] {
        let error = pool(1)
            .pinning(Pinning::Cores(vec![cpu]))
            .build()
            .unwrap_err();
        assert!(error.to_string().contains(&cpu.to_string()), "{error}");
    }
}

#[test]
fn the_largest_and_smallest_settings_work() {
    for (count, time) in [(usize::MAX, Duration::MAX), (1, Duration::from_nanos(1))] {
        each_size(move |workers| {
            let limited = pool(workers)
                .max_processors(count)
                .max_requests(count)
                .max_timers(count)
                .max_jobs(count)
                .blocking_threads(count);
            let timed = limited
                .time_slice(time)
                .tick_period(time)
                .stall_threshold(time)
                .spin(time);
            let (scheduler, handle) = start(
                timed
                    .run_budget(count as u32)
                    .batch_limits(count as u32, time),
            );
            let (id, runs) = probe_with(
                &handle,
                ProcessorOptions::new().ticks(true).shard(usize::MAX),
            );
            handle.schedule_after(id, A, Duration::ZERO).unwrap();
            while !runs.next().contains(A) {}
            assert_eq!(
                handle.request(id, |_: &mut Probe, _| 7).unwrap().wait(),
                Ok(7)
            );
            assert_eq!(handle.spawn_blocking(id, B, |_| 7).unwrap().wait(), Ok(7));
            scheduler.shutdown();
        });
    }
}

#[test]
fn the_limit_on_processors_is_exact_whatever_their_shards() {
    for limit in [1, 5, 1000] {
        let (mut stepper, handle) = stepped(pool(3).max_processors(limit));
        for shard in 0..3 {
            let register = || handle.register_with(on_shard(shard), Probe::new().0);
            let ids: Vec<_> = (0..limit).map(|_| register().unwrap()).collect();
            assert_eq!(register(), Err(Error::TooManyProcessors));
            handle.schedule_many(&ids, STOPPED);
            settle(&mut stepper);
        }
    }
}

#[test]
fn threads_carry_the_name() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).thread_name("store"));
        let name = || thread::current().name().unwrap().to_owned();
        let (id, _) = probe(&handle);
        for reply in [
            handle.request(id, move |_: &mut Probe, _| name()),
            handle.spawn_blocking(id, A, move |_| name()),
        ] {
            assert!(reply.unwrap().wait().unwrap().starts_with("store"));
        }
    });
}
