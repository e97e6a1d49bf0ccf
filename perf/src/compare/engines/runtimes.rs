//! tokio's two ways to use several cores: one multi-threaded runtime, or a runtime on each core.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::Result;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::compare::trial::Trial;
use crate::system;

/// Polls between two looks at the drivers. The default of 61 is meant for tasks that do I/O.
const EVENT_INTERVAL: u32 = 10_000;

/// Dropping it drops all tasks and ends all threads.
pub struct Runtimes {
    pub spawner: Spawner,
    /// Each owns a runtime until its sender is dropped.
    owners: Vec<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Clone)]
pub struct Spawner(Arc<[Handle]>);

impl Spawner {
    /// `home` picks the core if each has a runtime of its own, and wraps round.
    #[inline]
    pub fn spawn(&self, home: usize, task: impl Future<Output = ()> + Send + 'static) {
        self.0[home % self.0.len()].spawn(task);
    }
}

impl Runtimes {
    /// With neither an I/O nor a time driver, which would slow parking.
    pub fn start(trial: &Trial, workers: usize) -> Result<Self> {
        Self::start_with(trial, workers, |builder| builder)
    }

    pub fn start_with(
        trial: &Trial,
        workers: usize,
        configure: fn(&mut Builder) -> &mut Builder,
    ) -> Result<Self> {
        let cores: Vec<Option<usize>> = (0..workers).map(|worker| trial.core(worker)).collect();
        let builders: Vec<(Builder, Option<usize>)> = if trial.engine.has_runtime_per_core() {
            let on_core = |core| (Builder::new_current_thread(), core);
            cores.into_iter().map(on_core).collect()
        } else {
            let (mut builder, started) = (Builder::new_multi_thread(), AtomicUsize::new(0));
            builder.worker_threads(workers).on_thread_start(move || {
                let core = cores[started.fetch_add(1, Ordering::Relaxed) % workers];
                core.into_iter().for_each(system::pin);
            });
            vec![(builder, None)]
        };
        let (mut handles, mut owners) = (Vec::new(), Vec::new());
        for (mut builder, core) in builders {
            let runtime = configure(builder.event_interval(EVENT_INTERVAL)).build()?;
            handles.push(runtime.handle().clone());
            let (keep_running, released) = oneshot::channel();
            let owner = thread::Builder::new().spawn(move || {
                core.into_iter().for_each(system::pin);
                let _ = runtime.block_on(released);
            })?;
            owners.push((keep_running, owner));
        }
        Ok(Self {
            spawner: Spawner(handles.into()),
            owners,
        })
    }
}

impl Drop for Runtimes {
    fn drop(&mut self) {
        for (keep_running, owner) in self.owners.drain(..) {
            drop(keep_running);
            // A thread that panicked has left work missing, and the audit reports that.
            let _ = owner.join();
        }
    }
}
