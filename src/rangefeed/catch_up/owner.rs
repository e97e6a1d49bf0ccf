use crate::{Context, Error, Events, Group, Handle, ProcessorId, ProcessorOptions};

/// An idle processor that owns a scan's jobs, because a job belongs to its owner's group.
pub(crate) struct Owner {
    scheduler: Handle,
    pub id: ProcessorId,
}

impl Owner {
    pub(crate) fn new(scheduler: &Handle, group: &Group) -> Result<Self, Error> {
        let options = ProcessorOptions::new().name("catch-up scan").group(group);
        let id = scheduler.register_with(options, |_, _: &mut Context<'_>| Events::empty())?;
        let scheduler = scheduler.clone();
        Ok(Self { scheduler, id })
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // An error means that it has stopped already.
        let _ = self.scheduler.stop(self.id);
    }
}
