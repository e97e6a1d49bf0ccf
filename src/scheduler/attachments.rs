//! What only some processors have, kept out of their slots, each under a lock of its own.

use std::sync::Arc;

use super::mailbox::Gauges;
use super::raw::OnceBox;
use super::request::RequestQueue;
use super::table::{Column, Table};
use super::{Error, Group, ProcessorId};
use crate::sync::{Mutex, MutexGuard, sized};

const ATTACHMENTS_PER_PAGE: usize = sized(32, 1) as usize;

#[derive(Default)]
pub(crate) struct Attachment {
    /// That of the occupant whose it is. Zero, which is no generation, for none.
    generation: u32,
    pub(crate) name: Option<Arc<str>>,
    /// Keeps the group from ending.
    pub(crate) group: Option<Group>,
    pub(crate) mailboxes: Option<Box<Gauges>>,
    pub(crate) requests: RequestQueue,
    pub(crate) has_jobs: bool,
    /// It has had priority at some time, and so has a place in the lane.
    pub(crate) has_priority_place: bool,
}

type Page = [Mutex<Attachment>; ATTACHMENTS_PER_PAGE];

/// Locks nest in one order: a worker's tap, an attachment, then anything else.
pub(crate) struct Attachments(Column<OnceBox<Page>, { sized(128, 4) as usize }>);

impl Attachments {
    pub(crate) fn new(table: &Table) -> Self {
        Self(Column::new(
            table.index_limit().div_ceil(ATTACHMENTS_PER_PAGE),
        ))
    }

    /// Locks an attachment to add to it, unless the processor has stopped. Its retirement takes the
    /// lock after the stop, and so clears away whatever is added.
    #[inline]
    pub(crate) fn edit(
        &self,
        table: &Table,
        id: ProcessorId,
    ) -> Result<MutexGuard<'_, Attachment>, Error> {
        let index = table.slot_of(id)?.index() as usize;
        let page = self.0.touch(index / ATTACHMENTS_PER_PAGE);
        let page = page.get_or_init(|| Box::new(std::array::from_fn(|_| Mutex::default())));
        let mut attachment = page[index % ATTACHMENTS_PER_PAGE].lock();
        if attachment.generation == id.generation {
            table.check(id)?;
        } else {
            table.attach_and_publish(id)?;
            attachment.generation = id.generation;
        }
        Ok(attachment)
    }

    /// Locks the attachment of one of this scheduler's processors, if it has one.
    #[inline]
    pub(crate) fn get(&self, id: ProcessorId) -> Option<MutexGuard<'_, Attachment>> {
        let index = id.index as usize;
        let page = self.0.get(index / ATTACHMENTS_PER_PAGE)?.get()?;
        let attachment = page[index % ATTACHMENTS_PER_PAGE].lock();
        (attachment.generation == id.generation).then_some(attachment)
    }

    pub(crate) fn name(&self, id: ProcessorId) -> Option<Arc<str>> {
        self.get(id)?.name.clone()
    }
}
