//! A task and a bounded channel for each range, and a bounded channel of shared events for each
//! registration. It only forwards: it routes nothing, and tracks no timestamps and no memory.
//!
//! Every step that tokio can batch is batched: receiving, and reserving room to send.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow, bail};
use tokio::runtime::{self, Runtime};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::mpsc::{self, Receiver, Sender};
use turnwheel::kv::{Bytes, Op, Value};
use turnwheel::rangefeed::Event;

use super::{Feeds, Shape, receive};
use crate::compare::tally::Count;
use crate::compare::trial::{Producer, Trial, shuffle};

const BATCH: usize = 256;

static TASKS_STARTED: AtomicU64 = AtomicU64::new(0);

pub struct Channels {
    ranges: Vec<Sender<Op>>,
    consumer: JoinHandle<Result<()>>,
    _runtime: Runtime,
}

impl Feeds for Channels {
    fn start(trial: &Trial, shape: Shape) -> Result<Self> {
        let runtime = trial.tokio(1).build()?;
        let (mut ranges, mut receivers) = (Vec::with_capacity(shape.ranges), Vec::new());
        for _ in 0..shape.ranges {
            let (range, ops) = mpsc::channel(shape.capacity());
            let mut registrations = Vec::with_capacity(shape.registrations);
            for _ in 0..shape.registrations {
                let (sender, receiver) = mpsc::channel(shape.capacity());
                registrations.push(sender);
                receivers.push(receiver);
            }
            runtime.spawn(forward(ops, registrations));
            ranges.push(range);
        }
        shuffle(&mut ranges);
        let tasks = (ranges.len() + receivers.len()) as u64;
        let consumer = thread::spawn(|| consume(receivers));
        Producer::SLEEPING.wait_for("first polls", tasks, || TASKS_STARTED.load(Relaxed))?;
        Ok(Self {
            ranges,
            consumer,
            _runtime: runtime,
        })
    }

    #[inline]
    fn ingest(&mut self, place: usize, op: Op) -> Result<()> {
        let range = &self.ranges[place];
        match range.try_send(op) {
            Ok(()) => Ok(()),
            Err(TrySendError::Full(op)) => Ok(range.blocking_send(op)?),
            Err(TrySendError::Closed(_)) => bail!("a range's task has ended"),
        }
    }

    fn finish(self) -> Result<()> {
        drop(self.ranges);
        self.consumer
            .join()
            .map_err(|_| anyhow!("the consumer panicked"))?
    }
}

async fn forward(mut ops: Receiver<Op>, registrations: Vec<Sender<Arc<Event>>>) -> Option<()> {
    TASKS_STARTED.fetch_add(1, Relaxed);
    let (mut batch, mut events) = (Vec::new(), Vec::new());
    let (last, others) = registrations.split_last()?;
    let limit = BATCH.min(last.max_capacity());
    while ops.recv_many(&mut batch, limit).await > 0 {
        events.extend(batch.drain(..).filter_map(event_for).map(Arc::new));
        for registration in others {
            let permits = registration.reserve_many(events.len()).await.ok()?;
            (permits.zip(&events)).for_each(|(permit, event)| permit.send(Arc::clone(event)));
        }
        let permits = last.reserve_many(events.len()).await.ok()?;
        (permits.zip(events.drain(..))).for_each(|(permit, event)| permit.send(event));
    }
    Some(())
}

fn event_for(op: Op) -> Option<Event> {
    let Op::WriteValue {
        key,
        timestamp,
        value: Value::Present(value),
        ..
    } = op
    else {
        return None;
    };
    let (value, previous): (_, Option<Bytes>) = (Some(value), None);
    Some(Event::Value {
        key,
        timestamp,
        value,
        previous,
    })
}

/// One task for each registration, all on the calling thread.
fn consume(receivers: Vec<Receiver<Arc<Event>>>) -> Result<()> {
    let runtime = runtime::Builder::new_current_thread().build()?;
    let count_events = |mut receiver: Receiver<Arc<Event>>| async move {
        TASKS_STARTED.fetch_add(1, Relaxed);
        let (mut count, mut batch) = (Count::default(), Vec::new());
        while receiver.recv_many(&mut batch, BATCH).await > 0 {
            batch
                .drain(..)
                .for_each(|event| receive(&mut count, &event));
        }
    };
    let tasks: Vec<_> = receivers
        .into_iter()
        .map(|it| runtime.spawn(count_events(it)))
        .collect();
    runtime.block_on(async {
        for task in tasks {
            task.await?;
        }
        Ok(())
    })
}
