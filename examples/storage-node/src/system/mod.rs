//! The system range: tables, their catalog, and the changefeeds' records and progress.
//!
//! It is the Raft group that also carries the nodes' announcements, which keep closing its
//! timestamps. Its keys are stored apart from the users', so no request for a key can name one.
//!
//! | key | value |
//! |---|---|
//! | `/table/`, index, primary key | a row, as `memstore::TableSchemas` encodes it |
//! | `catalog/`, number | a line that changed a schema |
//! | `error/`, name | a changefeed's last error |
//! | `guard/feed/`, name | a changefeed's `Record` |
//! | `guard/horizon` | the timestamp below which history may be gone |
//! | `guard/schema` | rewritten with each schema change; not empty while one holds off the writers |
//! | `progress/`, name | a changefeed's progress |

mod batch;
mod catalog;
mod history;
mod session;
mod source;
mod tables;
mod threads;

use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;
use turnwheel::Handle;
use turnwheel::feed::Replica;
use turnwheel::kv::{Span, Timestamp};
use turnwheel::rangefeed::{Error, Hub};

pub(crate) use self::batch::{Batch, decide_guards, stamp};
pub(crate) use self::catalog::{Catalog, is_same_json};
pub(crate) use self::history::{HORIZON, advance_horizon, delete_history, horizon};
pub(crate) use self::session::{Failure, Session};
use self::source::Published;
pub(crate) use self::source::TableSource;
pub(crate) use self::tables::write_lines;
pub(crate) use self::threads::{OsThreads, Threads};
use crate::clock::NodeClock;
use crate::storage::{DiskWrite, Versions};

const FEED_BYTES: usize = 128 << 20;

/// This node's replica of the system range, as far as it can be read.
pub(crate) struct System {
    pub store: Versions,
    hub: Hub,
    replica: Replica<Published>,
    /// The catalog as it was last read.
    catalog: Mutex<Arc<Catalog>>,
    /// What was published last, and who waits for more.
    published: Mutex<(Timestamp, Vec<Waker>)>,
}

pub(crate) fn prefix(prefix: &'static str) -> Span {
    Span::prefix(prefix).expect("text has a byte below 0xff")
}

impl System {
    pub fn new(scheduler: &Handle, store: Versions, clock: &NodeClock) -> Result<Self, Error> {
        let closed = Timestamp::ZERO;
        // Room for a few of the largest requests, or a feed would have to catch up and repeat rows.
        let hub = Hub::builder().buffer_capacity(1 << 18);
        let hub = hub.pool_bytes(FEED_BYTES).range_bytes(FEED_BYTES);
        let hub = hub.build(scheduler, clock.clone())?;
        let published = Published::new(store.clone(), closed);
        let span = Span::new("", vec![0xff]).expect("the bounds ascend");
        Ok(Self {
            replica: Replica::new(&hub, span, closed, published),
            store,
            hub,
            catalog: Mutex::default(),
            published: Mutex::new((closed, Vec::new())),
        })
    }

    /// The store has every write up to this, and no other will come at its wall time. A read above
    /// it might see part of a snapshot.
    pub fn published(&self) -> Timestamp {
        self.published.lock().0
    }

    /// What is published, if that has reached the wall time of `goal`. Otherwise it wakes later.
    pub fn poll_published(&self, goal: Timestamp, waker: &Waker) -> Option<Timestamp> {
        let (published, waiting) = &mut *self.published.lock();
        if published.wall < goal.wall && !waiting.iter().any(|it| it.will_wake(waker)) {
            waiting.push(waker.clone());
        }
        (published.wall >= goal.wall).then_some(*published)
    }

    /// Called by the disk thread once a write of the system range can be read from the store.
    pub fn publish(&self, write: &DiskWrite) -> anyhow::Result<()> {
        let Some(closed) = write.state.map(|state| state.applied.closed) else {
            return Ok(());
        };
        if write.ends_snapshot {
            self.restore(closed);
            return Ok(());
        }
        self.replica.write(|published, range| {
            published.closed = closed;
            let versions = write.system.versions.iter();
            versions.map(|it| self.store.op(it, range.filter)).collect()
        })?;
        self.close(closed);
        Ok(())
    }

    /// The store has all up to `closed`, from an earlier start or a snapshot. No feed has seen it.
    pub fn restore(&self, closed: Timestamp) {
        let restore = |published: &mut Published| published.closed = closed;
        self.replica.write_unlogged(Error::SnapshotApplied, restore);
        self.close(closed);
    }

    fn close(&self, closed: Timestamp) {
        let (_, waiting) = std::mem::replace(&mut *self.published.lock(), (closed, Vec::new()));
        self.replica.close(closed);
        waiting.into_iter().for_each(Waker::wake);
    }

    /// The catalog, with every change that is published.
    pub fn catalog(&self) -> anyhow::Result<Arc<Catalog>> {
        let mut catalog = self.catalog.lock();
        Catalog::catch_up(&mut catalog, &self.store, self.published())?;
        Ok(Arc::clone(&catalog))
    }
}
