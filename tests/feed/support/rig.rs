use std::time::{Duration, Instant};

use turnwheel::feed::{Backoff, Builder, Client, Source};
use turnwheel::kv::{Bytes, Timestamp};
use turnwheel::memstore::MemStore;
use turnwheel::rangefeed::HubBuilder;

use super::Follower;
use crate::oracle::History;
use crate::pool::Pool;

/// A store, and the history of what has been written to it.
pub struct Rig {
    pub store: MemStore,
    pub history: History,
    pub pool: Pool,
    epoch: Instant,
}

impl Rig {
    pub fn new(pool: Pool) -> Self {
        Self::with_hub(pool, HubBuilder::default())
    }

    pub fn with_hub(pool: Pool, hub: HubBuilder) -> Self {
        let store = MemStore::builder().manual_clock().hub(hub);
        Self {
            store: store.build(&pool.handle()).unwrap(),
            history: History::new(),
            pool,
            epoch: Instant::now(),
        }
    }

    /// A client of `source` with short, repeatable waits.
    pub fn client_of(source: impl Source) -> Builder {
        let backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(20));
        Client::builder(source).backoff(backoff.unwrap().seed(0))
    }

    pub fn client(&self) -> Builder {
        Self::client_of(self.store.clone())
    }

    /// The scheduler's time, which is virtual in step mode.
    pub fn now(&self) -> Instant {
        self.epoch + self.pool.handle().now()
    }

    /// Writes a value that no other write has.
    pub fn put(&mut self, key: impl Into<Bytes>) -> Timestamp {
        let (key, value) = (key.into(), Bytes::from(self.store.now().to_string()));
        let timestamp = self.store.put(key.clone(), value.clone()).unwrap();
        self.history.write(key, timestamp, Some(value));
        timestamp
    }

    /// Runs the scheduler, and in step mode its clock, until `done`.
    #[track_caller]
    pub fn until(&self, mut done: impl FnMut(Instant) -> bool) {
        let is_stepped = !self.pool.handle().can_block();
        self.pool.until(|| {
            if is_stepped {
                self.pool.advance(Duration::from_millis(1));
            }
            done(self.now())
        });
    }

    /// Closes a new timestamp, and checks that `follower` gets there with nothing lost.
    #[track_caller]
    pub fn converge(&self, follower: &mut Follower) -> Timestamp {
        let closed = self.catch_up(follower);
        follower.verify_converged(&self.history, closed);
        closed
    }

    /// Closes a new timestamp, and reads until `follower` gets there.
    #[track_caller]
    pub fn catch_up(&self, follower: &mut Follower) -> Timestamp {
        let closed = self.store.close_now();
        self.until(|now| {
            follower.read(now, 64).unwrap();
            follower.has_reached(closed)
        });
        closed
    }
}
