//! A scripted source for exact cases, and a store whose clients are checked by the oracle.

mod follower;
mod node;
mod rig;
mod script;
#[path = "../../common/seeds.rs"]
mod seeds;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Wake;
use std::time::{Duration, Instant};

pub use follower::Follower;
pub use node::{Mistake, Node};
pub use rig::Rig;
pub use script::Script;
pub use seeds::for_each_seed;
use turnwheel::feed::{Client, Item};
use turnwheel::kv::{Bytes, Span, Timestamp};
use turnwheel::rangefeed::Event;

/// The limit on any wait for another thread.
pub const WATCHDOG: Duration = Duration::from_secs(120);

pub fn ts(wall: u64) -> Timestamp {
    Timestamp::from_wall(wall)
}

/// `"af"` is the span from `a` to `f`.
pub fn span(edges: &str) -> Span {
    let (start, end) = edges.split_at(1);
    Span::new(start.to_owned(), end.to_owned()).unwrap()
}

pub fn value(key: &'static str, wall: u64) -> Event {
    Event::Value {
        key: key.into(),
        timestamp: ts(wall),
        value: Some(Bytes::from_static(b"v")),
        previous: None,
    }
}

pub fn checkpoint(edges: &str, wall: u64) -> Event {
    let (span, timestamp) = (span(edges), ts(wall));
    Event::Checkpoint { span, timestamp }
}

pub fn delete_range(edges: &str, wall: u64) -> Event {
    let (span, timestamp) = (span(edges), ts(wall));
    Event::DeleteRange { span, timestamp }
}

/// Everything that is ready at `now`.
#[track_caller]
pub fn drain(client: &mut Client, now: Instant) -> Vec<Item> {
    let items = std::iter::from_fn(|| client.try_recv(now).unwrap());
    items.take(1_000_000).collect()
}

/// A waker that counts.
#[derive(Default)]
pub struct Wakes(AtomicUsize);

impl Wakes {
    pub fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Wake for Wakes {
    fn wake(self: std::sync::Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}
