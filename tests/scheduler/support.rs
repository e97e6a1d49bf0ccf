//! Pools, probes and synchronisation that the tests share.

// Each test binary uses a different part.
#![allow(dead_code)]

#[path = "../common/seeds.rs"]
pub mod seeds;

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{panic, task, thread};

use turnwheel::mailbox::{self, Sender};
use turnwheel::{
    Builder, Context, Events, Handle, Pinning, Processor, ProcessorId, ProcessorOptions, Report,
    Scheduler, Stepper,
};

pub const A: Events = Events::USER_0;
pub const B: Events = Events::USER_1;
pub const DATA: Events = Events::QUEUED_DATA;
pub const DONE: Events = Events::empty();
pub const STOPPED: Events = Events::STOPPED;

pub const MS: Duration = Duration::from_millis(1);
pub const HOUR: Duration = Duration::from_secs(3600);
/// Long enough that only a hang reaches it, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Fails the test if `body` hangs.
pub fn watchdog(body: impl FnOnce() + Send + 'static) {
    watchdog_for(PATIENCE, "", body);
}

pub fn watchdog_for(limit: Duration, label: &str, body: impl FnOnce() + Send + 'static) {
    let name = format!("{}{label}", thread::current().name().unwrap_or("test"));
    let (alive, ended) = mpsc::channel::<()>();
    let runner = thread::Builder::new().name(name.clone()).spawn(move || {
        let _alive = alive;
        body();
    });
    assert!(
        ended.recv_timeout(limit) != Err(RecvTimeoutError::Timeout),
        "{name} hung"
    );
    if let Err(payload) = runner.unwrap().join() {
        panic::resume_unwind(payload);
    }
}

pub fn cpus() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// One worker, two, and more workers than CPUs.
pub fn pool_sizes() -> [usize; 3] {
    [1, 2, cpus() + 2]
}

/// Runs `body` under the watchdog with each pool size.
pub fn each_size(body: impl Fn(usize) + Clone + Send + 'static) {
    for workers in pool_sizes() {
        let body = body.clone();
        watchdog_for(PATIENCE, &format!(" ({workers} workers)"), move || {
            body(workers)
        });
    }
}

/// Runs `body` under the watchdog on a pool of each size.
pub fn each_pool(body: impl Fn(&Handle) + Clone + Send + 'static) {
    each_size(move |workers| {
        let (_scheduler, handle) = start(pool(workers));
        body(&handle);
    });
}

/// Small pools are unpinned, or every test in the binary would crowd on to the first CPU.
pub fn pool(workers: usize) -> Builder {
    Scheduler::builder()
        .workers(workers)
        .pinning(if workers > cpus() {
            Pinning::Auto
        } else {
            Pinning::Off
        })
}

pub fn start(builder: Builder) -> (Scheduler, Handle) {
    let scheduler = builder.build().unwrap();
    let handle = scheduler.handle();
    (scheduler, handle)
}

pub fn stepped(builder: Builder) -> (Stepper, Handle) {
    let stepper = builder.build_stepped(1).unwrap();
    let handle = stepper.handle();
    (stepper, handle)
}

#[track_caller]
pub fn settle(stepper: &mut Stepper) {
    assert!(
        stepper.run_until_idle(1_000_000),
        "the processors never went idle"
    );
}

pub fn with_reports(builder: Builder) -> (Builder, mpsc::Receiver<Report>) {
    let (sender, reports) = mpsc::channel();
    (
        builder.on_report(move |report| drop(sender.send(report))),
        reports,
    )
}

/// Waits for a condition that nothing signals. The watchdog ends the wait if it never holds.
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        // A long wait must not take the CPU from the other tests.
        if start.elapsed() < MS {
            thread::yield_now()
        } else {
            thread::sleep(MS / 4)
        }
    }
}

/// Lets time pass without sleeping, as a run that computes does.
pub fn busy_for(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        std::hint::spin_loop();
    }
}

/// A count that threads can wait for.
#[derive(Clone, Default)]
pub struct Counter(Arc<(Mutex<Count>, Condvar)>);

