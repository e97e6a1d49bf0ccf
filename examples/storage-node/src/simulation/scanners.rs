//! Scans of the present through any node, and what they must have seen.

use std::collections::BTreeMap;
use std::sync::Arc;

use turnwheel::kv::{Timestamp, Version};

use super::clients::Clients;
use super::world::World;
use crate::host::Host;
use crate::ranges::all_keys;
use crate::reading::Reading;

const PATIENCE_MS: u64 = 2000;
const INTERVAL_MS: u64 = 700;

/// What `GET /scan` does once it has its timestamp.
pub(super) fn scan(host: &Host, at: Timestamp) -> Vec<Version> {
    let rows = host.store.users.live(&all_keys(), at).map(Result::unwrap);
    Vec::from_iter(rows.map(|(key, (value, timestamp))| Version {
        key,
        timestamp,
        value: Some(value),
        provisional: false,
    }))
}

#[derive(Default)]
pub(super) struct Scanners {
    /// With the time at which it began.
    waiting: Option<(u64, Arc<Host>, Reading)>,
    pub done: Vec<(u64, Timestamp, Vec<Version>)>,
}

impl Scanners {
    pub fn poll(&mut self, world: &mut World) {
        self.waiting.take_if(|it| world.now > it.0 + PATIENCE_MS);
        if self.waiting.is_none() && world.now.is_multiple_of(INTERVAL_MS) {
            let node = world.any_node();
            let begin = |host: &Arc<Host>| {
                let reading = Reading::begin(host, all_keys(), None);
                (world.now, Arc::clone(host), reading)
            };
            self.waiting = world.host(node).map(begin);
        }
        if let Some((began, host, reading)) = &mut self.waiting
            && world.hosts().any(|it| Arc::ptr_eq(it, host))
            && let Some(at) = reading.poll(host)
        {
            self.done.push((*began, at, scan(host, at)));
            self.waiting = None;
        }
    }

    /// Each scan shows the final history as of its timestamp, which no earlier answer is above.
    pub fn check(&self, stored: &[Version], clients: &Clients) {
        for (began, at, rows) in &self.done {
            let visible = stored.iter().filter(|it| it.timestamp <= *at);
            let latest = BTreeMap::from_iter(visible.map(|it| (&it.key, it)));
            let live = latest.into_values().filter(|it| it.value.is_some());
            assert_eq!(*rows, Vec::from_iter(live.cloned()), "the scan of {began}");
            for call in &clients.calls {
                let is_earlier = call.answer.as_ref().is_some_and(|it| it.0 <= *began);
                let is_missed = is_earlier && call.written_at() > Some(*at);
                assert!(!is_missed, "the scan of {began} missed {call:?}");
            }
        }
    }
}
