//! Naming what is stuck. A thread of its own polls the workers, so that runs read no clock, and so
//! that a listener that hangs on a stall holds up no timer.

use std::time::Duration;

use crate::scheduler::blocking::LaneWatch;
use crate::scheduler::clock::Nanos;
use crate::scheduler::shared::Shared;
use crate::scheduler::{ProcessorId, Report};

#[derive(Clone, Copy)]
struct Sighting {
    /// The processor, and the number of runs that its worker had completed.
    run: (ProcessorId, u64),
    since: Nanos,
    is_reported: bool,
}

/// The life of the watch thread. It starts after the workers and the timer thread, and ends after them.
pub(crate) fn watch_for_stalls(shared: &Shared, threshold: Nanos) {
    let (ready, callbacks) = (&shared.ready, &shared.reporter.callbacks);
    let (mut sightings, mut lane) = (vec![None; shared.config.workers], LaneWatch::default());
    loop {
        callbacks.alarm.reset();
        if !callbacks.has_threads() {
            return;
        }
        for (worker, last) in sightings.iter_mut().enumerate() {
            poll_worker(shared, threshold, worker, last);
        }
        let (stalled, has_callbacks) = callbacks.take_stalled(threshold);
        for callback in stalled {
            shared.reporter.send(Report::CallbackStalled(callback));
        }
        // Whatever starts after this look rings the alarm.
        let is_active = has_callbacks || !ready.sleep.all_asleep();
        let looks = [
            callbacks.next_look().filter(|_| is_active),
            lane.poll(shared),
        ];
        let next_look = looks.into_iter().flatten().min();
        (callbacks.alarm).sleep(&ready.clock, next_look.unwrap_or(Nanos::MAX));
    }
}

fn poll_worker(shared: &Shared, threshold: Nanos, worker: usize, last: &mut Option<Sighting>) {
    let status = &shared.statuses[worker];
    // A clock read on each side, so that this thread's own delays never count as the run's.
    let before = shared.ready.clock.now();
    let run = (status.running(&shared.ready.table)).map(|id| (id, status.runs.get()));
    let Some(sighting) = last.as_mut().filter(|sighting| Some(sighting.run) == run) else {
        *last = run.map(|run| Sighting {
            run,
            since: shared.ready.clock.now(),
            is_reported: false,
        });
        return;
    };
    let elapsed = before.saturating_sub(sighting.since);
    if elapsed >= threshold && !std::mem::replace(&mut sighting.is_reported, true) {
        let (id, elapsed) = (sighting.run.0, Duration::from_nanos(elapsed));
        shared.reporter.send(Report::Stall {
            id,
            name: shared.attachments.name(id),
            worker,
            elapsed,
            waiting_batch: status.batch_runs(),
        });
    }
}