#[derive(Default)]
struct Count {
    value: usize,
    /// The least value that a waiter wants, so that most additions wake nobody.
    wanted: Option<usize>,
}

impl Counter {
    pub fn add(&self, amount: usize) {
        let mut count = self.0.0.lock().unwrap();
        count.value += amount;
        let value = count.value;
        if count.wanted.take_if(|wanted| *wanted <= value).is_some() {
            self.0.1.notify_all();
        }
    }

    pub fn get(&self) -> usize {
        self.0.0.lock().unwrap().value
    }

    pub fn wait_for(&self, target: usize) {
        let mut count = self.0.0.lock().unwrap();
        while count.value < target {
            count.wanted = Some(count.wanted.map_or(target, |wanted| wanted.min(target)));
            count = self.0.1.wait(count).unwrap();
        }
    }

    /// A value that adds one to this count when it is dropped.
    pub fn token(&self) -> OnDrop {
        let counter = self.clone();
        OnDrop::new(move || counter.add(1))
    }
}

pub struct OnDrop(Option<Box<dyn FnOnce() + Send>>);

impl OnDrop {
    pub fn new(action: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(action)))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(action) = self.0.take() {
            action();
        }
    }
}

/// Holds the threads that call `pass` until it is opened.
#[derive(Clone, Default)]
pub struct Gate {
    pub arrived: Counter,
    opened: Counter,
}

impl Gate {
    pub fn pass(&self) {
        self.arrived.add(1);
        self.opened.wait_for(1);
    }

    /// The gate opens when this is dropped, so a failed assertion doesn't leave shutdown hanging.
    pub fn key(&self) -> OnDrop {
        self.opened.token()
    }
}

/// Runs that are stuck until this is dropped.
pub struct Blocked {
    pub ids: Vec<ProcessorId>,
    _key: OnDrop,
}

pub fn block_workers(handle: &Handle, count: usize) -> Blocked {
    let gate = Gate::default();
    let mut blocked = Blocked {
        ids: Vec::new(),
        _key: gate.key(),
    };
    for stuck in 1..=count {
        let inside = gate.clone();
        let id = on_event(handle, ProcessorOptions::new(), move |_| inside.pass());
        handle.schedule(id, A).unwrap();
        gate.arrived.wait_for(stuck);
        blocked.ids.push(id);
    }
    blocked
}

pub fn block_all(handle: &Handle) -> Blocked {
    block_workers(handle, handle.workers())
}

pub fn on_shard(shard: usize) -> ProcessorOptions {
    ProcessorOptions::new().shard(shard)
}

/// Registers a processor that calls `action` in each run but the last.
pub fn on_event(
    handle: &Handle,
    options: ProcessorOptions,
    mut action: impl FnMut(&mut Context<'_>) + Send + 'static,
) -> ProcessorId {
    let processor = move |events: Events, cx: &mut Context<'_>| {
        if !events.contains(STOPPED) {
            action(cx);
        }
        DONE
    };
    handle.register_with(options, processor).unwrap()
}

/// Registers a processor that adds one to `runs` in each run but the last.
pub fn counting(handle: &Handle, options: ProcessorOptions, runs: &Counter) -> ProcessorId {
    let runs = runs.clone();
    on_event(handle, options, move |_| runs.add(1))
}

/// Starts a processor that is always ready, and counts its runs.
pub fn always_ready(
    handle: &Handle,
    options: ProcessorOptions,
    runs: &Arc<AtomicUsize>,
) -> ProcessorId {
    let runs = Arc::clone(runs);
    let processor = move |_: Events, _: &mut Context<'_>| {
        runs.fetch_add(1, Ordering::SeqCst);
        A
    };
    let id = handle.register_with(options, processor).unwrap();
    handle.schedule(id, A).unwrap();
    id
}

