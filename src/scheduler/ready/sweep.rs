//! Walking a shard's slots to start the runs that a broadcast asks for.

use super::Ready;
use super::broadcast::Broadcasts;
use super::post::is_sampled;
use super::seat::{BATCH, Seat};
use super::slot::{Claim, Slot, Turn};
use super::state::Post;
use super::table::{END, INDEX_BITS, Table};
use crate::sync::{AtomicU64, Ordering};

/// How far the sweep of one shard has come: an epoch and a slot index in one word.
///
/// The value `(e, i)` says that each slot before `i` has been looked at after broadcast `e`, or is
/// about to be by a worker that runs nothing first. That stays true whoever stores it and when,
/// and a second look is harmless, so workers share the word with plain stores. A pass always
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

    /// Moves on by up to `limit` slots, which the caller must deal with at once.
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
    /// The slots to deal with, and then the rest of their block.
    pub(crate) slots: &'a [Slot],
    pub(crate) ends_pass: bool,
}

/// What a sweep found at one slot.
pub(crate) enum Swept<'a> {
    Claimed(Turn<'a>),
    /// An ordinary processor is queued or running, and has been told to look again.
    Reminded,
    /// No ordinary processor there is waiting for the broadcast.
    Skipped,
}

impl Ready {
    #[inline]
    fn claim_swept<'a>(&self, index: u32, slot: &'a Slot) -> Swept<'a> {
        let epoch = self.broadcasts.epoch();
        if slot.seen_epoch() >= epoch {
            return Swept::Skipped;
        }
        let generation = slot.snapshot().generation();
        let mut turn = match slot.claim_idle(index, generation) {
            Some(turn) => turn,
            None => match slot.post(index, generation, Post::RECHECK) {
                Claim::Won { turn, .. } => turn,
                Claim::Merged if slot.has_processor() && !slot.snapshot().is_priority() => {
                    return Swept::Reminded;
                }
                Claim::Merged | Claim::Refused => return Swept::Skipped,
            },
        };
        if is_sampled(epoch.wrapping_add(u64::from(index))) {
            turn.set_stamp(self.broadcast_stamp.load(Ordering::Relaxed));
        }
        Swept::Claimed(turn)
    }
}

impl<'a> Seat<'a> {
    /// Claims the next slot of this shard's sweep. Also says whether that ended a pass.
    pub(crate) fn sweep(&self) -> (Swept<'a>, bool) {
        let ready = self.ready;
        let stretch = self
            .shard
            .sweep
            .advance(&ready.broadcasts, &ready.table, self.index, 1);
        let swept = stretch
            .slots
            .first()
            .map(|slot| ready.claim_swept(stretch.start, slot));
        (swept.unwrap_or(Swept::Skipped), stretch.ends_pass)
    }

    /// Queues the next stretch of `victim`'s sweep here, and returns how many processors that was.
    pub(crate) fn steal_from_sweep(&self, victim: usize) -> usize {
        let ready = self.ready;
        let stretch = ready.shards[victim].sweep.advance(
            &ready.broadcasts,
            &ready.table,
            victim,
            BATCH as u32,
        );
        let mut moved = 0;
        for (index, slot) in (stretch.start..).zip(stretch.slots).take(BATCH) {
            if let Swept::Claimed(turn) = ready.claim_swept(index, slot) {
                self.push(turn, slot.snapshot().is_priority());
                moved += 1;
            }
        }
        moved
    }
}
