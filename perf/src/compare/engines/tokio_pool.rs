//! tokio at its fastest: a task for each processor, an atomic flag word and a stored `Waker`.
//!
//! A task's waker never changes, so it is stored once. That is cheaper than `Notify` or an
//! `AtomicWaker`, which must be armed again after each wake-up.

use std::future::poll_fn;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Poll, Waker};

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};

use super::{After, Job, Placement, Pool};
use crate::compare::trial::{Producer, Trial};

pub struct TokioPool {
    runtime: Runtime,
    /// Leaked, so that an ID is a plain pointer with no reference count to keep.
    signals: Vec<&'static [Signal]>,
}

#[derive(Default)]
pub struct Signal {
    flags: AtomicU32,
    waker: OnceLock<Waker>,
}

impl Signal {
    #[inline]
    fn raise(&self) {
        if self.flags.fetch_or(1, Ordering::AcqRel) == 0
            && let Some(waker) = self.waker.get()
        {
            waker.wake_by_ref();
        }
    }
}

impl TokioPool {
    fn build(builder: &mut Builder) -> Result<Self> {
        // There is no I/O or timer to look for between polls.
        let runtime = builder.event_interval(u32::MAX).build()?;
        Ok(Self {
            runtime,
            signals: Vec::new(),
        })
    }

    fn spawn_task(&self, signal: &'static Signal, mut job: impl Job<Self>) {
        let mut unfinished = false;
        self.runtime.spawn(poll_fn(move |cx| {
            signal.waker.get_or_init(|| cx.waker().clone());
            if signal.flags.swap(0, Ordering::AcqRel) != 0 || unfinished {
                unfinished = job.run(&mut ()) == After::RunAgain;
                if unfinished {
                    cx.waker().wake_by_ref();
                }
            }
            Poll::<()>::Pending
        }));
    }
}

impl Pool for TokioPool {
    type Id = &'static Signal;
    type Context<'a> = ();

    fn start(trial: &Trial, workers: usize) -> Result<Self> {
        Self::build(&mut trial.tokio(workers))
    }

    /// By default a busy worker takes one outside wake-up in up to 127 polls, and waits reach seconds.
    fn start_responsive(trial: &Trial, workers: usize) -> Result<Self> {
        Self::build(trial.tokio(workers).global_queue_interval(1))
    }

    fn spawn<J: Job<Self>>(
        &mut self,
        count: usize,
        _placement: Placement,
        mut job: impl FnMut() -> J,
    ) -> Result<Vec<Self::Id>> {
        self.spawn_linked(count, |_, _| job())
    }

    fn spawn_linked<J: Job<Self>>(
        &mut self,
        count: usize,
        mut job: impl FnMut(usize, &[Self::Id]) -> J,
    ) -> Result<Vec<Self::Id>> {
        let block: &[Signal] = Vec::leak((0..count).map(|_| Signal::default()).collect());
        self.signals.push(block);
        let signals: Vec<Self::Id> = block.iter().collect();
        for (index, signal) in signals.iter().enumerate() {
            self.spawn_task(signal, job(index, &signals));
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
    fn wake((): &mut (), signal: Self::Id) {
        signal.raise();
    }

    /// Each worker wakes a share, as wake-ups from inside reach the shared queue in batches.
    fn broadcast(&self) {
        let workers = self.runtime.metrics().num_workers();
        for block in &self.signals {
            for share in block.chunks(block.len().div_ceil(workers).max(1)) {
                self.runtime
                    .spawn(async move { share.iter().for_each(Signal::raise) });
            }
        }
    }
}
