//! A small durable store built on `Replica`, in which one mistake can be planted.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, RwLock};
use std::time::Duration;

use turnwheel::Handle;
use turnwheel::feed::{
    EventStream, Replica, Row, ScanPage, ScanRequest, Source, Storage, StreamRequest,
};
use turnwheel::kv::{
    Bytes, HostError, Op, RangeDeletion, Snapshot, Span, SystemClock, Timestamp, Version,
};
use turnwheel::memstore::MemStore;
use turnwheel::rangefeed::{Error, Hub};

use super::ts;

#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code, reason = "only the conformance tests plant most of them")]
pub enum Mistake {
    None,
    FeedsNoDeletions,
    FeedsBeforeSync,
    ForgetsClock,
    RecoversClockFromData,
    OldestValueAsPrevious,
    SnapshotWithoutDeletions,
    SnapshotWhenOpened,
    SnapshotJustBeforeLock,
    ScansLatest,
    KeepsStreamsOnSplit,
}

type Versions = BTreeMap<(Bytes, Timestamp), Option<Bytes>>;

#[derive(Default)]
struct Data {
    versions: Versions,
    unsynced: Vec<(Bytes, Timestamp)>,
    clock: u64,
    closed: Timestamp,
    /// What the next registration gets in place of a fresh snapshot.
    early_snapshot: Option<Versions>,
}

impl Data {
    fn tick(&mut self) -> Timestamp {
        self.clock += 1;
        ts(self.clock)
    }

    fn within(&self, span: &Span) -> Versions {
        let [start, end] = [span.start(), span.end()].map(|key| (key.clone(), Timestamp::ZERO));
        let versions = self.versions.range(start..end);
        versions.map(|(k, v)| (k.clone(), v.clone())).collect()
    }
}

/// All ranges share it.
#[derive(Clone)]
pub struct Disk(Arc<(Mutex<Data>, Condvar)>, Mistake);

impl Disk {
    fn lock(&self) -> MutexGuard<'_, Data> {
        self.0.0.lock().unwrap()
    }
}

impl Storage for Disk {
    fn snapshot(&self, span: &Span, _: Timestamp) -> Result<impl Snapshot, Error> {
        let mut data = self.lock();
        let early = data.early_snapshot.take();
        let mut versions = early.unwrap_or_else(|| data.within(span));
        versions.retain(|_, value| value.is_some() || self.1 != Mistake::SnapshotWithoutDeletions);
        Ok(Frozen(versions))
    }
}

struct Frozen(Versions);

impl Snapshot for Frozen {
    fn gc_threshold(&self) -> Timestamp {
        Timestamp::ZERO
    }

    fn range_deletions(&mut self, _: &Span) -> Result<Vec<RangeDeletion>, HostError> {
        Ok(Vec::new())
    }

    fn versions(
        &mut self,
        _: &Span,
        _: Option<(&[u8], Timestamp)>,
        visit: &mut dyn FnMut(Version) -> ControlFlow<()>,
    ) -> Result<(), HostError> {
        let _ = std::iter::from_fn(|| self.0.pop_first()).try_for_each(|((key, at), value)| {
            visit(Version {
                key,
                timestamp: at,
                value,
                provisional: false,
            })
        });
        Ok(())
    }
}

#[derive(Clone)]
pub struct Node {
    pub hub: Hub,
    /// In key order.
    pub replicas: Arc<RwLock<Vec<Replica<Disk>>>>,
    disk: Disk,
}

impl Node {
    pub fn new(scheduler: &Handle, mistake: Mistake) -> Self {
        let hub = Hub::builder().build(scheduler, SystemClock).unwrap();
        let disk = Disk(Arc::default(), mistake);
        disk.lock().tick();
        let replica = Replica::new(&hub, MemStore::keyspace(), Timestamp::ZERO, disk.clone());
        let replicas = Arc::new(RwLock::new(vec![replica]));
        Self {
            hub,
            replicas,
            disk,
        }
    }

    fn makes(&self, mistake: Mistake) -> bool {
        self.disk.1 == mistake
    }

