//! A hierarchical timing wheel whose timers keep their exact deadlines.
//!
//! Time is cut into grains. A timer is filed by the highest six-bit digit in which its grain differs
//! from the present one. When the present reaches a bucket, each timer in it fires or is filed again,
//! more finely. So putting a timer off only writes its new deadline: the old bucket comes first.

use super::entries::{Entries, Fired, Key, OwnerHeads};
use crate::scheduler::bits::ones;
use crate::scheduler::clock::Nanos;
use crate::scheduler::{Events, ProcessorId};

/// A grain is 66 µs.
const GRAIN_BITS: u32 = 16;
const DIGIT_BITS: u32 = 6;
const BUCKETS_PER_LEVEL: u32 = 1 << DIGIT_BITS;
const LEVELS: u32 = (Nanos::BITS - GRAIN_BITS) / DIGIT_BITS;
/// The list of the timers whose buckets have just been reached.
const REACHED: u32 = LEVELS * BUCKETS_PER_LEVEL;
/// The list of those that earlier rounds had no time for. A new timer never waits behind it.
const BACKLOG: u32 = REACHED + 1;

#[derive(Default)]
pub(super) struct Wheel {
    entries: Entries<{ BACKLOG as usize + 1 }>,
    /// For each level, the buckets that have been filled since they were last reached.
    filled: [u64; LEVELS as usize],
    /// The present, as of the last `expire`.
    grain: u64,
}

impl Wheel {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    fn file(&mut self, place: u32) {
        let due = self.entries[place].due;
        let grain = (due >> GRAIN_BITS).max(self.grain);
        let level = (grain ^ self.grain | 1).ilog2() / DIGIT_BITS;
        let digit = (grain >> (level * DIGIT_BITS)) as u32 % BUCKETS_PER_LEVEL;
        let bucket = level * BUCKETS_PER_LEVEL + digit;
        let is_empty = self.entries.first(bucket).is_none();
        let earliest = &mut self.entries[bucket].due;
        *earliest = if is_empty { due } else { due.min(*earliest) };
        self.filled[level as usize] |= 1 << digit;
        self.entries.move_to(bucket, place);
    }

    #[inline]
    pub(super) fn insert(
        &mut self,
        owners: &OwnerHeads,
        owner: ProcessorId,
        events: Events,
        due: Nanos,
    ) -> Key {
        let (key, place) = self.entries.insert(owners, owner, events, due);
        self.file(place);
        key
    }

    /// False if it was not pending.
    #[inline]
    pub(super) fn remove(&mut self, owners: &OwnerHeads, key: Key) -> bool {
        let place = self.entries.find(key);
        place
            .map(|place| self.entries.remove(owners, place))
            .is_some()
    }

    /// Removes up to `limit` of a processor's timers, and says whether none is left.
    pub(super) fn remove_owned(
        &mut self,
        owners: &OwnerHeads,
        id: ProcessorId,
        limit: usize,
    ) -> bool {
        (0..limit).any(|_| {
            let oldest = self.entries.oldest_of(owners, id);
            oldest
                .map(|place| self.entries.remove(owners, place))
                .is_none()
        })
    }

    /// The index and generation of a pending timer's owner.
    #[inline]
    pub(super) fn owner(&self, key: Key) -> Option<(u32, u32)> {
        let entry = &self.entries[self.entries.find(key)?];
        Some((entry.index, entry.generation))
    }

    #[inline]
    pub(super) fn set_due(&mut self, key: Key, due: Nanos) {
        if let Some(place) = self.entries.find(key)
            && due < std::mem::replace(&mut self.entries[place].due, due)
        {
            self.file(place);
        }
    }

    /// No later than the first deadline.
    pub(super) fn next_due(&self) -> Nanos {
        if self.entries.first(BACKLOG).is_some() {
            return 0;
        }
        let filled = (0..LEVELS).flat_map(|level| {
            ones(self.filled[level as usize]).map(move |digit| level * BUCKETS_PER_LEVEL + digit)
        });
        let mut occupied = filled.filter(|&bucket| self.entries.first(bucket).is_some());
        occupied
            .next()
            .map_or(Nanos::MAX, |bucket| self.entries[bucket].due)
    }

    /// Moves the present to `now`, and looks at up to `limit` timers whose buckets it has reached.
    pub(super) fn expire(
        &mut self,
        owners: &OwnerHeads,
        now: Nanos,
        limit: usize,
        fired: &mut Vec<Fired>,
    ) {
        let grain = (now >> GRAIN_BITS).max(self.grain);
        for level in 0..LEVELS {
            let shift = level * DIGIT_BITS;
            let level_start = self.grain >> shift & !u64::from(BUCKETS_PER_LEVEL - 1);
            let is_reached = |&digit: &u32| level_start + u64::from(digit) <= grain >> shift;
            for digit in ones(self.filled[level as usize]).take_while(is_reached) {
                self.filled[level as usize] &= !(1 << digit);
                self.entries
                    .splice(level * BUCKETS_PER_LEVEL + digit, REACHED);
            }
        }
        self.grain = grain;
        for list in [REACHED, BACKLOG] {
            for _ in 0..limit / 2 {
                match self.entries.first(list) {
                    Some(place) if self.entries[place].due > now => self.file(place),
                    Some(place) => fired.push(self.entries.remove(owners, place)),
                    None => break,
                }
            }
            self.entries.splice(REACHED, BACKLOG);
        }
    }
}
