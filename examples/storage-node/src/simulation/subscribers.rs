//! Feeds over all keys: one that resumes on any node, and many that start without `since`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use turnwheel::feed::{Backoff, Client, Item};
use turnwheel::kv::{Span, Timestamp, Version};
use turnwheel::rangefeed::Event;

use super::clients::Clients;
use super::oracle::{History, Oracle};
use super::world::World;

/// A subscriber moves to another node after this long.
const STAY_MS: u64 = 4000;

fn everything() -> Span {
    Span::new("", vec![0xff; 8]).unwrap()
}

/// What `GET /feed` does for one connection.
pub(super) struct Feed {
    client: Client,
    node: usize,
    incarnation: u64,
    opened: u64,
    epoch: Instant,
}

impl Feed {
    /// `None` if the node is down.
    pub fn open(world: &World, node: usize, since: Option<Timestamp>) -> Option<Self> {
        let host = world.host(node)?;
        let (builder, _) = host.feeds.client(everything(), since);
        let builder = builder.diff(true).backoff(Backoff::default().seed(0));
        Some(Self {
            client: builder.build().unwrap(),
            node,
            incarnation: host.incarnation,
            opened: world.now,
            epoch: Instant::now(),
        })
    }

    fn is_over(&self, world: &World) -> bool {
        let incarnation = world.host(self.node).map(|host| host.incarnation);
        incarnation != Some(self.incarnation) || world.now > self.opened + STAY_MS
    }

    /// The changes that have arrived.
    pub fn read(&mut self, world: &World) -> Vec<Event> {
        let now = self.epoch + Duration::from_millis(world.now);
        let items = std::iter::from_fn(|| self.client.try_recv(now).unwrap());
        let change = |item| match item {
            Item::Event(event @ Event::Value { .. }) => Some(event),
            _ => None,
        };
        items.filter_map(change).collect()
    }

    pub fn checkpoint(&self) -> Timestamp {
        self.client.frontier().timestamp()
    }
}

/// What a feed without `since` got.
#[derive(Default)]
struct Visit {
    opened: u64,
    changes: BTreeSet<(u8, Timestamp)>,
    checkpoint: Timestamp,
}

pub(super) struct Subscribers {
    resuming: Option<Feed>,
    oracle: Oracle,
    visiting: Option<Feed>,
    visits: Vec<Visit>,
}

impl Subscribers {
    pub fn new() -> Self {
        Self {
            resuming: None,
            oracle: Oracle::new(everything(), Timestamp::ZERO.next()).diff(true),
            visiting: None,
            visits: Vec::new(),
        }
    }

    pub fn poll(&mut self, world: &mut World) {
        let nodes = [world.any_node(), world.any_node()];
        if self.resuming.as_ref().is_none_or(|it| it.is_over(world)) {
            self.resuming = Feed::open(world, nodes[0], Some(self.oracle.resume()));
        }
        if let Some(feed) = &mut self.resuming {
            for event in feed.read(world) {
                self.oracle.observe(&event);
            }
            if feed.checkpoint() > self.oracle.resolved() {
                self.oracle.checkpoint(feed.checkpoint());
            }
        }

        if self.visiting.as_ref().is_none_or(|it| it.is_over(world)) {
            self.visiting = Feed::open(world, nodes[1], None);
            self.visits.push(Visit::default());
        }
        if let Some((feed, visit)) = self.visiting.as_mut().zip(self.visits.last_mut()) {
            for event in feed.read(world) {
                if let Event::Value { key, timestamp, .. } = event {
                    visit.changes.insert((key[0], timestamp));
                }
            }
            (visit.opened, visit.checkpoint) = (feed.opened, feed.checkpoint());
        }
    }

    pub fn have_reached(&self, timestamp: Timestamp) -> bool {
        self.oracle.resolved() >= timestamp
    }

    pub fn check(&self, stored: &[Version], clients: &Clients) {
        let mut history = History::new();
        for version in stored {
            history.write(
                version.key.clone(),
                version.timestamp,
                version.value.clone(),
            );
        }
        self.oracle.verify(&history);
        for visit in &self.visits {
            for call in clients.calls.iter().filter(|it| it.began >= visit.opened) {
                if let Some(written) = call.written_at().filter(|&it| it <= visit.checkpoint) {
                    let is_sent = visit.changes.contains(&(call.key, written));
                    assert!(is_sent, "the feed of {} missed {call:?}", visit.opened);
                }
            }
        }
    }
}
