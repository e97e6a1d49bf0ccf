//! The time that a leader puts on its commands.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use turnwheel::kv::{Clock, Timestamp};

/// The machine's clock, and a floor that the node has promised to stay above.
///
/// The floor needs no ordering of its own: the lock on a range's `Position` gives it one.
#[derive(Clone)]
pub(crate) struct NodeClock {
    machine: Arc<dyn Clock>,
    floor: Arc<AtomicU64>,
}

impl NodeClock {
    pub fn new(machine: Arc<dyn Clock>, floor: u64) -> Self {
        let floor = Arc::new(AtomicU64::new(floor));
        Self { machine, floor }
    }

    pub fn floor(&self) -> u64 {
        self.floor.load(Relaxed)
    }

    pub fn raise_floor(&self, wall: u64) {
        self.floor.fetch_max(wall, Relaxed);
    }
}

impl Clock for NodeClock {
    fn now(&self) -> Timestamp {
        let above_floor = Timestamp::from_wall(self.floor().saturating_add(1));
        self.machine.now().max(above_floor)
    }
}
