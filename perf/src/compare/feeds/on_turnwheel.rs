//! Rangefeeds with their default limits.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use turnwheel::Scheduler;
use turnwheel::kv::{NoTransactions, Op, Span, SystemClock, Timestamp};
use turnwheel::rangefeed::{
    Error, Event, Hub, Rangefeed, Registration, Subscription, SubscriptionSet,
};

use super::{Feeds, READ, Reading, STRIDE, Shape, key, receive};
use crate::compare::tally::{self, Count};
use crate::compare::trial::{Trial, shuffle};

const CLOSED: Timestamp = Timestamp::from_wall(1);
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Rangefeeds {
    feeds: Vec<Rangefeed>,
    consumer: JoinHandle<Result<()>>,
    _scheduler: Scheduler,
}

impl Feeds for Rangefeeds {
    fn start(trial: &Trial, shape: Shape) -> Result<Self> {
        let scheduler = trial.turnwheel(1).build()?;
        // A worker that is descheduled on a busy machine must not fail the trial.
        let hub = Hub::builder().ingest_timeout(PATIENCE);
        let hub = hub.build(&scheduler.handle(), SystemClock)?;
        let mut feeds = Vec::with_capacity(shape.ranges);
        let (mut set, mut singles) = (SubscriptionSet::new(), Vec::new());
        for range in 0..shape.ranges {
            let span = Span::new(key(range, 0).to_vec(), key(range + 1, 0).to_vec())?;
            let builder = hub.range(span.clone(), CLOSED);
            let mut feed = builder.start(NoTransactions, NoTransactions)?;
            for _ in 0..shape.registrations {
                let subscription = feed.register(Registration::new(span.clone()))?;
                match shape.reading {
                    Reading::Lent => set.insert(set.len(), subscription),
                    Reading::Owned => singles.push(subscription),
                }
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
        for subscription in &mut singles {
            let mut next = || {
                subscription
                    .recv_timeout(PATIENCE)?
                    .context("no checkpoint came")
            };
            while next()?.timestamp() != CLOSED {}
        }
        let consumer = thread::spawn(move || {
            let outcome = drain(set).and_then(|()| receive_each(singles));
            // This releases a producer that waits for the consumer.
            tally::require(outcome.is_ok(), "a subscription ended early");
            outcome
        });
        Ok(Self {
            feeds,
            consumer,
            _scheduler: scheduler,
        })
    }

    #[inline]
    fn ingest(&mut self, place: usize, op: Op) -> Result<()> {
        Ok(self.feeds[place].ingest([op])?)
    }

    fn finish(self) -> Result<()> {
        drop(self.feeds);
        self.consumer
            .join()
            .map_err(|_| anyhow!("the consumer panicked"))?
    }
}

/// Gives each subscription a turn, then waits for the one that is furthest behind.
fn receive_each(subscriptions: Vec<Subscription>) -> Result<()> {
    let with_count = |subscription| (subscription, Count::default());
    let mut readers: Vec<_> = subscriptions.into_iter().map(with_count).collect();
    while let Some((last, _)) = readers.iter_mut().min_by_key(|(_, count)| count.get()) {
        last.wait(Duration::MAX)?;
        for (subscription, count) in &mut readers {
            for _ in 0..4 * STRIDE {
                match subscription.try_recv() {
                    Ok(Some(ref copy)) => receive(count, black_box(copy)),
                    Ok(None) => break,
                    // The feed is closed only after every event has been read.
                    Err(Error::Closed) => return Ok(()),
                    Err(status) => return Err(status.into()),
                }
            }
        }
        READ.store(readers.iter().map(|(_, count)| count.get()).sum(), Relaxed);
    }
    Ok(())
}

fn drain(mut set: SubscriptionSet<usize>) -> Result<()> {
    let mut counts: Vec<Count> = (0..set.len()).map(|_| Count::default()).collect();
    let (mut drained, mut outcome) = (0, Ok(()));
    while !set.is_empty() && outcome.is_ok() {
        set.wait(Duration::MAX)?;
        drained += set.drain(|&registration, next| match next {
            Ok(event) => receive(&mut counts[registration], event),
            Err(status) => note_end(status, &mut outcome),
        });
        READ.store(drained as u64, Relaxed);
    }
    outcome
}

#[cold]
#[inline(never)]
fn note_end(status: Error, outcome: &mut Result<()>) {
    if status != Error::Closed {
        *outcome = Err(status.into());
    }
}
