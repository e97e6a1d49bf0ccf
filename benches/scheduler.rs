//! The scheduler's basic operations, each timed until its runs have happened.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use criterion::{Bencher, Criterion, Throughput, criterion_group, criterion_main};
use crossbeam_utils::CachePadded;
use turnwheel::{
    Context, Events, Handle, Processor, ProcessorId, ProcessorOptions, Scheduler, mailbox,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WORK: Events = Events::QUEUED_DATA;
/// The operations in one round of a throughput benchmark.
const ROUND: u64 = 1_000;

/// Counts runs, or whatever else a benchmark waits for.
#[derive(Clone, Default)]
struct Counter(Arc<CachePadded<AtomicU64>>);

impl Counter {
    fn add_one(&self) {
        // The only worker is the only writer, so no read-modify-write is needed.
        self.0.store(self.get() + 1, Ordering::Release);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }
}

impl Processor for Counter {
    fn run(&mut self, _: Events, _: &mut Context<'_>) -> Events {
        self.add_one();
        Events::empty()
    }
}

/// One worker, whose processors count their runs.
struct Pool {
    handle: Handle,
    runs: Counter,
    _scheduler: Scheduler,
}

impl Pool {
    fn new() -> Self {
        let scheduler = Scheduler::builder()
            .workers(1)
            .build()
            .expect("the pool starts");
        Self {
            handle: scheduler.handle(),
            runs: Counter::default(),
            _scheduler: scheduler,
        }
    }

    fn register(&self) -> ProcessorId {
        self.handle
            .register(self.runs.clone())
            .expect("there is room")
    }

    /// A processor that counts its messages in place of its runs.
    fn register_mailbox(&self) -> mailbox::Sender<[u64; 4]> {
        let reservation = self
            .handle
            .reserve(ProcessorOptions::new())
            .expect("there is room");
        // Twice the room, as a round may begin before the last one's drain has returned.
        let (sender, mut receiver) =
            mailbox::Builder::new(2 * ROUND as usize).build(&self.handle, reservation.id(), WORK);
        let messages = self.runs.clone();
        let drain =
            move |_: Events, cx: &mut Context<'_>| receiver.drain(cx, |_, _| messages.add_one());
        reservation.start(drain).expect("the pool is running");
        sender
    }

    fn register_shuffled(&self, count: u64) -> Vec<ProcessorId> {
        let mut ids: Vec<ProcessorId> = (0..count).map(|_| self.register()).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut ids);
        ids
    }

    fn schedule(&self, id: ProcessorId) {
        self.handle
            .schedule(id, WORK)
            .expect("the processor is alive");
    }

    /// Times `post` and the `runs` that it causes. Without the wait, flags would only merge.
    fn time(&self, bencher: &mut Bencher<'_>, runs: u64, post: impl Fn()) {
        bencher.iter_custom(|iterations| {
            let before = self.runs.get();
            let start = Instant::now();
            for iteration in 1..=iterations {
                post();
                self.wait_for(before + iteration * runs);
            }
            start.elapsed()
        });
    }

    fn wait_for(&self, total: u64) {
        const LOOKS_BEFORE_YIELDING: u32 = 1_000;
        let mut looks = 0;
        loop {
            let missing = total.saturating_sub(self.runs.get());
            if missing == 0 {
                return;
            }
            // Each look takes the counter's cache line from the worker, so look rarely at first.
            (0..missing.min(256)).for_each(|_| spin_loop());
            looks += 1;
            // This thread is not pinned, and may be sharing the worker's core.
            if looks > LOOKS_BEFORE_YIELDING {
                thread::yield_now();
            }
        }
    }
}

fn schedule_to_run(criterion: &mut Criterion) {
    let pool = Pool::new();
    let id = pool.register();
    criterion.bench_function("schedule_to_run", |bencher| {
        pool.time(bencher, 1, || pool.schedule(id))
    });
}

fn flag_already_set(criterion: &mut Criterion) {
    let pool = Pool::new();
    let id = pool.register();
    // With the only worker held in another run, nothing can clear the flag.
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let hold = move |_: Events, _: &mut Context<'_>| {
        let _ = entered.send(());
        let _ = released.recv();
        Events::empty()
    };
    pool.schedule(pool.handle.register(hold).expect("there is room"));
    has_entered.recv().expect("the worker is held");
    pool.schedule(id);

    criterion.bench_function("flag_already_set", |bencher| {
        bencher.iter(|| pool.schedule(black_box(id)))
    });

    assert_eq!(pool.runs.get(), 0, "every post was merged");
    drop(release);
    pool.wait_for(1);
}

fn bulk(criterion: &mut Criterion) {
    const PROCESSORS: u64 = 10_000;
    let pool = Pool::new();
    let ids = pool.register_shuffled(PROCESSORS);
    let mut group = criterion.benchmark_group("bulk");
    group.throughput(Throughput::Elements(PROCESSORS));
    group.bench_function("schedule_each", |bencher| {
        pool.time(bencher, PROCESSORS, || {
            ids.iter().for_each(|&id| pool.schedule(id))
        });
    });
    group.bench_function("schedule_many", |bencher| {
        pool.time(bencher, PROCESSORS, || {
            assert_eq!(pool.handle.schedule_many(&ids, WORK), ids.len())
        });
    });
}

