//! The store-wide push tick, and the retry of jobs that the blocking pool refused.
//!
//! A tick does nothing to a processor without transactions, scans or spare buffers, so processors
//! ask for each tick. An idle store has no timer at all.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::wait::lock;
use crate::{Cancellation, Context, Error, Events, Handle, Processor, ProcessorId, Timer};

/// Work for the scheduler's blocking pool.
pub(super) type Job = Box<dyn FnOnce(&Cancellation) + Send>;

pub(super) struct Ticker {
    scheduler: Handle,
    id: ProcessorId,
    interval: Duration,
    next: Mutex<NextTick>,
}

#[derive(Default)]
struct NextTick {
    processors: BTreeSet<ProcessorId>,
    /// At most a few for each range, and one for each catch-up permit.
    refused_jobs: Vec<(ProcessorId, Job)>,
    alarm: Option<Alarm>,
}

enum Alarm {
    Timer(Timer),
    /// The scheduler had no timer left, so its own tick stands in.
    SchedulerTick,
}

impl Ticker {
    pub(super) fn start(scheduler: &Handle, interval: Duration) -> Result<Arc<Self>, Error> {
        let reservation =
            scheduler.reserve(crate::ProcessorOptions::new().name("rangefeed tick"))?;
        let ticker = Arc::new(Self {
            scheduler: scheduler.clone(),
            id: reservation.id(),
            interval,
            next: Mutex::default(),
        });
        reservation.start(TickProcessor {
            ticker: Arc::clone(&ticker),
            due: BTreeSet::new(),
        })?;
        Ok(ticker)
    }

    /// The owner of jobs that must outlive their range's processor.
    pub(super) fn id(&self) -> ProcessorId {
        self.id
    }

    pub(super) fn stop(&self) {
        // An error means that it has stopped already.
        let _ = self.scheduler.stop(self.id);
    }

    /// Raises `PUSH_TXN` on `processor` at the next tick.
    pub(super) fn request_tick(&self, processor: ProcessorId) {
        let mut next = lock(&self.next);
        next.processors.insert(processor);
        self.arm(&mut next);
    }

    /// Runs `job` in the blocking pool, unless `owner` stops first. A full pool only delays it.
    pub(super) fn spawn(&self, owner: ProcessorId, job: Job) {
        // The scheduler drops a closure that it refuses, so the job waits outside it.
        let slot = Arc::new(Mutex::new(Some(job)));
        let shared = Arc::clone(&slot);
        let outcome = self
            .scheduler
            .spawn_blocking(owner, Events::empty(), move |cancellation| {
                let job = lock(&shared).take();
                if let Some(job) = job {
                    job(cancellation);
                }
            });
        if let Err(Error::TooManyJobs | Error::ThreadSpawn) = outcome {
            let job = lock(&slot).take();
            let mut next = lock(&self.next);
            // Once the ticker has stopped, nothing would ever free the job.
            if self.scheduler.check(self.id).is_ok() {
                next.refused_jobs.extend(job.map(|job| (owner, job)));
                self.arm(&mut next);
            }
        }
    }

    fn arm(&self, next: &mut NextTick) {
        next.alarm.get_or_insert_with(|| {
            let timer = self
                .scheduler
                .schedule_after(self.id, Events::PUSH_TXN, self.interval);
            timer.map(Alarm::Timer).unwrap_or_else(|_| {
                let _ = self.scheduler.set_ticks(self.id, true);
                Alarm::SchedulerTick
            })
        });
    }

    /// Takes the waiting work, if `events` is a tick or the ticker's end.
    fn take_due(&self, events: Events) -> NextTick {
        let mut next = lock(&self.next);
        let is_due = events.intersects(Events::PUSH_TXN | Events::STOPPED);
        match next.alarm {
            Some(Alarm::Timer(timer)) if is_due => {
                // Still pending if the host broadcast the flag.
                self.scheduler.cancel_timer(timer);
            }
            Some(Alarm::SchedulerTick) if is_due || events.contains(Events::TICK) => {
                let _ = self.scheduler.set_ticks(self.id, false);
            }
            _ => return NextTick::default(),
        }
        mem::take(&mut *next)
    }
}

struct TickProcessor {
    ticker: Arc<Ticker>,
    due: BTreeSet<ProcessorId>,
}

impl Processor for TickProcessor {
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        let mut tick = self.ticker.take_due(events);
        if events.contains(Events::STOPPED) {
            return Events::empty();
        }
        self.due.append(&mut tick.processors);
        for (owner, job) in tick.refused_jobs {
            self.ticker.spawn(owner, job);
        }
        while let Some(processor) = self.due.pop_first() {
            // One that has stopped since it asked needs no tick.
            let _ = cx.handle().schedule(processor, Events::PUSH_TXN);
            cx.charge(1);
            if !cx.has_budget() {
                return Events::QUEUED_DATA;
            }
        }
        Events::empty()
    }
}
