//! The rangefeed workloads: one producer, one worker, and one consumer thread that counts.
//!
//! Ops have 8-byte keys and 19-byte values, and each goes in by a call of its own. The consumer is
//! the third thread on two cores, so neither engine pins it.

mod on_tokio;
mod on_turnwheel;

use std::time::{Duration, Instant};

use anyhow::Result;
use turnwheel::kv::{Bytes, Op, Timestamp, Value};
use turnwheel::rangefeed::Event;

use super::catalog::{Figure, Target, Workload};
use super::tally::{self, Count};
use super::trial::{Engine, Producer, Trial, millions_per_second, shuffle};
use crate::system;

macro_rules! workload {
    ($figure:expr, $measure:ident, $ranges:expr, $registrations:expr) => {
        Workload {
            figures: &[$figure],
            engines: &[Engine::Turnwheel, Engine::Tokio],
            measure: |trial| {
                let shape = Shape {
                    ranges: $ranges,
                    registrations: $registrations,
                };
                Ok(vec![match trial.engine {
                    Engine::Tokio => $measure::<on_tokio::Channels>(trial, shape)?,
                    _ => $measure::<on_turnwheel::Rangefeeds>(trial, shape)?,
                }])
            },
        }
    };
}

const MEVENTS: &str = "Mevents/s";

#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    workload!(Figure::higher("feed-1", MEVENTS, Target::TimesTokio(1.5)), throughput, 1, 1),
    workload!(Figure::higher("feed-100", MEVENTS, Target::TimesTokio(3.0)), throughput, 1, 100),
    workload!(Figure::higher("feed-ranges", MEVENTS, Target::TimesTokio(2.0)), throughput, 10_000, 1),
    workload!(Figure::lower("feed-memory", "B", Target::Value(2048.0)), memory, 100_000, 1),
];

const KEYS_PER_RANGE: u64 = 64;
/// The producer looks at the clock, and may hold back, once in this many ops.
const STRIDE: u64 = 256;

#[derive(Clone, Copy)]
struct Shape {
    ranges: usize,
    /// On each range, over its whole span.
    registrations: usize,
}

impl Shape {
    /// How far the producer may get ahead on one range. With many ranges, both engines are fastest
    /// when the backlog is small enough to stay in cache.
    fn capacity(self) -> usize {
        if self.ranges == 1 { 4096 } else { 16 }
    }
}

trait Feeds: Sized {
    /// Returns once every range is ready and the consumer is waiting. The ranges are shuffled.
    fn start(trial: &Trial, shape: Shape) -> Result<Self>;

    fn ingest(&mut self, place: usize, op: Op) -> Result<()>;

    /// Waits while the consumer is too far behind the `ops` ingested so far.
    fn hold_back(&self, _ops: u64) -> Result<()> {
        Ok(())
    }

    /// Ends the feeds, and waits until the consumer has dropped a [`Count`] for each registration.
    fn finish(self) -> Result<()>;
}

/// A range's keys follow each other in one key space.
fn key(range: usize, offset: u64) -> [u8; 8] {
    (range as u64 * KEYS_PER_RANGE + offset).to_be_bytes()
}

/// A range's nth op has timestamp n + 1, above the closed timestamp. An event that is out of place
/// goes uncounted, and so fails the trial.
#[inline]
fn receive(count: &mut Count, event: &Event) {
    let is_next =
        matches!(event, Event::Value { timestamp, .. } if timestamp.wall == count.get() + 2);
    count.add(u64::from(is_next));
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
                    feeds.hold_back(ops)?;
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
