//! A client's items, taken a run at a time.
//!
//! A catch-up scan reads its next page once the last is taken, so taking a page whole lets the
//! host read while the feed encodes.

use std::task::{Context, Poll};
use std::time::Instant;

use crate::feed::{Client, Error, Frontier, Item, Values};
use crate::rangefeed::Event;

/// The limits of a run, which a default page fits into. One more item may follow.
const RUN_ROWS: usize = 4096;
const RUN_BYTES: usize = 512 << 10;
/// The room that is kept when the table has caught up.
const IDLE_ROWS: usize = 64;

pub(super) enum Next<'a> {
    Event(&'a Event),
    Other(&'a Item),
}

pub(super) struct Changes {
    client: Client,
    rows: Values,
    /// How many of the rows have been handled.
    handled: usize,
    /// What ended the run.
    last: Option<Result<Item, Error>>,
}

impl Changes {
    pub fn new(client: Client) -> Self {
        // The client announces only what rises beyond its start.
        let last = Some(Ok(Item::Frontier(client.frontier().timestamp())));
        Self {
            client,
            rows: Values::none(),
            handled: 0,
            last,
        }
    }

    /// The next item. It stays the next until [`Self::advance`].
    #[inline]
    pub fn peek(&mut self, now: Instant, cx: &mut Context<'_>) -> Poll<Result<Next<'_>, Error>> {
        if self.is_between_runs() {
            self.take_run(now, cx);
        }
        Poll::Ready(match (self.rows.events.get(self.handled), &self.last) {
            (Some(event), _) | (None, Some(Ok(Item::Event(event)))) => Ok(Next::Event(event)),
            (None, Some(Ok(item))) => Ok(Next::Other(item)),
            (None, Some(Err(error))) => Err(error.clone()),
            (None, None) => return Poll::Pending,
        })
    }

    #[inline]
    pub fn advance(&mut self) {
        if self.handled < self.rows.events.len() {
            self.handled += 1;
        } else if let Some(Ok(Item::Frontier(_))) = self.last.take() {
            self.forget_rows();
            self.rows.events.shrink_to(IDLE_ROWS);
        }
    }

    /// How far each part has been handled, unless the client has passed a checkpoint that this has not.
    pub fn frontier(&self) -> Option<&Frontier> {
        let is_ahead = matches!(self.last, Some(Ok(Item::Event(Event::Checkpoint { .. }))));
        (!is_ahead).then(|| self.client.frontier())
    }

    /// The client is not polled in the middle of a run, so its deadline would only cause a spin.
    pub fn retry_at(&self) -> Option<Instant> {
        self.client.retry_at().filter(|_| self.is_between_runs())
    }

    fn is_between_runs(&self) -> bool {
        self.handled == self.rows.events.len() && self.last.is_none()
    }

    fn forget_rows(&mut self) {
        self.rows.events.clear();
        self.handled = 0;
    }

    fn take_run(&mut self, now: Instant, cx: &mut Context<'_>) {
        self.forget_rows();
        (self.rows.room, self.rows.room_in_bytes) = (RUN_ROWS, RUN_BYTES);
        loop {
            let before = self.rows.room;
            match self.client.poll_after_values(now, cx, &mut self.rows) {
                Poll::Ready(outcome) => return self.last = Some(outcome),
                Poll::Pending if self.rows.room == before => return,
                // It may only have reached its limit for one poll.
                Poll::Pending => {}
            }
        }
    }
}
