//! Who occupies the slots: registration, retirement and the start of shutdown.

#![allow(unsafe_code)]

use super::kinds::{Kind, KindNumbers};
use super::slot::{Slot, Turn};
use super::state::Post;
use super::table::Unused;
use super::{Ready, Shard};
use crate::scheduler::{Error, Events, Processor, ProcessorId};
use crate::sync::Ordering;

/// **The access rule.** An index is in a `vacant` list only between its `vacate` and its next `occupy`.
pub(crate) struct Registry {
    unused: Unused,
    kinds: KindNumbers,
    /// For each shard.
    vacant: Vec<Vec<u32>>,
    next_shard: usize,
    limit: usize,
    /// Slots that are reserved or have a processor.
    occupied: usize,
    priority: usize,
}

impl Registry {
    pub(crate) fn new(unused: Unused, shards: usize, limit: usize) -> Self {
        Self {
            unused,
            kinds: KindNumbers::new(),
            vacant: vec![Vec::new(); shards],
            next_shard: 0,
            limit,
            occupied: 0,
            priority: 0,
        }
    }
}

/// The turn of a slot that has no processor yet, in a form that borrows nothing.
#[derive(Debug)]
pub(crate) struct Reserved(ProcessorId);

impl Reserved {
    pub(crate) fn id(&self) -> ProcessorId {
        self.0
    }
}

impl Ready {
    pub(crate) fn reserve(&self, shard: Option<usize>, priority: bool) -> Result<Reserved, Error> {
        let mut registry = self.registry.lock();
        if self.is_closed() {
            return Err(Error::ShuttingDown);
        }
        if registry.occupied >= registry.limit {
            return Err(Error::TooManyProcessors);
        }
        let count = self.shards.len();
        let preferred = shard.unwrap_or_else(|| {
            let shard = registry.next_shard;
            registry.next_shard = (shard + 1) % count;
            shard
        });
        let (index, slot) = (0..count)
            .find_map(|offset| {
                self.vacant_slot(&mut registry, (preferred % count + offset) % count)
            })
            .ok_or(Error::TooManyProcessors)?;
        registry.occupied += 1;
        if priority {
            registry.priority += 1;
            self.uses_priority.store(true, Ordering::Relaxed);
            self.priority.reserve(registry.priority);
        }
        // SAFETY: the access rule; the slot is new or off a `vacant` list, under the lock.
        let turn = unsafe { slot.occupy(index, priority, self.broadcasts.epoch()) };
        drop(registry);
        let id = self.id(turn.into_index(), slot.snapshot().generation());
        if priority {
            self.broadcasts.add_priority(id);
        }
        Ok(Reserved(id))
    }

    fn vacant_slot(&self, registry: &mut Registry, shard: usize) -> Option<(u32, &Slot)> {
        let index = match registry.vacant[shard].pop() {
            Some(index) => index,
            None => {
                let index = self.table.extend(&mut registry.unused, shard)?;
                let Shard { slots, inbox, .. } = &self.shards[shard];
                inbox.reserve(slots.fetch_add(1, Ordering::Relaxed) + 1);
                index
            }
        };
        Some((index, self.table.slot(index)?))
    }

    pub(crate) fn resume(&self, reserved: Reserved) -> Option<Turn<'_>> {
        let slot = self.slot_of(reserved.0).ok()?;
        // SAFETY: `reserve` made this `Reserved` from the turn, and it is consumed here.
        Some(unsafe { slot.resume(reserved.0.index) })
    }

    /// Counts in a processor that is about to start, so that shutdown waits for it.
    pub(crate) fn admit<P: Processor>(&self) -> Result<Kind<P>, Error> {
        let mut registry = self.registry.lock();
        if self.is_closed() {
            return Err(Error::ShuttingDown);
        }
        let kind = self
            .kinds
            .of(&mut registry.kinds)
            .ok_or(Error::TooManyProcessors)?;
        self.live.store(self.live() + 1, Ordering::Relaxed);
        Ok(kind)
    }

    /// Starts an admitted processor, at once if something was posted to its reservation.
    pub(crate) fn start<P: Processor>(&self, mut turn: Turn<'_>, processor: P, kind: Kind<P>) {
        turn.install(processor, kind);
        let state = turn.slot().snapshot();
        if let Some(turn) = turn.finish(state) {
            self.enqueue_and_wake(turn, state.is_priority());
        }
    }

    /// Frees a slot. True if that completes a shutdown.
    pub(crate) fn release(&self, turn: Turn<'_>, was_admitted: bool) -> bool {
        let state = turn.slot().snapshot();
        if state.is_priority() {
            self.broadcasts
                .remove_priority(self.id(turn.index(), state.generation()));
        }
        let reusable = turn.vacate();
        let mut registry = self.registry.lock();
        if let Some(index) = reusable {
            registry.vacant[self.table.home(index)].push(index);
        }
        registry.occupied -= 1;
        registry.priority -= usize::from(state.is_priority());
        self.live
            .store(self.live() - usize::from(was_admitted), Ordering::Relaxed);
        was_admitted && self.live() == 0 && self.is_closed()
    }

    /// Refuses new processors and stops the rest. True if none is left already.
    pub(crate) fn close(&self) -> bool {
        let registry = self.registry.lock();
        self.closed.store(true, Ordering::Relaxed);
        // Counts as a processor, so that the shutdown cannot complete before every slot is closed.
        self.live.store(self.live() + 1, Ordering::Relaxed);
        drop(registry);
        // The slots, not the queues: a producer may hold a turn that it has yet to push.
        // See the `shutdown_with_a_post_in_flight` model.
        self.post_to_all(Events::STOPPED);
        let _registry = self.registry.lock();
        self.live.store(self.live() - 1, Ordering::Relaxed);
        self.live() == 0
    }

    pub(crate) fn post_to_all(&self, events: Events) {
        let ids = self
            .table
            .iter()
            .map(|(index, slot)| self.id(index, slot.snapshot().generation()));
        self.post_each(ids, Post::events(events));
    }

    pub(crate) fn live(&self) -> usize {
        self.live.load(Ordering::Relaxed)
    }

    /// The processors that have not been dropped.
    pub(crate) fn live_ids(&self) -> impl Iterator<Item = ProcessorId> {
        let live = self.table.iter().filter(|(_, slot)| slot.has_processor());
        live.map(|(index, slot)| self.id(index, slot.snapshot().generation()))
    }
}
