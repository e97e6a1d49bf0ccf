//! Closures that run on a processor's state.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::atomic::Ordering;

use super::reply::{Promise, Reply, promise};
use crate::scheduler::ready::{Post, Turn};
use crate::scheduler::shared::Shared;
use crate::scheduler::{Context, Error, Processor, ProcessorId};

pub(super) trait Request: Send {
    fn run(self: Box<Self>, processor: Option<&mut dyn Any>, cx: &mut Context<'_>);
    fn refuse(self: Box<Self>, error: Error);
}

struct Typed<P, R, F> {
    promise: Promise<R>,
    closure: F,
    processor: PhantomData<fn(P)>,
}

impl<P, R, F> Request for Typed<P, R, F>
where
    P: Processor,
    R: Send,
    F: FnOnce(&mut P, &mut Context<'_>) -> R + Send,
{
    fn run(mut self: Box<Self>, processor: Option<&mut dyn Any>, cx: &mut Context<'_>) {
        let result = match processor.and_then(<dyn Any>::downcast_mut) {
            Some(processor) => Ok((self.closure)(processor, cx)),
            None => Err(Error::WrongType),
        };
        // The requester's waker is not the processor's doing, and must not retire it.
        cx.handle()
            .shared()
            .on_behalf_of(cx.id(), || self.promise.send(result));
    }

    fn refuse(mut self: Box<Self>, error: Error) {
        self.promise.send(Err(error));
    }
}

impl Shared {
    pub(crate) fn request<P: Processor, R: Send + 'static>(
        &self,
        id: ProcessorId,
        closure: impl FnOnce(&mut P, &mut Context<'_>) -> R + Send + 'static,
    ) -> Result<Reply<R>, Error> {
        let (promise, reply) = promise(self.ready.clock.is_virtual());
        // Held out here, so that a refused closure is dropped outside the lock.
        let mut request: Option<Box<dyn Request>> = Some(Box::new(Typed {
            promise,
            closure,
            processor: PhantomData,
        }));
        let claimed = self.attach(id, |attachment| {
            if attachment.requests.len() >= self.config.max_requests {
                return Err(Error::TooManyRequests);
            }
            // Under the lock, so that the turn that sees the post finds the request.
            let claimed = self.ready.claim(id, Post::REQUESTS)?;
            attachment.requests.extend(request.take());
            Ok(claimed)
        })?;
        if let Some((turn, priority)) = claimed {
            self.ready.enqueue_and_wake(turn, priority);
        }
        Ok(reply)
    }

    /// Runs waiting requests within a budget of their own, or all of them before the last run.
    #[cold]
    pub(crate) fn serve_requests(&self, turn: &mut Turn<'_>, cx: &mut Context<'_>, is_last: bool) {
        let id = cx.id();
        while let Some((request, has_more)) = self.next_request(id) {
            self.counters.requests.fetch_add(1, Ordering::Relaxed);
            request.run(turn.processor(&self.ready.kinds), cx);
            cx.charge(1);
            if !has_more {
                break;
            }
            if !is_last && !cx.has_budget() {
                // Merges, as this worker holds the turn. If refused, the last run is next.
                let _ = self.ready.claim(id, Post::REQUESTS);
                break;
            }
        }
        cx.renew_budget();
    }

    fn next_request(&self, id: ProcessorId) -> Option<(Box<dyn Request>, bool)> {
        let mut stripe = self.attachments.lock(id);
        let requests = &mut stripe.get_mut(&id)?.requests;
        let request = requests.pop_front()?;
        if requests.is_empty() {
            requests.shrink_to_fit();
        }
        Some((request, !requests.is_empty()))
    }
}
