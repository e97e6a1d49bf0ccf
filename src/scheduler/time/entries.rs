//! The storage of one shard's timers: a slab whose entries are linked into rings, one for a place
//! in the wheel and one for the owner. Each operation takes constant time.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::scheduler::clock::Nanos;
use crate::scheduler::table::{BLOCK_STRIDE, Column, Table};
use crate::scheduler::{Events, ProcessorId};

/// Ends the free list, and stands for an owner with no timers. The first list's anchor is here.
const NONE: u32 = 0;
const FIRST_CAPACITY: usize = 64;
/// An empty slab keeps room for this many entries.
const KEPT_CAPACITY: usize = 4096;

/// Names one timer of a shard, for good.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    place: u32,
    serial: u64,
}

pub(super) struct Fired {
    /// The deadline, and then the order of setting.
    pub(super) order: (Nanos, u64),
    pub(super) index: u32,
    pub(super) generation: u32,
    pub(super) events: Events,
}

/// By slot index, the place of the oldest timer. Each is used under the lock of the slot's shard.
pub(super) struct OwnerHeads(Column<AtomicU32, { BLOCK_STRIDE as usize }>);

impl OwnerHeads {
    pub(super) fn new(table: &Table) -> Self {
        Self(Column::new(table.index_limit()))
    }

    #[inline]
    fn get(&self, index: u32) -> u32 {
        let head = self.0.get(index as usize);
        head.map_or(NONE, |head| head.load(Ordering::Relaxed))
    }

    #[inline]
    fn set(&self, index: u32, place: u32) {
        self.0.touch(index as usize).store(place, Ordering::Relaxed);
    }
}

/// The two rings that an entry is in.
#[derive(Clone, Copy)]
enum Ring {
    List,
    Owner,
}

#[derive(Clone, Copy, Default)]
struct Links {
    previous: u32,
    next: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    /// For a list's anchor: no later than any of its entries' times were when they joined it.
    pub(super) due: Nanos,
    /// Zero for an anchor or a free entry.
    serial: u64,
    pub(super) index: u32,
    pub(super) generation: u32,
    events: Events,
    links: [Links; 2],
}

/// The first `LISTS` entries are anchors, each of a list that is named by its place.
#[derive(Default)]
pub(super) struct Entries<const LISTS: usize> {
    slab: Vec<Entry>,
    free: u32,
    len: usize,
    serials: u64,
}

impl<const LISTS: usize> std::ops::Index<u32> for Entries<LISTS> {
    type Output = Entry;

    #[inline]
    fn index(&self, place: u32) -> &Entry {
        &self.slab[place as usize]
    }
}

impl<const LISTS: usize> std::ops::IndexMut<u32> for Entries<LISTS> {
    #[inline]
    fn index_mut(&mut self, place: u32) -> &mut Entry {
        &mut self.slab[place as usize]
    }
}

impl<const LISTS: usize> Entries<LISTS> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The timer's place, if it is pending.
    #[inline]
    pub(super) fn find(&self, key: Key) -> Option<u32> {
        let entry = self.slab.get(key.place as usize)?;
        (entry.serial == key.serial).then_some(key.place)
    }

    #[inline]
    fn links(&mut self, ring: Ring, place: u32) -> &mut Links {
        &mut self[place].links[ring as usize]
    }

    #[inline]
    fn join(&mut self, ring: Ring, previous: u32, next: u32) {
        self.links(ring, previous).next = next;
        self.links(ring, next).previous = previous;
    }

    #[inline]
    fn link_before(&mut self, ring: Ring, next: u32, place: u32) {
        let previous = self.links(ring, next).previous;
        self.join(ring, previous, place);
        self.join(ring, place, next);
    }

    /// Returns the entry that followed.
    #[inline]
    fn unlink(&mut self, ring: Ring, place: u32) -> u32 {
        let Links { previous, next } = *self.links(ring, place);
        self.join(ring, previous, next);
        next
    }

    #[inline]
    pub(super) fn first(&self, list: u32) -> Option<u32> {
        let first = self.slab.get(list as usize)?.links[Ring::List as usize].next;
        (first != list).then_some(first)
    }

    /// Takes an entry out of the list that it is in, if any, and appends it to this one.
    #[inline]
    pub(super) fn move_to(&mut self, list: u32, place: u32) {
        self.unlink(Ring::List, place);
        self.link_before(Ring::List, list, place);
    }

    /// Moves all of one list to the end of another.
    pub(super) fn splice(&mut self, from: u32, to: u32) {
        if let Some(first) = self.first(from) {
            let [last, end] = [from, to].map(|list| self.links(Ring::List, list).previous);
            self.join(Ring::List, end, first);
            self.join(Ring::List, last, to);
            self.join(Ring::List, from, from);
        }
    }

    /// Adds an entry that is in no list yet, and returns its key and its place.
    #[inline]
    pub(super) fn insert(
        &mut self,
        owners: &OwnerHeads,
        owner: ProcessorId,
        events: Events,
        due: Nanos,
    ) -> (Key, u32) {
        if self.free == NONE {
            self.grow();
        }
        let (place, serial) = (self.free, self.serials + 1);
        self.free = self.links(Ring::List, place).next;
        (self.serials, self.len) = (serial, self.len + 1);
        self[place] = Entry {
            due,
            serial,
            index: owner.index,
            generation: owner.generation,
            events,
            ..Self::alone(place)
        };
        match owners.get(owner.index) {
            NONE => owners.set(owner.index, place),
            oldest => self.link_before(Ring::Owner, oldest, place),
        }
        (Key { place, serial }, place)
    }

    fn alone(place: u32) -> Entry {
        let (previous, next) = (place, place);
        Entry {
            links: [Links { previous, next }; 2],
            ..Entry::default()
        }
    }

    fn grow(&mut self) {
        if self.slab.is_empty() {
            self.slab.reserve_exact(LISTS + FIRST_CAPACITY);
            self.slab.extend((0..LISTS as u32).map(Self::alone));
        }
        self.free = self.slab.len() as u32;
        self.slab.push(Entry::default());
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, owners: &OwnerHeads, place: u32) -> Fired {
        let entry = &self[place];
        let fired = Fired {
            order: (entry.due, entry.serial),
            index: entry.index,
            generation: entry.generation,
            events: entry.events,
        };
        self.unlink(Ring::List, place);
        let next = self.unlink(Ring::Owner, place);
        if owners.get(fired.index) == place {
            owners.set(fired.index, if next == place { NONE } else { next });
        }
        self[place].serial = 0;
        self.links(Ring::List, place).next = std::mem::replace(&mut self.free, place);
        self.len -= 1;
        if self.len == 0 && self.slab.capacity() > KEPT_CAPACITY {
            (self.slab, self.free) = (Vec::new(), NONE);
        }
        fired
    }

    /// The oldest timer of this owner or of an earlier occupant of its slot.
    pub(super) fn oldest_of(&self, owners: &OwnerHeads, owner: ProcessorId) -> Option<u32> {
        let place = owners.get(owner.index);
        (place != NONE && self[place].generation <= owner.generation).then_some(place)
    }
}
