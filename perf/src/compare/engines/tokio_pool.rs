//! tokio at its fastest: a task for each processor, an atomic flag word and a stored `Waker`.
//!
//! A task's waker never changes, so it is stored once. That is cheaper than `Notify` or an
//! `AtomicWaker`, which must be armed again after each wake-up.

use std::future::poll_fn;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Poll, Waker};

use anyhow::Result;
use tokio::runtime::Runtime;

use super::{After, Job, Placement, Pool};
use crate::compare::trial::{Producer, Trial};

pub struct TokioPool {
    runtime: Runtime,
}

#[derive(Default)]
pub struct Signal {
    flags: AtomicU32,
    waker: OnceLock<Waker>,
}

impl Signal {
    /// Leaked, so that an ID is a plain pointer with no reference count to keep.
    fn leak(count: usize) -> Vec<&'static Self> {
        let signals: Vec<Self> = (0..count).map(|_| Self::default()).collect();
        signals.leak().iter().collect()
    }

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
        Ok(Self {
            runtime: trial.tokio(workers).build()?,
        })
    }

    /// By default a busy worker takes one outside wake-up in up to 127 polls, and waits reach seconds.
    fn start_responsive(trial: &Trial, workers: usize) -> Result<Self> {
        Ok(Self {
            runtime: trial.tokio(workers).global_queue_interval(1).build()?,
        })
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
        let signals = Signal::leak(count);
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

    fn broadcast(&self, all: &[Self::Id]) {
        all.iter().for_each(|signal| signal.raise());
    }
}
