//! Everything that handles, workers and service threads have in common.

use std::sync::atomic::AtomicU64;

use crossbeam_utils::CachePadded;

use super::ProcessorId;
use super::clock::Clock;
use super::config::Config;
use super::ready::{Ready, Turn};
use super::report::{Payload, Reporter, contain};
use super::services::{Attachments, Jobs, Schedule};
use super::worker::Status;
use crate::sync::{AtomicBool, Ordering};

pub(crate) struct Shared {
    pub(crate) ready: Ready,
    pub(crate) config: Config,
    pub(crate) statuses: Box<[CachePadded<Status>]>,
    pub(crate) attachments: Attachments,
    pub(crate) schedule: CachePadded<Schedule>,
    pub(crate) jobs: CachePadded<Jobs>,
    pub(crate) reporter: Reporter,
    pub(crate) counters: CachePadded<Counters>,
    /// The shutdown has dropped the last processor, and the threads may end.
    finished: AtomicBool,
}

/// Totals for the metrics. No protocol depends on them.
#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) requests: AtomicU64,
    pub(crate) ticks: AtomicU64,
    pub(crate) timers_fired: AtomicU64,
    pub(crate) jobs_done: AtomicU64,
    pub(crate) mailbox_refusals: AtomicU64,
}

impl Shared {
    pub(crate) fn new(config: Config, clock: Clock, reporter: Reporter) -> Self {
        Self {
            ready: Ready::new(config.workers, config.max_processors, clock),
            statuses: (0..config.workers)
                .map(|_| CachePadded::new(Status::new()))
                .collect(),
            attachments: Attachments::new(),
            schedule: CachePadded::new(Schedule::new(config.tick_period)),
            jobs: CachePadded::default(),
            reporter,
            counters: CachePadded::default(),
            finished: AtomicBool::new(false),
            config,
        }
    }

    /// Drops a processor (if the slot got one) and all that hangs on it, and frees its slot.
    #[cold]
    pub(crate) fn retire(&self, mut turn: Turn<'_>, id: ProcessorId) {
        turn.close();
        let was_admitted = turn.slot().has_processor();
        let had_attachment = self.detach(id);
        if let Err(payload) = contain(|| turn.drop_processor(&self.ready.kinds)) {
            self.report_panic(id, payload);
        }
        // Kept until here, so that reports of the `Drop` have the name.
        if had_attachment {
            self.attachments.remove(id);
        }
        if self.ready.release(turn, was_admitted) {
            self.finish();
        }
    }

    #[cold]
    pub(crate) fn report_panic(&self, id: ProcessorId, payload: Payload) {
        self.reporter
            .panicked(Some(id), self.attachments.name(id), payload);
    }

    /// Starts the shutdown. The workers complete it.
    pub(crate) fn close(&self) {
        if self.ready.close() {
            self.finish();
        }
    }

    fn finish(&self) {
        self.finished.store(true, Ordering::Release);
        self.ready.sleep.wake_all();
        self.schedule.alert();
        self.jobs.wake_all();
    }

    /// A virtual clock would never end the spin.
    pub(crate) fn can_spin(&self) -> bool {
        self.config.spin > 0 && !self.ready.clock.is_virtual()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished.load(Ordering::Acquire)
    }
}
