use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;

use crate::rangefeed::{CatchUpPermit, Error, Event, PermitRequest, Subscription};

type Register = Box<dyn FnOnce(CatchUpPermit) -> Result<Subscription, Error> + Send>;

/// A stream that registers once it has a catch-up permit, so that nobody blocks for one.
pub(super) enum Opening {
    Queued(PermitRequest, Register),
    Registered(Subscription),
    Refused,
}

impl Opening {
    pub(super) fn new(permit: PermitRequest, register: Register) -> Self {
        Self::Queued(permit, register)
    }
}

impl Stream for Opening {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Self::Queued(request, _) = &mut *self {
            let permit = ready!(Pin::new(request).poll(cx));
            if let Self::Queued(_, register) = mem::replace(&mut *self, Self::Refused) {
                *self = Self::Registered(register(permit)?);
            }
        }
        match &mut *self {
            Self::Registered(subscription) => Pin::new(subscription).poll_next(cx),
            _ => Poll::Ready(None),
        }
    }
}
