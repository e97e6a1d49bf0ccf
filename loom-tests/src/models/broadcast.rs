//! Broadcast epochs and their sweeps.

use std::sync::Arc;

use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::harness::*;
use crate::parts::Slots;
use crate::scheduler::broadcast::Sweep;
use crate::scheduler::{Context, Events, ProcessorOptions};

const A: Events = Events::USER_0;
const B: Events = Events::USER_1;

#[test]
fn a_broadcast_carries_its_writes_to_a_running_processor() {
    explore(4, &[1, 2], || {
        let (handle, [worker]) = scheduler();
        let (data, log) = (Arc::new(AtomicU32::new(0)), Log::new());
        let (source, runs) = (Arc::clone(&data), log.clone());
        let reader = move |events: Events, _: &mut Context<'_>| {
            runs.push((events, source.load(Relaxed)));
            Events::empty()
        };
        let id = handle.register(reader).unwrap();
        handle.schedule(id, B).unwrap();

        let worker = start_draining(&handle, worker);
        data.store(1, Relaxed);
        handle.broadcast(A);
        let mut worker = worker.join().unwrap();
        drain(&handle, &mut worker);

        let runs = log.entries();
        let with_flag: Vec<_> = runs
            .iter()
            .filter(|(events, _)| events.contains(A))
            .collect();
        assert!(matches!(with_flag[..], [(_, 1)]), "{runs:?}");
        finish(&handle, worker);
        runs.len()
    });
}

/// The owner takes the first slot the general way and the second in a burst.
#[test]
fn two_sweepers_deliver_once_to_each() {
    explore(2, &[0, 1, 2], || {
        let (handle, mut workers) = scheduler();
        let processors = [(); 3].map(|()| {
            let (processor, log) = recorder();
            (
                handle
                    .register_with(ProcessorOptions::new().shard(0), processor)
                    .unwrap(),
                log,
            )
        });
        handle.broadcast(A);
        // The thief first ends the pass over its own empty shard.
        workers[1].simulate(&handle);

        let owner = race(&handle, workers, 1, |owner| {
            (0..2).for_each(|_| _ = owner.simulate(&handle));
        });

        for (_, log) in processors {
            let runs = log.entries();
            assert_eq!(
                runs.iter().filter(|events| events.contains(A)).count(),
                1,
                "{runs:?}"
            );
        }
        finish(&handle, owner);
        handle.shared().statuses[1].steals.get()
    });
}

/// A sweeper's late store may set the cursor back into an earlier pass.
#[test]
fn a_second_broadcast_overtakes_a_slow_sweeper() {
    explore(2, &[0, 1, 2], || {
        let (handle, mut workers) = scheduler();
        let logs = [(); 2].map(|()| {
            let (processor, log) = recorder();
            handle
                .register_with(ProcessorOptions::new().shard(0), processor)
                .unwrap();
            log
        });
        handle.broadcast(A);
        workers[1].simulate(&handle);

        let owner = race(&handle, workers, 1, |owner| {
            (0..2).for_each(|_| _ = owner.simulate(&handle));
            handle.broadcast(B);
            owner.simulate(&handle);
        });

        for runs in logs.map(|log| log.entries()) {
            assert!(runs == [A, B] || runs == [A | B], "{runs:?}");
        }
        finish(&handle, owner);
        handle.shared().statuses[1].steals.get()
    });
}

/// The sweep cannot claim a processor that is running, or about to, with an older epoch.
#[test]
fn a_sweep_reminds_a_processor_that_another_worker_holds() {
    explore(3, &[1, 2], || {
        let (handle, [runner, sweeper]) = scheduler();
        let (processor, log) = recorder();
        let id = handle.register(processor).unwrap();
        handle.schedule(id, B).unwrap();

        let sweeper = race(&handle, [sweeper, runner], 1, |sweeper| {
            handle.broadcast(A);
            (0..2).for_each(|_| _ = sweeper.simulate(&handle));
        });

        let runs = log.entries();
        assert!(runs == [B, A] || runs == [A | B], "{runs:?}");
        finish(&handle, sweeper);
        runs.len()
    });
}

#[test]
fn a_stop_carries_the_broadcast_before_it() {
    explore(4, &[1, 2], || {
        let (handle, [worker]) = scheduler();
        let (processor, log) = recorder();
        let id = handle.register(processor).unwrap();

        let other = handle.clone();
        let stopper = spawn(move || {
            other.broadcast(A);
            other.stop(id).unwrap();
        });
        let mut worker = start_draining(&handle, worker).join().unwrap();
        stopper.join().unwrap();
        drain(&handle, &mut worker);

        let runs = log.entries();
        assert!(
            runs == [A, Events::STOPPED] || runs == [A | Events::STOPPED],
            "{runs:?}"
        );
        runs.len()
    });
}

#[test]
fn a_later_registration_gets_nothing() {
    explore(3, &[()], || {
        let (handle, [worker]) = scheduler();
        let (earlier, earlier_log) = recorder();
        handle.register(earlier).unwrap();
        handle.broadcast(A);

        let worker = start_draining(&handle, worker);
        let (later, later_log) = recorder();
        handle.register(later).unwrap();
        let mut worker = worker.join().unwrap();
        drain(&handle, &mut worker);

        assert_eq!(
            (earlier_log.entries(), later_log.entries()),
            (vec![A], vec![])
        );
        finish(&handle, worker);
    });
}

/// A reader gets the flags up to the epoch that it names: none too early, none hidden by a later one.
#[test]
fn the_flags_match_the_epoch() {
    explore(
        4,
        &[(1, A.bits()), (2, (A | B).bits()), (3, (A | B).bits())],
        || {
            let (handle, [_worker]) = scheduler();
            handle.broadcast(A);
            let other = handle.clone();
            let reader = spawn(move || other.shared().ready.epochs.since(0));
            handle.broadcast(A | B);
            handle.broadcast(A | B);
            let (epoch, events) = reader.join().unwrap();
            (epoch, events.bits())
        },
    );
}

/// The second sweeper has no way to know of the block but through the cursor.
#[test]
fn a_pass_that_changes_hands_misses_no_slot() {
    explore(2, &[0, 1], || {
        let shared = Arc::new((Slots::new(1), Sweep::new(0)));
        let step = |(slots, sweep): &(Slots, Sweep)| {
            let stretch = sweep.advance(&slots.epochs, &slots.table, 1);
            Vec::from_iter(stretch.slots().map(|slot| slot.index()))
        };
        let other = Arc::clone(&shared);
        let second = spawn(move || step(&other));
        let indices = [(); 2].map(|()| shared.0.idle(0).index);
        shared.0.epochs.publish(A);
        let mut swept = step(&shared);
        let by_second = second.join().unwrap();
        loom::skip_branch();
        swept.extend(&by_second);
        while shared.1.is_pending(1) {
            swept.extend(step(&shared));
        }
        assert!(indices.iter().all(|index| swept.contains(index)));
        by_second.len()
    });
}
