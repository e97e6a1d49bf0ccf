//! Registration in two steps.

use std::fmt;

use super::ready::Reserved;
use super::{Error, Handle, Processor, ProcessorId, ProcessorOptions};

/// An ID whose processor is still to be built, for one that needs its own ID or mailbox.
///
/// Whatever is posted to the ID waits for [`start`](Self::start). Dropping the reservation
/// discards it and frees the ID. A reservation does not hold up a shutdown.
#[must_use = "the ID is freed when the reservation is dropped"]
pub struct Reservation {
    handle: Handle,
    id: ProcessorId,
    /// `None` once started.
    reserved: Option<Reserved>,
}

impl Reservation {
    pub(crate) fn new(handle: &Handle, options: ProcessorOptions) -> Result<Self, Error> {
        let shared = handle.shared();
        let reserved = shared.ready.reserve(options.shard, options.priority)?;
        let id = reserved.id();
        let reservation = Self {
            handle: handle.clone(),
            id,
            reserved: Some(reserved),
        };
        // These fail only if all processors have just been stopped, when they no longer matter.
        if let Some(name) = options.name {
            let _ = shared.set_name(id, name);
        }
        if options.ticks {
            let _ = shared.set_ticks(id, true);
        }
        Ok(reservation)
    }

    /// The ID that the processor will have.
    pub fn id(&self) -> ProcessorId {
        self.id
    }

    /// Hands the processor to the scheduler.
    ///
    /// # Errors
    ///
    /// [`Error::ShuttingDown`], or [`Error::TooManyProcessors`] for a 1,025th type. The processor is then dropped without a run.
    pub fn start(mut self, processor: impl Processor) -> Result<ProcessorId, Error> {
        let ready = &self.handle.shared().ready;
        let kind = ready.admit()?;
        if let Some(turn) = self
            .reserved
            .take()
            .and_then(|reserved| ready.resume(reserved))
        {
            ready.start(turn, processor, kind);
        }
        Ok(self.id)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let shared = self.handle.shared();
        if let Some(turn) = self
            .reserved
            .take()
            .and_then(|reserved| shared.ready.resume(reserved))
        {
            shared.retire(turn, self.id);
        }
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reservation").field(&self.id).finish()
    }
}