/// The most runs of `others` that went between a `schedule` of a new processor and its run. The count
/// starts after `schedule` returns, so a descheduled test thread can only lower it.
pub fn worst_wait(
    handle: &Handle,
    options: ProcessorOptions,
    others: &Arc<AtomicUsize>,
    rounds: usize,
) -> usize {
    let (sender, seen) = mpsc::channel();
    let counted = Arc::clone(others);
    let processor = move |events: Events, _: &mut Context<'_>| {
        if events.contains(B) {
            sender.send(counted.load(Ordering::SeqCst)).unwrap();
        }
        DONE
    };
    let id = handle.register_with(options, processor).unwrap();
    let wait = |_| {
        handle.schedule(id, B).unwrap();
        let before = others.load(Ordering::SeqCst);
        seen.recv().unwrap().saturating_sub(before)
    };
    let worst = (0..rounds).map(wait).max().unwrap();
    handle.stop(id).unwrap();
    worst
}

/// Reports the flags of each run. Its log ends when it is dropped.
pub struct Probe {
    log: mpsc::Sender<Events>,
    pub value: u64,
}

impl Probe {
    pub fn new() -> (Self, Log<Events>) {
        let (log, runs) = mpsc::channel();
        (Self { log, value: 0 }, Log(runs))
    }
}

impl Processor for Probe {
    fn run(&mut self, events: Events, _: &mut Context<'_>) -> Events {
        let _ = self.log.send(events);
        DONE
    }
}

pub fn probe(handle: &Handle) -> (ProcessorId, Log<Events>) {
    probe_with(handle, ProcessorOptions::new())
}

pub fn probe_with(handle: &Handle, options: ProcessorOptions) -> (ProcessorId, Log<Events>) {
    let (probe, log) = Probe::new();
    (handle.register_with(options, probe).unwrap(), log)
}

pub fn log<T>() -> (mpsc::Sender<T>, Log<T>) {
    let (sender, receiver) = mpsc::channel();
    (sender, Log(receiver))
}

pub struct Log<T>(mpsc::Receiver<T>);

impl<T> Log<T> {
    #[track_caller]
    pub fn next(&self) -> T {
        self.0.recv().expect("the processor was dropped")
    }

    /// What has been logged and not yet read.
    pub fn so_far(&self) -> Vec<T> {
        self.0.try_iter().collect()
    }

    /// Everything unread, once the processor has been dropped.
    pub fn until_dropped(&self) -> Vec<T> {
        self.0.iter().collect()
    }
}

/// Registers a processor that drains a mailbox into `each`, but only in runs that have its flag.
pub fn consumer<T: Send + 'static>(
    handle: &Handle,
    limits: &mailbox::Builder,
    mut each: impl FnMut(T) + Send + 'static,
) -> Sender<T> {
    let reservation = handle.reserve(ProcessorOptions::new()).unwrap();
    let (sender, mut receiver) = limits.build(handle, reservation.id(), DATA);
    let processor = move |events: Events, cx: &mut Context<'_>| {
        if events.contains(DATA) {
            receiver.drain(cx, |message, _| each(message))
        } else {
            DONE
        }
    };
    reservation.start(processor).unwrap();
    sender
}

/// A future that the test polls by hand, counting its wake-ups.
pub struct Polled<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + 'a>>,
    pub wakes: Counter,
}

impl Wake for Counter {
    fn wake(self: Arc<Self>) {
        self.add(1);
    }
}

impl<'a, T> Polled<'a, T> {
    /// Polls once, and asserts that the future has to wait.
    #[track_caller]
    pub fn pending(future: impl Future<Output = T> + 'a) -> Self {
        let mut polled = Self {
            future: Box::pin(future),
            wakes: Counter::default(),
        };
        assert!(polled.poll().is_pending(), "the future did not wait");
        polled
    }

    /// Polls with a new waker, as a future that moved to another task would be.
    pub fn poll(&mut self) -> Poll<T> {
        self.wakes = Counter::default();
        let waker = Waker::from(Arc::new(self.wakes.clone()));
        self.future
            .as_mut()
            .poll(&mut task::Context::from_waker(&waker))
    }

    pub fn is_woken(&self) -> bool {
        self.wakes.get() > 0
    }

    /// Asserts that the future was woken and is now ready.
    #[track_caller]
    pub fn finish(mut self) -> T {
        assert!(self.is_woken(), "the future was not woken");
        let Poll::Ready(output) = self.poll() else {
            panic!("the future was woken but is not ready")
        };
        output
    }
}
