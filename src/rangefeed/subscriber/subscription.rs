use std::cell::Cell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, mem, slice};

use futures_core::{FusedStream, Stream};

use crate::kv::Span;
use crate::rangefeed::contain::Guard;
use crate::rangefeed::error::Error;
use crate::rangefeed::event::Event;
use crate::rangefeed::outbox::{Ending, Item, Listener, Outbox, Rest};
use crate::rangefeed::range::Range;
use crate::wait::{poll_for, poll_until_ready};

thread_local! {
    /// Lent to each `drain` on this thread, so that an idle subscription holds no buffer.
    static TAKEN: Cell<VecDeque<Item>> = const { Cell::new(VecDeque::new()) };
    /// Likewise for a subscription's hand.
    static SPARE: Cell<VecDeque<Item>> = const { Cell::new(VecDeque::new()) };
}

/// A subscriber's end of a registration. Dropping it cancels the registration.
///
/// It yields catch-up events, one checkpoint, live events, and then an [`Error`] as its terminal
/// status. What comes before the status never has a gap. Read it from a thread, or as a [`Stream`],
/// which ends after the status. [`SubscriptionSet`](super::SubscriptionSet) reads many at once.
///
/// ```
/// # use turnwheel::kv::*;
/// # use turnwheel::rangefeed::*;
/// # let scheduler = turnwheel::Scheduler::builder().workers(1).build()?;
/// # let hub = Hub::builder().build(&scheduler.handle(), SystemClock)?;
/// # let span = Span::new("a", "z")?;
/// # let mut feed = hub.range(span.clone(), Timestamp::ZERO).start(NoTransactions, NoTransactions)?;
/// let mut subscription = feed.register(Registration::new(span))?;
/// # feed.stop(Error::Split);
/// let mut resume_from = Timestamp::ZERO;
/// let status = loop {
///     match subscription.recv() {
///         Ok(Event::Checkpoint { timestamp, .. }) => resume_from = resume_from.max(timestamp),
///         Ok(change) => println!("{change:?}"),
///         Err(status) => break status,
///     }
/// };
/// assert_eq!(status.recovery(), Recovery::Recut);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Subscription {
    pub(crate) range: Arc<Range>,
    pub(crate) outbox: Arc<Outbox>,
    /// Some of a backlog, taken under one lock for a reader that goes event by event.
    hand: VecDeque<Item>,
    stream_has_ended: bool,
}

impl Subscription {
    pub(crate) fn new(range: Arc<Range>, outbox: Arc<Outbox>) -> Self {
        Self {
            range,
            outbox,
            hand: VecDeque::new(),
            stream_has_ended: false,
        }
    }

    /// The registration's span.
    pub fn span(&self) -> &Span {
        &self.outbox.span
    }

    /// The next event, if one is ready.
    ///
    /// # Errors
    ///
    /// The terminal status, on this and every later call.
    #[inline(always)]
    pub fn try_recv(&mut self) -> Result<Option<Event>, Error> {
        // A value is put together here, in the caller's code. To copy an event that has only just
        // been written costs more than the rest of the call.
        let (diff, items) = (self.outbox.diff, self.hand.len());
        match self.hand.front_mut().filter(|_| !self.outbox.is_aborted()) {
            Some(Item::Shared { chunk, unread, .. }) if unread.len() > 1 => {
                if let Event::Value {
                    key,
                    timestamp,
                    value,
                    previous,
                } = &chunk.events[unread.start]
                {
                    unread.start += 1;
                    return Ok(Some(Event::Value {
                        key: key.clone(),
                        timestamp: *timestamp,
                        value: value.clone(),
                        previous: previous.as_ref().filter(|_| diff).cloned(),
                    }));
                }
            }
            // A value with one receiver was made for it.
            Some(Item::Own {
                event: Event::Value { .. },
                ..
            }) if items > 1 => {
                if let Some(Item::Own { event, .. }) = self.hand.pop_front() {
                    return Ok(Some(event));
                }
            }
            _ => {}
        }
        // A slot of its own lets the result of the cases above stay in registers.
        let mut next = Ok(None);
        self.recv_into(&mut next);
        next
    }

    #[inline(never)]
    fn recv_into(&mut self, next: &mut Result<Option<Event>, Error>) {
        *next = self.recv_any();
    }

    fn recv_any(&mut self) -> Result<Option<Event>, Error> {
        if let Some(event) = self.pop_hand() {
            return Ok(Some(event));
        }
        loop {
            match self.pop() {
                (None, Rest::Ended(status)) => return Err(*status),
                (None, Rest::More) => {}
                (event, _) => return Ok(event),
            }
        }
    }

    /// Blocks until the next event.
    ///
    /// # Errors
    ///
    /// The terminal status, or [`Error::WouldDeadlock`] if the call would have to wait inside a run
    /// or in step mode.
    #[inline]
    pub fn recv(&mut self) -> Result<Event, Error> {
        match self.try_recv()? {
            Some(event) => Ok(event),
            None => poll_until_ready(self.can_block(), |cx| self.poll_recv(cx))?,
        }
    }

