//! Work that a worker has moved to its own queue, and then leaves waiting behind a blocked run.

use std::sync::Arc;

use crate::harness::*;
use crate::scheduler::{Context, Events, ProcessorOptions};
use crate::wait::Signal;

const A: Events = Events::USER_0;

/// The thief's next run comes from the priority lane, so no pop from its own queue orders the
/// theft before its look for sleepers. Gives the worker that ran the processor.
#[test]
fn a_blocked_priority_run_strands_nothing_that_was_stolen() {
    explore(1, &[0, 1], || {
        let (handle, [mut thief, victim]) = scheduler();
        let (ran, places) = (Arc::new(Signal::default()), Log::new());
        let (signal, log) = (Arc::clone(&ran), places.clone());
        let stolen = move |events: Events, cx: &mut Context<'_>| {
            if events.contains(A) {
                // The point is made; the shutdown has models of its own.
                loom::skip_branch();
                log.push(cx.worker());
                signal.raise();
                shut_down(cx.handle());
            }
            Events::empty()
        };
        let blocker = move |events: Events, _: &mut Context<'_>| {
            if events.contains(A) {
                ran.wait(None);
            }
            Events::empty()
        };
        let stolen = handle
            .register_with(ProcessorOptions::new().shard(1), stolen)
            .unwrap();
        let blocker = handle
            .register_with(ProcessorOptions::new().priority(true), blocker)
            .unwrap();
        handle.schedule(stolen, A).unwrap();

        let victim = start(&handle, victim);
        thief.simulate(&handle);
        // Refused if the victim was quicker, and has shut down.
        _ = handle.schedule(blocker, A);
        thief.work(&handle);
        victim.join().unwrap();
        places.entries()[0]
    });
}
