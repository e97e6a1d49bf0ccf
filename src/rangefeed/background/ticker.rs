//! The store's two timers, and the retry of jobs that the blocking lane refused.
//!
//! A tick does nothing to a processor without transactions, scans or spare buffers, so processors
//! ask for each tick. The same goes for checks. An idle store has no timer at all.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use crate::rangefeed::contain::drop_contained;
use crate::sync::Mutex;
use crate::{Context, Error, Events, Handle, Processor, ProcessorId, ProcessorOptions, Timer};

const TICK: Events = Events::PUSH_TXN;
const CHECK: Events = Events::USER_0;
const CHECK_DELAY: Duration = Duration::from_millis(100);

/// Work that may block.
pub(crate) type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Ticker {
    pub scheduler: Handle,
    id: ProcessorId,
    interval: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    due: Due,
    tick: Option<Alarm>,
    check: Option<Alarm>,
}

#[derive(Default)]
struct Due {
    processors: BTreeSet<ProcessorId>,
    /// At most a few for each range, and one for each catch-up scan.
    refused_jobs: Vec<(Owner, Job)>,
    /// One for the permits and one for the host's calls, at most.
    checks: Vec<Box<dyn FnOnce() + Send>>,
}

#[derive(Clone, Copy)]
struct Owner {
    id: ProcessorId,
    /// The ticker adopts the job if its owner stops.
    is_outlived: bool,
}

enum Alarm {
    Timer(Timer),
    /// The scheduler had no timer left, so its own tick stands in.
    SchedulerTick,
}

impl Ticker {
    pub(crate) fn start(
        scheduler: &Handle,
        options: ProcessorOptions,
        interval: Duration,
    ) -> Result<Arc<Self>, Error> {
        let reservation = scheduler.reserve(options.name("rangefeed tick"))?;
        let ticker = Arc::new(Self {
            scheduler: scheduler.clone(),
            id: reservation.id(),
            interval,
            state: Mutex::default(),
        });
        reservation.start(TickProcessor {
            ticker: Arc::clone(&ticker),
            due: BTreeSet::new(),
        })?;
        Ok(ticker)
    }

    /// The owner of jobs that belong to no range.
    pub(crate) fn id(&self) -> ProcessorId {
        self.id
    }

