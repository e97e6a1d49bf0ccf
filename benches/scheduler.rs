//! The scheduler's basic operations, each timed until its runs have happened.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use criterion::{Bencher, Criterion, Throughput, criterion_group, criterion_main};
use crossbeam_utils::CachePadded;
use turnwheel::{Context, Events, Handle, ProcessorId, Scheduler};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WORK: Events = Events::QUEUED_DATA;

/// One worker, whose processors count their runs.
struct Pool {
    handle: Handle,
    runs: Arc<CachePadded<AtomicU64>>,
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
            runs: Arc::default(),
            _scheduler: scheduler,
        }
    }

    fn register(&self) -> ProcessorId {
        let runs = Arc::clone(&self.runs);
        let count_run = move |_: Events, _: &mut Context<'_>| {
            // The only worker is the only writer, so no read-modify-write is needed.
            runs.store(runs.load(Ordering::Relaxed) + 1, Ordering::Release);
            Events::empty()
        };
        self.handle.register(count_run).expect("there is room")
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
            let before = self.runs.load(Ordering::Acquire);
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
            let missing = total.saturating_sub(self.runs.load(Ordering::Acquire));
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

    assert_eq!(
        pool.runs.load(Ordering::Acquire),
        0,
        "every post was merged"
    );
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
    const LIFETIMES: u64 = 1_000;
    let pool = Pool::new();
    let mut group = criterion.benchmark_group("register_stop");
    group.throughput(Throughput::Elements(LIFETIMES));
    group.bench_function(LIFETIMES.to_string(), |bencher| {
        pool.time(bencher, LIFETIMES, || {
            for _ in 0..LIFETIMES {
                pool.handle
                    .stop(pool.register())
                    .expect("the processor is alive");
            }
        });
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(3));
    targets = schedule_to_run, flag_already_set, bulk, broadcast, register_stop
}
criterion_main!(benches);
