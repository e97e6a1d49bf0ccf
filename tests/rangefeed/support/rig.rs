use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use turnwheel::Events;
use turnwheel::kv::{Bytes, Op, Span, Timestamp, Value, Version};
use turnwheel::rangefeed::{Error, Hub, HubBuilder, Rangefeed, Registration, Status};

use super::host::{IntentPage, ScriptedPusher, ScriptedScan};
use super::{Pool, Probe, Reader, ScriptedSnapshot, bytes, ts, whole, write_value};
use crate::oracle::History;

/// One processor, with the test as its host.
pub struct Rig {
    pub feed: Rangefeed,
    pub hub: Hub,
    pub history: History,
    pub pusher: Arc<ScriptedPusher>,
    pub scan: Probe,
    pub pool: Pool,
    versions: Vec<Version>,
    pages: Arc<Mutex<VecDeque<IntentPage>>>,
    now: Arc<AtomicU64>,
    departures: Arc<AtomicUsize>,
}

impl Rig {
    pub const PUSH_AGE: u64 = 10;

    /// An initialised processor in step mode, with default limits.
    pub fn stepped() -> Self {
        Self::limited(Hub::builder())
    }

    pub fn limited(hub: HubBuilder) -> Self {
        Self::new(Pool::stepped(1), hub)
    }

    pub fn new(pool: Pool, hub: HubBuilder) -> Self {
        let rig = Self::scanning(pool, hub);
        rig.init();
        rig
    }

    /// A processor whose intent scan is still running.
    pub fn scanning(pool: Pool, hub: HubBuilder) -> Self {
        let now = Arc::new(AtomicU64::new(0));
        let clock = Arc::clone(&now);
        let hub = hub.push_age(Duration::from_nanos(Self::PUSH_AGE));
        let hub = hub.build(&pool.handle(), move || ts(clock.load(SeqCst)));
        Self::start(pool, hub.unwrap(), now)
    }

    /// A second initialised processor on the same hub.
    pub fn sibling(&self) -> Self {
        let rig = Self::start(self.pool.clone(), self.hub.clone(), Arc::clone(&self.now));
        rig.init();
        rig
    }

    fn start(pool: Pool, hub: Hub, now: Arc<AtomicU64>) -> Self {
        let intents = ScriptedScan::default();
        let (pages, scan) = (Arc::clone(&intents.pages), intents.probed.0.clone());
        let pusher = Arc::new(ScriptedPusher::default());
        let departures = Arc::new(AtomicUsize::new(0));
        let departed = Arc::clone(&departures);
        let range = hub.range(whole(), Timestamp::ZERO).on_departure(move || {
            departed.fetch_add(1, SeqCst);
        });
        Self {
            feed: range.start(intents, Arc::clone(&pusher)).unwrap(),
            history: History::new(),
            versions: Vec::new(),
            hub,
            pusher,
            scan,
            pool,
            pages,
            now,
            departures,
        }
    }

    /// Makes `page` the intent scan's next answer.
    pub fn scan_returns(&self, page: IntentPage) {
        self.pages.lock().unwrap().push_back(page);
    }

    /// Ends the intent scan, and waits until the processor is initialised or has failed.
    pub fn init(&self) {
        self.scan_returns(Ok(None));
        while self.status().is_some_and(|status| !status.initialised) {
            self.pool.step();
        }
    }

    pub fn status(&self) -> Option<Status> {
        let mut reply = self.feed.status().ok()?;
        let mut status = None;
        self.pool.until(|| {
            status = reply.try_take();
            status.is_some()
        });
        status?.ok()
    }

    /// Waits until the processor has handled all that is queued, or has ended.
    pub fn sync(&self) {
        let marker = self.feed.sync();
        self.pool.until(|| marker.try_wait().is_some());
    }

    pub fn departures(&self) -> usize {
        self.departures.load(SeqCst)
    }

    pub fn set_clock(&self, wall: u64) {
        self.now.store(wall, SeqCst);
    }

    pub fn tick(&self) {
        let handle = self.pool.handle();
        handle.schedule(self.feed.id(), Events::PUSH_TXN).unwrap();
    }

    /// Notes a write as applied, and returns its op.
    pub fn apply(&mut self, key: &str, timestamp: Timestamp, value: Bytes) -> Op {
        let previous = self.history.read(key.as_bytes(), Timestamp::MAX);
        self.history
            .write(bytes(key), timestamp, Some(value.clone()));
        self.versions.push(Version {
            key: bytes(key),
            timestamp,
            value: Some(value.clone()),
            provisional: false,
        });
        write_value(key, timestamp, value.into(), previous.into())
    }

    /// Writes the value `v`.
    pub fn put(&mut self, key: &str, wall: u64) {
        let op = self.apply(key, ts(wall), bytes("v"));
        self.feed.ingest([op]).unwrap();
    }

    /// Writes `size` bytes, and omits the previous value so that it is not charged.
    pub fn put_sized(&mut self, key: &str, wall: u64, size: usize) -> Result<(), Error> {
        let mut op = self.apply(key, ts(wall), vec![b'x'; size].into());
        if let Op::WriteValue { previous, .. } = &mut op {
            *previous = Value::Omitted;
        }
        self.feed.ingest([op])
    }

    /// Feeds one batch and waits for it.
    pub fn run(&mut self, ops: impl IntoIterator<Item = Op>) {
        self.feed.ingest(ops).unwrap();
        self.sync();
    }

    /// Closes a timestamp and waits for that.
    pub fn close(&mut self, wall: u64) {
        self.feed.forward_closed(ts(wall)).unwrap();
        self.sync();
    }

    /// A live subscriber that has read its first checkpoint.
    pub fn subscribe(&mut self, span: Span) -> Reader {
        self.subscribe_with(span, false)
    }

    pub fn subscribe_with(&mut self, span: Span, diff: bool) -> Reader {
        let subscription = self.feed.register(Registration::new(span).diff(diff));
        let mut reader = Reader::new(subscription.unwrap(), Timestamp::ZERO, diff);
        reader.catch_up(&self.pool);
        reader
    }

    /// All that has been [applied](Self::apply).
    pub fn snapshot(&self) -> ScriptedSnapshot {
        let mut snapshot = ScriptedSnapshot::new(self.versions.clone());
        snapshot
            .versions
            .sort_by_key(|version| (version.key.clone(), version.timestamp));
        snapshot
    }

    /// A subscriber to the whole range that catches up on what has been applied.
    pub fn resume(&mut self, start: u64) -> Reader {
        let snapshot = self.snapshot();
        self.register(whole(), start, false, snapshot).unwrap()
    }

    pub fn register(
        &mut self,
        span: Span,
        start: u64,
        diff: bool,
        snapshot: ScriptedSnapshot,
    ) -> Result<Reader, Error> {
        let permit = self.hub.try_catch_up_permit().expect("a free permit");
        let registration = Registration::new(span).diff(diff);
        let registration = registration.catch_up(ts(start), permit, snapshot);
        Ok(Reader::new(
            self.feed.register(registration)?,
            ts(start),
            diff,
        ))
    }

    /// Closes `wall`, and demands that the reader gets there by the oracle's rules.
    #[track_caller]
    pub fn converge(&mut self, reader: &mut Reader, wall: u64) {
        self.close(wall);
        reader.read_to(&self.pool, ts(wall));
        reader.oracle.verify_converged(&self.history, ts(wall));
    }
}
