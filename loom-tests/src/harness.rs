//! What the models share.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom::thread::{self, JoinHandle};

use crate::scheduler::clock::{Clock, Nanos};
use crate::scheduler::table::Ticket;
use crate::scheduler::worker::Worker;
use crate::scheduler::{Builder, Context, Events, Handle, Processor, Scheduler};
use crate::shim::order::begin_execution;
pub use crate::shim::order::{begin_set_up, end_set_up, limit_stale_reads, unexplored};

const STACK_WORDS: usize = 1 << 15;

/// Explores `model` up to this many preemptions, and demands exactly the `expected` outcomes.
/// loom can miss a race, so an outcome that was never seen fails the model too.
pub fn explore<O>(preemptions: usize, expected: &[O], model: impl Fn() -> O + Send + Sync + 'static)
where
    O: Ord + Clone + Debug + Send + 'static,
{
    let expected = expected.iter().cloned().collect();
    assert_eq!(outcomes(preemptions, model), expected);
}

/// As `explore`, where other outcomes are right too and loom may or may not come upon them.
pub fn explore_including<O>(
    preemptions: usize,
    wanted: O,
    model: impl Fn() -> O + Send + Sync + 'static,
) where
    O: Ord + Debug + Send + 'static,
{
    let seen = outcomes(preemptions, model);
    assert!(seen.contains(&wanted), "{wanted:?} is not among {seen:?}");
}

fn outcomes<O: Ord + Send + 'static>(
    preemptions: usize,
    model: impl Fn() -> O + Send + Sync + 'static,
) -> BTreeSet<O> {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let mut builder = loom::model::Builder::new();
    // `LOOM_MAX_PREEMPTIONS` comes first.
    builder.preemption_bound = builder.preemption_bound.or(Some(preemptions));
    builder.max_branches = 10_000;
    let (outcomes, model) = (Arc::clone(&seen), Arc::new(model));
    builder.check(move || {
        begin_execution();
        // The stack of loom's first thread cannot be chosen, and is too small to build a scheduler on.
        let model = Arc::clone(&model);
        let outcome = spawn(move || model()).join().unwrap();
        outcomes.lock().unwrap().insert(outcome);
    });
    std::mem::take(&mut seen.lock().unwrap())
}

pub fn spawn<R: Send + 'static>(body: impl FnOnce() -> R + Send + 'static) -> JoinHandle<R> {
    thread::Builder::new()
        .stack_size(STACK_WORDS)
        .spawn(body)
        .unwrap()
}

/// The shipped scheduler, with workers for the model to drive. No sleep has a timeout, so a lost
/// wake-up is a deadlock.
pub fn scheduler<const WORKERS: usize>() -> (Handle, [Worker; WORKERS]) {
    spinning_scheduler(Duration::ZERO)
}

/// A run and a poll each take a microsecond on the stopwatch.
pub fn spinning_scheduler<const WORKERS: usize>(spin: Duration) -> (Handle, [Worker; WORKERS]) {
    scheduler_with(|builder| builder.spin(spin))
}

pub fn scheduler_with<const WORKERS: usize>(
    change: impl FnOnce(Builder) -> Builder,
) -> (Handle, [Worker; WORKERS]) {
    let builder = Scheduler::builder()
        .max_processors(4)
        .spin(Duration::ZERO)
        // The scheduler would otherwise contain the panic with which loom reports a data race.
        .abort_on_panic(true);
    let (handle, workers) = change(builder).assemble(WORKERS, Clock::stepped()).unwrap();
    (handle, workers.try_into().ok().unwrap())
}

/// Runs a worker's whole life on a thread, sleep included. It ends after `shut_down`.
pub fn start(handle: &Handle, worker: Worker) -> JoinHandle<()> {
    let handle = handle.clone();
    spawn(move || worker.work(&handle))
}

/// Part of a set-up: starts the workers, and waits until they are all parked.
pub fn start_asleep<const N: usize>(handle: &Handle, workers: [Worker; N]) -> [JoinHandle<()>; N] {
    let threads = workers.map(|worker| start(handle, worker));
    while !handle.shared().ready.sleep.all_asleep() {
        thread::yield_now();
    }
    threads
}

/// Runs a worker on a thread until it finds nothing to do, and hands it back.
pub fn start_draining(handle: &Handle, mut worker: Worker) -> JoinHandle<Worker> {
    let handle = handle.clone();
    spawn(move || {
        drain(&handle, &mut worker);
        worker
    })
}

/// Races the first worker against a few steps of the second, and then lets it do what is left.
/// Draining both to the end would take too many interleavings.
pub fn race(
    handle: &Handle,
    [mut first, mut second]: [Worker; 2],
    second_steps: usize,
    first_does: impl FnOnce(&mut Worker),
) -> Worker {
    let other = handle.clone();
    let racer = spawn(move || (0..second_steps).for_each(|_| _ = second.simulate(&other)));
    first_does(&mut first);
    racer.join().unwrap();
    loom::skip_branch();
    drain(handle, &mut first);
    first
}

pub fn drain(handle: &Handle, worker: &mut Worker) {
    while worker.simulate(handle) {}
}

pub fn shut_down(handle: &Handle) {
    handle.shared().close(Nanos::MAX);
}

/// Shuts down with the help of a worker that is not on a thread, so that nothing leaks.
pub fn finish(handle: &Handle, mut worker: Worker) {
    shut_down(handle);
    drain(handle, &mut worker);
    assert!(handle.shared().is_finished(), "a processor was left behind");
}

/// Notes kept where loom cannot see, so that keeping them orders nothing.
#[derive(Clone)]
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn entries(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

/// Plain data that threads share. Two uses that are not ordered fail the model.
#[derive(Clone)]
pub struct Witness(Arc<loom::cell::Cell<()>>);

// SAFETY: there is no data, and loom runs all of a model's threads on one.
#[allow(unsafe_code)]
unsafe impl Send for Witness {}
// SAFETY: as above.
#[allow(unsafe_code)]
unsafe impl Sync for Witness {}

impl Witness {
    #[allow(clippy::arc_with_non_send_sync)]
    pub fn new() -> Self {
        Self(Arc::new(loom::cell::Cell::new(())))
    }

    pub fn touch(&self) {
        self.0.set(());
    }
}

/// A processor that logs the flags of each run. Its state is a loom cell, so that two runs
/// which are not ordered fail the model.
pub fn recorder() -> (impl Processor, Log<Events>) {
    let log = Log::new();
    let (runs, state) = (log.clone(), loom::cell::Cell::new(0));
    let processor = move |events: Events, _: &mut Context<'_>| {
        state.set(state.get() + 1);
        runs.push(events);
        Events::empty()
    };
    (processor, log)
}

/// A ticket for a queue that is modelled on its own.
#[allow(unsafe_code)]
pub fn ticket(index: u32) -> Ticket {
    // SAFETY: no table ever redeems it.
    unsafe { Ticket::from_raw(index) }
}

pub fn union(runs: &[Events]) -> Events {
    runs.iter().copied().collect()
}
