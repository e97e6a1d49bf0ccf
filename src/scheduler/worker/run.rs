//! One run: take the events, call the processor, and pass its turn on.

use super::{Debt, Station, Worker};
use crate::scheduler::ready::{Note, Post, Snapshot, Turn, Visit};
use crate::scheduler::report::{Payload, contain};
use crate::scheduler::shared::Shared;
use crate::scheduler::{Context, Events};

impl Worker {
    #[inline(always)]
    pub(super) fn run(&mut self, at: &Station<'_>, turn: Turn<'_>) {
        let Some(turn) = at.seat.unless_visited(turn) else {
            self.debt = Debt::FenceAndWake;
            return;
        };
        let note = turn.slot().note();
        turn.slot().set_note(Note::None);
        match note {
            #[cfg(feature = "metrics")]
            Note::Stamp(stamp) => self.run_timed(at, turn, stamp),
            _ => self.run_untimed(at, turn),
        }
    }

    #[cfg(feature = "metrics")]
    #[cold]
    #[inline(never)]
    fn run_timed(&mut self, at: &Station<'_>, turn: Turn<'_>, stamp: u32) {
        let clock = &at.shared.ready.clock;
        let start = clock.now();
        self.run_untimed(at, turn);
        let queue_wait = crate::scheduler::ready::Ready::waited(stamp, start);
        at.status
            .samples
            .record(queue_wait, clock.now().saturating_sub(start));
    }

    #[inline(always)]
    fn run_untimed(&mut self, at: &Station<'_>, mut turn: Turn<'_>) {
        let shared = at.shared;
        // Taken before the run, so that a post during the run causes another.
        let taken = turn.take();
        let mut events = taken.events() | turn.carry(Events::empty());
        // Read after the take, so that a stop brings the flags of every broadcast before it.
        let epoch = shared.ready.broadcasts.epoch();
        if epoch != turn.slot().seen_epoch() {
            events |= self.missed_broadcasts(shared, &mut turn, epoch);
        }
        if !taken.is_plain() || events.is_empty() {
            return self.run_special(at, turn, taken, events);
        }
        let mut cx = Context::new(at, &mut self.states, turn.slot(), turn.index(), taken);
        at.status.begin_run(turn.index(), taken.generation());
        match contain(|| turn.run(&at.shared.ready.kinds, events, &mut cx)) {
            Ok(unfinished) => {
                at.status.end_run();
                self.pass_on(at, turn, taken, unfinished);
            }
            Err(panic) => retire(at, turn, taken, Some(panic)),
        }
    }

    /// A run without a turn. Says whether it left the processor idle.
    #[inline(always)]
    pub(super) fn run_visit(
        &mut self,
        at: &Station<'_>,
        mut visit: Visit<'_, '_, '_>,
        events: Events,
    ) -> bool {
        let (index, generation) = (visit.index, visit.state.generation());
        let mut cx = Context::new(at, &mut self.states, visit.slot, index, visit.state);
        at.status.begin_run(index, generation);
        let outcome = contain(|| visit.run(&at.shared.ready.kinds, events, &mut cx));
        let is_idle = matches!(outcome, Ok(unfinished) if unfinished.is_empty());
        match outcome {
            Ok(unfinished) => {
                at.status.end_run();
                if !is_idle {
                    self.debt = Debt::FenceAndWake;
                    visit.leave(Post::events(unfinished));
                }
            }
            Err(panic) => self.poison(at, &visit, panic),
        }
        visit.end();
        is_idle
    }

    /// Stops a processor that panicked in a visit. The turn that retires it counts as the run.
    #[cold]
    fn poison(&mut self, at: &Station<'_>, visit: &Visit<'_, '_, '_>, panic: Payload) {
        visit.leave(Post::POISON);
        self.debt = Debt::FenceAndWake;
        self.pay_debt(at.shared);
        let id = at.shared.ready.id(visit.index, visit.state.generation());
        at.shared.report_panic(id, panic);
        at.status.leave_run();
    }

    /// A turn with requests, a stop, priority, or nothing to do.
    #[cold]
    #[inline(never)]
    fn run_special(
        &mut self,
        at: &Station<'_>,
        mut turn: Turn<'_>,
        taken: Snapshot,
        events: Events,
    ) {
        if taken.is_poisoned() {
            at.status.begin_run(turn.index(), taken.generation());
            return retire(at, turn, taken, None);
        }
        if events.is_empty() && !taken.may_have_requests() {
            return self.pass_on(at, turn, taken, events);
        }
        let mut cx = Context::new(at, &mut self.states, turn.slot(), turn.index(), taken);
        at.status.begin_run(turn.index(), taken.generation());
        let outcome = contain(|| {
            if taken.may_have_requests() {
                at.shared
                    .serve_requests(&mut turn, &mut cx, taken.is_stopped());
            }
            if events.is_empty() {
                events
            } else {
                turn.run(&at.shared.ready.kinds, events, &mut cx)
            }
        });
        at.status.priority_runs.add(u64::from(taken.is_priority()));
        match outcome {
            Ok(unfinished) if !taken.is_stopped() => {
                at.status.end_run();
                self.pass_on(at, turn, taken, unfinished);
            }
            outcome => retire(at, turn, taken, outcome.err()),
        }
    }

    #[inline]
    fn missed_broadcasts(&mut self, shared: &Shared, turn: &mut Turn<'_>, epoch: u64) -> Events {
        let seen = turn.slot().seen_epoch();
        if (self.missed.0, self.missed.1) != (seen, epoch) {
            let (epoch, events) = shared.ready.broadcasts.since(seen);
            self.missed = (seen, epoch, events);
        }
        turn.slot().set_seen_epoch(self.missed.1);
        self.missed.2
    }

    /// Sends the processor to the back of the queue if it has more to do, and else lets it go idle.
    #[inline(always)]
    fn pass_on(
        &mut self,
        at: &Station<'_>,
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
        at.seat.push(turn, taken.is_priority());
        // Put off until the next pick, which is often this same processor and leaves nothing to share.
        self.debt = Debt::FenceAndWake;
    }
}

#[cold]
fn retire(at: &Station<'_>, mut turn: Turn<'_>, taken: Snapshot, panic: Option<Payload>) {
    let shared = at.shared;
    let id = shared.ready.id(turn.index(), taken.generation());
    if let Some(payload) = panic {
        // Closed first, so that whoever hears of the panic finds the processor gone.
        turn.close();
        shared.report_panic(id, payload);
    }
    shared.retire(turn, id);
    // The run lasts until here, so that a stuck `Drop` is reported as a stall.
    at.status.end_run();
}
