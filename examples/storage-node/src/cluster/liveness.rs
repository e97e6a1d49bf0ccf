//! Which nodes are up. Sleeping ranges exchange no heartbeats, so one range does it for them all.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub(super) const ANNOUNCE_TICKS: u32 = 5;
/// Longer than an election in the liveness range, during which nobody is heard.
const DEAD_AFTER_TICKS: u32 = 30;

/// For each node, the ticks since the liveness range last applied one of its announcements.
///
/// It is only a hint about which ranges to wake and which logs to keep. Raft's safety does not rest on it.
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

    /// True if none of the node's announcements is overdue.
    pub(super) fn is_prompt(&self, node: u64) -> bool {
        self.of(node)
            .is_some_and(|ticks| ticks.load(Relaxed) < 2 * ANNOUNCE_TICKS)
    }

    pub(super) fn tick(&self) {
        for ticks in &self.silent_ticks {
            ticks.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn alive(&self) -> impl Iterator<Item = bool> {
        (1..=self.silent_ticks.len() as u64).map(|node| self.is_alive(node))
    }

    fn of(&self, node: u64) -> Option<&AtomicU32> {
        self.silent_ticks.get(node.checked_sub(1)? as usize)
    }
}
