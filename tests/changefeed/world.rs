//! A stepped store with tables, seen through a source and a catalog that count and misbehave.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_lite::StreamExt;
use turnwheel::changefeed::{
    Builder, Catalog, Changefeed, ColumnType, Error, History, Options, TableId, TableVersion,
    Target,
};
use turnwheel::feed::{Backoff, EventStream, ScanPage, ScanRequest, Source, StreamRequest};
use turnwheel::kv::{Bytes, HostError, Span, Timestamp};
use turnwheel::memstore::{MemStore, TableBatch, Tables};
use turnwheel::rangefeed::{self, Event, Hub, HubBuilder};
use turnwheel::{Scheduler, Stepper};

use crate::log::Log;

/// Stands in for a watchdog: nothing here waits, so a hang is a loop.
const MAX_ROUNDS: usize = 100_000;

#[derive(Default)]
pub struct Probe {
    /// The key of each row that a scan or a stream has read.
    pub keys_read: Vec<Bytes>,
    pub count_keys: bool,
    pub streams: Vec<StreamRequest>,
    /// The next scans fail with these.
    pub scan_faults: VecDeque<rangefeed::Error>,
    /// The next stream begins with these.
    pub forged: Vec<Event>,
    /// The catalog knows nothing above this.
    horizon: Option<Timestamp>,
    waiters: Vec<Waker>,
}

#[derive(Clone)]
pub struct Host {
    tables: Tables,
    probe: Arc<Mutex<Probe>>,
}

impl Host {
    pub fn probe(&self) -> MutexGuard<'_, Probe> {
        self.probe.lock().unwrap()
    }

    pub fn set_horizon(&self, horizon: Option<Timestamp>) {
        self.probe().horizon = horizon;
        self.probe().waiters.drain(..).for_each(Waker::wake);
    }

    fn must_wait(&self, cx: &Context<'_>, at: Timestamp) -> bool {
        let mut probe = self.probe();
        let wait = probe.horizon.is_some_and(|horizon| at > horizon);
        if wait {
            probe.waiters.push(cx.waker().clone());
        }
        wait
    }

    fn count(&self, key: &Bytes) {
        let mut probe = self.probe();
        if probe.count_keys {
            probe.keys_read.push(key.clone());
        }
    }
}

impl Source for Host {
    fn now(&self) -> Timestamp {
        self.tables.store().now()
    }

    fn boundaries(&self, span: &Span) -> Result<Vec<Bytes>, rangefeed::Error> {
        self.tables.store().boundaries(span)
    }

    fn attach(&self, reader: &rangefeed::Reader) {
        self.tables.store().attach(reader);
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, rangefeed::Error> {
        self.probe().streams.push(request.clone());
        let forged = std::mem::take(&mut self.probe().forged);
        let host = self.clone();
        let events = self.tables.store().open(request)?.inspect(move |event| {
            if let Ok(Event::Value { key, .. }) = event {
                host.count(key);
            }
        });
        Ok(Box::pin(
            futures_lite::stream::iter(forged).map(Ok).chain(events),
        ))
    }

    fn scan(&self, request: &ScanRequest) -> Result<ScanPage, rangefeed::Error> {
        if let Some(fault) = self.probe().scan_faults.pop_front() {
            return Err(fault);
        }
        let page = Source::scan(self.tables.store(), request)?;
        page.rows.iter().for_each(|row| self.count(&row.key));
        Ok(page)
    }
}

impl Catalog for Host {
    fn poll_table(
        &self,
        cx: &mut Context<'_>,
        name: &str,
        at: Timestamp,
    ) -> Poll<Result<Option<TableVersion>, HostError>> {
        if self.must_wait(cx, at) {
            return Poll::Pending;
        }
        self.tables.poll_table(cx, name, at)
    }

    fn poll_history(
        &self,
        cx: &mut Context<'_>,
        tables: &[TableId],
        after: Timestamp,
        through: Timestamp,
    ) -> Poll<Result<History, HostError>> {
        if self.must_wait(cx, through) {
            return Poll::Pending;
        }
        let history = self.tables.poll_history(cx, tables, after, through);
        let Some(horizon) = self.probe().horizon else {
            return history;
        };
        history.map_ok(|history| {
            let known = history.versions().iter().filter(|it| it.since() <= horizon);
            History::new(known.cloned().collect(), horizon.min(history.through()))
        })
    }
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

/// A feed that is polled only when it has asked to be, so a lost wake-up fails the test.
pub struct Feed {
    pub inner: Changefeed,
    woken: Arc<Woken>,
}

impl Feed {
    pub fn new(inner: Changefeed) -> Self {
        let woken = Arc::new(Woken(AtomicBool::new(true)));
        Self { inner, woken }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.woken.0.load(Ordering::SeqCst) || self.inner.retry_at().is_some_and(|at| at <= now)
    }

