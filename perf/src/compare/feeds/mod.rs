//! The rangefeed workloads: one producer, one worker, and one consumer thread that counts.
//!
//! Ops have 8-byte keys and 19-byte values, and each goes in by a call of its own. The consumer is
//! the third thread on two cores, so neither engine pins it.

mod on_tokio;
mod on_turnwheel;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_utils::CachePadded;
use turnwheel::kv::{Bytes, Op, Timestamp, Value};
use turnwheel::rangefeed::Event;

use self::on_tokio::Forwarders;
use self::on_turnwheel::Rangefeeds;
use super::catalog::{Figure, Target, Workload, workload};
use super::engines::{LockedVec, Mpsc};
use super::tally::{self, Count};
use super::trial::{Engine, Producer, Trial, millions_per_second, shuffle};
use super::workloads::CHANNELS;
use crate::system;

/// Calls `function::<F>(trial, shape)` with the feeds of the trial's engine.
macro_rules! on_feeds {
    ($function:ident($trial:expr, $ranges:expr, $registrations:expr, $reading:ident)) => {{
        let shape = Shape {
            ranges: $ranges,
            registrations: $registrations,
            reading: Reading::$reading,
        };
        match $trial.engine {
            Engine::Turnwheel => $function::<Rangefeeds>($trial, shape),
            Engine::Tokio | Engine::TokioLocal => $function::<Forwarders<Mpsc>>($trial, shape),
            _ => $function::<Forwarders<LockedVec>>($trial, shape),
        }
    }};
}

const MEVENTS: &str = "Mevents/s";
/// With one task on the worker, the kind of runtime makes no difference.
const ONE_RANGE: &[Engine] = &[
    Engine::Turnwheel,
    Engine::Tokio,
    Engine::TokioVec,
    Engine::TokioBroadcast,
];

#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    workload!(Figure::higher("feed-1", MEVENTS).times_tokio(0.9, 1.5), ONE_RANGE, |t| on_feeds!(throughput(t, 1, 1, Lent))),
    workload!(Figure::higher("feed-100", MEVENTS).times_tokio(0.9, 1.5), ONE_RANGE, |t| on_feeds!(throughput(t, 1, 100, Lent))),
    workload!(Figure::higher("feed-1-recv", MEVENTS).times_tokio(0.8, 1.2), ONE_RANGE, |t| on_feeds!(throughput(t, 1, 1, Owned))),
    workload!(Figure::higher("feed-100-recv", MEVENTS).times_tokio(0.8, 1.2), ONE_RANGE, |t| on_feeds!(throughput(t, 1, 100, Owned))),
    workload!(Figure::higher("feed-ranges", MEVENTS).times_tokio(2.0, 4.0), CHANNELS, |t| on_feeds!(throughput(t, 10_000, 1, Lent))),
    workload!(Figure::lower("feed-memory", "B").floor(Target::Value(2048.0)), &[Engine::Turnwheel, Engine::Tokio, Engine::TokioVec], |t| on_feeds!(memory(t, 100_000, 1, Lent))),
];

/// The events that the consumer has read. It reports them now and then, not one by one.
static READ: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));

const KEYS_PER_RANGE: u64 = 64;
/// The producer looks at the clock, and may hold back, once in this many ops.
const STRIDE: u64 = 256;

#[derive(Clone, Copy)]
struct Shape {
    ranges: usize,
    /// On each range, over its whole span.
    registrations: usize,
    reading: Reading,
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    /// In batches, which are lent to the reader.
    Lent,
    /// Event by event, each reader taking its own copy.
    Owned,
}

impl Shape {
    /// Waits while the consumer is too far behind the `ops` ingested so far: a rangefeed and a
    /// broadcast channel cut off a reader that is a buffer behind, and the others have no bound.
    fn hold_back(self, ops: u64) -> Result<()> {
        // With many ranges, every engine is fastest when the backlog is small enough to stay in cache.
        let room = if self.ranges == 1 {
            4096
        } else {
            16 * self.ranges
        };
        // The count is an average over registrations, so half of the room is kept for the spread.
        let window = (room / self.registrations.min(2)) as u64 - STRIDE;
        while READ.load(Relaxed) / self.registrations as u64 + window < ops {
            tally::faults()?;
            thread::yield_now();
        }
        Ok(())
    }
}

trait Feeds: Sized {
    /// Returns once every range is ready and the consumer is waiting. The ranges are shuffled.
    fn start(trial: &Trial, shape: Shape) -> Result<Self>;

    fn ingest(&mut self, place: usize, op: Op) -> Result<()>;

    /// Ends the feeds, and waits until the consumer has dropped a [`Count`] for each registration.
    fn finish(self) -> Result<()>;
}

/// A range's keys follow each other in one key space.
fn key(range: usize, offset: u64) -> [u8; 8] {
    (range as u64 * KEYS_PER_RANGE + offset).to_be_bytes()
}

/// A range's nth op has timestamp n + 1, above the closed timestamp.
#[inline]
fn receive(count: &mut Count, event: &Event) {
    let is_next =
        matches!(event, Event::Value { timestamp, .. } if timestamp.wall == count.get() + 2);
    tally::require(is_next, "an event came out of order");
    count.add(1);
}

/// Millions of events delivered per second.
fn throughput<F: Feeds>(trial: &Trial, shape: Shape) -> Result<f64> {
    let mut feeds = F::start(trial, shape)?;
    trial.producer(1);
    let mut order: Vec<usize> = (0..shape.ranges).collect();
    shuffle(&mut order);
    // Payloads are static, so that the figure is the feed's and not the allocator's. The table is
    // in the order of use.
    let keys = (0..KEYS_PER_RANGE).flat_map(|offset| order.iter().map(move |&it| key(it, offset)));
    let keys: &'static [[u8; 8]] = keys.collect::<Vec<_>>().leak();
    let mut keys = keys.iter().cycle();

    let fan_out = shape.registrations as u64;
    let (mut rounds, mut ops) = (0, 0);
    let mut ingest_for = |duration: Duration| -> Result<f64> {
        let (start, before) = (Instant::now(), ops);
        let mut is_over = false;
        while !is_over {
            rounds += 1;
            for (place, key) in (0..shape.ranges).zip(&mut keys) {
                let op = Op::WriteValue {
                    key: Bytes::from_static(key),
                    timestamp: Timestamp::from_wall(rounds + 1),
                    value: Value::Present(Bytes::from_static(&[b'v'; 19])),
                    previous: Value::Absent,
                };
                feeds.ingest(place, op)?;
                ops += 1;
                if ops % STRIDE == 0 {
                    shape.hold_back(ops)?;
                    is_over = start.elapsed() >= duration;
                }
            }
        }
        Producer::SLEEPING.wait_for("events", ops * fan_out, tally::total)?;
        Ok(millions_per_second(
            (ops - before) * fan_out,
            start.elapsed(),
        ))
    };
    ingest_for(trial.warm_up())?;
    let rate = ingest_for(trial.duration)?;
    feeds.finish()?;
    tally::audit(shape.ranges * shape.registrations, rounds..=rounds)?;
    Ok(rate)
}

/// Resident bytes for each idle range, with its registration and both of their ends.
fn memory<F: Feeds>(trial: &Trial, shape: Shape) -> Result<f64> {
    let before = system::resident_bytes()?;
    let feeds = F::start(trial, shape)?;
    let grown = system::resident_bytes()?.saturating_sub(before);
    feeds.finish()?;
    tally::audit(shape.ranges * shape.registrations, 0..=0)?;
    Ok(grown as f64 / shape.ranges as f64)
}
