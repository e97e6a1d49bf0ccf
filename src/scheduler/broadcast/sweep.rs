//! Walking a shard's slots to start the runs that a broadcast asks for.
//!
//! A registration marks its slot occupied and then reads the epoch; a pass begins by reading the
//! epoch and then reads the marks. All four are `SeqCst`, so either the pass finds the slot, or the
//! registration finds that it is behind and reminds itself. No flag lies dormant.

use super::Epochs;
use crate::scheduler::table::{
    BlockRest, Claim, END, INDEX_BITS, Post, Runnable, SlotRef, Stretch, Table,
};
use crate::sync::{AtomicU64, Ordering};

/// How far the sweep of one shard has come: an epoch and a slot index in one word.
///
/// The value `(e, i)` says that each slot before `i` has been looked at after broadcast `e`, or is
/// about to be by a worker that runs nothing first. That stays true whoever stores it and when,
/// and a second look is harmless, so workers share the word with plain stores. A pass always
/// goes on to the end, so that a storm of broadcasts cannot starve the last slots.
pub(crate) struct Sweep {
    cursor: AtomicU64,
    shard: usize,
}

#[inline]
fn cursor(epoch: u64, index: u32) -> u64 {
    epoch << INDEX_BITS | u64::from(index)
}

/// A value of the cursor, and the slots from there to the end of the block.
pub(super) struct Bookmark<'a> {
    word: u64,
    pub(super) slots: BlockRest<'a>,
}

impl Sweep {
    pub(crate) fn new(shard: usize) -> Self {
        let cursor = AtomicU64::new(cursor(0, END));
        Self { cursor, shard }
    }

    #[inline]
    pub(crate) fn is_pending(&self, epoch: u64) -> bool {
        self.cursor.load(Ordering::Relaxed) != cursor(epoch, END)
    }

    /// Moves on by up to `width` slots, which the caller must deal with at once.
    pub(crate) fn advance<'a>(&self, epochs: &Epochs, table: &'a Table, width: u32) -> Stretch<'a> {
        // Acquire pairs with the Release below: whoever goes on with a pass has seen its epoch.
        let mut word = self.cursor.load(Ordering::Acquire);
        if word as u32 & END == END {
            let epoch = epochs.current();
            if word == cursor(epoch, END) {
                return Stretch::NONE;
            }
            word = cursor(epoch, table.first(self.shard));
        }
        let stretch = table.stretch(word as u32 & END, width);
        (self.cursor).store(cursor(word >> INDEX_BITS, stretch.next), Ordering::Release);
        stretch
    }

    /// Relaxed, as is `move_to`. A visitor fences between the two, which acquires the pass from
    /// whoever stored this value, and releases it to whoever goes on.
    pub(super) fn bookmark<'a>(&self, table: &'a Table) -> Bookmark<'a> {
        let word = self.cursor.load(Ordering::Relaxed);
        let slots = table.block_rest(word as u32 & END);
        Bookmark { word, slots }
    }

    /// The next slot and the bookmark after it, unless it is the last of its block or someone
    /// else has moved the cursor.
    #[inline(always)]
    pub(super) fn peek<'a>(&self, at: &Bookmark<'a>) -> Option<(SlotRef<'a>, Bookmark<'a>)> {
        let ((slot, slots), word) = (at.slots.split_first()?, at.word + 1);
        (self.cursor.load(Ordering::Relaxed) == at.word).then_some((slot, Bookmark { word, slots }))
    }

    /// Moves past the slot that `peek` gave.
    #[inline(always)]
    pub(super) fn move_to(&self, bookmark: &Bookmark<'_>) {
        self.cursor.store(bookmark.word, Ordering::Relaxed);
    }
}

/// What a sweep found at one slot.
#[must_use]
pub(crate) enum Swept<'a> {
    Claimed(Runnable<'a>),
    /// An ordinary processor is queued or running, and has been told to look again.
    Reminded,
    /// No ordinary processor there is waiting for the broadcast.
    Skipped,
}

impl<'a> Swept<'a> {
    #[inline]
    pub(crate) fn claim(slot: SlotRef<'a>, epoch: u64) -> Self {
        if slot.seen_epoch() >= epoch {
            return Self::Skipped;
        }
        let generation = slot.snapshot().generation();
        if let Some(runnable) = slot.claim_idle(generation) {
            return Self::Claimed(runnable);
        }
        match slot.post(generation, Post::RECHECK) {
            Claim::Won { runnable, .. } => Self::Claimed(runnable),
            Claim::Merged if slot.has_processor() && !slot.snapshot().is_priority() => {
                Self::Reminded
            }
            Claim::Merged | Claim::Refused => Self::Skipped,
        }
    }
}
