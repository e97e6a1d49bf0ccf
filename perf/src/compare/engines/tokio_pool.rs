//! A tokio task for each processor, with an atomic count of wake-ups and a stored `Waker`.
//!
//! A task's waker never changes, so it is stored once. That is cheaper than `Notify` or an
//! `AtomicWaker`, which must be armed again after each wake-up.

use std::future::poll_fn;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Builder;
use tokio::time::{Instant, interval_at};

use super::{After, Job, Placement, Pool, Runtimes};
use crate::compare::trial::{Producer, Trial};

pub struct TokioPool {
    runtimes: Runtimes,
    workers: usize,
    /// Leaked, so that an ID is a plain pointer with no reference count to keep.
    signals: Vec<&'static [Signal]>,
}

#[derive(Default)]
pub struct Signal {
    raised: AtomicU32,
    waker: OnceLock<Waker>,
}

impl Signal {
    #[inline]
    fn raise(&self) {
        if self.raised.fetch_add(1, Ordering::AcqRel) == 0
            && let Some(waker) = self.waker.get()
        {
            waker.wake_by_ref();
        }
    }
}

/// Yields after every few, so that the woken tasks run while they are in cache and never overflow
/// a worker's own queue.
async fn raise_all(signals: &[Signal]) {
    let mut chunks = signals.chunks(128);
    poll_fn(|cx| {
        let Some(chunk) = chunks.next() else {
            return Poll::Ready(());
        };
        chunk.iter().for_each(Signal::raise);
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl TokioPool {
    pub fn start_with(
        trial: &Trial,
        workers: usize,
        configure: fn(&mut Builder) -> &mut Builder,
    ) -> Result<Self> {
        Ok(Self {
            runtimes: Runtimes::start_with(trial, workers, configure)?,
            workers,
            signals: Vec::new(),
        })
    }

    fn spawn_task(&self, home: usize, signal: &'static Signal, mut job: impl Job<Self>) {
        let mut unfinished = false;
        let task = poll_fn(move |cx| {
            signal.waker.get_or_init(|| cx.waker().clone());
            // A task that woke itself seldom has a wake-up to take, and one that it misses polls it again.
            let mut raised = match unfinished && signal.raised.load(Ordering::Relaxed) == 0 {
                true => 0,
                false => signal.raised.swap(0, Ordering::AcqRel),
            };
            if raised != 0 || unfinished {
                unfinished = job.run(&mut raised) == After::RunAgain;
                if unfinished {
                    cx.waker().wake_by_ref();
                }
            }
            Poll::Pending
        });
        self.runtimes.spawner.spawn(home, task);
    }

    /// The signals in `parts` parts, each with the home that `spawn` gave it if there is one part
    /// for each worker.
    fn shares(&self, parts: usize) -> impl Iterator<Item = (usize, &'static [Signal])> {
        (self.signals.iter())
            .flat_map(move |block| block.chunks(block.len().div_ceil(parts).max(1)).enumerate())
    }

    /// Wakes every job once a period, from one timer for each of `parts` that goes through 32 phases.
    pub fn tick_in_phases(&self, period: Duration, parts: usize) {
        const PHASES: u32 = 32;
        for (home, share) in self.shares(parts) {
            self.runtimes.spawner.spawn(home, async move {
                let mut timer = interval_at(Instant::now() + period / PHASES, period / PHASES);
                for phase in share.chunks(share.len().div_ceil(PHASES as usize)).cycle() {
                    timer.tick().await;
                    raise_all(phase).await;
                }
            });
        }
    }
}

impl Pool for TokioPool {
    type Id = &'static Signal;
    /// How many wake-ups the run stands for.
    type Context<'a> = u32;

    fn start(trial: &Trial, workers: usize) -> Result<Self> {
        Self::start_with(trial, workers, |builder| builder)
    }

    /// By default a busy worker takes one outside wake-up in up to 127 polls, and waits reach seconds.
    fn start_responsive(trial: &Trial, workers: usize) -> Result<Self> {
        Self::start_with(trial, workers, |builder| builder.global_queue_interval(1))
    }

    fn spawn<J: Job<Self>>(
        &mut self,
        count: usize,
        _placement: Placement,
        mut job: impl FnMut() -> J,
    ) -> Result<Vec<Self::Id>> {
        let share = count.div_ceil(self.workers);
        self.spawn_linked(count, |index| index / share, |_, _| job())
    }

    fn spawn_linked<J: Job<Self>>(
        &mut self,
        count: usize,
        home: impl Fn(usize) -> usize,
        mut job: impl FnMut(usize, &[Self::Id]) -> J,
    ) -> Result<Vec<Self::Id>> {
        let block: &[Signal] = Vec::leak((0..count).map(|_| Signal::default()).collect());
        self.signals.push(block);
        let signals: Vec<Self::Id> = block.iter().collect();
        for (index, signal) in signals.iter().enumerate() {
            self.spawn_task(home(index), signal, job(index, &signals));
        }
        // No signal is raised until its task has stored a waker.
        for signal in signals.iter().filter(|signal| signal.waker.get().is_none()) {
            Producer::SLEEPING.wait_for("first poll", 1, || signal.waker.get().is_some().into())?;
        }
        Ok(signals)
    }

    #[inline]
    fn schedule(&self, signal: Self::Id) {
        signal.raise();
    }

    #[inline]
    fn wake(_cx: &mut u32, signal: Self::Id) {
        signal.raise();
    }

    /// Each worker wakes a share, as wake-ups from inside need no lock.
    fn broadcast(&self) {
        for (home, share) in self.shares(self.workers) {
            self.runtimes.spawner.spawn(home, raise_all(share));
        }
    }
}
