//! How much of the users' history is left.

use parking_lot::Mutex;
use turnwheel::kv::Timestamp;

/// Where the history of all the node's ranges ends. Both timestamps only rise.
///
/// A version may be missing only if a later one of its key, at or below `complete`, is there.
#[derive(Default)]
pub(crate) struct Horizon(Mutex<Limits>);

#[derive(Default)]
struct Limits {
    offered: Timestamp,
    complete: Timestamp,
}

impl Horizon {
    /// No new read or feed may begin below this.
    pub fn offered(&self) -> Timestamp {
        self.0.lock().offered
    }

    /// What was read at or above this, before the call, lacked nothing. It is at most `offered`.
    pub fn complete(&self) -> Timestamp {
        self.0.lock().complete
    }

    pub fn stop_offering_below(&self, timestamp: Timestamp) {
        let mut limits = self.0.lock();
        limits.offered = limits.offered.max(timestamp);
    }

    /// To be called before versions go missing.
    pub fn give_up_below(&self, timestamp: Timestamp) {
        let mut limits = self.0.lock();
        limits.offered = limits.offered.max(timestamp);
        limits.complete = limits.complete.max(timestamp);
    }
}
