//! Broadcasts, at a cost to the caller that does not depend on the number of processors.
//!
//! A broadcast raises an *epoch* and notes it against each of its flags. A slot remembers the last
//! epoch that it saw, so any run, the last one included, can work out which flags it has missed,
//! and a processor registered later misses none. Workers *sweep* the slots to start those runs.

use std::collections::BTreeSet;

use super::slot::Slot;
use super::table::{END, INDEX_BITS, Table};
use crate::scheduler::sync::{AtomicU32, AtomicU64, Mutex, Ordering};
use crate::scheduler::{Events, ProcessorId};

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
        self.epoch.load(Ordering::Acquire)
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

/// How far the sweep of one shard has come: an epoch and a slot index in one word.
///
/// The value `(e, i)` says that each slot before `i` has been visited after broadcast `e`, or is
/// about to be by a worker that runs nothing first. That stays true whoever stores it and when,
/// and a second visit is harmless, so workers share the word with plain stores. A pass always
/// goes on to the end, so that a storm of broadcasts cannot starve the last slots.
pub(crate) struct Sweep(AtomicU64);

#[inline]
fn cursor(epoch: u64, index: u32) -> u64 {
    epoch << INDEX_BITS | u64::from(index)
}

impl Sweep {
    pub(crate) fn new() -> Self {
        Self(AtomicU64::new(cursor(0, END)))
    }

    #[inline]
    pub(crate) fn is_pending(&self, epoch: u64) -> bool {
        self.0.load(Ordering::Relaxed) != cursor(epoch, END)
    }

    /// Moves on by up to `limit` slots, which the caller must visit at once.
    pub(crate) fn advance<'a>(
        &self,
        broadcasts: &Broadcasts,
        table: &'a Table,
        shard: usize,
        limit: u32,
    ) -> Stretch<'a> {
        // Acquire pairs with the Release below: whoever goes on with a pass has seen its epoch.
        let mut word = self.0.load(Ordering::Acquire);
        if word as u32 & END == END {
            let epoch = broadcasts.epoch();
            if word == cursor(epoch, END) {
                return Stretch {
                    start: END,
                    slots: &[],
                    ends_pass: true,
                };
            }
            word = cursor(epoch, table.first(shard));
        }
        let start = word as u32 & END;
        let (slots, next) = table.stretch(start, limit);
        self.0
            .store(cursor(word >> INDEX_BITS, next), Ordering::Release);
        Stretch {
            start,
            slots,
            ends_pass: next == END,
        }
    }

    pub(crate) fn bookmark<'a>(&self, table: &'a Table) -> Bookmark<'a> {
        let word = self.0.load(Ordering::Acquire);
        Bookmark {
            word,
            slots: table.stretch(word as u32 & END, 1).0,
        }
    }

    /// The next slot, if it is not the last of its block and no one else has moved the cursor.
    #[inline(always)]
    pub(crate) fn peek<'a>(&self, bookmark: &Bookmark<'a>) -> Option<(u32, &'a Slot)> {
        let Bookmark { word, slots } = *bookmark;
        let is_current = slots.len() > 1 && self.0.load(Ordering::Relaxed) == word;
        is_current.then(|| (word as u32 & END, &slots[0]))
    }

    /// Moves past the slot that `peek` gave.
    #[inline(always)]
    pub(crate) fn pass(&self, bookmark: &mut Bookmark<'_>) {
        bookmark.word += 1;
        bookmark.slots = &bookmark.slots[1..];
        self.0.store(bookmark.word, Ordering::Release);
    }
}

/// A value of the cursor, and the slots from there to the end of the block.
pub(crate) struct Bookmark<'a> {
    word: u64,
    pub(crate) slots: &'a [Slot],
}

pub(crate) struct Stretch<'a> {
    /// The index of the first slot.
    pub(crate) start: u32,
    /// The slots to visit, and then the rest of their block.
    pub(crate) slots: &'a [Slot],
    pub(crate) ends_pass: bool,
}
