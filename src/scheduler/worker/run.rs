//! One run: take the events, call the processor, and pass its turn on.

use super::Worker;
use crate::scheduler::ready::{Snapshot, Turn};
use crate::scheduler::report::{Payload, contain};
use crate::scheduler::shared::Shared;
use crate::scheduler::{Context, Events, Handle, ProcessorId};

impl Worker {
    #[inline(always)]
    pub(super) fn run(&mut self, handle: &Handle, turn: Turn<'_>) {
        #[cfg(feature = "metrics")]
        if turn.stamp() != 0 {
            return self.run_timed(handle, turn);
        }
        self.run_untimed(handle, turn);
    }

    #[cfg(feature = "metrics")]
    #[cold]
    fn run_timed(&mut self, handle: &Handle, mut turn: Turn<'_>) {
        let shared = handle.shared();
        let stamp = turn.stamp();
        turn.set_stamp(0);
        let start = shared.ready.clock.now();
        self.run_untimed(handle, turn);
        let run_time = shared.ready.clock.now().saturating_sub(start);
        let queue_wait = crate::scheduler::ready::Ready::waited(stamp, start);
        shared.statuses[self.index]
            .samples
            .record(queue_wait, run_time);
    }

    #[inline(always)]
    fn run_untimed(&mut self, handle: &Handle, mut turn: Turn<'_>) {
        let shared = handle.shared();
        // Taken before the run, so that a post during the run causes another.
        let taken = turn.take();
        let mut events = taken.events() | turn.carry(Events::empty());
        // Read after the take, so that a stop brings the flags of every broadcast before it.
        let epoch = shared.ready.broadcasts.epoch();
        if epoch != turn.slot().seen_epoch() {
            events |= self.missed_broadcasts(shared, &mut turn, epoch);
        }
        if events.is_empty() && !taken.may_have_requests() {
            return self.pass_on(shared, turn, taken, events);
        }

        let id = shared.ready.id(turn.index(), taken.generation());
        let status = &shared.statuses[self.index];
        let mut cx = Context::new(handle, &mut self.states, self.index, id, taken.ticks());
        status.begin_run(id);
        let outcome = contain(|| {
            if taken.may_have_requests() {
                shared.serve_requests(&mut turn, &mut cx, taken.is_stopped());
                if events.is_empty() {
                    return events;
                }
            }
            turn.run(events, &mut cx)
        });
        if taken.is_priority() {
            status.priority_runs.add(1);
        }
        match outcome {
            Ok(unfinished) if !taken.is_stopped() => {
                status.end_run();
                self.pass_on(shared, turn, taken, unfinished);
            }
            // The run lasts through the retirement, so that a stuck `Drop` is reported as a stall.
            outcome => {
                retire(shared, turn, id, outcome.err());
                status.end_run();
            }
        }
    }

    #[inline]
    fn missed_broadcasts(&mut self, shared: &Shared, turn: &mut Turn<'_>, epoch: u64) -> Events {
        let seen = turn.slot().seen_epoch();
        if (self.missed.0, self.missed.1) != (seen, epoch) {
            let (epoch, events) = shared.ready.broadcasts.since(seen);
            self.missed = (seen, epoch, events);
        }
        turn.set_seen_epoch(self.missed.1);
        self.missed.2
    }

    /// Sends the processor to the back of the queue if it has more to do, and else lets it go idle.
    #[inline(always)]
    fn pass_on(
        &mut self,
        shared: &Shared,
        mut turn: Turn<'_>,
        taken: Snapshot,
        unfinished: Events,
    ) {
        if unfinished.is_empty() {
            let Some(kept) = turn.finish(taken) else {
                return;
            };
            turn = kept;
        } else {
            if unfinished.contains(Events::STOPPED) {
                turn.close();
            }
            turn.carry(unfinished);
        }
        shared
            .ready
            .enqueue(turn, taken.is_priority(), Some(self.index));
        // Put off until the next pick, which is often this same processor and leaves nothing to share.
        self.owes_wake = true;
    }
}

#[cold]
fn retire(shared: &Shared, mut turn: Turn<'_>, id: ProcessorId, panic: Option<Payload>) {
    if let Some(payload) = panic {
        // Closed first, so that whoever hears of the panic finds the processor gone.
        turn.close();
        shared
            .reporter
            .panicked(Some(id), shared.attachments.name(id), payload);
    }
    shared.retire(turn, id);
}
