//! The priority lane: one inbox for all workers, so that its processors wait only for the first to be free.

use std::collections::BTreeSet;

use crossbeam_utils::CachePadded;

use super::inbox::Inbox;
use crate::scheduler::ProcessorId;
use crate::sync::{AtomicBool, AtomicUsize, Mutex, Ordering};

pub(crate) struct PriorityLane {
    pub(super) inbox: Inbox,
    /// Spares each pick a look at a lane that was never used. Set before any push to it.
    is_used: AtomicBool,
    /// The processors that may be in the inbox: those that have had priority at any time.
    places: CachePadded<AtomicUsize>,
    /// Taken only to grow the inbox.
    growing: Mutex<()>,
    /// For each shard, those that have priority now, and so must not wait for a sweep.
    members: Box<[Mutex<BTreeSet<ProcessorId>>]>,
}

impl PriorityLane {
    pub(super) fn new(shards: usize) -> Self {
        Self {
            inbox: Inbox::with_room(1),
            is_used: AtomicBool::new(false),
            places: CachePadded::new(AtomicUsize::new(0)),
            growing: Mutex::default(),
            members: (0..shards).map(|_| Mutex::default()).collect(),
        }
    }

    #[inline(always)]
    pub(crate) fn has_entries(&self) -> bool {
        self.is_used.load(Ordering::Relaxed) && !self.inbox.is_empty()
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn depth(&self) -> usize {
        self.inbox.len()
    }

    /// Makes room for one more processor, before it gets priority.
    pub(crate) fn add_place(&self) {
        if !self.is_used.load(Ordering::Relaxed) {
            self.is_used.store(true, Ordering::Relaxed);
        }
        // Acquire pairs with `remove_place`: the last holder's entry has been popped.
        let places = self.places.fetch_add(1, Ordering::Acquire) + 1;
        if !self.inbox.has_room(places) {
            let _growing = self.growing.lock();
            self.inbox.reserve(places);
        }
    }

    /// For a processor that will never be queued again.
    pub(crate) fn remove_place(&self) {
        self.places.fetch_sub(1, Ordering::Release);
    }

    pub(crate) fn set_member(&self, shard: usize, id: ProcessorId, is_member: bool) {
        let mut members = self.members[shard].lock();
        if is_member {
            members.insert(id);
        } else {
            members.remove(&id);
        }
    }

    pub(super) fn for_each_member(&self, mut each: impl FnMut(ProcessorId)) {
        if self.is_used.load(Ordering::Relaxed) {
            for members in &self.members {
                members.lock().iter().copied().for_each(&mut each);
            }
        }
    }
}