    pub fn write(&self, key: Bytes, value: Option<Bytes>) -> Result<Timestamp, Error> {
        let (replicas, mut written) = (self.replicas.read().unwrap(), Timestamp::ZERO);
        holder(&replicas, &key).write(|disk, _| {
            let mut data = disk.lock();
            written = data.tick();
            let mut older = data.within(&Span::point(key.clone())).into_values();
            let previous = match self.makes(Mistake::OldestValueAsPrevious) {
                true => older.next(),
                false => older.last(),
            };
            data.versions.insert((key.clone(), written), value.clone());
            if self.makes(Mistake::FeedsBeforeSync) {
                data.unsynced.push((key.clone(), written));
            }
            let is_fed = value.is_some() || !self.makes(Mistake::FeedsNoDeletions);
            Ok::<_, Error>(Vec::from_iter(is_fed.then(|| Op::WriteValue {
                key: key.clone(),
                timestamp: written,
                value: value.into(),
                previous: previous.flatten().into(),
            })))
        })?;
        self.disk.0.1.notify_all();
        Ok(written)
    }

    pub fn close(&self) -> Timestamp {
        let replicas = self.replicas.read().unwrap();
        let mut data = self.disk.lock();
        let closed = data.tick();
        data.closed = closed;
        data.unsynced.clear();
        drop(data);
        replicas.iter().for_each(|replica| replica.close(closed));
        closed
    }

    pub fn split(&self, key: Bytes) -> Result<(), Error> {
        let mut replicas = self.replicas.write().unwrap();
        let place = replicas.partition_point(|it| *it.span().start() <= key);
        let left = &replicas[place - 1];
        let right = if self.makes(Mistake::KeepsStreamsOnSplit) {
            let span = Span::new(key, left.span().end().clone()).unwrap();
            Replica::new(&self.hub, span, Timestamp::ZERO, self.disk.clone())
        } else {
            left.split(key, |disk| disk.clone())?
        };
        replicas.insert(place, right);
        Ok(())
    }

    #[cfg(feature = "conformance")]
    pub fn restart(&self) {
        let mut replicas = self.replicas.write().unwrap();
        for replica in replicas.iter() {
            replica.write_unlogged(Error::Unavailable, |_| ());
        }
        let mut data = self.disk.lock();
        for lost in std::mem::take(&mut data.unsynced) {
            data.versions.remove(&lost);
        }
        let newest = data.versions.keys().map(|(_, at)| at.wall).max();
        match self.disk.1 {
            Mistake::ForgetsClock => (data.clock, data.closed) = (1, Timestamp::ZERO),
            Mistake::RecoversClockFromData => {
                (data.clock, data.closed) = (newest.unwrap_or(1), Timestamp::ZERO);
            }
            _ => {}
        }
        let closed = data.closed;
        drop(data);
        for replica in replicas.iter_mut() {
            *replica = Replica::new(&self.hub, replica.span(), closed, self.disk.clone());
        }
    }
}

fn holder<'a>(replicas: &'a [Replica<Disk>], key: &Bytes) -> &'a Replica<Disk> {
    &replicas[replicas.partition_point(|it| it.span().start() <= key) - 1]
}

impl Source for Node {
    fn now(&self) -> Timestamp {
        ts(self.disk.lock().clock)
    }

    fn boundaries(&self, _: &Span) -> Result<Vec<Bytes>, Error> {
        let replicas = self.replicas.read().unwrap();
        Ok(Vec::from_iter(
            replicas.iter().map(|it| it.span().start().clone()),
        ))
    }

    fn open(&self, request: &StreamRequest) -> Result<EventStream, Error> {
        let replica = holder(&self.replicas.read().unwrap(), request.span.start()).clone();
        let (disk, asked) = (self.disk.clone(), request.clone());
        let when_opened = match disk.1 {
            Mistake::SnapshotWhenOpened => Some(disk.lock().within(&request.span)),
            Mistake::SnapshotJustBeforeLock => None,
            _ => return Ok(replica.open(request)),
        };
        Ok(request.open_on(&self.hub, move |permit| {
            let mut data = disk.lock();
            let is_racing = when_opened.is_none();
            data.early_snapshot = when_opened.or_else(|| Some(data.within(&asked.span)));
            // As if the thread were descheduled until the next write.
            let pause = Duration::from_millis(if is_racing { 20 } else { 0 });
            drop(disk.0.1.wait_timeout(data, pause));
            replica.register(&asked, permit)
        }))
    }

    fn scan(&self, request: &ScanRequest) -> Result<ScanPage, Error> {
        let mut rows = BTreeMap::new();
        for ((key, at), value) in self.disk.lock().within(&request.span) {
            if at <= request.timestamp || self.makes(Mistake::ScansLatest) {
                // The stamp hides the mistake from the check at run time.
                let row = |value| Row::new(key.clone(), value, at.min(request.timestamp));
                rows.insert(key.clone(), value.map(row));
            }
        }
        Ok(ScanPage::new(rows.into_values().flatten().collect(), None))
    }
}