    /// Blocks until the next event, or returns `None` after `timeout`.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Event>, Error> {
        poll_for(self.can_block(), timeout, |cx| self.poll_recv(cx))?.transpose()
    }

    /// Passes all events that are ready to `each`, and returns their number. It never waits.
    ///
    /// This is the fastest way to read: it takes one lock for the lot and clones nothing. If `each`
    /// panics, the subscription ends.
    ///
    /// # Errors
    ///
    /// The terminal status, once no event is left before it.
    pub fn drain(&mut self, mut each: impl FnMut(&Event)) -> Result<usize, Error> {
        let mut taken = TAKEN.try_with(Cell::take).unwrap_or_default();
        let (rest, owed) = self.take_all(&mut taken);
        self.range.pool().release(owed);
        let on_panic = Guard::new(|| self.abort(Error::Panicked));
        let count = taken.iter().map(|it| self.visit(it, &mut each)).sum();
        on_panic.defuse();
        taken.clear();
        let _ = TAKEN.try_with(|cell| cell.set(taken));
        match rest {
            Rest::Ended(status) if count == 0 => Err(*status),
            _ => Ok(count),
        }
    }

    /// Blocks until an event or the terminal status is ready. Returns `false` after `timeout`.
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`] if the call would have to wait inside a run or in step mode.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool, Error> {
        Ok(poll_for(self.can_block(), timeout, |cx| self.poll_ready(cx))?.is_some())
    }

    /// The async form of [`wait`](Self::wait), to go with [`drain`](Self::drain).
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.has_hand() || self.outbox.listen(Listener::Task(cx.waker().clone())) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }

    #[inline]
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        loop {
            if let Some(next) = self.try_recv().transpose() {
                return Poll::Ready(next);
            }
            std::task::ready!(self.poll_ready(cx));
        }
    }

    fn can_block(&self) -> bool {
        self.range.store.scheduler.can_block()
    }

    pub(crate) fn abort(&self, reason: Error) {
        self.range.end_stream(&self.outbox, reason, Ending::Abort);
    }

    /// Asks for the memory that a read will touch.
    #[inline]
    pub(crate) fn prefetch(&self) {
        self.outbox.prefetch();
        self.range.prefetch();
    }

    #[inline]
    pub(crate) fn has_hand(&self) -> bool {
        !self.hand.is_empty()
    }

    /// The next event in hand. It takes no lock.
    #[inline]
    pub(crate) fn pop_hand(&mut self) -> Option<Event> {
        if self.outbox.is_aborted() {
            self.hand.clear();
        }
        if let Item::Shared { chunk, unread, .. } = self.hand.front_mut()?
            && unread.len() > 1
        {
            let event = &chunk.events[unread.next()?];
            return Some(self.outbox.adjust(event).unwrap_or_else(|| event.clone()));
        }
        let item = self.hand.pop_front()?;
        if self.hand.is_empty() {
            self.return_hand();
        }
        Some(self.event_of(item))
    }

    fn return_hand(&mut self) {
        let _ = SPARE.try_with(|spare| spare.set(mem::take(&mut self.hand)));
    }

    /// The next event from the outbox. The hand must be empty.
    pub(crate) fn pop(&mut self) -> (Option<Event>, Rest) {
        self.hand = SPARE.try_with(Cell::take).unwrap_or_default();
        let capacity = self.range.limits.buffer_capacity;
        let (item, rest, duties) = self.outbox.pop(&mut self.hand, capacity);
        self.range.perform(&self.outbox, duties);
        if self.has_hand() {
            return (self.pop_hand(), Rest::More);
        }
        self.return_hand();
        (item.map(|item| self.event_of(item)), rest)
    }

    #[inline]
    fn event_of(&self, item: Item) -> Event {
        match item {
            Item::Own { event, .. } => self.outbox.adjust(&event).unwrap_or(event),
            Item::Shared { chunk, unread, .. } => {
                let event = &chunk.events[unread.start];
                self.outbox.adjust(event).unwrap_or_else(|| event.clone())
            }
            Item::Checkpoint(resolved) => self.outbox.checkpoint_event(resolved),
        }
    }

    /// Appends what is ready to `into`. Also returns the bytes that the caller owes the pool.
    #[inline]
    pub(crate) fn take_all(&mut self, into: &mut VecDeque<Item>) -> (Rest, usize) {
        if self.has_hand() {
            let hand = mem::take(&mut self.hand);
            if !self.outbox.is_aborted() {
                into.extend(hand);
            }
        }
        let (rest, mut duties) = self.outbox.take_all(into);
        let freed_bytes = mem::take(&mut duties.freed_bytes);
        self.range.perform(&self.outbox, duties);
        (rest, self.range.inbox.release(freed_bytes))
    }

    /// Passes the item's events to `each`, and returns their number.
    #[inline]
    pub(crate) fn visit(&self, item: &Item, each: &mut impl FnMut(&Event)) -> usize {
        let checkpoint;
        let events = match item {
            Item::Shared { chunk, .. } if chunk.suits(self.outbox.diff) => {
                return visit_all(item.events(), each);
            }
            Item::Checkpoint(resolved) => {
                checkpoint = [self.outbox.checkpoint_event(*resolved)];
                &checkpoint
            }
            _ => item.events(),
        };
        for event in events {
            match self.outbox.adjust(event) {
                None => visit_all(slice::from_ref(event), each),
                Some(adjusted) => visit_all(&[adjusted], each),
            };
        }
        events.len()
    }
}

/// The only call of `each`, so that it is inlined into the loop.
#[inline(never)]
fn visit_all(events: &[Event], each: &mut impl FnMut(&Event)) -> usize {
    events.iter().for_each(each);
    events.len()
}

impl Stream for Subscription {
    type Item = Result<Event, Error>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.stream_has_ended {
            return Poll::Ready(None);
        }
        self.poll_recv(cx).map(|next| {
            self.stream_has_ended = next.is_err();
            Some(next)
        })
    }
}

impl FusedStream for Subscription {
    fn is_terminated(&self) -> bool {
        self.stream_has_ended
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.outbox.listen(Listener::Nobody);
        self.abort(Error::Closed);
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription")
            .field("span", &self.outbox.span)
            .field("start", &self.outbox.start)
            .field("diff", &self.outbox.diff)
            .finish_non_exhaustive()
    }
}
