//! Changes of priority, and the room in the priority lane.

use super::blocked::Last;
use crate::harness::*;
use crate::scheduler::Events;

const A: Events = Events::USER_0;

/// The worker may not know yet that the lane is in use.
#[test]
fn the_first_use_of_the_lane_wakes() {
    explore(2, &[0, 1], || {
        let (handle, [worker]) = scheduler();
        let id = handle.register(Last::default()).unwrap();
        let worker = start(&handle, worker);
        handle.set_priority(id, true).unwrap();
        handle.schedule(id, A).unwrap();
        worker.join().unwrap();
        handle.shared().statuses[0].sleeps.get().min(1)
    });
}

/// The change must neither keep the processor from going idle nor hide the post.
#[test]
fn a_change_during_a_run_loses_and_adds_no_run() {
    explore(2, &[1, 2], || {
        let (handle, [worker]) = scheduler();
        let (processor, log) = recorder();
        let id = handle.register(processor).unwrap();
        handle.schedule(id, A).unwrap();

        let worker = start_draining(&handle, worker);
        handle.set_priority(id, true).unwrap();
        handle.schedule(id, Events::USER_1).unwrap();
        let mut worker = worker.join().unwrap();
        loom::skip_branch();
        drain(&handle, &mut worker);

        let runs = log.entries();
        assert!(runs == [A, Events::USER_1] || runs == [A | Events::USER_1]);
        finish(&handle, worker);
        runs.len()
    });
}

/// The lane begins with room for one, and a push never checks.
#[test]
fn the_lane_grows_before_racing_newcomers_fill_it() {
    explore(2, &[()], || {
        let (handle, [mut worker]) = scheduler();
        let [first, second, third] = [(); 3].map(|()| {
            let (processor, log) = recorder();
            (handle.register(processor).unwrap(), log)
        });
        let promote = |handle: &crate::Handle, id| {
            handle.set_priority(id, true).unwrap();
            handle.schedule(id, A).unwrap();
        };
        promote(&handle, first.0);
        let other = handle.clone();
        let racer = spawn(move || promote(&other, second.0));
        promote(&handle, third.0);
        racer.join().unwrap();
        loom::skip_branch();
        drain(&handle, &mut worker);

        for log in [first.1, second.1, third.1] {
            assert_eq!(log.entries(), [A]);
        }
        finish(&handle, worker);
    });
}
