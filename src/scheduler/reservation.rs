//! Registration in two steps.

use std::fmt;

use super::table::Reserved;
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
    #[inline]
    pub(crate) fn new(handle: &Handle, options: ProcessorOptions) -> Result<Self, Error> {
        let (reserved, id) = handle.shared().reserve(options)?;
        Ok(Self {
            handle: handle.clone(),
            id,
            reserved: Some(reserved),
        })
    }

    /// The ID that the processor will have.
    #[inline]
    pub fn id(&self) -> ProcessorId {
        self.id
    }

    /// Hands the processor to the scheduler.
    ///
    /// # Errors
    ///
    /// [`Error::ShuttingDown`], or [`Error::TooManyProcessors`] for a 1,025th type. The processor is then dropped without a run.
    pub fn start(mut self, processor: impl Processor) -> Result<ProcessorId, Error> {
        if let Some(reserved) = self.reserved.take() {
            self.handle.shared().start(reserved, processor)?;
        }
        Ok(self.id)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(reserved) = self.reserved.take() {
            self.handle.shared().abandon(reserved);
        }
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reservation").field(&self.id).finish()
    }
}
