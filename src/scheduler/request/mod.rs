//! Closures that run on a processor's state. A request and its reply are one allocation.

mod queue;
pub(crate) mod reply;

use std::any::Any;
use std::marker::PhantomData;

use self::reply::Errand;
use super::shared::Shared;
use super::table::{Access, Post};
use super::worker::WorkerEnv;
use super::{Context, Error, Processor, ProcessorId};
use crate::sync::Arc;

pub(crate) use self::queue::RequestQueue;
pub use self::reply::Reply;

pub(crate) trait Request: Send + Sync {
    fn run(self: Arc<Self>, processor: Option<&mut dyn Any>, cx: &mut Context<'_>);
    fn refuse(self: Arc<Self>, error: Error);
}

/// A closure for a processor of type `P`.
struct For<P, F>(F, PhantomData<fn(P)>);

impl<P, R, F> Request for Errand<R, For<P, F>>
where
    P: Processor,
    R: Send,
    F: FnOnce(&mut P, &mut Context<'_>) -> R + Send,
{
    fn run(self: Arc<Self>, processor: Option<&mut dyn Any>, cx: &mut Context<'_>) {
        let result = self.perform(|For(closure, _)| {
            let processor = processor.and_then(<dyn Any>::downcast_mut);
            Ok(closure(processor.ok_or(Error::WrongType)?, cx))
        });
        // The requester's waker is not the processor's doing, and must not retire it.
        (cx.handle().shared()).on_behalf_of(cx.id(), move || self.answer(result));
    }

    fn refuse(self: Arc<Self>, error: Error) {
        self.decline(error);
    }
}

pub(crate) fn send<P: Processor, R: Send + 'static>(
    shared: &Shared,
    id: ProcessorId,
    closure: impl FnOnce(&mut P, &mut Context<'_>) -> R + Send + 'static,
) -> Result<Reply<R>, Error> {
    let ready = &shared.ready;
    // Made first, so that a refused closure is dropped outside the lock.
    let (request, reply) = Errand::new(For(closure, PhantomData), ready.clock.is_virtual());
    let mut attachment = shared.attachments.edit(&ready.table, id)?;
    if attachment.requests.len() >= shared.config.max_requests {
        return Err(Error::TooManyRequests);
    }
    // Under the lock, so that the turn that sees the post finds the request.
    let claimed = ready.claim(id, Post::REQUESTS)?;
    attachment.requests.push(request);
    drop(attachment);
    if let Some(claimed) = claimed {
        claimed.enqueue();
    }
    Ok(reply)
}

/// Runs waiting requests within a budget of their own, or all of them before the last run.
pub(crate) fn serve(
    env: &WorkerEnv<'_>,
    access: &mut Access<'_>,
    cx: &mut Context<'_>,
    is_last: bool,
) {
    let id = cx.id();
    let next = || {
        let requests = &mut env.shared.attachments.get(id)?.requests;
        Some((requests.pop()?, requests.len() > 0))
    };
    while let Some((request, has_more)) = next() {
        env.status.requests.add(1);
        request.run(access.processor(), cx);
        cx.charge(1);
        if !has_more {
            break;
        }
        if !is_last && !cx.has_budget() {
            // Merges, as this worker holds the turn. If refused, the last run is next.
            let _ = env.shared.ready.claim(id, Post::REQUESTS);
            break;
        }
    }
    cx.renew_budget();
}
