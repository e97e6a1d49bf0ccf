//! What only some processors have, kept out of their slots: a name, waiting requests, and the
//! fact that ticks, timers or jobs may have to be cleared away when they stop.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::requests::Request;
use crate::scheduler::report::contain;
use crate::scheduler::shared::Shared;
use crate::scheduler::{Error, ProcessorId};
use crate::sync::{Mutex, MutexGuard, sized};

const STRIPES: u32 = sized(32, 1);

#[derive(Default)]
pub(super) struct Attachment {
    name: Option<Arc<str>>,
    pub(super) requests: VecDeque<Box<dyn Request>>,
}

type Stripe = BTreeMap<ProcessorId, Attachment>;

pub(crate) struct Attachments(Box<[CachePadded<Mutex<Stripe>>]>);

impl Attachments {
    pub(crate) fn new() -> Self {
        Self((0..STRIPES).map(|_| CachePadded::default()).collect())
    }

    pub(super) fn lock(&self, id: ProcessorId) -> MutexGuard<'_, Stripe> {
        self.0[id.index as usize % self.0.len()].lock()
    }

    pub(crate) fn remove(&self, id: ProcessorId) {
        self.lock(id).remove(&id);
    }

    pub(crate) fn name(&self, id: ProcessorId) -> Option<Arc<str>> {
        self.lock(id).get(&id)?.name.clone()
    }
}

impl Shared {
    /// Calls `change` under the attachment's lock, unless the processor has stopped. `detach` takes
    /// that lock after the stop, so it clears away whatever `change` adds.
    pub(super) fn attach<R>(
        &self,
        id: ProcessorId,
        change: impl FnOnce(&mut Attachment) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let mut stripe = self.attachments.lock(id);
        self.ready.check(id)?;
        change(stripe.entry(id).or_default())
    }

    pub(crate) fn set_name(&self, id: ProcessorId, name: Arc<str>) -> Result<(), Error> {
        self.attach(id, |attachment| {
            attachment.name = Some(name);
            Ok(())
        })
    }

    /// Clears away all that a stopped processor had but its name. False if it had nothing.
    pub(crate) fn detach(&self, id: ProcessorId) -> bool {
        let Some(requests) = self
            .attachments
            .lock(id)
            .get_mut(&id)
            .map(|attachment| take(&mut attachment.requests))
        else {
            return false;
        };
        self.schedule.forget(id);
        let refusal = self.ready.refusal();
        for request in requests {
            self.on_behalf_of(id, || request.refuse(refusal));
        }
        for job in self.jobs.remove_all(id) {
            self.on_behalf_of(id, || job.refuse(refusal));
        }
        true
    }

    /// Ends a shutdown by answering what still waits on reservations that never started.
    pub(crate) fn detach_all(&self) {
        for stripe in &self.attachments.0 {
            let ids: Vec<ProcessorId> = stripe.lock().keys().copied().collect();
            for id in ids {
                self.detach(id);
            }
        }
    }

    /// Runs user code that belongs to a processor but cannot harm its state.
    pub(super) fn on_behalf_of(&self, id: ProcessorId, user_code: impl FnOnce()) {
        if let Err(payload) = contain(user_code) {
            self.report_panic(id, payload);
        }
    }
}
