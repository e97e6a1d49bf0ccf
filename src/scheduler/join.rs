//! Waiting until a processor has been dropped.
//!
//! The waiters are kept under the lock of the slot's free list. A retirement takes that lock anyway,
//! after the drop, so a waiter either finds the slot vacated or is found there.

use std::collections::BTreeMap;

use super::request::reply::Errand;
use super::{Error, Handle, ProcessorId, Reply};
use crate::sync::Arc;

type Joiner = Arc<Errand<(), ()>>;

/// Those who wait for one shard's processors.
pub(crate) type Joiners = BTreeMap<ProcessorId, Vec<Joiner>>;

impl Handle {
    /// A reply that comes once the processor has had its last run and been dropped, whether by a
    /// stop, a panic or a shutdown. It stops nothing, and is ready at once if the processor is gone.
    ///
    /// The processor's blocking jobs may still be running then, and it may count for a moment longer
    /// against [`max_processors`](crate::Builder::max_processors). For a
    /// [`Reservation`](crate::Reservation) that never starts, it comes when that is dropped.
    ///
    /// ```
    /// use turnwheel::{Context, Events, Scheduler};
    ///
    /// let scheduler = Scheduler::builder().build()?;
    /// let handle = scheduler.handle();
    /// let id = handle.register(|_: Events, _: &mut Context<'_>| Events::empty())?;
    /// handle.stop(id)?;
    /// handle.join(id)?.wait()?; // or `wait_timeout`, or `.await`
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ForeignId`], or [`Error::TooManyRequests`] if
    /// [`max_requests`](crate::Builder::max_requests) such replies are held for this processor.
    pub fn join(&self, id: ProcessorId) -> Result<Reply<()>, Error> {
        let shared = self.shared();
        let (ready, limit) = (&shared.ready, shared.config.max_requests);
        let (joiner, reply) = Errand::new((), ready.clock.is_virtual());
        // These hold wakers, which are user code, so they are dropped outside the lock.
        let mut abandoned = Vec::new();
        let has_room = shared.registry.if_occupied(&ready.table, id, |joiners| {
            let joiners = joiners.entry(id).or_default();
            if joiners.len() >= limit {
                abandoned.extend(joiners.extract_if(.., |it| Arc::strong_count(it) == 1));
            }
            let has_room = joiners.len() < limit;
            joiners.extend(has_room.then(|| Arc::clone(&joiner)));
            has_room
        })?;
        match has_room {
            Some(true) => {}
            Some(false) => return Err(Error::TooManyRequests),
            None => joiner.answer(Ok(())),
        }
        Ok(reply)
    }
}
