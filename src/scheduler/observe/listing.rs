//! A listing of the processors.

use std::collections::HashSet;
use std::sync::Arc;

use crate::scheduler::shared::Shared;
use crate::scheduler::table::SlotRef;
use crate::scheduler::{Group, ProcessorId};

/// One line of [`Handle::processors`](crate::Handle::processors).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProcessorInfo {
    /// The processor.
    pub id: ProcessorId,
    /// Its name, if it has one.
    pub name: Option<Arc<str>>,
    /// Its group, which lasts as long as this does.
    pub group: Group,
    /// Whether it is in the priority lane.
    pub priority: bool,
    /// What it is doing.
    pub state: ProcessorState,
    /// The messages in its mailboxes. A mailbox counts if the processor had a name or a group when it
    /// was built, so that others take no memory for this. `None` if none counts.
    pub mailbox_depth: Option<usize>,
}

/// What a processor is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProcessorState {
    /// It has a [`Reservation`](crate::Reservation), and has not started.
    Reserved,
    /// It has nothing to do.
    Idle,
    /// It waits for a worker.
    Ready,
    /// It is on a worker.
    Running,
    /// It has been stopped, and waits for its last run.
    Stopping,
}

pub(crate) fn list_processors(shared: &Shared) -> Vec<ProcessorInfo> {
    let (table, default_group) = (&shared.ready.table, Group::default_of(&shared.ready.groups));
    let running = shared.statuses.iter();
    let running: HashSet<_> = running.filter_map(|it| it.running(table)).collect();
    let describe = |slot: SlotRef<'_>| {
        let word = slot.snapshot();
        let id = table.id(slot.index(), word.generation());
        let has_missed_broadcast = slot.seen_epoch() < shared.ready.epochs.current();
        let state = match () {
            () if running.contains(&id) => ProcessorState::Running,
            () if word.is_stopped() => ProcessorState::Stopping,
            () if !slot.has_processor() => ProcessorState::Reserved,
            () if word.is_scheduled() || has_missed_broadcast => ProcessorState::Ready,
            () => ProcessorState::Idle,
        };
        let attached = shared.attachments.get(id);
        let attached = attached.map(|it| (it.name.clone(), it.group.clone(), it.mailboxes.clone()));
        let (name, group, mailboxes) = attached.unwrap_or_default();
        ProcessorInfo {
            id,
            name,
            group: group.unwrap_or_else(|| default_group.clone()),
            priority: word.is_priority(),
            state,
            mailbox_depth: mailboxes.map(|mailboxes| mailboxes.depth()),
        }
    };
    // A worker frees slots some at a time, and one that is stuck keeps those that it has emptied.
    let slots = table.occupied().filter(|slot| !slot.is_vacated());
    slots.map(describe).collect()
}
