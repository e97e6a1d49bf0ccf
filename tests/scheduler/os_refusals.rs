//! What happens when the OS refuses pinning or threads, as a container's policy may.

use std::collections::BTreeSet;

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use turnwheel::{BuildError, Pinning, Report};

use crate::support::*;

/// Makes system calls fail on this thread, which the watchdog made for one test, and on those it starts.
fn refuse(calls: &[libc::c_long], errno: libc::c_int) {
    let filter = SeccompFilter::new(
        calls.iter().map(|&call| (call, Vec::new())).collect(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
fn automatic_pinning_that_is_refused_is_reported_and_the_pool_runs_unpinned() {
    each_size(|workers| {
        // With one CPU in the mask, no quota can turn pinning off.
        let mut mask = CpuSet::new();
        mask.set(sched_getcpu());
        sched_setaffinity(None, &mask).unwrap();
        refuse(&[libc::SYS_sched_setaffinity], libc::EPERM);
        let (builder, reports) = with_reports(pool(workers).pinning(Pinning::Auto));
        let (scheduler, handle) = start(builder);
        assert_eq!(scheduler.worker_cpus(), vec![None; workers]);
        drop(block_all(&handle));
        scheduler.shutdown();
        let worker_of = |report| match report {
            Report::PinningRefused { worker, .. } => worker,
            other => panic!("{other}"),
        };
        assert_eq!(
            BTreeSet::from_iter(reports.try_iter().map(worker_of)),
            (0..workers).collect()
        );
    });
}

#[test]
fn an_explicit_list_that_is_refused_is_a_build_error() {
    each_size(|workers| {
        let allowed = sched_getcpu();
        refuse(&[libc::SYS_sched_setaffinity], libc::EPERM);
        let (builder, reports) = with_reports(pool(workers).pinning(Pinning::Cores(vec![allowed])));
        let error = builder.build().unwrap_err();
        assert!(
            matches!(error, BuildError::CpuUnavailable { cpu, .. } if cpu == allowed),
            "{error}"
        );
        // The callback is dropped with the last of the threads that had started.
        assert_eq!(
            reports.try_recv(),
            Err(std::sync::mpsc::TryRecvError::Disconnected)
        );
    });
}

#[test]
fn a_refused_thread_is_a_build_error() {
    each_size(|workers| {
        refuse(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN);
        let error = pool(workers).build().unwrap_err();
        assert!(matches!(error, BuildError::ThreadSpawn(_)));
        let source = std::error::Error::source(&error).unwrap();
        let cause: &std::io::Error = source.downcast_ref().unwrap();
        assert_eq!(cause.raw_os_error(), Some(libc::EAGAIN));
    });
}
