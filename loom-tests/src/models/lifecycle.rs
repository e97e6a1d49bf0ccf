//! Registration, stop, ID reuse and shutdown.

use crate::harness::*;
use crate::scheduler::{Error, Events, ProcessorOptions};

const A: Events = Events::USER_0;
const STOPPED: Events = Events::STOPPED;

/// `STOPPED` came once and last, and the flag came if and only if its post was accepted.
fn assert_ended_well(runs: &[Events], was_accepted: bool) {
    let (last, earlier) = runs.split_last().expect("there was no last run");
    assert!(
        last.contains(STOPPED) && !union(earlier).contains(STOPPED),
        "{runs:?}"
    );
    assert_eq!(union(runs).contains(A), was_accepted, "{runs:?}");
}

#[test]
fn stop_against_a_post() {
    explore(3, &[false, true], || {
        let (handle, [worker]) = scheduler();
        let (processor, log) = recorder();
        let id = handle.register(processor).unwrap();

        let worker = start_draining(&handle, worker);
        let other = handle.clone();
        let producer = spawn(move || other.schedule(id, A));
        handle.stop(id).unwrap();
        assert_eq!(handle.schedule(id, A), Err(Error::Gone));
        let was_accepted = producer.join().unwrap().is_ok();
        drain(&handle, &mut worker.join().unwrap());

        assert_ended_well(&log.entries(), was_accepted);
        was_accepted
    });
}

/// The slot changes hands while a post to its old occupant is under way.
#[test]
fn stale_id() {
    explore(4, &[false, true], || {
        let (handle, [mut worker]) = scheduler();
        let (processor, old_log) = recorder();
        let old = handle.register(processor).unwrap();
        // Already queued, so that the racing post never holds the turn and cannot delay the reuse.
        handle.schedule(old, Events::REQUEST).unwrap();

        let other = handle.clone();
        let successor = spawn(move || {
            other.stop(old).unwrap();
            drain(&other, &mut worker);
            let (processor, log) = recorder();
            (other.register(processor).unwrap(), log, worker)
        });
        let was_accepted = handle.schedule(old, A).is_ok();
        let (new, new_log, mut worker) = successor.join().unwrap();
        drain(&handle, &mut worker);

        assert_eq!(new.index, old.index, "the slot was not reused");
        assert_eq!(new_log.entries(), [], "a stranger got the event");
        assert_ended_well(&old_log.entries(), was_accepted);
        finish(&handle, worker);
        was_accepted
    });
}

/// Here the last generation is the second.
#[test]
fn a_slot_is_retired_before_its_generation_wraps() {
    explore(1, &[[(0, 1), (0, 2), (1, 1)]], || {
        let (handle, [_worker]) = scheduler();
        [(); 3].map(|()| {
            let id = handle.reserve(ProcessorOptions::new()).unwrap().id();
            (id.index, id.generation)
        })
    });
}

#[test]
fn a_post_to_a_reservation_waits_for_the_start() {
    explore(3, &[()], || {
        let (handle, [worker]) = scheduler();
        let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
        let (id, other) = (reservation.id(), handle.clone());

        let worker = start_draining(&handle, worker);
        let producer = spawn(move || other.schedule(id, A).unwrap());
        let (processor, log) = recorder();
        reservation.start(processor).unwrap();
        producer.join().unwrap();
        let mut worker = worker.join().unwrap();
        drain(&handle, &mut worker);

        assert_eq!(log.entries(), [A]);
        finish(&handle, worker);
    });
}

/// The fourth registration adds a block to the table and a ring to the inbox.
#[test]
fn registration_grows_the_table_and_the_queue_under_load() {
    explore(1, &[()], || {
        let (handle, [worker]) = scheduler();
        let register = || {
            let (processor, log) = recorder();
            (handle.register(processor).unwrap(), log)
        };
        let (first, second, _idle) = (register(), register(), register());
        handle.schedule(first.0, A).unwrap();

        let worker = start_draining(&handle, worker);
        let (other, id) = (handle.clone(), second.0);
        let producer = spawn(move || other.schedule(id, A).unwrap());
        let fourth = register();
        handle.schedule(fourth.0, A).unwrap();
        producer.join().unwrap();
        let mut worker = worker.join().unwrap();
        drain(&handle, &mut worker);

        assert!(
            [first, second, fourth]
                .iter()
                .all(|(_, log)| log.entries() == [A])
        );
        finish(&handle, worker);
    });
}

/// The producer may have won the turn and not yet pushed it when the shutdown passes.
#[test]
fn shutdown_with_a_post_in_flight() {
    explore(2, &[false, true], || {
        limit_stale_reads(1);
        let (handle, [worker]) = scheduler();
        let (processor, log) = recorder();
        let id = handle.register(processor).unwrap();

        let worker = start(&handle, worker);
        let other = handle.clone();
        let closer = spawn(move || shut_down(&other));
        let result = handle.schedule(id, A);
        closer.join().unwrap();
        worker.join().unwrap();

        assert!(
            matches!(result, Ok(()) | Err(Error::ShuttingDown)),
            "{result:?}"
        );
        assert_ended_well(&log.entries(), result.is_ok());
        result.is_ok()
    });
}

/// A processor that accepts a post has also got the broadcast that came before it.
#[test]
fn shutdown_against_a_broadcast() {
    explore(2, &[false, true], || {
        limit_stale_reads(1);
        let (handle, [worker]) = scheduler();
        let (processor, log) = recorder();
        let id = handle.register(processor).unwrap();

        let other = handle.clone();
        let broadcaster = spawn(move || {
            other.broadcast(A);
            other.check(id).is_ok()
        });
        shut_down(&handle);
        let is_open = broadcaster.join().unwrap();
        loom::skip_branch();
        start(&handle, worker).join().unwrap();

        let has_flag = union(&log.entries()).contains(A);
        assert!(has_flag || !is_open);
        is_open
    });
}

#[test]
fn shutdown_against_a_registration() {
    explore(2, &[false, true], || {
        let (handle, [worker]) = scheduler();
        let worker = start(&handle, worker);
        let other = handle.clone();
        let closer = spawn(move || shut_down(&other));
        let (processor, log) = recorder();
        let result = handle.register(processor);
        closer.join().unwrap();
        worker.join().unwrap();

        match result {
            Ok(_) => assert_eq!(log.entries(), [STOPPED]),
            Err(error) => assert_eq!((error, log.entries()), (Error::ShuttingDown, vec![])),
        }
        result.is_ok()
    });
}
