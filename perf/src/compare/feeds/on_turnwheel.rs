//! Rangefeeds with their default limits, read through one `SubscriptionSet`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use crossbeam_utils::CachePadded;
use turnwheel::Scheduler;
use turnwheel::kv::{NoTransactions, Op, Span, SystemClock, Timestamp};
use turnwheel::rangefeed::{Error, Event, Hub, Rangefeed, Registration, SubscriptionSet};

use super::{Feeds, STRIDE, Shape, key, receive};
use crate::compare::tally::Count;
use crate::compare::trial::{Trial, shuffle};

const CLOSED: Timestamp = Timestamp::from_wall(1);
const PATIENCE: Duration = Duration::from_secs(60);

/// The events read as of the consumer's last whole round, in which every registration had a turn.
static DRAINED: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));

pub struct Rangefeeds {
    feeds: Vec<Rangefeed>,
    shape: Shape,
    consumer: JoinHandle<Result<()>>,
    _scheduler: Scheduler,
}

impl Feeds for Rangefeeds {
    fn start(trial: &Trial, shape: Shape) -> Result<Self> {
        let scheduler = trial.turnwheel(1).build()?;
        // A worker that is descheduled on a busy machine must not fail the trial.
        let hub = Hub::builder().ingest_timeout(PATIENCE);
        let hub = hub.build(&scheduler.handle(), SystemClock)?;
        let (mut feeds, mut set) = (Vec::with_capacity(shape.ranges), SubscriptionSet::new());
        for range in 0..shape.ranges {
            let span = Span::new(key(range, 0).to_vec(), key(range + 1, 0).to_vec())?;
            let builder = hub.range(span.clone(), CLOSED);
            let mut feed = builder.start(NoTransactions, NoTransactions)?;
            for _ in 0..shape.registrations {
                set.insert(set.len(), feed.register(Registration::new(span.clone()))?);
            }
            feeds.push(feed);
        }
        shuffle(&mut feeds);
        // A range is ready when its intent scan has ended and the closed timestamp has come through.
        let mut waiting = set.len();
        while waiting > 0 {
            ensure!(
                set.wait(PATIENCE)?,
                "{waiting} registrations got no checkpoint"
            );
            set.drain(|_, next| waiting -= usize::from(next.map(Event::timestamp) == Ok(CLOSED)));
        }
        Ok(Self {
            feeds,
            shape,
            consumer: thread::spawn(|| consume(set)),
            _scheduler: scheduler,
        })
    }

    #[inline]
    fn ingest(&mut self, place: usize, op: Op) -> Result<()> {
        Ok(self.feeds[place].ingest([op])?)
    }

    /// A rangefeed cuts off a consumer that is a buffer behind, where a channel would block. The
    /// count is an average over registrations, so half of the room is kept for the spread.
    fn hold_back(&self, ops: u64) -> Result<()> {
        let Shape {
            ranges,
            registrations,
        } = self.shape;
        let window = (self.shape.capacity() * ranges / registrations.min(2)) as u64 - STRIDE;
        while DRAINED.load(Relaxed) / registrations as u64 + window < ops {
            ensure!(!self.consumer.is_finished(), "a subscription ended early");
            thread::yield_now();
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        drop(self.feeds);
        self.consumer
            .join()
            .map_err(|_| anyhow!("the consumer panicked"))?
    }
}

fn consume(mut set: SubscriptionSet<usize>) -> Result<()> {
    let mut counts: Vec<Count> = (0..set.len()).map(|_| Count::default()).collect();
    let (mut drained, mut outcome) = (0, Ok(()));
    while !set.is_empty() && outcome.is_ok() {
        set.wait(Duration::MAX)?;
        drained += set.drain(|&registration, next| match next {
            Ok(event) => receive(&mut counts[registration], event),
            Err(Error::Closed) => {}
            Err(status) => outcome = Err(status.into()),
        });
        DRAINED.store(drained as u64, Relaxed);
    }
    outcome
}
