//! Broadcasts, at a cost to the caller that does not depend on the number of processors.
//!
//! A broadcast raises an *epoch* and notes it against each of its flags. A slot remembers the last
//! epoch that it saw, so any run, the last one included, can work out which flags it has missed,
//! and a processor registered later misses none. Workers *sweep* the slots to start those runs.

use std::collections::BTreeSet;

use crate::scheduler::{Events, ProcessorId};
use crate::sync::{AtomicU32, AtomicU64, Mutex, Ordering};

/// The last two epochs that carried one flag. The newer may not be published yet.
struct History {
    newer: AtomicU64,
    older: AtomicU64,
}

pub(crate) struct Broadcasts {
    epoch: AtomicU64,
    flags_used: AtomicU32,
    histories: Box<[History]>,
    /// Priority processors, which must not wait for a sweep. The lock also makes broadcasters
    /// take turns; readers of the epoch never take it.
    priority: Mutex<BTreeSet<ProcessorId>>,
}

fn bits(mut flags: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (flags != 0).then_some(flags.trailing_zeros() as usize);
        flags &= flags.wrapping_sub(1);
        bit
    })
}

impl Broadcasts {
    pub(crate) fn new() -> Self {
        let history = |_| History {
            newer: AtomicU64::new(0),
            older: AtomicU64::new(0),
        };
        Self {
            epoch: AtomicU64::new(0),
            flags_used: AtomicU32::new(0),
            histories: (0..u32::BITS).map(history).collect(),
            priority: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        // Acquire pairs with the store in `publish`: it carries the histories and the caller's writes.
        // SeqCst is for the holder of a turn; see `visit`.
        self.epoch.load(Ordering::SeqCst)
    }

    pub(crate) fn add_priority(&self, id: ProcessorId) {
        self.priority.lock().insert(id);
    }

    pub(crate) fn remove_priority(&self, id: ProcessorId) {
        self.priority.lock().remove(&id);
    }

    pub(crate) fn publish(&self, events: Events, each_priority: impl FnMut(&ProcessorId)) {
        let priority = self.priority.lock();
        let epoch = self.epoch.load(Ordering::Relaxed) + 1;
        self.flags_used.store(
            self.flags_used.load(Ordering::Relaxed) | events.bits(),
            Ordering::Relaxed,
        );
        for history in bits(events.bits()).map(|bit| &self.histories[bit]) {
            history
                .older
                .store(history.newer.load(Ordering::Relaxed), Ordering::Release);
            history.newer.store(epoch, Ordering::Release);
        }
        // SeqCst orders it before the broadcaster's look for sleepers.
        self.epoch.store(epoch, Ordering::SeqCst);
        priority.iter().for_each(each_priority);
    }

    /// The current epoch, and exactly the flags broadcast after `seen` and up to it.
    pub(crate) fn since(&self, seen: u64) -> (u64, Events) {
        'retry: loop {
            let epoch = self.epoch();
            let mut missed = 0;
            for bit in bits(self.flags_used.load(Ordering::Relaxed)) {
                let history = &self.histories[bit];
                let mut last = history.newer.load(Ordering::Acquire);
                if last > epoch {
                    last = history.older.load(Ordering::Acquire);
                }
                if last > epoch {
                    // A whole broadcast has been published since the epoch was read.
                    continue 'retry;
                }
                missed |= u32::from(last > seen) << bit;
            }
            return (epoch, Events::from_bits_retain(missed));
        }
    }
}
