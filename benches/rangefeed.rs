//! The feed workloads, for following turnwheel from one change to the next.
//! `turnwheel-perf compare feeds` runs them against tokio.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use turnwheel::Scheduler;
use turnwheel::kv::{Bytes, NoTransactions, Op, Span, SystemClock, Timestamp, Value};
use turnwheel::rangefeed::{Error, Event, Hub, Rangefeed, Registration, SubscriptionSet};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The ops in one iteration.
const OPS: u64 = 256;

/// Ranges in shuffled order, on one worker, and a thread that counts their values.
struct Store {
    feeds: Vec<Rangefeed>,
    fan_out: u64,
    ingested: u64,
    delivered: Arc<AtomicU64>,
    consumer: Option<JoinHandle<()>>,
    _scheduler: Scheduler,
}

impl Store {
    fn start(ranges: usize, fan_out: u64) -> Result<Self, Box<dyn std::error::Error>> {
        let scheduler = Scheduler::builder().workers(1).build()?;
        let hub = Hub::builder().build(&scheduler.handle(), SystemClock)?;
        let (mut feeds, mut subscriptions) = (Vec::with_capacity(ranges), SubscriptionSet::new());
        for _ in 0..ranges {
            let span = Span::new(vec![0; 8], vec![u8::MAX; 8])?;
            let mut feed =
                (hub.range(span, Timestamp::ZERO)).start(NoTransactions, NoTransactions)?;
            for _ in 0..fan_out {
                let registration = Registration::new(feed.span().clone());
                subscriptions.insert(subscriptions.len(), feed.register(registration)?);
            }
            feeds.push(feed);
        }
        for feed in &feeds {
            feed.sync().wait()?;
        }
        fastrand::Rng::with_seed(1).shuffle(&mut feeds);
        let delivered = Arc::default();
        let counter = Arc::clone(&delivered);
        Ok(Self {
            feeds,
            fan_out,
            ingested: 0,
            delivered,
            consumer: Some(thread::spawn(move || count_values(subscriptions, &counter))),
            _scheduler: scheduler,
        })
    }

    /// The time until `iterations` times `OPS` ops have reached every subscriber.
    fn deliver(&mut self, iterations: u64) -> Duration {
        let ranges = self.feeds.len() as u64;
        let started = Instant::now();
        for _ in 0..iterations {
            for _ in 0..OPS {
                self.ingested += 1;
                let op = Op::WriteValue {
                    key: Bytes::from_static(b"8 bytes."),
                    timestamp: Timestamp::from_wall(self.ingested),
                    value: Value::Present(Bytes::from_static(b"nineteen byte value")),
                    previous: Value::Absent,
                };
                let feed = &mut self.feeds[(self.ingested % ranges) as usize];
                feed.ingest([op]).expect("the feed has room");
            }
            // Well within a buffer, or the consumer would be cut off.
            self.wait_until_within(1536.max(16 * ranges));
        }
        self.wait_until_within(0);
        started.elapsed()
    }

    fn wait_until_within(&self, ops: u64) {
        while self.delivered.load(Ordering::Relaxed) / self.fan_out + ops < self.ingested {
            let has_failed = self.consumer.as_ref().is_some_and(JoinHandle::is_finished);
            assert!(!has_failed, "the consumer has ended");
            thread::yield_now();
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.feeds.clear();
        // A consumer that panicked has said why.
        let _ = self.consumer.take().map(JoinHandle::join);
    }
}

fn count_values(mut subscriptions: SubscriptionSet<usize>, delivered: &AtomicU64) {
    let mut values = 0;
    while !subscriptions.is_empty() && subscriptions.wait(Duration::MAX) == Ok(true) {
        subscriptions.drain(|_, next| match next {
            Ok(event) => values += u64::from(matches!(event, Event::Value { .. })),
            Err(status) => assert_eq!(status, Error::Closed),
        });
        delivered.store(values, Ordering::Relaxed);
    }
}

fn throughput(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("rangefeed");
    for (name, ranges, fan_out) in [
        ("feed-1", 1, 1),
        ("feed-100", 1, 100),
        ("feed-ranges", 10_000, 1),
    ] {
        let mut store = None;
        group.throughput(Throughput::Elements(OPS * fan_out));
        group.bench_function(name, |bencher| {
            let store = store.get_or_insert_with(|| Store::start(ranges, fan_out).unwrap());
            bencher.iter_custom(|iterations| store.deliver(iterations));
        });
    }
}

fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let (_, rest) = status.split_once("VmRSS:")?;
    Some(rest.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}

/// Criterion times starting the ranges. Their size is printed from the first start, which is the
/// only one that finds no freed memory to use.
fn memory(criterion: &mut Criterion) {
    const RANGES: usize = 100_000;
    let mut group = criterion.benchmark_group("rangefeed");
    group
        .sample_size(10)
        .throughput(Throughput::Elements(RANGES as u64));
    let mut before = resident_bytes();
    let mut start_ranges = |_| {
        let started = Instant::now();
        let _idle = Store::start(RANGES, 1).unwrap();
        let elapsed = started.elapsed();
        if let Some((before, after)) = before.take().zip(resident_bytes()) {
            println!(
                "feed-memory: {} B per range",
                after.saturating_sub(before) / RANGES
            );
        }
        elapsed
    };
    group.bench_function("feed-memory", |bencher| {
        bencher.iter_custom(|iterations| (0..iterations).map(&mut start_ranges).sum());
    });
}

criterion_group!(benches, memory, throughput);
criterion_main!(benches);
