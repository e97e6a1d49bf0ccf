//! Two workers and one shard's work.

use crate::harness::*;
use crate::scheduler::{Context, Events, ProcessorOptions};

const A: Events = Events::USER_0;

#[test]
fn a_thief_and_the_owner_run_each_processor_once() {
    explore(2, &[0, 1, 2], || {
        limit_stale_reads(1);
        let (handle, [mut owner, thief]) = scheduler();
        let log = Log::new();
        for number in 0..2 {
            let runs = log.clone();
            let processor = move |_: Events, cx: &mut Context<'_>| {
                runs.push((number, cx.worker()));
                Events::empty()
            };
            let id = handle
                .register_with(ProcessorOptions::new().shard(0), processor)
                .unwrap();
            handle.schedule(id, A).unwrap();
        }

        let thief = start_draining(&handle, thief);
        drain(&handle, &mut owner);
        thief.join().unwrap();

        let mut runs = log.entries();
        runs.sort_unstable();
        assert!(matches!(runs[..], [(0, _), (1, _)]), "{runs:?}");
        finish(&handle, owner);
        runs[0].1 + runs[1].1
    });
}

/// The recorder's cell fails the model unless the first run happens before the second.
#[test]
fn runs_on_different_workers_are_ordered() {
    explore(2, &[1, 2], || {
        let (handle, [mut first, second]) = scheduler();
        let (processor, log) = recorder();
        let id = handle.register(processor).unwrap();
        handle.schedule(id, A).unwrap();

        let second = start_draining(&handle, second);
        handle.schedule(id, A).unwrap();
        drain(&handle, &mut first);
        second.join().unwrap();

        let runs = log.entries().len();
        finish(&handle, first);
        runs
    });
}

/// A lane begins with two cells here, so the third guest may make it grow under the thief.
#[test]
fn guests_that_outgrow_a_lane_run_once_each() {
    explore(1, &[()], || {
        let (handle, workers) = scheduler();
        let (guests, logs): (Vec<_>, Vec<_>) = (0..3)
            .map(|_| {
                let (processor, log) = recorder();
                (
                    handle
                        .register_with(ProcessorOptions::new().shard(1), processor)
                        .unwrap(),
                    log,
                )
            })
            .unzip();
        let inviter = move |_: Events, cx: &mut Context<'_>| {
            for &guest in &guests {
                let _ = cx.schedule(guest, A);
            }
            Events::empty()
        };
        let id = handle
            .register_with(ProcessorOptions::new().shard(0), inviter)
            .unwrap();
        handle.schedule(id, A).unwrap();

        let host = race(&handle, workers, 1, |host| _ = host.simulate(&handle));

        assert!(logs.iter().all(|log| log.entries() == [A]));
        finish(&handle, host);
    });
}