    pub fn poll(&mut self, now: Instant) -> Poll<Result<(), Error>> {
        if !self.is_due(now) {
            return Poll::Pending;
        }
        self.woken.0.store(false, Ordering::SeqCst);
        let waker = Waker::from(Arc::clone(&self.woken));
        self.inner.poll(now, &mut Context::from_waker(&waker))
    }
}

pub struct World {
    pub tables: Tables,
    pub host: Host,
    pub stepper: Stepper,
    pub now: Instant,
    seed: u64,
}

impl World {
    /// Creates each table with the integer key `a`.
    pub fn new(names: &[&str]) -> Self {
        let world = Self::seeded(0, Hub::builder());
        for name in names {
            world.write(TableBatch::new().create(name, [("a", ColumnType::Int)], ["a"]));
        }
        world
    }

    pub fn seeded(seed: u64, hub: HubBuilder) -> Self {
        let stepper = Scheduler::builder().workers(2).build_stepped(seed).unwrap();
        let store = MemStore::builder().manual_clock().hub(hub);
        let tables = Tables::new(store.build(&stepper.handle()).unwrap());
        let host = Host {
            tables: tables.clone(),
            probe: Arc::default(),
        };
        let now = Instant::now();
        Self {
            tables,
            host,
            stepper,
            now,
            seed,
        }
    }

    pub fn store(&self) -> &MemStore {
        self.tables.store()
    }

    pub fn write(&self, batch: TableBatch) -> Timestamp {
        self.tables.write(batch).unwrap()
    }

    pub fn put(&self, table: &str, a: i64) -> Timestamp {
        self.tables.put(table, [("a", a.into())]).unwrap()
    }

    pub fn fill(&self, table: &str, rows: i64) -> Timestamp {
        let put = |batch: TableBatch, a: i64| batch.put(table, [("a", a.into())]);
        self.write((0..rows).fold(TableBatch::new(), put))
    }

    /// Adds a string column with the default `"d"`.
    pub fn add_filled(&self, table: &str, column: &str) -> Timestamp {
        self.write(TableBatch::new().add_column(table, column, ColumnType::String, "d"))
    }

    pub fn span(&self, table: &str) -> Span {
        let version = self.tables.version(table, Timestamp::MAX).unwrap();
        version.span().clone()
    }

    pub fn builder(&self, targets: &[impl Clone + Into<Target>], options: Options) -> Builder {
        let builder =
            Changefeed::builder(self.host.clone(), self.host.clone(), self.tables.clone());
        let builder = builder
            .options(options)
            .backoff(Backoff::default().seed(self.seed));
        targets.iter().cloned().fold(builder, Builder::watch)
    }

    /// A feed into `log`, which also keeps its progress.
    pub fn feed(&self, targets: &[impl Clone + Into<Target>], options: Options, log: &Log) -> Feed {
        let builder = self.builder(targets, options).progress(log.clone());
        Feed::new(builder.build(log.clone()).unwrap())
    }

    /// A feed into a new log that has caught up, with its first messages already taken.
    pub fn follow(
        &mut self,
        targets: &[impl Clone + Into<Target>],
        options: Options,
    ) -> (Feed, Log) {
        let log = Log::new();
        let mut feed = self.feed(targets, options, &log);
        self.catch_up(&mut feed);
        log.take();
        (feed, log)
    }

    pub fn advance(&mut self, by: Duration) {
        self.now += by;
        self.stepper.advance(by);
    }

    /// Runs until the feed ends, or nothing is left to do.
    pub fn settle(&mut self, feed: &mut Feed) -> Poll<Result<(), Error>> {
        for _ in 0..MAX_ROUNDS {
            if let Poll::Ready(result) = feed.poll(self.now) {
                return Poll::Ready(result);
            }
            assert!(self.stepper.run_until_idle(MAX_ROUNDS));
            if !feed.is_due(self.now) {
                match feed.inner.retry_at() {
                    Some(at) => self.now = at,
                    None => return Poll::Pending,
                }
            }
        }
        panic!("the feed never came to rest");
    }

    /// Closes the present and demands that the feed resolve it.
    #[track_caller]
    pub fn catch_up(&mut self, feed: &mut Feed) -> Timestamp {
        let closed = self.store().close_now();
        let outcome = self.settle(feed);
        assert!(outcome.is_pending(), "the feed ended: {outcome:?}");
        assert_eq!(feed.inner.resolved(), Some(closed));
        closed
    }

    /// Closes the present and demands that the feed end.
    #[track_caller]
    pub fn finish(&mut self, feed: &mut Feed) -> Result<(), Error> {
        self.store().close_now();
        match self.settle(feed) {
            Poll::Ready(result) => result,
            Poll::Pending => panic!("the feed is at rest at {:?}", feed.inner.resolved()),
        }
    }
}

pub fn diff() -> Options {
    Options::new().diff(true)
}

pub fn resolving() -> Options {
    Options::new().resolved(Duration::ZERO)
}
