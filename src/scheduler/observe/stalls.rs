//! Naming a run that is stuck. The timer thread polls the workers, so runs read no clock.

use std::time::Duration;

use crate::scheduler::clock::Nanos;
use crate::scheduler::shared::Shared;
use crate::scheduler::{ProcessorId, Report};

const POLLS_PER_THRESHOLD: Nanos = 4;
const SHORTEST_POLL: Nanos = 100_000;

#[derive(Clone, Copy)]
struct Sighting {
    /// The processor, and the number of runs that its worker had completed.
    run: (ProcessorId, u64),
    since: Nanos,
    is_reported: bool,
}

pub(crate) struct StallWatch {
    threshold: Nanos,
    sightings: Vec<Option<Sighting>>,
}

impl StallWatch {
    pub(crate) fn new(threshold: Nanos, workers: usize) -> Self {
        Self {
            threshold,
            sightings: vec![None; workers],
        }
    }

    pub(crate) fn poll_interval(threshold: Nanos) -> Nanos {
        (threshold / POLLS_PER_THRESHOLD).max(SHORTEST_POLL)
    }

    pub(crate) fn poll(&mut self, shared: &Shared) {
        for (worker, (status, last)) in shared.statuses.iter().zip(&mut self.sightings).enumerate()
        {
            // A clock read on each side, so that this thread's own delays never count as the run's.
            let before = shared.ready.clock.now();
            let run = status
                .running(&shared.ready.table)
                .map(|id| (id, status.runs.get()));
            let Some(sighting) = last.as_mut().filter(|sighting| Some(sighting.run) == run) else {
                *last = run.map(|run| Sighting {
                    run,
                    since: shared.ready.clock.now(),
                    is_reported: false,
                });
                continue;
            };
            let elapsed = before.saturating_sub(sighting.since);
            if elapsed >= self.threshold && !std::mem::replace(&mut sighting.is_reported, true) {
                let (id, elapsed) = (sighting.run.0, Duration::from_nanos(elapsed));
                shared.reporter.send(Report::Stall {
                    id,
                    name: shared.attachments.name(id),
                    worker,
                    elapsed,
                });
            }
        }
    }
}
