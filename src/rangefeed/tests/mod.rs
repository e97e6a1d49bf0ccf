//! Tests of the parts against naive models, and of the edges that need no real store.

mod budget;
mod catch_up;
mod crowds;
mod cut_offs;
mod eviction;
mod groups;
mod index;
mod lifecycle;
mod permits;
mod pushes;
mod readers;
mod resolved;

use std::ops::ControlFlow;
use std::time::Duration;

use super::{Error, Event, Hub, HubBuilder, Rangefeed, Registration, Subscription};
use crate::kv::{
    Bytes, HostError, NoTransactions, Op, RangeDeletion, Snapshot, Span, Timestamp, Value, Version,
};
use crate::{Builder, Scheduler, Stepper};

/// Only a hung test waits this long.
const WATCHDOG: Duration = Duration::from_secs(60);

const NOW: Timestamp = Timestamp::from_wall(100_000_000_000);

fn at(wall: u64) -> Timestamp {
    Timestamp::from_wall(wall)
}

fn span(start: &'static str, end: &'static str) -> Span {
    Span::new(start, end).unwrap()
}

fn whole() -> Span {
    span("a", "z")
}

/// Short spans over few keys, so that bounds often meet.
fn any_span() -> impl proptest::strategy::Strategy<Value = Span> {
    use proptest::strategy::Strategy;
    (b'a'..b'l', 1..6u8).prop_map(|(start, len)| Span::new(vec![start], vec![start + len]).unwrap())
}

fn write(key: &'static str, wall: u64) -> Op {
    overwrite(key, wall, 1, Value::Present("old".into()))
}

fn write_sized(key: &'static str, wall: u64, len: usize) -> Op {
    overwrite(key, wall, len, Value::Absent)
}

fn overwrite(key: &'static str, wall: u64, len: usize, previous: Value) -> Op {
    Op::WriteValue {
        key: key.into(),
        timestamp: at(wall),
        value: Value::Present(vec![b'v'; len].into()),
        previous,
    }
}

fn describe(event: &Event) -> String {
    let wall = event.timestamp().wall;
    match event {
        Event::Value { key, .. } => format!("{}@{wall}", key.escape_ascii()),
        Event::DeleteRange { span, .. } => {
            let (start, end) = (span.start().escape_ascii(), span.end().escape_ascii());
            format!("{start}-{end}@{wall}")
        }
        Event::Sst(_) => format!("sst@{wall}"),
        Event::Checkpoint { .. } => format!("R{wall}"),
    }
}

/// What is ready, in short form, with any terminal status last.
fn read(subscription: &mut Subscription) -> String {
    let mut seen = Vec::new();
    let status = loop {
        match subscription.drain(|event| seen.push(describe(event))) {
            Ok(0) => break None,
            Ok(_) => {}
            Err(status) => break Some(format!("{status:?}")),
        }
    };
    seen.extend(status);
    seen.join(" ")
}

fn start(hub: &Hub) -> Rangefeed {
    let range = hub.range(whole(), Timestamp::ZERO);
    range.start(NoTransactions, NoTransactions).unwrap()
}

fn subscribe(feed: &mut Rangefeed, span: Span) -> Subscription {
    feed.register(Registration::new(span)).unwrap()
}

fn threaded(hub: HubBuilder) -> (Scheduler, Hub) {
    let builder = Scheduler::builder().pinning(crate::Pinning::Off);
    let scheduler = builder.workers(2).build().unwrap();
    let hub = hub.build(&scheduler.handle(), || NOW).unwrap();
    (scheduler, hub)
}

/// A hub in step mode.
struct Rig {
    stepper: Stepper,
    hub: Hub,
}

impl Rig {
    fn new(hub: HubBuilder) -> Self {
        Self::on(Scheduler::builder(), hub)
    }

    fn on(scheduler: Builder, hub: HubBuilder) -> Self {
        let stepper = scheduler.workers(1).build_stepped(1).unwrap();
        let hub = hub.build(&stepper.handle(), || NOW).unwrap();
        Self { stepper, hub }
    }

    fn settle(&mut self) {
        assert!(self.stepper.run_until_idle(1_000_000));
    }

    fn tick(&mut self) {
        self.settle();
        self.stepper.advance(Duration::from_secs(1));
        self.settle();
    }

    fn ingest(&mut self, feed: &mut Rangefeed, op: Op) {
        feed.ingest([op]).unwrap();
        self.settle();
    }

    fn catch_up(&self, feed: &mut Rangefeed, history: History) -> Result<Subscription, Error> {
        let permit = self.hub.try_catch_up_permit().unwrap();
        feed.register(Registration::new(whole()).catch_up(at(1), permit, history))
    }
}

/// A snapshot that lists its versions as given.
#[derive(Clone, Debug, Default)]
struct History {
    versions: Vec<Version>,
    deletions: Vec<RangeDeletion>,
    gc_threshold: Timestamp,
}

impl History {
    fn of(versions: &[(&'static str, u64)]) -> Self {
        let version = |&(key, wall): &(&'static str, u64)| Version {
            key: key.into(),
            timestamp: at(wall),
            value: Some(Bytes::from("v")),
            provisional: false,
        };
        Self {
            versions: versions.iter().map(version).collect(),
            ..Self::default()
        }
    }
}

impl Snapshot for History {
    fn gc_threshold(&self) -> Timestamp {
        self.gc_threshold
    }

    fn range_deletions(&mut self, _: &Span) -> Result<Vec<RangeDeletion>, HostError> {
        Ok(self.deletions.clone())
    }

    fn versions(
        &mut self,
        span: &Span,
        after: Option<(&[u8], Timestamp)>,
        visit: &mut dyn FnMut(Version) -> ControlFlow<()>,
    ) -> Result<(), HostError> {
        let is_last_read = |it: &Version| Some((&it.key[..], it.timestamp)) == after;
        let read = self.versions.iter().position(is_last_read);
        let unread = self.versions.iter().skip(read.map_or(0, |last| last + 1));
        let in_span = unread.filter(|it| span.contains_key(&it.key));
        let _ = in_span.cloned().try_for_each(visit);
        Ok(())
    }
}
