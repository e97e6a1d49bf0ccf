//! The capped pool for blocking jobs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use turnwheel::{Context, Error, Events, Handle, ProcessorId, Reply};

use crate::support::*;

/// Starts a job that holds its thread until the gate opens.
fn stuck_job(handle: &Handle, owner: ProcessorId, gate: &Gate) -> Reply<()> {
    let gate = gate.clone();
    handle
        .spawn_blocking(owner, B, move |_| gate.pass())
        .unwrap()
}

#[test]
fn the_result_is_ready_when_the_flag_arrives() {
    each_pool(|handle| {
        let (sender, results) = log();
        let (mut job, mut number) = (None::<Reply<u32>>, 0);
        let processor = move |events: Events, cx: &mut Context<'_>| {
            if events.contains(B) {
                sender.send(job.take().unwrap().try_take()).unwrap();
            }
            number += 1;
            if number <= 200 {
                job = cx.handle().spawn_blocking(cx.id(), B, move |_| number).ok();
            }
            DONE
        };
        handle
            .schedule(handle.register(processor).unwrap(), A)
            .unwrap();
        (1..=200).for_each(|number| assert_eq!(results.next(), Some(Ok(number))));
    });
}

#[test]
fn jobs_and_runs_do_not_hold_each_other_up() {
    each_pool(|handle| {
        let (gate, (id, runs)) = (Gate::default(), probe(handle));
        let _key = gate.key();
        (0..4).for_each(|_| drop(stuck_job(handle, id, &gate)));
        gate.arrived.wait_for(4);
        handle.schedule(id, A).unwrap();
        assert_eq!(runs.next(), A);
        let _blocked = block_all(handle);
        assert_eq!(handle.spawn_blocking(id, B, |_| 7).unwrap().wait(), Ok(7));
    });
}

#[test]
fn a_job_may_wait_for_a_worker() {
    each_pool(|handle| {
        let ((id, _), inner) = (probe(handle), handle.clone());
        let job = handle.spawn_blocking(id, DONE, move |_| {
            inner.request(id, |_: &mut Probe, _| 7)?.wait()
        });
        assert_eq!(job.unwrap().wait(), Ok(Ok(7)));
    });
}

#[test]
fn the_cap_is_reached_and_never_passed() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).blocking_threads(3));
        let (gate, owners) = (Gate::default(), [(); 2].map(|()| probe(&handle).0));
        let (key, running) = (gate.key(), Arc::new(AtomicUsize::new(0)));
        let spawn = |number: usize| {
            let (gate, running) = (gate.clone(), Arc::clone(&running));
            let job = handle.spawn_blocking(owners[number % 2], B, move |_| {
                let at_once = running.fetch_add(1, SeqCst) + 1;
                gate.pass();
                running.fetch_sub(1, SeqCst);
                at_once
            });
            job.unwrap()
        };
        let jobs: Vec<_> = (0..30).map(spawn).collect();
        gate.arrived.wait_for(3);
        drop(key);
        assert_eq!(
            jobs.into_iter().map(|job| job.wait().unwrap()).max(),
            Some(3)
        );
    });
}

#[test]
fn the_queue_of_jobs_has_a_limit() {
    let (mut stepper, handle) = stepped(pool(1).max_jobs(2));
    let (id, _) = probe(&handle);
    for _ in 0..2 {
        assert_eq!(
            [(); 3].map(|()| handle.spawn_blocking(id, B, |_| ()).err()),
            [None, None, Some(Error::TooManyJobs)]
        );
        settle(&mut stepper);
    }
}

#[test]
fn stop_cancels_the_owners_jobs_and_no_others() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).blocking_threads(1));
        let [(owner, owner_runs), (other, _)] = [(); 2].map(|()| probe(&handle));
        let started = Counter::default();
        let token = started.token();
        let running = handle.spawn_blocking(owner, B, move |cancellation| {
            let at_first = cancellation.is_cancelled();
            drop(token);
            eventually(|| cancellation.is_cancelled());
            at_first
        });
        started.wait_for(1);
        let queued = handle.spawn_blocking(owner, B, |_| ()).unwrap();
        let unrelated = handle
            .spawn_blocking(other, B, |cancellation| cancellation.is_cancelled())
            .unwrap();
        handle.stop(owner).unwrap();
        assert_eq!(running.unwrap().wait(), Ok(false));
        assert_eq!(queued.wait(), Err(Error::Gone));
        assert_eq!(unrelated.wait(), Ok(false));
        assert_eq!(owner_runs.until_dropped(), [STOPPED]);
    });
}

#[test]
fn a_stopped_owners_queued_job_is_dropped_even_while_the_pool_is_stuck() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).blocking_threads(1));
        let [(owner, _), (other, _)] = [(); 2].map(|()| probe(&handle));
        let (gate, dropped) = (Gate::default(), Counter::default());
        let _key = gate.key();
        drop(stuck_job(&handle, other, &gate));
        gate.arrived.wait_for(1);
        let snapshot = dropped.token();
        let queued = handle
            .spawn_blocking(owner, B, move |_| drop(snapshot))
            .unwrap();
        handle.stop(owner).unwrap();
        assert_eq!(queued.wait(), Err(Error::Gone));
        dropped.wait_for(1);
    });
}

#[test]
fn shutdown_cancels_jobs_and_waits_for_those_that_are_running() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers).blocking_threads(1));
        let ((id, _), started) = (probe(&handle), Counter::default());
        let token = started.token();
        let running = handle.spawn_blocking(id, B, move |cancellation| {
            drop(token);
            eventually(|| cancellation.is_cancelled());
            busy_for(5 * MS);
        });
        started.wait_for(1);
        let mut queued = handle.spawn_blocking(id, B, |_| ()).unwrap();
        scheduler.shutdown();
        assert_eq!(running.unwrap().try_take(), Some(Ok(())));
        assert!(matches!(
            queued.try_take(),
            Some(Err(Error::ShuttingDown | Error::Gone))
        ));
    });
}

#[test]
fn a_job_that_ignores_cancellation_does_not_defeat_the_shutdown_deadline() {
    each_size(|workers| {
        let (scheduler, handle) = start(pool(workers));
        let (gate, (id, _)) = (Gate::default(), probe(&handle));
        let _key = gate.key();
        drop(stuck_job(&handle, id, &gate));
        gate.arrived.wait_for(1);
        assert_eq!(
            scheduler
                .shutdown_timeout(10 * MS)
                .unwrap_err()
                .stragglers(),
            [id]
        );
    });
}

#[test]
fn a_panic_in_a_job_raises_the_flag_and_costs_neither_the_owner_nor_the_thread() {
    each_size(|workers| {
        let (_scheduler, handle) = start(pool(workers).blocking_threads(1));
        let (id, runs) = probe(&handle);
        for _ in 0..3 {
            let mut job: Reply<()> = handle
                .spawn_blocking(id, B, |_| panic!("in a job"))
                .unwrap();
            assert_eq!(runs.next(), B);
            assert_eq!(job.try_take(), Some(Err(Error::Panicked)));
        }
        // A result that nobody takes is dropped on the pool's thread.
        let gate = Gate::default();
        let key = gate.key();
        drop(stuck_job(&handle, id, &gate));
        drop(
            handle
                .spawn_blocking(id, DONE, |_| OnDrop::new(|| panic!("in a result's drop")))
                .unwrap(),
        );
        drop(key);
        assert_eq!(handle.spawn_blocking(id, B, |_| 7).unwrap().wait(), Ok(7));
    });
}
