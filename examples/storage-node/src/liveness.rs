//! Which nodes are up. Sleeping ranges exchange no heartbeats, so one range does it for them all.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use turnwheel::{Context, Events, Processor};

use crate::host::Host;
use crate::replica::{LIVENESS_CHANGED, PROPOSE_NOOP};

const ANNOUNCE_TICKS: u32 = 5;
/// Longer than an election in the liveness range, during which nobody is heard.
const DEAD_AFTER_TICKS: u32 = 30;

/// For each node, the ticks since the liveness range last applied one of its commands.
///
/// It is only a hint about which ranges to wake. Raft's safety does not rest on it.
pub(crate) struct Liveness {
    silent_ticks: Vec<AtomicU32>,
}

impl Liveness {
    pub fn new(nodes: u64) -> Self {
        let silent_ticks = (0..nodes).map(|_| AtomicU32::new(0)).collect();
        Self { silent_ticks }
    }

    pub fn heard_from(&self, node: u64) {
        if let Some(ticks) = self.of(node) {
            ticks.store(0, Relaxed);
        }
    }

    pub fn is_alive(&self, node: u64) -> bool {
        self.of(node)
            .is_some_and(|ticks| ticks.load(Relaxed) < DEAD_AFTER_TICKS)
    }

    pub fn count_alive(&self) -> usize {
        self.alive().filter(|&alive| alive).count()
    }

    fn alive(&self) -> impl Iterator<Item = bool> {
        (1..=self.silent_ticks.len() as u64).map(|node| self.is_alive(node))
    }

    fn of(&self, node: u64) -> Option<&AtomicU32> {
        self.silent_ticks.get(node.checked_sub(1)? as usize)
    }
}

/// The processor that announces this node, and tells every range when a node goes or returns.
pub(crate) struct Monitor {
    host: Arc<Host>,
    alive: Vec<bool>,
    ticks_since_announcing: u32,
}

impl Monitor {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            alive: host.liveness.alive().collect(),
            host,
            ticks_since_announcing: 0,
        }
    }
}

impl Processor for Monitor {
    fn run(&mut self, events: Events, cx: &mut Context<'_>) -> Events {
        if !events.contains(Events::TICK) {
            return Events::empty();
        }
        let host = &self.host;
        self.ticks_since_announcing += cx.ticks();
        if self.ticks_since_announcing >= ANNOUNCE_TICKS {
            self.ticks_since_announcing = 0;
            let liveness_range = host.processors[host.ranges.liveness() as usize];
            // This fails only during shutdown.
            let _ = cx.schedule(liveness_range, PROPOSE_NOOP);
        }
        // One tick, however late this run is: our own pause says nothing about the others.
        for ticks in &host.liveness.silent_ticks {
            ticks.fetch_add(1, Relaxed);
        }
        let alive: Vec<bool> = host.liveness.alive().collect();
        if alive != self.alive {
            self.alive = alive;
            cx.handle()
                .schedule_many(&host.processors, LIVENESS_CHANGED);
        }
        Events::empty()
    }
}
