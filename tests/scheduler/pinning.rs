//! Workers stay inside the building thread's affinity mask, as they must in a container.

use std::sync::{Arc, Barrier};
use std::thread;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use turnwheel::{Handle, Pinning, ProcessorOptions, Scheduler, mailbox, unpinned};

use crate::support::*;

fn allowed() -> Vec<usize> {
    let mask = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU)
        .filter(|&cpu| mask.is_set(cpu))
        .collect()
}

fn is_under_quota() -> bool {
    cpus() < allowed().len()
}

/// Narrows the calling thread, which the watchdog made for this test alone.
fn restrict_to(cpus: &[usize]) {
    let mut mask = CpuSet::new();
    cpus.iter().for_each(|&cpu| mask.set(cpu));
    sched_setaffinity(None, &mask).unwrap();
}

/// The mask that each worker really has.
fn worker_masks(handle: &Handle) -> Vec<Vec<usize>> {
    let (barrier, (sender, masks)) = (Arc::new(Barrier::new(handle.workers())), log());
    for _ in 0..handle.workers() {
        let (barrier, sender) = (Arc::clone(&barrier), sender.clone());
        let id = on_event(handle, ProcessorOptions::new(), move |cx| {
            barrier.wait();
            sender.send((cx.worker(), allowed())).unwrap();
        });
        handle.schedule(id, A).unwrap();
    }
    let mut masks: Vec<_> = (0..handle.workers()).map(|_| masks.next()).collect();
    masks.sort();
    masks.into_iter().map(|(_, mask)| mask).collect()
}

#[track_caller]
fn assert_pinned_round(scheduler: &Scheduler, cpus: &[usize]) {
    let expected = || {
        cpus.iter()
            .copied()
            .cycle()
            .take(scheduler.handle().workers())
    };
    assert_eq!(
        scheduler.worker_cpus(),
        Vec::from_iter(expected().map(Some))
    );
    assert_eq!(
        worker_masks(&scheduler.handle()),
        Vec::from_iter(expected().map(|cpu| vec![cpu]))
    );
}

#[test]
fn workers_are_pinned_by_default_and_wrap_round_a_full_sparse_or_single_cpu_mask() {
    // Counting down from the last CPU leaves out the first where there is a choice.
    for stride in [1, 2, usize::MAX] {
        each_size(move |workers| {
            let mut cpus: Vec<_> = allowed().into_iter().rev().step_by(stride).collect();
            cpus.reverse();
            restrict_to(&cpus);
            let scheduler = Scheduler::builder().workers(workers).build().unwrap();
            // The order depends on the machine's cores, and on the other pools that it has.
            let taken = scheduler.worker_cpus().iter().flatten().copied();
            let round = Vec::from_iter(taken.take(cpus.len()));
            if is_under_quota() {
                return assert!(round.is_empty());
            }
            let distinct = cpus.iter().filter(|cpu| round.contains(cpu));
            assert_eq!(distinct.count(), workers.min(cpus.len()));
            assert_pinned_round(&scheduler, &round);
            assert_eq!(allowed(), cpus, "the builder's own thread was pinned");
        });
    }
}

#[test]
fn an_explicit_list_is_followed_in_order() {
    each_size(|workers| {
        let cpus: Vec<_> = allowed().into_iter().rev().collect();
        assert_pinned_round(
            &pool(workers)
                .pinning(Pinning::Cores(cpus.clone()))
                .build()
                .unwrap(),
            &cpus,
        );
    });
}

#[test]
fn a_single_cpu_mask_gives_one_worker_and_refuses_other_cpus() {
    watchdog(|| {
        let cpus = allowed();
        restrict_to(&cpus[..1]);
        assert_eq!(start(Scheduler::builder()).1.workers(), 1);
        let outside = cpus.get(1).copied().unwrap_or(cpus[0] + 1);
        assert!(
            pool(2)
                .pinning(Pinning::Cores(vec![cpus[0], outside]))
                .build()
                .is_err()
        );
    });
}

#[test]
fn pinning_off_leaves_the_mask_alone() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers).pinning(Pinning::Off));
        assert_eq!(scheduler.worker_cpus(), vec![None; workers]);
        assert_eq!(worker_masks(&handle), vec![allowed(); workers]);
    });
}

#[test]
fn a_job_started_from_a_pinned_worker_is_not_pinned() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).pinning(Pinning::Auto));
        let spawn = |_: &mut Probe, cx: &mut turnwheel::Context<'_>| {
            cx.handle().spawn_blocking(cx.id(), A, |_| allowed())
        };
        let job = handle
            .request(probe(&handle).0, spawn)
            .unwrap()
            .wait()
            .unwrap();
        assert_eq!(job.unwrap().wait(), Ok(allowed()));
    });
}

#[test]
fn a_thread_started_unpinned_has_the_builders_cpus_and_the_worker_is_pinned_again() {
    watchdog(|| {
        let cpu = allowed()[0];
        let (_scheduler, handle) = start(pool(1).pinning(Pinning::Cores(vec![cpu])));
        let masks = |_: &mut Probe, _: &mut turnwheel::Context<'_>| {
            let child = || thread::spawn(allowed).join().unwrap();
            let [nested, after_nested] = unpinned(|| [unpinned(child), child()]);
            let after = child();
            std::panic::catch_unwind(|| unpinned(|| panic!("while unpinned"))).unwrap_err();
            [nested, after_nested, after, allowed()]
        };
        let masks = handle.request(probe(&handle).0, masks).unwrap().wait();
        assert_eq!(masks, Ok([allowed(), allowed(), vec![cpu], vec![cpu]]));
        assert_eq!(unpinned(allowed), allowed());
    });
}

#[test]
fn eight_producers_that_share_the_workers_cpu_all_get_through() {
    each_size(|workers| {
        restrict_to(&allowed()[..1]);
        let (_scheduler, handle) = start(pool(workers).pinning(Pinning::Auto));
        let received = Counter::default();
        let counted = received.clone();
        let shared = consumer(&handle, &mailbox::Builder::new(512), move |()| {
            counted.add(1)
        });
        let producer = || {
            let runs = Counter::default();
            let ids: Vec<_> = (0..500)
                .map(|_| counting(&handle, ProcessorOptions::new(), &runs))
                .collect();
            for round in 1..=10 {
                ids.iter().for_each(|&id| handle.schedule(id, A).unwrap());
                (0..100).for_each(|_| shared.send(()).unwrap());
                runs.wait_for(500 * round);
            }
        };
        thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(producer)));
        received.wait_for(8000);
    });
}