    /// Nanoseconds on the scheduler's clock.
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        u64::try_from(self.scheduler.now().as_nanos()).unwrap_or(u64::MAX)
    }

    pub(crate) fn stop(&self) {
        // An error means that it has stopped already.
        let _ = self.scheduler.stop(self.id);
    }

    /// Raises `PUSH_TXN` on `processor` at the next tick.
    pub(crate) fn request_tick(&self, processor: ProcessorId) {
        let mut state = self.state.lock();
        state.due.processors.insert(processor);
        self.arm(&mut state.tick, TICK, self.interval);
    }

    /// Calls `check` on a worker, within a tenth of a second. It must not own the ticker.
    pub(crate) fn check_soon(&self, check: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        state.due.checks.push(Box::new(check));
        self.arm(&mut state.check, CHECK, CHECK_DELAY);
    }

    /// Runs `job` in the blocking lane, unless `owner` stops first. A refusal only delays it.
    pub(crate) fn spawn(self: &Arc<Self>, owner: ProcessorId, job: Job) {
        self.submit(
            Owner {
                id: owner,
                is_outlived: false,
            },
            job,
        );
    }

    /// Like `spawn`, but only the end of the store or of the scheduler drops the job.
    pub(crate) fn spawn_outliving(self: &Arc<Self>, owner: ProcessorId, job: Job) {
        self.submit(
            Owner {
                id: owner,
                is_outlived: true,
            },
            job,
        );
    }

    fn submit(self: &Arc<Self>, owner: Owner, job: Job) {
        let submitted = Submitted {
            ticker: Arc::clone(self),
            owner,
            job: Some(job),
        };
        let run = move |_: &_| submitted.run();
        let _ = self
            .scheduler
            .spawn_blocking(owner.id, Events::empty(), run);
    }

    fn retry(self: &Arc<Self>, owner: Owner, job: Job) {
        let mut state = self.state.lock();
        // Once the ticker has stopped, nothing would ever free the job.
        if self.scheduler.check(owner.id).is_ok() && self.scheduler.check(self.id).is_ok() {
            state.due.refused_jobs.push((owner, job));
            return self.arm(&mut state.check, CHECK, CHECK_DELAY);
        }
        drop(state);
        match owner.is_outlived {
            true => self.spawn(self.id, job),
            false => drop_contained(job),
        }
    }

    fn arm(&self, alarm: &mut Option<Alarm>, flag: Events, delay: Duration) {
        alarm.get_or_insert_with(|| {
            let timer = self.scheduler.schedule_after(self.id, flag, delay);
            timer.map(Alarm::Timer).unwrap_or_else(|_| {
                let _ = self.scheduler.set_ticks(self.id, true);
                Alarm::SchedulerTick
            })
        });
    }

    /// Clears `alarm` if `events` ring it, or are the ticker's end.
    fn has_rung(&self, alarm: &mut Option<Alarm>, flag: Events, events: Events) -> bool {
        let is_raised = events.intersects(flag | Events::STOPPED);
        let rung = alarm.take_if(|alarm| match alarm {
            Alarm::Timer(_) => is_raised,
            Alarm::SchedulerTick => is_raised || events.contains(Events::TICK),
        });
        if let Some(Alarm::Timer(timer)) = rung {
            // Still pending if the host broadcast the flag.
            self.scheduler.cancel_timer(timer);
        }
        rung.is_some()
    }

    fn take_due(&self, events: Events) -> Due {
        let (mut state, mut due) = (self.state.lock(), Due::default());
        let needs_ticks = |state: &State| {
            matches!(state.tick, Some(Alarm::SchedulerTick))
                || matches!(state.check, Some(Alarm::SchedulerTick))
        };
        let needed_ticks = needs_ticks(&state);
        if self.has_rung(&mut state.tick, TICK, events) {
            due.processors = mem::take(&mut state.due.processors);
        }
        if self.has_rung(&mut state.check, CHECK, events) {
            due.refused_jobs = mem::take(&mut state.due.refused_jobs);
            due.checks = mem::take(&mut state.due.checks);
        }
        if needed_ticks && !needs_ticks(&state) {
            let _ = self.scheduler.set_ticks(self.id, false);
        }
        due
    }
}

/// A job in the scheduler's hands. The scheduler drops one that it refuses: at once if its queue is
/// full, or later if it can start no thread. The job then goes back to the ticker.
struct Submitted {
    ticker: Arc<Ticker>,
    owner: Owner,
    job: Option<Job>,
}

impl Submitted {
    fn run(mut self) {
        if let Some(job) = self.job.take() {
            job();
        }
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        if let Some(job) = self.job.take() {
            self.ticker.retry(self.owner, job);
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
            self.ticker.submit(owner, job);
        }
        tick.checks.into_iter().for_each(|check| check());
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
    fn a_job_that_the_pool_accepts_and_then_drops_runs_later() {
        let mut stepper = Scheduler::builder().build_stepped(1).unwrap();
        let interval = Duration::from_secs(1);
        let ticker = Ticker::start(&stepper.handle(), ProcessorOptions::new(), interval).unwrap();
        let (done, runs) = mpsc::channel();
        drop(Submitted {
            owner: Owner {
                id: ticker.id(),
                is_outlived: false,
            },
            ticker,
            job: Some(Box::new(move || done.send(()).unwrap())),
        });
        stepper.advance(interval);
        assert!(stepper.run_until_idle(100));
        assert_eq!(runs.try_iter().count(), 1);
    }
}
