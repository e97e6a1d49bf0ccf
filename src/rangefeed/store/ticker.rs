//! The store-wide push tick, and the retry of jobs that the blocking pool refused.
//!
//! A tick does nothing to a processor without transactions, scans or spare buffers, so processors
//! ask for each tick. An idle store has no timer at all.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use crate::rangefeed::contain::drop_contained;
use crate::sync::Mutex;
use crate::{Cancellation, Context, Error, Events, Handle, Processor, ProcessorId, Timer};

/// Work for the scheduler's blocking pool.
pub(crate) type Job = Box<dyn FnOnce(&Cancellation) + Send>;

pub(crate) struct Ticker {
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
    pub(crate) fn start(scheduler: &Handle, interval: Duration) -> Result<Arc<Self>, Error> {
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
    pub(crate) fn id(&self) -> ProcessorId {
        self.id
    }

    pub(crate) fn stop(&self) {
        // An error means that it has stopped already.
        let _ = self.scheduler.stop(self.id);
    }

    /// Raises `PUSH_TXN` on `processor` at the next tick.
    pub(crate) fn request_tick(&self, processor: ProcessorId) {
        let mut next = self.next.lock();
        next.processors.insert(processor);
        self.arm(&mut next);
    }

    /// Runs `job` in the blocking pool, unless `owner` stops first. A refusal only delays it.
    pub(crate) fn spawn(self: &Arc<Self>, owner: ProcessorId, job: Job) {
        let submitted = Submitted {
            ticker: Arc::clone(self),
            owner,
            job: Some(job),
        };
        let run = move |cancellation: &_| submitted.run(cancellation);
        let _ = self.scheduler.spawn_blocking(owner, Events::empty(), run);
    }

    fn retry_at_next_tick(&self, owner: ProcessorId, job: Job) {
        let mut next = self.next.lock();
        // Once the ticker has stopped, nothing would ever free the job.
        if self.scheduler.check(owner).is_ok() && self.scheduler.check(self.id).is_ok() {
            next.refused_jobs.push((owner, job));
            self.arm(&mut next);
        } else {
            drop(next);
            drop_contained(job);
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
        let mut next = self.next.lock();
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

/// A job in the scheduler's hands. The scheduler drops one that it refuses: at once if its queue is
/// full, or later if it can start no thread. The job then goes back to the ticker.
struct Submitted {
    ticker: Arc<Ticker>,
    owner: ProcessorId,
    job: Option<Job>,
}

impl Submitted {
    fn run(mut self, cancellation: &Cancellation) {
        if let Some(job) = self.job.take() {
            job(cancellation);
        }
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        if let Some(job) = self.job.take() {
            self.ticker.retry_at_next_tick(self.owner, job);
        }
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

#[cfg(all(test, not(turnwheel_loom)))]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::Scheduler;

    #[test]
    fn a_job_that_the_pool_accepts_and_then_drops_runs_after_the_next_tick() {
        let mut stepper = Scheduler::builder().build_stepped(1).unwrap();
        let interval = Duration::from_secs(1);
        let ticker = Ticker::start(&stepper.handle(), interval).unwrap();
        let (done, runs) = mpsc::channel();
        drop(Submitted {
            owner: ticker.id(),
            ticker,
            job: Some(Box::new(move |_| done.send(()).unwrap())),
        });
        stepper.advance(interval);
        assert!(stepper.run_until_idle(100));
        assert_eq!(runs.try_iter().count(), 1);
    }
}
