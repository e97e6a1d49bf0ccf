//! A task for each range, which turns the ops that are waiting into one shared batch of events.
//! It only forwards: it routes nothing, and tracks no timestamps and no memory.
//!
//! A batch goes down a channel for each registration, or down one `broadcast` channel for all.

use std::future::poll_fn;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;

use anyhow::Result;
use tokio::sync::broadcast::{self, error::RecvError};
use turnwheel::kv::{Op, Value};
use turnwheel::rangefeed::Event;

use super::{Feeds, READ, Reading, Shape, receive};
use crate::compare::engines::{Channel, Runtimes};
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Engine, Producer, Trial, shuffle};

type Batch = Arc<[Event]>;

/// In batches. Far more than the producer's lead, so that no reader is cut off.
const BROADCAST_CAPACITY: usize = 16_384;

static TASKS_STARTED: AtomicU64 = AtomicU64::new(0);

pub struct Forwarders<C: Channel> {
    ranges: Vec<C::Sender<Op>>,
    _worker: Runtimes,
    _consumer: Runtimes,
}

impl<C: Channel> Feeds for Forwarders<C> {
    fn start(trial: &Trial, shape: Shape) -> Result<Self> {
        let worker = Runtimes::start(trial, 1)?;
        let unpinned = Trial::new(Engine::TokioLocal, trial.duration, false);
        let consumer = Runtimes::start(&unpinned, 1)?;
        let mut ranges = Vec::with_capacity(shape.ranges);
        for _ in 0..shape.ranges {
            let (range, ops) = C::open();
            ranges.push(range);
            if trial.engine == Engine::TokioBroadcast {
                let sender = broadcast::Sender::new(BROADCAST_CAPACITY);
                for _ in 0..shape.registrations {
                    let reader = read_broadcast(sender.subscribe(), shape.reading);
                    consumer.spawner.spawn(0, reader);
                }
                let publish = move |batch| drop(sender.send(batch));
                worker.spawner.spawn(0, forward::<C>(ops, publish));
            } else {
                let mut senders = Vec::with_capacity(shape.registrations);
                for _ in 0..shape.registrations {
                    let (sender, batches) = C::open();
                    senders.push(sender);
                    let mut count = Count::default();
                    let reader = for_each::<C, Batch>(batches, move |batches| {
                        (batches.drain(..)).for_each(|it| read(&mut count, &it, shape.reading));
                    });
                    consumer.spawner.spawn(0, reader);
                }
                let publish = move |batch| {
                    let copies = std::iter::repeat_n(batch, senders.len());
                    (senders.iter().zip(copies)).for_each(|(sender, copy)| C::send(sender, copy));
                };
                worker.spawner.spawn(0, forward::<C>(ops, publish));
            }
        }
        shuffle(&mut ranges);
        let tasks = (shape.ranges * (1 + shape.registrations)) as u64;
        Producer::SLEEPING.wait_for("first polls", tasks, || TASKS_STARTED.load(Relaxed))?;
        Ok(Self {
            ranges,
            _worker: worker,
            _consumer: consumer,
        })
    }

    #[inline]
    fn ingest(&mut self, place: usize, op: Op) -> Result<()> {
        C::send(&self.ranges[place], op);
        Ok(())
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

/// A task that passes all that comes down a channel to `each`.
fn for_each<C: Channel, T: Send + 'static>(
    mut receiver: C::Receiver<T>,
    mut each: impl FnMut(&mut Vec<T>),
) -> impl Future<Output = ()> {
    let (mut waiting, mut has_started) = (Vec::new(), false);
    poll_fn(move |cx| {
        if !std::mem::replace(&mut has_started, true) {
            TASKS_STARTED.fetch_add(1, Relaxed);
        }
        C::receive(&mut receiver, cx, &mut waiting, &mut each);
        Poll::Pending
    })
}

fn forward<C: Channel>(ops: C::Receiver<Op>, publish: impl Fn(Batch)) -> impl Future<Output = ()> {
    for_each::<C, Op>(ops, move |ops| {
        publish(ops.drain(..).map(event_for).collect())
    })
}

fn event_for(op: Op) -> Event {
    match op {
        Op::WriteValue {
            key,
            timestamp,
            value: Value::Present(value),
            ..
        } => Event::Value {
            key,
            timestamp,
            value: Some(value),
            previous: None,
        },
        _ => unreachable!("the workload only writes values"),
    }
}

async fn read_broadcast(mut batches: broadcast::Receiver<Batch>, reading: Reading) {
    TASKS_STARTED.fetch_add(1, Relaxed);
    let mut count = Count::default();
    loop {
        match batches.recv().await {
            Ok(batch) => read(&mut count, &batch, reading),
            Err(end) => return tally::require(end == RecvError::Closed, "a reader was cut off"),
        }
    }
}

#[inline]
fn read(count: &mut Count, batch: &[Event], reading: Reading) {
    match reading {
        Reading::Lent => batch.iter().for_each(|event| receive(count, event)),
        Reading::Owned => {
            (batch.iter()).for_each(|event| receive(count, black_box(&event.clone())))
        }
    }
    // All readers are on one thread.
    READ.store(READ.load(Relaxed) + batch.len() as u64, Relaxed);
}
