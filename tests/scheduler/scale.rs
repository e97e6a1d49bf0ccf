//! Pools that are large, or have been.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use turnwheel::{Context, Error, Events, ProcessorOptions};

use crate::support::*;

fn idle(_: Events, _: &mut Context<'_>) -> Events {
    DONE
}

#[test]
fn a_shutdown_ends_though_broadcasts_never_do() {
    watchdog(|| {
        let (scheduler, handle) = start(pool(2));
        (0..50_000).for_each(|_| _ = handle.register(idle).unwrap());
        let (has_ended, broadcasts) = (AtomicBool::new(false), Counter::default());
        thread::scope(|scope| {
            scope.spawn(|| {
                while !has_ended.load(SeqCst) {
                    handle.broadcast(A);
                    broadcasts.add(1);
                }
            });
            broadcasts.wait_for(100);
            scheduler.shutdown();
            has_ended.store(true, SeqCst);
        });
    });
}

#[test]
fn a_broadcast_spends_no_steps_on_processors_that_have_gone() {
    let (mut stepper, handle) = stepped(pool(1));
    let gone: Vec<_> = (0..100_000)
        .map(|_| handle.register(idle).unwrap())
        .collect();
    let runs = Counter::default();
    (0..10).for_each(|_| _ = counting(&handle, ProcessorOptions::new(), &runs));
    handle.schedule_many(&gone, STOPPED);
    settle(&mut stepper);
    handle.broadcast(A);
    // One step for each block of 4,096 slots.
    assert!(stepper.run_until_idle(10 + 30));
    assert_eq!(runs.get(), 10);
}

#[test]
fn a_shutdown_with_no_time_to_stop_everyone_goes_on_by_itself() {
    watchdog(|| {
        const COUNT: usize = 100_000;
        let (scheduler, handle) = start(pool(1));
        let (blocked, dropped) = (block_all(&handle), Counter::default());
        for _ in 0..COUNT {
            let token = dropped.token();
            on_event(&handle, ProcessorOptions::new(), move |_| _ = &token);
        }
        let late = scheduler.shutdown_timeout(Duration::ZERO).unwrap_err();
        assert!(late.stragglers().contains(&blocked.ids[0]));
        assert_eq!(late.stragglers().len(), 65_536);
        assert_eq!(handle.register(idle), Err(Error::ShuttingDown));
        drop(blocked);
        dropped.wait_for(COUNT);
    });
}

#[test]
fn a_registration_that_races_with_a_broadcast_leaves_no_flag_dormant() {
    watchdog(|| {
        let (_scheduler, handle) = start(pool(1));
        let (witness, swept) = probe(&handle);
        for _ in 0..300 {
            let barrier = Arc::new(std::sync::Barrier::new(2));
            let (other, start) = (handle.clone(), Arc::clone(&barrier));
            let registrar = thread::spawn(move || {
                start.wait();
                Vec::from_iter((0..20).map(|_| probe(&other)))
            });
            barrier.wait();
            handle.broadcast(A);
            let probes = registrar.join().unwrap();
            assert_eq!(swept.next(), A);
            // The sweep and the queue take turns, so each of these runs lets the sweep go on.
            for _ in 0..30 {
                handle.schedule(witness, B).unwrap();
                assert_eq!(swept.next(), B);
            }
            for (id, runs) in probes {
                handle.stop(id).unwrap();
                assert_eq!(runs.until_dropped().last(), Some(&STOPPED));
            }
        }
    });
}