fn broadcast(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("broadcast");
    for processors in [1_000, 100_000] {
        let pool = Pool::new();
        pool.register_shuffled(processors);
        group.throughput(Throughput::Elements(processors));
        group.bench_function(processors.to_string(), |bencher| {
            pool.time(bencher, processors, || pool.handle.broadcast(WORK));
        });
    }
}

/// Whole lifetimes: register, stop and the last run.
fn register_stop(criterion: &mut Criterion) {
    let pool = Pool::new();
    let mut group = criterion.benchmark_group("register_stop");
    group.throughput(Throughput::Elements(ROUND));
    group.bench_function(ROUND.to_string(), |bencher| {
        pool.time(bencher, ROUND, || {
            for _ in 0..ROUND {
                pool.handle
                    .stop(pool.register())
                    .expect("the processor is alive");
            }
        });
    });
}

/// A 32-byte message from outside the pool, until its processor has it.
fn send(criterion: &mut Criterion) {
    let pool = Pool::new();
    let senders: Vec<_> = (0..ROUND).map(|_| pool.register_mailbox()).collect();
    let send =
        |to: &mailbox::Sender<[u64; 4]>| to.try_send(black_box([0; 4])).expect("there is room");
    let mut group = criterion.benchmark_group("send");
    group.bench_function("one", |bencher| pool.time(bencher, 1, || send(&senders[0])));
    group.throughput(Throughput::Elements(ROUND));
    group.bench_function("to_one_mailbox", |bencher| {
        pool.time(bencher, ROUND, || {
            (0..ROUND).for_each(|_| send(&senders[0]))
        });
    });
    group.bench_function("to_each_mailbox", |bencher| {
        pool.time(bencher, ROUND, || senders.iter().for_each(send));
    });
}

/// A request from outside the pool, until its answer is back.
fn request(criterion: &mut Criterion) {
    let pool = Pool::new();
    let ids = pool.register_shuffled(ROUND);
    let ask = |&id: &ProcessorId| {
        let reply = pool.handle.request(id, |_: &mut Counter, cx| cx.id());
        reply.expect("the processor is alive")
    };
    let mut group = criterion.benchmark_group("request");
    group.bench_function("one", |bencher| {
        bencher.iter(|| assert_eq!(ask(&ids[0]).wait().ok(), Some(ids[0])));
    });
    group.throughput(Throughput::Elements(ROUND));
    group.bench_function("to_each_processor", |bencher| {
        let mut replies = Vec::with_capacity(ids.len());
        bencher.iter(|| {
            replies.extend(ids.iter().map(ask));
            for (reply, &id) in replies.drain(..).zip(&ids) {
                assert_eq!(reply.wait().ok(), Some(id));
            }
        });
    });
}

/// Timers that never fire, beside 100,000 others, and timers that are due at once.
fn timer(criterion: &mut Criterion) {
    const LATER: Duration = Duration::from_secs(3_600);
    let pool = Pool::new();
    let ids = pool.register_shuffled(100_000);
    let set = |id: ProcessorId, delay: Duration| {
        let timer = pool.handle.schedule_after(id, WORK, delay);
        timer.expect("the processor is alive")
    };
    let pending: Vec<_> = ids.iter().map(|&id| set(id, LATER)).collect();
    let mut group = criterion.benchmark_group("timer");
    group.bench_function("set_and_cancel", |bencher| {
        bencher.iter(|| assert!(pool.handle.cancel_timer(set(ids[0], LATER))));
    });
    group.bench_function("reset", |bencher| {
        bencher.iter(|| {
            pool.handle
                .reset_timer(pending[0], LATER)
                .expect("it is pending")
        });
    });
    assert_eq!(pool.runs.get(), 0, "no timer fired");
    // One for each processor, so that no two merge into one run.
    group.throughput(Throughput::Elements(ids.len() as u64));
    group.bench_function("set_and_fire", |bencher| {
        pool.time(bencher, ids.len() as u64, || {
            for &id in &ids {
                set(id, Duration::ZERO);
            }
        });
    });
}

/// A registration alone, in a table whose slots have been used before.
fn register(criterion: &mut Criterion) {
    let pool = Pool::new();
    let mut group = criterion.benchmark_group("register");
    group.throughput(Throughput::Elements(ROUND));
    group.bench_function(ROUND.to_string(), |bencher| {
        let mut ids = Vec::with_capacity(ROUND as usize);
        let mut round = || {
            let (stopped, start) = (pool.runs.get(), Instant::now());
            ids.extend((0..ROUND).map(|_| pool.register()));
            let elapsed = start.elapsed();
            for id in ids.drain(..) {
                pool.handle.stop(id).expect("the processor is alive");
            }
            pool.wait_for(stopped + ROUND);
            elapsed
        };
        bencher.iter_custom(|iterations| (0..iterations).map(|_| round()).sum());
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(3));
    targets = schedule_to_run, flag_already_set, bulk, broadcast, send, request, timer, register, register_stop
}
criterion_main!(benches);
